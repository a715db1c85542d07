"""Measures the CPU time of FP16 and BF16 operators on the emulated device, as a ratio to FP32.

Run:  python benchmarks/half_precision.py

Each figure is the least of several runs of a forward and a backward pass, on one thread.
"""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable

import torch
from torch.nn import functional

from gpulearn.frontends import import_hooks

REPEATS = 5
HEADS = (2, 4, 256, 64)
WORKLOADS: dict[str, tuple[Callable[..., torch.Tensor], list[tuple[int, ...]]]] = {
    "matmul, 512 × 512 × 512": (torch.matmul, [(512, 512), (512, 512)]),
    "batched matmul, 16 of 128 × 128 × 128": (torch.matmul, [(16, 128, 128), (16, 128, 128)]),
    "matrix-vector product, 2,048 × 2,048": (torch.matmul, [(2048, 2048), (2048,)]),
    "conv2d, 8 × 32 × 32 × 32, 3 × 3": (functional.conv2d, [(8, 32, 32, 32), (32, 32, 3, 3)]),
    "attention, 2 × 4 × 256 × 64": (functional.scaled_dot_product_attention, [HEADS] * 3),
}


def seconds(name: str, dtype: torch.dtype) -> float:
    """Return the least CPU time of a workload's forward and backward pass."""
    function, shapes = WORKLOADS[name]
    inputs = [torch.randn(shape, device="cuda").to(dtype).requires_grad_() for shape in shapes]

    def step() -> None:
        output = function(*inputs)
        torch.autograd.grad(output, inputs, output)

    return min(timeit.repeat(step, timer=time.process_time, repeat=REPEATS, number=1))


def main() -> None:
    import_hooks.install()
    torch.set_num_threads(1)
    print("| Operator | FP32 | FP16 ÷ FP32 | BF16 ÷ FP32 |\n|---|--:|--:|--:|")
    for name in WORKLOADS:
        single, half, bfloat = (seconds(name, d) for d in (torch.float, torch.half, torch.bfloat16))
        print(f"| {name} | {single * 1e3:.1f} ms | {half / single:.2f} | {bfloat / single:.2f} |")


if __name__ == "__main__":
    main()
