"""Provides the GPUs and the kernels of the roofline widget. The emulator counts the kernels.

As in lesson 3, bytes are the least that a job could move: each input once, and the result once.
"""

from __future__ import annotations

import functools
from typing import Any

from gpulearn.profiler.profile import roofline
from gpulearn.site.play.emulation import emulate_each
from gpulearn.target import TARGETS
from gpulearn.workers.code import Chunk

BATCHES = (1, 8, 32, 128, 512)

# The emulator counts no FLOPs in PyTorch's elementwise operations, so these two are in Numba.
_KERNELS = """
import numpy as np
from numba import cuda, float32

@cuda.jit
def add_kernel(x, y, out):
    i = cuda.grid(1)
    out[i] = x[i] + y[i]

@cuda.jit
def polynomial_kernel(x, out):
    i = cuda.grid(1)
    value, total = x[i], float32(0.5)
    for _ in range(12):
        total = total * value + float32(1)
    out[i] = total

def launch(kernel, arrays):
    kernel[64, 256](*[cuda.to_device(np.ones(64 * 256, np.float32)) for _ in range(arrays)])

def add():
    launch(add_kernel, 3)

def polynomial():
    launch(polynomial_kernel, 2)
"""
# Each input is copied to the device once, and the result back once, so the copies count the bytes.
_OPERATIONS = """
import torch

def ones(*shape):
    return torch.ones(shape).cuda()

def convolution():
    torch.nn.functional.conv2d(ones(32, 128, 64, 64), ones(128, 128, 3, 3), None, 2, 1).cpu()
""" + "".join(
    f"\ndef layer_{batch}():\n    (ones({batch}, 4096) @ ones(4096, 4096)).cpu()\n"
    for batch in BATCHES
)
_LABELS = {
    "add": ("Add two tensors", "16,384 elements"),
    "polynomial": ("Polynomial of 12 steps", "16,384 elements"),
    **{
        f"layer_{batch}": (f"Linear layer, batch of {batch}", "4,096 × 4,096 weights")
        for batch in BATCHES
    },
    "convolution": ("Convolution", "this lesson's 32 images and 3 × 3 filters"),
}


def cards() -> list[dict[str, Any]]:
    """Return each GPU's bandwidth, and its peak for float32."""
    return [
        {
            "id": key,
            "name": target.name,
            "gbs": target.bandwidth_gbs,
            "tflops": target.tflops["flops_f32"],
        }
        for key, target in TARGETS.items()
    ]


@functools.cache  # `mkdocs serve` need not count them again at each save
def kernels() -> list[dict[str, Any]]:
    """Return each kernel's name, FLOPs and bytes."""
    counts, written = {}, ("add", "polynomial")
    for name, run in emulate_each("numba", (Chunk("kernels.py", _KERNELS),), written).items():
        line = roofline(run.counters)
        counts[name] = {"flops": line.flops, "bytes": line.bytes_if_cached}
    code, called = (Chunk("operations.py", _OPERATIONS),), [n for n in _LABELS if n not in written]
    for name, run in emulate_each("pytorch", code, called).items():
        moved = run.counters["bytes_to_device"] + run.counters["bytes_to_host"]
        counts[name] = {"flops": run.counters["library_flops"], "bytes": moved}
    return [
        {"id": key, "name": name, "about": about, **counts[key]}
        for key, (name, about) in _LABELS.items()
    ]
