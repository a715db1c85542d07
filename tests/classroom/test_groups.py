"""A group's work reaches its members, and never anyone else."""

import pytest
from support.submissions import answer, results, roster_of, works_in, worksheet, written

from gpulearn.classroom.intake.roster import read_roster
from gpulearn.findings import UsageError

GRADEBOOK = (
    "Student,ID,SIS Login ID,Section,Week 3 (71)\nPoints Possible,,,,10\n"
    '"A, Student",101,a,S,\n"B, Student",102,b,S,\n"C, Student",1,c,S,\n"D, Student",104,d,S,\n'
)
GROUP_SET = (
    "name,canvas_user_id,user_id,login_id,sections,group_name,canvas_group_id,group_id\n"
    '"A, Student",101,,a,S,{0},7,\n"B, Student",102,,b,S,{0},7,\n'
    '"C, Student",1,,c,S,Other,8,\n"D, Student",104,,d,S,,,\n'
)
PLAIN = "name,id,group\nStudent A,901,{0}\nStudent B,902,{0}\nStudent C,903,Other\nStudent D,904,\n"


def outcome(tmp_path, roster, *names):
    """For each row: the numbers of the files that it gets, "review", or nothing."""
    files = {name: answer(number) for number, name in enumerate(names)}
    works = works_in(written(tmp_path / "in", files), roster)
    return ["review" if work.review_reasons else results(work) for work in works.values()]


def with_groups(tmp_path, roster, groups):
    written(tmp_path, {"roster.csv": roster, "groups.csv": groups})
    return read_roster(tmp_path / "roster.csv", groups=tmp_path / "groups.csv")


@pytest.mark.parametrize(
    ("group", "folder"),
    [
        ("Team Blue", "Team Blue_203"),
        ("Team_Blue", "Team Blue_203"),
        ("A/B: C?", "AB C_77"),
        ("3", "3_203"),
        ("Student C", "Student C_203"),
    ],
)
def test_a_moodle_group_folder_goes_by_the_group_column(group, folder, tmp_path):
    roster = roster_of(tmp_path, worksheet(*({"Group": name} for name in (group, group, "Red"))))
    assert outcome(tmp_path, roster, f"{folder}_assignsubmission_file/a.py") == [[0], [0], []]


def test_each_member_has_the_group_and_the_folders_name(tmp_path):
    roster = roster_of(tmp_path, worksheet({"Group": "Blue"}, {"Group": "Blue"}))
    files = {"Blue_5_assignsubmission_file/a.py": answer(1)}
    works = works_in(written(tmp_path / "in", files), roster).values()
    assert [(work.student.id, work.group, work.upload_names) for work in works] == [
        (number, "Blue", ("Blue_5_assignsubmission_file",)) for number in ("201", "202")
    ]


def test_moodle_3_gives_each_member_a_copy(tmp_path):
    roster = roster_of(tmp_path, worksheet({"Group": "Blue"}, {"Group": "Blue"}))
    names = [f"Blue-Student {name}_assignsubmission_file_/a.py" for name in ("A_201", "B_202")]
    assert outcome(tmp_path, roster, *names) == [[0], [1]]


@pytest.mark.parametrize(
    "roster",
    [
        worksheet({}, {}),
        worksheet({"Group": "Renamed"}, {"Group": "Red"}),
        "name,id\nStudent A,201\nStudent B,202\n",
    ],
    ids=["no group column", "another name", "plain"],
)
def test_a_group_folder_with_a_participants_number_is_not_theirs(roster, tmp_path):
    name = "Team Blue_202_assignsubmission_file/a.py"
    assert outcome(tmp_path, roster_of(tmp_path, roster), name) == ["review"] * 3


def test_two_moodle_groups_of_one_name_are_not_merged(tmp_path):
    roster = roster_of(tmp_path, worksheet({"Group": "Blue"}, {"Group": "Blue"}))
    names = [f"Blue_{number}_assignsubmission_file/a.py" for number in (5, 6)]
    assert outcome(tmp_path, roster, *names) == ["review"] * 4


def test_moodles_default_group_is_for_the_instructor(tmp_path):
    roster = roster_of(tmp_path, worksheet(*[{"Group": "Default group"}] * 2, {"Group": "Red"}))
    name = "Default group_assignsubmission_file/a.py"
    assert outcome(tmp_path, roster, name) == ["review", "review", []]


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("Team Blue", "teamblue_101_9001_a.py"),
        ("Team_1", "team_1_101_9001_a.py"),
        ("Team_1", "team_1_LATE_102_9001_a.py"),
        ("1", "1_101_9001_a.py"),
        ("Late", "late_101_9001_a.py"),
        ("Équipe 2", "équipe2_102_9001_2_a.py"),
    ],
)
def test_a_canvas_group_file_goes_by_the_group_set(group, name, tmp_path):
    roster = with_groups(tmp_path, GRADEBOOK, GROUP_SET.format(group))
    assert outcome(tmp_path, roster, name) == [[0], [0], [], []]
    work = works_in(tmp_path / "in", roster)["B, Student"]
    assert work.is_marked_late == ("LATE" in name)


