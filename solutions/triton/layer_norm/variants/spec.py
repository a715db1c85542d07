import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants

SPREADS = {
    "sum(abs(d)) / cols": lambda d: np.abs(d).mean(axis=1),
    "max(d * d)": lambda d: (d * d).max(axis=1),
    "sum(d * abs(d) + d * d) / cols": lambda d: (d * np.abs(d) + d * d).mean(axis=1),
}


def changes(variant):
    def expected(x, weight, bias, eps):
        mean = x.mean(axis=1)
        d = x - mean[:, None]
        rstd = (SPREADS[variant.spread](d) + eps) ** -0.5
        y = evaluate(variant.f, x=d * rstd[:, None] * weight + bias)
        return {"mean": mean, "rstd": rstd, "y": y}

    return {
        "expected": expected,
        "tolerance": Tolerance(relative=1e-3, absolute=5e-3),
        "if_wrong": "Check that you divide by `cols`, and not by the block's size. Masked elements "
        "must not change either reduction: one that was loaded as 0 is -mean in `d`.",
    }


VARIANTS = Variants(
    title="A normalization with a fused activation",
    choices={"spread": list(SPREADS), "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
