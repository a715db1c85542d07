"""What lay behind the bare addresses that a library has handed out, such as by `data_ptr()`.

A kernel that is given one can then be checked, and its findings worded, as if it had the array.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

from gpulearn.emulator.memory import Allocation
from gpulearn.frontends.device import current_device

_MOST_VIEWS = 64
_NEAR = 1 << 20  # bytes. Code may point before an array, so that its indices start at 1


class View(NamedTuple):
    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes; empty if it is C-contiguous


_views: weakref.WeakKeyDictionary[Allocation, dict[View, None]] = weakref.WeakKeyDictionary()


def allocation_at(address: int) -> Allocation | None:
    """None for a host address, even one that happens to lie in an allocation's wide slot."""
    allocation = current_device().memory.find(address)
    near = allocation and -_NEAR < address - allocation.address < allocation.data.size + _NEAR
    return allocation if near else None


def note(view: View) -> None:
    if allocation := current_device().memory.find(view.address):
        views = _views.setdefault(allocation, {})
        views.pop(view, None)
        views[view] = None
        if len(views) > _MOST_VIEWS:
            del views[next(iter(views))]


def views_at(address: int) -> list[View]:
    """The latest first."""
    allocation = allocation_at(address)
    known = _views.get(allocation, {}) if allocation else {}
    return [view for view in reversed(known) if view.address == address]
