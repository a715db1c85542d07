"""Shares out a folder or zip of submissions among the students, so that nothing goes unreported."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from gpulearn.classroom.archives import Node, in_zip, on_disk
from gpulearn.classroom.finding import work_in
from gpulearn.classroom.layouts import Upload, upload_of
from gpulearn.classroom.matching import Directory, Match
from gpulearn.classroom.records import Student, Work
from gpulearn.classroom.roster import Roster
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder

MOST_NAMED = 5
_WRAPPER = re.compile(r"submissions|abgaben", re.IGNORECASE)


@dataclass
class Submission:
    """One student's uploads. None of them is opened until `read`."""

    student: Student
    folders: Sequence[ExerciseFolder]
    uploads: list[Upload] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    submitted: datetime | None = None

    def read(self) -> Work:
        work = work_in(self.uploads, self.student, self.folders)
        return replace(
            work,
            doubts=(*self.doubts, *work.doubts),
            remarks=(*self.remarks, *work.remarks),
            submitted=self.submitted,
            is_marked_late=any(it.is_late for it in self.uploads),
        )


def read_work(path: Path, student: Student, folders: Sequence[ExerciseFolder]) -> Work:
    """One student's file, folder or zip."""
    node = on_disk(path, "" if path.is_dir() and not path.is_symlink() else None)
    return work_in([Upload(node)] if path.exists() or path.is_symlink() else [], student, folders)


@contextlib.contextmanager
def take_in(
    path: Path, roster: Roster | None, folders: Sequence[ExerciseFolder]
) -> Iterator[Sequence[Submission]]:
    """A submission for everyone on the roster, and then for everything that matches nobody."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    directory = Directory(roster.students if roster else ())
    with contextlib.ExitStack() as stack:
        top = on_disk(path.resolve())
        nodes = _unwrapped(_inside(top, stack), top, directory, folders, stack)
        nodes = [it for node in nodes for it in _export_in(node) or [node]]
        own = roster and roster.sheet.path.resolve()
        uploads = [upload_of(it) for it in nodes if not (own and it.path == own)]
        if not uploads:
            raise UsageError(f"{path} holds no submissions.")
        yield _shared_out(uploads, roster, directory, folders)


def _inside(node: Node, stack: contextlib.ExitStack) -> list[Node]:
    try:
        if node.children:
            nodes = node.children()
        else:
            nodes = in_zip(stack.enter_context(zipfile.ZipFile(node.path or "")))
    except OSError as error:
        raise UsageError(f"cannot read {node.path}: {error.strerror}") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise UsageError(
            f"{node.path} is neither a folder nor a whole zip. If it is a download, fetch it "
            "again. To grade one student's file, put it in a folder."
        ) from None
    return [it for it in nodes if not it.is_litter]


def _unwrapped(
    nodes: list[Node],
    top: Node,
    directory: Directory,
    folders: Sequence[ExerciseFolder],
    stack: contextlib.ExitStack,
) -> list[Node]:
    """Looks inside a lone folder or zip, if that holds the class and not one student's work."""
    own_names = {"exercises", "lessons", *(it.path.name for it in folders)}
    for _ in range(4):
        holders = [it for it in nodes if it.children or (it.is_zip and it.path)]
        others = [it for it in nodes if it not in holders]
        is_alone = all(it.fault or it.name.lower().endswith((".csv", ".toml")) for it in others)
        if len(holders) != 1 or not is_alone:
            break
        outer = upload_of(holders[0])
        if outer.platform != "plain" or directory.find(outer.label).student:
            break
        try:
            inner = _inside(holders[0], stack)
        except UsageError:
            break
        uploads = [upload_of(it) for it in inner]
        is_class = any(it.platform != "plain" or directory.find(it.label).student for it in uploads)
        is_named_so = _WRAPPER.search(outer.label) or f"{outer.label}.zip" == top.name
        is_zipped_folder = not top.children and len(inner) > 1
        is_one_students = any(it.label in own_names for it in uploads)
        if not (is_class or ((is_named_so or is_zipped_folder) and not is_one_students)):
            break
        nodes = inner + [it for it in others if it.fault]
    return nodes


