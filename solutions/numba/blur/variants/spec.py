import numpy as np

from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants

OFFSETS = np.arange(-3, 4)


def changes(variant):
    weights = evaluate(variant.weight, i=OFFSETS[:, None], j=OFFSETS)

    def neighbors(centers, size):
        """Return the indices along one axis, and whether each pixel counts."""
        window = centers[..., None] + OFFSETS
        inside = window % size if variant.boundary == "wrap" else window.clip(0, size - 1)
        return inside, (window == inside) | (variant.boundary != "zero")

    def expected_at(name, index, image):
        (rows, row_counts), (cols, col_counts) = map(neighbors, index, image.shape)
        counts = row_counts[..., None] & col_counts[..., None, :]
        return (image[rows[..., None], cols[..., None, :]] * counts * weights).sum(axis=(-2, -1))

    return {
        "expected": lambda image: expected_at("out", np.indices(image.shape, sparse=True), image),
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-4, absolute=2e-3),
        "if_wrong": "Check which pixel belongs in tile[0, 0], and which weight it gets "
        "from thread (0, 0). In w(i, j), i is the row's offset and j is the column's.",
        "budget_hints": {
            "global_load_sectors": "Weights in a device array are global loads too: compute them "
            "in the kernel, or use cuda.const.array_like. Load the block's pixels and their halo "
            "into shared memory once, with threadIdx.x running along the row."
        },
    }


VARIANTS = Variants(
    title="Filter an image",
    choices={
        "boundary": ["zero", "clamp", "wrap"],
        "weight": [
            "{p} + {q} * i - {r} * j + {s} * i * j",
            "{p} - {q} * abs(i) + {r} * j + {s} * i",
            "{p} + {q} * j * j - {r} * i + {s} * j",
        ],
    },
    constants={
        "p": steps(1.1, 0.1, 30),
        "q": steps(0.02, 0.02, 30),
        "r": steps(0.02, 0.02, 30),
        "s": steps(0.02, 0.02, 30),
    },
    changes=changes,
)
