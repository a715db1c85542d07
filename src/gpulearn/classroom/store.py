"""The state in a grading folder, which lets a killed run resume and a later run skip old work."""

from __future__ import annotations

import contextlib
import fcntl
import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from gpulearn.classroom.records import Document, Work
from gpulearn.classroom.scores.identity import Identity, digest, identity_of
from gpulearn.findings import UsageError
from gpulearn.grading.verdict import Verdict
from gpulearn.storage import read_text, write_atomically, write_if_missing

FORMAT = 1
STATE = ".gpulearn"
MAX_BYTES = 256 << 20
_OUTPUTS = ("grades.csv", "report.html", "similarity.html", "written.html", "feedback", "upload")
State = TypeVar("State")


@dataclass(frozen=True)
class StudentResult:
    """What a run learned of one submission, without its code.

    `jobs` has its verdicts' keys, by exercise id. If it `is_unrecorded`, only points are left.
    """

    work: Work
    jobs: dict[str, list[str]] = field(default_factory=dict)
    written: dict[str, tuple[Document, ...]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    is_unrecorded: bool = False

    @property
    def job_keys(self) -> set[str]:
        """The keys of all its verdicts."""
        return {key for keys in self.jobs.values() for key in keys}

    @property
    def identity(self) -> Identity:
        """What a later run can recognize the student by."""
        return identity_of(self.work.student, self.job_keys)


@dataclass(frozen=True)
class Store:
    """The `.gpulearn` folder: a file for each verdict, and a few of JSON state."""

    root: Path

    @classmethod
    def open(cls, out: Path, title: str) -> Store:
        """Open or create the store. Refuse another assignment's folder, or other people's files."""
        marker = out / STATE / "grading.json"
        if not marker.exists():
            for name in () if _has_our_grades(out) else _OUTPUTS:
                if (out / name).exists():
                    raise UsageError(
                        f"{out / name} was not written by gpulearn, and would be replaced. Choose "
                        "another folder for --out."
                    )
            write_if_missing(marker, json.dumps({"format": FORMAT, "title": title}) + "\n")
        try:
            facts = json.loads(read_text(marker))
            version, known = facts["format"], facts["title"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{marker} is damaged. Choose another folder for --out.") from None
        if version != FORMAT:
            raise UsageError(
                f"{out} is in grading format {version}, and this gpulearn reads format {FORMAT}. "
                "Upgrade gpulearn."
            )
        if unicodedata.normalize("NFC", str(known)) != unicodedata.normalize("NFC", title):
            raise UsageError(
                f"{out} holds the grades of {known!r}. Choose another folder for {title!r}. If it "
                f"is the same assignment under a new title, change the title in {marker}."
            )
        return cls(out / STATE)

    @property
    def out(self) -> Path:
        """The grading folder."""
        return self.root.parent

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder."""
        with (self.root / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"Another run is grading into {self.out}.") from None
            yield

    def get(self, key: str) -> Verdict | None:
        """Return a job's verdict. A file that cannot be read only costs a regrade."""
        try:
            return Verdict.from_json(json.loads(read_text(self._verdict_path(key), MAX_BYTES)))
        except (ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, verdict: Verdict) -> None:
        """Store a job's verdict."""
        write_atomically(self._verdict_path(key), json.dumps(verdict.to_json()))

    def load(self, name: str, kind: type[State]) -> State | None:
        """Return the state in a file, or None if it is missing or damaged."""
        try:  # not msgspec.json, which refuses the lone surrogates that a file name may hold
            return msgspec.convert(json.loads(read_text(self.root / name, MAX_BYTES)), kind)
        except (ValueError, msgspec.ValidationError):
            return None

    def save(self, name: str, state: object) -> None:
        """Write state to a file."""
        write_atomically(self.root / name, json.dumps(msgspec.to_builtins(state)))

    def keep_copy(self, path: Path, content: bytes) -> Path:
        """Keep a file as the instructor saved it, before it is replaced, and return the copy."""
        copy = self.root / "edited" / f"{path.stem}-{digest(content)}{path.suffix}"
        write_if_missing(copy, content)
        return copy

    def _verdict_path(self, key: str) -> Path:
        return self.root / "verdicts" / f"{key}.json"


def _has_our_grades(out: Path) -> bool:
    """Return whether grades.csv has gpulearn's header, so that only the state was deleted."""
    if not (out / "grades.csv").is_file():
        return False
    header = read_text(out / "grades.csv", MAX_BYTES).partition("\n")[0]
    return all(column in header for column in ("student", "max_score", "days_late", "stamp"))
