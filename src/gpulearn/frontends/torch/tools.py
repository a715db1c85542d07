"""The profiler and `torch.compile`, which would look below the emulated device for a real one."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from gpulearn.frontends.device import warn_about_times


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)


def hidden_from_profiler() -> contextlib.AbstractContextManager[None]:
    """A dispatch mode calls each operator a second time, and a profile should count it once."""
    return _unrecorded() if torch.autograd._profiler_enabled() else contextlib.nullcontext()


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    warnings.warn(
        "torch.compile does nothing on the emulator: the code runs as it is.", stacklevel=2
    )
    return model


def install() -> None:
    configure = torch.autograd.profiler.profile.__init__

    def configure_for_host(profile: Any, *args: Any, **options: Any) -> None:
        if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
            warn_about_times()
            options.update(use_device=None, use_cpu=True)
        configure(profile, *args, **options)

    torch.autograd.profiler.profile.__init__ = configure_for_host
    torch.compile = _compile
