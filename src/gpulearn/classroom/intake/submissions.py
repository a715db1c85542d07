"""Distributes a folder or archive of submissions among the students, so that nothing is lost."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpulearn.classroom.intake.answers import work_in
from gpulearn.classroom.intake.archives import Node, RefusedError, on_disk, open_class_archive
from gpulearn.classroom.intake.layouts import Upload, upload_of
from gpulearn.classroom.intake.matching import Match
from gpulearn.classroom.intake.owners import Owners
from gpulearn.classroom.intake.roster import Enrollment, Roster
from gpulearn.classroom.records import Student, Work
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder

MAX_NAMED = 5
MAX_WRAPPERS = 4
MAX_TEAM = 8  # a larger group may be a section, so one member's file is not credited to it
_WRAPPER = re.compile(r"submissions|abgaben", re.IGNORECASE)
_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".toml", ".secret")

# A student may read these, so they name no file of anyone else's.
_PERHAPS = "A submission that could not be matched to anyone for certain may be this student's."
_LOST = "The roster has a time of submission, but the work is not among the submissions."
_UNKNOWN_GROUP = (
    "Some submissions seem to be group work, and this student's group is not known. Give "
    "every member's group, in the roster or with --groups."
)
_UNSHARED = "Others in the group submitted under their own names, and this student did not."
_MAY_BE_EXTENDED = "The roster's extension or due date cannot be read, and may not have passed."
_DEFAULT_GROUP = "Moodle gives all students who are in no group this one submission."


@dataclass
class Submission:
    """One student's uploads, which may be their group's. None of them is opened until `read`.

    `enrollment` is None if there is no roster, or if the uploads match nobody on it.
    """

    student: Student
    folders: Sequence[ExerciseFolder]
    enrollment: Enrollment | None = None
    uploads: list[Upload] = field(default_factory=list)
    group: str = ""
    review_reasons: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    roster_has_times: bool = False
    may_be_group: bool = False

    def read(self) -> Work:
        """Return the answers in the uploads, with what the roster and the platform say of them."""
        work = work_in(self.uploads, self.student, self.folders)
        entry = self.enrollment or Enrollment(self.student, ())
        is_from_canvas = any(upload.platform == "canvas" for upload in self.uploads)
        # Canvas gives no time, and needs none, because it marks late work.
        lacks_time = bool(self.uploads) and not (entry.submitted or is_from_canvas)
        time_problem = entry.time_problem
        if lacks_time and self.roster_has_times and not time_problem:
            time_problem = "the roster has no time of submission for this work"
        remarks = [f"In the roster, {entry.time_problem}."] if entry.time_problem else []
        return replace(
            work,
            review_reasons=(*self.review_reasons, *work.review_reasons),
            remarks=(*self.remarks, *remarks, *work.remarks),
            submitted=entry.submitted,
            due=entry.due,
            time_problem=time_problem,
            is_untimed=lacks_time and not self.roster_has_times,
            is_marked_late=any(upload.is_late for upload in self.uploads),
            group=self.group,
            may_be_group=self.may_be_group,
            upload_names=tuple(upload.listed_as for upload in self.uploads),
        )


def read_work(path: Path, student: Student, folders: Sequence[ExerciseFolder]) -> Work:
    """Return the answers in one student's file, folder or archive."""
    node = on_disk(path, "" if path.is_dir() and not path.is_symlink() else None)
    return work_in([Upload(node)] if path.exists() or path.is_symlink() else [], student, folders)


