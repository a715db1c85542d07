"""The grader's copy of a child's device. Kernels run here, out of the learner's reach."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from gpulearn.emulator.decode import decode
from gpulearn.emulator.execution import DEFAULT_WORK_LIMIT, execute
from gpulearn.emulator.lanes import Mask
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.memory import FIRST_STATIC_SLOT, SLOT_BITS, Allocation, Memory
from gpulearn.findings import Finding, KernelError, Kind
from gpulearn.sanitizer.inspection import LaunchReport, inspect_launch
from gpulearn.sanitizer.replay import Footprint
from gpulearn.sanitizer.trial_launch import Effects, run_trial
from gpulearn.workers.transcript import Selection, Step
from gpulearn.workers.wire import WireError, restore

LAUNCH_WORK = 8_000_000  # what a launch costs before its first instruction
BYTE_WORK = 64  # for each byte kept as evidence, so that the work limit bounds memory too
TRIAL_FACTOR = 2  # trial launches share an allowance of their own, this many times the work limit
MAX_HELD_BYTES = 1 << 30
MAX_PTX_BYTES = 8 << 20


class Mirror:
    """Besides memory, it knows which bytes a kernel wrote, and which the host only uploaded."""

    def __init__(self) -> None:
        self._memory = Memory()
        self._held: dict[int, Allocation] = {}
        self.begin()

    def begin(
        self, work_limit: int = DEFAULT_WORK_LIMIT, *, trace: bool = False, checked: bool = True
    ) -> None:
        """Start a new case. Whatever memory holds by now counts as uploaded."""
        self._checked = checked
        self.reports: list[LaunchReport] = []
        self.work, self._work_limit, self._trace = 0, work_limit, trace
        self.trial_allowance = TRIAL_FACTOR * work_limit
        self.results: dict[int, Selection] = {}  # by slot: what kernels wrote, and is still there
        self.steps: list[Step] = []
        self._changed: dict[int, Mask] = {}  # by slot: the bytes that the host set during this case

    def serve(self, message: dict[str, Any]) -> dict[str, Any]:
        try:
            launch = launch_from(message["launch"])
            if "trial" in message:
                return self._trial(launch, message["uploads"], bool(message["trial"])).to_message()
            self._update(message["uploads"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise WireError(f"a garbled launch ({error})") from None
        self.work += LAUNCH_WORK
        if self.work > self._work_limit:
            raise TooManyLaunchesError(launch, len(self.reports))
        remaining = self._work_limit - self.work
        report = None if self._checked else _run_unchecked(launch, self._memory, remaining)
        report = report or inspect_launch(
            launch, self._memory, work_limit=remaining, trace=self._trace
        )
        self.reports.append(report)
        self.work += report.work
        uploads, outputs, written = {}, {}, []
        for slot, read in self._by_slot(report.read):
            uploaded = read & ~self.results[slot][1] if slot in self.results else read
            if uploaded.any():
                data = report.before.get(self._held[slot].address, self._held[slot].data)
                uploads[slot] = data.copy(), uploaded
        for slot, mask in self._by_slot(report.written):
            data = self._held[slot].data
            self.results[slot] = (
                data,
                mask | self.results[slot][1] if slot in self.results else mask,
            )
            outputs[slot] = data.copy(), mask
            written.append((slot, data.tobytes()))
        slots = (address >> SLOT_BITS for address in launch.addresses)
        passed, given = tuple(filter(self._held.get, slots)), self._given(report, uploads)
        self.steps.append(Step(launch, passed, uploads, outputs, given))
        kept = (*uploads.values(), *outputs.values())
        self.work += BYTE_WORK * sum(data.size for data, _ in kept)
        stopped = report.stopped and report.stopped.to_json()
        reply = {"written": written, "printed": report.printed, "stopped": stopped}
        return reply | {"effects": Effects.of(report).to_message()}

    def _given(self, report: LaunchReport, uploads: dict[int, Selection]) -> dict[int, Selection]:
        """Return what the host set during this case, of all that a launch could have read."""
        launch, read = report.launch, dict(uploads)
        variables = {} if report.stopped else decode(launch.kernel).names.variables
        for array in launch.arrays:  # reads of constant memory are not recorded
            held = self._held.get(array.address >> SLOT_BITS)
            if held and array.symbol in variables and variables[array.symbol].space == "const":
                read[held.slot] = held.data.copy(), np.ones(held.data.size, bool)
        changed = self._changed
        return {
            slot: (data, mask & changed.get(slot, False)) for slot, (data, mask) in read.items()
        }

    def _trial(self, launch: Launch, uploads: list[tuple[int, bytes]], checked: bool) -> Effects:
        """Run a launch that counts for nothing, such as an autotuner's, and keep no trace of it."""
        if self.trial_allowance <= 0:
            return Effects()
        memory, contents = Memory(), {slot: held.data for slot, held in self._held.items()}
        contents |= {int(slot): np.frombuffer(data, np.uint8).copy() for slot, data in uploads}
        _alive = [memory.adopt(data, slot) for slot, data in contents.items()]
        effects = run_trial(launch, memory, self._work_limit, checked=checked)
        self.trial_allowance -= LAUNCH_WORK + (
            effects.work if effects.finished else self._work_limit // 4
        )
        return effects

    def _by_slot(self, masks: dict[int, Mask]) -> list[tuple[int, Mask]]:
        pairs = ((address >> SLOT_BITS, mask) for address, mask in masks.items())
        return [(slot, mask) for slot, mask in pairs if slot in self._held]

    def _update(self, uploads: list[tuple[int, bytes]]) -> None:
        for slot, content in uploads:
            if not 0 < slot < FIRST_STATIC_SLOT:
                raise ValueError("no such allocation")
            data = np.frombuffer(content, np.uint8).copy()
            held = self._held.get(slot)
            if held and held.data.size == data.size:
                self._changed[slot] = (held.data != data) | self._changed.get(slot, False)
            else:
                self._changed[slot] = np.ones(data.size, bool)
            old, written = self.results.pop(slot, (None, None))
            if old is not None and written is not None and old.size == data.size:
                self.results[slot] = data, written & (old == data)
            self._held[slot] = self._memory.adopt(data, slot)
        if sum(allocation.data.size for allocation in self._held.values()) > MAX_HELD_BYTES:
            raise WireError(f"more than {MAX_HELD_BYTES >> 30} GiB of device arrays")


