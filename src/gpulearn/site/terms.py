"""Links a page's first use of each term to the glossary. A script makes the link a tooltip."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from bs4 import BeautifulSoup, NavigableString, Tag
from markdown.extensions.toc import slugify

from gpulearn.course.guides import GlossaryEntry

MAX_PER_PARAGRAPH = 2
# These have other senses too, so they are taken for the term only in bold.
_EVERYDAY_WORDS = """
    aligned alignment allocated attention band batch broadcast bubble cache capture chunk copy
    decoding delta device driver event exclusive finding fragment get glue graph group guard
    head identity inclusive instruction interleaved key leak loss pack padding parameter pass
    peak position precision program prompt put queries query queue range rank request reserved
    reuse ring runtime scale scan select stage sticky stream trace tree value view vote wave
    weight width word"""
EVERYDAY = frozenset(_EVERYDAY_WORDS.split())
TOO_FAMILIAR = frozenset({"GPU", "CUDA", "CUDA C++", "Numba", "Triton", "emulator", "tensor"})
_PROSE = ("p", "li")
_INLINE = ("strong", "em")


def anchor(entry: GlossaryEntry) -> str:
    """Return the id of an entry on the glossary's page."""
    return "term-" + slugify(entry.term.replace("/", " per "), "-")


def mark_entries(
    page: BeautifulSoup, entries: Sequence[GlossaryEntry], lessons: Mapping[int, str]
) -> None:
    """Give each entry on the glossary's page its anchor, and a link to its lesson."""
    by_term = {entry.term: entry for entry in entries}
    for name in page.select("h2 ~ p > strong:first-child"):
        entry, paragraph = by_term[" ".join(name.get_text().split())], name.parent
        assert paragraph is not None
        paragraph["id"], paragraph["class"] = anchor(entry), "entry"
        if entry.lesson in lessons:
            last = paragraph.contents[-1]
            link = page.new_tag("a", href=lessons[entry.lesson], string=f"Lesson {entry.lesson}")
            last.replace_with(re.sub(r"Lesson\s+\d+\.\s*$", "", str(last)), link, ".")


def _spellings(entries: Sequence[GlossaryEntry]) -> dict[str, GlossaryEntry]:
    """Return the entries by each spelling, plural and capitalized. A term beats another's form."""
    names = [(form, entry) for entry in entries for form in entry.forms] + [
        (entry.term, entry) for entry in entries
    ]
    return {
        spelling + ending: entry
        for ending in ("es", "s", "")
        for name, entry in names
        for spelling in (name, name[0].upper() + name[1:])
        if ending != "es" or name.endswith(("s", "x", "ch", "sh"))
    }


def _should_link(entry: GlossaryEntry, words: str, emphasis: str, lesson: int | None) -> bool:
    """Return whether this use of a term should get a link.

    A lesson explains its own terms. Before that lesson, a single plain word is probably not the
    term.
    """
    if entry.lesson == lesson or entry.term in TOO_FAMILIAR:
        return False
    word = words.lower()
    is_everyday = not EVERYDAY.isdisjoint({word, word.removesuffix("s"), word.removesuffix("es")})
    is_early = (
        lesson is not None and entry.lesson > lesson and re.fullmatch("[A-Za-z][a-z]*", words)
    )
    if is_everyday:
        return emphasis == "strong" and not is_early
    return bool(emphasis) or not is_early


def link_terms(
    page: BeautifulSoup,
    entries: Sequence[GlossaryEntry],
    glossary_url: str,
    lesson: int | None = None,
) -> None:
    """Link the first use of each term in prose. Code, headings, tables and formulas get none."""
    spellings = _spellings(entries)
    longest_first = sorted(spellings, key=len, reverse=True)
    choices = "|".join(re.escape(spelling).replace(r"\ ", r"\s+") for spelling in longest_first)
    pattern = re.compile(rf"(?<![\w./-])(?:{choices})(?![\w/-])")
    linked, in_paragraph = set[GlossaryEntry](), Counter[int]()
    for text in [node for node in page.descendants if type(node) is NavigableString]:
        holder = text.parent or page
        paragraph: Tag | None = holder
        while paragraph is not None and paragraph.name in _INLINE:
            paragraph = paragraph.parent
        if paragraph is None or paragraph.name not in _PROSE:
            continue
        pieces, done = list[Tag | str](), 0
        for match in pattern.finditer(text):
            entry = spellings[words := " ".join(match[0].split())]
            emphasis = holder.name if holder is not paragraph and text.strip() == match[0] else ""
            has_room = in_paragraph[id(paragraph)] < MAX_PER_PARAGRAPH
            if has_room and entry not in linked and _should_link(entry, words, emphasis, lesson):
                linked.add(entry)
                in_paragraph[id(paragraph)] += 1
                link = page.new_tag("a", href=f"{glossary_url}#{anchor(entry)}", string=match[0])
                link["class"], link["title"] = "term", f"{entry.definition} Lesson {entry.lesson}."
                pieces += [text[done : match.start()], link]
                done = match.end()
        if pieces:
            text.replace_with(*pieces, text[done:])
