"""A verdict as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rich.text import Text

from gpulearn.grading.counters import label
from gpulearn.grading.verdict import Spending, Verdict
from gpulearn.views.findings import findings_text
from gpulearn.views.terminal import plain, table, wrapped

OUTPUT_LINES = 20
_STATUS = {
    "passed": ("passed", "bold green"),
    "failed": ("failed", "bold red"),
    "not-attempted": ("not attempted yet", "bold yellow"),
    "grader-error": ("could not be graded. The fault is gpulearn's, and not yours", "bold magenta"),
}
_ANSWERS = {True: ("yes", "green"), False: ("no", "bold red"), None: ("not known", "dim")}
LUCKY = "The numbers came out right, as they often will on a GPU. That is luck, and it runs out."


def verdict_text(verdict: Verdict, width: int) -> Text:
    head = plain(f"{verdict.exercise}: ", "bold") + plain(*_STATUS[verdict.status])
    questions = {
        "right": verdict.right,
        "safe": verdict.safe,
        "within budget": verdict.within_budget,
    }
    if any(answer is not None for answer in questions.values()):
        answers = (plain(f"{name}: ") + plain(*_ANSWERS[it]) for name, it in questions.items())
        head += Text("\n  ") + Text("    ").join(answers)
    paragraphs = [head, *([wrapped(plain(verdict.note), width)] if verdict.note else [])]
    was_lucky = verdict.right and verdict.safe is False
    paragraphs += findings_text(verdict.findings, width, remark=LUCKY if was_lucky else "")
    if verdict.passed and verdict.budgets:
        paragraphs.append(_budgets(verdict.budgets))
    if verdict.output.strip():
        paragraphs.append(printed_text(verdict.output))
    if verdict.sampled:
        lines = (wrapped(plain(f"Sampled: {line}", "dim"), width) for line in verdict.sampled)
        paragraphs.append(Text("\n").join(lines))
    paragraphs += [wrapped(plain(remark, "yellow"), width) for remark in verdict.remarks]
    return Text("\n\n").join(paragraphs)


def printed_text(output: str) -> Text:
    lines = output.rstrip().split("\n")
    shown = [f"  {line[:200]}" for line in lines[:OUTPUT_LINES]] + ["  …"] * (
        len(lines) > OUTPUT_LINES
    )
    return plain("Your code printed:\n", "dim") + plain("\n".join(shown))


def _budgets(budgets: Sequence[Spending]) -> Text:
    rows = [
        (
            label(it.counter),
            f"{it.used:,}",
            f"{it.reference:,}",
            f"{'≥' if it.is_floor else '≤'} {it.limit:,}",
        )
        for it in budgets
    ]
    return table([("", "yours", "reference", "budget"), *rows])


def counters_table(columns: Mapping[str, Mapping[str, int]], counters: Sequence[str]) -> Text:
    rows = [
        (label(name), *(f"{it.get(name, 0):,}" for it in columns.values())) for name in counters
    ]
    return table([("", *columns), *rows])
