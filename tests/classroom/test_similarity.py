import ast
import re

import pytest

from gpulearn.classroom import similarity
from gpulearn.classroom.shapes import shape
from gpulearn.course import catalogue
from gpulearn.grading.answers import own_code, read_answer
from gpulearn.submission.slicing import select
from gpulearn.workers.code import Chunk

ALL = catalogue.exercises()
LONG = [it for it in ALL if similarity.length(it) >= similarity.FEWEST_NEW_TOKENS]
DECLARED = r"(?:\b(?:int|float4?|unsigned|void|half|__restrict__)[*&]? |#define )(?!int|__)(\w+)"
NOT_THE_AUTHORS = {"x", "y", "z", "w", "const", "long", "half", "float", "short", "char"}


def digest(text, folder):
    return similarity.fingerprint((Chunk("a.py", text),), folder)


def disguised(folder):
    """With other names, comments, docstrings and layout."""
    tree = ast.parse(folder.code("solution"))
    nodes = list(ast.walk(tree))
    own = {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    own |= {it.arg for it in nodes if isinstance(it, ast.arg)}
    own |= {it.name for it in tree.body if isinstance(it, ast.FunctionDef | ast.ClassDef)}
    own -= {folder.spec.entry}
    texts = [it for it in nodes if isinstance(it, ast.Constant) and ";\n" in str(it.value)]
    declared = {name for it in texts for name in re.findall(DECLARED, it.value)} - NOT_THE_AUTHORS
    for text in texts:
        code = re.sub(
            r'".*?"|(?<![:\w])\w+', lambda it: it[0] + "_2" * (it[0] in declared), text.value
        )
        text.value = code.replace(";\n", ";  /* mine */\n\n // all mine\n")
    for node in nodes:
        for field in ("id", "name", "arg"):
            if getattr(node, field, None) in own and not isinstance(node, ast.keyword | ast.alias):
                setattr(node, field, f"my_{getattr(node, field)}")
        if isinstance(node, ast.FunctionDef):
            node.body.insert(0, ast.Expr(ast.Constant("My own work.")))
    return ast.unparse(tree) + "\n\ndef unused():\n    return 1  # of mine\n"


@pytest.mark.parametrize("folder", LONG, ids=lambda it: it.id)
def test_a_disguised_solution_matches_and_honest_answers_do_not(folder):
    solution = similarity.fingerprint(own_code(folder, "solution"), folder)
    assert digest(disguised(folder), folder) == solution != ""
    others = [read_answer(it, folder.spec.entry) for it in folder.answers("right")]
    prints = [solution, *filter(None, (similarity.fingerprint(it, folder) for it in others))]
    assert sorted(prints) == sorted(similarity.published(folder))
    assert similarity.fingerprint(own_code(folder, "stub"), folder) == ""


@pytest.mark.parametrize(
    "name", ["numba/vector_add", "numba/missing_barrier", "numba/matmul_naive", "triton/softmax"]
)
def test_a_short_exercise_is_never_flagged(name):
    folder = catalogue.exercise(name)
    assert digest(folder.code("solution"), folder) == ""
    assert similarity.published(folder) == set()


def test_a_small_change_to_the_stub_of_a_long_exercise_is_not_flagged():
    folder = catalogue.exercise("numba/matmul_tiled")
    assert (
        digest(folder.code("stub").replace("raise NotImplementedError", "return 0"), folder) == ""
    )


def test_a_notebook_matches_a_file():
    folder = catalogue.exercise("triton/matmul")
    cells = [("1", "!pip install x\nscratch = 1"), ("2", folder.code("solution")), ("3", "oops(")]
    found = similarity.fingerprint(select(cells, folder.spec.entry), folder)
    assert found in similarity.published(folder)


@pytest.mark.parametrize(
    ("one", "other", "match"),
    [
        (
            "import a.b as c\ndef f(x): return c.g(x)",
            "from a.b import g\ndef f(y): return g(y)",
            True,
        ),
        ("def g(N): N\ndef f(): g(N=1)", "def h(M): M\ndef f(): h(M=1)", True),
        ("N = 1\ndef f(): return N + M\nM = 2", "B = 2\nA = 1\ndef f(): return A + B", True),
        ("def f(a, b): return a - b", "def f(a, b): return b - a", False),
        ("def f(a): return a.sum(dim=1)", "def f(a): return a.max(dim=1)", False),
        ("f = 'void k(int a, int b) { a - b; }'", "f = 'void k(int a, int b) { b - a; }'", False),
        ("f = 'int i = threadIdx.x;'", "f = 'int i = threadIdx.y;'", False),
    ],
)
def test_names_are_ignored_and_their_roles_are_not(one, other, match):
    assert (shape(ast.parse(one).body, "f") == shape(ast.parse(other).body, "f")) is match


@pytest.mark.parametrize("text", ["def blur(:", "x = " + "-" * 100_000 + "1", "\0", ""], ids=len)
def test_code_that_cannot_be_read_has_no_digest(text):
    assert digest(text, catalogue.exercise("numba/blur")) == ""
