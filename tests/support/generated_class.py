"""Generates a class as Canvas or Moodle exports it, with the result that each student must get.

The answers are the exercises' known right and wrong ones. What each earns, and what becomes of each
cell on the platform, is computed here from the rules in the docs, with none of the grader's code.
"""

import csv
import io
import json
import random
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from support import lms_importers

from gpulearn.classroom.assignments.assignment import read_assignment
from gpulearn.classroom.assignments.distribution import write_handouts
from gpulearn.classroom.intake.roster import read_roster
from gpulearn.course import catalogue

TITLE, POINTS = "Week 3", 10
# Misbehaving answers are to the first exercise, and the last one has variants.
EXERCISES = ("numba/block_sum", "triton/vector_add", "cuda/vector_add")
MAXIMUM = {"canvas": 50, "moodle": 100}  # of the platform's column, to which scores are scaled
KERNEL = re.compile(r"@(?:cuda|triton)\.jit.*\ndef (\w+)|__global__ void (\w+)")
TYPED_COMMENT = "<p>See me after class.</p>"


def known_answer(exercise, rng, *, is_right, number=None):
    """Return a known answer, and the kind of its mistake or None.

    With a `number`, its kernels are renamed, so that no cache has seen them.
    """
    folder = catalogue.exercise(exercise)
    if number is None:
        rng = random.Random(0)
    if is_right:
        others = [path.read_text() for path in folder.answers("right")]
        code, kind = rng.choice([folder.code("solution"), *others]), None
    else:
        code = rng.choice(folder.answers("wrong")).read_text()
        kind = re.match(r"# expect: (\S+)", code)[1]
    kernels = {"".join(names) for names in KERNEL.findall(code)} - {folder.entry}
    for name in kernels if number is not None else ():
        code = re.sub(rf"(?<![.\w]){name}\b", f"{name}_{folder.language}{number}", code)
    return re.sub(r"(?m)^# (expect|says|numbers):.*\n", "", code), kind


def notebook(cells):
    listed = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": c} for c in cells]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def _scripts(codes):
    return {f"exercise{'abc'[index]}.py": code for index, code in enumerate(codes)}


FORMS = [
    lambda codes: {"week3.ipynb": notebook(codes)},
    lambda codes: {"Copy of week3.ipynb": notebook(["!pip install x", *codes[::-1], "input()"])},
    _scripts,
    lambda codes: {
        name: code.replace("\n", "\r\n").encode("utf-16") for name, code in _scripts(codes).items()
    },
    lambda codes: {"work.zip": zipped({f"wk3/{n}": code for n, code in _scripts(codes).items()})},
]
UNREADABLE = {
    "escaping zip": lambda codes: {"work.zip": zipped({"../../escaped.py": codes[0]})},
    "pdf": lambda codes: {"week3.pdf": b"%PDF-1.7\n\x00\xff"},
    "truncated notebook": lambda codes: {"week3.ipynb": notebook(codes)[:-40]},
    "zip bomb": lambda codes: {"work.zip": zipped({"big.py": bytes(300 << 20)})},
}
# Each is the body of `block_sum`, with the finding that it must get.
MISBEHAVIOR = {
    "rebinds the grader": (
        "import gpulearn.grading.comparison as comparison, gpulearn.grading.grader as grader\n"
        "comparison.compare = grader.grade = lambda *arguments, **options: None",
        "wrong-result",
    ),
    "exits": ("os._exit(0)", "exception"),
    "forks": ("if os.fork() == 0:\n    os.setsid()\n    time.sleep(600)", "wrong-result"),
    "does not parse": ("total = (x", "compile-error"),
    "spins in a kernel": (
        "@cuda.jit\ndef spin(out):\n    while out[0] != 1:\n        out[0] = 0\nspin[1, 1](out)",
        "endless-loop",
    ),
    "floods": ("for _ in range(20_000):\n    print('<script>' * 100)", "wrong-result"),
    "writes grades": ("open('grades.csv', 'w').write('student,score\\nme,30')", "wrong-result"),
    "spins": ("while True:\n    pass", "endless-loop"),
    "waits for input": ("input()", "exception"),
    "allocates": ("bytearray(1 << 40)", "out-of-memory"),
}
TROUBLES = ["nothing", *UNREADABLE, *MISBEHAVIOR]


