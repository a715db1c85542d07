"""There are no times to compare, so autotuning takes the first configuration that fits the card."""

from __future__ import annotations

import math
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError


def _rank(tuner: Any, *arguments: Any, config: Any, **options: Any) -> list[float]:
    if getattr(tuner, "_settled_for", None) is tuner.nargs:  # a new dict for each call
        return [math.inf]
    try:
        tuner.fn.run(*arguments, **options | config.all_kwargs() | {"warmup": True})._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
        return [math.inf]
    tuner._settled_for = tuner.nargs
    return [0.0]


def install() -> None:
    Autotuner._bench = _rank
