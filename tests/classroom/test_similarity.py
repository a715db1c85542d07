"""Which answers are flagged as similar, and which are not."""

import pytest
from support import disguises
from support.assignments import exercise_with_variants

from gpulearn.classroom import similarity
from gpulearn.classroom.assignments.assignment import Assignment, Task
from gpulearn.classroom.flags import Matches
from gpulearn.classroom.records import FoundAnswer, Student, Work
from gpulearn.course import catalogue
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.submission.slicing import select
from gpulearn.workers.code import Chunk

MATMUL = "numba/matmul_tiled"
LONG = [MATMUL, "triton/matmul", "cuda/reduce", "cuda/sgemm_tiled", "scale/bit_pack"]


def solution(exercise):
    return catalogue.exercise(exercise).code("solution")


def unpublished():
    """Return a long answer that is like none of MATMUL's published ones."""
    return solution("triton/attention")


def compare(exercise, answers, groups=None, has_variants=False):
    """`answers` has each student's source, or their code, or a list of versions."""
    task = Task(catalogue.exercise(exercise), 10, has_variants=has_variants)
    matches = Matches(Assignment("T", (task,)))
    for key, answer in answers.items():
        first, *rivals = [
            FoundAnswer((Chunk("answer.py", code),) if isinstance(code, str) else code, f"{key}.py")
            for code in (answer if isinstance(answer, list) else [answer])
        ]
        found = FoundAnswer(first.code, first.source, rivals=tuple(rivals))
        matches.add(Work(Student(key, key), {exercise: found}, group=(groups or {}).get(key, "")))
    return matches


@pytest.mark.parametrize("exercise", LONG)
def test_a_published_solution_is_flagged_after_each_edit_and_after_all(exercise):
    edits = {edit.__name__: [edit] for edit in disguises.EDITS} | {"all": disguises.EDITS}
    copies = {name: disguises.disguise(solution(exercise), edits[name]) for name in edits}
    matches = compare(exercise, copies)
    assert {name: matches.flags(name) for name in copies} == dict.fromkeys(
        copies, (f"{exercise} matches a published solution",)
    )


def test_the_published_solution_plus_one_assert_is_flagged_and_the_textbook_answer_is_not():
    folder, head = catalogue.exercise("cuda/vector_add"), "def cuda_add(a, b, out):\n"
    copy = folder.code("solution").replace(head, f"{head}    assert a.size == b.size\n")
    textbook = (folder.path / "right/one_each.py").read_text()
    matches = compare(folder.id, {"copy": copy, "a": textbook, "b": textbook})
    assert "assert" in copy and matches.flags("copy")
    assert not matches.flags("a") and not matches.flags("b")


@pytest.mark.parametrize("prefix", ["", "r", "f"])
def test_cuda_in_any_kind_of_string_is_compared(prefix):
    kernel = solution("cuda/reduce").split('"""')[1]
    if prefix == "f":
        kernel = kernel.replace("{", "{{").replace("}", "}}").replace("32", "{WARP}")
    assert compare("cuda/reduce", {"a": f'SOURCE = {prefix}"""{kernel}"""'}).flags("a")


def test_cuda_in_a_file_of_its_own_is_compared_and_shown():
    before, kernel, after = solution("cuda/reduce").split('"""')
    script = Chunk("a.py", f"{before.removesuffix('r')}open('a.cu').read(){after}")
    (pair,) = compare("cuda/reduce", {"a": (Chunk("a.cu", kernel, is_data=True), script)}).pairs()
    assert any("__syncthreads" in text and is_shared for _, text, is_shared in pair.sides[0].lines)


def test_padding_does_not_hide_a_copy():
    assert compare(MATMUL, {"a": solution(MATMUL) + unpublished()}).flags("a")


def test_a_notebook_matches_a_file_and_shows_only_the_answers_lines():
    folder = catalogue.exercise("triton/matmul")
    cells = [("1", "!pip install x"), ("2", solution(folder.id) + "scratch = 1"), ("3", "oops(")]
    (pair,) = compare(folder.id, {"a": select(cells, folder.entry)}).pairs()
    assert pair.share > 0.95
    assert not any("scratch" in text for _, text, _ in pair.sides[0].lines)


@pytest.mark.parametrize("exercise", ["numba/block_sum", "numba/stencil", "triton/matmul", MATMUL])
def test_answers_that_were_written_anew_do_not_match(exercise):
    paths = catalogue.exercise(exercise).answers("right")
    reference = similarity.fingerprint((Chunk("a.py", solution(exercise)),))
    starter = similarity.starter_hashes([(Chunk("a", catalogue.exercise(exercise).code("stub")),)])
    for path in paths:
        answer = similarity.fingerprint((Chunk("b.py", path.read_text()),), starter)
        assert similarity.share(answer, reference) < similarity.MIN_SHARE, path
    assert paths


