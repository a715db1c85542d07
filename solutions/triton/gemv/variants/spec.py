from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, PIECEWISE_LINEAR, evaluate
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    return {
        "expected": lambda weight, x: evaluate(variant.f, x=weight @ evaluate(variant.g, x=x)),
        "tolerance": Tolerance(relative=1e-3, absolute=2e-3),
        "if_wrong": "If the error is small, convert to float32 before you apply g or multiply. If "
        "it is large, apply f once, to the finished sum. Check that the loop reaches the last "
        "column, and that masked loads give 0.",
    }


VARIANTS = Variants(
    title="A matrix times a vector, with fused activations",
    choices={"g": ["max(x, 0.0)", "x * abs(x)", "min(x, 0.5)"], "f": PIECEWISE_LINEAR},
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
