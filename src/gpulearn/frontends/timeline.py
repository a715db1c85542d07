"""Device memory through a run, and the lines of the user's code that asked for it."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass
from typing import Any

from gpulearn.findings import Location
from gpulearn.frontends import sources
from gpulearn.frontends.device import TOTAL_MEMORY, Device

MOST_MOMENTS = 512
MOST_LINES = 200
ELSEWHERE = Location("", 0)  # no line of the user's, or one line too many


@dataclass(frozen=True)
class Moment:
    """The bytes held after `event` allocations and frees, for each of the timeline's lines."""

    event: int
    held: tuple[int, ...]

    @property
    def total(self) -> int:
        return sum(self.held)


@dataclass(frozen=True)
class Refusal:
    """An allocation for which there was no room."""

    moment: Moment
    size: int
    line: Location


@dataclass(frozen=True)
class Timeline:
    """Each of `moments` is the fullest of `stride` events in a row, so the peak is among them.

    `refusal` is the last one.
    """

    lines: tuple[Location, ...] = ()
    moments: tuple[Moment, ...] = ()
    stride: int = 1
    events: int = 0
    limit: int = TOTAL_MEMORY
    refusal: Refusal | None = None

    @property
    def peak(self) -> Moment:
        return max(self.moments, key=lambda moment: moment.total, default=Moment(0, ()))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Timeline:
        def moment(it: dict[str, Any]) -> Moment:
            return Moment(int(it["event"]), tuple(map(int, it["held"])))

        no = data["refusal"]
        return cls(
            tuple(map(Location.from_json, data["lines"])),
            tuple(map(moment, data["moments"])),
            int(data["stride"]),
            int(data["events"]),
            int(data["limit"]),
            no and Refusal(moment(no["moment"]), int(no["size"]), Location.from_json(no["line"])),
        )


class Recorder:
    """Listens to a device from now until `finish`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lines, self._held = [ELSEWHERE], [device.bytes_in_use]
        self._numbers: dict[tuple[str, int], int] = {}
        self._live: dict[tuple[object, int], int] = {}  # the line, by owner and size
        self._moments: list[Moment] = []
        self._events, self._stride, self._fullest = 0, 1, 0
        self._refusal: Refusal | None = None
        self._limit = TOTAL_MEMORY
        device.memory_listeners.append(self._on_change)
        device.refusal_listeners.append(self._on_refusal)

    def _line_now(self) -> int:
        frame = next(sources.user_frames(), None)
        if frame is None:
            return 0
        key = (frame.f_code.co_filename, frame.f_lineno or 0)
        if key not in self._numbers and len(self._lines) < MOST_LINES:
            self._numbers[key] = len(self._lines)
            self._lines.append(sources.location(*key))
            self._held.append(0)
        return self._numbers.get(key, 0)

    def _on_change(self, change: int, owner: object) -> None:
        if change > 0:
            line = self._live[owner, change] = self._line_now()
        else:
            line = self._live.pop((owner, -change), 0)
        self._held[line] += change
        self._note()

    def _on_refusal(self, size: int) -> None:
        line = self._lines[self._line_now()]
        self._refusal, self._limit = Refusal(self._now(), size, line), _limit_now()

    def _note(self) -> None:
        starts, total = self._events % self._stride == 0, self._device.bytes_in_use
        self._events += 1
        if starts and len(self._moments) == MOST_MOMENTS:
            pairs = zip(self._moments[::2], self._moments[1::2], strict=True)
            self._moments = [max(pair, key=lambda moment: moment.total) for pair in pairs]
            self._stride *= 2
        if starts:
            self._moments.append(self._now())
        elif total > self._fullest:
            self._moments[-1] = self._now()
        else:
            return
        self._fullest = total

    def _now(self) -> Moment:
        return Moment(self._events, tuple(self._held))

    def finish(self) -> Timeline:
        self._device.memory_listeners.remove(self._on_change)
        self._device.refusal_listeners.remove(self._on_refusal)
        return Timeline(
            tuple(self._lines),
            tuple(self._moments),
            self._stride,
            self._events,
            self._limit if self._refusal else _limit_now(),
            self._refusal,
        )


def _limit_now() -> int:
    """PyTorch's cap, if it has one. Asking must not import it."""
    books = sys.modules.get("gpulearn.frontends.torch.allocator")
    return books.ALLOCATOR.cap if books else TOTAL_MEMORY
