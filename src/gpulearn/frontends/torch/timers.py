"""`torch.utils.benchmark`: it warns, and repeats a statement no more than it must."""

from __future__ import annotations

from typing import Any

from torch.utils.benchmark import Timer

from gpulearn.device.emulated import warn_about_times


def install() -> None:
    repeat = Timer.timeit

    def timeit(timer: Any, *limits: Any, **named_limits: Any) -> Any:
        warn_about_times()
        return repeat(timer, 1)

    Timer.timeit = Timer.blocked_autorange = Timer.adaptive_autorange = timeit
