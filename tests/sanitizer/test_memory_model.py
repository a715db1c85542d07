"""Synchronization counts for its own address, barrier, phase and mask, and within its scope."""

import functools
import itertools
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import blamed, emulate, from_cuda, kinds

from gpulearn.emulator import execution
from gpulearn.sanitizer.racecheck import happens_before

PRELUDE = r"""
#define SHARED(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define BAR(op, id, n) asm volatile("bar." #op " " #id ", " #n ";" ::: "memory")
#define ST(how, p) asm volatile("st." how ".s32 [%0], 1;" :: "l"(p) : "memory")
#define SPIN(how, p) for (int f = 0; !f;) \
    asm volatile("ld." how ".s32 %0, [%1];" : "=r"(f) : "l"(p) : "memory")
#define INIT(m, n) asm volatile("mbarrier.init.shared.b64 [%0], " #n ";" :: SHARED(m) : "memory")
#define ARRIVE(m) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: SHARED(m) : "memory")
#define WAIT(m, parity) for (int f = 0; !f;) asm volatile("{ .reg .pred p; " \
    "mbarrier.test_wait.parity.shared.b64 p, [%1], " #parity "; selp.b32 %0, 1, 0, p; }" \
    : "=r"(f) : SHARED(m) : "memory")
#define COPY(to, from) asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" \
    :: SHARED(to), "l"(from) : "memory")
#define LAND asm volatile("cp.async.wait_all;" ::: "memory")
"""


@functools.cache
def compiled(body, headers=""):
    return from_cuda(f"""{headers}{PRELUDE}
    __global__ void k(int* x, int* flags, int* out) {{
        __shared__ int s[128];
        __shared__ unsigned long long m[2];
        volatile int* v = s;
        int t = threadIdx.x, b = blockIdx.x, i = b * blockDim.x + t;
        {body}
    }}""")


def run(body, blocks, threads, headers="", **options):
    size = max(blocks * threads, 512)
    arrays = np.arange(1, size + 1, dtype=np.int32), *np.zeros((2, size), np.int32)
    return emulate(compiled(body, headers), blocks, threads, *arrays, **options)


def races(report):
    assert report.stopped is None
    return [finding for finding in report.findings if finding.kind != "divergence"]


def handoff(send, wait):
    return f"if (b == 0) {{ *x = 7;\n{send}\n}} else {{\n{wait}\n*out = *x; }}"


FLAG, AWAIT = "atomicExch(flags, 1);", "while (!atomicAdd(flags, 0)) {}"
FENCE = "__threadfence();"
LOCK = "while (atomicCAS(flags, 0, 1)) {} %s *out += x[b]; %s atomicExch(flags, 0);"
LAST_BLOCK = """x[i] = i; %s
    if (!t) { %s s[0] = atomicAdd(flags, 1) == %s; }
    __syncthreads();
    if (s[0]) { for (int j = 0; j < gridDim.x; j++) out[t] += x[j * 64 + 63 - t]; %s }"""
LAST = "gridDim.x - 1"
RELAY = f"""if (b == 0) {{ *x = 7; {FENCE} {FLAG} }}
    if (b == 1) {{ {AWAIT} %s atomicExch(flags + 1, 1); }}
    if (b == 2) {{ while (!atomicAdd(flags + 1, 0)) {{}} {FENCE} *out = *x; }}"""

