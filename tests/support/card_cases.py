"""Small kernels whose outputs were recorded on a card, for the emulator to reproduce.

To record them again on a GPU:  PYTHONPATH=tests python -m support.card_cases
"""

import itertools
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from support.kernels import from_cuda, from_ptx, run_on_card

from gpulearn.ptx.syntax import TYPE_BYTES

RECORD = Path(__file__).with_name("card_outputs.npz")
LANES = 192
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
FLOATS |= {"f16x2": np.float16, "bf16x2": ml_dtypes.bfloat16, "tf32": np.float32}


def _expand(*rows):
    """`add.{s32,u64}: t t t` gives one instruction for each choice. `t` is its last type."""
    for row in rows:
        pattern, signature = row.split(": ")
        choices = [part.split(",") for part in re.split(r"[{}]", pattern)]
        for name in map("".join, itertools.product(*choices)):
            types = [word for word in name.split(".") if word in TYPE_BYTES]
            own = {"t": types[-1], "d": types[0], "w": f"b{TYPE_BYTES[types[-1]] * 16}"}
            yield name, [own.get(word, word) for word in signature.split()]


INSTRUCTIONS = dict(
    _expand(
        "{add,sub,mul.lo,mul.hi,div,rem,min,max}.{s16,u16,s32,u32,s64,u64}: t t t",
        "mul.wide.{s16,u16,s32,u32}: w t t",
        "mad.wide.{s32,u32}: w t t w",
        "{mad.lo,mad.hi,sad}.{s32,u32,s64}: t t t t",
        "mul24.lo.{s32,u32}: t t t",
        "{abs,neg}.{s16,s32,s64}: t t",
        "{and,or,xor}.{b16,b64}: t t t",
        "{not,brev}.{b32,b64}: t t",
        "{shl.b16,shl.b32,shl.b64,shr.s16,shr.u16,shr.s32,shr.u32,shr.s64,shr.u64}: t t count",
        "shf.{l,r}.{wrap,clamp}.b32: t t t count",
        "{popc,clz}.{b32,b64}: u32 t",
        "bfind{,.shiftamt}.{u32,s32,u64,s64}: u32 t",
        "bfe.{u32,s32,u64,s64}: t t count count",
        "bfi.{b32,b64}: t t t count count",
        "prmt.b32: t t t t",
        "setp.{eq,ne,lt,ge}.{s16,u32,s64}: pred t t",
        "setp.{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}.f32: pred t t",
        "setp.{lt,neu}.{ftz.f32,f64,f16}: pred t t",
        "testp.{finite,infinite,number,notanumber}.f32: pred t",
        "{add,sub,mul}.{rn,rz,rm,rp}.{f32,f64}: t t t",
        "{add,mul}.rn.{ftz.f32,sat.f32,f16,f16x2}: t t t",
        "fma.{rn,rz,rm,rp}.{f32,f64}: t t t t",
        "fma.rn.{ftz.f32,sat.f32,f16,f16x2,bf16,bf16x2}: t t t t",
        "div.{rn.f32,rz.f32,rm.f32,rp.f32,rn.ftz.f32,rn.f64}: t t t",
        "{rcp,sqrt}.{rn.f32,rz.f32,rp.f32,rn.f64}: t t",
        "{min,max}.{f32,ftz.f32,NaN.f32,f64,f16,bf16,f16x2}: t t t",
        "{abs,neg}.{f32,ftz.f32,f64,f16,bf16}: t t",
        "copysign.{f32,f64}: t t t",
        "{ex2,lg2,rsqrt,sqrt,rcp,tanh}.approx.f32: t t",
        "div.full.f32: t t t",
        "cvt.{rni,rzi,rmi,rpi}.{s32,u32}.f32: d t",
        "cvt.rzi.{s16,u16,s32,u32,s64,u64}.{f16,f32,f64}: d t",
        "cvt.{rn,rz,rm,rp}.{f32,f64}.{s32,u32,s64,u64}: d t",
        "cvt.{rn,rz}.f16.{s16,s32}: d t",
        "cvt.{rn,rz,rm,rp}.{f16.f32,f32.f64,f16.f64}: d t",
        "cvt.{rn,rz,rn.relu}.bf16.f32: d t",
        "cvt.{rn,rz}.{f16x2,bf16x2}.f32: d t t",
        "cvt.{rni,rzi,rmi,rpi}.{f32.f32,f64.f64}: d t",
        "cvt.{f32.f16,f64.f32,f64.f16,sat.f32.f32,ftz.f64.f32,rna.tf32.f32}: d t",
        "cvt{,.sat}.{s16,u16}.{s32,u32,s64}: d t",
        "cvt.{s64,u64}.{s16,u16,s32,u32}: d t",
    )
)


