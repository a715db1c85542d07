"""The emulated card that the four libraries share: its memory, its counters and its launches."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from gpulearn import user_code
from gpulearn.device.oom import UNLABELLED, Label, Ledger, Shortage, with_roles
from gpulearn.emulator import launch as limits
from gpulearn.emulator.execution import DEFAULT_WORK_LIMIT
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.memory import Allocation, Memory
from gpulearn.findings import Finding, KernelError
from gpulearn.profiler.occupancy import REGISTERS_PER_SM, round_up
from gpulearn.sanitizer.inspection import LaunchReport, inspect_launch
from gpulearn.sanitizer.streams import HOST, Clock, Schedule
from gpulearn.sanitizer.trial_launch import Effects, run_trial
from gpulearn.target import EMULATED

NAME = "gpulearn emulator"
COMPUTE_CAPABILITY = (8, 0)
MULTIPROCESSORS = EMULATED.multiprocessors
TOTAL_MEMORY = 8 << 30
# By the names that the driver gives them.
ATTRIBUTES = {
    "WARP_SIZE": limits.WARP,
    "MAX_THREADS_PER_BLOCK": limits.MAX_BLOCK_THREADS,
    "MAX_THREADS_PER_MULTIPROCESSOR": EMULATED.threads_per_sm,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": EMULATED.blocks_per_sm,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": EMULATED.shared_bytes_per_sm,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": REGISTERS_PER_SM,
    "MULTIPROCESSOR_COUNT": MULTIPROCESSORS,
    "MAX_SHARED_MEMORY_PER_BLOCK": limits.DEFAULT_SHARED_BYTES,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": limits.MAX_SHARED_BYTES,
    "MAX_REGISTERS_PER_BLOCK": REGISTERS_PER_SM,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    **dict.fromkeys(("KERNEL_EXEC_TIMEOUT", "TCC_DRIVER", "PCI_BUS_ID", "PCI_DEVICE_ID"), 0),
    **{f"MAX_BLOCK_DIM_{axis}": n for axis, n in zip("XYZ", limits.MAX_BLOCK, strict=True)},
    **{f"MAX_GRID_DIM_{axis}": n for axis, n in zip("XYZ", limits.MAX_GRID, strict=True)},
}
GRANULE = 512  # allocators hand out multiples of this


class Device:
    """What the host did with the card.

    `counters` holds `bytes_to_device`, `bytes_to_host`, `copies`, `syncs`, and for a library's own
    operations on device arrays `library_launches` and `library_flops`. `launch` runs a kernel:
    here, unless a worker has replaced it with a call to the grader's emulator. `trial` likewise
    runs one, with or without the sanitizer, but counts nothing and leaves memory unchanged.
    """

    def __init__(self) -> None:
        self.memory = Memory()
        self.counters: Counter[str] = Counter()
        self.bytes_in_use = 0
        self.peak_bytes = 0
        self.ledger = Ledger()
        self.launch: Callable[[Launch], Effects | None] = self._emulate
        self.trial: Callable[[Launch, bool], Effects] = self._try
        self.listeners: list[Callable[[LaunchReport], None]] = []
        # These get each change in bytes, and a key that an allocation shares with its release.
        self.memory_listeners: list[Callable[[int, object], None]] = []
        self.refusal_listeners: list[Callable[[int], None]] = []  # get a size that did not fit
        self.shortage_listeners: list[Callable[[Shortage], None]] = []  # and what held the rest
        self.count_listeners: list[Callable[[Mapping[str, int]], None]] = []
        self.schedule: Schedule | None = None  # checks the order of streams, if it is set
        self.report: Callable[[Finding], object] = lambda finding: None  # see `watch`
        self.progress: Callable[[Launch, int], None] | None = None  # gets the blocks done so far
        self.work_limit, self.trace = DEFAULT_WORK_LIMIT, False
        self.is_watched = False  # by `gpulearn run`, which shows the findings
        self.is_redirected = False
        self.lock = threading.RLock()  # the host's threads take turns

    def watch(self, on_finding: Callable[[Finding], object]) -> None:
        """Check streams from here on, and pass on the findings that no launch's report holds."""
        self.report, self.schedule = on_finding, Schedule(on_finding)

    @contextlib.contextmanager
    def redirected(self, launch: Callable[[Launch], Effects | None]) -> Iterator[None]:
        """Send launches elsewhere, and keep all work out of the counters and the schedule."""
        with self.lock:
            counters = self.counters.copy()
            saved = self.launch, self.schedule, self.count_listeners, self.is_redirected
            self.launch, self.schedule, self.count_listeners = launch, None, []
            self.is_redirected = True
            try:
                yield
            finally:
                self.launch, self.schedule, self.count_listeners, self.is_redirected = saved
                self.counters.clear()
                self.counters.update(counters)

    def _try(self, launch: Launch, checked: bool) -> Effects:
        with self.lock:
            return run_trial(launch, self.memory, self.work_limit, checked=checked)

    def _emulate(self, launch: Launch) -> Effects:
        with self.lock:
            report = inspect_launch(
                launch,
                self.memory,
                work_limit=self.work_limit,
                trace=self.trace,
                progress=self.progress,
            )
            print(report.printed, end="")
            for listener in self.listeners:
                listener(report)
        if report.stopped:
            raise KernelError(report.stopped)
        return Effects.of(report)

    def allocate(self, size: int) -> Allocation | None:
        """Fresh memory, given back when the last reference goes. None if the card has no room."""
        claimed, owner = round_up(size, GRANULE), object()
        if not self.claim(claimed, owner):
            self.note_refusal(claimed)
            return None
        allocation = self.memory.allocate(size)
        weakref.finalize(allocation, self.release, claimed, owner)
        self.forget_uses(allocation.data.ctypes.data)
        return allocation

    def forget_uses(self, memory: int) -> None:
        """Tell the schedule that the bytes at this host address belong to a new allocation."""
        if self.schedule:
            self.schedule.free(memory)

    def bytes_at(self, address: int, size: int) -> np.ndarray:
        """A view of device memory for the host's copies and library operations."""
        allocation = self.memory.find(address)
        start = address - allocation.address if allocation else -1
        if allocation is None or start < 0 or start + size > allocation.data.size:
            raise ValueError(f"{size} bytes at {address:#x} are not inside a device allocation")
        return allocation.data[start : start + size]

    @property
    def free_bytes(self) -> int:
        return TOTAL_MEMORY - self.bytes_in_use

    def claim(self, size: int, owner: object = None) -> bool:
        """Account for an allocation, or return False if the card has no room for it."""
        if size > self.free_bytes:
            return False
        self.occupy(size, owner)
        return True

    def occupy(self, size: int, owner: object, label: Label = UNLABELLED) -> None:
        """Account for an allocation for which there is room."""
        self.ledger.enter(owner, size, user_code.blamed_line(), label)
        self.bytes_in_use += size
        self.peak_bytes = max(self.peak_bytes, self.bytes_in_use)
        for listener in self.memory_listeners:
            listener(size, owner)

    def release(self, size: int, owner: object = None) -> None:
        self.ledger.strike(owner)
        self.bytes_in_use -= size
        for listener in self.memory_listeners:
            listener(-size, owner)

    def shortage(
        self, size: int, limit: int = TOTAL_MEMORY, segment: int = 0, spare: int = 0
    ) -> Shortage:
        line, holders = user_code.blamed_line(), with_roles(self.ledger.holders())
        return Shortage(size, line, holders, limit, limit == TOTAL_MEMORY, segment, spare)

    def note_refusal(self, size: int, limit: int = TOTAL_MEMORY, **cache: int) -> Shortage:
        shortage = self.shortage(size, limit, **cache)
        for listener in self.refusal_listeners:
            listener(size)
        for observer in self.shortage_listeners:
            observer(shortage)
        return shortage

    def count(self, **counts: int) -> None:
        self.counters.update(counts)
        for listener in self.count_listeners:
            listener(counts)

    def count_upload(self, size: int) -> None:
        self.count(bytes_to_device=size, copies=1)

    def count_download(self, size: int, *, blocking: bool = True) -> None:
        self.count(bytes_to_host=size, copies=1, syncs=int(blocking))

    def count_sync(self, mark: Clock | None = None) -> None:
        """The host waits as far as a mark, or else for everything."""
        self.count(syncs=1)
        self.wait(HOST, self.mark(None) if mark is None else mark)

    def sync_stream(self, stream: int) -> None:
        self.count_sync(self.mark(stream))

    def mark(self, stream: int | None) -> Clock:
        """How far a stream has been queued, for an event or a wait."""
        return self.schedule.mark(stream) if self.schedule else {}

    def wait(self, waiter: int, mark: Clock) -> None:
        if self.schedule:
            self.schedule.wait(waiter, mark, user_code.blamed_place())


@functools.cache
def current_device() -> Device:
    """One device for a process, for good: the libraries cache what they compiled and opened."""
    return Device()


@functools.cache
def warn_about_times() -> None:
    """Emulated timers let a script go on, and say once that they measure nothing of use."""
    warnings.warn("Times taken on the emulator say nothing about a GPU.", stacklevel=3)
