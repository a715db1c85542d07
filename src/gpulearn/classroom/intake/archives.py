"""Presents folders and archives as one kind of tree, and walks a student's part within limits.

Nothing is ever unpacked to disk, and no link is followed.
"""

from __future__ import annotations

import bz2
import contextlib
import errno
import functools
import gzip
import io
import itertools
import lzma
import os
import re
import stat
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gpulearn.findings import UsageError
from gpulearn.storage import ENCODINGS, decode

MAX_BYTES = 256 << 20
MAX_FILES = 10_000
MAX_ENTRIES = 200_000  # of one archive, counting those that are ignored
MAX_7Z_HEADER_BYTES = 32 << 20
MAX_ARCHIVES_DEEP = 3
MAX_FOLDERS_DEEP = 32
_ARCHIVE = re.compile(r".*\.(zip|7z|tar|tar\.(gz|bz2|xz)|tgz|tbz2|txz)", re.IGNORECASE | re.DOTALL)
_7Z_SIGNATURE = b"7z\xbc\xaf\x27\x1c"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_LITTER |= {"venv", "site-packages", "node_modules"}
_ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}
_ENVIRONMENT_FOLDERS = {"bin", "etc", "include", "lib", "lib64", "scripts", "share", "conda-meta"}
_TOO_LARGE = f"It unpacks to more than the limit of {MAX_BYTES >> 20} MiB."
_TOO_DEEP = f"Its folders go deeper than the limit of {MAX_FOLDERS_DEEP}."
_TOO_MANY_ENTRIES = f"It has an archive with more than the limit of {MAX_ENTRIES:,} entries."

Parts = tuple[str, ...]
Opener = Callable[[], IO[bytes]]


class RefusedError(UsageError):
    """None of a student's files will be graded. The message says why."""


@dataclass(frozen=True)
class Node:
    """A folder, which has `children`, or a file, which has `open`. A link on disk has neither.

    `size` is only what an archive claims. With a `fault`, the whole submission is refused.
    """

    name: str
    children: Callable[[], list[Node]] | None = None
    open: Opener | None = None
    size: int = 0
    fault: str = ""
    path: Path | None = None
    escapes: bool = False  # its path leads out of its archive

    @property
    def is_archive(self) -> bool:
        """Whether it is a file with an archive's extension."""
        return self.open is not None and bool(_ARCHIVE.fullmatch(self.name[-20:]))

    @property
    def is_litter(self) -> bool:
        """Whether a system, an editor or an installer left it."""
        name = self.name.lower()
        is_litter = name.startswith((".", "~$")) or name in _LITTER or name.endswith("~")
        return is_litter and not self.escapes


Member = tuple[Parts, Node | None]  # the folders that lead to it, and the file, if it is one


def _decoded(name: bytes, encodings: Sequence[str] = ENCODINGS) -> str:
    return unicodedata.normalize("NFC", decode(name, encodings)[0])


def on_disk(path: Path, name: str | None = None) -> Node:
    """Return the node of a file, folder or link, under `name` if that is given."""
    name = _decoded(os.fsencode(path.name if name is None else name))
    try:
        mode = path.lstat().st_mode
    except OSError:  # not the student's fault: it is met again, and reported, when it is read
        return Node(name, children=functools.partial(_listing, path))
    if stat.S_ISDIR(mode):
        return Node(name, children=functools.partial(_listing, path), path=path)
    if stat.S_ISREG(mode):
        return Node(name, open=functools.partial(_open, path), path=path)
    return Node(name)


def _listing(folder: Path) -> list[Node]:
    return [on_disk(path) for path in sorted(folder.iterdir())]


def _open(path: Path) -> IO[bytes]:
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def open_class_archive(node: Node, stack: contextlib.ExitStack) -> list[Node]:
    """Return what lies at the top of the instructor's archive. A zip may have any size."""
    if not node.open:
        raise RefusedError(f"{node.name} is not a file.")
    with _unpacking(node.name):
        return _branches(_members(stack.enter_context(node.open())))


