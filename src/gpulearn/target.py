"""The GPUs that gpulearn knows: their architecture, limits and rates."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpulearn.findings import UsageError

# Real cards, by their datasheets: the ceilings that a profile is set against.


@dataclass(frozen=True)
class CardModel:
    """`tflops` is keyed by counter. Tensor Core rates are dense, and accumulate in float32."""

    name: str
    capability: int
    multiprocessors: int
    bandwidth_gbs: int
    tflops: Mapping[str, float]

    @property
    def threads_per_sm(self) -> int:
        return _LIMITS[self.capability][0]

    @property
    def blocks_per_sm(self) -> int:
        return _LIMITS[self.capability][1]

    @property
    def shared_bytes_per_sm(self) -> int:
        return _LIMITS[self.capability][2] << 10


# By compute capability: resident threads, resident blocks and KiB of shared memory, for one SM.
_LIMITS = {
    75: (1024, 16, 64),
    80: (2048, 32, 164),
    86: (1536, 16, 100),
    89: (1536, 24, 100),
    90: (2048, 32, 228),
}


def _rates(f64: float, f32: float, f16: float, *tensor: float) -> dict[str, float]:
    """`tensor` is for float16, TF32, int8 and float64. A card without one has its plain rate."""
    plain = {"flops_f64": f64, "flops_f32": f32, "flops_f16": f16, "flops_bf16": f16}
    names = ("tensor_flops", "tensor_flops_tf32", "tensor_flops_int8", "tensor_flops_f64")
    return plain | dict(zip(names, tensor, strict=True))


_AMPERE = _rates(9.7, 19.5, 78, 312, 156, 624, 19.5) | {"flops_bf16": 39}
_HOPPER = _rates(34, 67, 134, 989, 495, 1979, 67)
CARDS = {
    "T4": CardModel("T4", 75, 40, 320, _rates(0.25, 8.1, 16.2, 65, 8.1, 130, 0.25)),
    "L4": CardModel("L4", 89, 58, 300, _rates(0.47, 30.3, 30.3, 121, 60, 242, 0.47)),
    "RTX3090": CardModel("RTX 3090", 86, 82, 936, _rates(0.56, 35.6, 35.6, 71, 35.6, 284, 0.56)),
    "RTX4090": CardModel("RTX 4090", 89, 128, 1008, _rates(1.3, 82.6, 82.6, 165, 82.6, 661, 1.3)),
    "A100": CardModel("A100 SXM 80GB", 80, 108, 2039, _AMPERE),
    "H100": CardModel("H100 SXM", 90, 132, 3350, _HOPPER),
    "H200": CardModel("H200 SXM", 90, 132, 4800, _HOPPER),
}
EMULATED = CARDS["A100"]  # the card that defines sm_80


def card_named(name: str) -> CardModel:
    key = re.sub(r"[\s_-]", "", name).upper()
    if found := CARDS.get(key) or CARDS.get(f"RTX{key}"):
        return found
    raise UsageError(f"There is no model of a card named {name!r}. Choose from {', '.join(CARDS)}.")


# Facts about an A100 that scripts ask each library for, and that the emulator has no use for.

CLOCK_KHZ = 1_410_000
MEMORY_CLOCK_KHZ = 1_593_000
MEMORY_BUS_BITS = 5120
L2_BYTES = 40 << 20
