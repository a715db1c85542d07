import numpy as np

from gpulearn.grading.formulas import evaluate
from gpulearn.grading.variants import Variants

VALUES = np.arange(256)


def changes(variant):
    bins, keys = evaluate(variant.bin, v=VALUES), evaluate(variant.key, v=VALUES)
    is_counted = (keys < variant.low) | (keys >= variant.high)

    def expected(pixels):
        return np.bincount(bins, np.bincount(pixels, minlength=256) * is_counted, 256)

    return {
        "expected": expected,
        "if_wrong": "The test for skipping applies to the pixel's value, and not to its bin. Check "
        "that one thread counts each pixel, and that every block adds all 256 of its counters to "
        "`counts`. A thread that skips its pixel must still clear and add its share of the bins.",
    }


VARIANTS = Variants(
    title="Count pixels in hashed bins",
    choices={
        "bin": ["({a} * v + {b}) % 256", "({a} * (v ^ {b})) % 256", "(({a} * v) % 256) ^ {b}"],
        "key": ["v % 128", "v // 2", "v % 100"],
    },
    # An odd multiplier gives each value a bin of its own. Black and white are always counted.
    constants={
        "a": range(3, 128, 2),
        "b": range(1, 128),
        "low": range(5, 25),
        "high": range(35, 55),
    },
    changes=changes,
)
