import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    def expected_at(name, index, x):
        col, row = index
        row = row if variant.reverse == "columns" else x.shape[0] - 1 - row
        col = col if variant.reverse == "rows" else x.shape[1] - 1 - col
        return evaluate(variant.f, x=x[row, col].astype(float))

    def expected(x):
        return expected_at("out", np.indices(x.T.shape), x)

    return {
        "expected": expected,
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-5, absolute=1e-5),
        "if_wrong": "Find the elements of `x` that belong in out[0, 0] and out[0, 1], and "
        "follow them through your kernel. Apply f once to each element.",
    }


VARIANTS = Variants(
    title="A reversed transpose without bank conflicts",
    choices={"reverse": ["rows", "columns", "rows and columns"], "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
