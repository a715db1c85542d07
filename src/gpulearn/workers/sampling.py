"""The grader's device during a sampled case. It holds the inputs, and the child holds none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpulearn.device.placeholders import HostSummary
from gpulearn.emulator import memory
from gpulearn.emulator.launch import MAX_EMULATED_BYTES, Launch
from gpulearn.emulator.memory import FIRST_STATIC_SLOT, Allocation, Bytes, Memory
from gpulearn.findings import Finding
from gpulearn.sanitizer.sampling import SampleReport, Store, run_sample
from gpulearn.workers.mirror import Mirror, launch_from
from gpulearn.workers.wire import WireError, restore

SAMPLE_LANES = 4096
FEWEST_BLOCKS, MOST_BLOCKS = 12, 32
LAUNCH_WORK_LIMIT = 400_000_000  # about half a second
CASE_WORK_LIMIT = 1_200_000_000  # beyond it, launches get little more than their limits checked
MAX_LAUNCHES = 100
MAX_ALLOCATIONS = 200


@dataclass(frozen=True)
class Sample:
    """One launch: its report, the slots that it was passed, and those that held intact inputs."""

    report: SampleReport
    passed: frozenset[int]
    inputs: frozenset[int]


class SamplingMirror(Mirror):
    def __init__(self, inputs: Mapping[str, Bytes]) -> None:
        super().__init__()
        self._inputs = inputs
        self.memory, self._allocations = Memory(), dict[int, Allocation]()
        self.samples: list[Sample] = []
        self.input_slots: dict[str, int] = {}
        self.touched: set[int] = set()  # the slots whose data a library has read or written
        self.stores: dict[int, list[Store]] = {}  # by slot: those whose values are still final
        self._operations = 0

    @property
    def findings(self) -> list[Finding]:
        return [finding for sample in self.samples for finding in sample.report.findings]

    def serve(self, message: dict[str, Any]) -> dict[str, Any]:
        try:
            launch = launch_from(message["launch"])
            self.note_host(restore(HostSummary, message["host"]))
            sizes = {int(slot): int(size) for slot, size in message["sizes"]}
            if (
                len(self.samples) >= MAX_LAUNCHES
                or len(sizes | self._allocations) > MAX_ALLOCATIONS
            ):
                return {"stop": "there are too many launches or arrays"}
            inputs = self._map(sizes)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise WireError(f"a garbled launch ({error})") from None
        limit = min(LAUNCH_WORK_LIMIT, max(CASE_WORK_LIMIT - self.work, 0))
        report = run_sample(launch, self.memory, inputs, sample_size(launch), limit)
        self.work += report.work
        self.samples.append(Sample(report, frozenset(sizes), inputs))
        # A block that did not run may have written to any array that the launch was passed.
        kept = {slot: stores for slot, stores in self.stores.items() if slot not in sizes}
        self.stores = kept | report.stores
        return {"stop": "a kernel has an error" if report.findings else ""}

    def note_host(self, host: HostSummary) -> None:
        """Take in the child's record of what its host code has done so far."""
        self.input_slots = {name: slot for name, slot in host.inputs if name in self._inputs}
        self.touched = set(host.touched)
        if host.operations != self._operations:
            self.stores, self._operations = {}, host.operations

    def _map(self, sizes: dict[int, int]) -> frozenset[int]:
        """Give each allocation its memory, and return the slots that hold intact inputs."""
        inputs = {slot: self._inputs[name] for name, slot in self.input_slots.items()}
        for slot, size in sizes.items():
            if not (0 < slot < FIRST_STATIC_SLOT and 0 <= size <= MAX_EMULATED_BYTES):
                raise ValueError("no such allocation")
            held = self._allocations.get(slot)
            if slot in inputs and inputs[slot].size == size:
                self._allocations[slot] = self.memory.adopt(inputs[slot], slot)
            elif held is None or not held.data.flags.writeable:  # the host has changed an input
                self._allocations[slot] = self.memory.adopt(memory.blank(size + 1)[:size], slot)
        return frozenset(slot for slot in sizes if not self._allocations[slot].data.flags.writeable)


def sample_size(launch: Launch) -> int:
    return min(max(SAMPLE_LANES // max(launch.block_lanes, 1), FEWEST_BLOCKS), MOST_BLOCKS)
