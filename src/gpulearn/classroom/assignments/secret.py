"""Generates and stores the secret of an assignment whose TOML file gives none."""

from __future__ import annotations

import hashlib
import os
import secrets
from pathlib import Path

import platformdirs

from gpulearn.findings import UsageError
from gpulearn.storage import read_text


def _places(assignment: Path) -> tuple[Path, Path]:
    """Return the file beside the assignment, and the one to use if that folder is read-only."""
    name = hashlib.sha256(os.fsencode(assignment.resolve())).hexdigest()[:32]
    private = platformdirs.user_data_path("gpulearn") / "secrets" / f"{name}.secret"
    return assignment.with_name(f"{assignment.name}.secret"), private


def stored_secret(assignment: Path) -> str | None:
    """Return the secret that was generated for this assignment file, if there is one."""
    for path in filter(os.path.lexists, _places(assignment)):
        if not (secret := read_text(path).strip()):
            raise UsageError(f"{path} is empty. Restore it, or delete it to get a new secret.")
        return secret
    return None


def generate_secret(assignment: Path) -> Path:
    """Store a new secret, unless another process just has, and return the file that holds it."""
    reason = None
    for path in _places(assignment):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            return path
        except OSError as error:
            reason = reason or error.strerror
            continue
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{secrets.token_hex(32)}\n")
        return path
    raise UsageError(f"a generated secret cannot be stored ({reason}). Add a `secret` to the file.")
