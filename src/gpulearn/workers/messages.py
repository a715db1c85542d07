"""The messages between the grader and a child.

The grader sends a `TaskRequest`. The child answers with `Returned`, `Raised` or `Fault`. Before
that, it may send any number of launch requests, which have replies, and notices, which have none.
"""

from __future__ import annotations

from typing import Any

import msgspec

from gpulearn.device.placeholders import HostSummary
from gpulearn.emulator.launch import Launch
from gpulearn.findings import Finding, Location

Contents = list[tuple[int, bytes]]  # the slot and the bytes of each of some allocations


class Message(msgspec.Struct, tag=True, frozen=True):
    """A message that carries its class's name, so that a union of them can be decoded."""


class TaskRequest(Message, frozen=True):
    """Call the function `name`, given as `module:function`."""

    name: str
    arguments: dict[str, Any]


class Returned(Message, frozen=True):
    """The task's result."""

    value: Any


class Raised(Message, frozen=True):
    """The learner's code raised. If `is_unfinished`, that was the stub's `NotImplementedError`."""

    finding: Finding
    is_unfinished: bool = False


class Fault(Message, frozen=True):
    """gpulearn's own code failed."""

    reason: str


class LaunchRequest(Message, frozen=True):
    """Run a kernel. `uploads` are the allocations that the host has changed."""

    launch: Launch
    uploads: Contents


class LaunchReply(Message, frozen=True):
    """What a kernel wrote and printed, the error that stopped it, and its `Effects`."""

    written: Contents
    printed: str
    stopped: Finding | None
    effects: dict[str, Any]


class TrialRequest(Message, frozen=True):
    """Run a kernel, with or without the sanitizer, and keep neither its uploads nor its results."""

    launch: Launch
    uploads: Contents
    checked: bool


class TrialReply(Message, frozen=True):
    """The `Effects` of a trial launch."""

    effects: dict[str, Any]


class SampleRequest(Message, frozen=True):
    """Run a sample of a kernel's blocks. Only the slot and size of each allocation is sent."""

    launch: Launch
    sizes: list[tuple[int, int]]
    host: HostSummary


class SampleReply(Message, frozen=True):
    """Why the sampled case must end. It is empty if the case can go on."""

    stop_reason: str


class Compiling(Message, frozen=True):
    """A notice that a compiler has started or finished."""

    is_active: bool


class HostCount(Message, frozen=True):
    """A notice of copies, syncs or library operations, and of the line that caused them."""

    counts: dict[str, Any]
    place: Location | None


class PeakMemory(Message, frozen=True):
    """A notice of a new maximum of the device memory in use, in bytes."""

    size: int


DeviceRequest = LaunchRequest | TrialRequest | SampleRequest
HostNotice = HostCount | PeakMemory
FromChild = Returned | Raised | Fault | DeviceRequest | Compiling | HostNotice
