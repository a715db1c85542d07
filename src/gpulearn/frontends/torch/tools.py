"""Adapts the profiler, `opcheck` and `torch.compile`, which would look for a real GPU."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter

from gpulearn.device.emulated import warn_about_times
from gpulearn.diagnostics.exceptions import unsupported
from gpulearn.frontends.torch.placement import is_on_device

_UNTRACED = ("test_schema", "test_autograd_registration")


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)


def hidden_from_profiler() -> contextlib.AbstractContextManager[None]:
    """Hide the block from the profiler.

    A dispatch mode calls each operator a second time, and a profile should count it once.
    """
    return _unrecorded() if torch.autograd._profiler_enabled() else contextlib.nullcontext()


def _compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, **options)
    warnings.warn(
        "torch.compile does nothing on the emulator: the code runs as it is.", stacklevel=2
    )
    return model


def _check_operators_without_tracing() -> None:
    check = torch.library.opcheck

    def opcheck(*args: Any, test_utils: Any = _UNTRACED, **options: Any) -> dict[str, str]:
        warnings.warn("opcheck leaves out its tracing tests on the emulator.", stacklevel=2)
        wanted = [test for test in _UNTRACED if test in test_utils]
        return check(*args, test_utils=wanted, **options)

    torch.library.opcheck = opcheck


def _refuse_tracing() -> None:
    """Refuse to trace device tensors.

    A fake tensor names the GPU in C++, where autograd would end the process for lack of one.
    """
    convert = FakeTensorConverter.from_real_tensor

    def from_real_tensor(converter: Any, fake_mode: Any, t: Any, *args: Any, **options: Any) -> Any:
        if is_on_device(t):
            raise unsupported("tracing with device tensors, as torch.export and make_fx do")
        return convert(converter, fake_mode, t, *args, **options)

    FakeTensorConverter.from_real_tensor = from_real_tensor


def _tidy_profiles() -> None:
    """Hide the dispatch mode from profiles, and silence the profiler's log about the missing
    driver.
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # above the level of every message
    is_hidden = torch.autograd.profiler._filter_name
    torch.autograd.profiler._filter_name = lambda name: (
        name == "PythonDispatchMode" or is_hidden(name)
    )


def install() -> None:
    """Make the profiler record the host alone, and `torch.compile` return its argument."""
    _tidy_profiles()
    _check_operators_without_tracing()
    _refuse_tracing()
    configure = torch.autograd.profiler.profile.__init__

    def configure_for_host(profile: Any, *args: Any, **options: Any) -> None:
        if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
            warn_about_times()
            options.update(use_device=None, use_cpu=True)
        configure(profile, *args, **options)

    torch.autograd.profiler.profile.__init__ = configure_for_host
    torch.compile = _compile
