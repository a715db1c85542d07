import pytest
from support.commands import gpulearn

from gpulearn.classroom.scaffold import scaffold
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import LANGUAGES
from gpulearn.grading.verification import verify


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_new_exercise_passes_verify_as_it_stands(tmp_path, language):
    place = tmp_path / "week 3" / "Scale-rows"
    assert gpulearn("new", place, "--language", language).returncode == 0
    outcome = verify(place)
    assert (outcome.entry, outcome.wrong_answers, outcome.problems) == ("scale_rows", 3, [])


@pytest.mark.parametrize("name", ["3d", "class", "cuda", "sum", "a$b"])
def test_a_name_that_no_function_can_have_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="becomes the function's"):
        scaffold(tmp_path / name, "numba")
    assert not (tmp_path / name).exists()


def test_a_folder_in_use_and_an_unknown_language_are_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="exists already"):
        scaffold(tmp_path, "numba")
    with pytest.raises(UsageError, match="Did you mean triton"):
        scaffold(tmp_path / "new", "trition")
