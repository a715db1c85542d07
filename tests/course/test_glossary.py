"""The glossary has every term that a lesson puts in bold, and points to lessons that use them."""

import re
from collections import Counter

import jupytext
import pytest

from gpulearn.course import catalogue, guides
from gpulearn.course.guides import GlossaryEntry
from gpulearn.findings import UsageError

ENTRIES = guides.entries()
LESSONS = {int(path.name[:2]): path for path in catalogue.lesson_sources()}
# Short phrases that are bold for emphasis, and define nothing.
EMPHASIS = {
    3: {"Their sum", "Their matrix product"},
    2: {"Find the hotspot"},
    11: {"pass results", "guarantees"},
    22: {"Count, scan, write"},
}


def prose(lesson):
    cells = jupytext.read(LESSONS[lesson]).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return " ".join(re.sub(r"```.*?```", "", text, flags=re.DOTALL).split())


def bold_terms(text):
    """Not sentences, labels or figures. A call such as `f(a, b)` counts as `f`."""
    text = re.sub(r"`[^`]*`", lambda code: re.sub(r"\(.+\)|[*`]", "", code[0]), text)
    return {
        bold
        for bold in re.findall(r"\*\*(.+?)\*\*", text)
        if len(bold.split()) <= 3 and not re.search(r"^\d|[.:?]$", bold)
    }


def pattern(*entries):
    names = "|".join(re.escape(name) for entry in entries for name in (entry.term, *entry.forms))
    return re.compile(rf"(?<!\w)(?:{names})(?:e?s)?(?!\w)", re.IGNORECASE)


def test_terms_are_told_from_other_bold_text():
    text = "**Predict:** `x ** 2` in **0.2 ms**, a **warp**, **`f(a, b)`**. **It is all one sum**"
    assert bold_terms(text) == {"warp", "f"}


@pytest.mark.parametrize("lesson", LESSONS)
def test_each_bold_term_has_an_entry(lesson):
    known = pattern(*ENTRIES)
    terms = bold_terms(prose(lesson)) - EMPHASIS.get(lesson, set())
    assert {term for term in terms if not known.fullmatch(term)} == set()


def test_each_entry_names_a_lesson_that_uses_it():
    texts = {lesson: re.sub(r"[*`]", "", prose(lesson)) for lesson in LESSONS}
    assert [
        entry.term for entry in ENTRIES if not pattern(entry).search(texts.get(entry.lesson, ""))
    ] == []


def test_no_name_leads_to_two_entries():
    names = Counter(name.lower() for entry in ENTRIES for name in (entry.term, *entry.forms))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_definition_is_short_enough_for_a_tooltip():
    assert [entry.term for entry in ENTRIES if entry.definition.count(". ") > 1] == []
    assert max(len(entry.definition) for entry in ENTRIES) <= 220


def test_entries_are_in_order_and_under_their_letters():
    keys = [re.sub(r"[^a-z0-9]", "", entry.term.lower()) for entry in ENTRIES]
    assert keys == sorted(keys)
    page = guides.PAGE.read_text(encoding="utf-8")
    for letter, section in re.findall(r"^## (\w)\n([^\0]*?)(?=^## |\Z)", page, re.MULTILINE):
        assert set(re.findall(r"^\*\*[\W_]*(\w)", section.upper(), re.MULTILINE)) == {letter}


def test_an_entry_is_read_as_plain_text(tmp_path):
    page = tmp_path / "glossary.md"
    text = "# G\n\nWords.\n\n## F\n\n**`f`** (`g()`, h): Calls [it](a.md)\n(twice): `x`. Lesson 12."
    page.write_text(text + "\n\n**fog**: Mist. Lesson 0.\n", newline="\r\n")
    assert guides.entries(page) == [
        GlossaryEntry("f", ("g()", "h"), "Calls it (twice): x.", 12),
        GlossaryEntry("fog", (), "Mist.", 0),
    ]


@pytest.mark.parametrize("text", ["**a**: One.", "**a**: One. Lesson 1.\n**b**: Two. Lesson 2."])
def test_a_paragraph_of_another_shape_is_refused(tmp_path, text):
    (tmp_path / "glossary.md").write_text(f"## A\n\n{text}\n")
    with pytest.raises(UsageError, match=r"not one entry.*\*\*a\*\*: One"):
        guides.entries(tmp_path / "glossary.md")
