"""Each student's variant reaches their handout and their grade, and no one else's does."""

import csv
import io
import re
import zipfile
from dataclasses import asdict, replace

import nbformat
import pytest
from support.assignments import exercise_with_variants, written
from support.commands import gpulearn, python

from gpulearn.classroom import jobs
from gpulearn.classroom.assignments.assignment import assignment_from, read_assignment, read_values
from gpulearn.classroom.assignments.distribution import write_handouts
from gpulearn.classroom.assignments.handout import write_handout
from gpulearn.classroom.assignments.recipients import Recipient, matching_recipients, record_path
from gpulearn.classroom.assignments.variants import personalize, require_handouts
from gpulearn.classroom.intake import submissions
from gpulearn.classroom.intake.roster import read_roster
from gpulearn.classroom.records import FoundAnswer, Student, Work
from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.grading.answers import own_code

STENCIL = catalogue.exercise("numba/stencil")
TOML = 'title = "T"\nvariants = true\nexercises = ["numba/stencil", "numba/vector_add"]\n'
SECRET = 'secret = "nobody-may-read-this"\n'
ROSTER = "name,id,email\nStudent A,101,a@example.edu\nStudent B,102,b@example.edu\n"
A, B, C = (
    Student(f"Student {name}", f"Student {name}", (number,), number)
    for name, number in zip("ABC", ("101", "102", "103"), strict=True)
)
CANVAS = (
    "Student,ID,SIS Login ID,Section,T (77)\n    Points Possible,,,,20\n"
    '"A, Student",101,a,S1,\n"B, Student",102,b,S1,\n'
)
MOODLE = (
    "Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,"
    "Last modified (submission),Last modified (grade)\n"
    "Participant 501,Student A,a@example.edu,No submission,,20.00,Yes,-,-\n"
    "Participant 502,Student B,b@example.edu,No submission,,20.00,Yes,-,-\n"
)


def hand_out(folder, toml=TOML + SECRET, roster=ROSTER, out="out", **options):
    """Return the assignment as `grade` would read it, and what the instructor is told."""
    path = written(folder, toml)
    (listing := folder / "roster.csv").write_text(roster)
    lines = write_handouts(
        read_assignment(path), path, read_roster(listing), folder / out, **options
    )
    return read_assignment(path), "\n".join(lines)


def handouts(folder):
    return {path.name: path.read_bytes() for path in sorted((folder / "students").iterdir())}


def tokens(assignment, exercise=STENCIL.id):
    return [recipient.tokens[exercise] for recipient in assignment.recipients]


def graded(assignment, members, token):
    """Return how a submission is treated if it carries this token, or none."""
    code = own_code(STENCIL.with_variant(token) if token else STENCIL, "solution")
    result = personalize(assignment, Work(members[0], {STENCIL.id: FoundAnswer(code)}), members)
    return result.assignment.tasks[0].folder.variant, result.work.review_reasons, result.flags


@pytest.fixture
def assignment(tmp_path):
    return hand_out(tmp_path)[0]


def test_variants_are_off_unless_the_assignment_asks(tmp_path):
    plain = read_assignment(written(tmp_path, TOML.replace("variants = true\n", "")))
    work = Work(
        A,
        {
            STENCIL.id: FoundAnswer(
                own_code(STENCIL.with_variant(STENCIL.variants.token(1)), "stub")
            )
        },
    )
    require_handouts(plain)
    assert personalize(plain, work, [A]).assignment.tasks[0].folder == STENCIL


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("true", '"yes"', "true or false"),
        ('"numba/stencil", ', "", "none of its exercises has variants.*numba/stencil"),
        ('"numba/vector_add"', '{id = "numba/vector_add", variants = true}', "has no variants"),
    ],
)
def test_a_mistake_in_asking_for_variants_is_refused(tmp_path, old, new, says):
    with pytest.raises(UsageError, match=says):
        read_assignment(written(tmp_path, TOML.replace(old, new)))


def test_each_handout_has_its_own_statement_starting_code_and_check(tmp_path):
    assignment, said = hand_out(tmp_path)
    assert "No two students" in said and "no variants: numba/vector_add" in said
    files = handouts(tmp_path / "out")
    assert list(files) == ["Student-A_101.ipynb", "Student-B_102.ipynb"]
    for content, token in zip(files.values(), tokens(assignment), strict=True):
        nbformat.validate(notebook := nbformat.reads(content, 4))
        text, variant = (
            "\n".join(cell.source for cell in notebook.cells),
            STENCIL.with_variant(token),
        )
        assert variant.statement in text and variant.code("stub").strip() in text
        assert f'gpulearn.check("numba/stencil", variant="{token}")' in text
        assert 'gpulearn.check("numba/vector_add")' in text
        assert assignment.secret not in text and "syncthreads" not in text
    with (tmp_path / "out/handouts.csv").open(encoding="utf-8-sig") as index:
        assert [(row["email"], row["file"]) for row in csv.DictReader(index)] == [
            ("a@example.edu", "students/Student-A_101.ipynb"),
            ("b@example.edu", "students/Student-B_102.ipynb"),
        ]


