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
        "if_wrong": "Check the constants, and which element of `b` goes with a[0] and a[n - 1].",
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
