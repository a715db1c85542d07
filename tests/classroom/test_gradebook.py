"""What the platform holds after it imports our files, by models of Canvas's and Moodle's source."""

import ast
import csv
import io
import json
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta

import nbformat
import pytest
import typer
from support.grading_rooms import Room, code
from support.lms_importers import Canvas, Moodle

from gpulearn.classroom.intake.roster import read_roster
from gpulearn.classroom.lms import canvas, gradebook, moodle
from gpulearn.cli.grading import grade
from gpulearn.findings import UsageError

CANVAS = (
    "Student,ID,SIS User ID,SIS Login ID,Section,Week 2 (70),Week 3 (71),Current Score\r\n"
    ",,,,,,Manual Posting,\r\n"
    "    Points Possible,,,,,5.00,20.00,(read only)\r\n"
    '"A, Student",101,s1,a,"A, B",4.00,,80.00\r\n'
    '"Bé, Student",102,s2,b,A,,,\r\n'
    '"C, Student",103,s3,c,A,,,\r\n'
)
MOODLE = (
    "Identifier,Full name,Status,Grade,Maximum Grade,Grade can be changed,"
    "Last modified (submission),Last modified (grade),Feedback comments\n"
    "Participant 101,Student A,Submitted for grading,,20.00,Yes,-,-,\n"
    "Participant 102,Student B,Submitted for grading,,20.00,Yes,-,-,\n"
    "Participant 103,Student C,No submission,,20.00,Yes,-,-,\n"
)
GERMAN = (
    '\ufeffID,"Vollständiger Name",Status,Bewertung,Bestwertung,"Bewertung kann geändert werden",'
    '"Zuletzt geändert (Abgabe)","Zuletzt geändert (Bewertung)","Feedback als Kommentar"\n'
    'Teilnehmer/in101,Student A,Abgegeben,"3,00","15,00",Ja,-,"Montag, 5. März 2018, 14:03",\n'
    'Teilnehmer/in102,Student B,Abgegeben,,"15,00",Ja,-,-,"<p>Gut, ""sehr""\r\n gut </p>"\n'
)
CANVAS_NAMES = {"101": "astudent", "102": "bestudent", "103": "cstudent"}
MOODLE_NAMES = {"101": "Student A", "102": "Student B", "103": "Student C"}
FLAT_PENALTY = 'title = "Week 3"\ndeadline = 2027-03-12T12:00:00Z\n[late]\npercent = 25\n'


class Course(Room):
    """A room whose roster comes from a platform, and whose files go back to it."""

    def __init__(self, root, monkeypatch, platform):
        super().__init__(root, monkeypatch)
        self.lms = platform
        self.is_canvas = isinstance(platform, Canvas)
        self.stored = platform.scores["71"] if self.is_canvas else platform.grades
        self.download()

    def download(self):
        self.enroll(self.lms.export())

    def receive(self, user, first="right", label="", file="hw.py", content=None):
        label = label or (CANVAS_NAMES if self.is_canvas else MOODLE_NAMES)[user]
        folder = f"{label}_{user}_assignsubmission_file"
        name = f"{label}_{user}_9{user}_{file}" if self.is_canvas else f"{folder}/{file}"
        self.put(name, content or "".join(code(first, mark=user)))
        if self.is_canvas:
            self.lms.submitted.append(name)

    def enter(self, user, points):
        """Change a grade on the platform itself."""
        self.stored[user] = points
        if not self.is_canvas:
            self.lms.modified[user] = datetime.now(UTC) - timedelta(minutes=5)

    def upload(self, **settings):
        """Grade, import the file to upload, and check that exactly the previewed grades change."""
        self.grade(**settings)
        before, upload = dict(self.stored), self.outcome.upload
        if upload.grades:
            self.lms.import_grades(upload.grades.read_bytes())
        students = {row.student.key: row.student.id for row in self.outcome.rows}
        previewed = {students[cell.student] for cell in upload.changes}
        assert {user for user in before if before[user] != self.stored[user]} <= previewed
        assert all(f"  {cell.student}, {cell.column}: " in self.printed for cell in upload.changes)
        return list(self.stored.values())

    def key(self, user):
        return next(row.student.key for row in self.outcome.rows if row.student.id == user)

    def feedback(self):
        (path,) = self.outcome.upload.feedback
        assert self.lms.import_feedback(path.read_bytes()) == []
        return self.lms.attachments if self.is_canvas else self.lms.files


