"""Stands in for the parts of CuPy that are not emulated.

Such a name exists, and using it raises `unsupported`. So `hasattr` and `from cupy import name`
behave as they do on a GPU, and a typo is still a typo.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from gpulearn.diagnostics.exceptions import unsupported


class Missing:
    """A name that CuPy has. Any use of it raises `unsupported`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Missing:
        if name.startswith("_"):
            raise AttributeError(name)
        return Missing(f"{self._name}.{name}")

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise unsupported(self._name)

    __call__ = __getitem__ = __iter__ = __enter__ = __exit__ = __bool__ = __index__ = _refuse
    __float__ = __add__ = __radd__ = __mul__ = __rmul__ = __truediv__ = __or__ = _refuse
    __sub__ = __rsub__ = __rtruediv__ = __floordiv__ = __ror__ = __and__ = __len__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __str__ = _refuse
    __mro_entries__ = __instancecheck__ = _refuse

    def __repr__(self) -> str:
        return f"<{self._name}, which the emulator does not support>"


def lookup(owner: str, name: str, lacking: str) -> Missing:
    """Return a `Missing` for a name that CuPy has, or raise AttributeError.

    `lacking` holds patterns, with spaces between them, for the names that the real one has.
    """
    if name.startswith("_") or not re.fullmatch("|".join(lacking.split()), name):
        raise AttributeError(f"'{owner}' has no attribute '{name}'")
    return Missing(f"{owner}.{name}")


class Partial:
    """A stand-in class that has only some of the real one's attributes."""

    _lacking = ""

    def __getattr__(self, name: str) -> Any:
        return lookup(type(self).__name__, name, self._lacking)


def fill(
    module: ModuleType,
    names: dict[str, Any],
    lacking: str = "",
    find: Callable[[str], Any] | None = None,
) -> ModuleType:
    """Populate a module with names, and with a `Missing` for each that `lacking` matches.

    `find` is asked for other public names, and raises AttributeError for those it lacks too.
    """

    def get(name: str) -> Any:
        if find and not name.startswith("_"):
            try:
                return vars(module).setdefault(name, find(name))
            except AttributeError:
                pass
        return lookup(module.__name__, name, lacking)

    vars(module).update(names, __getattr__=get, __path__=[])
    return module


def module(
    name: str, names: dict[str, Any], lacking: str = "", find: Callable[[str], Any] | None = None
) -> ModuleType:
    """Create and register a module, as `fill` populates it."""
    sys.modules[name] = fill(ModuleType(name), names, lacking, find)
    return sys.modules[name]