@contextlib.contextmanager
def open_submissions(
    path: Path, roster: Roster | None, folders: Sequence[ExerciseFolder]
) -> Iterator[Sequence[Submission]]:
    """Yield a submission for everyone on the roster, and then for all that matches nobody."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    owners = Owners(roster)
    with contextlib.ExitStack() as stack:
        top = on_disk(path.resolve())
        nodes = _unwrapped(_inside(top, stack), top, owners, folders, stack)
        nodes = [inner for node in nodes for inner in _export_in(node) or [node]]
        tables = (roster.sheet.path, roster.groups_file) if roster else ()
        own = {table.resolve() for table in tables if table}
        uploads = [owners.upload_of(node) for node in nodes if node.path not in own]
        if not uploads:
            raise UsageError(f"{path} holds no submissions.")
        yield _distributed(uploads, roster, owners, folders)


def _inside(node: Node, stack: contextlib.ExitStack) -> list[Node]:
    try:
        nodes = node.children() if node.children else open_class_archive(node, stack)
    except OSError as error:
        raise UsageError(f"cannot read {node.path}: {error.strerror}") from None
    except RefusedError as error:
        raise UsageError(
            f"{node.path} is neither a folder nor a whole zip, tar or 7z archive that can be read. "
            f"{error} If it is a download, fetch it again. To grade one student's file, put it in "
            "a folder."
        ) from None
    return [inner for inner in nodes if not inner.is_litter]


def _unwrapped(
    nodes: list[Node],
    top: Node,
    owners: Owners,
    folders: Sequence[ExerciseFolder],
    stack: contextlib.ExitStack,
) -> list[Node]:
    """Return what a lone folder or archive holds, if that is the class and not one submission."""

    def is_submission(upload: Upload) -> bool:
        return upload.platform != "plain" or owners.knows(upload.label)

    own_names = {"exercises", "lessons", *(folder.path.name for folder in folders)}
    for _ in range(MAX_WRAPPERS):
        holders = [node for node in nodes if node.children or (node.is_archive and node.path)]
        others = [node for node in nodes if node not in holders]
        is_alone = all(node.fault or node.name.lower().endswith(_TABLES) for node in others)
        if len(holders) != 1 or not is_alone or is_submission(outer := upload_of(holders[0])):
            break
        try:
            inner = _inside(holders[0], stack)
        except UsageError:
            break
        uploads = [upload_of(node) for node in inner]
        is_named_so = _WRAPPER.search(outer.label) or f"{outer.label}.zip" == top.name
        is_zipped_folder = not top.children and len(inner) > 1
        is_one_students = any(upload.label in own_names for upload in uploads)
        looks_like_class = (is_named_so or is_zipped_folder) and not is_one_students
        if not (looks_like_class or any(map(is_submission, uploads))):
            break
        nodes = inner + [node for node in others if node.fault]
    return nodes


def _export_in(node: Node) -> list[Node]:
    """Return what a folder holds, if that is a platform's export, such as one section's."""
    if not node.children or upload_of(node).platform != "plain":
        return []
    try:
        inner = [child for child in node.children() if not child.is_litter]
    except OSError:
        return []
    return inner if len({upload_of(child).platform_id for child in inner} - {""}) > 1 else []


def _distributed(
    uploads: Sequence[Upload],
    roster: Roster | None,
    owners: Owners,
    folders: Sequence[ExerciseFolder],
) -> list[Submission]:
    by_sender: dict[tuple[str, str], list[Upload]] = {}
    for upload in uploads:
        sender = upload.platform, upload.platform_id or upload.label.casefold()
        by_sender.setdefault(sender, []).append(upload)
    batches = list(by_sender.values())
    if not roster:
        students = _stray_students(batches, [], owners)
        return [
            Submission(student, folders, None, batch)
            for student, batch in zip(students, batches, strict=True)
        ]

    matches = owners.matches([batch[0] for batch in batches])
    _check_anonymity(batches, matches, roster)
    enrolled = {
        entry.student: Submission(
            entry.student,
            folders,
            entry,
            review_reasons=[entry.review_reason] if entry.review_reason else [],
            roster_has_times=roster.has_times,
        )
        for entry in roster.enrollments
    }
    strays = _assign(batches, matches, enrolled, owners)
    _review_absences(enrolled, roster, batches, matches)
    students = _stray_students([batch for batch, _ in strays], roster.students, owners)
    unmatched = [
        Submission(student, folders, None, batch, review_reasons=[_whose(batch[0], candidates)])
        for student, (batch, candidates) in zip(students, strays, strict=True)
    ]
    return [*enrolled.values(), *unmatched]


def _assign(
    batches: Sequence[list[Upload]],
    matches: Sequence[Match],
    enrolled: dict[Student, Submission],
    owners: Owners,
) -> list[tuple[list[Upload], tuple[Student, ...]]]:
    """Give each batch to its student or group. Return the others, with their possible authors."""
    of_groups: dict[str, list[Upload]] = {}
    strays = []
    for batch, match in zip(batches, matches, strict=True):
        if match.group:
            of_groups.setdefault(match.group, []).extend(batch)
        elif match.student:
            submission = enrolled[match.student]
            submission.uploads += batch
            if match.is_loose:
                submission.remarks.append(f"{batch[0].listed_as} was matched by part of its name.")
            if match.may_be_group:
                submission.may_be_group = True
                submission.remarks.append(f"{batch[0].listed_as} was matched by its id alone.")
        else:
            strays.append((batch, match.candidates))
    for group, members in owners.groups.members.items():
        _share(group, [enrolled[student] for student in members], of_groups.get(group, []))
    return strays


def _check_anonymity(
    batches: Sequence[list[Upload]], matches: Sequence[Match], roster: Roster
) -> None:
    pairs = zip(batches, matches, strict=True)
    anonymous = [(batch[0], match) for batch, match in pairs if batch[0].is_anonymous]
    if anonymous and not any(match.student for _, match in anonymous):
        raise UsageError(
            f"Canvas is grading this assignment anonymously, so {anonymous[0][0].listed_as} and "
            f"the like cannot be matched with {roster.sheet.path}. Turn anonymous grading off and "
            "download the submissions again, add an `anonymous id` column, or leave out --roster."
        )


def _share(group: str, members: Sequence[Submission], uploads: Sequence[Upload]) -> None:
    """Give a group's work to its members. `uploads` are those that are named after the group."""
    senders = [member for member in members if member.uploads]
    if not uploads and len(members) > MAX_TEAM:
        shared = []
    else:
        for member in members:
            member.group = group
        is_one_submission = bool(uploads) or len(senders) == 1
        own = [upload for member in senders for upload in member.uploads]
        shared = [*uploads, *own] if is_one_submission else []
    if not shared:
        for member in members:
            if senders and not member.uploads:
                member.review_reasons.append(_UNSHARED)
        return

    # In a plain roster, only the member who submitted may have a time.
    entries = [member.enrollment for member in members if member.enrollment]
    times = [entry.submitted for entry in entries if entry.submitted]
    latest = max(times, key=lambda time: time.timestamp(), default=None)
    time_problem = next(
        (entry.time_problem for entry in entries if not entry.submitted and entry.time_problem), ""
    )
    if len(set(times)) > 1:
        time_problem = time_problem or "the group's members have different times of submission"
    is_default_group = any(
        upload.platform == "moodle" and not upload.platform_id for upload in shared
    )
    for member, entry in zip(members, entries, strict=True):
        if not (uploads or member.uploads):
            member.remarks.append(
                f"This is the work that {senders[0].student.key} submitted for {group}."
            )
        if is_default_group and len(members) > 1:
            member.review_reasons.append(_DEFAULT_GROUP)
        member.uploads = shared
        member.enrollment = replace(
            entry, submitted=latest, time_problem=entry.time_problem or time_problem
        )


