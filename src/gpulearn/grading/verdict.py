"""The outcome of grading one answer."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

import msgspec

from gpulearn.findings import Finding, Location, UsageError

# The outcome of grading one answer.

Status = Literal["passed", "failed", "not-attempted", "grader-error"]


@dataclass(frozen=True)
class Spending:
    """One budget: what the answer counted, what the reference did, and the bound that follows."""

    counter: str
    used: int
    reference: int
    limit: int
    is_floor: bool

    @property
    def is_met(self) -> bool:
        return self.used >= self.limit if self.is_floor else self.used <= self.limit


@dataclass(frozen=True)
class CaseOutput:
    """What the answer printed on one public case. Number 0 stands for the loading of its code."""

    case_number: int
    case: str
    text: str


@dataclass(frozen=True)
class Verdict:
    """`right`, `safe` and `within_budget` are None where grading did not get far enough to tell.

    `counters` are those of the case on which budgets are measured. If its results were wrong,
    `unjudged_budgets` stands in for `budgets`. With `only_case`, just that case ran.
    """

    exercise: str
    status: Status
    findings: tuple[Finding, ...] = ()
    right: bool | None = None
    safe: bool | None = None
    within_budget: bool | None = None
    budgets: tuple[Spending, ...] = ()
    counters: dict[str, int] = field(default_factory=dict)
    output: str = ""
    note: str = ""
    remarks: tuple[str, ...] = ()  # on which code was graded
    sampled: tuple[str, ...] = ()  # a line for each case that ran only some of its blocks
    unjudged_budgets: tuple[Spending, ...] = ()
    output_by_case: tuple[CaseOutput, ...] = ()
    only_case: int | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def to_json(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Verdict:
        """Raises `UsageError` for what `to_json` did not write."""
        try:
            if data["format"] != 1:
                raise ValueError(f"its format is {data['format']!r}, which needs a newer gpulearn")
            if data["status"] not in get_args(Status):
                raise ValueError(f"there is no status {data['status']!r}")
            findings = [_migrated(finding) for finding in data["findings"]]
            return msgspec.convert(data | {"findings": findings}, cls)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"this verdict cannot be read: {error}") from None


def _migrated(finding: dict[str, Any]) -> dict[str, Any]:
    """Give `is_our_fault` to a finding that was stored by 0.1.0, where only its hint told."""
    return {"is_our_fault": finding["hint"].startswith("This is a gap in the emulator,")} | finding


# Cuts a verdict down to a size, and to characters, that any store or page can take.

MAX_FINDINGS, MAX_LOCATIONS, MAX_TEXT, MAX_LINE = 40, 20, 4000, 400


def _text(text: str, most: int = MAX_LINE) -> str:
    """JSON can carry half of a surrogate pair, which no file can."""
    return text[:most].encode(errors="replace").decode() + " …" * (len(text) > most)


def _location(at: Location) -> Location:
    line = min(max(at.line, 0), 1 << 30)
    return Location(_text(at.file, MAX_TEXT), line, _text(at.note), _text(at.text))


def _finding(it: Finding) -> Finding:
    places = tuple(map(_location, it.locations[:MAX_LOCATIONS]))
    message, hint = _text(it.message, MAX_TEXT), _text(it.hint, MAX_TEXT)
    return replace(it, kind=_text(it.kind, 40), message=message, locations=places, hint=hint)


def trimmed(verdict: Verdict) -> Verdict:
    findings = tuple(map(_finding, verdict.findings[:MAX_FINDINGS]))
    output, note = _text(verdict.output, 256 << 10), _text(verdict.note, MAX_TEXT)
    parts = tuple(replace(part, text=_text(part.text, 32 << 10)) for part in verdict.output_by_case)
    return replace(verdict, findings=findings, output=output, note=note, output_by_case=parts)
