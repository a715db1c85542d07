"""Finds arithmetic with fewer than 24 significant bits, which may explain a failed comparison."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gpulearn.emulator.flow import Block, Operation
from gpulearn.emulator.launch import Kernel
from gpulearn.emulator.program import decode
from gpulearn.emulator.repeats import feeding_registers
from gpulearn.findings import Finding, Location

_HALVES = {"f16": "float16", "f16x2": "float16", "bf16": "bfloat16", "bf16x2": "bfloat16"}
_SUMS = ("add", "sub", "fma", "cvt")
_TF32_HINT = "TF32 keeps 10 bits of each factor's mantissa, so expect a relative error near 1e-3. "
_TF32_FIXES = {
    "triton": (
        'It is the default of tl.dot for float32: pass input_precision="ieee" or "tf32x3", or '
        "loosen the tolerance."
    )
}
_ACCUMULATOR_HINT = (
    "Each addition rounds to 11 bits in float16 and to 8 in bfloat16, so a long sum loses its "
    "small terms. Accumulate in float32, and convert once at the end."
)


def precision_advice(kernel: Kernel, executed: Collection[Location]) -> Finding | None:
    """Return advice on the first of the `executed` lines that uses TF32 or a 16-bit accumulator."""
    for operation, type_ in _suspects(decode(kernel).blocks):
        if operation.site.location not in executed:
            continue
        if type_ == "tf32":
            what = "multiplies float32 values as TF32"
            hint = _TF32_HINT + _TF32_FIXES.get(kernel.language, "Allow for it in the tolerance.")
        else:
            what, hint = f"accumulates in {_HALVES[type_]}", _ACCUMULATOR_HINT
        message = f"{kernel.name} {what}, which may be why the comparison failed"
        return Finding("precision", message, operation.site.at(""), hint, "advice")
    return None


def _suspects(blocks: list[Block]) -> Iterator[tuple[Operation, str]]:
    loops = [latch.body for latch in blocks if latch.is_latch]
    for block in blocks:
        around = [op for body in loops if block in body for part in body for op in part.operations]
        for operation in block.operations:
            opcode, *words = operation.site.instruction.split(".")
            floats = [word for word in words if word in ("f32", "f64", "tf32", *_HALVES)]
            is_product = opcode == "mma" or words[:1] == ["mma"]
            if is_product and "tf32" in floats:
                yield operation, "tf32"
            elif not floats or floats[0] not in _HALVES:
                continue
            elif is_product or (opcode in ("atom", "red") and "add" in words):
                yield operation, floats[0]
            elif opcode in _SUMS and feeding_registers(operation.reads, around) & set(
                operation.writes
            ):
                yield operation, floats[0]  # its result comes back to it in the next iteration
