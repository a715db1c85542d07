import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Case, Sampled, Tolerance, normal, output
from gpulearn.grading.variants import Variants

OPERATORS = {"sum": np.sum, "maximum": np.max, "minimum": np.min}


def matrix(rows, cols, mean=0):
    case = Case(x=normal(rows, cols, mean=mean), out=output(rows))
    return case.named(f"{case}, with values around {mean}")


def changes(variant):
    return {
        # Where all terms have one sign, 0 is the wrong start for a maximum or a minimum.
        "cases": [
            matrix(11, 75),
            matrix(1, 1),
            matrix(301, 5),
            matrix(3, 1100, mean=-8),
            matrix(40, 33, mean=8),
            matrix(200, 512),
        ],
        "sampled": [Sampled(matrix(1_000_000, 2999), rows=["x"]), Sampled(matrix(29_999, 100_000))],
        "expected": lambda x: OPERATORS[variant.operator](evaluate(variant.f, x=x), axis=1),
        "tolerance": Tolerance(relative=1e-4, absolute=5e-3),
        "if_wrong": "Each column must be counted once, and a lane with no column must hold a value "
        f"that cannot change the {variant.operator}. Check that there are five shuffles, from 16 "
        "down to 1, and that lane 0 stores the result.",
        "budget_hints": {
            "shared_store_wavefronts": "Lanes of one warp need no shared memory. Pass the partial "
            "results with cuda.shfl_down_sync.",
            "shuffles": "Give each row to a warp, and combine its 32 results with shuffles.",
        },
    }


VARIANTS = Variants(
    title="Reduce each row with a warp",
    choices={"operator": list(OPERATORS), "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
