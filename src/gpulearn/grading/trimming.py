"""Cuts a verdict down to a size, and to characters, that any store or page can take."""

from __future__ import annotations

from dataclasses import replace

from gpulearn.findings import Finding, Location
from gpulearn.grading.verdict import Verdict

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