def test_a_variant_depends_on_the_secret_and_the_id_alone(tmp_path):
    def tokens_for(name, toml, roster):
        (tmp_path / name).mkdir()
        return tokens(hand_out(tmp_path / name, toml, roster)[0])

    first, second = tokens_for("one", TOML + SECRET, ROSTER)
    renamed = TOML.replace('"T"', '"U"') + SECRET
    assert tokens_for("two", renamed, "name,id\nStudent X,102\nStudent Y,101\n") == [second, first]
    assert len({first, second, *tokens_for("three", TOML, ROSTER)}) == 4


def test_a_late_enrollment_changes_no_other_handout(tmp_path):
    before, files = hand_out(tmp_path, TOML)[0], handouts(tmp_path / "out")
    after, said = hand_out(
        tmp_path, TOML, ROSTER.replace("Student B,102", "Student A,103").replace("b@", "c@")
    )
    assert "1 for new students" in said
    assert tokens(after)[:2] == tokens(before) and len(set(tokens(after))) == 3
    assert files.items() < handouts(tmp_path / "out").items()


def test_a_student_keeps_their_variant_on_a_roster_with_other_ids(tmp_path, assignment):
    assert tokens(hand_out(tmp_path, roster=MOODLE, out="again")[0]) == tokens(assignment)
    by_address = Student("", "Renamed", ("B@example.edu",))
    by_name = Student("B, Student", "B, Student")
    for student in (by_address, by_name, replace(B, name="Renamed")):
        assert graded(assignment, [student], "") == (tokens(assignment)[1], (), ())


def test_a_number_from_another_roster_does_not_outweigh_a_name():
    known = [Recipient("1", "Student A", (), {}), Recipient("2", "Student B", (), {})]
    assert len(matching_recipients(Student("B", "Student B", ("1",), "1"), known)) == 2


def test_names_stay_text_and_never_choose_the_path(tmp_path):
    hand_out(tmp_path, roster="name\n../../<b>x</b>\nan vo\nAn Vo\n=1+1\n")
    files = handouts(tmp_path / "out")
    assert len({name.casefold() for name in files}) == 4
    assert not any(b"<b>" in content for content in files.values())
    assert "\n=1+1" not in (tmp_path / "out/handouts.csv").read_text()


def test_an_instructors_own_table_is_never_overwritten(tmp_path):
    (table := tmp_path / "handouts.csv").write_text("mine")
    with pytest.raises(UsageError, match="is in the way"):
        hand_out(tmp_path, out=".")
    assert (table.read_text(), list(tmp_path.glob("*.json"))) == ("mine", [])


def test_students_who_share_a_variant_are_named(tmp_path):
    spec = exercise_with_variants(tmp_path) / "variants/spec.py"
    spec.write_text(re.sub(r"0.01, \d+", "0.01, 2", spec.read_text()))
    toml = f'title = "T"\n{SECRET}exercises = [{{path = "mine/double", variants = true}}]'
    assignment, said = hand_out(tmp_path, toml, "name\n" + "".join(f"S{n}\n" for n in range(9)))
    given = tokens(assignment, "mine/double")
    sharing = {f"S{n}" for n, token in enumerate(given) if given.count(token) > 1}
    assert set(re.findall(r"\bS\d\b", said)) == sharing != set()


def test_moodle_gets_a_zip_of_feedback_files(tmp_path):
    hand_out(tmp_path, roster=MOODLE, as_files=True)
    archive = zipfile.ZipFile(tmp_path / "out/moodle-handouts.zip")
    assert [name.split("_", 4)[1:] for name in archive.namelist()] == [
        [number, "assignfeedback", "file", "assignment.zip"] for number in ("501", "502")
    ]
    own = zipfile.ZipFile(io.BytesIO(archive.read(archive.namelist()[1])))
    assert b"is for Student B" in own.read("README.md")
    assert b"--variant " in own.read("answer_moving_average.py")


def test_canvas_gets_a_reply_to_each_earlier_upload(tmp_path):
    with zipfile.ZipFile(uploads := tmp_path / "submissions.zip", "w") as archive:
        archive.writestr("astudent_LATE_101_9001_week_3.ipynb", "")
        archive.writestr("bstudent_102_9002_note.txt", "")
    _, said = hand_out(tmp_path, roster=CANVAS, canvas_uploads=uploads)
    archive = zipfile.ZipFile(tmp_path / "out/canvas-handouts.zip")
    assert archive.namelist() == ["astudent_LATE_101_9001_week_3.ipynb"]
    assert archive.read(archive.namelist()[0]) == handouts(tmp_path / "out")["A-Student_101.ipynb"]
    assert "uploaded no .ipynb file: B, Student" in said


