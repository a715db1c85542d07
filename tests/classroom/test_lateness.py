"""Lateness costs what the policy says, and is left to the instructor where it cannot be known."""

from datetime import datetime

import pytest
from support.assignments import SMALLEST, read
from support.submissions import FOLDERS, MODIFIED, answer, roster_of, works_in, worksheet, written

from gpulearn.classroom.intake.submissions import open_submissions
from gpulearn.classroom.records import Student, Work
from gpulearn.classroom.scores.lateness import check_names, lateness, with_unmatched_names
from gpulearn.findings import UsageError

ZOE = Student("zm1", "Müller, Zoë", ("4711", "zoe@example.edu"))
DUE = SMALLEST + 'deadline = 2027-11-06 23:59:00\ntime_zone = "America/New_York"\n'
DAILY, FLAT = "[late]\npercent_per_day = 10\n", "[late]\npercent = 25\n"
MARCH = SMALLEST + 'deadline = 2027-03-12 23:59:00\ntime_zone = "Europe/Paris"\n'
SUBMITTED, ON_THE_18TH = "Submitted for grading", "Thursday, 18 March 2027, 2:00 PM"
FOLDER = "Student A_201_assignsubmission_file/a.py"


def first_work(tmp_path, roster, name):
    files = written(tmp_path / "in", {name: answer(1)})
    return next(iter(works_in(files, roster and roster_of(tmp_path, roster)).values()))


def factor_of(tmp_path, roster, name="Student A.py", tables=DAILY):
    return lateness(read(tmp_path, MARCH + tables), first_work(tmp_path, roster, name)).factor


@pytest.mark.parametrize(
    ("tables", "submitted", "days", "factor"),
    [
        (DAILY, "2027-11-06 23:59:59", 0, 1),
        (DAILY, "2027-11-07 03:59:00Z", 0, 1),
        (DAILY, "2027-11-07 04:00:00Z", 1, 0.9),
        (DAILY, "2027-11-07 23:59:00", 1, 0.9),  # 25 hours
        (DAILY, "2027-11-08 00:00:00", 2, 0.8),
        (DAILY, "2027-12-06 12:00:00", 30, 0),
        (DAILY + "percent = 5", "2027-11-08 12:00:00", 2, 0.75),
        (DAILY + "max_days = 2", "2027-11-08 12:00:00", 2, 0.8),
        (DAILY + "max_days = 2", "2027-11-09 12:00:00", 3, 0),
        (DAILY + "grace_minutes = 15", "2027-11-07 00:14:00", 0, 1),
        (DAILY + "grace_minutes = 15", "2027-11-07 00:15:00", 1, 0.9),
        (DAILY + '[extensions]\n"zoë MÜLLER" = 1', "2027-11-07 23:59:00", 0, 1),
        (DAILY + "[extensions]\n4711 = 2027-11-09", "2027-11-10 08:00:00", 1, 0.9),
        (DAILY + "[extensions]\n4712 = 2027-11-09", "2027-11-10 08:00:00", 4, 0.6),
        ("", "2027-11-08 12:00:00", 2, 1),
    ],
)
def test_days_late_follow_the_clock_on_the_wall(tmp_path, tables, submitted, days, factor):
    work = Work(ZOE, submitted=datetime.fromisoformat(submitted))
    late = lateness(read(tmp_path, DUE + tables), work)
    assert (late.days, late.factor, bool(late.reason)) == (days, factor, bool(days))


@pytest.mark.parametrize(
    ("tables", "factor"),
    [
        ("", 1),
        ("[extensions]\nzm1 = 2", 1),
        (FLAT, 0.75),
        ("[late]\nmax_days = 0", 0),
        (DAILY, None),
        (FLAT + "max_days = 3", None),
        (FLAT + "grace_minutes = 5", None),
        (FLAT + "[extensions]\nzm1 = 2", None),
        (DAILY + '[days_late]\n"zoe@example.edu" = 3', 0.7),
        (DAILY + "[days_late]\nzm1 = 0", 1),
    ],
)
def test_a_late_mark_with_no_time_is_settled_only_if_every_time_would_agree(
    tmp_path, tables, factor
):
    assignment = read(tmp_path, DUE + tables)
    assert lateness(assignment, Work(ZOE, is_marked_late=True)).factor == factor


@pytest.mark.parametrize(
    ("status", "due", "factor"),
    [
        (f"{SUBMITTED} - 5 days 14 hours late", "", 0.4),
        (f"{SUBMITTED} - Extension granted until: Friday, 19 March 2027, 11:59 PM", "", 1),
        (f"{SUBMITTED} - Graded - Extension granted until: 17 March 2027, 11:59 PM -  - ", "", 0.9),
        ("Remis pour évaluation - Prolongation jusqu'au : vendredi 19 mars 2027, 23:59", "", 1),
        ("評定のため提出 - 次の日時まで延長が許可されました: 2027年 3月 19日(金曜日) 23:59", "", 1),
        (f"{SUBMITTED} - Extension granted until: 19 Brumaire 2027, 11:59 PM", "", None),
        (f"{SUBMITTED} \u2013 Extension granted until: 19 March 2027, 11:59 PM", "", 1),
        (SUBMITTED, "Friday, 19 March 2027, 11:59 PM", 1),
        (SUBMITTED, "Friday, 12 March 2027, 11:59 PM", 0.4),
        (SUBMITTED, "Wednesday, 10 March 2027, 11:59 PM", None),
        (
            f"{SUBMITTED} - Extension granted until: 17 March 2027, 11:59 PM",
            "20 March 2027 9:00",
            0.9,
        ),
    ],
)
def test_moodles_extensions_and_overrides_count(status, due, factor, tmp_path):
    roster = worksheet({"Status": status, "Due date": due, MODIFIED: ON_THE_18TH})
    assert factor_of(tmp_path, roster, FOLDER) == factor


