import numpy as np

from gpulearn.grading.formulas import PIECEWISE_CONSTANTS, evaluate
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    def expected_at(name, index, a, b):
        j = evaluate(variant.j, i=index[0], n=b.size)
        return evaluate(variant.f, u=a[index[0]].astype(float), v=b[j].astype(float))

    return {
        "expected": lambda a, b: expected_at("out", np.indices(a.shape), a, b),
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-5, absolute=1e-5),
        "if_wrong": "Check which element of `b` goes with a[0], and which with a[n - 1].",
        "if_found": {
            "out-of-bounds": "Check that threads with i >= n access nothing. Then check the index "
            "into `b` for i = 0 and i = n - 1. In C++, `%` of a negative number is negative or 0."
        },
    }


VARIANTS = Variants(
    title="Combine two vectors, in CUDA C++",
    choices={
        "j": ["n - 1 - i", "(i + 1) % n", "(i + n - 1) % n"],
        "f": [
            "max({p} * u - {r}, {q} * v + {s})",
            "min({p} * u + {r}, {q} * v - {s})",
            "{p} * abs(u - {r}) - {q} * max(v, {s})",
        ],
    },
    constants=PIECEWISE_CONSTANTS,
    changes=changes,
)
