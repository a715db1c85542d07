"""Provides `functools.cached_property` without the lock that it takes before Python 3.12.

Most of the emulator's cached values are used only a few times, so the lock would cost more than the
cache saves.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    lazy = functools.cached_property
else:

    class lazy(functools.cached_property):
        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
