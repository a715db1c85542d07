from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    def expected(x, bias):
        return evaluate(variant.activation, z=evaluate(variant.z, x=x, bias=bias))

    return {
        "expected": expected,
        "tolerance": Tolerance(relative=1e-3, absolute=1e-4),
        "if_wrong": "If the error is small, do all the arithmetic in float32. If it is large, "
        "check that each element gets the bias of its own column.",
    }


VARIANTS = Variants(
    title="A bias and an activation in one pass",
    choices={
        "z": ["{p} * x + {q} * bias", "{p} * x - {q} * bias", "{p} * x - {q} * abs(bias)"],
        "activation": [
            "z * sigmoid({r} * z - {s})",
            "z * exp(min({r} * z - {s}, 0.0))",
            "z * min(max({r} * z + {s}, 0.0), 1.0)",
        ],
    },
    # p and q differ by 0.1 or more, so large values never cancel. The result fits in a float16.
    constants={
        "p": steps(0.55, 0.01, 45),
        "q": steps(0.1, 0.01, 36),
        "r": steps(0.3, 0.05, 30),
        "s": steps(0.1, 0.02, 30),
    },
    changes=changes,
)