def test_one_handout_for_the_class_and_grading_before_any_are_refused(tmp_path):
    assignment = read_assignment(written(tmp_path, TOML))
    with pytest.raises(UsageError, match="Give --roster"):
        write_handout(assignment, tmp_path / "week.ipynb")
    with pytest.raises(UsageError, match="no record of their handouts"):
        require_handouts(assignment)


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        (TOML + 'secret = "another"', "the secret.* has changed"),
        (TOML, "their secret is lost"),
        (TOML.replace("true", "false") + SECRET, "`variants` is no longer set"),
    ],
)
def test_a_change_after_the_handouts_is_refused(tmp_path, assignment, toml, says):
    with pytest.raises(UsageError, match=says):
        read_assignment(written(tmp_path, toml))
    assert not list(tmp_path.glob("*.secret"))


def test_changed_variants_and_a_damaged_record_are_refused(tmp_path):
    spec = exercise_with_variants(tmp_path) / "variants/spec.py"
    hand_out(tmp_path, 'title = "T"\nvariants = true\nexercises = [{path = "mine/double"}]')
    spec.write_text(spec.read_text().replace("steps(1.5", "steps(2.5"))
    with pytest.raises(UsageError, match="they have changed since"):
        read_assignment(path := tmp_path / "assignment.toml")
    record_path(path).write_text("[]")
    with pytest.raises(UsageError, match="is damaged"):
        read_assignment(path)


def test_the_grade_uses_the_students_variant_whatever_the_answer_claims(assignment):
    own, neighbors = tokens(assignment)
    assert graded(assignment, [A], own) == graded(assignment, [A], "") == (own, (), ())
    variant, review_reasons, [flag] = graded(assignment, [A], neighbors)
    assert (variant, review_reasons, "the variant of Student B" in flag) == (own, (), True)
    variant, [review_reason], [flag] = graded(assignment, [A], STENCIL.variants.token(1))
    assert (variant, "not in the record" in review_reason, "nobody's" in flag) == (own, True, True)


def test_a_student_with_no_known_handout_is_left_to_the_instructor(assignment):
    variant, [review_reason], _ = graded(assignment, [C], "")
    assert variant not in ("", *tokens(assignment)) and "no record" in review_reason
    assert graded(assignment, [C], variant) == (variant, (), ())
    assert personalize(assignment, Work(C, state="missing"), [C]).work.review_reasons == ()


def test_a_group_may_answer_any_one_members_variant(assignment):
    for token in tokens(assignment):
        assert (
            graded(assignment, [A, B, C], token)
            == graded(assignment, [B, A], token)
            == (token, (), ())
        )
    assert "which one member's variant" in graded(assignment, [A, B], "")[1][0]


def test_a_group_with_an_unknown_member_is_not_held_to_the_known_members_variant(assignment):
    renamed = Student("B.", "B.", ("other@example.edu",))
    for token in (tokens(assignment)[1], ""):
        assert "which one member's variant" in graded(assignment, [A, renamed], token)[1][0]


def test_a_variants_untouched_starting_code_is_not_a_rival(assignment):
    variant = STENCIL.with_variant(tokens(assignment)[0])
    attempt = FoundAnswer(own_code(variant, "solution"), "mine.py")
    work = Work(
        A, {STENCIL.id: FoundAnswer(own_code(variant, "stub"), "handout.py", rivals=(attempt,))}
    )
    assert personalize(assignment, work, [A]).work.answers[STENCIL.id] == attempt


def test_an_autograder_restores_the_recipients_from_plain_data(tmp_path, assignment):
    values, packed = read_values(tmp_path / "assignment.toml"), map(asdict, assignment.recipients)
    assert assignment_from(values, tmp_path, list(packed)) == assignment


@pytest.mark.slow
def test_an_instructors_variants_reach_the_handouts_check_and_the_grade(tmp_path):
    place = exercise_with_variants(tmp_path)
    path = written(tmp_path, 'title = "T"\nvariants = true\nexercises = [{path = "mine/double"}]')
    (roster := tmp_path / "roster.csv").write_text(ROSTER)
    result = gpulearn("handout", path, "--roster", roster, "--files", "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assignment = read_assignment(path)
    folder = assignment.tasks[0].folder
    variant = folder.with_variant(tokens(assignment, folder.id)[0])
    zipfile.ZipFile(tmp_path / "out/students/Student-A_101.zip").extractall(tmp_path / "a")
    answer = tmp_path / "a/answer_double.py"
    answer.write_text(answer.read_text().replace(variant.code("stub"), variant.code("solution")))
    work, files = submissions.read_work(tmp_path / "a", A, [folder]), jobs.files_of(folder)
    chosen = [personalize(assignment, work, [who]).assignment.tasks[0].folder for who in (A, B)]
    code = work.answers[folder.id].code
    own, copied = (jobs.job_for(one, files, code, "s", sandboxed=False) for one in chosen)
    place.rename(tmp_path / "gone")
    assert "mine/double: passed" in python(answer).stdout
    assert own.key != copied.key
    assert [jobs.run(job)["status"] for job in (own, copied)] == ["passed", "failed"]
