"""Instruments CUDA C++ for a second build, so that the optimizer cannot erase undefined values.

A variable that is declared with no value is filled with a mark, and a shift by a constant that is
out of range gets a count that the compiler cannot see. No line of the source moves.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpulearn.emulator.launch import Source
from gpulearn.frontends.cupy import compiler
from gpulearn.ptx.marks import encode_name, if_marked

Insertion = tuple[int, str]  # at an offset in the source

# NVRTC's warnings of a shift count that is negative or too large.
SHIFTS_AS_ERRORS = "--diag-error=62,63"
_BAD_SHIFT = re.compile(
    rf"^{compiler.FILE}\((\d+)\): error[^:]*: shift count is .*\n  .*\n  ([ \t]*)\^", re.MULTILINE
)
_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_NOT_AUTOMATIC = re.compile(r"\b(?:__shared__|static|extern)\b")
_PRELUDE = f"""#line 1 "/gpulearn.h"
__device__ __forceinline__ int __gpulearn_zero() {{
    int zero;
    asm("zero.b32 %0;" : "=r"(zero));
    return zero;
}}
template <class T>
__device__ __forceinline__ decltype(nullptr)
__gpulearn_fill(T& variable, unsigned long long bits) {{
    constexpr int unit = alignof(T) < 8 ? alignof(T) : 8, count = sizeof(T) / unit;
    if (__is_trivially_constructible(T)) {{
        #pragma unroll (count <= 512 ? count : 1)
        for (int i = 0; i < count; ++i) memcpy((char*)&variable + i * unit, &bits, unit);
    }}
    return nullptr;
}}
#line 1 "{compiler.FILE}"
"""
# A further declarator, so that the fill comes before any initializer in the same statement.
_FILL = (
    ", *__gpulearn_{offset} = __gpulearn_fill({name}, [] {{ unsigned long long bits; "
    'asm("uninit.b64 %0, {symbol}, {line};" : "=l"(bits)); return bits; }}())'
)
_ZERO = "__gpulearn_zero() + "  # binds tighter than a shift, so it joins the count


def instrumented_ptx(
    source: Source,
    options: tuple[str, ...],
    expressions: tuple[str, ...],
    hosted: bool,
    variables: Iterable[tuple[str, int]],
    shift_errors: str,
) -> str:
    """Return the second build's PTX, or nothing if it would show no more than the first.

    `variables` holds the name and line of each local variable, and `shift_errors` is NVRTC's log
    under `SHIFTS_AS_ERRORS`.
    """
    code = _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source.text)
    starts = [0, *(match.end() for match in re.finditer("\n", code)), len(code)]
    insertions = {*_fills(code, starts, variables), *_opaque_counts(code, starts, shift_errors)}
    if not insertions:
        return ""
    text = source.text
    for offset, addition in sorted(insertions, reverse=True):
        text = text[:offset] + addition + text[offset:]
    marked = replace(source, text=_PRELUDE + text)
    try:
        return if_marked(compiler.compile_to_ptx(marked, options, expressions, hosted=hosted)[0])
    except compiler.CompileException:  # C++03, or a shift in a constant expression
        return ""


def _fills(
    code: str, starts: list[int], variables: Iterable[tuple[str, int]]
) -> Iterator[Insertion]:
    for name, line in variables:
        if not 0 < line < len(starts):
            continue
        # Its first mention after a type or a comma on that line is its declarator.
        mention = re.compile(rf"(?<![\w.]){re.escape(name)}\b\s*(?:\[[^\[\];]*\]\s*)*")
        match = mention.search(code, starts[line - 1], starts[line])
        if not match or not code.startswith((",", ";"), match.end()):
            continue
        statement = code[
            max(code.rfind(end, 0, match.start()) for end in ";{}") + 1 : match.start()
        ]
        is_argument = statement.count("(") > statement.count(")")
        if not is_argument and not _NOT_AUTOMATIC.search(statement):
            fields = {"name": name, "symbol": encode_name(name), "line": line}
            yield match.end(), _FILL.format(offset=match.end(), **fields)


def _opaque_counts(code: str, starts: list[int], log: str) -> Iterator[Insertion]:
    """NVRTC points at the count, or at the macro that holds the shift."""
    for line, indent in _BAD_SHIFT.findall(log):
        offset = starts[min(int(line), len(starts)) - 1] + len(indent)
        if re.search(r"(?:<<|>>)=?[\s(]*$", code[max(offset - 200, 0) : offset]):
            yield offset, _ZERO
        elif name := re.match(r"\w+", code[offset:]):
            for macro in re.finditer(rf"#\s*define\s+{name[0]}\b(?:\\\n|.)*", code):
                for shift in re.finditer(r"(?:<<|>>)=?", macro[0]):
                    yield macro.start() + shift.end(), _ZERO
