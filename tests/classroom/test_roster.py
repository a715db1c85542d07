"""Who is in the class, and when they handed in."""

from datetime import UTC, datetime

import pytest
from support.handins import CANVAS, MOODLE, roster_of

from gpulearn.classroom.dates import read_times
from gpulearn.findings import UsageError


def moment(text):
    return read_times([text]).get(text)


@pytest.mark.parametrize(
    "content",
    [
        "name,id\nIda Quill,7\n",
        "GPU course;;\nStudent;;\nFirst name;Last name;Student ID\nIda;Quill;7.0\nTotal;;\n",
        "E-mail\tStudent\n7\tIda  Quill\n7\tIda Quill\n",
        "Name,Surname,username\nIda,Quill,7\n",
    ],
)
def test_a_plain_list_gives_names_and_ids(content, tmp_path):
    (student,) = roster_of(tmp_path, content).students
    assert (student.key, student.aliases) == ("Ida Quill", ("7",))


def test_one_column_of_names_may_hold_commas(tmp_path):
    assert roster_of(tmp_path, "name\nQuill, Ida\n").students[0].name == "Quill, Ida"


def test_canvas_rows_that_are_not_students_are_left_out_and_namesakes_differ(tmp_path):
    keys = [it.key for it in roster_of(tmp_path, CANVAS).students]
    assert keys == ["Quill, Ida", "Müller, Zoë", "Vo, An (103)", "Vo, An (104)"]


def test_a_moodle_worksheet_is_read_in_any_language(tmp_path):
    first, second = roster_of(tmp_path, MOODLE).enrolments
    assert (first.platform_id, first.submitted) == ("11", datetime(2026, 10, 5, 14, 3))
    assert "iq@example.org" in first.student.aliases
    assert (second.student.name, second.submitted, second.time_doubt) == ("Zoë Müller", None, "")


@pytest.mark.parametrize(
    "content", [MOODLE.replace("Oktober", "Brumaire"), "name,submitted\nA,05/10/2026 14:03\n"]
)
def test_an_uncertain_time_is_a_doubt_and_is_not_used(content, tmp_path):
    first = roster_of(tmp_path, content).enrolments[0]
    assert first.submitted is None
    assert "14:03', is not certain" in first.time_doubt


@pytest.mark.parametrize(
    "text",
    [
        "2026-10-05T14:03:00",
        "2026/10/5 2:03 PM",
        "05.10.26 14:03",
        "Monday, 5 October 2026, 2:03\u202fPM",
        "Monday, October 5, 2026, 2:03 p.m.",
        "Oct 5th, 2026 at 2:03pm",
        "lundi 5 octobre 2026, 14:03",
        "lunes, 5 de octubre de 2026, 14:03",
        "segunda-feira, 5 out. 2026, 14:03",
        "poniedziałek, 5 października 2026, 14:03",
    ],
)
def test_a_time_may_be_spelt_in_many_ways(text):
    assert moment(text) == datetime(2026, 10, 5, 14, 3)


def test_a_zone_is_kept_and_what_is_uncertain_is_not_read():
    for text in ("2026-10-05T14:03Z", "2026-10-05 16:03:00 +0200", "2026-10-05 09:03-05:00"):
        assert moment(text) == datetime(2026, 10, 5, 14, 3, tzinfo=UTC)
    assert moment("2026-10-05 12:10 AM").hour == 0
    for text in ("05/10/2026 14:03", "2026-10-05", "2026-10-05 14:03 CST", "31 June 2026 1:00"):
        assert moment(text) is None


def test_one_date_settles_the_order_of_its_column(tmp_path):
    roster = roster_of(tmp_path, "name,submitted\nA,05/10/2026 14:03\nB,25/10/2026 9:00\nC,\n")
    assert [it.submitted and it.submitted.month for it in roster.enrolments] == [10, 10, None]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Ida Quill\nAn Vo\n", "no header row"),
        ("name,id\n", "lists no students"),
        ("name,id\nIda,7\nAn,7\n", "lines 2 and 3"),
        ("name,id,group\nA,7,x\nA,7,y\n", "one student in two groups"),
        (CANVAS.replace("101", "1.01E+15"), "may have rounded"),
    ],
    ids=range(5),
)
def test_a_roster_that_could_be_misread_is_refused(content, said, tmp_path):
    with pytest.raises(UsageError, match=said):
        roster_of(tmp_path, content)
