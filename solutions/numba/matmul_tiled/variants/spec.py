import numpy as np

from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants


def changes(variant):
    def expected_at(name, index, a, b):
        row, col = index
        row = len(a) - 1 - row if variant.reverse == "the rows of a" else row
        col = b.shape[1] - 1 - col if variant.reverse == "the columns of b" else col
        b = b[::-1] if variant.reverse == "the rows of b" else b
        terms = evaluate(variant.term, u=a[row].astype(float), v=b.T[col].astype(float))
        return variant.p * terms.sum(axis=-1) + variant.s

    def expected(a, b):
        return expected_at("out", np.indices((len(a), b.shape[1]), sparse=True), a, b)

    return {
        "expected": expected,
        "expected_at": expected_at,
        "tolerance": Tolerance(relative=1e-4, absolute=1e-3),
        "if_wrong": "Check which element each thread loads into each tile, that it pairs a row of "
        "a's tile with a column of b's, and that elements beyond the edge of a or b are 0.",
    }


VARIANTS = Variants(
    title="A generalized matrix product through shared tiles",
    choices={
        # Each term is 0 where both tiles are padded with 0.
        "term": ["abs(u - {q} * v)", "min(u, {q} * v)", "u * max(v, {q} * u)"],
        "reverse": ["the rows of a", "the rows of b", "the columns of b"],
    },
    constants={"p": steps(0.21, 0.01, 79), "q": steps(0.21, 0.01, 79), "s": steps(0.05, 0.05, 80)},
    changes=changes,
)
