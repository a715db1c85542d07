import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Case, Tolerance, normal, output
from gpulearn.grading.variants import Variants

OPERATORS = {"sum": np.sum, "maximum": np.max, "minimum": np.min}


def matrix(rows, cols, mean=0):
    case = Case(x=normal(rows, cols, mean=mean), out=output(cols))
    return case.named(f"{case}, with values around {mean}")


def changes(variant):
    def expected(x):
        return OPERATORS[variant.operator](evaluate(variant.f, x=x), axis=0)

    return {
        # Where all terms have one sign, 0 is the wrong start for a maximum or a minimum.
        "cases": [
            matrix(5, 300),
            matrix(1, 1),
            matrix(70, 3, mean=-8),
            matrix(70, 3, mean=8),
            matrix(12, 16_384),
        ],
        "large_case": matrix(1030, 20),
        "expected": expected,
        "expected_at": lambda name, index, x: expected(x[:, index[0]].astype(float)),
        "tolerance": Tolerance(relative=1e-4, absolute=5e-3),
        "if_wrong": "Each column needs its own accumulator. Start it at a value that cannot change "
        f"the {variant.operator}, and include f of every row.",
    }


VARIANTS = Variants(
    title="Reduce the columns",
    choices={"operator": list(OPERATORS), "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