def _run_unchecked(launch: Launch, memory: Memory, work_limit: int) -> LaunchReport | None:
    """Run a launch with no checks or counters. If it stops, undo it and return None."""
    footprint = Footprint()
    try:
        work = execute(launch, memory, [footprint], work_limit)
    except KernelError:
        footprint.undo()
        return None
    read, written = footprint.bytes_read(), footprint.bytes_written()
    before = {region.address: data for region, data in footprint.before.items()}
    return LaunchReport(launch, [], None, Counter(), {}, work, "", read, written, before, [])


class TooManyLaunchesError(Exception):
    def __init__(self, launch: Launch, count: int) -> None:
        message = f"the work limit ran out after {count} launches, and there were more to come"
        hint = "Check that the loop around this launch ends. One launch can cover the whole input."
        self.finding = Finding(Kind.ENDLESS_LOOP, message, launch.caller, hint)


def launch_from(data: dict[str, Any]) -> Launch:
    """Rebuild a child's launch, without the fields that only the grader may set."""
    launch: Launch = restore(Launch, data)
    if max(len(launch.kernel.ptx), len(launch.kernel.instrumented)) > MAX_PTX_BYTES:
        raise WireError(f"a kernel with more than {MAX_PTX_BYTES >> 20} MiB of PTX")
    if any(array.itemsize < 1 for array in (*launch.arrays, *launch.kernel.arrays)):
        raise ValueError("an item size below 1")
    return replace(launch, padding=((), 0), sample=())
