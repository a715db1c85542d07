"""Makes answers for tests, by editing an exercise's solution."""

from gpulearn.course import catalogue
from gpulearn.grading.grader import grade
from gpulearn.workers.code import Chunk


def solution(exercise, *edits):
    """Return an exercise's solution, edited. `edits` alternate old text and its replacement."""
    text = catalogue.exercise(exercise).code("solution")
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text, f"{old!r} is not in the solution of {exercise}"
        text = text.replace(old, new)
    return text


def graded(exercise, text):
    """Return the verdict on `text` as an answer."""
    return grade(catalogue.exercise(exercise), (Chunk("answer.py", text),))


def errors(verdict):
    """Return the kinds of a verdict's errors."""
    return [finding.kind for finding in verdict.findings if finding.severity == "error"]