@pytest.fixture
def open_course(tmp_path, monkeypatch):
    return lambda platform: Course(tmp_path, monkeypatch, platform)


@pytest.fixture(params=["canvas", "moodle"])
def course(request, open_course):
    course = open_course(Canvas(CANVAS) if request.param == "canvas" else Moodle(MOODLE))
    course.receive("101")
    course.receive("102", first="wrong")
    return course


def test_both_files_import_as_scaled_scores_and_a_fresh_export_then_needs_nothing(course):
    course.grade()
    twin = type(course.lms)(course.lms.export())
    twin.import_grades((course.out / "roster-filled.csv").read_bytes())
    assert course.upload() == [20, 10, 0]
    assert list((twin.scores["71"] if course.is_canvas else twin.grades).values()) == [20, 10, 0]
    course.download()
    course.grade()
    assert "The upload changes 0 cells" in course.printed
    assert not list(course.out.glob("upload/*-grades.csv"))


@pytest.mark.parametrize(("folder", "is_fresh"), [("out", True), ("out", False), ("new", True)])
def test_one_late_student_changes_nobody_elses_grade(course, folder, is_fresh):
    course.upload()
    if is_fresh:
        course.download()
    course.out, course.submissions = course.root / folder, course.root / "late"
    course.receive("103", first="wrong")
    assert course.upload() == [20, 10, 10]


def test_a_correction_beside_late_work_gets_new_feedback(course):
    course.upload()
    course.download()
    course.edit(course.key("102"), score="7")
    course.submissions = course.root / "late"
    course.receive("103")
    assert course.upload() == [20, 14, 20]
    assert set(course.feedback()) == {"102", "103"}


@pytest.mark.parametrize(("label", "others"), [("astudent_LATE", 0), ("astudent", 2)])
def test_zeros_are_held_back_if_the_zip_looks_partial_and_nothing_else_tells(
    open_course, label, others
):
    more = "".join(f"Student {number},{200 + number},,,A,,,\r\n" for number in range(others))
    course = open_course(Canvas(CANVAS + more))
    course.enter("102", 9.5)  # after the download
    course.receive("101", label=label)
    assert course.upload() == [20, 9.5, None, *[None] * others]
    assert "only part of the submissions" in course.printed
    assert course.upload(overwrite=["103"])[:3] == [20, 9.5, 0]


def test_the_command_prints_the_preview_and_passes_its_options_on(course, capsys):
    course.enter("102", 15)
    course.download()
    arguments = course.root / "a.toml", course.submissions, course.out
    with pytest.raises(typer.Exit):
        grade(*arguments, roster=course.roster, overwrite=["102"], encoding="windows-1250")
    assert "15.00 -> 10" in capsys.readouterr().out
    with pytest.raises(UsageError, match="--overwrite needs --roster"):
        grade(*arguments, overwrite=["102"])


@pytest.mark.parametrize("overwrite", [(), ("all",)])
def test_missing_or_refused_work_never_replaces_a_grade(course, overwrite):
    course.submissions = course.root / "other"
    course.receive("101")
    course.receive("102", file="hw.pdf", content="%PDF-1.4")
    course.enter("102", 9.5)
    course.enter("103", 9.5)
    course.download()
    assert course.upload(overwrite=overwrite) == [20, 9.5, 9.5]
    assert (course.out / "roster-filled.csv").read_text().count(",9.50,") == 2
    assert course.printed.count("9.50 stays, not 0") == 2


def test_a_grade_from_elsewhere_is_raised_but_lowered_only_on_request(course):
    course.enter("101", 0)
    course.enter("102", 15)
    course.download()
    course.grade()
    assert course.upload() == [20, 15, 0]
    assert "0.00 -> 20 (replaces a grade that did not come from this folder)" in course.printed
    assert course.upload(overwrite=["102"]) == [20, 10, 0]


@pytest.mark.parametrize("entered", [4, 19])
def test_a_grade_changed_on_the_platform_stays_until_a_new_score_is_typed(course, entered):
    course.grade()
    course.edit(course.key("102"), score="6")
    course.upload()
    course.enter("102", entered)
    course.download()
    course.receive("102")
    assert course.upload() == [20, entered, 0]
    assert "since gpulearn's upload file" in course.printed
    course.edit(course.key("102"), score="7")
    assert course.upload() == [20, 14, 0]


