"""Files that survive a crash: atomic writes, and the cache that is built on them."""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs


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
