"""Reads the guide to findings, which has a section for each kind, and the glossary.

Each paragraph of the glossary is `**term** (forms): Definition. Lesson N.`
"""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.storage import read_text

_SECTION = re.compile(r"^## ([a-z][a-z0-9-]*)\n(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)
_SUMMARY = re.compile(r"^\| \[`([a-z0-9-]+)`\]\(#\1\) \| (.+?) \|$", re.MULTILINE)
_COMMENT = re.compile(r"^<!--.*-->\n", re.MULTILINE)
_LINK = re.compile(r"\[([^\[\]]+)\]\((?:#[\w-]+|[\w./-]+\.(?:md|ipynb)(?:#[\w-]+)?)\)")

PAGE = catalogue.GUIDES / "glossary.md"
_LETTER = re.compile(r"^## [A-Z] *$", re.MULTILINE)
_ENTRY = re.compile(r"\*\*(.+?)\*\*(?: \((.+?)\))?: (.+\.) Lesson (\d+)\.")
_ANY_LINK = re.compile(r"\[([^\[\]]+)\]\([^()]+\)")


def _guide() -> str:
    return (catalogue.GUIDES / "findings.md").read_text(encoding="utf-8")


def summaries() -> dict[str, str]:
    """Return each kind of finding, with its line from the guide's table of contents."""
    return dict(_SUMMARY.findall(_guide()))


def explanation(kind: str) -> str:
    """Return a kind's section as Markdown for a terminal, without links to other pages."""
    sections = dict(_SECTION.findall(_guide()))
    name = re.sub(r"[\s_]+", "-", kind.strip(" :,").lower())  # as pasted from a message
    if name not in sections:
        near = [known for known in sections if name and (name in known or known in name)]
        near = near or difflib.get_close_matches(name, sections)
        advice = f"Did you mean {' or '.join(near)}?" if near else "`gpulearn explain` lists them."
        raise UsageError(f"There is no kind of finding called {kind!r}. {advice}")
    text = _LINK.sub(r"\1", _COMMENT.sub("", sections[name]))
    return f"# {name}\n\n{text.strip()}"


@dataclass(frozen=True)
class GlossaryEntry:
    """One term of the glossary, as plain text without Markdown."""

    term: str
    forms: tuple[str, ...]  # other names and forms, but not plurals in -s or -es
    definition: str
    lesson: int


def entries(page: Path = PAGE) -> list[GlossaryEntry]:
    """Return the glossary's entries in page order, skipping the text before the first letter."""
    sections = _LETTER.split(read_text(page))[1:]
    paragraphs = (
        " ".join(lines.split()) for text in sections for lines in re.split(r"\n\s*\n", text)
    )
    return [_entry(paragraph, page) for paragraph in paragraphs if paragraph]


def _entry(paragraph: str, page: Path) -> GlossaryEntry:
    match = _ENTRY.fullmatch(paragraph)
    if match is None or "**" in match[3]:
        raise UsageError(
            f"{page.name} has a paragraph that is not one entry, in the shape "
            f"`**term** (forms): Definition. Lesson N.`: {paragraph[:60]}"
        )
    term, forms, definition, lesson = (_plain(part) for part in match.groups(""))
    return GlossaryEntry(term, tuple(forms.split(", ")) if forms else (), definition, int(lesson))


def _plain(markdown: str) -> str:
    return _ANY_LINK.sub(r"\1", markdown).replace("`", "")