@pytest.mark.parametrize("is_fresh", [True, False])
def test_corrections_import_even_from_the_old_export(course, is_fresh):
    course.upload()
    for score in ("3", "5", "2"):
        if is_fresh:
            course.download()
        course.edit(course.key("102"), score=score)
        assert course.upload() == [20, 2 * int(score), 0]
    assert ("download a new export" in course.printed) != is_fresh


def test_a_score_that_is_not_settled_leaves_the_cell_alone(course):
    course.enter("102", 3)
    course.download()
    course.receive("102", first="crash")
    assert course.upload() == [20, 3, 0]


def test_a_hand_edit_of_the_filled_export_is_kept(course):
    course.grade()
    (course.out / "roster-filled.csv").write_text("mine")
    course.grade()
    (copy,) = course.out.glob(".gpulearn/edited/roster-filled-*")
    assert copy.read_text() == "mine" and str(copy) in course.printed


class TestCanvas:
    def test_a_stale_export_undoes_nothing_in_other_cells(self, open_course):
        course = open_course(Canvas(CANVAS.replace("s3,c,A,,,", "s3,c,A,,9.50,")))
        course.receive("101")
        course.lms.scores["70"].update({"101": 5, "102": 3})
        course.enter("103", 12)
        assert course.upload() == [20, 0, 12]
        assert list(course.lms.scores["70"].values()) == [5, 3, None]

    @pytest.mark.parametrize("cell", ["EX", "N/A", "B+"])
    def test_a_cell_that_is_no_number_stays(self, open_course, cell):
        course = open_course(Canvas(CANVAS.replace("4.00,,", f"4.00,{cell},")))
        course.receive("101")
        assert course.upload()[0] == cell

    @pytest.mark.parametrize(
        ("encoding", "marks"), [("utf-8-sig", ",."), ("cp1252", ";,"), ("utf-16", "\t.")]
    )
    def test_an_export_that_a_spreadsheet_saved_still_imports(self, open_course, encoding, marks):
        course = open_course(Canvas(CANVAS))
        saved = "Week 3\r\n" + CANVAS.replace("20.00", "15.00")
        course.enroll(saved.translate(str.maketrans(",.", marks)), encoding)
        course.receive("102", first="wrong")
        assert course.upload() == [0, 7.5, 0]
        (twin := Canvas(CANVAS)).import_grades((course.out / "roster-filled.csv").read_bytes())
        assert twin.scores == course.lms.scores

    def test_its_own_late_policy_never_compounds(self, open_course):
        course = open_course(Canvas(CANVAS, late_points={"101": 2}))
        course.set(FLAT_PENALTY)
        course.receive("101", label="astudent_LATE")
        assert course.upload()[0] is None and "would deduct again" in course.printed
        assert course.upload(overwrite=["all"])[0] is None
        course.edit(course.key("101"), score="7.5001")
        assert course.upload()[0] is None
        course.edit(course.key("101"), score="")
        assert course.upload(canvas_may_deduct=False)[0] == 13
        course.download()
        assert course.upload()[0] == 13 and "perhaps by a late policy" in course.printed
        course.set('title = "Week 3"\n')
        assert course.upload(overwrite=["101"])[0] == 18

    @pytest.fixture
    def team(self, open_course):
        course = open_course(Canvas(CANVAS, groups={"team_1": ["101", "103"]}))
        course.receive("101", label="team_1")
        course.groups = course.root / "groups.csv"
        course.groups.write_text("name,canvas_user_id,group_name\nA,101,Team 1\nC,103,Team 1\n")
        return course

    def test_a_group_gets_one_grade_and_one_feedback_file(self, team):
        assert team.upload(groups=team.groups) == [20, 0, 20]
        assert team.feedback()["101"] == team.lms.attachments["103"]

    def test_without_groups_a_grade_is_sent_only_if_it_can_replace_no_other(self, team):
        team.enter("103", 19)
        team.download()
        assert team.upload() == [None, None, 19] and "--groups" in team.printed
        team.enter("103", None)
        team.download()
        team.grade()
        team.lms.import_grades(team.outcome.upload.grades.read_bytes())
        assert list(team.stored.values()) == [20, None, 20] and "other members" in team.printed
        team.download()
        team.edit(team.key("103"), score="4")
        assert team.upload() == [20, None, 20]

    def test_a_title_in_decomposed_unicode_finds_its_column_and_its_folder(self, open_course):
        course = open_course(Canvas(CANVAS.replace("Week 3", "\u00dcbung 3")))
        course.receive("101")
        for title in ("U\u0308bung 3", "\u00dcbung 3"):
            course.set(f'title = "{title}"\n')
            assert course.upload()[0] == 20

    def test_members_whose_scores_differ_are_left_to_the_instructor(self, team):
        team.upload(groups=team.groups)
        team.download()
        team.edit(team.key("103"), score="4", comment="PRIVATE")
        assert team.upload(groups=team.groups) == [20, 0, 20]
        assert "to the whole group" in team.printed
        ((_, text),) = team.feedback()["101"]
        assert b"PRIVATE" not in text and b"of 10" not in text

    def test_one_members_grade_on_the_platform_holds_back_the_group(self, team):
        team.enter("103", 25)
        team.download()
        assert team.upload(groups=team.groups, overwrite=["101"]) == [None, 0, 25]
        assert team.upload(groups=team.groups, overwrite=["all"]) == [20, 0, 20]

    def test_feedback_opens_as_the_kind_of_file_that_canvas_calls_it(self, open_course):
        course = open_course(Canvas(CANVAS))
        cells = [{"cell_type": "code", "source": text} for text in code("wrong")]
        course.receive("101", file="hw.ipynb", content=json.dumps({"cells": cells}))
        course.receive("102", first="wrong")
        course.receive("103", file="hw.pdf", content="%PDF-1.4")
        course.grade()
        ((name, notebook),), ((_, script),) = course.feedback().values()
        nbformat.validate(notebook := nbformat.reads(notebook.decode(), 4))
        assert name == "hw.ipynb" and "Score: 5 of 10" in notebook.cells[0].source
        assert not ast.parse(script).body and b"wrong-result" in script
        assert "cannot take a feedback file back for C, Student" in course.printed

    def test_feedback_for_an_archive_is_an_archive(self):
        with zipfile.ZipFile(io.BytesIO(canvas.feedback_file("a.ZIP", "page", ""))) as archive:
            assert archive.read("feedback.html") == b"page"
        content = io.BytesIO(canvas.feedback_file("a.tar.gz", "page", ""))
        with tarfile.open(fileobj=content, mode="r:gz") as archive:
            assert archive.extractfile("feedback.html").read() == b"page"

    @pytest.mark.parametrize("column", ["Week 2 (70)", "week 2", "70"])
    def test_a_column_may_be_chosen(self, open_course, column):
        course = open_course(Canvas(CANVAS))
        course.receive("101")
        assert course.upload(column=column) == [None] * 3
        assert course.lms.scores["70"]["101"] == 5


