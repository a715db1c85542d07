"""Recognizes a student from one run to the next, even under another name."""

from __future__ import annotations

import functools
import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from gpulearn.classroom.records import Student

ID_DIGITS = 8


@dataclass(frozen=True)
class Identity:
    """What is known of a student: a digest of their id and of their code, or "" for either."""

    student: Student
    id_digest: str = ""
    code_digest: str = ""


def digest(value: object, digits: int = 12) -> str:
    """Return a short hexadecimal digest of bytes, or of any JSON value."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:digits]


@functools.cache
def name_key(name: str) -> tuple[str, ...]:
    """Return a name's words, which are the same for "Last, First" and "first last"."""
    return tuple(sorted(unicodedata.normalize("NFKC", name).casefold().replace(",", " ").split()))


def identity_of(student: Student, job_keys: Iterable[str] = ()) -> Identity:
    """Return the identity of a student whose answers became these jobs."""
    keys = sorted(job_keys)
    id_digest = digest(student.id, ID_DIGITS) if student.id else ""
    return Identity(student, id_digest, digest(keys) if keys else "")


def match_students(
    earlier: Sequence[Identity], current: Sequence[Identity], *, has_roster: bool
) -> dict[str, str]:
    """Return the current key of each earlier student who is still here, by their earlier key.

    The id decides, then the name, and last the submitted code. Two students may submit the same
    code, so it only counts if the class looks complete, and the two have no other match.
    """
    matches: dict[str, str] = {}

    def match_by(features: Callable[[Identity], Iterable[Hashable]]) -> None:
        taken = set(matches.values())
        holders = defaultdict[Hashable, tuple[list[Identity], list[Identity]]](lambda: ([], []))
        for side, identities in enumerate((earlier, current)):
            for identity in identities:
                if identity.student.key not in (taken if side else matches):
                    for feature in filter(None, features(identity)):
                        holders[feature][side].append(identity)
        for before, now in holders.values():
            if len(before) == len(now) == 1 and _may_be_one_student(before[0], now[0]):
                old_key, new_key = before[0].student.key, now[0].student.key
                if old_key not in matches and new_key not in taken:
                    matches[old_key] = new_key
                    taken.add(new_key)

    match_by(lambda identity: [identity.id_digest])
    match_by(lambda identity: [identity.student.key])
    match_by(lambda identity: _namesake_keys(identity.student))
    if has_roster or 2 * len(matches) >= len(earlier):
        match_by(lambda identity: [identity.code_digest])
    return matches


def _namesake_keys(student: Student) -> list[str]:
    """Return the keys that a student has with and without a namesake in the class."""
    return list({student.key, *(f"{student.name} ({alias})" for alias in student.aliases)})


def _may_be_one_student(before: Identity, now: Identity) -> bool:
    """Different ids rule it out, unless the roster is of another kind and more evidence agrees."""
    if not (before.id_digest and now.id_digest) or before.id_digest == now.id_digest:
        return True
    has_shared_alias = not set(before.student.aliases).isdisjoint(now.student.aliases)
    has_same_code = bool(before.code_digest) and before.code_digest == now.code_digest
    return has_shared_alias or (has_same_code and before.student.name == now.student.name)