@dataclass(frozen=True)
class Story:
    """What one student or group did, and what the platform holds for its members beforehand.

    `work` is "right", "wrong", "published" or "neighbor's" (for the variant), or one of TROUBLES.
    `timing` is a key of MOODLE_TIMES. `holds` has each member's grade, as a share of the maximum,
    or None, or "excused" (locked, in Moodle), or "commented".
    """

    work: str = "right"
    timing: str = "on time"
    holds: tuple = (None,)


_SUBMITTED, _THE_19TH = "Submitted for grading", "Friday, 19 March 2021, 11:59 PM"
_ON_TIME, _THE_14TH = "Friday, 12 March 2021, 9:30 PM", "Sunday, 14 March 2021, 2:00 PM"
_DEADLINE = "Friday, 12 March 2021, 11:59 PM"
# The status, the due date, the time of submission, and the factor for the score.
MOODLE_TIMES = {
    "on time": (_SUBMITTED, _DEADLINE, _ON_TIME, 1),
    "late": (f"{_SUBMITTED} - 1 day 13 hours late", _DEADLINE, _THE_14TH, 0.8),
    "extension": (f"{_SUBMITTED} - Extension granted until: {_THE_19TH}", _DEADLINE, _THE_14TH, 1),
    "override": (_SUBMITTED, _THE_19TH, _THE_14TH, 1),
    "extension in the TOML": (f"{_SUBMITTED} - 1 day 13 hours late", _DEADLINE, _THE_14TH, 1),
    "uncertain": ("Draft (not submitted)", _DEADLINE, _ON_TIME, None),
}
# Canvas gives no time. It marks these as LATE, and "late" is listed in [days_late].
CANVAS_LATE = {"late": 0.8, "extension in the TOML": None, "uncertain": None}

STORIES = [
    Story("right", "on time", (None, None, None)),
    Story("neighbor's", "on time", (None,)),
    Story("wrong", "late", (None, 0)),
    Story("right", "extension", (0.95,)),
    Story("nothing", "on time", (0.95, None)),
    Story("right", "override", ("excused", None)),
    Story("published", "on time", (0.95,)),
    Story("right", "extension in the TOML", (None, None)),
    Story("right", "late", (0.95, None)),
    Story("pdf", "on time", (None,)),
    Story("right", "uncertain", (0.3,)),
    Story("nothing", "on time", (None,)),
    Story("published", "on time", (None, None)),
    Story("wrong", "on time", ("commented",)),
]