def _review_absences(
    enrolled: dict[Student, Submission],
    roster: Roster,
    batches: Sequence[list[Upload]],
    matches: Sequence[Match],
) -> None:
    """Mark for review each student with no uploads who may have submitted, or still may."""
    candidates = {student for match in matches for student in match.candidates}
    pairs = zip(batches, matches, strict=True)
    from_platform = [match for batch, match in pairs if batch[0].platform != "plain"]
    unknown = sum(not (match.student or match.group or match.candidates) for match in from_platform)
    may_be_groups = any(match.may_be_group for match in matches) or 2 * unknown > len(from_platform)
    for student, submission in enrolled.items():
        if submission.uploads or submission.review_reasons:
            continue
        if student in candidates:
            submission.review_reasons.append(_PERHAPS)
        elif may_be_groups or student in roster.ungrouped:
            submission.review_reasons.append(_UNKNOWN_GROUP)
        elif submission.enrollment and submission.enrollment.has_submitted:
            submission.review_reasons.append(_LOST)
        elif submission.enrollment and submission.enrollment.has_unread_due:
            submission.review_reasons.append(_MAY_BE_EXTENDED)


def _whose(upload: Upload, candidates: Sequence[Student]) -> str:
    if not candidates:
        return f"{upload.listed_as} matches nobody on the roster."
    keys = list(dict.fromkeys(student.key for student in candidates))
    names = " or ".join(keys[:MAX_NAMED]) + (" or others" if keys[MAX_NAMED:] else "")
    return (
        f"{upload.listed_as} matches nobody on the roster for certain. It may be from {names}. "
        "Rename it with the student's id, or the group's name."
    )


def _stray_students(
    batches: Sequence[list[Upload]], enrolled: Sequence[Student], owners: Owners
) -> Iterator[Student]:
    """Yield a student for each batch of uploads, named after its files."""
    taken = {student.key.casefold() for student in enrolled}
    counts = Counter(batch[0].label.casefold() for batch in batches)
    for first, *_ in batches:
        key, number = first.label, first.platform_id
        if number and (counts[key.casefold()] > 1 or key.casefold() in taken):
            key += f" ({number})"
        while key.casefold() in taken:
            key += " (unmatched)"
        taken.add(key.casefold())
        if owners.directory.by_id(number):  # it must not inherit that student's manual grades
            number = ""
        yield Student(key, first.label, (number,) if number else (), number)
