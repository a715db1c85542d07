"""Cases for instructions that need memory or other lanes. A GPU and the emulator run one PTX."""

import ctypes
import functools
import os
import tempfile

import numpy as np
from support.gpu_suites.launching import launch
from support.gpu_suites.programs import GROUPS, STANDARD, Program
from support.gpu_suites.records import Output
from support.kernels import emulate, from_cuda, run_on_gpu

HEADER = "#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)\n"
VARIABLES = "__constant__ int table[4]; __device__ __align__(128) int spare[32];"


def _ldmatrix(count, transposed):
    modifier = ".trans" if transposed else ""
    results = ", ".join(f'"=r"(d[{n}])' for n in range(count))
    return f"""__shared__ __align__(16) unsigned tile[256];
        for (int n = t; n < 256; n += 64) tile[n] = in[n];
        __syncthreads();
        unsigned d[4] = {{}}, row = SHARED(tile + (t * 5 % 64) * 4);
        asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{modifier}.shared.b16 "
            "{{{",".join(f"%{n}" for n in range(count))}}}, [%{count}];"
            : {results} : "r"(row) : "memory");
        for (int n = 0; n < 4; ++n) out[t * 4 + n] = d[n];"""


def _copy(instructions, operand):
    return f"""__shared__ __align__(16) unsigned tile[256];
        asm volatile("{{ .reg .pred p; setp.eq.u32 p, %2, 0; {instructions} }}"
            :: "r"(SHARED(tile + t * 4)), "l"(in + t * 4), "r"({operand}) : "memory");
        __syncthreads();
        for (int n = t; n < 256; n += 64) out[n] = tile[255 - n];"""


