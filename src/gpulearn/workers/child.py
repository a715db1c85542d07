"""The process that runs a learner's code. It holds no expected value, and sends only data."""

from __future__ import annotations

import dataclasses
import faulthandler
import os
import pkgutil
import resource
import signal
import socket
import sys
import warnings
import weakref
from typing import Any

import numpy as np

from gpulearn.device import placeholders
from gpulearn.device.emulated import current_device
from gpulearn.diagnostics import compilers
from gpulearn.diagnostics.exceptions import explain, without_colours
from gpulearn.emulator.launch import Launch
from gpulearn.emulator.memory import Allocation
from gpulearn.findings import Finding, KernelError
from gpulearn.sanitizer.trial_launch import Effects
from gpulearn.workers import host_counts, wire

MAX_DATA_BYTES = 8 << 30
SYNC_ALL_BELOW = 32 << 20


class LearnerError(Exception):
    """Raised by a task, from the exception in the learner's code, to say that it is not ours."""


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._synced: weakref.WeakKeyDictionary[Allocation, bytes] = weakref.WeakKeyDictionary()

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            os._exit(0)  # the grader has gone
        return data

    def send(self, **message: Any) -> None:
        sys.stdout.flush()
        self._socket.sendall(wire.encode(message))

    def receive(self) -> dict[str, Any]:
        return wire.decode(self._read)

    def _changes(self, launch: Launch) -> tuple[dict[int, Allocation], list[tuple[int, bytes]]]:
        """Return the allocations that a launch may use, and those that the host has changed."""
        allocations = {it.slot: it for it in current_device().memory.allocations()}
        if sum(it.data.size for it in allocations.values()) > SYNC_ALL_BELOW:
            allocations = _passed_to(launch)
        uploads = []
        for slot, allocation in allocations.items():
            if self._synced.get(allocation) != (data := allocation.data.tobytes()):
                uploads.append((slot, data))
        return allocations, uploads

    def trial(self, launch: Launch, checked: bool) -> Effects:
        """Have the grader try a kernel. It keeps neither the uploads nor the results."""
        uploads = self._changes(launch)[1]
        self.send(launch=dataclasses.asdict(launch), uploads=uploads, trial=checked)
        return Effects.from_message(self.receive())

    def launch(self, launch: Launch) -> Effects | None:
        """Have the grader's emulator run a kernel, after sending it what the host has changed."""
        if placeholders.is_active():
            self._launch_sample(launch)
            return None
        allocations, uploads = self._changes(launch)
        self._synced.update((allocations[slot], data) for slot, data in uploads)
        self.send(launch=dataclasses.asdict(launch), uploads=uploads)
        reply = self.receive()
        for slot, data in reply["written"]:
            allocations[slot].data[:] = np.frombuffer(data, np.uint8)
            self._synced[allocations[slot]] = data
        print(reply["printed"], end="")
        if reply["stopped"]:
            raise KernelError(Finding.from_json(reply["stopped"]))
        return Effects.from_message(reply["effects"])

    def _launch_sample(self, launch: Launch) -> None:
        """Send no data, and get none back: the grader has its own copy of the inputs."""
        record = placeholders.record()
        if record.has_fetched_garbage:
            raise placeholders.CannotFollow("the host code reads a kernel's partial results")
        sizes = [(slot, allocation.data.size) for slot, allocation in _passed_to(launch).items()]
        host = dataclasses.asdict(record.summary())
        self.send(launch=dataclasses.asdict(launch), sizes=sizes, host=host)
        record.has_launched = True
        if reason := self.receive()["stop"]:
            raise placeholders.CannotFollow(reason)


def _passed_to(launch: Launch) -> dict[int, Allocation]:
    """Return, by slot, the allocations that the arguments point into, in structures too."""
    found = filter(None, map(current_device().memory.find, launch.addresses))
    return {allocation.slot: allocation for allocation in found}


def _format_warning(message: object, category: type, *where: object, **more: object) -> str:
    """Without the library's path and colours, which say nothing to a learner."""
    return f"{category.__name__}: {without_colours(str(message))}\n"


def _confine(output: int, folder: str, emulated: bool, stack: int) -> None:
    os.setsid()
    os.chdir(folder)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if emulated:  # a real driver maps far more than it uses
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = MAX_DATA_BYTES if hard == resource.RLIM_INFINITY else min(hard, MAX_DATA_BYTES)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    warnings.formatwarning = _format_warning
    # On a crash, or when the grader asks, write down which line was running.
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGUSR1, stack)


def serve(descriptor: int, output: int, folder: str, emulated: bool, stack: int) -> None:
    """Run tasks, each named as `module:function`, until the grader closes the channel."""
    _confine(output, folder, emulated, stack)
    channel = _Channel(descriptor)
    if emulated:
        current_device().launch, current_device().trial = channel.launch, channel.trial
    pid = os.getpid()

    def announce(**message: Any) -> None:
        if os.getpid() == pid:
            channel.send(**message)

    compilers.listeners.append(lambda is_compiling: announce(compiling=is_compiling))
    host_counts.listeners.append(lambda entry: announce(tally=entry))
    while True:
        request = channel.receive()
        reply: dict[str, Any]
        try:
            reply = {"result": pkgutil.resolve_name(request["task"])(**request["arguments"])}
        except LearnerError as error:
            cause = error.__cause__ or error
            unfinished = type(cause) is NotImplementedError and not cause.args
            reply = {"raised": explain(cause).to_json(), "unfinished": unfinished}
        except Exception as error:
            reply = {"fault": f"{type(error).__name__}: {error}"}
        if os.getpid() != pid:  # the answer forked, and this is the copy
            os._exit(0)
        channel.send(**reply)
