"""What an exercise's `harness.py` may import. It runs in the child, around the learner's entry."""

from __future__ import annotations

from typing import Any

from gpulearn import user_code
from gpulearn.diagnostics.exceptions import with_finding
from gpulearn.findings import Finding, Kind

reported: list[Finding] = []  # in the case that is running
# In a sandbox, by exercise: the entry and code of each reference that the harness borrows.
lent: dict[str, tuple[str, list[dict[str, Any]]]] = {}


def report(finding: Finding) -> None:
    """Add a finding to the verdict, and let the case go on. On a GPU, nothing reads it."""
    reported.append(finding)


def broken_rule(message: str, hint: str = "") -> Exception:
    """Raise this to fail the answer. If the answer's code is running, its line is named."""
    finding = Finding(Kind.BROKEN_RULE, message, user_code.in_answer(), hint)
    return with_finding(RuntimeError(message), finding)
