import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants

EXPANDED_ROWS = 35  # as in the default form's cases


def changes(variant):
    def expected_at(name, index, x, layout):
        col, row = index
        row = row if variant.reverse == "columns" else x.shape[0] - 1 - row
        col = col if variant.reverse == "rows" else x.shape[1] - 1 - col
        return evaluate(variant.f, x=x[row, col].astype(float))

    def expected(x, layout):
        if layout == "expanded":  # the harness repeats one row
            x = x.repeat(EXPANDED_ROWS, axis=0)
        return expected_at("out", np.indices(x.T.shape), x, layout)

    return {
        "expected": expected,
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-5, absolute=1e-5),
        "if_wrong": "Find the elements of `x` that belong in out[0, 0] and out[0, 1], and "
        "follow them through your kernel. Apply f once to each element.",
        "budget_hints": {
            "global_load_sectors": "Do not reverse the index that runs along a row of `x`. To "
            "reverse the columns, load them in order, and store column `col` in row "
            "`cols - 1 - col` of `out`. The tile must be at least 8 columns wide, with at least as "
            "many elements as the program has threads.",
            "global_store_sectors": "Do not reverse the index that runs along a row of `out`. To "
            "reverse the rows, load row `rows - 1 - row` of `x`, and store it in column `row`. "
            "The tile must be two-dimensional, with at least 8 rows.",
        },
    }


VARIANTS = Variants(
    title="A reversed transpose, in Triton",
    choices={"reverse": ["rows", "columns", "rows and columns"], "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
