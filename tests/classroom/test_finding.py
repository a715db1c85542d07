"""An answer is found by its name, and what lies around it costs nothing."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.submissions import (
    ADD,
    SUM,
    answer,
    notebook,
    results,
    work_of,
    works_in,
    written,
    zipped,
)

from gpulearn.classroom.intake.answers import work_in
from gpulearn.classroom.intake.archives import Node
from gpulearn.classroom.intake.layouts import Upload
from gpulearn.classroom.intake.submissions import open_submissions
from gpulearn.classroom.records import Student
from gpulearn.course import catalogue
from gpulearn.grading.grader import grade
from gpulearn.submission.extraction import is_stub
from gpulearn.workspace.files import Workspace

STUB, SOLUTION = ADD.code("stub"), ADD.code("solution")
MINE = "import math\nN = 1\ndef one():\n    return math.floor(N)\n\n" + answer(0).replace(
    "0", "one()"
)
CHECK = 'gpulearn.check("numba/vector_add")'
SCRATCH = [
    "!pip install x \\\n  y\n%matplotlib inline\npip install z",
    "from google.colab import *\nfrom google.colab import drive\ndrive.mount('x')",
    "import math, not_installed\nimport math.nothing",
    "raise ValueError\nwhile True: pass",
    "N = int(input())",
    "for N in range(10**12):\n    vector_add(1, 2)",
    "if __name__ == '__main__':\n    N = 5",
    "def block_sum(x:\n    return [",
    "SOURCE = '''never closed\ndef block_sum(x):\n    return 1",
    "def block_sum(x):\n  a = 1\n    b = 2\n nonlocal c",
    "x = " + "(" * 500 + "\ny = " + "1+" * 5000 + "1",
]


def saved(form, *cells):
    return {"a.py": "\n".join(cells)} if form == "py" else {"a.ipynb": notebook(*cells)}


@pytest.mark.parametrize("form", ["py", "ipynb"])
@pytest.mark.parametrize("scratch", SCRATCH, ids=range(len(SCRATCH)))
def test_scratch_work_above_and_below_costs_nothing(scratch, form, tmp_path):
    work = work_of(tmp_path, saved(form, scratch, MINE, scratch))
    assert (results(work), work.review_reasons) == ([1], ())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([MINE, "N = 2\ndef one(): return 3\ndef block_sum(x): return one() + N"], [1]),
        ([MINE, "N = 2\ndef one(:\ndef block_sum(x): return one() + N"], [1]),
        ([MINE, "N = 2\ndef block_sum(x:\n    return N"], [1]),
        ([MINE, "N = 2\ndef block_sum(): N", "N = 3\ndef softmax(): N"], [1]),
        ([MINE.replace("N", "THREADS"), SUM.code("stub")], [1]),
        ([MINE, "def one(): return 3", "def block_sum(x): vector_add(x, x)"], [3]),
        ([MINE, CHECK, "N = 2"], [1]),
        ([MINE, "N = 2", CHECK], [2]),
        ([MINE, "N = 2"], [2]),
        ([MINE, CHECK, "def one(): return 3"], [1]),
        ([MINE, "%%timeit\nN = 2", "one.inspect_types()", "vector_add = vector_add(1, 2)"], [1]),
        ([answer(0), answer(1)], [1]),
        ([MINE, STUB], [1]),
        (["@cache\n" + answer(1), CHECK, "from functools import cache"], [1]),
        (["T = []\n" + answer(0).replace("0", "T"), "for n in (1, 2):\n    T.append(n)"], [[1, 2]]),
        (["%%time\n  def vector_add(a, b):\n      return 1"], [1]),
        (["%%writefile mine.py\n" + answer(1), "from mine import vector_add"], [1]),
    ],
)
def test_a_name_that_is_bound_twice_means_what_the_student_saw(cells, expected, tmp_path):
    assert results(work_of(tmp_path, saved("ipynb", *cells))) == expected


def test_colabs_download_comments_out_a_timed_cell(tmp_path):
    timed = "".join(f"# {line}\n" for line in ["%%time", *MINE.split("\n")])
    text = f"!nvidia-smi\n\n# Commented out IPython magic to ensure Python compatibility.\n{timed}"
    assert results(work_of(tmp_path, {"a.py": text})) == [1]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("def vector_add(a, b)\n    return 1", 3),
        ("def vector_add(a, b):\n    x = (1,\n    return x", 4),
        ("def vector_add(a, b):\n    x = 1\nreturn x", 5),
        ("def vector_add(a, b):\n    x = 1\ny = 2\n    return x", 6),
        ("def one():\n    1 +\ndef vector_add(a, b):\n    return one()", 4),
    ],
)
def test_an_answers_own_syntax_error_keeps_its_line(body, line, tmp_path):
    work = work_of(
        tmp_path, {"a.py": f"def other(:\n\n{body}\n\ndef block_sum(x):\n    return 1\n"}
    )
    with pytest.raises(SyntaxError) as caught:
        results(work)
    assert caught.value.lineno == line
    assert work.answers[SUM.id].code[0].tree().body[0].name == "block_sum"


def test_copies_checkpoints_and_stubs_are_no_rivals(tmp_path):
    files = {
        "hw.ipynb": notebook(*MINE.split("\n\n")),
        "export.py": f"# Ida\n{MINE}".replace("\n", "\r\n").encode("utf-16"),
        ".ipynb_checkpoints/hw-checkpoint.ipynb": notebook(answer(2)),
        "__MACOSX/hw.py": answer(3),
        "handout.py": STUB,
        "try.py": "from export import vector_add",
        "notes.txt": answer(4),
    }
    work = work_of(tmp_path, files)
    assert (results(work), work.review_reasons) == ([1], ())
    assert work.answers[SUM.id].reason == "No file defines `block_sum`."


def test_differing_versions_are_rivals_and_too_many_need_review(tmp_path):
    assert results(work_of(tmp_path, {"a.py": answer(1), "a final.py": answer(2)})) == [2, 1]
    (review_reason,) = work_of(tmp_path, {f"{n}.py": answer(n) for n in range(9)}).review_reasons
    assert "9 different versions" in review_reason


@pytest.mark.parametrize("name", ["hw.ipynb.txt", "hw.json", "hw", "hw.py", "HW.IPYNB (1)"])
def test_a_renamed_notebook_is_known_by_its_content(name, tmp_path):
    assert results(work_of(tmp_path, {name: notebook(MINE)})) == [1]


def test_a_damaged_notebook_is_refused_alone_and_reviewed_beside_another(tmp_path):
    work = work_of(tmp_path, {"final.ipynb": notebook(MINE)[:-9]})
    assert (work.state, work.reason[:42]) == (
        "refused",
        "final.ipynb is not a readable Jupyter note",
    )
    work = work_of(tmp_path, {"draft.py": answer(2)})
    assert results(work) == [2]
    assert "final.ipynb" in work.review_reasons[0]


def test_a_whole_workspace_gives_its_edited_files(tmp_path):
    (workspace := Workspace(tmp_path / "Ida Quill" / "course")).update()
    workspace.answer(ADD).write_text(MINE)
    work = work_of(tmp_path, {"course/backups/exercises/numba/vector_add.1.py": answer(2)})
    assert (results(work), work.review_reasons) == ([1], ())
    assert is_stub(work.answers[SUM.id].code, SUM.outline)


def test_code_says_nothing_of_whose_it_is(tmp_path):
    files = {
        "ida.py": MINE,
        "an/an_hw.py": MINE,
        "bo.ipynb": notebook(MINE),
        "cy/cy.ipynb": notebook(MINE),
    }
    an, bo, cy, ida = (
        work.answers[ADD.id].code for work in works_in(written(tmp_path, files)).values()
    )
    assert (ida, bo) == (an, cy)
    assert (ida[0].file, bo[0].file) == ("answer.py", "notebook, cell 1")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.py", MINE + "#" * (1 << 20), "limit of 1 MiB"),
        ("a.py", MINE + "a," * 200_000, "200,000 tokens"),
        ("a.py", MINE + "a;" * 5000, "5,000 statements"),
        ("a.py", MINE + "if 1:\n" + " !ls\n" * 9000, "not Python"),
        (
            "a.py",
            "N = []\n" + "N.append(N)\n" * 1500 + answer(0).replace("0", "N"),
            "too many ways",
        ),
        ("a.ipynb", '{"vector_add": [' + "[]," * 1_100_000 + "1]}", "2,000,000 values"),
    ],
    ids=range(6),
)
def test_reading_is_bounded(name, text, said, tmp_path):
    work = work_of(tmp_path, {name: text})
    assert said in " ".join([work.reason, *work.review_reasons])


@pytest.mark.slow
def test_helper_files_and_syntax_errors_reach_the_grader(tmp_path):
    kernel, _, host = SOLUTION.partition("def vector_add")
    host = "def vector_add" + host.replace("add_kernel", "kernels.add_kernel")
    files = {
        "quillida_1_5_hw.ipynb": notebook(
            "from numba import cuda\nimport kernels\nfrom lib.sizes import THREADS, BROKEN", host
        ),
        "quillida_1_6_kernels.py": kernel,
        "quillida_1_7_kernels-1.py": kernel.replace("i < out.size", "True") + "input()\n",
        "voan_2_8_hw.zip": zipped({"hw.py": SOLUTION.replace("(a, b):", "(a, b)")}),
        "quillida_1_9_more.ipynb": notebook("%%writefile lib/sizes.py\nTHREADS = 256\nBROKEN = ("),
    }
    works = works_in(written(tmp_path, files))
    ida, an = (grade(ADD, work.answers[ADD.id].code).findings[0] for work in works.values())
    assert (ida.kind, ida.locations[0].file) == ("out-of-bounds", "kernels.py")
    assert an.locations[0].text == "def vector_add(a, b)"


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"()[]'\"\\:@!%#;,=\n\t\f x", "'''", "\n    ", "def g", "if "])))
def test_no_nonsense_after_an_answer_hides_it(pieces):
    text = f"{MINE}\nprint(1)\n{''.join(pieces)}\ndef block_sum(x):\n    return 1\n"
    upload = Upload(Node("a.py", open=lambda: io.BytesIO(text.encode())))
    assert results(work_in([upload], Student("a", "a"), [ADD, SUM])) == [1]


def test_feedback_on_an_answer_that_is_too_long_says_so(tmp_path):
    kernel = 'SOURCE = """\n' + "x = x + 1;\n" * 10_000 + '"""\n'
    work = work_of(tmp_path, {"a.py": kernel + MINE})
    assert "a.py was not read: it is too long" in work.answers[ADD.id].reason
    assert work.answers[SUM.id].reason == "No file defines `block_sum`."


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("import not_installed as N", "imports not_installed"),
        ("from google.colab import drive as N", "imports google.colab"),
        ("def N():\n    from not_installed.inner import x", "imports not_installed.inner"),
        ("N = open('/content/add.cu')", "/content/add.cu"),
        ("N = open('sizes.npy')", "sizes.npy"),
        ("try:\n    import not_installed as N\nexcept ImportError:\n    N = 1", ""),
        ("import not_installed\nimport pytest as N", ""),
        ("from helpers import N", ""),
        ("N = open('add.cu'), open('forgotten.cu')", ""),
    ],
)
def test_what_the_grader_lacks_needs_review_on_that_answer(start, said, tmp_path):
    code = f"{start}\ndef vector_add(a, b):\n    return N\n"
    files = {"a.py": code, "helpers.py": "N = 1", "add.cu": "", "sizes.npy": ""}
    review_reason = work_of(tmp_path, files).answers[ADD.id].review_reason
    assert said in review_reason
    assert bool(review_reason) == bool(said)


def test_canvas_gives_the_latest_kernel_file_under_its_own_name(tmp_path):
    files = {"an_1_5_a.py": answer("add.cu"), "an_1_6_add.cu": "old", "an_1_7_add-1.cu": "new"}
    chunk, _ = works_in(written(tmp_path, files))["an"].answers[ADD.id].code
    assert (chunk.file, chunk.text) == ("add.cu", "new")


def test_documents_are_kept_even_without_code(tmp_path):
    work = work_of(tmp_path, {"notes.md": "Because…", "a.pdf": "%PDF"})
    assert (work.state, [document.text for document in work.documents]) == ("refused", ["Because…"])


@pytest.mark.slow
def test_a_kernel_in_its_own_file_is_graded_and_blamed(tmp_path):
    exercise = catalogue.exercise("cuda/vector_add")
    start, kernel, host = exercise.code("solution").split('"""')
    start = start.removesuffix("r") + "{}" + host
    beside = start.replace("{}", "Path(__file__).with_name('add.cu').read_text()")
    files = {
        "an/a.py": f"from pathlib import Path\n{beside}",
        "an/add.cu": kernel,
        "bo.ipynb": notebook(
            "%%writefile add.cu" + kernel.replace("if (i < n) out", "out"),
            start.replace("{}", "open('add.cu').read()"),
        ),
    }
    with open_submissions(written(tmp_path, files), None, [exercise]) as submissions:
        an, bo = (grade(exercise, entry.read().answers[exercise.id].code) for entry in submissions)
    assert an.passed
    (finding, *_) = bo.findings
    assert (finding.kind, finding.locations[0].file) == ("out-of-bounds", "add.cu")
    assert finding.locations[0].text == "out[i] = sums[k];"
