"""Files: reading them as people save them, writing them atomically, and the compile cache."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import importlib.util
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from gpulearn.findings import UsageError

_PACKAGE = Path(__file__).resolve().parent
# What holds the lessons and solutions, in a wheel or in a checkout.
CONTENT = _PACKAGE / "content" if (_PACKAGE / "content").is_dir() else _PACKAGE.parent.parent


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
    """Decode Python source as Python does: by its `coding:` line or BOM, or else as UTF-8."""
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UsageError(
            f"{name} is not UTF-8 text, and no valid `# coding:` line names its encoding "
            f"({error}). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise UsageError(f"{name} is not a text file. If it is UTF-16, save it as UTF-8.")
    return text


def read_text(path: Path, limit: int = 1 << 20) -> str:
    """Text as editors really save it: with a byte-order mark, CRLF, UTF-16 or Windows-1252."""
    data = read_bytes(path, limit)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("GPULEARN_CACHE") or platformdirs.user_cache_dir("gpulearn"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def cached(shelf: str, key: object, make: Callable[[], str]) -> str:
    """`make()`, kept on disk under `repr(key)`. A damaged or unwritable cache only costs time."""
    path = cache_folder() / shelf / _digest(repr(key))
    with contextlib.suppress(OSError, UnicodeError):
        checksum, _, text = path.read_bytes().decode().partition("\n")
        if checksum == _digest(text):
            return text
    text = make()
    with contextlib.suppress(OSError, UnicodeError):
        write_atomically(path, f"{_digest(text)}\n{text}")
    return text