def test_translated_columns_are_found_by_their_place(tmp_path):
    roster = (
        "Tunniste,Koko nimi,Osoite,Vaihe,Alkaa,Määräaika,Päättyy,Ryhmä,Arvosana,Enintään,"
        "Muutettava,Muokattu (a),Muokattu (b)\nOsallistuja5,Student A,a@example.org,Lähetetty,,"
        "17. maaliskuuta 2027 23.59,,Sininen,,10,Kyllä,18. maaliskuuta 2027 14.00,-\n"
    )
    assert factor_of(tmp_path, roster, "Sininen_9_assignsubmission_file/a.py") == 0.9


@pytest.mark.parametrize(
    ("statuses", "needs_review"),
    [
        (["Draft (not submitted)"], [True]),
        (["Draft (not submitted) - 2 days late -  - ", SUBMITTED], [True, False]),
        (["Reopened", "Reopened", f"{SUBMITTED} - Graded"], [True, True, False]),
        (["Entwurf (nicht abgegeben)", "Zur Bewertung abgegeben"], [True, False]),
        (["下書き (未提出)", "評定のため提出"], [True, False]),
        (["Heropend", "Ingestuurd", "Ingestuurd - Beoordeeld"], [True, False, False]),
    ],
)
def test_a_moodle_draft_is_for_the_instructor(statuses, needs_review, tmp_path):
    rows = ({"Status": status, MODIFIED: ON_THE_18TH} for status in statuses)
    roster = roster_of(tmp_path, worksheet(*rows))
    assert [bool(entry.review_reason) for entry in roster.enrollments] == needs_review
    assert (
        statuses[0][:6]
        in first_work(tmp_path, roster.sheet.path.read_text(), FOLDER).review_reasons[0]
    )


@pytest.mark.parametrize(
    ("headers", "cells", "factor"),
    [
        ("Timestamp", "2027/03/14 9:00:00 AM GMT+1", 0.8),
        ("Date submitted", "14.03.2027 09:00", 0.8),
        ("submission_id,Submitted?,submitted_at", "77,yes,2027-03-14T09:00", 0.8),
        ("Submission Date,Submission Time", "2027-03-14,9:00 AM", 0.8),
        ("Date,Time", "3/14/2027,09:00", 0.8),
        ("Submitted,Due date", "2027-03-14 09:00,2027-03-15 23:59", 1),
        ("First submitted,Last submitted", "2027-03-10 09:00,2027-03-11 09:00", 1),
        ("First submitted,Last submitted", "2027-03-10 09:00,2027-03-14 09:00", None),
        ("Submitted", "", None),
        ("Submitted", "2027-03-14", None),
        ("Submitted", "03/04/2027 09:00", None),
        ("When", "2027-03-14 09:00", None),
    ],
)
def test_a_late_policy_is_applied_or_left_to_the_instructor(headers, cells, factor, tmp_path):
    assert factor_of(tmp_path, f"name,{headers}\nStudent A,{cells}\n") == factor


@pytest.mark.parametrize(
    ("name", "tables", "factor"),
    [
        ("Student A.py", DAILY, None),
        (FOLDER, DAILY, None),
        ("Student A.py", "", 1),
        ("Student A.py", DAILY + "[days_late]", 1),
        ("astudent_101_9001_a.py", DAILY, 1),
    ],
)
def test_work_with_no_time_is_not_assumed_to_be_on_time(name, tables, factor, tmp_path):
    assert factor_of(tmp_path, None, name, tables) == factor


def test_days_late_from_the_grades_file_replace_every_other_count(tmp_path):
    work = Work(ZOE, submitted=datetime(2027, 12, 1, 9), days_late=0)
    assert lateness(read(tmp_path, DUE + DAILY + "[days_late]\nzm1 = 3"), work).factor == 1


def test_a_group_may_have_an_extension(tmp_path):
    roster = "name,group,submitted\nStudent A,Blue,2027-03-14 09:00\n"
    assert factor_of(tmp_path, roster, tables=DAILY + "[extensions]\nblue = 1") == 0.9


def test_a_name_for_two_students_is_refused_and_one_for_nobody_is_listed(tmp_path):
    roster = roster_of(tmp_path, "name,id,group\nStudent A,7,x\nStudent A,8,x\n")
    with open_submissions(written(tmp_path / "in", {"7.py": ""}), roster, FOLDERS) as submissions:
        assignment = read(tmp_path, DUE + "[extensions]\n7 = 1\nx = 2\n[days_late]\nnobody = 1")
        check_names(assignment, submissions)
        _, warnings = with_unmatched_names(assignment, [entry.read() for entry in submissions])
        assert warnings == ["nobody, in [days_late], matches no student or group."]
        with pytest.raises(UsageError, match=r"Student A \(7\) and Student A \(8\)"):
            check_names(read(tmp_path, DUE + '[extensions]\n"a, student" = 1'), submissions)