WARPS = {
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
    "reductions": """out[t] = __reduce_add_sync(~0u, in[t]);
        out[t + 64] = __reduce_min_sync(t & 16 ? 0xffff0000 : 0xffff, (int)in[t]);""",
    "matches": """unsigned half = t & 16 ? 0xffff0000 : 0xffff; int same;
        out[t] = __match_any_sync(~0u, in[t] % 5);
        out[t + 64] = __match_any_sync(half, (unsigned long long)(in[t] % 3) << 40);
        out[t + 128] = __match_all_sync(half, t / 24, &same); out[t + 192] = same;""",
    "lane masks": """unsigned eq, le, ge, gt;
        asm("mov.u32 %0, %%lanemask_eq; mov.u32 %1, %%lanemask_le; mov.u32 %2, %%lanemask_ge;"
            "mov.u32 %3, %%lanemask_gt;" : "=r"(eq), "=r"(le), "=r"(ge), "=r"(gt));
        __syncwarp();
        ((uint4*)out)[t] = make_uint4(eq + __activemask(), le, ge, gt);""",
    "movmatrix": """asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
        : "=r"(out[t]) : "r"(in[t]));""",
    **{
        f"ldmatrix x{n}{' transposed' if t else ''}": _ldmatrix(n, t)
        for n in (1, 2, 4)
        for t in (0, 1)
    },
}
ARITHMETIC = {
    "carries": """unsigned __int128 a = ((uint4*)in)[t].x, b = ((unsigned __int128*)in)[63 - t];
        ((unsigned __int128*)out)[t] = (a << 70) * 3 + b * b - ((unsigned __int128*)in)[t];""",
    "products with carries": """uint4 v = ((uint4*)in)[t], r;
        asm("{ mad.lo.cc.u32 %0, %4, %5, %6; madc.hi.cc.u32 %1, %4, %5, %7; addc.u32 %1, %1, 0;"
            "mad.hi.cc.u32 %2, %6, %7, %4; madc.lo.u32 %3, %6, %7, %5; }"
            : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
        ((uint4*)out)[t] = r;""",
    "differences with borrows": """uint4 v = ((uint4*)in)[t];
        asm("{ sub.cc.u32 %0, %0, %2; subc.cc.u32 %1, %1, %3; subc.u32 %2, 0, 0;"
            "add.cc.u32 %3, %3, %0; addc.u32 %2, %2, 5; }"
            : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
        ((uint4*)out)[t] = v;""",
    "library maths in float64": """double x = (int)in[t] / 1e8;
        ((float4*)out)[t] = make_float4(sin(x * 1e9), exp(x), log(fabs(x)), pow(fabs(x), 1.7));""",
}
MEMORY = {
    "atomics": """atomicAdd(out + t % 3, in[t]); atomicMax((int*)out + 4, in[t]);
        atomicXor(out + 5, in[t]);
        atomicInc(out + 6, 9); atomicDec(out + 7, 9); atomicCAS(out + 8 + t, t % 2, in[t]);
        atomicAdd((float*)out + 100 + t % 2, t * 0.5f);
        atomicAdd((unsigned long long*)out + 60, in[t]);
        asm volatile("red.global.add.u32 [%0], %1;" :: "l"(out + 130), "r"(in[t]) : "memory");""",
    "narrow loads": """out[t] = ((signed char*)in)[t]
        + ((short*)in)[t] * ((unsigned char*)in)[t + 1];""",
    "hints and fences": """asm volatile("{ .reg .b64 policy; .reg .b32 first;"
            "createpolicy.fractional.L2::evict_last.b64 policy, 0.5;"
            "createpolicy.cvt.L2.b64 policy, policy; discard.global.L2 [%3], 128;"
            "createpolicy.range.global.L2::evict_first.b64 policy, [%2], 128, 1024;"
            "prefetch.global.L2 [%1]; prefetch.L1 [%1]; prefetchu.L1 [%1];"
            "applypriority.global.L2::evict_normal [%2], 128; ldu.global.u32 first, [%2];"
            "ld.global.L2::cache_hint.u32 %0, [%1], policy; add.u32 %0, %0, first;"
            "fence.acq_rel.gpu; barrier.sync 0; }"
            : "=r"(out[t]) : "l"(in + t), "l"(in), "l"(spare) : "memory");
        __threadfence(); __nanosleep(1); __prof_trigger(1);
        asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, 9; barrier.red.popc.u32 %0, 0, p; }"
            : "=r"(out[t + 64]) : "r"(t));""",
    "spaces": """__shared__ unsigned tile[4]; unsigned own[4];
        const void* places[] = {in, tile, own, table};
        const void* place = places[in[t] % 4];
        out[t] = __isGlobal(place) + 2 * __isShared(place) + 4 * __isLocal(place)
            + 8 * __isConstant(place);""",
    "a copy of whole words": _copy(
        "cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;", "t % 5 * 4"
    ),
    "a copy of any length": _copy(
        "cp.async.ca.shared.global [%0], [%1], 16, %2; cp.async.commit_group;"
        "cp.async.wait_group 0;",
        "t % 17",
    ),
    "a copy that a predicate empties": _copy(
        "cp.async.cg.shared.global [%0], [%1], 16, p; cp.async.wait_all;", "t % 3"
    ),
}
CALLS = {
    "recursion": "out[t] = steps(in[t] % 12);",
    "pointers to functions": """auto function = in[t] & 1 ? steps : twice;
        out[t] = function(in[t] % 7);""",
    "a table of branches": """asm("{ places: .branchtargets zero, one, two; brx.idx %1, places;"
        "zero: mov.u32 %0, 10; bra done; one: mov.u32 %0, 20; bra done; two: mov.u32 %0, 30;"
        "done: }" : "=r"(out[t]) : "r"(in[t] % 3));""",
}
FUNCTIONS = """__device__ __noinline__ int twice(int n) { return 2 * n; }
    __device__ __noinline__ int steps(int n) { return n < 2 ? 1 : steps(n - 1) * 3 + steps(n / 2); }
"""
BARRIERS = {
    **{
        f"{name}.arrive": f"""if (t < 32) {{
            out[t] = in[t];
            asm volatile("{name}.arrive 1, 64;" ::: "memory");
        }} else {{
            asm volatile("{name}.sync 1, 64;" ::: "memory");
            out[t] = out[63 - t];
        }}"""
        for name in ("bar", "barrier")
    },
    "phases": """__shared__ unsigned long long word; unsigned barrier = SHARED(&word);
        if (t == 0) asm volatile("{ .reg .b64 a, b; .reg .pred p; .reg .b32 n;"
            "mbarrier.init.shared.b64 [%1], 7;"
            "mbarrier.arrive.noComplete.shared.b64 a, [%1], 2;"
            "mbarrier.pending_count.b64 n, a; st.u32 [%0], n;"
            "mbarrier.arrive_drop.noComplete.shared.b64 b, [%1], 4;"
            "mbarrier.pending_count.b64 n, b; st.u32 [%0+4], n;"
            "mbarrier.test_wait.shared.b64 p, [%1], a; selp.u32 n, 1, 0, p; st.u32 [%0+8], n;"
            "mbarrier.test_wait.parity.shared.b64 p, [%1], 1; selp.u32 n, 1, 0, p;"
            "st.u32 [%0+12], n; mbarrier.arrive.shared.b64 _, [%1];"
            "mbarrier.test_wait.shared.b64 p, [%1], a; selp.u32 n, 1, 0, p; st.u32 [%0+16], n;"
            "mbarrier.test_wait.parity.shared.b64 p, [%1], 1; selp.u32 n, 1, 0, p;"
            "st.u32 [%0+20], n; mbarrier.arrive.noComplete.shared.b64 a, [%1], 1;"
            "mbarrier.pending_count.b64 n, a; st.u32 [%0+24], n;"
            "mbarrier.inval.shared.b64 [%1]; }" :: "l"(out), "r"(barrier) : "memory");""",
    "copies that arrive": """__shared__ unsigned long long word; __shared__ unsigned tile[64];
        if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 64;" :: "r"(SHARED(&word)));
        __syncthreads();
        asm volatile("{ .reg .pred p; cp.async.ca.shared.global [%0], [%1], 4;"
            "cp.async.mbarrier.arrive.noinc.shared.b64 [%2];"
            "again: mbarrier.test_wait.parity.shared.b64 p, [%2], 0; @!p bra again; }"
            :: "r"(SHARED(tile + t)), "l"(in + t), "r"(SHARED(&word)) : "memory");
        out[t] = tile[63 - t];""",
}

