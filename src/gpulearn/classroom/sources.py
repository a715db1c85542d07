"""The notebooks and Python files among a student's uploads, whatever they are called."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gpulearn.classroom.archives import Parts, RefusedError, Walk
from gpulearn.classroom.layouts import Upload
from gpulearn.findings import UsageError
from gpulearn.storage import decode_source
from gpulearn.submission.files import MAX_CODE_BYTES, MAX_NOTEBOOK_BYTES, Cell, notebook_cells
from gpulearn.submission.modules import FindModule, Module, written_files
from gpulearn.submission.slicing import Program

MAX_ALL_CODE = 8 << 20
MAX_JSON_VALUES = 2_000_000
MOST_PARSED = {"tokens": 200_000, "statements": 5_000, "files": 100}
# A verdict is kept under its code's file names, so these say nothing of the student.
SCRIPT, NOTEBOOK = "answer.py", "notebook"

_RENAMED = re.compile(r"[^.]*|.*\.(txt|json)|.*\.(py|ipynb)\W(?!.*(pdf|html?)$).*", re.DOTALL)
_UNITS = {"tokens": re.compile(r"\w+|\S"), "statements": re.compile(r"^[^\s#]|;", re.MULTILINE)}


@dataclass
class Source:
    """`is_renamed` if only its content says that it is code."""

    upload: Upload
    path: Parts
    cells: list[Cell]
    is_renamed: bool = False

    @property
    def name(self) -> str:
        return "/".join(filter(None, self.path))

    @property
    def is_last_resort(self) -> bool:
        return self.is_renamed or "-checkpoint." in self.path[-1]

    def mentions(self, name: str) -> bool:
        return any(name in text for _, text in self.cells)

    @functools.cached_property
    def extent(self) -> Counter[str]:
        """What parsing it would cost, known without doing so."""
        texts = [text for _, text in self.cells]
        return Counter(
            {unit: sum(len(it.findall(text)) for text in texts) for unit, it in _UNITS.items()}
        )

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.cells)


@dataclass
class Sources:
    """`unreadable` has a reason for each file, and whether the file seems to hold an answer."""

    readable: list[Source] = field(default_factory=list)
    unreadable: list[tuple[str, bool]] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    _parsed: set[int] = field(default_factory=set)
    _spent: Counter[str] = field(default_factory=Counter)

    def program(self, source: Source) -> Program:
        """Only a file that may matter is parsed, and all of a student's share one limit."""
        if id(source) not in self._parsed:
            spent = self._spent + source.extent + Counter(files=1)
            for unit, limit in MOST_PARSED.items():
                if spent[unit] > limit:
                    raise UsageError(f"it takes the code past the limit of {limit:,} {unit}")
            self._spent = spent
            self._parsed.add(id(source))
        return source.program

    def modules_beside(self, source: Source) -> FindModule:
        """Return a finder of the Python files in or below the folder of `source`."""
        folder, modules = source.path[:-1], {}
        for other in sorted(self.readable, key=lambda other: other.upload.attachment):
            is_below = other is not source and other.path[: len(folder)] == folder
            if not (is_below and other.path[-1].endswith(".py")):
                continue
            parts = [*other.path[len(folder) : -1], other.path[-1].removesuffix(".py")]
            if other.upload.attachment and len(other.path) == 1:  # Canvas renamed it helpers-1.py
                parts[-1] = parts[-1].partition("-")[0]
            modules[".".join(parts).removesuffix(".__init__")] = "/".join(parts) + ".py", other

        def find_module(name: str) -> Module | None:
            if name not in modules:
                return None
            file, found = modules[name]
            return Module(file, self.program(found))

        return find_module


def sources_in(uploads: Sequence[Upload], entries: Sequence[str]) -> Sources:
    """Raises RefusedError for an archive or a size that rules out the whole submission."""
    walk, sources, size = Walk(), Sources(), 0
    files = [(it, *file) for it in uploads for file in walk.files(it.node)]
    for upload, path, node in files:
        name, suffix = "/".join(filter(None, path)), PurePosixPath(node.name.lower()).suffix
        is_named_so = suffix in (".py", ".ipynb")
        if _is_reset_copy(path):
            continue
        if not node.open:
            sources.unreadable.append((f"{name} is a link or a device, so it is not read", False))
        elif is_named_so or _RENAMED.fullmatch(node.name.lower()[-200:]):
            data = walk.read(node, MAX_NOTEBOOK_BYTES)
            try:
                found = list(_sources(upload, path, name, data, is_named_so=is_named_so))
            except UsageError as error:
                if is_named_so:
                    has_answer = any(it.encode() in data for it in entries)
                    sources.unreadable.append((str(error), has_answer))
                    continue
                found = []
            if found and (is_named_so or any(map(found[0].mentions, entries))):
                sources.readable += found
                size += sum(len(text) + 50 for _, text in found[0].cells)
            else:
                sources.others.append(name)
            if size > MAX_ALL_CODE:
                raise RefusedError(
                    f"It has more than the limit of {MAX_ALL_CODE >> 20} MiB of code."
                )
        else:
            sources.others.append(name)
    return sources


def _is_reset_copy(path: Parts) -> bool:
    """`gpulearn reset` keeps what it replaces in a workspace's backups."""
    pairs = itertools.pairwise(path)
    return any(it in (("backups", "exercises"), ("backups", "lessons")) for it in pairs)


def _sources(
    upload: Upload, path: Parts, name: str, data: bytes, *, is_named_so: bool
) -> Iterator[Source]:
    """The file, and then the files that its cells write."""
    if len(data) > MAX_NOTEBOOK_BYTES:
        raise UsageError(f"{name} is larger than the limit of {MAX_NOTEBOOK_BYTES >> 20} MiB")
    if not (text := decode_source(data, name)).strip():
        raise UsageError(f"{name} is empty")
    if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        raise UsageError(f"{name} is a web page, and not the file that the page showed")
    if not re.match(r'\s*\{\s*"', text):
        if len(text) > MAX_CODE_BYTES:
            raise UsageError(f"{name} is larger than the limit of {MAX_CODE_BYTES >> 20} MiB")
        yield Source(upload, path, [(SCRIPT, text)], not is_named_so)
        return
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUES:  # each takes far more memory once parsed
        raise UsageError(f"{name} has more than the limit of {MAX_JSON_VALUES:,} values")
    cells = notebook_cells(text, name, NOTEBOOK)
    yield Source(upload, path, cells)
    for file, cell in written_files(cells):
        yield Source(upload, (*path[:-1], *file.split("/")), [cell])