# For each: the kernel, its threads in each of 3 blocks, and words of the hint if it has a race.
BETWEEN_BLOCKS = {
    "fences and atomics": (handoff(FENCE + FLAG, AWAIT + FENCE), 1, None),
    "release and acquire": (
        handoff('ST("release.gpu", flags);', 'SPIN("acquire.gpu", flags);'),
        1,
        None,
    ),
    "a volatile flag": (
        handoff(FENCE + "*(volatile int*)flags = 1;", "while (!*(volatile int*)flags) {}" + FENCE),
        1,
        None,
    ),
    "no release fence": (handoff(FLAG, AWAIT + FENCE), 1, "Put __threadfence() between them"),
    "a fence after the flag": (handoff(FLAG + FENCE, AWAIT + FENCE), 1, "No release fence"),
    "a fence of block scope": (
        handoff("__threadfence_block();" + FLAG, AWAIT + FENCE),
        1,
        "has block scope",
    ),
    "a release of block scope": (
        handoff('ST("release.cta", flags);', 'SPIN("acquire.gpu", flags);'),
        1,
        "block scope",
    ),
    "an acquire of block scope": (
        handoff('ST("release.gpu", flags);', 'SPIN("acquire.cta", flags);'),
        1,
        "block scope",
    ),
    "the wrong flag": (
        f"if (b < 2) {{ x[b] = 7; {FENCE} atomicExch(flags + b, 1); }}\n"
        f"else {{ {AWAIT} {FENCE} *out = x[1]; }}",
        1,
        "released through flags[1], but the other thread waits on flags[0]",
    ),
    "a relay with its fence": (RELAY % FENCE, 1, None),
    "a relay without": (RELAY % "", 1, ""),
    "atomics of block scope on one element": ("atomicAdd_block(out, 1);", 64, "block scope"),
    "one atomic of block scope": (
        "if (b == 1) atomicAdd_block(out, 1); else atomicAdd(out, 1);",
        64,
        "block scope",
    ),
    "atomics of block scope, each on its own": ("atomicAdd_block(out + b, 1);", 64, None),
    "a lock": (LOCK % (FENCE, FENCE), 1, None),
    "a lock with no release fence": (LOCK % (FENCE, ""), 1, "No release fence"),
    "a lock with no acquire fence": (LOCK % ("", FENCE), 1, "no acquire fence"),
    "a lock for each block, on one element": (
        (LOCK % (FENCE, FENCE)).replace("flags", "flags + b"),
        1,
        "",
    ),
    "last block: barrier, fence": (LAST_BLOCK % ("__syncthreads();", FENCE, LAST, ""), 64, None),
    "last block: fence, barrier": (
        LAST_BLOCK % (FENCE + "__syncthreads();", "", LAST, ""),
        64,
        None,
    ),
    "last block: another thread resets the ticket": (
        LAST_BLOCK % ("__syncthreads();", FENCE, LAST, "if (t == 40) *flags = 0;"),
        64,
        None,
    ),
    "last block: no barrier": (LAST_BLOCK % (FENCE, "", LAST, ""), 64, "put a barrier"),
    "last block: no fence": (LAST_BLOCK % ("__syncthreads();", "", LAST, ""), 64, "release fence"),
    "last block: the wrong ticket": (
        LAST_BLOCK % ("__syncthreads();", FENCE, "gridDim.x - 2", ""),
        64,
        "",
    ),
    "a ticket reset by the first block": ("if (atomicAdd(flags, 1) == 0) *flags = 0;", 1, ""),
    "a total read with a ticket and no fence": (
        "atomicAdd(x, b + 1); if (atomicAdd(flags, 1) == 2) *out = __ldcg(x);",
        1,
        "",
    ),
    "loads that a shuffle gathers before the release": (
        f"if (b == 0) {{ int r = __shfl_xor_sync(~0u, x[t], 5); if (!t) {{ *out = r; {FENCE} "
        f"{FLAG} }} }}\nif (b == 1 && !t) {{ {AWAIT} {FENCE} x[5] = 0; }}",
        32,
        None,
    ),
}


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("name", BETWEEN_BLOCKS)
def test_between_blocks(name, together, monkeypatch):
    body, threads, hint = BETWEEN_BLOCKS[name]
    monkeypatch.setattr(execution, "BATCH_LANES", 16384 if together else 32)
    found = races(run(body.replace("*out = *x", "out[b] = *x"), 3, threads))
    errors = [finding for finding in found if finding.severity == "error"]
    if hint is None:
        assert found == []
    else:
        assert {finding.kind for finding in errors} == {"race"}
        assert any(hint in finding.hint for finding in errors)


def test_a_wait_with_no_acquire_fence_is_advice_if_no_cache_can_hold_the_old_value():
    (finding,) = races(run(handoff(FENCE + FLAG, AWAIT), 2, 1))
    assert (finding.kind, finding.severity) == ("race", "advice")
    assert "__threadfence() between the wait and the read" in finding.hint


