"""Follows bytes whose values cannot be trusted, from step to step, until the host reads them.

A warm-up on scratch data is correct code, so a finding about such bytes waits for that use.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpulearn.analysis.spans import Spans
from gpulearn.findings import Finding

Bytes = Iterable[tuple[int, Spans]]  # each allocation, and some of its bytes


class Suspects:
    def __init__(self) -> None:
        self._marked: dict[int, dict[Finding, Spans]] = {}

    def __bool__(self) -> bool:
        return bool(self._marked)

    def __contains__(self, memory: int) -> bool:
        return memory in self._marked

    def mark(self, memory: int, spans: Spans, finding: Finding) -> None:
        known = self._marked.get(memory, {})
        self._keep(memory, known | {finding: spans | known.get(finding, Spans())})

    def clear(self, memory: int, spans: Spans | None = None) -> None:
        """Trust some bytes of an allocation again, or all of them."""
        known = self._marked.pop(memory, {})
        if spans is not None:
            self._keep(memory, {finding: marked - spans for finding, marked in known.items()})

    def drop(self, finding: Finding) -> None:
        for memory, known in list(self._marked.items()):
            self._keep(memory, {other: spans for other, spans in known.items() if other != finding})

    def among(self, read: Bytes) -> list[Finding]:
        """Return the findings that some of these bytes carry."""
        return [
            finding
            for memory, spans in read
            for finding, marked in self._marked.get(memory, {}).items()
            if marked & spans
        ]

    def _keep(self, memory: int, marks: Mapping[Finding, Spans]) -> None:
        self._marked[memory] = {finding: spans for finding, spans in marks.items() if spans}
        if not self._marked[memory]:
            del self._marked[memory]
