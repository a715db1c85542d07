"""The whole of a check: the grade from the emulator, and then the card's part if there is a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from gpulearn.course.answers import saved_answer
from gpulearn.course.case_files import save_case
from gpulearn.course.recording import Recorder
from gpulearn.course.workspace import Workspace
from gpulearn.frontends.hardware import Card
from gpulearn.frontends.holders.account import is_device_shortage
from gpulearn.grading.cases import numbered_case
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict
from gpulearn.timing.bench import BenchError, bench
from gpulearn.timing.peaks import peak_of
from gpulearn.timing.several_cards import repeat_on_cards
from gpulearn.views.peaks import peak_sentence
from gpulearn.views.ranks import repeat_sentence
from gpulearn.views.terminal import plain, wrapped
from gpulearn.views.timings import timing_text
from gpulearn.views.verdicts import verdict_text
from gpulearn.workers.code import Code


def check_answer(
    folder: ExerciseFolder,
    code: Code,
    card: Card | None,
    out: Console,
    record: Recorder | None = None,
    remarks: Sequence[str] = (),
    rerun: str = "",
) -> tuple[Verdict, dict[str, Any] | None]:
    """Prints as it goes. Returns the verdict, and the GPU's part as JSON if it had one."""
    verdict = replace(grade(folder, code), remarks=tuple(remarks))
    out.print(verdict_text(verdict, out.width, rerun), soft_wrap=True)
    if record and (warning := record(verdict)):  # before the timing, which may be interrupted
        out.print(plain("\n") + wrapped(plain(warning, "yellow"), out.width), soft_wrap=True)
    if card and (obstacle := card.obstacle(folder.language, folder.needs)):
        if not (verdict.passed and folder.spec.benchmark):
            return verdict, None
        sentence = f"Your grade stands, but your card cannot time this exercise: {obstacle}."
        out.print(plain("\n") + wrapped(plain(sentence), out.width), soft_wrap=True)
        return verdict, {"error": obstacle}
    gpu: dict[str, Any] = {}
    try:
        if card and _may_meet_the_real_cap(folder, verdict):
            peak = peak_of(folder, code, capped=True, emulated=False)
            gpu |= {"out_of_memory": peak is None, "peak_memory_bytes": peak}
            cap = folder.spec.memory_cap or 0
            sentence = peak_sentence(card.name, cap, peak, passed=verdict.passed)
            out.print(plain("\n") + wrapped(plain(sentence), out.width), soft_wrap=True)
        if card and verdict.passed and folder.spec.benchmark:
            out.print(plain(f"\nRunning it at full size on the {card.name} …\n", "dim"))
            timing = bench(folder, card, code)
            out.print(timing_text(timing), soft_wrap=True)
            gpu |= asdict(timing)
        if card and verdict.passed and folder.spec.ranks:
            repeat = repeat_on_cards(folder, code, verdict)
            out.print(plain("\n") + wrapped(plain(repeat_sentence(repeat)), out.width))
            gpu["nccl"] = asdict(repeat)
    except BenchError as error:
        out.print(plain(f"Your grade stands, but the GPU run failed: {error}"))
        gpu["error"] = str(error)
    return verdict, gpu or None


def check_case(
    folder: ExerciseFolder, code: Code, number: int, out: Console, remarks: Sequence[str] = ()
) -> tuple[Verdict, Path | None]:
    """Run one public case, and save it in a file. Nothing is recorded or timed."""
    case = numbered_case(folder, number)
    verdict = replace(grade(folder, code, only=case), remarks=tuple(remarks), only_case=number)
    out.print(verdict_text(verdict, out.width), soft_wrap=True)
    saved = save_case(folder, case)
    out.print(plain("\n") + wrapped(plain(saved.sentence), out.width), soft_wrap=True)
    for line in saved.loading:
        out.print(plain(f"  {line}"), soft_wrap=True)
    return verdict, saved.path


def _may_meet_the_real_cap(folder: ExerciseFolder, verdict: Verdict) -> bool:
    errors = [finding for finding in verdict.findings if finding.severity == "error"]
    only_ran_out = bool(errors) and all(map(is_device_shortage, errors))
    return bool(folder.spec.memory_cap) and (verdict.passed or only_ran_out)


def answer_to_time(folder: ExerciseFolder, workspace: Workspace | None) -> tuple[Code, str]:
    """The learner's answer if it may go to a GPU, or else why it may not."""
    if workspace is None or not workspace.is_edited(folder):
        return (), ""
    code = saved_answer(workspace.answer(folder), folder).code
    verdict = grade(folder, code)
    if verdict.right and verdict.safe:
        return code, ""
    return (), f"Your answer is not timed until it is right and safe: gpulearn check {folder.id}"
