import numpy as np

from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    def expected(x):
        columns = np.arange(x.shape[1])
        t = evaluate(variant.position, c=columns, cols=x.shape[1])
        z = variant.p * x + evaluate(variant.bias, t=t)
        weights = np.exp(z - z.max(axis=1, keepdims=True))
        return variant.s * weights / weights.sum(axis=1, keepdims=True)

    return {
        "expected": expected,
        # A score near 750 is rounded by 3e-5 in float32, and exp turns that into a relative error.
        "tolerance": Tolerance(relative=1e-3, absolute=1e-30),
        "if_wrong": "Both passes must compute the same z, with c counted from the start of the "
        "row, and not of the block. Masked elements must add nothing to the running sum, which is "
        "rescaled whenever the running maximum rises. If the results are nan, check that the "
        "maximum starts below any possible score, and that -inf is never subtracted from -inf.",
    }


VARIANTS = Variants(
    title="A softmax with a position bias, for long rows",
    choices={
        "position": ["c", "cols - 1 - c", "c + cols"],
        "bias": ["{q} * (t % {m})", "{q} * min(t % 64, {m})", "{q} * abs(t % 64 - {m})"],
    },
    constants={
        "p": steps(0.52, 0.02, 49),
        "q": steps(0.05, 0.01, 30),
        "m": range(5, 35),
        "s": steps(1.1, 0.1, 30),
    },
    changes=changes,
)
