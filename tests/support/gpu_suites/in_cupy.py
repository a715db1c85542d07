"""Cases for CUDA C++ through CuPy's `RawKernel`: operators, casts, intrinsics, math and atomics."""

import functools
import shutil
from pathlib import Path

import cupy
import numpy as np
from support.gpu_suites import programs
from support.gpu_suites.records import Bound
from support.gpu_suites.rows import LANES, OPERANDS, Sheet, rows

TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
TYPES |= {"float16": "__half", "bfloat16": "__nv_bfloat16"}
for _bits, _name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items():
    TYPES |= {f"int{_bits}": f"signed {_name}", f"uint{_bits}": f"unsigned {_name}"}

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
using T = {type};
using Pair = {pair};
extern "C" __global__ void k(const void* inputs, {outputs}) {{
    int i = threadIdx.x, n; T y, z;
    {body};
}}"""
MODES = "{rn,rz,ru,rd}"

COMPARISONS = rows("a {<,<=,==,!=} b", "bool")
INTEGERS = rows("a {+,-,*,&,|,^} b; ~a; a {<<,>>} (b & 7); b > 0 ? a {/,%} b : a; x {/,%} 7")
INTEGERS += COMPARISONS + rows("(float)x", "float32") + rows("(long long)x", "int64")
WORDS = rows(
    """{min,max}(a, b); __shfl_sync(~0u, a, i * 7, 16); __shfl_{up,down,xor}_sync(~0u, a, 3);
    __match_any_sync(~0u, d); __match_all_sync(~0u, (T)(i / 48), &n) ^ n; __ldg((T*)inputs + i);
    atomic{Min,Max}(OUT + i % 50, b)"""
)
ATOMICS = rows("atomic{Add,And,Or,Xor}(OUT + i % 50, b); atomicCAS(OUT + i, b, c)")
ATOMICS += rows("atomicExch(OUT + i, b); atomicAdd_{block,system}(OUT + i % 3, b)")
SIGNED = rows(
    """__{mulhi,mul24,hadd,rhadd}(a, b); __{sad,dp4a,dp2a_lo,dp2a_hi}(a, b, c); __{clz,ffs}(x);
    __reduce_{add,min,max}_sync(~0u, x); __vi{max3,min3,addmax,addmin}_s32{,_relu}(a, b, d)"""
)
SIGNED += rows(f"__int2float_{MODES}(x)", "float32") + rows(f"__int2half_{MODES}(x)", "float16")
SIGNED += rows(f"__int2bfloat16_{MODES}(x)", "bfloat16")
UNSIGNED = rows(
    """__u{mulhi,mul24,hadd,rhadd}(a, b); __{usad,dp4a,byte_perm}(a, b, c); __{brev,popc}(x);
    __funnelshift_{l,r}{,c}(a, b, c); __fns(x, i % 32, i % 7 - 3); atomic{Inc,Dec}(OUT + i, b);
    __reduce_{and,or,xor}_sync(~0u, x); __{ballot,any,all,uni}_sync(~0u, d);
    __v{abs,absss,neg,negss}{2,4}(a);
    __v{add,addss,addus,sub,subss,subus,avgs,avgu,haddu}{2,4}(a, b);
    __v{absdiff,max,min,sad}{s,u}{2,4}(a, b); __v{cmp,set}{eq,ne}{2,4}(a, b);
    __v{cmp,set}{ge,gt,le,lt}{s,u}{2,4}(a, b); __vi{max3,addmin}_{s,u}16x2(a, b, c)"""
)
LONG = rows("__mul64hi(a, b); __{clzll,ffsll}(x)")
LONG += rows(f"__ll2float_{MODES}(x)", "float32") + rows(f"__ll2double_{MODES}(x)", "float64")
UNSIGNED_LONG = rows("__umul64hi(a, b); __{brevll,popcll}(x)")
UNSIGNED_LONG += rows(f"__ull2float_{MODES}(x)", "float32")
UNSIGNED_LONG += rows(f"__ull2double_{MODES}(x)", "float64")

FLOATS = COMPARISONS + rows("{isnan,isinf,isfinite}(x); signbit(d)", "bool")
FLOATS += rows(
    """a {+,-,*,/} b; -a; fma(a, b, c); {fmin,fmax,fdim,fmod,remainder,nextafter}(a, b);
    copysign(a, d); remquo(a, b, &n); {sqrt,fabs,floor,ceil,trunc,round,rint,nearbyint,logb}(x);
    {ldexp,scalbn}(a, (int)d * 9); frexp(x, &n); modf(x, &y); __shfl_xor_sync(~0u, a, 5)"""
)
FLOATS += rows("atomicAdd(OUT + i, b)")
FLOATS += rows("{ilogb,llrint,llround}(x)", "int64") + rows("(int)x", "int32")
FLOATS += rows("atomicAdd(OUT + i % 5, d)", start="d")
# libdevice builds on `.approx` instructions, whose last bits differ on a GPU.
FLOATS += rows(
    """{sin,cos,tan,asin,acos,atan,sinh,cosh,tanh,asinh,acosh,atanh,sinpi,cospi}(x);
    {exp,exp2,exp10,expm1,log,log2,log10,log1p,rsqrt,cbrt,rcbrt,tgamma}(x); lgamma(fabs(x));
    {erf,erfc,erfinv,erfcinv,erfcx,normcdf,normcdfinv,cyl_bessel_i0,cyl_bessel_i1}(x);
    {atan2,hypot,pow}(a, b); (sincos(x, &y, &z), z); (sincospi(x, &y, &z), y)""",
    bound=Bound(6),
)
SINGLES = rows(
    f"""__f{{add,sub,mul,div}}_{MODES}(a, b); __fmaf_{MODES}(a, b, c); __f{{rcp,sqrt}}_{MODES}(x);
    __frsqrt_rn(x); __saturatef(x)"""
)
SINGLES += rows(f"__float2{{int,uint,ll,ull}}_{MODES}(x)", "int64")
SINGLES += rows(f"__float2half_{MODES}(x)", "float16")
SINGLES += rows(f"__float2bfloat16_{MODES}(x)", "bfloat16")
SINGLES += rows("(float)__nv_fp8_{e4m3,e5m2}(x)")
SINGLES += rows("__fdividef(a, b); rhypotf(a, b); {norm,rnorm}3df(a, b, c)", bound=Bound(4))
SINGLES += rows(
    """__{sin,cos,tan,exp,exp10}f(d * 0.3f); __log{,2,10}f(x); __powf(fabs(d), 1.7f);
    {j0,j1,y0,y1}f(x); {jn,yn}f(3, x)""",
    bound=Bound(8, 2**-20),
)
DOUBLES = rows(
    f"__d{{add,sub,mul,div}}_{MODES}(a, b); __fma_{MODES}(a, b, c); __d{{rcp,sqrt}}_{MODES}(x)"
)
DOUBLES += rows(f"__double2{{int,uint,ll,ull}}_{MODES}(x); __double2{{hi,lo}}int(x)", "int64")
DOUBLES += rows(f"__double2float_{MODES}(x)", "float32") + rows("__double2half(x)", "float16")
DOUBLES += rows("__double2bfloat16(x)", "bfloat16")
DOUBLES += rows("rhypot(a, b); {norm,rnorm}3d(a, b, c)", bound=Bound(4))
DOUBLES += rows("{j0,j1,y0,y1}(x); {jn,yn}(3, x)", bound=Bound(8, 2**-50))

# `ab` and `bc` are pairs of operands, and `.y` takes the second of a pair of results.
HALVES = rows(
    """__h{add,sub,mul}{,_rn,_sat}(a, b); __h{min,max}{,_nan}(a, b); __hfma{,_sat,_relu}(a, b, c);
    __h{abs,neg}(a); h{ceil,floor,rint,trunc}(x); __shfl_down_sync(~0u, a, 3);
    __h{add,sub,mul}2{,_sat}(ab, bc).y; __h{min,max}2{,_nan}(ab, bc).x; __h{abs,neg}2(ab).y;
    __hfma2{,_sat,_relu}(ab, bc, ab).x; __h{eq,ne,lt,geu}2(ab, bc).y; __hisnan2(ab).x;
    __lowhigh2highlow(ab).x; __hcmadd(ab, bc, ab).y; atomicAdd(OUT + i, b)"""
)
HALVES += rows("atomicAdd((Pair*)(OUT) + i % 5, Pair(d, d))", start="d")
HALVES += rows("__h{eq,ne,lt,le,gt,ge}{,u}(a, b); __hb{eq,ltu}2(ab, bc); __hisnan(x)", "bool")
HALVES += rows("__h{eq,gtu}2_mask(ab, bc); __hisinf(x); (int)x", "int32")
HALVES += rows("(float)x", "float32")
HALVES += rows(
    """__hdiv(a, b); h{sin,cos,exp,exp2,exp10,log,log2,log10,rcp,sqrt,rsqrt,tanh}(x);
    h2{exp,log,sin,rsqrt}(Pair(d, x)).y; __h2div(ab, bc).x""",
    bound=Bound(1),
)
HALF = rows(f"__half2{{short,ushort,int,uint,ll,ull}}_{MODES}(d * T(0.75f))", "int64")
BFLOAT = rows(f"__bfloat162{{short,ushort,int,uint,ll,ull}}_{MODES}(d * T(0.75f))", "int64")


def _launch(source, threads, *arrays, options=()):
    """Compile and launch a kernel. Arrays are passed as bytes, since CuPy has no bfloat16."""
    on_device = [cupy.asarray(array.view(np.uint8)) for array in arrays]
    cupy.RawKernel(source, "k", options=options)((1,), (threads,), tuple(on_device))
    for array, result in zip(arrays, on_device, strict=True):
        array.view(np.uint8)[...] = result.get()


def _run(dtype, listed, *, on_gpu):
    sheet, pair = Sheet(dtype, listed), f"{TYPES[dtype]}2" if "float16" in dtype else "float2"
    body = [f"T {name} = ((T*)inputs)[{n * LANES} + i]" for n, name in enumerate(OPERANDS)]
    if "float16" in dtype:
        body.append("Pair ab(a, b), bc(b, c)")
    body += [f"auto out_{to} = ({TYPES[to]}*){to}_bytes" for to in sheet.outputs]
    body += sheet.lines("{array} + {offset}", "({out})[i] = ({value})")
    outputs = ", ".join(f"void* {to}_bytes" for to in sheet.outputs)
    source = SOURCE.format(type=TYPES[dtype], pair=pair, outputs=outputs, body=";\n".join(body))
    if "int" in dtype and not any("float16" in to for to in sheet.outputs):
        source = source[source.index("using") :]  # the headers take most of the time to compile
    _launch(source, LANES, sheet.inputs, *sheet.outputs.values())
    return sheet.results(sheet.outputs.values())


def _program(program, *, on_gpu):
    arrays = program.arrays()
    source = program.source.replace("__global__", 'extern "C" __global__')
    options = ["-std=c++17"]
    if on_gpu and "<mma.h>" in source:  # which needs a header that CUDA 13's wheels leave out
        options.append(f"-I{Path(shutil.which('nvcc')).parents[1] / 'include'}")
    _launch(source, program.threads, *arrays, options=tuple(options))
    return program.results(arrays)


CASES = {
    dtype: functools.partial(_run, dtype, listed)
    for dtype, listed in {
        **dict.fromkeys(("int8", "uint8", "int16", "uint16"), INTEGERS),
        "int32": INTEGERS + WORDS + ATOMICS + SIGNED,
        "uint32": INTEGERS + WORDS + ATOMICS + UNSIGNED,
        "int64": INTEGERS + WORDS + LONG,
        "uint64": INTEGERS + WORDS + ATOMICS + UNSIGNED_LONG,
        "float16": HALVES + HALF,
        "bfloat16": HALVES + BFLOAT,
        "float32": FLOATS + SINGLES,
        "float64": FLOATS + DOUBLES,
    }.items()
} | {name: functools.partial(_program, program) for name, program in programs.LIBRARIES.items()}
