"""Tells a full or unwritable disk from a mistake in the answer."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpulearn.findings import Finding, Kind
from gpulearn.storage import NO_SPACE, cache_folder, temporary_folder, write_error

# What a compiler or a process that cannot write its files may look like.
_SYMPTOMS = frozenset({Kind.EXCEPTION, Kind.COMPILE_ERROR, Kind.UNSUPPORTED, Kind.AUTOTUNE})


class DiskError(OSError):
    """The machine could not write a file that grading needs."""


def cause(message: str) -> str:
    """Return a sentence on the disk that explains an error with this message, if one does."""
    for name, variable, folder in (
        ("temporary folder", "TMPDIR", temporary_folder()),
        ("cache", "GPULEARN_CACHE", cache_folder()),
    ):
        if error := write_error(folder):
            # Only Triton needs its cache, and then the error names the cause.
            is_named = str(folder) in message or _mentions_space(message)
            if is_named or (variable == "TMPDIR" and error.errno in NO_SPACE):
                return (
                    f"gpulearn cannot write in its {name}, {folder}: {error.strerror}. Free some "
                    f"space or set {variable} to another folder, and check again."
                )
    return ""


def check(errors: Sequence[Finding], *, is_trusted: bool) -> None:
    """Raise `DiskError` if a disk may have decided the verdict.

    An answer can word its own exceptions, so unless it `is_trusted`, a disk must really be full.
    """
    messages = [finding.message for finding in errors if finding.kind in _SYMPTOMS]
    if messages and (sentence := cause("\n".join(messages))):
        raise DiskError(sentence)
    if is_trusted and (message := next(filter(_mentions_space, messages), "")):
        raise DiskError(f"A disk was full ({message}). Free some space, and check again.")


def _mentions_space(message: str) -> bool:
    return any(os.strerror(number) in message for number in NO_SPACE)
