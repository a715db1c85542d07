"""The main function of one rank's process."""

from __future__ import annotations

import os
import pkgutil
import socket
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist

from gpulearn.device.emulated import current_device
from gpulearn.diagnostics.exceptions import unsupported
from gpulearn.distributed.hooks import Hooks
from gpulearn.distributed.job import RankJob
from gpulearn.distributed.link import Joined, Link
from gpulearn.emulator.launch import Launch
from gpulearn.workers import child
from gpulearn.workers.messages import Returned
from gpulearn.workers.process import ChildEnds

# The ranks find each other through a file, and listen on no interface but this machine's own.
LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
}


def _refuse_launch(launch: Launch) -> None:
    raise unsupported("kernels of your own on several ranks")


def _join(job: RankJob, rank: int, folder: Path) -> None:
    os.environ.update(LOOPBACK_ONLY)
    os.environ.pop("NCCL_COMM_ID", None)
    os.environ.pop("TORCH_DISTRIBUTED_DEBUG", None)
    ranks, gpu = len(job.arguments), None
    if job.backend == "nccl":
        torch.cuda.set_device(gpu := torch.device("cuda", rank))
    else:
        current_device().launch = _refuse_launch
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group(job.backend, store=store, rank=rank, world_size=ranks, device_id=gpu)


def run_rank(job: RankJob, rank: int, folder: Path, ends: ChildEnds) -> NoReturn:
    """Join the other ranks, run the job's task, and report the result to the coordinator."""
    link = Link(socket.socket(fileno=ends.channel))
    child.dump_stacks_to(ends.stack)
    try:
        child.redirect_output(os.open(os.devnull, os.O_WRONLY))
        _join(job, rank, folder)
        child.redirect_output(ends.output)
        pid, hooks = os.getpid(), Hooks(link, device_only=job.device_only)
        link.send(Joined())
        install_hooks = hooks.install if job.backend == "gloo" else lambda: None
        try:
            task = pkgutil.resolve_name(job.task)
            returned = task(install_hooks, job.code, **job.arguments[rank])
        finally:
            if os.getpid() != pid:  # the code forked, and this is the copy
                os._exit(0)
        hooks.check_nothing_is_pending()
        link.finish(Returned(returned))
    except Exception as error:
        link.finish(child.failure_message(error))