def _export_in(node: Node) -> list[Node]:
    """What a folder holds, if that is a platform's export, such as one section's."""
    if not node.children or upload_of(node).platform != "plain":
        return []
    try:
        inner = [it for it in node.children() if not it.is_litter]
    except OSError:
        return []
    return inner if len({upload_of(it).platform_id for it in inner} - {""}) > 1 else []


def _match(upload: Upload, roster: Roster, directory: Directory, ids: dict[str, Student]) -> Match:
    if upload.platform == "plain":
        return directory.find(upload.label)
    if upload.platform == roster.platform and upload.platform_id in ids:
        return Match(ids[upload.platform_id])
    match = directory.find(upload.label)
    named = (match.student,) if match.student else match.candidates
    if upload.platform == roster.platform:  # a namesake who left, or another assignment's export
        return Match(None, named)
    # On any other roster, the same number may be an id of another kind.
    numbered = directory.by_id(upload.platform_id)
    if len(numbered) == 1 and (numbered[0] in named or not directory.by_name(upload.label)):
        return Match(numbered[0])
    return Match(None, (*numbered, *named)) if numbered else match


def _shared_out(
    uploads: list[Upload],
    roster: Roster | None,
    directory: Directory,
    folders: Sequence[ExerciseFolder],
) -> list[Submission]:
    groups: dict[tuple[str, str], list[Upload]] = {}
    for it in uploads:
        groups.setdefault((it.platform, it.platform_id or it.label.casefold()), []).append(it)
    enrolments = roster.enrolments if roster else ()
    ids = {it.platform_id: it.student for it in enrolments}
    matches = {
        key: _match(group[0], roster, directory, ids) if roster else Match()
        for key, group in groups.items()
    }
    accounts = Counter((key[0], it.student) for key, it in matches.items() if key[0] != "plain")
    enrolled = {
        it.student: Submission(
            it.student, folders, remarks=[it.remark] * bool(it.remark), submitted=it.submitted
        )
        for it in enrolments
    }
    strays = []
    for key, group in groups.items():
        match = matches[key]
        if match.student and accounts[key[0], match.student] > 1:  # two accounts of one name
            match = Match(None, (match.student,))
        if match.student:
            enrolled[match.student].uploads += group
            if match.is_loose:
                remark = f"{group[0].listed_as} was matched by part of its name."
                enrolled[match.student].remarks.append(remark)
        else:
            strays.append((group, match.candidates))
    submissions = list(enrolled.values())
    for student, (group, candidates) in zip(_named(strays, enrolled), strays, strict=True):
        doubts = [_whose(group[0], candidates)] if roster else []
        submissions.append(Submission(student, folders, group, doubts))
        for candidate in (enrolled[it] for it in candidates):
            if not candidate.uploads and not candidate.doubts:  # so that they get no zero
                candidate.doubts.append(_PERHAPS)
    for submission in enrolled.values():
        if submission.submitted and not submission.uploads and not submission.doubts:
            submission.doubts.append(_LOST)
    return submissions


# A student may read this, so it names no file of anyone else's.
_PERHAPS = "A submission that could not be matched to anyone for certain may be this student's."
_LOST = "The roster has a time of submission, but the work is not among the submissions."


def _whose(upload: Upload, candidates: Sequence[Student]) -> str:
    if not candidates:
        return f"{upload.listed_as} matches nobody on the roster."
    names = " or ".join(it.key for it in candidates[:MOST_NAMED])
    return (
        f"{upload.listed_as} matches nobody on the roster for certain. It may be from {names}"
        f"{' or others' * (len(candidates) > MOST_NAMED)}. Rename it with the student's id."
    )


def _named(
    strays: Sequence[tuple[list[Upload], object]], enrolled: dict[Student, Submission]
) -> Iterator[Student]:
    """A student for each group of uploads, called what their files are called."""
    taken = {it.key.casefold() for it in enrolled}
    counts = Counter(group[0].label.casefold() for group, _ in strays)
    for (first, *_), _ in strays:
        key = first.label
        if first.platform_id and (counts[key.casefold()] > 1 or key.casefold() in taken):
            key += f" ({first.platform_id})"
        while key.casefold() in taken:
            key += " (unmatched)"
        taken.add(key.casefold())
        yield Student(key, first.label, (first.platform_id,) * bool(first.platform_id))
