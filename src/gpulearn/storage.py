"""Files: reading them as people save them, writing them atomically, and the compile cache."""

from __future__ import annotations

import codecs
import contextlib
import errno
import hashlib
import importlib.util
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from gpulearn.findings import UsageError

_PACKAGE = Path(__file__).resolve().parent
# What holds the lessons and solutions, in a wheel or in a checkout.
CONTENT = _PACKAGE / "content" if (_PACKAGE / "content").is_dir() else _PACKAGE.parent.parent
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PROBE_BYTES = 8 << 20  # more than a compiler's files for one kernel


@contextlib.contextmanager
def _draft(path: Path, content: str | bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old content or the new, never a part."""
    with _draft(path, content) as draft:
        draft.replace(path)


def write_if_missing(path: Path, content: str | bytes) -> bool:
    """Create a file, and say whether it was new. One that exists is never touched."""
    if os.path.lexists(path):
        return False
    write_atomically(path, content)
    return True


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def decode_source(data: bytes, name: object) -> str:
    """Decode Python source as Python does, by its `coding:` line, or else as any other text."""
    with contextlib.suppress(SyntaxError, UnicodeError, LookupError):
        data = importlib.util.decode_source(re.sub(rb"\r\n?", b"\n", data)).encode()
    return decoded(data, name)


def read_text(path: Path, limit: int = 1 << 20) -> str:
    """Text as editors really save it: with a byte-order mark, CRLF, UTF-16 or Windows-1252."""
    return decoded(read_bytes(path, limit), path)


def decoded(data: bytes, name: object) -> str:
    """`read_text`, for bytes that are already in hand."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UsageError(f"{name} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("GPULEARN_CACHE") or platformdirs.user_cache_dir("gpulearn"))


def write_error(folder: Path) -> OSError | None:
    """Return the error, if any, from making room in `folder` for a compiler's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, PROBE_BYTES)
    except OSError as error:
        return error
    return None


def temporary_folder() -> Path:
    """Return the system's temporary folder, even if it is too full to use."""
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:  # it found none that it could write in
        return Path(os.environ.get("TMPDIR") or "/tmp")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def cached(shelf: str, key: object, make: Callable[[], str]) -> str:
    """`make()`, kept on disk under `repr(key)`. A damaged or unwritable cache only costs time.

    Nothing is kept while the temporary folder is full, since a compiler may have failed for that.
    """
    path = cache_folder() / shelf / _digest(repr(key))
    with contextlib.suppress(OSError, UnicodeError):
        checksum, _, text = path.read_bytes().decode().partition("\n")
        if checksum == _digest(text):
            return text
    text = make()
    with contextlib.suppress(OSError, UnicodeError):
        if not write_error(temporary_folder()):
            write_atomically(path, f"{_digest(text)}\n{text}")
    return text
