"""Autotunes without a clock: checks every configuration that fits, and uses the first."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from gpulearn.device.emulated import current_device
from gpulearn.device.streams import can_try
from gpulearn.findings import Kind
from gpulearn.frontends.triton.configurations import ConfigurationCheck
from gpulearn.frontends.triton.launches import with_host_tensors

_may_reuse = contextvars.ContextVar("may_reuse", default=False)

MAX_SIGNATURES = 16  # that are checked for one key, since a size may change at every call
MAX_COMPILE_SECONDS = 150  # of CPU time for one kernel's trials, well inside the limit in grading
_QUANTILES = 3


@contextlib.contextmanager
def reusing_builds() -> Iterator[None]:
    """Let trial launches reuse an earlier build that assumed less about its arguments.

    Triton compiles again when a size becomes 1 or a multiple of 16. The earlier build computes the
    same results, and compiling each configuration for each case would take most of a grade's time.
    """
    token = _may_reuse.set(True)
    try:
        yield
    finally:
        _may_reuse.reset(token)


def _covers(built: tuple[Any, ...], needed: tuple[Any, ...]) -> bool:
    """Return whether code for one type and assumption is valid for an argument that has another."""
    if built == needed:
        return True
    is_general = built[0] != "constexpr" and built[1] == ""
    return is_general and (built[0] == needed[0] or (built[0], needed) == ("i32", ("constexpr", 1)))


def _remembering(bind: Callable[..., Any]) -> Callable[..., Any]:
    builds: dict[str, list[Sequence[Any]]] = {}

    def binder(*arguments: Any, **keywords: Any) -> Any:
        bound, needed, options = bind(*arguments, **keywords)
        if not _may_reuse.get():
            return bound, needed, options
        known = builds.setdefault(str(options), [])
        built = next((build for build in known if all(map(_covers, build, needed))), None)
        if built is None:
            known.append(built := needed)
        return bound, list(built), options

    return binder


def install_build_reuse() -> None:
    """Make Triton's argument binder honor `reusing_builds`."""
    create = jit.create_function_from_signature
    jit.create_function_from_signature = lambda *arguments: _remembering(create(*arguments))


@dataclass
class _Tuning:
    """What is known of one value of a tuner's key. `allowance` is the work left for trials."""

    allowance: int
    candidates: list[Any] = field(default_factory=list)
    signatures: set[object] = field(default_factory=set)


@dataclass
class _Call:
    """One call of an autotuned kernel. `fitting` counts the configurations that may fit."""

    tuner: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    tuning: _Tuning
    check: ConfigurationCheck | None
    fitting: int = 0

    def consider(self, config: Any, *, is_timed: bool) -> bool:
        """Check a configuration if there is work left, and return whether it is the one to use."""
        options, check = self.options | config.all_kwargs(), self.check
        try:
            has_time = _compile_seconds.setdefault(self.tuner, 0) < MAX_COMPILE_SECONDS
            if check and check.allowance > 0 and has_time and not check.is_stopped:
                check.try_configuration(
                    config,
                    lambda: self._launch(options),
                    is_timed=is_timed,
                    is_chosen=not self.fitting,
                )
            elif is_timed and not self.fitting:
                if config.pre_hook:  # it may set what compiling needs, such as a block shape
                    config.pre_hook(self.tuner.nargs | options)
                self.tuner.fn.run(*self.arguments, **options | {"warmup": True})._init_handles()
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return False
        except Exception as error:
            # Another GPU may have what this configuration needs, such as clusters.
            finding = getattr(error, "finding", None)
            if not (self.fitting and finding and finding.kind == Kind.UNSUPPORTED):
                raise
        self.fitting += 1
        return self.fitting == 1

    def _launch(self, options: dict[str, Any]) -> None:
        """Compile and launch the kernel, and count the time that compiling takes."""
        start = sum(os.times()[:4])
        # The first that fits is launched afterward, and shares its build with that launch.
        with reusing_builds() if self.fitting else contextlib.nullcontext():
            try:
                self.tuner.fn.run(*self.arguments, **options | {"warmup": True})
            finally:
                _compile_seconds[self.tuner] += sum(os.times()[:4]) - start
            self.tuner.fn.run(*self.arguments, **options)


