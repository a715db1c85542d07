"""What a notebook calls: `setup`, `check`, `emulate` and `timings`."""

from __future__ import annotations

import datetime
import os
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.traffic import accumulate
from gpulearn.course import catalogue
from gpulearn.course.checking import check_answer
from gpulearn.findings import Finding, UsageError, distinct
from gpulearn.frontends import installation, sources
from gpulearn.frontends.device import current_device
from gpulearn.frontends.hardware import Card, chosen_card
from gpulearn.grading import tasks
from gpulearn.grading.answers import read_cells
from gpulearn.grading.cells import Cell, select
from gpulearn.grading.verdict import Verdict
from gpulearn.timing import record
from gpulearn.timing.clock import Calls, wall_times
from gpulearn.views.findings import findings_text
from gpulearn.views.terminal import WIDTH, console, plain
from gpulearn.views.timings import lesson_timing_text
from gpulearn.workers.forks import IN_WORKER
from gpulearn.workers.worker import AnswerError, Worker

DEMONSTRATION_WORK = 3_000_000_000  # so that a lesson's endless loop is named within seconds
_device: list[Card | None] = []  # the choice, once it is made


class _Printed:
    """Its text has been printed, so a notebook need not show it again as the value of a cell."""

    def _ipython_display_(self) -> None: ...


class PrintedVerdict(Verdict, _Printed): ...


def _show(*paragraphs: Text) -> None:
    if paragraphs:
        console(notebook=True).print(Text("\n\n").join(paragraphs), soft_wrap=True)


def _show_findings(report: LaunchReport) -> None:
    _show(*findings_text([it for it in report.findings if it is not report.stopped], WIDTH))


def setup(language: str | None = None) -> None:
    """Choose the GPU or the emulator for this process, for good, and say which.

    Name the `language`, such as "triton", to get the emulator if the card is too old for it.
    """
    if IN_WORKER in os.environ:  # an answer that is being graded has its device already
        return
    if not _device:
        card = chosen_card()
        _device.append(card if card and card.runs(language) else None)
        # Lessons use tiny grids on purpose.
        warnings.filterwarnings("ignore", message=".*Grid size .* GPU under-utilization")
        if _device[0] is None:
            installation.install()
            current_device().listeners.append(_show_findings)
    if card := _device[0]:
        print(f"Kernels run on your {card.name}.")
    else:
        print("Kernels run on the emulator, which checks every access that they make.")


def _card() -> Card | None:
    return _device[0] if _device else chosen_card()


def _cells() -> list[Cell]:
    """Every cell run so far. A plain script counts as one cell."""
    if history := sources.notebook_history():
        return history
    frames = list(sources.user_frames())
    if not frames or not (path := Path(frames[0].f_code.co_filename)).is_file():
        raise UsageError("This needs the text of your code: call it from a notebook or a script.")
    return read_cells(path)


def check(exercise: str) -> Verdict:
    """Grade what this notebook defines. The answer runs in another process, from its source."""
    folder = catalogue.exercise(exercise)
    if IN_WORKER in os.environ:
        return Verdict(folder.id, "not-attempted", note="An answer cannot check itself.")
    code = select(_cells(), folder.spec.entry)
    verdict, _ = check_answer(folder, code, _card(), console(notebook=True))
    return PrintedVerdict(**vars(verdict))


@dataclass(frozen=True)
class Picture:
    png: bytes

    def _repr_png_(self) -> bytes:
        return self.png

    def __repr__(self) -> str:
        return "<picture of a launch>"


@dataclass(frozen=True)
class Run(_Printed):
    launches: list[LaunchReport]
    findings: list[Finding]

    @property
    def counters(self) -> Counter[str]:
        total = Counter[str]()
        for report in self.launches:
            accumulate(total, report.counters)
        return total

    def picture(self, launch: int = -1) -> Picture:
        """Which thread touched which element."""
        from gpulearn.views.pictures import threads_picture  # Matplotlib is slow to import

        if not self.launches:
            raise UsageError("No kernel was launched, so there is nothing to draw.")
        return Picture(threads_picture(self.launches[launch]))


def emulate(function: Callable[[], Any], language: str = "numba") -> Run:
    """Call a function of no arguments on the emulator, in another process, even if there is a GPU.

    So a faulty kernel is safe to try, and every reader sees the same findings and pictures.
    """
    code = select(_cells(), name := getattr(function, "__name__", ""))
    if not code:
        raise UsageError("`emulate` takes a function that a cell defines with `def`.")
    failures = []
    with Worker(language, code) as worker:
        worker.mirror.begin(DEMONSTRATION_WORK, trace=True)
        try:
            tasks.load_in(worker, code, name)
            worker.call(tasks.call_plainly)
        except AnswerError as error:
            failures.append(error.finding)
        reports, output = worker.mirror.reports, worker.output.rstrip()
    findings = distinct([finding for report in reports for finding in report.findings] + failures)
    _show(*([plain(output)] if output else []), *findings_text(findings, WIDTH))
    return Run(reports, findings)


def timings(name: str, prepare: Callable[[], Calls]) -> None:
    """On a GPU, time the calls that `prepare()` returns. Otherwise show the record of `name`.

    With `GPULEARN_RECORD=FILE`, a run on a GPU is added to that record.
    """
    if card := _card():
        timing = record.LessonTiming(
            card.name, datetime.date.today().isoformat(), wall_times(prepare())
        )
        if path := os.environ.get("GPULEARN_RECORD"):
            record.add_to_record(Path(path), "lessons", {name: timing})
        _show(lesson_timing_text(timing))
    elif recorded := record.recorded_lesson(name):
        _show(lesson_timing_text(recorded))
    else:
        print(f"Times can only be measured on a GPU, and none was recorded as {name!r}.")