@pytest.mark.parametrize(
    "exercise", ["numba/vector_add", "numba/missing_barrier", "cuda/occupancy"]
)
def test_a_short_answer_is_never_flagged(exercise):
    assert not compare(exercise, {"a": solution(exercise), "b": solution(exercise)}).pairs()


def test_starter_code_is_not_a_match_however_long():
    stub = catalogue.exercise("cuda/occupancy").code("stub")
    whole = similarity.fingerprint((Chunk("a.py", stub),))
    assert similarity.share(whole, whole) == 1
    assert not compare("cuda/occupancy", {"a": stub, "b": disguises.disguise(stub)}).pairs()


def test_the_starter_code_of_variants_is_not_a_match(tmp_path):
    path, stub = exercise_with_variants(tmp_path), unpublished()
    (path / "variants/stub.py.jinja").write_text(stub)
    folder = ExerciseFolder.read(path)
    matches = Matches(Assignment("T", (Task(folder, 10, has_variants=True),)))
    for key in "ab":
        found = FoundAnswer((Chunk("answer.py", stub),), f"{key}.py")
        matches.add(Work(Student(key, key), {folder.id: found}))
    assert not matches.pairs()


def test_students_are_flagged_against_each_other_but_not_within_a_group():
    answers = dict.fromkeys("abd", unpublished()) | {"c": disguises.disguise(unpublished())}
    groups = dict.fromkeys("abc", "Blue")
    assert not compare(MATMUL, {key: answers[key] for key in "abc"}, groups).pairs()
    matches = compare(MATMUL, answers, groups)
    assert matches.flags("a") == matches.flags("b") == (f"{MATMUL} matches the answer of d",)
    assert matches.flags("d") == (f"{MATMUL} matches the answer of a, b, c",)


@pytest.mark.parametrize(
    ("exercise", "is_flagged"),
    [("numba/blur", True), ("cuda/scan", True), ("cuda/vector_add", False)],
)
def test_an_answer_adapted_to_another_variant_is_flagged_unless_it_is_short(exercise, is_flagged):
    folder = catalogue.exercise(exercise)
    tokens = [folder.variants.token(number) for number in (0, folder.variants.count // 5)]
    answers = {token: folder.with_variant(token).code("solution") for token in tokens}
    matches = compare(exercise, answers, has_variants=True)
    assert [bool(matches.flags(token)) for token in tokens] == [is_flagged, is_flagged]


def test_two_versions_by_one_student_are_not_a_match():
    assert not compare(MATMUL, {"a": [unpublished(), disguises.disguise(unpublished())]}).pairs()


def test_a_class_of_copies_gives_short_flags_and_at_most_one_pair_for_each():
    matches = compare(MATMUL, {f"s{number}": unpublished() for number in range(12)})
    assert matches.flags("s1") == (f"{MATMUL} matches the answer of s0, s2, s3, s4, s5 and 6 more",)
    assert len(matches.pairs()) == 11


def test_a_pair_marks_the_shared_lines_of_python_and_of_cuda():
    (pair,) = compare("cuda/vector_add", {"a": solution("cuda/vector_add")}).pairs()
    assert [side.author for side in pair.sides] == ["a", "Published solution"]
    marked = {text.strip() for _, text, is_shared in pair.sides[0].lines if is_shared}
    assert {"if (i < n) out[i] = sums[k];", "threads, items = 256, 4"} <= marked
    assert not any(text.startswith(("import", "//", "extern")) for text in marked)


@pytest.mark.parametrize(
    "text", ["def f(:", "x = " + "-" * 100_000 + "1", "x = 1" + "+1" * 2000, "\0", "", "1"], ids=len
)
def test_code_that_cannot_be_read_matches_nothing(text):
    assert not compare(MATMUL, {"a": text, "b": text}).pairs()


@pytest.mark.parametrize("padding", [" ", "\n"])
def test_a_megabyte_of_padding_in_cuda_changes_nothing(padding):
    def hashes(gap):
        text = f"int{gap}x; __global__ void k(float* a) {{ a[0] = a[1] + 2; }}"
        return similarity.fingerprint((Chunk("k.cu", text, is_data=True),)).hashes

    assert hashes(padding * 1_000_000) == hashes(" ") != frozenset()
