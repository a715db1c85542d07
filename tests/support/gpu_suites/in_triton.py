"""Cases for Triton's operators, casts, math, reductions, scans, atomics and `dot`, by type."""

import functools

import numpy as np
import torch
import triton
import triton.language as tl
from support.gpu_suites.operands import generator
from support.gpu_suites.records import Bound, Output
from support.gpu_suites.rows import LANES, OPERANDS, Sheet, python_module, rows

MODULE = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

NAN = tl.constexpr(tl.PropagateNan.ALL)

@triton.jit
def kernel(inputs, {outputs}):
    i = tl.arange(0, {lanes})
    {body}
"""


def _casts(value, *dtypes):
    return [row for dtype in dtypes for row in rows(f"{value}.to(tl.{dtype})", dtype)]


COMMON = rows("a {+,-,*} b; tl.{minimum,maximum}(a, b); tl.where(c > 1, a, b); tl.abs(a)")
COMMON += rows("a {<,<=,==,!=} b", "bool")
COMMON += rows("tl.{sum,min,max,cumsum}(d, 0); tl.arg{min,max}(d, 0)")
INTEGERS = COMMON + rows("a {&,|,^} b; ~a; a {<<,>>} (b & 7); a {//,%} tl.where(b > 0, b, 1)")
INTEGERS += rows("tl.{sum,xor_sum,max}(x, 0)")
INTEGERS += _casts("x", "int8", "uint32", "int64", "float16", "bfloat16", "float32", "float64")
ATOMICS = rows("tl.atomic_{add,min,max,and,or,xor}(OUT + i % 50, b); tl.atomic_xchg(OUT + i, b)")
ATOMICS += rows("tl.atomic_cas(OUT + i, b, c)")
SHAPES = rows(
    """tl.sort(x); tl.flip(x, 0); tl.cumprod(x | 1, 0); tl.cumsum(x, 0, reverse=True);
    tl.histogram(x & 127, 128); tl.gather(x, i * 5 % 128, 0); tl.randint(7, i);
    tl.ravel(tl.trans(tl.reshape(x, 8, 16))); tl.split(tl.join(a, b))[1]; tl.umulhi(a, b);
    tl.reduce_or(x, 0); tl.load(inputs + i, i < 77, 5, cache_modifier='.cg');
    tl.load(inputs + i, eviction_policy='evict_last'); tl.load(inputs + i, volatile=True)"""
)
FLOATS = COMMON + rows(
    "-(d + 4); tl.fma(a, b, c); tl.{minimum,maximum}(a, b, NAN); tl.clamp(x, -1, 2)"
)
FLOATS += _casts("x", "float16", "bfloat16", "float32", "float64") + _casts("d", "int8", "int64")
FLOATS += rows("tl.atomic_add(OUT + i % 5, d)", start="d") + rows("a / b", bound=Bound(2))
WIDE = rows("tl.{floor,ceil}(x); libdevice.{rint,round}(x); libdevice.fmod(a, b); tl.sort(d + 0)")
WIDE += rows("tl.atomic_{min,max}(OUT + i % 5, d + 0.5)", start="d")
# These build on `.approx` instructions, whose last bits differ between a GPU and the emulator.
WIDE += rows(
    """tl.{exp2,log,log2,sin,cos,erf,sqrt,rsqrt}(x); tl.{exp,sigmoid,softmax}(d);
    libdevice.{tanh,log1p,asin}(x); libdevice.atan2(a, b)""",
    bound=Bound(4),
)
# The libdevice of Triton 3.6 flushes a subnormal power to zero, and that of 3.9 does not.
WIDE += rows("libdevice.pow(a, b)", bound=Bound(4, float(np.finfo(np.float32).smallest_normal)))
SINGLES = rows(
    "tl.sqrt_rn(tl.abs(d)); tl.div_rn(x, d); tl.rand(7, i); d.to(tl.float8e5).to(x.dtype)"
)
SINGLES += rows("tl.randn(7, i)", bound=Bound(8))
SINGLES += rows("x.to(tl.float16, fp_downcast_rounding='rtz')", "float16")
SINGLES += rows("x.to(tl.int32, bitcast=True)", "int32")


def _upload(array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name)).cuda()


def _download(tensor):
    return tensor.cpu().view(torch.uint8).numpy()


def _run(dtype, listed, *, on_gpu):
    sheet = Sheet(dtype, listed)
    body = [f"{name} = tl.load(inputs + {n * LANES} + i)" for n, name in enumerate(OPERANDS)]
    body += sheet.lines("{array} + {offset}", "tl.store({out} + i, {value})")
    outputs = ", ".join(f"out_{to}" for to in sheet.outputs)
    text = MODULE.format(lanes=LANES, outputs=outputs, body="\n    ".join(body))
    tensors = [_upload(output) for output in sheet.outputs.values()]
    python_module(text).kernel[(1,)](_upload(sheet.inputs), *tensors)
    return sheet.results([_download(tensor) for tensor in tensors])


@triton.jit
def product(a, b, out, precision: tl.constexpr):
    row, column, depth = tl.arange(0, 32), tl.arange(0, 16), tl.arange(0, 32)
    total = tl.zeros((32, 16), out.dtype.element_ty)
    for start in range(0, 96, 32):
        left = tl.load(a + row[:, None] * 96 + start + depth)
        right = tl.load(b + (start + depth[:, None]) * 16 + column)
        total = tl.dot(left, right, total, input_precision=precision, out_dtype=total.dtype)
    tl.store(out + row[:, None] * 16 + column, total)


def _dot(dtype, to, precision, bound, *, on_gpu):
    rng, out = generator(dtype), _upload(np.zeros((32, 16), to))
    scale = 30 if dtype == "int8" else 1
    a, b = ((rng.normal(size=shape) * scale).astype(dtype) for shape in ((32, 96), (96, 16)))
    product[(1,)](_upload(a), _upload(b), out, precision)
    return {"product": Output(_download(out).view(to), bound)}


# Sums of 96 products near 1. Each generation of Tensor Core rounds them in its own way.
SUMS = Bound(absolute=2e-5)
DOTS = (
    ("int8", "int32", None, Bound()),
    ("float8_e5m2", "float32", None, SUMS),
    ("float16", "float32", None, SUMS),
    ("float16", "float16", None, Bound(absolute=2**-5)),
    ("bfloat16", "float32", None, SUMS),
    ("float32", "float32", "tf32", SUMS),
    ("float32", "float32", "tf32x3", SUMS),
    ("float32", "float32", "ieee", SUMS),
    ("float64", "float64", None, Bound(absolute=1e-13)),
)
CASES = {
    dtype: functools.partial(_run, dtype, listed)
    for dtype, listed in {
        **dict.fromkeys(("int8", "uint8", "int16", "uint16"), INTEGERS),
        "int32": INTEGERS + ATOMICS + SHAPES,
        **dict.fromkeys(("uint32", "int64", "uint64"), INTEGERS + ATOMICS),
        **dict.fromkeys(("float16", "bfloat16"), FLOATS),
        "float32": FLOATS + WIDE + SINGLES,
        "float64": FLOATS + WIDE,
    }.items()
} | {f"dot of {dot[0]} in {dot[2] or dot[1]}": functools.partial(_dot, *dot) for dot in DOTS}
