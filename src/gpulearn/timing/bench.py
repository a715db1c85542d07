"""Runs a graded answer on real GPUs: for its time, for its peak memory, or on NCCL."""

from __future__ import annotations

import datetime
import gc
import importlib
import importlib.metadata
from dataclasses import dataclass
from pathlib import Path

from gpulearn.device.detection import Card, count_cards
from gpulearn.findings import Kind
from gpulearn.grading import tasks
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.rank_trial import RankTrial, ranks_in
from gpulearn.grading.verdict import Verdict
from gpulearn.timing import task
from gpulearn.timing.record import Timing
from gpulearn.workers.code import Code
from gpulearn.workers.forks import WorkerFaultError
from gpulearn.workers.worker import AnswerError, Worker

# Times an exercise's reference, the library and a learner's answer, in one run on one GPU.

CPU_SECONDS = 600  # the float64 reference runs on every core, and autotuning compiles many kernels


class BenchError(Exception):
    """The card could not run the exercise. It says nothing about a grade."""


def bench(folder: ExerciseFolder, card: Card, answer: Code = ()) -> Timing:
    """Pass only an answer that the emulator has found safe: an unsafe one can hang the card."""
    if obstacle := card.obstacle(folder.language, folder.needs):
        raise BenchError(obstacle)
    if (benchmark := folder.spec.benchmark) is None:
        raise BenchError("this exercise has nothing to time")
    codes = {"reference": own_code(folder, "solution")}
    codes |= {} if benchmark.library else {"library": own_code(folder, "stub")}
    codes |= {"answer": answer} if answer else {}
    try:
        with Worker(folder.language, answer, emulated=False, seconds=CPU_SECONDS) as worker:
            for name, code in codes.items():
                tasks.load_in(worker, code, folder.spec.entry, name)
            reply = worker.call(task.measure, path=str(folder.path), names=list(codes))
    except (AnswerError, WorkerFaultError) as error:
        raise BenchError(f"{error} (`gpulearn doctor` checks the installation)") from None
    times, wrong = reply["times"], reply["wrong"]
    for name in wrong.keys() - {"answer"}:
        raise BenchError(f"the {name} is wrong on this card: {wrong[name]}")
    copy_rate = 2 * task.COPY_BYTES / times["copy"]  # bytes read and written, each millisecond
    floor_ms = reply["least_bytes"] / copy_rate
    return Timing(
        exercise=folder.id,
        card=card.name,
        date=datetime.date.today().isoformat(),
        case=str(benchmark.case),
        reference_ms=times["reference"],
        library=benchmark.library_name,
        library_ms=times["library"],
        share_of_copy=floor_ms / times["reference"],
        memory_floor_ms=floor_ms,
        copy_gb_per_s=copy_rate / 1e6,
        flops=benchmark.flops,
        versions={
            name: importlib.metadata.version(name) for name in ("torch", "triton", "numba-cuda")
        }
        | {"driver": card.driver},
        answer_ms=times.get("answer"),
        answer_note=f"Your answer is wrong at this size: {wrong['answer']}" if wrong else "",
    )


# Runs an answer that has passed on gloo once more: on NCCL, with a card for each rank.

NCCL_CPU_SECONDS = 60  # a rank that hangs in NCCL spins, and so uses them up


@dataclass(frozen=True)
class Repeat:
    """`ranks` has the number of ranks in each case that ran. If none did, `skipped` says why."""

    ranks: tuple[int, ...] = ()
    skipped: str = ""


def repeat_on_cards(folder: ExerciseFolder, code: Code, verdict: Verdict) -> Repeat:
    if (cards := count_cards()) < 2:
        return Repeat(skipped="it needs a card for each rank, and there is only one")
    if any(finding.kind == Kind.DEADLOCK for finding in verdict.findings):
        return Repeat(skipped="it could hang there")
    return Repeat(run_on_nccl(folder, code, cards))


def run_on_nccl(folder: ExerciseFolder, code: Code, cards: int) -> tuple[int, ...]:
    try:
        trial = RankTrial(folder, code, None, "nccl", cards, NCCL_CPU_SECONDS)
    except WorkerFaultError as error:
        raise BenchError(str(error)) from None
    for finding in trial.errors:
        raise BenchError(f"{finding.kind} {finding.message} ({finding.case})")
    return tuple(count for count in map(ranks_in, folder.spec.cases) if count <= cards)


# Runs a capped exercise's last case under PyTorch's own cap, on a card or on the emulator.

PEAK_CPU_SECONDS = 120


def peak_of(folder: ExerciseFolder, code: Code, *, capped: bool, emulated: bool) -> int | None:
    """The most bytes allocated, the libraries' workspace aside. None if the memory ran out."""
    try:
        with Worker(folder.language, code, emulated=emulated, seconds=PEAK_CPU_SECONDS) as worker:
            tasks.load_in(worker, code, folder.spec.entry)
            peak = worker.call(run_last_case, path=str(folder.path), capped=capped)
    except (AnswerError, WorkerFaultError) as error:
        raise BenchError(str(error)) from None
    return peak if isinstance(peak, int) else None


def run_last_case(path: str, capped: bool) -> int | None:
    """This runs in the child."""
    torch, folder = importlib.import_module("torch"), ExerciseFolder.read(Path(path))
    card = importlib.import_module("gpulearn.frontends.torch.gpu_memory")
    cuda, spec = torch.cuda, folder.spec
    reserved, _plugs = card.warm_up(), card.plug_gaps()
    workspace = cuda.memory_allocated()
    arguments = spec.cases[-1].make(folder.id, len(spec.cases) - 1, False)
    with tasks.learners_code():
        given = tasks.hand_over(arguments, folder.language, spec.arrays_on == "device")
        call = tasks.staged("answer", given, folder.harness).call
        gc.collect()
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        if capped and spec.memory_cap:
            card.allow(reserved + spec.memory_cap)
        try:
            call()
        except torch.OutOfMemoryError:
            return None
    return int(cuda.max_memory_allocated() - workspace)