def test_a_flawed_handoff_names_the_signal_and_the_wait():
    (finding,) = races(run(handoff(FLAG, AWAIT + FENCE), 2, 1))
    assert blamed(finding)[2:] == [FLAG, AWAIT + FENCE]


HALF = "unsigned half = t & 16 ? 0xffff0000u : 0xffffu; v[t] = x[t]; __syncwarp(half);"
PAIRS = "v[t] = x[t]; if (t < 64) BAR(sync, 1, 64); else BAR(sync, 2, 64); out[t] = v[t ^ %d];"
STAGES = """if (!t) { INIT(m, 32); INIT(m + 1, 32); }
    __syncthreads();
    if (t < 32) { v[t] = 1; ARRIVE(m); v[32 + t] = 2; ARRIVE(m + %d); }
    else if (t < 64) { WAIT(m + %d, %d); out[t] = v[%d - t]; }"""
SHARED_FLAG = """if (!t) v[127] = 0;
    __syncthreads();
    if (t == 64) { s[0] = x[0]; %s v[127] = 1; }
    if (t < 32) { while (!v[127]) {} __threadfence_block(); out[t] = s[0]; }"""
IN_A_BLOCK = {
    "half-warp syncs, within the half": (HALF + "out[t] = v[t ^ 8];", False),
    "half-warp syncs, across the halves": (HALF + "out[t] = v[t ^ 16];", True),
    "two syncs that link the halves": (
        HALF + "__syncwarp(t & 1 ? 0xaaaaaaaau : 0x55555555u); out[t] = v[t ^ 17];",
        False,
    ),
    "named barriers, within the pair of warps": (PAIRS % 32, False),
    "named barriers, across the pairs": (PAIRS % 64, True),
    "an arrival, then a sync": (
        "if (t < 64) { v[t] = 1; BAR(arrive, 1, 128); } else { BAR(sync, 1, 128); "
        "out[t] = v[t - 64]; }",
        False,
    ),
    "a write after the arrival": (
        "if (t < 64) { BAR(arrive, 1, 128); v[t] = 1; } else { BAR(sync, 1, 128); "
        "out[t] = v[t - 64]; }",
        True,
    ),
    "an arrival orders nothing for the thread that arrives": (
        "if (t < 64) { v[t] = 1; BAR(sync, 1, 128); } else { BAR(arrive, 1, 128); "
        "out[t] = v[t - 64]; }",
        True,
    ),
    "a wait on the stage's own mbarrier": (STAGES % (1, 1, 0, 95), False),
    "a wait on a later stage's mbarrier": (STAGES % (1, 1, 0, 63), False),
    "a wait on an earlier stage's mbarrier": (STAGES % (1, 0, 0, 95), True),
    "a wait for a phase that ended before the arrivals": (
        "if (!t) INIT(m, 64); __syncthreads(); if (t < 32) { v[t] = 1; ARRIVE(m); } "
        "__threadfence_block(); if (t >= 96) { WAIT(m, 1); out[t] = v[t - 96]; }",
        True,
    ),
    "a flag in shared memory": (SHARED_FLAG % "__threadfence_block();", False),
    "a flag in shared memory with no fence": (SHARED_FLAG % "", True),
    "a store after a shuffle, over what a lane had loaded": (
        "int r = x[t ^ 1]; x[t] = r + __shfl_xor_sync(~0u, r, 2);",
        False,
    ),
    "the same across warps": ("int r = x[t ^ 32]; x[t] = r + __shfl_xor_sync(~0u, r, 2);", True),
    "a shuffle does not make a store visible": (
        "v[t] = x[t]; int r = __shfl_xor_sync(~0u, t, 1); out[t] = v[r];",
        True,
    ),
    "a store over a copy in flight": ("COPY(s + t, x + t); v[t] = 0; LAND; out[t] = v[t];", True),
    "two copies in flight to one element": (
        "COPY(s + t, x + t); COPY(s + t, x + t + 1); LAND; out[t] = v[t];",
        True,
    ),
    "a store over another thread's copy, after a barrier": (
        "COPY(s + t, x + t); __syncthreads(); v[t ^ 1] = 0; LAND; __syncthreads(); out[t] = v[t];",
        True,
    ),
    "a store over a copy that has arrived": (
        "COPY(s + t, x + t); LAND; v[t] += 1; out[t] = v[t];",
        False,
    ),
}


