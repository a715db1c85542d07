"""Whatever the instructor types in grades.csv is kept and honored, or the file is refused."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from support.grading_rooms import ADD, SUM, Room

from gpulearn.classroom.assignments import questions
from gpulearn.classroom.records import Question
from gpulearn.findings import UsageError

ROSTER = "name,id,submitted\nAda Quill,101,2027-03-14 10:00\nBo Vo,102,2027-03-12 10:00\nCy,103,\n"
LATE = 'title = "Week 3"\ndeadline = 2027-03-12T12:00:00Z\n[late]\npercent_per_day = 10\n'
QUESTION = 'title = "Week 3"\n[[questions]]\nid = "why"\nprompt = "Why tiles?"\npoints = 4\n'


@pytest.fixture
def room(tmp_path, monkeypatch):
    room = Room(tmp_path, monkeypatch)
    room.enroll(ROSTER)
    room.submit("101")
    room.submit("102", first="wrong")
    return room


def scores(rows):
    return {name: row["score"] for name, row in rows.items()}


def test_days_late_is_honored_until_it_is_cleared(room):
    room.set(LATE)
    assert room.grade()["Ada Quill"]["score"] == "8"
    room.edit("Ada Quill", days_late="0")
    room.edit("Bo Vo", days_late="5")
    room.grade()
    assert scores(room.grade()) == {"Ada Quill": "10", "Bo Vo": "2.5", "Cy": "0"}
    room.edit("Ada Quill", days_late="")
    assert room.grade()["Ada Quill"]["days_late"] == "2"


def test_unknown_lateness_is_blank_so_that_zero_can_be_typed(room):
    room.set(LATE)
    room.enroll(ROSTER.replace("2027-03-14 10:00", ""))
    row = room.grade()["Ada Quill"]
    assert (row["status"], row["days_late"]) == ("needs-review", "")
    room.edit("Ada Quill", days_late="0")
    assert room.grade()["Ada Quill"]["score"] == "10"


def test_an_added_column_stays_until_it_is_deleted_and_students_never_see_it(room):
    stale = room.grade()
    room.edit("Ada Quill", **{"TA notes": "=SECRET, très", "Adjust": "-1.5"})
    room.grade()
    stale["Bo Vo"]["comment"] = "Typed in a copy without the columns"
    room.save(stale)
    row = room.grade()["Ada Quill"]
    assert (row["TA notes"], row["Adjust"]) == ("'=SECRET, très", "-1.5")
    assert "SECRET" not in (room.out / "feedback/Ada_Quill.html").read_text()
    rows = room.rows()
    for row in rows.values():
        del row["Adjust"]
    room.save(rows)
    row = room.grade()["Ada Quill"]
    assert "Adjust" not in row and row["TA notes"] == "'=SECRET, très"


def test_an_added_row_stays_until_it_is_deleted_and_follows_a_student_who_enrolls(room):
    added = {"Di": {"student": "Di", ADD: "3", "comment": "On paper"}}
    room.save(room.grade() | added | {"Ed": {"student": "Ed", "score": "7"}})
    room.grade()
    rows = room.grade()
    assert (rows["Di"]["score"], rows["Di"]["comment"], rows["Ed"]["score"]) == (
        "3",
        "On paper",
        "7",
    )
    del rows["Ed"]
    room.save(rows)
    room.enroll(ROSTER + "Di,104,\n")
    assert scores(room.grade()) == {"Ada Quill": "10", "Bo Vo": "5", "Cy": "0", "Di": "3"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",score,", ",points,", "no column `score`, and has a new column `points`"),
        (f",{ADD},", ",add,", f"no column `{ADD}`"),
        ("student,", "who,", "no column `student`"),
        (",comment,", ",notes,", "no column `comment`"),
        (",flags,", ",Score,", "two columns called `score`"),
        ("student,", "Week 3\nstudent,", "text above its header"),
        (",missing,", ",excused,", "'excused' under status"),
        ("every exercise passed", "see me", "under reason, which cannot be edited"),
        ("Cy,0,10,", "Cy,0,8,", "under max_score"),
        ("Cy,0,10,", 'Cy,"1,000",10,', "thousands separator"),
        ("passed,0,", "passed,2,", "the assignment has no deadline"),
        ("passed,0,", "passed,1.5,", "a whole number"),
        ("\nCy,", "\n,,7\nCy,", "no student on line 4"),
        ("\nCy,", "\n101,,7\nCy,", "two rows with the name or stamp of Ada Quill"),
    ],
)
def test_an_edit_that_cannot_be_honored_is_refused_with_the_file_untouched(room, old, new, message):
    room.grade()
    text = (path := room.out / "grades.csv").read_text().replace(old, new, 1)
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        room.grade()
    assert path.read_text() == text


@pytest.mark.parametrize("loss", ["deleted", "damaged", "all state deleted"])
def test_manual_grades_survive_lost_state_and_computed_ones_are_not_frozen(room, loss):
    room.grade()
    room.edit("Bo Vo", **{ADD: "2", "comment": "See me", "TA": "x"})
    room.grade()
    room.edit("Cy", score="1")  # and never read before the loss
    state = room.out / ".gpulearn/edits.json"
    state.write_text('{"overrides": ') if loss == "damaged" else state.unlink()
    if loss == "all state deleted":
        shutil.rmtree(state.parent)
    room.enroll(ROSTER.replace("Bo Vo", "Bo Ek"))
    room.submit("101", second="wrong")
    room.submit("102", second="wrong")
    room.grade()
    rows = room.grade()
    assert scores(rows) == {"Ada Quill": "5", "Bo Ek": "2", "Cy": "1"}
    assert (rows["Bo Ek"]["comment"], rows["Bo Ek"]["TA"]) == ("See me", "x")


def test_a_manual_grade_follows_the_id_and_not_the_name(room):
    stale = room.grade()
    room.edit("Ada Quill", score="3")
    room.enroll("name,id\nBo Vo,101\nAda Quill,102\nCy,103\n")
    assert scores(room.grade()) == {"Bo Vo": "3", "Ada Quill": "5", "Cy": "0"}
    stale["Bo Vo"]["score"] = "6"
    room.save(stale)
    assert scores(room.grade()) == {"Bo Vo": "3", "Ada Quill": "6", "Cy": "0"}


def test_a_namesake_does_not_inherit_the_grade_of_a_student_who_left(room):
    room.grade()
    room.edit("Cy", score="9")
    room.enroll(ROSTER.replace("Cy,103", "Cy,999"))
    assert scores(room.grade()) == {"Ada Quill": "10", "Bo Vo": "5", "Cy": "0", "Cy (earlier)": "9"}


def test_without_ids_a_renamed_student_is_known_by_their_code(room):
    room.roster = None
    room.grade()
    room.edit("101", score="3")
    (room.submissions / "101").rename(room.submissions / "ada")
    assert scores(room.grade()) == {"102": "5", "ada": "3"}


@pytest.mark.parametrize("has_roster", [True, False])
def test_grading_one_late_student_keeps_everyone_elses_row_and_page(room, has_roster):
    room.roster = room.roster if has_roster else None
    before = room.grade()
    pages = {path: path.read_text() for path in room.out.glob("feedback/*") if path.stem != "Cy"}
    room.submissions = room.root / "late"
    room.submit("103")
    room.grade()
    rows = room.grade()
    assert rows.pop("Cy" if has_roster else "103")["score"] == "10"
    assert rows == {name: row for name, row in before.items() if name != "Cy"}
    assert pages == {path: path.read_text() for path in pages}
    assert "kept from an earlier run" in room.printed
    rows = room.grade(regrade=["101"])
    assert rows["Ada Quill"]["score"] != "10" if has_roster else "101" not in rows


class TestAFolderFromTheFirstRelease:
    """Release 0.1.0 made it. Student A has a typed score and comment, and C typed points."""

    EXPECTED = ("9.5", "10", "4", "0")

    @pytest.fixture
    def room(self, tmp_path, monkeypatch):
        room = Room(tmp_path, monkeypatch)
        with tarfile.open(Path(__file__).with_name("grading_folder_0.1.0.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        (tmp_path / "week3.toml").replace(tmp_path / "a.toml")
        room.out, room.roster = tmp_path / "graded", tmp_path / "roster.csv"
        return room

    @pytest.mark.parametrize("has_state", [True, False])
    def test_it_keeps_its_manual_grades_and_they_then_survive_a_rename(self, room, has_state):
        if not has_state:
            (room.out / ".gpulearn/edits.json").unlink()
        assert tuple(scores(room.grade()).values()) == self.EXPECTED
        room.enroll(room.roster.read_text().replace("Student", "Learner"))
        rows = room.grade()
        assert tuple(scores(rows).values()) == self.EXPECTED
        assert rows["Learner A"]["comment"] == "See me"

    def test_edits_that_it_had_not_read_yet_count(self, room):
        (path := room.root / "a.toml").write_text(
            path.read_text() + "deadline = 2027-03-12T12:00:00Z\n[late]\npercent = 50\n[days_late]"
        )
        room.edit("Student B", days_late="1")
        room.edit("Student D", score="2")
        rows = room.grade()
        assert [rows[f"Student {name}"]["score"] for name in "ABD"] == ["9.5", "5", "2"]

    def test_work_that_is_left_out_of_a_later_run_is_no_zero(self, room):
        (room.submissions / "1002.py").unlink()
        room.grade()
        row = room.grade()["Student B"]
        assert (row["status"], row["score"]) == ("needs-review", "")
        assert f"An earlier run gave {ADD} 10" in row["reason"]


def answers(text):
    handout = questions.answers_file([Question("why", "Why tiles?", 4)])
    return handout.replace(questions.PLACEHOLDER, text)


def test_written_answers_are_collected_and_the_score_waits_for_their_points(room):
    room.set(QUESTION)
    room.put("101/answers.md", answers("Reuse <script>x</script>"))
    cell = {"cell_type": "markdown", "source": answers("Fewer loads")}
    room.put("102/hw.ipynb", json.dumps({"cells": [cell]}))
    rows = room.grade()
    assert scores(rows) == {"Ada Quill": "", "Bo Vo": "", "Cy": "0"}
    assert (rows["Bo Vo"][SUM], rows["Bo Vo"]["max_score"]) == ("5", "14")
    assert "left to mark for 2 students" in room.printed and "Settle" not in room.printed
    assert "left to mark for 2 students" in (room.out / "report.html").read_text()
    page = BeautifulSoup((room.out / "written.html").read_text(), "html.parser")
    assert [quote.find_all("p")[1].text for quote in page.find_all("blockquote")] == [
        "Reuse <script>x</script>",
        "Fewer loads",
    ]
    room.edit("Ada Quill", why="3")
    room.edit("Bo Vo", why="0")
    assert scores(room.grade()) == {"Ada Quill": "13", "Bo Vo": "5", "Cy": "0"}
    assert "3 of 4" in (room.out / "feedback/Ada_Quill.html").read_text()


def test_a_groups_written_answer_is_shown_and_marked_once(room):
    room.set(QUESTION)
    room.enroll("name,id,group\nAda,101,Blue\nCy,103,Blue\nBo,102,\n")
    room.put("101/answers.md", answers("Reuse"))
    room.grade()
    assert (room.out / "written.html").read_text().count("Reuse") == 1
    room.edit("Cy", why="4")
    assert scores(room.grade()) == {"Ada": "14", "Cy": "14", "Bo": ""}
