"""What a check found: the one vocabulary that every layer reports in."""

from __future__ import annotations

import traceback
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import PurePath
from typing import Any, Literal

Severity = Literal["error", "advice"]


class Kind(StrEnum):
    """The kinds of finding. docs/guides/findings.md has a section for each."""

    OUT_OF_BOUNDS = "out-of-bounds"
    RACE = "race"
    UNINITIALIZED_READ = "uninitialized-read"
    DIVERGENT_BARRIER = "divergent-barrier"
    INTEGER_OVERFLOW = "integer-overflow"
    MISALIGNED = "misaligned"
    UNDEFINED_BEHAVIOR = "undefined-behavior"
    ENDLESS_LOOP = "endless-loop"
    DEADLOCK = "deadlock"
    BAD_LAUNCH = "bad-launch"
    BAD_ARGUMENT = "bad-argument"
    AUTOTUNE = "autotune"
    COMPILE_ERROR = "compile-error"
    OUT_OF_MEMORY = "out-of-memory"
    UNSUPPORTED = "unsupported"
    WRONG_RESULT = "wrong-result"
    OVER_BUDGET = "over-budget"
    BROKEN_RULE = "broken-rule"
    EXCEPTION = "exception"
    NON_FINITE = "non-finite"
    PRECISION = "precision"
    UNCOALESCED = "uncoalesced"
    BANK_CONFLICT = "bank-conflict"
    DIVERGENCE = "divergence"
    FLOAT64 = "float64"
    LOCAL_MEMORY = "local-memory"


# Kinds that can corrupt memory or hang a card. An answer with one of them never goes to a GPU.
UNSAFE_KINDS = frozenset(
    {
        Kind.OUT_OF_BOUNDS,
        Kind.MISALIGNED,
        Kind.RACE,
        Kind.DIVERGENT_BARRIER,
        Kind.UNINITIALIZED_READ,
    }
    | {Kind.ENDLESS_LOOP, Kind.DEADLOCK, Kind.BAD_LAUNCH, Kind.BAD_ARGUMENT}
    | {Kind.INTEGER_OVERFLOW, Kind.UNDEFINED_BEHAVIOR, Kind.AUTOTUNE}
)
NUMERIC_KINDS = frozenset({Kind.NON_FINITE, Kind.PRECISION})  # advice that explains wrong numbers
SPEED_KINDS = frozenset(
    {Kind.UNCOALESCED, Kind.BANK_CONFLICT, Kind.DIVERGENCE, Kind.FLOAT64, Kind.LOCAL_MEMORY}
)
GAP_HINT = (
    "This is a gap in the emulator, and may be no mistake of yours. Try another way to write it."
)


@dataclass(frozen=True)
class Location:
    """A line of the user's code, what happened there, and the line's text."""

    file: str
    line: int
    note: str = ""
    text: str = ""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Location:
        return cls(str(data["file"]), int(data["line"]), str(data["note"]), str(data["text"]))


@dataclass(frozen=True)
class Finding:
    """One cause: what happened (`message`), where, and what to look at (`hint`)."""

    kind: str
    message: str
    locations: tuple[Location, ...] = ()
    hint: str = ""
    severity: Severity = "error"
    case: str = ""  # in grading, the inputs that showed it
    case_number: int = 0  # which `check --case` takes; 0 for none

    @property
    def is_our_gap(self) -> bool:
        return self.hint == GAP_HINT

    @property
    def lines(self) -> frozenset[tuple[str, int]]:
        return frozenset((place.file, place.line) for place in self.locations)

    def repeats(self, known: Finding) -> bool:
        """Whether it says nothing new. Another launch may meet one cause on fewer lines."""
        if (self.kind, self.severity) != (known.kind, known.severity) or not self.lines:
            return self.cause == known.cause
        overlaps = self.severity == "advice" and bool(self.lines & known.lines)
        return overlaps or self.lines <= known.lines

    @property
    def cause(self) -> tuple[object, ...]:
        """Equal for findings that one edit would mend, whichever thread or case met them."""
        return self.kind, self.severity, self.lines or self.message

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "locations": [asdict(place) for place in self.locations]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Finding:
        places = tuple(map(Location.from_json, data["locations"]))
        severity: Severity = "advice" if data["severity"] == "advice" else "error"
        return cls(str(data["kind"]), str(data["message"]), places, str(data["hint"]), severity)


def gap(what: str, locations: tuple[Location, ...] = ()) -> KernelError:
    """The error for something that a GPU can do and the emulator cannot."""
    message = f"the emulator does not support {what}"
    return KernelError(Finding(Kind.UNSUPPORTED, message, locations, GAP_HINT))


def our_fault(error: BaseException, during: str, locations: tuple[Location, ...] = ()) -> Finding:
    """For an exception that gpulearn's own code did not mean to raise."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{PurePath(frame.filename).name}, line {frame.lineno}"
    message = f"gpulearn itself failed {during} ({type(error).__name__}: {error}; {where})"
    return Finding(Kind.UNSUPPORTED, message, locations, GAP_HINT)


def distinct(findings: list[Finding]) -> list[Finding]:
    """The first finding for each cause, in order."""
    first: dict[tuple[object, ...], Finding] = {}
    for finding in findings:
        first.setdefault(finding.cause, finding)
    return list(first.values())


class KernelError(RuntimeError):
    """Raised at a launch for what would stop the kernel on a GPU, or cannot be emulated."""

    def __init__(self, finding: Finding) -> None:
        places = "".join(f"\n  {at.file}:{at.line}  {at.note}" for at in finding.locations)
        super().__init__(f"{finding.kind}: {finding.message}{places}\n{finding.hint}".rstrip())
        self.finding = finding


class UsageError(ValueError):
    """Bad input from the person running gpulearn. Its message is shown without a traceback."""