@pytest.mark.parametrize("name", IN_A_BLOCK)
def test_in_a_block(name):
    body, is_racy = IN_A_BLOCK[name]
    found = {(finding.kind, finding.severity) for finding in races(run(body, 1, 128))}
    assert found == ({("race", "error")} if is_racy else set())


GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
"""


@pytest.mark.parametrize("size", [64, 128])
def test_collectives_of_a_tile_of_several_warps_are_right_and_ordered(size):
    body = f"""auto tile = cg::tiled_partition<{size}>(cg::this_thread_block());
        int sum = cg::reduce(tile, x[i], cg::plus<int>());
        out[i] = sum + cg::reduce(tile, x[i], cg::greater<int>()) + cg::inclusive_scan(tile, 1);
        tile.sync();
        flags[i] = out[i ^ 32];"""
    x, (flags, out) = np.arange(512, dtype=np.int32), np.zeros((2, 512), np.int32)
    assert races(emulate(compiled(body, GROUPS), 2, 256, x, flags, out)) == []
    tiles = x.reshape(-1, size)
    expected = (tiles.sum(1) + tiles.max(1))[:, None] + np.arange(1, size + 1)
    assert out.tolist() == expected.ravel().tolist()


ROTATE = """auto grid = cg::this_grid(); int n = grid.size(); %s
    for (int step = 0; step < 3; step++) {
        out[i] = x[(i + 70) %% n]; grid.sync(); x[i] = out[i]; %s
    }"""


def test_a_grid_wide_sync_orders_more_blocks_than_one_batch_holds():
    x, (flags, out) = np.arange(200 * 128, dtype=np.int32), np.zeros((2, 200 * 128), np.int32)
    kernel = compiled(ROTATE % ("", "grid.sync();"), GROUPS)
    assert emulate(kernel, 200, 128, x, flags, out, cooperative=True).findings == []
    assert np.array_equal(x, np.roll(np.arange(x.size), -210))


@pytest.mark.parametrize(
    ("parts", "blocks", "cooperative", "kind", "words"),
    [
        (("", "__syncthreads();"), 4, True, "race", "x["),
        (("if (b == 2) return;", "grid.sync();"), 4, True, "divergent-barrier", "only some blocks"),
        (("", "grid.sync();"), 4, False, "bad-launch", "not cooperative"),
        (("", "grid.sync();"), 2000, True, "bad-launch", "can hold at once"),
    ],
)
def test_misuses_of_a_grid_wide_sync(parts, blocks, cooperative, kind, words):
    (finding,) = run(ROTATE % parts, blocks, 128, GROUPS, cooperative=cooperative).findings
    assert (finding.kind, finding.severity) == (kind, "error") and words in finding.message


def test_a_full_graph_invents_no_race(monkeypatch):
    monkeypatch.setattr(happens_before, "MAX_NODES", 6)
    body, threads, _ = BETWEEN_BLOCKS["last block: fence, barrier"]
    assert races(run(body, 3, threads)) == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out[t] = __shfl_sync(0xffff, x[t], 0);", "lane 16 passes the mask 0x0000ffff"),
        ("out[t] = __ballot_sync(0xfffffffe, x[t] & 1);", "lane 0 passes the mask 0xfffffffe"),
        ("__syncwarp(1);", "leaves out that lane"),
        ("out[t] = __shfl_sync(t < 16 ? 0xffffu : ~0u, x[t], 0);", "passes another"),
        ("out[t] = __shfl_sync(t < 16 ? ~0u : 0xffff0000u, x[t], 16);", "passes another"),
        ("BAR(sync, 1, 20);", "a count of 20 threads"),
    ],
)
def test_a_mask_or_a_count_that_ptx_forbids_is_undefined_behavior(body, words):
    (finding,) = run(body, 1, 32).findings
    assert (finding.kind, finding.severity) == ("undefined-behavior", "error")
    assert words in finding.message and blamed(finding) == [body]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("__shfl_xor_sync(~0u, %s, 1)", [3 * (t + 1) if t % 2 == 0 else t + 6 for t in range(32)]),
        ("__ballot_sync(~0u, %s < 10)", [0b1111] * 32),
        ("__reduce_add_sync(~0u, %s)", [3 * 256 + 240 + 7 * 16] * 32),
    ],
)
def test_lanes_meet_at_a_primitive_in_both_branches(call, expected):
    body = f"if (t & 1) out[t] = {call % '(t * 3)'}; else flags[t] = {call % '(t + 7)'};"
    x, flags, out = np.zeros((3, 32), np.int32)
    assert races(emulate(compiled(body), 1, 32, x, flags, out)) == []
    assert (flags + out).tolist() == expected


INTERPRETER = """__global__ void k(const int* plan, int steps, int* x, int* flags, int* out) {
    int t = threadIdx.x, me = blockIdx.x * 64 + t;
    for (const int* step = plan; step < plan + 3 * steps; step += 3) {
        int kind = step[0], who = step[1], what = step[2];
        unsigned mask = what ? 0x55555555u : 0xffffu;
        if (kind == 0 && who / 64 == blockIdx.x) __syncthreads();
        if (kind == 1 && who / 32 == me / 32 && mask >> t % 32 & 1) __syncwarp(mask);
        if (kind == 2 && who == me) __threadfence();
        if (kind == 3 && who == me) __threadfence_block();
        if (kind == 4 && who == me) out[step - plan] = atomicAdd(flags + what, 1);
        if (kind == 5 && who == me) out[step - plan] = __ldcg(x);
        if (kind == 6 && who == me) *x = step - plan + 1;
    }
}"""
BARRIER, WARP_SYNC, GPU_FENCE, BLOCK_FENCE, ATOMIC, READ, WRITE = range(7)
THREADS = [0, 1, 16, 32, 64, 65]
interpreter = functools.cache(lambda: from_cuda(INTERPRETER))


def is_ordered(plan):
    """Whether the first step happens before the last, by following sets of threads forward."""
    ordered, fenced, released = {plan[0][1]}, defaultdict(set), defaultdict(set)
    for kind, who, what in plan[1:-1]:
        if kind in (BARRIER, WARP_SYNC):
            mask = 0x55555555 if what else 0xFFFF
            warp = {t for t in range(128) if t // 32 == who // 32 and mask >> t % 32 & 1}
            team = warp if kind == WARP_SYNC else {t for t in range(128) if t // 64 == who // 64}
            for threads in (ordered, *fenced.values()):
                threads |= team if threads & team else set()
        elif kind == ATOMIC:
            for scope in ("gpu", who // 64):
                released[what] |= {scope} if who in fenced[scope] else set()
                ordered |= {who} if scope in released[what] else set()
        elif who in ordered:
            for scope in ("gpu", who // 64) if kind == GPU_FENCE else (who // 64,):
                fenced[scope].add(who)
    return plan[-1][1] in ordered


@st.composite
def plans(draw):
    """A chain of handoffs from one access to another, with some of its steps left out."""
    path = draw(st.lists(st.sampled_from(THREADS), min_size=2, max_size=4))
    steps, either = [], st.integers(0, 1)
    for sender, receiver in itertools.pairwise(path):
        fence = draw(st.sampled_from([GPU_FENCE, GPU_FENCE, BLOCK_FENCE]))
        flag = draw(either)
        signal = [(fence, sender, 0), (ATOMIC, sender, flag), (ATOMIC, receiver, flag)]
        sync = [(draw(st.sampled_from([BARRIER, WARP_SYNC])), sender, draw(either))]
        steps += draw(st.sampled_from([signal, signal[1:], sync, signal[:1] + sync]))
    first, last = draw(st.sampled_from([(WRITE, READ), (READ, WRITE), (WRITE, WRITE)]))
    return [(first, path[0], 0), *steps, (last, path[-1], 0)]


@settings(max_examples=120, derandomize=True, deadline=None)
@given(plans())
def test_agrees_with_a_direct_reading_of_the_model(plan):
    x, flags, out = np.zeros((3, 64), np.int32)
    report = emulate(interpreter(), 2, 64, np.array(plan, np.int32), len(plan), x, flags, out)
    errors = {kind for kind, severity in kinds(report) if severity == "error"}
    assert errors == (set() if is_ordered(plan) else {"race"})
