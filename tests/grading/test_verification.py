"""The course's exercises are sound, and `verify` notices when one is not."""

import shutil

import pytest

from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import render
from gpulearn.grading.verification import verify, verify_all

EXERCISES = catalogue.exercises()


@pytest.mark.slow
@pytest.mark.parametrize("folder", EXERCISES, ids=lambda folder: folder.id)
def test_the_exercise_verifies(folder):
    outcome = verify(folder.path)
    assert outcome.problems == []
    assert outcome.wrong_answers >= 3


def test_no_two_exercises_share_an_entry():
    assert len({folder.spec.entry for folder in EXERCISES}) == len(EXERCISES)


def copy_of_exercise(target):
    source = catalogue.SOLUTIONS / "cuda/vector_add"
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns("variants"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("solution.py", "a[i] + b[i]", "a[i] - b[i]", "solution.py should pass"),
        (
            "solution.py",
            "# raise NotImplementedError",
            "# def (",
            "the stub should be not-attempted",
        ),
        ("solution.py", "    // --- end\n", "", "the marks go"),
        ("wrong/one_over.py", "i <= n", "i < n", "one_over.py should fail with out-of-bounds"),
        ("wrong/one_over.py", "expect: out-of-bounds", "expect: race", "should fail with race"),
        ("wrong/one_over.py", "  // <- here\n}", "\n}  // <- here", "should be blamed on a line"),
        ("wrong/one_over.py", "a[i] + b[i]", "a[i]", "should have right numbers"),
        ("exercise.md", "## Hint 3", "", "needs 3 `## Hint`"),
        ("spec.py", "relative=1e-6", "relative=1", "zeros would pass"),
        ("spec.py", '"global_load_sectors"', '"sectors"', "unknown counter"),
        ("spec.py", "EXERCISE =", "OTHER =", "must define EXERCISE"),
    ],
)
def test_a_flaw_is_reported(file, old, new, said, tmp_path):
    path = copy_of_exercise(tmp_path / "mine/add") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert said in "\n".join(verify(tmp_path / "mine/add").problems)


@pytest.mark.slow
def test_in_parallel_a_shared_entry_is_a_problem(tmp_path):
    copy_of_exercise(tmp_path / "mine/one")
    copy_of_exercise(tmp_path / "mine/two")
    first, second = verify_all(catalogue.exercises(tmp_path), jobs=2)
    assert (first.problems, second.problems) == (
        [],
        ["another exercise's entry is also named cuda_add"],
    )


def test_a_stub_and_a_solution_come_from_one_file():
    marked = "a\n  # --- solution\n  b\n  # --- stub\n  # if c:\n  #     # d\n  # --- end\ne\n"
    assert render(marked, "solution") == "a\n  b\ne\n"
    assert render(marked, "stub") == "a\n  if c:\n      # d\ne\n"
    with pytest.raises(UsageError):
        render("# --- solution\n", "stub")
