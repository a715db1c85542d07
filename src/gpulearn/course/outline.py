"""The course's lessons and parts by name."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from gpulearn.course import catalogue
from gpulearn.grading.folder import LANGUAGES
from gpulearn.storage import read_text


@dataclass(frozen=True)
class Lesson:
    """`notebook` is relative to a workspace, and to the course's content."""

    number: int
    title: str
    part: str
    notebook: Path


@functools.cache
def lessons() -> dict[int, Lesson]:
    """By number. A source whose notebook has not been built yet is left out."""
    found = {}
    for source in catalogue.lesson_sources():
        heading = re.search(r"^# # Lesson (\d+): (.*)", read_text(source), re.MULTILINE)
        if heading and (notebook := source.with_suffix(".ipynb")).is_file():
            number, part = int(heading[1]), source.parent.name.partition("_")[2]
            found[number] = Lesson(
                number, heading[2], part_name(part), notebook.relative_to(catalogue.CONTENT)
            )
    return found


def part_name(part: str) -> str:
    return LANGUAGES.get(part, part.capitalize())
