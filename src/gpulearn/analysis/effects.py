"""What a launch did to global memory, and trial launches, which leave memory unchanged."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpulearn.analysis.footprint import Footprint
from gpulearn.analysis.report import LaunchReport, inspect_launch
from gpulearn.analysis.spans import Spans
from gpulearn.emulator.lanes import Mask
from gpulearn.emulator.launch import Kernel, Launch
from gpulearn.emulator.machine import execute
from gpulearn.emulator.memory import SLOT_BITS, Bytes, Memory
from gpulearn.findings import Finding, KernelError, our_fault


@dataclass(frozen=True)
class Effects:
    """The bytes that a launch read and wrote, by the address of their allocation.

    Only a trial has `results`, the new contents of each allocation that it wrote, and `errors`.
    `finished` is false if the kernel was stopped or ran out of work.
    """

    read: dict[int, Spans] = field(default_factory=dict)
    written: dict[int, Spans] = field(default_factory=dict)
    results: dict[int, Bytes] = field(default_factory=dict)
    errors: tuple[Finding, ...] = ()
    work: int = 0
    finished: bool = False

    @classmethod
    def of(cls, report: LaunchReport) -> Effects:
        read, written = _spans(report.read), _spans(report.written)
        return cls(read, written, work=report.work, finished=not report.stopped)

    def to_message(self) -> dict[str, Any]:
        return {
            "read": [(address, spans.packed) for address, spans in self.read.items()],
            "written": [(address, spans.packed) for address, spans in self.written.items()],
            "results": [(address, data.tobytes()) for address, data in self.results.items()],
            "errors": [finding.to_json() for finding in self.errors],
            "work": self.work,
            "finished": self.finished,
        }

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Effects:
        return cls(
            {address: Spans(packed) for address, packed in message["read"]},
            {address: Spans(packed) for address, packed in message["written"]},
            {address: np.frombuffer(data, np.uint8) for address, data in message["results"]},
            tuple(map(Finding.from_json, message["errors"])),
            message["work"],
            message["finished"],
        )


def base_address(address: int) -> int:
    """Return the address of the allocation that an address belongs to."""
    return (address >> SLOT_BITS << SLOT_BITS) + (1 << (SLOT_BITS - 1))


@functools.lru_cache(maxsize=64)
def has_atomics(kernel: Kernel) -> bool:
    """Whether a kernel has atomic instructions that may reach global memory."""
    return bool(re.search(r"\b(?:atom|red)\.(?![\w.]*shared)", kernel.ptx))


def run_trial(launch: Launch, memory: Memory, work_limit: int, *, checked: bool) -> Effects:
    """Run a launch, with or without the sanitizer, and then undo it."""
    if checked:
        report = inspect_launch(launch, memory, work_limit=work_limit)
        read, written, before = report.read, report.written, report.before
        findings, work, finished = report.findings, report.work, not report.stopped
    else:
        footprint, findings, work = Footprint(), [], work_limit
        try:
            work = execute(launch, memory, [footprint], work_limit)
        except KernelError as error:
            findings.append(error.finding)
        except Exception as error:
            findings.append(our_fault(error, f"while emulating {launch.kernel.name}"))
        read, written, finished = footprint.bytes_read(), footprint.bytes_written(), not findings
        before = {region.address: data for region, data in footprint.before.items()}
    results = {}
    for address, data in before.items():
        if allocation := memory.find(address):
            results[address] = allocation.data.copy()
            allocation.data[:] = data
    errors = tuple(finding for finding in findings if finding.severity == "error")
    return Effects(_spans(read), _spans(written), results, errors, work, finished)


def _spans(masks: dict[int, Mask]) -> dict[int, Spans]:
    return {address: Spans.of_mask(mask) for address, mask in masks.items()}
