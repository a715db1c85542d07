"""There are no times to compare, so autotuning takes the first configuration that fits the card."""

from __future__ import annotations

import math
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

_QUANTILES = 3


def _rank(tuner: Any, *arguments: Any, config: Any, **options: Any) -> list[float]:
    if conflicts := options.keys() & config.kwargs.keys():
        raise ValueError(
            f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them."
        )
    if getattr(tuner, "_settled_for", None) is tuner.nargs:  # a new dict for each call
        return [math.inf] * _QUANTILES
    options |= config.all_kwargs()
    if config.pre_hook:  # it may set what compiling needs, such as a descriptor's block shape
        config.pre_hook(tuner.nargs | options)
    try:
        tuner.fn.run(*arguments, **options | {"warmup": True})._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
        return [math.inf] * _QUANTILES
    tuner._settled_for = tuner.nargs
    return [0.0] * _QUANTILES


def install() -> None:
    Autotuner._bench = _rank