def _members(stream: IO[bytes]) -> Iterator[Member]:
    """Return the entries of an archive. Its first bytes give its format, since names mislead."""
    start = stream.read(8)
    stream.seek(0)
    if start.startswith(b"PK"):
        entries = _zip_members(zipfile.ZipFile(stream))
    elif start.startswith(_7Z_SIGNATURE):
        entries = _7z_members(stream)
    else:
        for signature, decompressor in _DECOMPRESSORS.items():
            if start.startswith(signature):
                stream = decompressor(stream)
        entries = _tar_members(stream)
    return entries


def _zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        is_utf8 = info.flag_bits & 0x800  # macOS writes UTF-8 without saying so
        name = _decoded(info.filename.encode("utf-8" if is_utf8 else "cp437"), ["utf-8", "cp437"])
        fault = ""
        if stat.S_ISLNK(info.external_attr >> 16):
            fault = "is a symbolic link"
        elif info.flag_bits & 1:
            fault = "is encrypted"
        elif info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile puts no bound on what a few bytes of bzip2 or LZMA may unpack to.
            fault = "is compressed by a method other than Deflate, which is the usual one"
        yield _member(name, functools.partial(archive.open, info), info.file_size, fault)


def _tar_members(stream: IO[bytes]) -> Iterator[Member]:
    content = io.BytesIO()
    while piece := stream.read(1 << 20):  # all of it first, since tarfile trusts a header's sizes
        content.write(piece)
        if content.tell() > MAX_BYTES:
            raise RefusedError(_TOO_LARGE)
    content.seek(0)
    archive = tarfile.TarFile(fileobj=content, encoding="utf-8")
    for info in archive:
        name = _decoded(info.name.encode(errors="surrogateescape"))
        opener: Any = functools.partial(archive.extractfile, info)
        fault = "" if info.isfile() else "is a symbolic link, a hard link or a device"
        yield _member(f"{name}/" if info.isdir() else name, opener, info.size, fault)


def _7z_members(stream: IO[bytes]) -> Iterator[Member]:
    import py7zr
    from py7zr.io import BytesIOFactory

    # The header is unpacked and parsed on opening. The library's own limits allow gigabytes.
    py7zr.archiveinfo.MAX_HEADER_SIZE = MAX_7Z_HEADER_BYTES
    py7zr.archiveinfo.MAX_NUMFILES = MAX_ENTRIES
    contents = BytesIOFactory(MAX_BYTES)
    with py7zr.SevenZipFile(stream, max_extract_size=MAX_BYTES) as archive:
        if archive.needs_password():
            raise RefusedError("It has a 7z archive that is encrypted.")
        entries = archive.list()
        if sum(entry.uncompressed for entry in entries) > MAX_BYTES:
            raise RefusedError(_TOO_LARGE)
        members = []
        for entry in entries:
            name = unicodedata.normalize("NFC", entry.filename) + (
                "/" if entry.is_directory else ""
            )
            opener = functools.partial(_7z_content, contents, entry.filename)
            fault = "is a symbolic link" if entry.is_symlink else ""
            members.append(_member(name, opener, entry.uncompressed, fault))
        # The files share one compressed stream, so they are unpacked together.
        pairs = zip(entries, members, strict=True)
        wanted = {entry.filename for entry, (_, node) in pairs if node and not node.fault}
        archive.extract(targets=wanted, factory=contents)
    yield from members


def _7z_content(contents: Any, name: str) -> IO[bytes]:
    product = contents.get(str(Path(name)))
    product.seek(0)
    return io.BytesIO(product.read())