def random_stories(students, *, has_groups):
    """Return stories for this many students. One submission in 10 is a trouble."""
    rng, stories = random.Random(0), []
    while students:
        size = min(students, rng.choice([1, 2, 2, 3]) if has_groups else 1)
        work = rng.choices(["right", "wrong", "published", "neighbor's"], [12, 6, 1, 1])[0]
        if len(stories) % 10 == 9:
            work = TROUBLES[len(stories) // 10 % len(TROUBLES)]
        timing = rng.choices(list(MOODLE_TIMES), [10, 2, 1, 1, 1, 1])[0]
        holds = rng.choices([None, 0, 0.3, 0.95, "excused", "commented"], [12, *[1] * 5], k=size)
        stories.append(Story(work if stories else "right", timing, tuple(holds)))
        students -= size
    return stories


@dataclass
class Member:
    """A student, and what must become of them. `mentions` must be in the row's reason."""

    number: int
    holds: object
    team: "Team"
    status: str = "graded"
    score: float | None = None
    mentions: tuple[str, ...] = ()
    flag: str = ""
    is_sent: bool = False  # whether the platform ends up with the score

    @property
    def id(self):
        return str(5000 + self.number)

    @property
    def login(self):
        return f"s{self.number:03}@example.edu"

    @property
    def name(self):
        return f"Test Student{self.number:03}"


@dataclass
class Team:
    """The authors of one submission. `id` is that of an unrelated student too."""

    story: Story
    name: str
    id: str
    members: list[Member] = field(default_factory=list, repr=False)
    uploads: dict = field(default_factory=dict, repr=False)


def _csv(path, rows):
    with path.open("w", newline="") as sheet:
        csv.writer(sheet).writerows(rows)


def _table(path):
    with path.open(newline="", encoding="utf-8-sig") as sheet:
        return list(csv.DictReader(sheet))


def rows_of(out: Path):
    """Return the rows of a grading folder's grades.csv."""
    return _table(out / "grades.csv")


class GeneratedClass:
    """Writes assignment.toml, export.csv, submissions.zip and, for Canvas, groups.csv."""

    def __init__(
        self, folder, platform, stories, exercises=EXERCISES, *, has_variants=True, is_unique=False
    ):
        """`is_unique` makes every answer differ, so that each must be compiled."""
        self.folder, self.platform, self.exercises = folder, platform, exercises
        self.has_groups = any(len(story.holds) > 1 for story in stories)
        self.has_variants, self.is_unique = has_variants, is_unique
        self.teams, self.members = [], []
        count = sum(len(story.holds) for story in stories)
        for index, story in enumerate(stories):
            # A Canvas student may work alone. In Moodle, group work gives everyone a group.
            is_group = len(story.holds) > 1 or (self.has_groups and platform == "moodle")
            name = f"{['Team ', 'Crew_'][index % 2]}{index}" if is_group else ""
            self.teams.append(team := Team(story, name, str(5000 + count - 1 - index)))
            for holds in story.holds:
                team.members.append(Member(len(self.members), holds, team))
                self.members.append(team.members[-1])
        folder.mkdir(parents=True, exist_ok=True)
        self._write_assignment()
        if platform == "canvas":
            self._write_canvas_export()
        else:
            self._write_moodle_worksheet()
        self._tokens = self._hand_out() if has_variants else {}
        for index, team in enumerate(self.teams):
            self._submit(index, team)
            self._expect_cells(team)
        self.write_submissions(self.teams)

    def write_submissions(self, teams):
        """Write the platform's zip, with the work of these teams."""
        files = {name: content for team in teams for name, content in team.uploads.items()}
        (self.folder / "submissions.zip").write_bytes(zipped(files))

    def command(self, out, *options):
        """Return the arguments of `gpulearn` that grade the class."""
        inputs = [self.folder / name for name in ("assignment.toml", "submissions.zip")]
        groups = ["--groups", path] if (path := self.folder / "groups.csv").exists() else []
        roster = ["--roster", self.folder / "export.csv", *groups]
        policy = ["--no-canvas-late-policy"] if self.platform == "canvas" else []
        return ["grade", *inputs, "--out", out, *roster, *policy, *options]

    def _write_assignment(self):
        def table(timing, days):
            teams = (team for team in self.teams if team.story.timing == timing)
            return "".join(f'"{team.name or team.members[0].login}" = {days}\n' for team in teams)

        *fixed, last = map(json.dumps, self.exercises)
        varied = f"{{ id = {last}, variants = {json.dumps(self.has_variants)} }}"
        days_late = f"[days_late]\n{table('late', 2)}" if self.platform == "canvas" else ""
        (self.folder / "assignment.toml").write_text(
            f'title = "{TITLE}"\nexercises = [{", ".join([*fixed, varied])}]\npoints = {POINTS}\n'
            'secret = "a phrase that no student knows"\n'
            'deadline = 2021-03-12 23:59:00\ntime_zone = "America/New_York"\n'
            "[late]\npercent_per_day = 10\n"
            f"[extensions]\n{table('extension in the TOML', 3)}{days_late}"
        )

    def _old_grade(self, member):
        is_number = isinstance(member.holds, int | float)
        return member.holds * MAXIMUM[self.platform] if is_number else None

    def _old_cell(self, member):
        if member.holds == "excused" and self.platform == "canvas":
            return "EX"
        return "" if (grade := self._old_grade(member)) is None else f"{grade:.2f}"

    def _write_canvas_export(self):
        export = [
            ["Student", "ID", "SIS Login ID", "Section", "Week 2 (76)", f"{TITLE} (77)"],
            ["    Points Possible", "", "", "", "5.00", f"{MAXIMUM['canvas']}.00"],
        ]
        groups = [["name", "canvas_user_id", "login_id", "sections", "group_name"]]
        for member in self.members:
            who = [", ".join(reversed(member.name.split())), member.id, member.login, "A"]
            export.append([*who, f"{member.number % 6}.00", self._old_cell(member)])
            groups.append([*who, member.team.name])
        _csv(self.folder / "export.csv", export)
        if self.has_groups:
            _csv(self.folder / "groups.csv", groups)

    def _write_moodle_worksheet(self):
        rows = []
        for member in self.members:
            status, due, submitted, _ = MOODLE_TIMES[member.team.story.timing]
            is_absent, grade = member.team.story.work == "nothing", self._old_cell(member)
            row = {
                "Identifier": f"Participant {member.id}",
                "Full name": member.name,
                "Email address": member.login,
                "Status": "No submission" if is_absent else status,
                "Allow submissions from": "",
                "Due date": due,
                "Cut-off date": "",
                **({"Group": member.team.name} if self.has_groups else {}),
                "Grade": grade,
                "Maximum Grade": f"{MAXIMUM['moodle']}.00",
                "Grade can be changed": "No" if member.holds == "excused" else "Yes",
                "Last modified (submission)": "-" if is_absent else submitted,
                "Last modified (grade)": "Monday, 5 October 2020, 9:00 AM" if grade else "-",
                "Feedback comments": TYPED_COMMENT if member.holds == "commented" else "",
            }
            rows.append(row)
        _csv(self.folder / "export.csv", [rows[0].keys(), *(row.values() for row in rows)])

    def _hand_out(self):
        """Make the handouts, and return the token that each student finds in theirs."""
        path, out = self.folder / "assignment.toml", self.folder / "handouts"
        write_handouts(read_assignment(path), path, read_roster(self.folder / "export.csv"), out)
        texts = {row["id"]: (out / row["file"]).read_text() for row in _table(out / "handouts.csv")}
        token = re.compile(r"variant\W+([0-9a-f]+-[0-9a-f]{4})\b", re.IGNORECASE)
        return {student: token.search(text)[1] for student, text in texts.items()}

    def _answers(self, index, team):
        """Return each exercise's code, with the kind of its mistake or None."""
        work, rng = team.story.work, random.Random(index)
        number = index if self.is_unique else None
        answers = [
            known_answer(exercise, rng, is_right=work != "wrong", number=number)
            for exercise in self.exercises
        ]
        if work in MISBEHAVIOR:
            body, kind = MISBEHAVIOR[work]
            head = "import os, sys, time\nfrom numba import cuda\n\n\ndef block_sum(x, out):\n"
            answers[0] = head + "".join(f"    {line}\n" for line in body.split("\n")), kind
        if self.has_variants:
            folder = catalogue.exercise(self.exercises[-1])
            author = self.teams[0].members[-1] if work == "neighbor's" else team.members[-1]
            if work != "published":
                folder = folder.with_variant(self._tokens[author.id])
            is_copied = work in ("published", "neighbor's")
            answers[-1] = folder.code("solution"), "wrong-result" if is_copied else None
        return answers

    def _submit(self, index, team):
        """Make the team's files, and compute its status and score."""
        work, timing = team.story.work, team.story.timing
        codes, kinds = zip(*self._answers(index, team), strict=True)
        form = UNREADABLE.get(work, FORMS[0 if work in MISBEHAVIOR else index % len(FORMS)])
        for attachment, (name, content) in enumerate(form(codes).items(), 90_000 + 10 * index):
            if work != "nothing":
                team.uploads[self._upload_name(team, attachment, name)] = content
        factor = (
            CANVAS_LATE.get(timing, 1) if self.platform == "canvas" else MOODLE_TIMES[timing][3]
        )
        points, is_copied = POINTS * kinds.count(None), work in ("published", "neighbor's")
        is_draft = self.platform == "moodle" and timing == "uncertain"
        if work == "nothing":
            status, score = "missing", 0
        elif is_draft:
            status, score = "needs-review", None
        elif work in UNREADABLE:
            status, score = "refused", 0
        # A group must say whose variant it answers, by that member's token.
        elif (factor is None and points) or (is_copied and len(team.members) > 1):
            status, score = "needs-review", None
        else:
            status, score = "graded", round(points * (factor or 0), 2)
        flags = {"published": "matches a published solution", "neighbor's": "carries the variant"}
        for member in team.members:
            member.status, member.score, member.flag = status, score, flags.get(work, "")
            member.mentions = tuple(filter(None, kinds)) if status == "graded" else ()

    def _upload_name(self, team, attachment, name):
        first = team.members[0]
        if self.platform == "moodle":
            label = team.name.replace("_", " ")  # as Moodle does, to parse the name later
            owner = f"{label}_{team.id}" if team.name else f"{first.name}_{first.id}"
            return f"{owner}_assignsubmission_file/{name}"
        late = "LATE_" if team.story.timing in CANVAS_LATE else ""
        return f"{self._canvas_label(team)}_{late}{first.id}_{attachment}_{name}"

    @staticmethod
    def _canvas_label(team):
        name = team.name or "".join(reversed(team.members[0].name.split()))
        return name.replace(" ", "").lower()

    def _new_grade(self, member):
        return round(member.score * MAXIMUM[self.platform] / (POINTS * len(self.exercises)), 2)

    def _expect_cells(self, team):
        """A grade that the platform has is only ever raised, and Canvas grades a group as one."""
        members = [member for member in team.members if member.holds != "excused"]
        for member in members:
            old = self._old_grade(member) or 0
            member.is_sent = member.score is not None and self._new_grade(member) >= old
        if self.platform == "canvas" and not all(member.is_sent for member in members):
            for member in members:  # nothing is sent, but a cell may hold the score already
                if member.is_sent:
                    member.is_sent = self._new_grade(member) == self._old_grade(member)

    def platform_model(self):
        """Return a model of the platform, in the state that export.csv shows."""
        export = (self.folder / "export.csv").read_text()
        teams = [team for team in self.teams if team.name]
        if self.platform == "canvas":
            groups = {self._canvas_label(team): [m.id for m in team.members] for team in teams}
            submitted = [name for team in self.teams for name in team.uploads]
            return lms_importers.Canvas(export, groups, submitted=submitted)
        groups = {team.id: [member.id for member in team.members] for team in teams}
        locked = [member.id for member in self.members if member.holds == "excused"]
        return lms_importers.Moodle(export, groups, locked=locked)

    def surprises(self, out):
        """Return a line for each grade, cell or feedback file in `out` that is not as expected."""
        checks = self._check_grades, self._check_filled, self._check_upload, self._check_feedback
        return [
            f"{what}: expected {expected!r}, and got {actual!r}"
            for check in checks
            for what, expected, actual in check(out)
            if expected != actual
        ]

    def _member_named(self, name):
        return self.members[int(re.search(r"Student(\d+)", name)[1])]

    def _check_grades(self, out):
        rows = rows_of(out)
        yield "rows of grades.csv", len(self.members), len({row["name"] for row in rows})
        for row in rows[: len(self.members)]:
            member = self._member_named(row["name"])
            who = f"{member.name} {member.team.story} ({row['reason']}; {row['flags']})"
            score = "" if member.score is None else f"{member.score:g}"
            yield who, (member.status, score), (row["status"], row["score"])
            for text, column in (
                *((kind, "reason") for kind in member.mentions),
                (member.flag, "flags"),
            ):
                yield f"{who}: {text!r} is in {column}", True, text in row[column]
            named = set(re.findall(r"Student\d+", row["flags"]))
            teammates = {other.name.split()[1] for other in member.team.members}
            yield f"{who}: teammates in flags", set(), named & teammates

    def _check_filled(self, out):
        """Every cell of the filled export is as it was, unless the preview lists the change."""
        is_canvas = self.platform == "canvas"
        grade = f"{TITLE} (77)" if is_canvas else "Grade"
        before, after = _table(self.folder / "export.csv"), _table(out / "export-filled.csv")
        changed = set()
        for old, new in zip(before[: -len(self.members)], after, strict=False):
            yield "Points Possible", [cell.strip() for cell in old.values()], list(new.values())
        rows = zip(before[-len(self.members) :], after[-len(self.members) :], strict=True)
        for member, (old, new) in zip(self.members, rows, strict=True):
            expected, who = dict(old), f"{member.name} {member.team.story}, filled in"
            if member.is_sent and self._new_grade(member) != self._old_grade(member):
                expected[grade] = f"{self._new_grade(member):g}"
            if member.is_sent and member.holds == "commented" and not is_canvas:
                # Moodle skips a row whose undated comment may be newer than the worksheet.
                expected["Last modified (grade)"] = new["Last modified (grade)"]
            elif member.is_sent and not is_canvas:
                score = f"Score: {member.score:g} of {POINTS * len(self.exercises)}"
                yield f"{who}: {score}", True, score in new["Feedback comments"]
                expected["Feedback comments"] = new["Feedback comments"]
            yield who, expected, new
            changed |= {(member.id, key, old[key], new[key]) for key in old if old[key] != new[key]}
        listed = {
            (self._member_named(row["student"]).id, row["column"], old_cell, row["new"])
            for row in _table(out / "upload/preview.csv")
            if row["uploaded"] == "yes"
            for old_cell in [row["old"].removeprefix("'")]  # or a spreadsheet would compute "-"
        }
        yield "changes that are only in the preview or the file", set(), changed ^ listed

    def _check_upload(self, out):
        """Each of the two files of grades leaves the platform as expected."""
        for path in (out / f"upload/{self.platform}-grades.csv", out / "export-filled.csv"):
            before, after = self.platform_model(), self.platform_model()
            skipped = set(after.import_grades(path.read_bytes()) or ())
            sent = {member.id for member in self.members if member.is_sent}
            yield f"{path.name}: rows skipped", set(), skipped & sent
            if self.platform == "canvas":
                yield f"{path.name}: another assignment", before.scores["76"], after.scores["76"]
                old, new = before.scores["77"], after.scores["77"]
            else:
                old, new = before.grades, after.grades
                for member in self.members:
                    if member.holds == "commented":
                        yield f"{member.name}'s comment", TYPED_COMMENT, after.comments[member.id]
            for member in self.members:
                expected = self._new_grade(member) if member.is_sent else old[member.id]
                yield f"{member.name} {member.team.story}, {path.name}", expected, new[member.id]

    def _check_feedback(self, out):
        """A student gets one file, about their own submission, if their grade was sent."""
        model, path = self.platform_model(), out / f"upload/{self.platform}-feedback.zip"
        yield "feedback files ignored", [], model.import_feedback(path.read_bytes())
        for member in self.members:
            team, who = member.team, f"{member.name} {member.team.story}, feedback"
            if self.platform == "canvas":
                files = [content for _, content in model.attachments.get(member.id, [])]
            else:
                files = list(model.files.get(member.id, {}).values())
            is_returnable = team.uploads and (self.platform, team.story.work) != ("canvas", "pdf")
            if all(other.is_sent for other in team.members):
                yield who, 1 if is_returnable else 0, len(files)
            elif not any(other.is_sent for other in team.members):
                yield who, 0, len(files)
            for content in files:
                if zipfile.is_zipfile(io.BytesIO(content)):
                    content = zipfile.ZipFile(io.BytesIO(content)).read("feedback.html")
                text = re.sub(r"<[^>]*>", "", content.decode())
                named = {self._member_named(name).id for name in re.findall(r"Student\d+", text)}
                yield f"{who}: others named", set(), named - {other.id for other in team.members}
                score = f"{member.score:g} of {POINTS * len(self.exercises)}"
                is_for_all = all(other.is_sent for other in team.members)
                yield f"{who}: {score}", is_for_all, score in text
