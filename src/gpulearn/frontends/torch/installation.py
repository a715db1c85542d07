"""Switching the emulated device on, and paying its first-use costs ahead of a fork."""

from __future__ import annotations

import functools
import importlib
import threading

from gpulearn.frontends.torch import (
    autocast,
    backward,
    calls,
    code_paths,
    composites,
    graphs,
    interchange,
    legacy,
    ordering,
    randomness,
    replicas,
    runtime,
    storages,
    streams,
    tools,
)
from gpulearn.frontends.torch.calls import CallMode
from gpulearn.frontends.torch.operations import OperationMode

# What optimisers, checkpointing and backward import when they are first used.
LAZY_MODULES = ["torch._dynamo", "torch.fx.experimental.symbolic_shapes"]


@functools.cache
def install() -> None:
    """Give PyTorch the emulated device, for good, in this thread and in those started later."""
    runtime.install()
    streams.install()
    ordering.install()
    graphs.install()
    randomness.install()
    storages.install()
    interchange.install()
    legacy.install()
    calls.install()
    backward.install()
    autocast.install()
    code_paths.install()
    composites.install()
    replicas.install()
    tools.install()
    autocast.watch_this_thread()
    CallMode().__enter__()
    OperationMode().__enter__()
    _extend_to_new_threads()


def warm_up() -> None:
    """Import what PyTorch would import on first use. No operator runs and no thread starts."""
    install()
    for name in LAZY_MODULES:
        importlib.import_module(name)


def _extend_to_new_threads() -> None:
    """PyTorch keeps its modes for each thread, and `threading` has no hook that wraps a thread."""
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def bootstrap_with_device(thread: threading.Thread) -> None:
        autocast.watch_this_thread()
        with CallMode(), OperationMode():
            bootstrap(thread)

    threading.Thread._bootstrap_inner = bootstrap_with_device  # type: ignore[attr-defined]
