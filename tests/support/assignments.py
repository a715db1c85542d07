"""Assignments, written as an instructor would."""

from gpulearn.classroom.assignments.assignment import read_assignment
from gpulearn.classroom.scaffold import scaffold

SMALLEST = 'title = "Week 3"\nexercises = ["numba/vector_add", "numba/block_sum"]\n'
CREDIT = "[credit]\nright = 5\nsafe = 3\nwithin_budget = 2\n"


def written(folder, text):
    (path := folder / "assignment.toml").write_text(text)
    return path


def read(folder, text):
    return read_assignment(written(folder, text))


OWN_VARIANTS = {
    "spec.py": """\
from gpulearn.grading.formulas import evaluate, steps
from gpulearn.grading.spec import Tolerance
from gpulearn.grading.variants import Variants

VARIANTS = Variants(
    choices={"f": ["max({p} * x, {q})", "{p} * abs(x - {q})"]},
    constants={"p": steps(1.5, 0.01, 100), "q": steps(0.2, 0.01, 60)},
    changes=lambda variant: {
        "expected": lambda x: evaluate(variant.f, x=x),
        "tolerance": Tolerance(relative=1e-5, absolute=1e-5),
    },
)
""",
    "statement.md.jinja": "Write `double(x, out)`, which sets each element to `{{ f }}`.\n",
    "solution.py.jinja": """\
from numba import cuda, float32


@cuda.jit
def kernel(values, out):
    i = cuda.grid(1)
    if i < out.size:
        x = values[i]
        out[i] = {{ f | numba }}


def double(x, out):
    kernel[(x.size + 255) // 256, 256](x, out)
""",
}


def exercise_with_variants(folder):
    """Write an instructor's own exercise with 12,000 variants, and return its path."""
    scaffold(path := folder / "mine/double", "numba")
    (path / "variants").mkdir()
    for name, text in OWN_VARIANTS.items():
        (path / "variants" / name).write_text(text)
    return path