class TestMoodle:
    @pytest.fixture
    def course(self, open_course):
        course = open_course(Moodle(MOODLE))
        course.receive("101")
        course.receive("102", first="wrong")
        return course

    def test_a_correction_is_not_skipped_for_the_upload_before_it(self, course):
        course.grade()
        an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
        course.lms.import_grades(course.outcome.upload.grades.read_bytes(), an_hour_ago)
        course.edit("Student B", score="9")
        course.edit("Student A", comment="Only the comment is new")
        course.grade()
        assert course.lms.import_grades(course.outcome.upload.grades.read_bytes()) == ["103"]
        assert course.stored["102"] == 18 and "is new" in course.lms.comments["101"]

    def test_a_grade_entered_after_the_download_is_not_replaced(self, course):
        course.enter("102", 3)
        course.grade()
        course.lms.import_grades(course.outcome.upload.grades.read_bytes())
        assert list(course.stored.values()) == [20, 3, 0]
        assert "Moodle skips a row that changed after" in course.printed

    def test_a_grade_that_moodle_would_skip_is_reported(self, course):
        course.enroll(MOODLE.replace("Yes", "No", 1))
        course.grade()
        course.edit("Student B", score="11")
        assert course.upload() == [None, None, 0]
        assert "locked" in course.printed and "above its maximum of 20" in course.printed
        assert not course.lms.comments["102"] and not course.outcome.upload.feedback

    def test_a_translated_worksheet_imports_and_keeps_its_comments(self, open_course):
        names = "ID", "Bewertung", "Bestwertung", "Zuletzt geändert (Bewertung)"
        course = open_course(Moodle(GERMAN, names=(*names, "Feedback als Kommentar")))
        comment = course.lms.comments["102"]
        course.enroll(GERMAN)
        course.receive("101", first="wrong")
        course.receive("102")
        assert course.upload() == [7.5, 15] and course.lms.comments["102"] == comment
        assert ',"7,5",' in (course.out / "roster-filled.csv").read_text()

    def test_our_comment_is_updated_from_any_folder_unless_someone_edited_it(self, course):
        course.grade()
        course.edit("Student A", comment="<b>Good</b> & neat")
        course.upload()
        assert "&lt;b&gt;Good&lt;/b&gt; &amp; neat" in course.lms.comments["101"]
        assert "Score: 5 of 10" in course.lms.comments["102"]
        edited = course.lms.comments["102"] = course.lms.comments["102"].replace(".", ". Hi!", 1)
        course.download()
        course.out = course.root / "another"
        course.receive("102")
        assert course.upload() == [20, 20, 0]
        assert "Good" not in course.lms.comments["101"] and course.lms.comments["102"] == edited
        with course.outcome.upload.preview.open(newline="") as preview:
            held = [row["old"] for row in csv.DictReader(preview) if row["uploaded"] == "no"]
        assert held == [edited]

    @pytest.mark.parametrize("comment", ['<p><img src="a.png"></p>', "Good (gpulearn 123456)"])
    def test_a_picture_or_a_false_checksum_is_someone_elses_comment(self, comment):
        assert not moodle.is_replaceable(comment)

    def test_each_student_gets_their_own_page(self, course):
        course.put("Student C_103_assignsubmission_file_hw.py", "".join(code()))  # without folders
        course.grade()
        pages = {user: files[moodle.FEEDBACK_FILE] for user, files in course.feedback().items()}
        assert {user: page.count(b"Feedback for Student B") for user, page in pages.items()} == {
            "101": 0,
            "102": 1,
            "103": 0,
        }

    def test_a_groups_page_goes_to_its_members_and_not_to_whoever_has_its_id(self, open_course):
        worksheet = MOODLE.replace("Status,", "Status,Group,").replace("grading,", "grading,Blue,")
        worksheet = worksheet.replace("No submission,", "No submission,Red,")
        course = open_course(Moodle(worksheet, groups={"103": ["101", "102"]}))
        course.receive("103", label="Blue")
        assert course.upload() == [20, 20, 0]
        assert list(course.feedback()) == ["101", "102"]


