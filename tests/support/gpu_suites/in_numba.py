"""Cases for Numba's operators, casts, math, intrinsics and atomics, for each type."""

import functools

from numba import cuda
from support.gpu_suites.records import Bound
from support.gpu_suites.rows import LANES, OPERANDS, Sheet, python_module, rows

MODULE = """
import cmath
import math

import numpy as np
from numba import cuda
from numba.cuda import libdevice

ALL = 0xFFFFFFFF

@cuda.jit(fastmath={fastmath})
def kernel(inputs, {outputs}):
    i = cuda.grid(1)
    {body}
"""

COMPARISONS = rows("a {<,<=,==,!=,>=} b", "bool")
SHUFFLES = rows(
    "cuda.shfl_sync(ALL, a, i * 7 % 32); cuda.shfl_{up,down,xor}_sync(ALL, a, 3);"
) + rows("cuda.match_any_sync(ALL, d); cuda.match_all_sync(ALL, i // 48)[0]", "uint32")
VOTES = rows(
    """cuda.{ballot,all,any,eq}_sync(ALL, d > -3); cuda.syncthreads_{count,and,or}(np.int32(d > 0));
    cuda.laneid; cuda.lanemask_lt(); cuda.activemask(); cuda.warpsize""",
    "uint32",
)
INTEGERS = (
    rows("a {+,-,*,&,|,^} b; {-,~}a; {min,max}(a, b); a {<<,>>} (b & 7); a if c > 2 else b")
    + rows("a {//,%} b if b > 0 else a; d ** 3; abs(a)")
    + rows("np.float32(x)", "float32")
    + rows("np.float64(x); a / b", "float64")
    + rows("np.int8(x)", "int8")
    + rows("np.int64(x)", "int64")
    + COMPARISONS
)
WORDS = rows("cuda.{popc,clz,ffs}(x); cuda.selp(c > 2, a, b); cuda.atomic.exch(OUT, i, b)")
WORDS += rows("cuda.atomic.{add,sub,min,max,and_,or_,xor}(OUT, i % 50, b)")
WORDS += rows("cuda.atomic.cas(OUT, i, b, c)")
UNSIGNED = rows("cuda.brev(x); cuda.atomic.{inc,dec}(OUT, i, b)")

# libdevice builds on `.approx` instructions, whose last bits differ on a GPU.
LIBRARY = Bound(4)
FLOATS = (
    rows("a {+,-,*,/} b; -a; {min,max}(a, b); abs(a); cuda.fma(a, b, c); a if c > 0 else b")
    + rows("math.{fmod,remainder,copysign,nextafter}(a, b); math.{sqrt,fabs}(x); d {%,//} 2.5")
    + rows("math.{floor,ceil,trunc}(x); math.{frexp,modf}(x)[0]; math.ldexp(a, np.int32(d * 9))")
    + rows("math.{sin,cos,tan,asin,acos,atan,sinh,cosh,tanh,asinh,acosh,atanh}(x)", bound=LIBRARY)
    + rows("math.{exp,expm1,log,log2,log10,log1p,erf,erfc,gamma}(x); cuda.cbrt(x)", bound=LIBRARY)
    + rows("math.{atan2,hypot,pow}(a, b); x ** 3; math.degrees(x)", bound=LIBRARY)
    + rows("math.lgamma(abs(x)); cmath.{exp,sqrt}(complex(d, x)).imag", bound=LIBRARY)
    + rows("math.{isnan,isinf,isfinite}(x)", "bool")
    + rows("np.int32(x) if abs(x) < 1e9 else 0; round(x) if abs(x) < 1e9 else 0", "int32")
    + rows("np.float32(x)", "float32")
    + rows("np.float64(x)", "float64")
    + rows("cuda.atomic.{add,sub}(OUT, i % 5, d); cuda.atomic.{min,max}(OUT, i % 5, d)", start="d")
    + rows("cuda.atomic.{nanmin,nanmax}(OUT, i, b)")
    + rows("cuda.atomic.add(OUT, i, b)")
    + COMPARISONS
    + SHUFFLES
)
FAST = rows("x / (d + 9); math.{sqrt,exp2,tanh}(abs(x))", bound=Bound(4, 2**-10))
FAST += rows("math.{sin,cos,exp}(d); math.{log,log2}(abs(x))", bound=Bound(8, 2**-20))
HALVES = (
    rows("a {+,-,*} b; -a; abs(a); cuda.fp16.h{add,sub,mul,max,min}(a, b); cuda.fp16.hfma(a, b, c)")
    + rows("cuda.fp16.h{floor,ceil,rint,trunc}(x)")
    + rows("a / b; cuda.fp16.h{sin,cos,log,log2,exp,exp2,sqrt,rsqrt,rcp}(x)", bound=Bound(1))
    + rows("np.float32(x)", "float32")
    + rows("np.int32(d)", "int32")
    + COMPARISONS
)


def _run(dtype, listed, fastmath=False, *, on_gpu):
    sheet = Sheet(dtype, listed)
    body = [f"{name} = inputs[{n}, i]" for n, name in enumerate(OPERANDS)]
    body += sheet.lines("{array}[{number}]", "{out}[i] = {value}")
    outputs = ", ".join(f"out_{to}" for to in sheet.outputs)
    text = MODULE.format(fastmath=fastmath, outputs=outputs, body="\n    ".join(body))
    arrays = [cuda.to_device(output) for output in sheet.outputs.values()]
    python_module(text).kernel[1, LANES](cuda.to_device(sheet.inputs), *arrays)
    return sheet.results([array.copy_to_host() for array in arrays])


CASES = {
    dtype: functools.partial(_run, dtype, listed)
    for dtype, listed in {
        **dict.fromkeys(("int8", "uint8", "int16", "uint16"), INTEGERS),
        "int32": INTEGERS + WORDS + SHUFFLES + VOTES,
        "uint32": INTEGERS + WORDS + UNSIGNED,
        "int64": INTEGERS + WORDS + SHUFFLES,
        "uint64": INTEGERS + WORDS + UNSIGNED,
        "float16": HALVES,
        "float32": FLOATS,
        "float64": FLOATS,
    }.items()
} | {"float32 with fastmath": functools.partial(_run, "float32", FAST, fastmath=True)}