def _member(name: str, opener: Opener, size: int, fault: str) -> Member:
    name = name.replace("\\", "/")
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    shown, is_absolute = name[-200:], re.match("/.|[A-Za-z]:/", name)
    if is_absolute or ".." in parts:
        inside = () if is_absolute else parts[: parts.index("..")]
        return inside, Node(shown, fault=f"{shown} leads out of its archive.", escapes=True)
    if name.endswith("/") or not parts:
        return parts[: 2 * MAX_FOLDERS_DEEP], None
    node = Node(parts[-1], open=opener, size=size, fault=fault and f"{shown} {fault}.")
    return parts[:-1][: 2 * MAX_FOLDERS_DEEP], node  # a walk refuses it long before that depth


def _branches(members: Iterable[Member], depth: int = 0) -> list[Node]:
    files, folders = [], dict[str, list[Member]]()
    for parts, node in members:
        if len(parts) > depth:
            folders.setdefault(parts[depth], []).append((parts, node))
        elif node:
            files.append(node)
    below = (
        Node(name, children=functools.partial(_branches, inner, depth + 1))
        for name, inner in folders.items()
    )
    return sorted([*files, *below], key=lambda node: node.name)


@contextlib.contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, MemoryError, ImportError):
        raise
    except Exception as error:  # the libraries raise a dozen kinds for damaged bytes
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # this machine's trouble, unlike a seek to where a damaged zip points
        raise RefusedError(f"{name} is damaged or encrypted, and cannot be unpacked.") from None


class Walk:
    """Visits one student's files, and counts what they cost against the limits."""

    def __init__(self) -> None:
        self._claimed = self._read = self._files = 0

    def files(self, node: Node, at: Parts = (), depth: int = 0) -> Iterator[tuple[Parts, Node]]:
        """Yield each file or link with its path, except litter. `depth` counts archives."""
        path = (*at, node.name)
        self._claimed += node.size
        self._files += 1
        if node.fault:
            raise RefusedError(node.fault)
        if self._claimed > MAX_BYTES:
            raise RefusedError(_TOO_LARGE)
        if self._files > MAX_FILES:
            raise RefusedError(f"It has more than the limit of {MAX_FILES:,} files.")
        if len(path) > MAX_FOLDERS_DEEP:
            raise RefusedError(_TOO_DEEP)
        if node.children:
            with _unpacking(node.name):
                inner = node.children()
            yield from self._each(inner, path, depth)
        elif node.is_archive:
            if depth == MAX_ARCHIVES_DEEP:
                raise RefusedError(f"Its archives go deeper than the limit of {MAX_ARCHIVES_DEEP}.")
            yield from self._each(self._opened(node), path, depth + 1)
        else:
            yield path, node

    def _each(self, nodes: Sequence[Node], at: Parts, depth: int) -> Iterator[tuple[Parts, Node]]:
        # A virtual environment may have any name, and may be the student's own folder.
        is_environment = any(node.name in _ENVIRONMENT_MARKERS for node in nodes)
        for node in nodes:
            is_installed = is_environment and node.name.lower() in _ENVIRONMENT_FOLDERS
            if not (node.is_litter or is_installed):
                yield from self.files(node, at, depth)

    def _opened(self, node: Node) -> list[Node]:
        data = self.read(node, MAX_BYTES)
        if data.count(b"PK\x01\x02") > MAX_ENTRIES:  # a zip's records, before they are parsed
            raise RefusedError(_TOO_MANY_ENTRIES)
        with _unpacking(node.name):
            members = list(itertools.islice(_members(io.BytesIO(data)), MAX_ENTRIES + 1))
        if len(members) > MAX_ENTRIES:
            raise RefusedError(_TOO_MANY_ENTRIES)
        for _, member in members:
            if member and member.escapes:
                raise RefusedError(member.fault)
        return _branches(members)

    def read(self, node: Node, limit: int) -> bytes:
        """Return a file's content, up to one byte more than `limit`, whatever size it claims."""
        assert node.open
        content = io.BytesIO()
        with _unpacking(node.name), node.open() as stream:
            while piece := stream.read(min(1 << 20, limit + 1 - content.tell())):
                self._read += content.write(piece)
                if self._read > MAX_BYTES:
                    raise RefusedError(_TOO_LARGE)
        return content.getvalue()
