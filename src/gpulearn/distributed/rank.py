"""The life of one rank, from its fork to its last word."""

from __future__ import annotations

import faulthandler
import os
import pkgutil
import signal
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist

from gpulearn.device.emulated import current_device
from gpulearn.diagnostics.exceptions import explain, unsupported
from gpulearn.distributed.hooks import Hooks
from gpulearn.distributed.job import Job
from gpulearn.distributed.link import Link
from gpulearn.emulator.launch import Launch
from gpulearn.workers.child import LearnerError

# The ranks find each other through a file, and listen on no interface but this machine's own.
LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}


def stack_file(folder: Path, rank: int) -> Path:
    return folder / f"stack{rank}"


def _print_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _refuse_launch(launch: Launch) -> None:
    raise unsupported("kernels of your own on several ranks")


def _join(job: Job, rank: int, folder: Path) -> None:
    os.environ.update(LOOPBACK_ONLY)
    os.environ.pop("NCCL_COMM_ID", None)
    os.environ.pop("TORCH_DISTRIBUTED_DEBUG", None)
    ranks, card = len(job.arguments), None
    if job.backend == "nccl":
        torch.cuda.set_device(card := torch.device("cuda", rank))
    else:
        current_device().launch = _refuse_launch
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group(job.backend, store=store, rank=rank, world_size=ranks, device_id=card)


def live(job: Job, rank: int, folder: Path, link: Link, output: int) -> NoReturn:
    stack = os.open(stack_file(folder, rank), os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGUSR1, stack)
    try:
        _print_to(os.open(os.devnull, os.O_WRONLY))
        _join(job, rank, folder)
        _print_to(output)
        pid, hooks = os.getpid(), Hooks(link, device_only=job.device_only)
        link.send(joined=True)
        watch = hooks.install if job.backend == "gloo" else lambda: None
        try:
            returned = pkgutil.resolve_name(job.task)(watch, job.chunks, **job.arguments[rank])
        finally:
            if os.getpid() != pid:  # the code forked, and this is the copy
                os._exit(0)
        hooks.check_nothing_is_pending()
        link.finish(returned=returned)
    except LearnerError as error:
        cause = error.__cause__ or error
        unfinished = type(cause) is NotImplementedError and not cause.args
        link.finish(failed=explain(cause).to_json(), unfinished=unfinished)
    except Exception as error:
        link.finish(fault=f"rank {rank}: {type(error).__name__}: {error}")
