"""Packs many operations into one kernel, for the suites of all three languages.

Thread `i` has operands `a`, `b` and `c` (every pair of edge values), `x` (for functions of one
argument) and `d` (small whole numbers). Each row fills a row of the output array of its type.
A row that names `OUT` is a statement, which changes a row that starts as a copy of `a`, or of `d`.
"""

import linecache
import sys
import types
import zlib
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  It gives NumPy the names of its types.
import numpy as np
from support.gpu_suites.operands import exact_operand, expand, generator, operand, unary_operand
from support.gpu_suites.records import EXACT, Bound, Output

LANES = 128
OPERANDS = "abcxd"


@dataclass(frozen=True)
class Row:
    text: str
    dtype: str | None  # of its result, if that is not the operands' type
    bound: Bound
    start: str


def rows(text, to=None, bound=EXACT, start="a"):
    """Parse rows, which are separated by semicolons. Braces give alternatives."""
    patterns = (" ".join(part.split()) for part in text.split(";"))
    return [
        Row(expression, to, bound, start)
        for pattern in patterns
        if pattern
        for expression in expand(pattern)
    ]


class Sheet:
    """The arrays of one kernel, and where in them each row goes."""

    def __init__(self, dtype, listed):
        self.dtype, self.rows, rng = dtype, listed, generator(dtype)
        columns = [operand(dtype, rng, position, LANES) for position in range(3)]
        columns += [unary_operand(dtype, rng, LANES), exact_operand(dtype, rng, LANES)]
        self.inputs, self.places, starts = np.stack(columns), [], {}
        for row in listed:
            to = row.dtype or dtype
            start = columns[OPERANDS.index(row.start)] if to == dtype else np.zeros(LANES, to)
            self.places.append((to, len(starts.setdefault(to, []))))
            starts[to].append(start)
        self.outputs = {to: np.stack(initial) for to, initial in starts.items()}

    def lines(self, row_of, assignment):
        """Yield each row's statement. `row_of` and `assignment` are templates for one language."""
        for row, (to, number) in zip(self.rows, self.places, strict=True):
            out = row_of.format(array=f"out_{to}", number=number, offset=number * LANES)
            if "OUT" in row.text:
                yield row.text.replace("OUT", out)
            else:
                yield assignment.format(out=out, value=row.text)

    def results(self, arrays):
        found = {to: array.view(to) for to, array in zip(self.outputs, arrays, strict=True)}
        return {
            row.text: Output(found[to][number], row.bound)
            for row, (to, number) in zip(self.rows, self.places, strict=True)
        }


def python_module(text):
    """Run generated code as a notebook runs a cell, so that a compiler can read its source."""
    module = types.ModuleType(f"rows_{zlib.crc32(text.encode()):x}")
    file = module.__file__ = f"/{module.__name__}.py"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    sys.modules[module.__name__] = module
    exec(compile(text, file, "exec"), vars(module))
    return module