@pytest.mark.parametrize(
    "content",
    [
        "Tunniste,Koko nimi,Tila,Arvosana,Enintään,Vaihe,Muutettava,Muokattu (a),Muokattu (b)\n"
        "Osallistuja101,Student A,-,GRADE,16.00,-,Kyllä,-,-\n",
        "Maximum Grade,Grade,Full name,Identifier\n16.00,GRADE,Student A,Participant 101\n",
        "Week 3 (7),Section,ID,Student\n16.00,,,Points Possible\nGRADE,A,101,Student A\n",
    ],
    ids=["unknown language", "moodle rearranged", "canvas rearranged"],
)
def test_columns_are_found_by_name_or_by_place(content, tmp_path, monkeypatch):
    room = Room(tmp_path, monkeypatch)
    room.enroll(content.replace("GRADE", ""))
    room.submit("Student A", first="wrong")
    room.grade()
    assert room.outcome.upload.filled.read_text() == content.replace("GRADE", "8")


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        (CANVAS.replace("Week 3", "Lab"), None, r"no column for 'Week 3'.*'Lab \(71\)'"),
        (CANVAS.replace("Week 2", "Week 3"), None, "several columns"),
        (CANVAS.replace("    Points Possible,,,,,5.00,20.00,(read only)", ""), None, "no Points"),
        (CANVAS.replace("20.00", ""), None, "no Points Possible"),
        (GERMAN.replace('"15,00"', "gut"), None, "on a scale"),
        (GERMAN, "Status", "go in 'Bewertung'"),
        ("name\nStudent A\n", "Week 3", "neither a Canvas"),
    ],
    ids=range(7),
)
def test_a_column_or_a_scale_is_never_guessed(content, column, message, tmp_path):
    (path := tmp_path / "roster.csv").write_text(content)
    with pytest.raises(UsageError, match=message):
        gradebook.open_export(read_roster(path), "Week 3", column)
