"""Says that a long run is still going, and how far its launch has got."""

from __future__ import annotations

import time
from collections.abc import Callable

from rich.console import Console

from gpulearn.emulator.launch import Launch
from gpulearn.views.terminal import plain

QUIET_SECONDS = 2.0  # a launch that takes less shows nothing
REDRAW_SECONDS, LOG_SECONDS = 0.2, 10.0


class Progress:
    """A terminal gets one line, redrawn and then erased. A log gets a line now and then."""

    def __init__(self, out: Console, clock: Callable[[], float] = time.monotonic) -> None:
        self._out, self._clock = out, clock
        self._launch: Launch | None = None
        self._launches, self._started, self._is_drawn = 0, 0.0, False
        self._due, self._last_word = 0.0, clock()

    def __call__(self, launch: Launch, blocks_done: int) -> None:
        now = self._clock()
        if launch is not self._launch:
            self._launch, self._started, self._due = launch, now, now + QUIET_SECONDS
            self._launches += 1
            if self._launches > 1 and now - self._last_word > LOG_SECONDS * 3:
                self._last_word = now
                self._log(f"emulating {launch.kernel.name}, launch {self._launches:,}")
        if now < self._due:
            return
        self._last_word = now
        done = f"{blocks_done:,} of {launch.blocks:,} blocks done"
        words = f"emulating {launch.kernel.name}: {done}, {now - self._started:.0f} s"
        if self._out.is_terminal:
            self._due, self._is_drawn = now + REDRAW_SECONDS, True
            self._write(f"\r{plain(words).plain[: self._out.width - 1]}\x1b[K")
        else:
            self._due = now + LOG_SECONDS
            self._log(words)

    def clear(self, *launch: object) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._write("\r\x1b[K")

    def _log(self, words: str) -> None:
        self._out.print(plain(f"gpulearn: {words}", "dim"), soft_wrap=True)

    def _write(self, text: str) -> None:
        self._out.file.write(text)
        self._out.file.flush()
