"""Asks the driver which GPU there is, without starting CUDA, and chooses it or the emulator."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

from gpulearn.findings import UsageError

OLDEST_FOR_TRITON = (8, 0)


@dataclass(frozen=True)
class Card:
    name: str
    compute_capability: tuple[int, int]
    memory_bytes: int
    driver: str
    newest_cuda: tuple[int, int]  # that the driver can run

    def runs(self, language: str | None) -> bool:
        return language != "triton" or self.compute_capability >= OLDEST_FOR_TRITON


@functools.cache
def find_card() -> Card | None:
    import pynvml

    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first or first.startswith("-"):
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        if first.isdigit():
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(first))
        else:
            handle = pynvml.nvmlDeviceGetHandleByUUID(first)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return Card(
            pynvml.nvmlDeviceGetName(handle),
            (major, minor),
            pynvml.nvmlDeviceGetMemoryInfo(handle).total,
            pynvml.nvmlSystemGetDriverVersion(),
            (cuda // 1000, cuda % 1000 // 10),
        )
    except pynvml.NVMLError:
        return None
    finally:
        pynvml.nvmlShutdown()


def chosen_card() -> Card | None:
    """The GPU to use, or None for the emulator. `GPULEARN_DEVICE` overrides the choice."""
    wanted = os.environ.get("GPULEARN_DEVICE", "").strip().lower()
    if wanted not in ("", "emulator", "gpu"):
        raise UsageError(f"GPULEARN_DEVICE is {wanted!r}. Set it to emulator or gpu, or unset it.")
    card = None if wanted == "emulator" else find_card()
    if wanted == "gpu" and card is None:
        raise UsageError(
            "GPULEARN_DEVICE is gpu, but no NVIDIA GPU was found. Try `gpulearn doctor`."
        )
    return card
