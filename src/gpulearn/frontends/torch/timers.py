"""Makes `torch.utils.benchmark` warn that its times mean nothing, and run a statement once."""

from __future__ import annotations

from typing import Any

from torch.utils.benchmark import Timer

from gpulearn.device.emulated import warn_about_times


def install() -> None:
    """Replace `Timer`'s measuring methods."""
    repeat = Timer.timeit

    def timeit(timer: Any, *limits: Any, **named_limits: Any) -> Any:
        warn_about_times()
        return repeat(timer, 1)

    Timer.timeit = Timer.blocked_autorange = Timer.adaptive_autorange = timeit
