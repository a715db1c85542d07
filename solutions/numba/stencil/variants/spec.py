import numpy as np

from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    offsets = np.arange(-variant.radius, variant.radius + 1)
    weights = evaluate(variant.weight, k=offsets)

    def expected_at(name, index, x):
        window = index[0][:, None] + offsets
        inside = window % x.size if variant.boundary == "wrap" else window.clip(0, x.size - 1)
        return (x[inside] * ((window == inside) | (variant.boundary != "zero"))) @ weights

    return {
        "expected": lambda x: expected_at("out", np.indices(x.shape), x),
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-4, absolute=5e-3),
        "if_wrong": "If the wrong elements are near the ends of `x`, check what the tile holds "
        "beyond them. If they are near the ends of each block, check the halo. If all are wrong, "
        "check that the first element of the window gets the weight of the most negative k.",
        "budget_hints": {
            "global_load_sectors": "Weights in a device array are global loads too: compute them "
            "in the kernel, or use cuda.const.array_like. Load the block's elements and their halo "
            "into shared memory once, with adjacent threads on adjacent elements."
        },
    }


VARIANTS = Variants(
    title="A weighted stencil",
    choices={
        "boundary": ["zero", "clamp", "wrap"],
        "weight": [
            "{p} + {q} * k + {r} * abs(k)",
            "{p} + {q} * k - {r} * k * k",
            "{p} + {q} * abs(k) - {r} * k * abs(k)",
        ],
    },
    constants={
        "radius": range(12, 19),
        "p": steps(1.1, 0.1, 50),
        "q": steps(0.02, 0.02, 50),
        "r": steps(0.01, 0.01, 25),
    },
    changes=changes,
)
