"""Derives each student's variants from the secret, and records who was given a handout.

The record lies beside the assignment's file. It lets `grade` know a student by any of their ids,
and notice that the secret or an exercise's variants have changed since the handouts were made.
"""

from __future__ import annotations

import functools
import hashlib
import hmac
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpulearn.classroom.records import Student
from gpulearn.classroom.scores.identity import name_key
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.storage import read_text, write_atomically

FORMAT = 1
MAX_RECORD_BYTES = 64 << 20
_KEY_ITERATIONS = 200_000


@dataclass(frozen=True)
class Recipient:
    """A student who has a handout. `tokens`, by exercise, are derived from `id`."""

    id: str
    name: str
    aliases: tuple[str, ...]
    tokens: dict[str, str]


@dataclass(frozen=True)
class _Record:
    format: int
    recipients: tuple[Recipient, ...]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


@functools.cache
def _key(secret: str) -> bytes:
    """Stretch the secret, since a student could test guesses of it against their own variant."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), b"gpulearn variants", _KEY_ITERATIONS)


def derive_token(secret: str, student_id: str, folder: ExerciseFolder) -> str:
    """Return the token of a student's variant of an exercise."""
    digest = hmac.digest(_key(secret), f"{folder.id}\n{_folded(student_id)}".encode(), "sha256")
    return folder.variants.token(int.from_bytes(digest))


@functools.cache
def _ids(*ids: str) -> frozenset[str]:
    return frozenset(map(_folded, ids)) - {""}


def id_of(student: Student) -> str:
    """Return the id that a student's variants come from: their name, if they have no other."""
    return student.id or next(iter(student.aliases), student.key)


def shared_ids(student: Student, recipient: Recipient) -> frozenset[str]:
    """Return the ids, logins and addresses that both have."""
    return _ids(id_of(student), *student.aliases) & _ids(recipient.id, *recipient.aliases)


def matching_recipients(student: Student, recipients: Sequence[Recipient]) -> list[Recipient]:
    """Return the recipients who may be this student. One result is a match.

    The handouts and the grades may come from different rosters, in which one number can belong to
    different people. So a number alone does not outweigh another recipient's name.
    """
    words = name_key(student.name)
    by_id = [recipient for recipient in recipients if shared_ids(student, recipient)]
    by_name = [recipient for recipient in recipients if name_key(recipient.name) == words]
    by_both = [recipient for recipient in by_id if recipient in by_name]
    by_login = [
        recipient
        for recipient in by_id
        if not all(map(str.isdigit, shared_ids(student, recipient)))
    ]
    found = by_both or by_login or by_id + by_name
    same_id = [recipient for recipient in found if _folded(recipient.id) == _folded(id_of(student))]
    return same_id if same_id and (by_both or not by_name) else found


def record_path(assignment: Path) -> Path:
    """Return where the record of an assignment's handouts is kept."""
    return assignment.with_name(f"{assignment.name}.handouts.json")


def read_recipients(assignment: Path) -> tuple[Recipient, ...]:
    """Return everyone who has been given a handout of the assignment."""
    if not (path := record_path(assignment)).exists():
        return ()
    try:
        record = msgspec.json.decode(read_text(path, MAX_RECORD_BYTES), type=_Record)
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{path} is damaged ({error}). Restore it, or delete it and make the handouts again "
            "from the same roster."
        ) from None
    if record.format != FORMAT:
        raise UsageError(f"{path} is from a newer gpulearn. Upgrade yours.")
    return record.recipients


def write_recipients(assignment: Path, recipients: Sequence[Recipient]) -> None:
    """Replace the record of an assignment's handouts."""
    path, content = record_path(assignment), msgspec.json.encode(_Record(FORMAT, tuple(recipients)))
    try:
        write_atomically(path, msgspec.json.format(content, indent=1))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
