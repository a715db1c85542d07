import numpy as np

from gpulearn.grading.variants import Variants

OPERATORS = {"+": np.add, "^": np.bitwise_xor}


def changes(variant):
    scan = OPERATORS[variant.operator].accumulate

    def expected(x):
        terms = x.clip(-variant.low, variant.high).astype(np.int64)
        return scan(terms[::-1])[::-1] if variant.kind == "suffix" else scan(terms)

    return {
        "expected": expected,
        "if_wrong": "Check which elements belong in out[0] and out[n - 1]. Apply f to the elements "
        "of `x` only, and not to partial results. If only long arrays fail, check what each warp "
        "or block receives from the others.",
    }


VARIANTS = Variants(
    title="Scan a whole array",
    choices={"operator": list(OPERATORS), "kind": ["prefix", "suffix"]},
    constants={"low": range(100, 900), "high": range(1000, 3000)},
    changes=changes,
)
