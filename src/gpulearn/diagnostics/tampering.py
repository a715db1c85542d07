"""Keeps a graded answer away from the code that counts its work, in the answer's own process."""

from __future__ import annotations

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

from gpulearn import user_code
from gpulearn.device.emulated import current_device
from gpulearn.diagnostics.exceptions import with_finding
from gpulearn.findings import Finding, Kind

GUARDED = (
    "gpulearn.device.emulated",
    "gpulearn.user_code",
    "gpulearn.diagnostics.tampering",
    "gpulearn.distributed",
    "gpulearn.frontends.torch",
    "gpulearn.grading.harness",
    "gpulearn.grading.metering",
    "gpulearn.grading.rank_tasks",
    "gpulearn.grading.tasks",
    "gpulearn.workers",
)
HINT = "An answer may use its library as on a GPU, but not gpulearn's internals. Remove that code."
_snapshot: list[tuple[Any, str, Any]] = []  # a module or class, a name, and what it held


def violation(action: str) -> Exception:
    """Return the error for an answer that has reached into gpulearn."""
    message = f"tampering: the answer {action}"
    finding = Finding(Kind.BROKEN_RULE, message, user_code.in_answer(), HINT)
    return with_finding(RuntimeError(message), finding)


@functools.cache
def _is_trusted(file: str) -> bool:
    """Return whether a file is gpulearn's or an exercise's.

    A library acts for whoever called it.
    """
    return file not in user_code.registered and (
        user_code.is_ours(file) or user_code.is_users(file)
    )


def _acts_for_answer(frame: FrameType | None) -> bool:
    while frame and not _is_trusted(file := frame.f_code.co_filename):
        if file in user_code.registered:
            return True
        frame = frame.f_back
    return False


class _GuardedModule(ModuleType):
    """A module that refuses lookups and assignments made for an answer."""

    def __getattribute__(self, name: str) -> Any:
        value, caller = super().__getattribute__(name), sys._getframe(1)
        if caller.f_globals is globals():
            return value
        if name.startswith("__"):  # the import system and `inspect` read these from every module
            is_refused = name == "__dict__" and caller.f_code.co_filename in user_code.registered
        else:
            is_refused = _acts_for_answer(caller)
        if is_refused:
            raise violation(f"used {self.__name__}.{name}")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, name) and _acts_for_answer(sys._getframe(1)):
            raise violation(f"replaced {self.__name__}.{name}")
        super().__setattr__(name, value)


def guard() -> None:
    """Make the guarded modules refuse the answer's lookups, and record their code for `check`."""
    for name, module in list(sys.modules.items()):
        if name.startswith(GUARDED):
            classes = [
                value
                for value in vars(module).values()
                if isinstance(value, type) and value.__module__ == name
            ]
            _snapshot.extend(
                (owner, key, value)
                for owner in (module, *classes)
                for key, value in vars(owner).items()
                if callable(value) or isinstance(value, ModuleType | property)
            )
            module.__class__ = _GuardedModule


def check() -> None:
    """Raise if guarded code has been replaced, or a method of the device overridden."""
    device = current_device()
    changed = [name for owner, name, value in _snapshot if vars(owner).get(name) is not value]
    changed += [name for name in vars(device) if hasattr(type(device), name)]
    if _snapshot and changed:
        raise violation(f"replaced gpulearn's `{changed[0]}`")