@pytest.mark.parametrize("name", ["teamblue_101_9001_a.py", "team_2_101_9001_a.py"])
def test_without_the_group_set_no_possible_teammate_gets_zero(name, tmp_path):
    assert outcome(tmp_path, roster_of(tmp_path, GRADEBOOK), name) == [[0], *["review"] * 3]


def test_a_name_that_fits_two_canvas_ids_goes_to_neither(tmp_path):
    roster = roster_of(tmp_path, GRADEBOOK)
    assert outcome(tmp_path, roster, "team_1_101_9001_a.py") == ["review"] * 5


def test_a_student_who_changed_groups_brings_no_grade_along(tmp_path):
    roster = with_groups(tmp_path, GRADEBOOK, GROUP_SET.format("Blue"))
    assert outcome(tmp_path, roster, "other_101_9001_a.py") == ["review"] * 5


def test_anonymous_canvas_names_are_refused_unless_the_roster_has_them(tmp_path):
    name = "anon_Ab3dE_9001_a.py"
    with pytest.raises(UsageError, match="anonymously"):
        outcome(tmp_path, roster_of(tmp_path, GRADEBOOK), name)
    roster = roster_of(tmp_path, "name,anonymous id\nStudent A,x1y2z\nStudent B,Ab3dE\n")
    assert outcome(tmp_path, roster, name, "LATE_anon_x1y2z_9002_a.py") == [[1], [0]]


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("Team Blue", "team_blue.py"),
        ("Team Blue", "hw3 Team Blue final/a.py"),
        ("Team Blue", "Team Blue - Student B.py"),
        ("Team Blue", "Student B.py"),
        ("Team Blue", "902.py"),
        ("Team Blue", "teamblue_555_9001_a.py"),
        ("Team Blue", "Team Blue_903_assignsubmission_file/a.py"),
        ("3", "group3.py"),
        ("3", "Team 3 week 5.py"),
    ],
)
def test_a_plain_rosters_group_shares_one_submission(group, name, tmp_path):
    assert outcome(tmp_path, roster_of(tmp_path, PLAIN.format(group)), name) == [[0], [0], [], []]


@pytest.mark.parametrize(
    ("group", "name", "expected"),
    [
        ("Blue", "Blue - Student D.py", ["review", "review", [], "review", "review"]),
        ("Blue", "Stranger Blue.py", ["review", "review", [], [], "review"]),
        ("904", "904.py", ["review", "review", [], "review", "review"]),
        ("Team 12", "team 1 2 x.py", [[], [], [], [], "review"]),
    ],
)
def test_a_name_that_may_not_be_the_groups_is_not_shared(group, name, expected, tmp_path):
    assert outcome(tmp_path, roster_of(tmp_path, PLAIN.format(group)), name) == expected


def test_members_who_each_submitted_keep_their_own_work(tmp_path):
    roster = roster_of(tmp_path, "name,team\nStudent A,x\nStudent B,X\nStudent C,x\n")
    assert outcome(tmp_path, roster, "Student A.py", "Student B.py") == [[0], [1], "review"]


def test_one_students_file_is_not_credited_to_a_whole_section(tmp_path):
    roster = roster_of(tmp_path, "id,group\n" + "".join(f"s{n}00,Monday\n" for n in range(9)))
    assert outcome(tmp_path, roster, "s000.py") == [[0], *["review"] * 8]


def test_the_members_share_the_time_of_submission(tmp_path):
    roster = roster_of(tmp_path, "name,group,submitted\nStudent A,x,2027-03-14 09:00\nStudent B,x,")
    works = works_in(written(tmp_path / "in", {"Student A.py": answer(1)}), roster).values()
    assert [(work.submitted.day, work.time_problem) for work in works] == [(14, "")] * 2


def test_a_misspelled_member_in_the_groups_file_gets_no_zero(tmp_path):
    groups = "name,group\nStudent A,Blue\nStudnet B,Blue\nStudent C,Red\n"
    roster = with_groups(tmp_path, "name\nStudent A\nStudent B\nStudent C\n", groups)
    assert outcome(tmp_path, roster, "Blue.py") == [[0], "review", []]


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        ("name\nStudent A\n", "names no groups"),
        ("name,group\nStranger,x\n", "lists nobody"),
        ("name,group\nStudent A,x\nStudent A,y\n", "second group"),
        ("name,id,group\nStudent A,102,x\n", "may mean A, Student or B, Student"),
    ],
)
def test_a_groups_file_that_could_be_misread_is_refused(groups, said, tmp_path):
    with pytest.raises(UsageError, match=said):
        with_groups(tmp_path, GRADEBOOK, groups)


def test_a_typed_group_may_vary_in_spelling_and_a_placeholder_is_no_group(tmp_path):
    typed = ["Team 1", "team-1", "Team1.", "1.1", "11", "NaN", "solo"]
    rows = "".join(f"s{number},{group}\n" for number, group in enumerate(typed))
    roster = roster_of(tmp_path, f"```\nid,group\n{rows}```\n")
    assert [entry.group for entry in roster.enrollments] == [*["Team 1"] * 3, "1.1", "11", "", ""]
