import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.assignments import CREDIT, SMALLEST, read

from gpulearn.classroom.assignments.assignment import Credit, read_assignment
from gpulearn.classroom.scaffold import scaffold
from gpulearn.findings import UsageError

PARIS = 'time_zone = "Europe/Paris"\n'
DUE = f"{SMALLEST}deadline = 2027-03-12 23:59:00\n{PARIS}"


def test_the_smallest_assignment_is_all_or_nothing(tmp_path):
    made = read(tmp_path, SMALLEST)
    assert (made.title, made.max_score, made.deadline) == ("Week 3", 20, None)
    assert [(task.folder.id, task.credit) for task in made.tasks] == [
        ("numba/vector_add", None),
        ("numba/block_sum", None),
    ]


@pytest.mark.parametrize("line", ["", 'secret = ""'])
def test_a_missing_secret_is_generated_once_and_kept_beside_the_file(tmp_path, line):
    first, second = read(tmp_path, SMALLEST + line), read(tmp_path, SMALLEST + line)
    stored = tmp_path / "assignment.toml.secret"
    assert first.secret == second.secret == stored.read_text().strip()
    assert (len(first.secret), stored.stat().st_mode & 0o777) == (64, 0o600)
    assert (str(stored) in first.notices[0], second.notices) == (True, ())
    assert (tmp_path / "assignment.toml").read_text() == SMALLEST + line
    (other := tmp_path / "other").mkdir()
    assert read(other, SMALLEST).secret != first.secret


def test_a_secret_in_the_file_is_used_and_nothing_is_stored(tmp_path):
    assert read(tmp_path, SMALLEST + 'secret = "mine"').secret == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["assignment.toml"]


def test_a_read_only_folder_still_gets_a_stable_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (course := tmp_path / "course").mkdir()
    real_open = os.open

    def open_elsewhere(path, *arguments):  # root would ignore the folder's mode
        if Path(path).parent == course:
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments)

    monkeypatch.setattr(os, "open", open_elsewhere)
    secret = read(course, SMALLEST).secret
    [stored] = (tmp_path / "data").rglob("*.secret")
    assert secret == read(course, SMALLEST).secret == stored.read_text().strip()


def test_an_exercise_may_have_points_and_credit_of_its_own(tmp_path):
    scaffold(tmp_path / "mine/double", "pytorch")
    entries = '"numba/blur", {id="numba/stencil", points=2.5, credit=false}, {path="mine/double"}'
    made = read(
        tmp_path, f'title = "T"\npoints = 4\nsecret = "zq"\nexercises = [{entries}]\n{CREDIT}'
    )
    assert [(task.folder.id, task.points, task.credit, task.is_own) for task in made.tasks] == [
        ("numba/blur", 4, Credit(0.5, 0.3, 0.2), False),
        ("numba/stencil", 2.5, None, False),
        ("mine/double", 4, Credit(0.5, 0.3, 0.2), True),
    ]
    assert (made.max_score, made.secret) == (10.5, "zq")
    assert "zq" not in repr(made)


@pytest.mark.parametrize(
    ("lines", "in_utc"),
    [
        (f"deadline = 2027-03-12 23:59:00\n{PARIS}", (3, 12, 22, 59)),
        (f"deadline = 2027-04-12 23:59:00\n{PARIS}", (4, 12, 21, 59)),
        (f"deadline = 2027-03-12\n{PARIS}", (3, 12, 22, 59)),
        (f'deadline = "2027-03-12 17:00"\n{PARIS}', (3, 12, 16, 0)),
        ("deadline = 2027-03-12T17:00:00-05:00", (3, 12, 22, 0)),
    ],
)
def test_a_deadline_is_a_moment(tmp_path, lines, in_utc):
    assert read(tmp_path, SMALLEST + lines).deadline.due == datetime(2027, *in_utc, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (SMALLEST + "dedline = 1", "Did you mean deadline"),
        (SMALLEST.replace("block_sum", "blocksum"), "Did you mean numba/block_sum"),
        (SMALLEST.replace("block_sum", "vector_add"), "listed twice"),
        (SMALLEST + "[credit]\nbudget = 1", "Did you mean within_budget"),
        (SMALLEST + "[credit]\nright = 0", "above 0"),
        (SMALLEST + CREDIT + 'secret = "x"', "Move it above"),
        (SMALLEST + "format = 2\nnovelty = 1", "Upgrade gpulearn"),
        (SMALLEST + "secret = 12", "in quotes"),
        (SMALLEST + "points = 0", "worth any points"),
        *(
            (SMALLEST + f"points = {text}", "must be a number")
            for text in ("-1", "nan", "true", '"3"')
        ),
        (SMALLEST + "points = " + "9" * 400, "points"),
        ('title = "T"\nexercises = []', "a list of"),
        ('title = "T"\nexercises = [3]', "exercise 1 must be a table"),
        ('title = "T"\nexercises = [{path = "nowhere"}]', "has no exercise.md"),
        ('title = "T"\nexercises = [{points = 1}]', "an `id` or a `path`"),
        ("", "`title` must be"),
        ("title = “T”", "curly quotes"),
        (SMALLEST + "deadline = 2027-03-12 23:59", "needs its seconds"),
        (SMALLEST + "deadline = 2027-03-12 23:59:00", "no time zone"),
        (SMALLEST + f'deadline = "03/12/2027"\n{PARIS}', "a date and time"),
        (SMALLEST + f"deadline = 2027-03-28 02:30:00\n{PARIS}", "skip or repeat"),
        (SMALLEST + f"deadline = 2027-10-31 02:30:00\n{PARIS}", "skip or repeat"),
        (SMALLEST + f"deadline = 2027-07-01 12:00:00+01:00\n{PARIS}", r"then at \+0200"),
        (SMALLEST + 'time_zone = "EST"', "not a place's time zone"),
        (SMALLEST + 'time_zone = "new york"', "Did you mean America/New_York"),
        (SMALLEST + "[late]\npercent = 10", "needs a `deadline`"),
        (DUE + "[late]\npercent_per_day = 0.1", "such as 10"),
        (DUE + "[extensions]\nada = 2027-03-01", "before the deadline"),
        (DUE + "[extensions]\nada.l = 2", "needs quotes"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, says):
    with pytest.raises(UsageError, match=says):
        read(tmp_path, text)


def test_two_exercises_may_not_ask_for_one_function(tmp_path):
    scaffold(tmp_path / "mine/block_sum", "numba")
    with pytest.raises(UsageError, match="both ask for a function named block_sum"):
        read(tmp_path, SMALLEST.replace('"numba/vector_add"', '{path = "mine/block_sum"}'))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    text = DUE + 'secret = "été"\n[extensions]\n"Zoë" = 2\n'
    (path := tmp_path / "windows.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_assignment(path) == read(tmp_path, text)