def _operand(type_, rng, position):
    """Every pair of edge values meets in the first two operands. The rest are random."""
    size = 4 if type_ == "count" else TYPE_BYTES[type_]
    values = np.frombuffer(rng.bytes(LANES * size), f"u{size}").copy()
    if type_ == "count":
        return (values % 70).astype(np.uint64)
    if type_ in FLOATS:
        dtype, facts = FLOATS[type_], ml_dtypes.finfo(FLOATS[type_])
        edges = [
            0,
            -0.0,
            1,
            -2.5,
            0.5,
            np.inf,
            -np.inf,
            np.nan,
            facts.max,
            facts.smallest_subnormal,
        ]
        edges = np.array(edges, np.float64).astype(dtype).view(f"u{np.dtype(dtype).itemsize}")
        ordinary = values[-60:].view(dtype)
        ordinary[:] = (rng.integers(-(2**50), 2**50, ordinary.size) / 2.0**47).astype(dtype)
    else:
        top = 1 << 8 * size - 1
        edges = np.array(
            [0, 1, 2, 7, top - 1, top, top + 1, 2 * top - 7, 2 * top - 2, 2 * top - 1], f"u{size}"
        )
    values[:100] = edges[(np.arange(100) // 10**position + position // 2 * np.arange(100) * 3) % 10]
    return values.astype(np.uint64)


def _instruction_ptx(name, types):
    bits = [32 if it in ("count", "pred") else TYPE_BYTES[it] * 8 for it in types]
    lines = [f".reg .b{size} v{n};" for n, size in enumerate(bits)]
    lines += [f"ld.global.b{size} v{n}, [row+{n * LANES * 8}];" for n, size in enumerate(bits) if n]
    sources = ", ".join(f"v{n}" for n in range(1, len(types)))
    if types[0] == "pred":
        lines += [f"{name} p, {sources};", "selp.b32 v0, 1, 0, p;"]
    else:
        lines.append(f"{name} v0, {sources};")
    return f"""
        .version 7.8
        .target sm_80
        .address_size 64
        .visible .entry k(.param .u64 data) {{
            .reg .b64 row; .reg .b32 t; .reg .pred p;
            ld.param.u64 row, [data];
            mov.u32 t, %tid.x;
            mad.wide.u32 row, t, 8, row;
            {" ".join(lines)}
            st.global.b{bits[0]} [row], v0;
            ret;
        }}"""


def _mma(shape, types, a, b, c):
    numbers = iter(range(99))
    d_list, a_list, b_list = (
        "{" + ",".join(f"%{next(numbers)}" for _ in range(n)) + "}" for n in (c, a, b)
    )
    d_type, in_type = types.split(".")
    value = {"f16": "0x3c00bc00 ^ (w & 0x83008300)", "bf16": "0x3f80bf80 ^ (w & 0x80608060)"}
    value |= {"tf32": "0x3f800000 ^ (w & 0x80601fff)", "s8": "w"}
    inputs = ", ".join(f'"r"(small(in[t + 7 * {n}]))' for n in range(a + b))
    results = ", ".join(f'"+r"(d[{n}])' for n in range(c))
    return f"""
        auto small = [](unsigned w) {{ return {value[in_type]}; }};
        unsigned d[4] = {{0x40004000u * {int(d_type == "f16")}, 0, 0, 0}};
        asm("mma.sync.aligned.{shape}.row.col.{d_type}.{in_type}.{in_type}.{d_type} "
            "{d_list}, {a_list}, {b_list}, {d_list};" : {results} : {inputs});
        for (int n = 0; n < 4; ++n) out[t * 4 + n] = d[n];"""


def _ldmatrix(count, transposed):
    results = ", ".join(f'"=r"(d[{n}])' for n in range(count))
    return f"""
        __shared__ __align__(16) unsigned tile[256];
        for (int n = t; n < 256; n += 64) tile[n] = in[n];
        __syncthreads();
        unsigned d[4] = {{}}, row = __cvta_generic_to_shared(tile + (t * 5 % 64) * 4);
        asm("ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16 "
            "{{{",".join(f"%{n}" for n in range(count))}}}, [%{count}];" : {results} : "r"(row));
        for (int n = 0; n < 4; ++n) out[t * 4 + n] = d[n];"""


# Bodies of a kernel of 64 threads `t`, with 256 random words `in` and 256 zeroed words `out`.
SNIPPETS = {
    **{
        f"shuffle{mode} in {width}": (
            f"out[t] = __shfl{mode}_sync(~0u, in[t], in[t + 64] % {width}, {width});"
        )
        for mode in ("", "_up", "_down", "_xor")
        for width in (8, 32)
    },
    "votes": """bool p = in[t] & 1; out[t] = __ballot_sync(~0u, p);
        out[t + 64] = __any_sync(~0u, t == 3) + 2 * __all_sync(~0u, t < 40)
            + 4 * __uni_sync(~0u, t < 9);
        out[t + 128] = __syncthreads_count(p) + 100 * __syncthreads_or(p)
            + 1000 * __syncthreads_and(p);""",
    "warp reductions": """out[t] = __reduce_add_sync(~0u, in[t]);
        out[t + 64] = __reduce_min_sync(t & 16 ? 0xffff0000 : 0xffff, (int)in[t]);""",
    "atomics": """atomicAdd(out + t % 3, in[t]); atomicMax((int*)out + 4, in[t]);
        atomicXor(out + 5, in[t]);
        atomicInc(out + 6, 9); atomicDec(out + 7, 9); atomicCAS(out + 8 + t, t % 2, in[t]);
        atomicAdd((float*)out + 100 + t % 2, t * 0.5f);
        atomicAdd((unsigned long long*)out + 60, in[t]);""",
    "carries": """unsigned __int128 a = ((uint4*)in)[t].x, b = ((unsigned __int128*)in)[63 - t];
        ((unsigned __int128*)out)[t] = (a << 70) * 3 + b * b - ((unsigned __int128*)in)[t];""",
    "narrow loads": """out[t] = ((signed char*)in)[t]
        + ((short*)in)[t] * ((unsigned char*)in)[t + 1];""",
    "asynchronous copy": """__shared__ __align__(16) unsigned tile[256];
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
            :: "r"((unsigned)__cvta_generic_to_shared(tile + t * 4)),
            "l"(in + t * 4), "r"(t % 5 * 4) : "memory");
        __syncthreads();
        for (int n = t; n < 256; n += 64) out[n] = tile[255 - n];""",
    "library maths in float64": """double x = (int)in[t] / 1e8;
        ((float4*)out)[t] = make_float4(sin(x * 1e9), exp(x), log(fabs(x)), pow(fabs(x), 1.7));""",
    **{f"ldmatrix x{n}{' transposed' * t}": _ldmatrix(n, t) for n in (1, 2, 4) for t in (0, 1)},
    "mma k16 f16": _mma("m16n8k16", "f32.f16", 4, 2, 4),
    "mma k8 f16": _mma("m16n8k8", "f32.f16", 2, 1, 4),
    "mma k16 f16 into f16": _mma("m16n8k16", "f16.f16", 4, 2, 2),
    "mma k16 bf16": _mma("m16n8k16", "f32.bf16", 4, 2, 4),
    "mma k8 tf32": _mma("m16n8k8", "f32.tf32", 4, 2, 4),
    "mma k4 tf32": _mma("m16n8k4", "f32.tf32", 2, 1, 4),
    "mma k32 s8": _mma("m16n8k32", "s32.s8", 4, 2, 4),
}
NAMES = [*INSTRUCTIONS, *SNIPPETS]


@dataclass
class CardCase:
    kernel: object
    threads: int
    arrays: list
    result: np.ndarray  # a view of what the kernel writes


def build(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name in SNIPPETS:
        source = (
            "__global__ void k(const unsigned* in, unsigned* out) "
            f"{{ int t = threadIdx.x; {SNIPPETS[name]} }}"
        )
        words, out = np.frombuffer(rng.bytes(1024), np.uint32).copy(), np.zeros(256, np.uint32)
        return CardCase(from_cuda(source, options=("--device-int128",)), 64, [words, out], out)
    types = INSTRUCTIONS[name]
    operands = [_operand(type_, rng, position) for position, type_ in enumerate(types[1:])]
    data = np.stack([np.zeros(LANES, np.uint64), *operands])
    return CardCase(from_ptx(_instruction_ptx(name, types)), LANES, [data], data[0])


def on_card(name):
    case = build(name)
    run_on_card(case.kernel, 1, case.threads, *case.arrays)
    return case.result


if __name__ == "__main__":
    np.savez_compressed(
        sys.argv[1] if sys.argv[1:] else RECORD, **{name: on_card(name) for name in NAMES}
    )