_compile_seconds: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
_tunings: weakref.WeakKeyDictionary[Any, dict[object, _Tuning]] = weakref.WeakKeyDictionary()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield getattr(value, "base", value)  # a descriptor or a reinterpreted tensor


def _signature(value: Any) -> object:
    """Return what may steer a kernel's indices: sizes and flags, and no data."""
    if hasattr(value, "data_ptr") and hasattr(value, "stride"):
        return tuple(value.shape), value.stride()
    return value if isinstance(value, int | str | None) else None


def _begin(tuner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[_Call, bool]:
    """Return the state of a call, and whether the tuner has its key in the cache."""
    device, named = current_device(), dict(zip(tuner.arg_names, arguments, strict=False)) | options
    given = {name: value for name, value in named.items() if name in tuner.arg_names}
    key = (
        *(given[name] for name in tuner.keys if name in given),
        *(str(value.dtype) for value in given.values() if hasattr(value, "dtype")),
    )
    tunings, is_cached = _tunings.setdefault(tuner, {}), key in tuner.cache
    if not is_cached or key not in tunings:
        tunings[key] = _Tuning(device.work_limit)
    tuning, check, leaves = tunings[key], None, list(_leaves(tuple(given.values())))
    signature = tuple(map(_signature, leaves))
    is_new = signature not in tuning.signatures and len(tuning.signatures) < MAX_SIGNATURES
    if is_new and not options.get("warmup") and (len(tuning.candidates) > 1 or not is_cached):
        tensors = (value for value in leaves if getattr(value, "is_cuda", False))
        allocations = list(filter(None, (device.memory.find(t.data_ptr()) for t in tensors)))
        if can_try(allocations):
            tuning.signatures.add(signature)
            check = ConfigurationCheck(tuner, named, allocations, tuning.allowance)
    return _Call(tuner, arguments, options, tuning, check), is_cached


def _rank(tuner: Any, *arguments: Any, config: Any, **options: Any) -> list[float]:
    """Stand in for timing one configuration."""
    if conflicts := options.keys() & config.kwargs.keys():
        raise ValueError(
            f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them."
        )
    call: _Call = tuner._gpulearn_call
    fitting = call.fitting
    is_chosen = call.consider(config, is_timed=True)
    if call.fitting > fitting:
        call.tuning.candidates.append(config)
    return [0.0 if is_chosen else math.inf] * _QUANTILES


def _uncounted(hook: Callable[..., Any]) -> Callable[..., None]:
    """Keep the autotuner's own resets out of the budgets, since later calls make none."""

    def call(*arguments: Any, **options: Any) -> None:
        device = current_device()
        with device.redirected(device.launch):
            hook(*arguments, **options)

    return call


def _finish(call: _Call, check: ConfigurationCheck) -> None:
    check.conclude()
    call.tuning.allowance = check.allowance
    if check.checked < call.fitting and not check.is_stopped:
        warnings.warn(
            f"The emulator checked {check.checked} of the {call.fitting} autotune configurations "
            f"of {call.tuner.base_fn.__name__}. With a smaller input it can check more.",
            stacklevel=5,
        )


def install() -> None:
    """Replace the autotuner's timing with checks."""
    tune_and_launch = Autotuner.run

    def run(tuner: Any, *arguments: Any, **options: Any) -> Any:
        if len(tuner.configs) < 2:
            return tune_and_launch(tuner, *arguments, **options)
        call, is_cached = _begin(tuner, arguments, options)
        # A GPU may have cached any of the candidates, and this call has other sizes.
        for config in call.tuning.candidates if is_cached and call.check else ():
            call.consider(config, is_timed=False)
        tuner._gpulearn_call, hook = call, tuner.pre_hook
        tuner.pre_hook = _uncounted(hook)
        try:
            compiled = tune_and_launch(tuner, *arguments, **options)
        finally:
            tuner._gpulearn_call, tuner.pre_hook = None, hook
        if call.check:
            _finish(call, call.check)
        return compiled

    Autotuner.run, Autotuner._bench = with_host_tensors(run), _rank
    # Results on disk would let a second run skip the checks.
    Autotuner.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()