# Under -G the libraries keep their objects in local memory, and call through pointers.
_CHOSEN = ("tiles sized at run time", "tiles of two warps", "partitions", "atomic_ref", "barrier")
UNOPTIMIZED = Program(
    {name: (GROUPS.parts | STANDARD.parts)[name] for name in (*_CHOSEN, "a block's pipeline")},
    f"{GROUPS.header}\n{STANDARD.header}",
)

PRINTING = r"""__global__ void k(int* out) {
    out[0] = printf("%d %5i|%-5d|%+d|%05d|%.3d|%u\n", -1, 2, 3, 4, -5, 6, -7);
    out[1] = printf("%x %#X %#o %#x %c%c %%\n", 255, 255, 8, 0, 'o', 'k');
    out[2] = printf("%hd %ld %lld %llu %llx\n", 70000, -1L, 1LL << 40, ~0ULL, 1ULL << 63);
    out[3] = printf("%f %.2e %10.3g %G %a %.1A %lf\n", 1.5f, 1234.5, 1e-5, 1e20, 0.1, 3.0, -0.0);
    out[4] = printf("%f %f %5.1f\n", 1 / (double)out[9], __longlong_as_double(-1), 0.25);
    out[5] = printf("%s|%8s|%-8.2s|%p\n", "text", "right", "left", (void*)0x1234);
    out[6] = printf("%*d|%-*d|%d\n", 6, 1, 4, 2, 3);
    out[7] = printf("no values\n");
}"""


def _printed_by_gpu(kernel, out):
    """Return what a kernel prints. The driver writes to the C library's standard output."""
    with tempfile.TemporaryFile() as file:
        kept = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            run_on_gpu(kernel, 1, 1, out)
            ctypes.CDLL(None).fflush(None)
        finally:
            os.dup2(kept, 1)
            os.close(kept)
        file.seek(0)
        return file.read()


def _printing(*, on_gpu):
    kernel, out = from_cuda(PRINTING), np.zeros(10, np.int32)
    text = _printed_by_gpu(kernel, out) if on_gpu else emulate(kernel, 1, 1, out).printed.encode()
    return {"text": Output(np.frombuffer(text.ljust(400), np.uint8)), "results": Output(out)}


def _run(program, *, on_gpu, unoptimized=False):
    kernel = from_cuda(program.source, unoptimized, ("--device-int128", "-std=c++17"))
    arrays = program.arrays()
    launch(on_gpu, kernel, program.threads, *arrays)
    return program.results(arrays)


CASES = {
    "warps": functools.partial(_run, Program(WARPS, HEADER)),
    "arithmetic": functools.partial(_run, Program(ARITHMETIC)),
    "memory": functools.partial(_run, Program(MEMORY, HEADER + VARIABLES)),
    "printf": _printing,
    "calls": functools.partial(_run, Program(CALLS, FUNCTIONS)),
    "barriers": functools.partial(_run, Program(BARRIERS, HEADER)),
    "libraries, unoptimised": functools.partial(_run, UNOPTIMIZED, unoptimized=True),
}
