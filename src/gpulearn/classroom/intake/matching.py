"""Finds the student or group that a file's name means, by id or by name. It never guesses."""

from __future__ import annotations

import difflib
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpulearn.classroom.records import Student

MAX_WORDS = 24
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_ROUTINE = re.compile(r"(hw|homework|assignment|week|lab|ex|final|submission|copy|late|v)?\d{0,2}")
# Letters of other alphabets, read as Windows-1252, land where no Western name has them.
_GARBLED = re.compile(
    r"""[^\x00-\x7fà-öø-üßœšž’´]                     # a symbol, as in £ukasz, or the ý of Yýlmaz
    | (?<![a-z])[^\x00-\x7f]{2,}(?![a-z])           # a word of Cyrillic, Greek or Chinese
    | [^\x00-\x7f]{3} | (?<![a-z])’
    | [ðû]                                          # for ğ, đ, ű and ū
    | è(?:[aeiouíák]|n[iá]) | [aoi]è\b(?<!noè) | [aá]è        # č
    | iæ | æ(?:\b|[cekwz](?<!bæk))                  # ć
    | ø[aouáéíì] | \Bø[ei](?<!møe) | [aeiouáíì]ø    # ř
    | ñ(?![aeiouáéíóú]) | [aeiou]ò | œ(?![ui])      # ń, ň and ś
    | [ìù]\w | õ(?!e) | ã(?![eo])(?<!uã) | ê[bdgkpcz]  # ě, ů, ő, ă and ę
    | [^aeiou]ë\b | ç[^\Waeiouãõ]                   # ė and ē
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Match:
    """The owner of an upload: a `student` or a `group` if that is certain, or else `candidates`."""

    student: Student | None = None
    candidates: tuple[Student, ...] = ()
    is_loose: bool = False  # the name had extra words, or lacked some
    group: str = ""
    may_be_group: bool = False  # it may be the work of a group whose members are not known


def is_garbled(name: str) -> bool:
    """Whether a name that was read as Windows-1252 looks as if it was saved in another encoding."""
    return bool(_GARBLED.search(name.lower()))


def words(text: str) -> list[str]:
    """Return the words of a name in lower case, without accents or punctuation."""
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_PLAIN))
    bare = (char for char in letters if not unicodedata.combining(char) and char not in "'’")
    return "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in bare).split()


def is_name_of(label: str, student: Student) -> bool:
    """Whether a platform's label is the student's name, perhaps with one of three words less."""
    squashed, parts = "".join(words(label)), words(student.name)
    fewer = itertools.combinations(parts, len(parts) - 1) if 2 < len(parts) < 7 else ()
    return any(squashed in _spellings(name) for name in (student.name, *map(" ".join, fewer)))


def _exactly(text: str) -> str:
    return " ".join(sorted(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text.casefold()))))


def _spellings(name: str) -> set[str]:
    """Return a name's words run together, in each order that people and platforms write them."""
    spellings = set()
    for parts in (words(name), words(name.casefold().translate(_SPELLED_OUT))):
        rotated = (parts[start:] + parts[:start] for start in range(len(parts)))
        spellings |= set(map("".join, itertools.permutations(parts) if len(parts) < 5 else rotated))
    return spellings - {""}


def _runs(parts: Sequence[str]) -> dict[tuple[int, int], str]:
    """Return each run of up to 8 consecutive words, joined, by its start and end."""
    spans = itertools.combinations(range(len(parts) + 1), 2)
    return {(start, end): "".join(parts[start:end]) for start, end in spans if end - start < 9}


def _longest(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the spans that lie inside no other."""
    every = list(spans)
    return [
        span
        for span in every
        if not any(other != span and other[0] <= span[0] and span[1] <= other[1] for other in every)
    ]


def _only(students: Iterable[Student], *, is_loose: bool = False) -> Match:
    distinct = tuple(dict.fromkeys(students))
    return Match(distinct[0], is_loose=is_loose) if len(distinct) == 1 else Match(None, distinct)


def _id_key(text: str) -> str:
    squashed = "".join(words(text))
    return squashed.lstrip("0") or squashed  # a spreadsheet drops the zeros


class Directory:
    """The class, indexed by everything that a student may call a file."""

    def __init__(self, students: Sequence[Student]) -> None:
        self._ids, self._exact, self._names, self._words = (
            defaultdict[str, list[Student]](list) for _ in range(4)
        )
        for student in students:
            ids = {form for alias in student.aliases for form in (alias, alias.partition("@")[0])}
            for index, keys in (
                (self._ids, set(map(_id_key, ids)) - {""}),
                (self._exact, {_exactly(student.name)} - {""}),
                (self._names, _spellings(student.name)),
                (self._words, set(words(student.name))),
            ):
                for key in keys:
                    index[key].append(student)

    def by_id(self, text: str) -> list[Student]:
        """Return the students who have this id, login or address."""
        return self._ids.get(_id_key(text), [])

    def by_name(self, text: str) -> list[Student]:
        """Return the students who have this name, in any order and with or without accents."""
        return self._exact.get(_exactly(text)) or self._names.get("".join(words(text)), [])

    def same_as(self, other: Student) -> list[Student]:
        """Return the students whom a row of another table may mean."""
        votes = Counter(student for alias in other.aliases for student in self.by_id(alias))
        named = self.by_name(other.name)
        if named and not votes.keys() & set(named):  # the number may be an id of another kind
            return [*named, *votes]
        votes.update(named)
        return [student for student, count in votes.items() if count == max(votes.values())]

    def find(self, label: str) -> Match:
        """Return the student whose id or name is in a file's name."""
        if students := self.by_id(label) or self.by_name(label):
            return _only(students)
        parts = words(label)[:MAX_WORDS]
        runs = _runs(parts)
        longest = _longest(span for span, text in runs.items() if text in self._names)
        by_name = [student for span in longest for student in self._names[runs[span]]]
        # A short number is more likely the week's than an id, and a login may be part of a name.
        ids = [run for run in runs.values() if len(run) > 2 and not _ROUTINE.fullmatch(run)]
        by_id = [student for run in ids if re.search(r"\d", run) for student in self.by_id(run)]
        start, end = longest[0] if longest else (0, 0)
        others = parts[:start] + parts[end:]
        if len(longest) == 1 and len(by_name) > 1:  # namesakes
            rest = "".join(word for word in others if word in ids)
            by_id += [student for student in self.by_id(rest) if student in by_name]
        if by_id:
            is_agreed = len(longest) == 1 and set(by_id) <= set(by_name)
            return _only(by_id if is_agreed else by_id + by_name)
        if by_name:
            is_routine = all(map(_ROUTINE.fullmatch, others))
            if is_routine or end - start > 1 or len(words(by_name[0].name)) > 1:
                return _only(by_name, is_loose=not is_routine)
        return self._partly([word for word in parts if not _ROUTINE.fullmatch(word)])

    def _partly(self, parts: list[str]) -> Match:
        """Match a login, a name without its middle, half a name, or a misspelled one."""
        if students := self.by_id("".join(parts)):
            return _only(students)
        sharing = [self._words.get(word, []) for word in parts]
        everyone = list(dict.fromkeys(itertools.chain(*sharing)))
        with_all = [student for student in everyone if set(parts) <= set(words(student.name))]
        if with_all:
            is_enough = len(set(parts)) > 1
            return _only(with_all, is_loose=True) if is_enough else Match(None, tuple(with_all))
        near = difflib.get_close_matches("".join(parts), self._names, n=3, cutoff=0.85)
        likely = [student for name in near for student in self._names[name]]
        likely += [student for word in parts for student in self.by_id(word)]
        likely += [student for student in everyone if set(words(student.name)) <= set(parts)]
        rare = [students[0] for students in sharing if len(students) == 1]
        return Match(None, tuple(dict.fromkeys(likely or rare)))


class Groups:
    """The groups of a class, indexed by what a platform or a student may call their files."""

    def __init__(self, group_of: Mapping[Student, str]) -> None:
        self.group_of = {student: group for student, group in group_of.items() if group}
        self.members: dict[str, list[Student]] = {}
        for student, group in self.group_of.items():
            self.members.setdefault(group, []).append(student)
        self._names = defaultdict[str, list[str]](list)
        for group in self.members:
            # Moodle escapes a name as HTML before it removes the punctuation: R&D is `Ramp;D`.
            for spelling in {"".join(words(name)) for name in (group, group.replace("&", "&amp;"))}:
                self._names[spelling].append(group)

    def members_of(self, groups: Iterable[str]) -> tuple[Student, ...]:
        """Return everyone in these groups."""
        return tuple(student for group in groups for student in self.members[group])

    def by_name(self, label: str) -> list[str]:
        """Return the groups of this name, apart from the punctuation that platforms remove."""
        return [label] if label in self.members else self._names.get("".join(words(label)), [])

    def mentioned(self, label: str) -> tuple[list[str], str]:
        """Return the groups that a file's name mentions, and its other words that mean something.

        A group that is called `3` or `B` is mentioned only as `group 3` or `team B`.
        """
        if groups := self.by_name(label):
            return groups, ""
        parts, found = words(label)[:MAX_WORDS], {}
        for (start, end), run in _runs(parts).items():
            pairs = itertools.pairwise(parts[start:end])
            if any(left[-1].isdigit() and right[0].isdigit() for left, right in pairs):
                continue  # "team 1 2" is not team 12
            bare = re.sub("^(?:group|team)", "", run)
            is_short = len(run) < 3 or run.isdigit()
            named = [] if is_short else self._names.get(run, [])
            if groups := named or (self._names.get(bare, []) if bare != run else []):
                found[start, end] = groups
        spans = _longest(found)
        covered = {index for start, end in spans for index in range(start, end)}
        others = (word for index, word in enumerate(parts) if index not in covered)
        rest = " ".join(word for word in others if not _ROUTINE.fullmatch(word))
        return list(dict.fromkeys(group for span in spans for group in found[span])), rest
