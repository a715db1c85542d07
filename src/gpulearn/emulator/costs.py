"""What an instruction costs to emulate and check, in units of about one addition for one lane."""

from __future__ import annotations

from gpulearn.emulator.form import Form

SHARED, GLOBAL, WARP_WIDE = (
    8,
    16,
    8,
)  # for each register that is loaded; a store takes twice as much
COPY = 64
_ARITHMETIC = {"f32": 3, "f64": 12, "f16": 12, "bf16": 12, "f16x2": 24, "bf16x2": 24}
_SLOW = ("fma", "mad", "div", "rem", "cvt", "ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "prmt")


def cost_of(form: Form) -> int:
    opcode, registers = form.instruction.opcode, max(len(form.reads) + len(form.writes) - 1, 1)
    if form.touches_memory:
        if opcode == "cp":
            return COPY
        is_near = any(f".{space}" in form.site.instruction for space in ("shared", "param"))
        return (
            (SHARED if is_near else GLOBAL)
            * (1 if opcode == "ld" else 2)
            * (registers - bool(form.instruction.guard) or 1)
        )
    if form.members:
        return WARP_WIDE * registers
    is_slow = opcode in _SLOW or any("16" in type_ and "f" in type_ for type_ in form.types)
    return max(_ARITHMETIC.get(type_, 3) for type_ in form.types) if is_slow and form.types else 1
