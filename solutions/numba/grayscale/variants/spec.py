import numpy as np

from gpulearn.grading.variants import Variants


def changes(variant):
    weights = np.array([getattr(variant, channel) for channel in variant.channels.split(", ")])

    def expected_at(name, index, image):
        row, col = index
        row = row if variant.mirror == "left to right" else image.shape[0] - 1 - row
        col = col if variant.mirror == "top to bottom" else image.shape[1] - 1 - col
        return (image[row, col] @ weights + variant.offset) // 256

    return {
        "expected": lambda image: expected_at("out", np.indices(image.shape[:2]), image),
        "expected_at": expected_at,
        "if_wrong": "Check the order of the channels, and which pixel of `image` belongs in "
        "out[0, 0]. Add all four terms first, and divide once.",
    }


VARIANTS = Variants(
    title="From color to gray, mirrored",
    choices={
        "channels": ["blue, green, red", "green, red, blue", "red, blue, green"],
        "mirror": ["left to right", "top to bottom", "both ways"],
    },
    # The ranges do not overlap, so no order of channels equals another. The result fits in a byte.
    constants={
        "red": range(45, 85),
        "green": range(100, 135),
        "blue": range(5, 38),
        "offset": range(8, 256, 8),
    },
    changes=changes,
)
