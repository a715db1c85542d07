"""Recursion, function pointers, jump tables, and barriers for part of a block."""

import math

import numpy as np
import pytest
from support.kernels import blamed, emulate, from_cuda, from_ptx, kinds

BUILDS = pytest.mark.parametrize("unoptimized", [False, True])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@BUILDS
def test_each_thread_recurses_to_its_own_depth(unoptimized):
    source = """__device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        __global__ void k(int* x) { x[threadIdx.x] = fib(x[threadIdx.x]); }"""
    x = (np.arange(40) % 11).astype(np.int32)
    assert emulate(from_cuda(source, unoptimized), 1, 40, x).stopped is None
    assert x.tolist() == [fibonacci(n % 11) for n in range(40)]


@BUILDS
def test_each_level_of_a_recursion_has_its_own_locals(unoptimized):
    source = """__device__ __noinline__ void odd(int n, int* sum);
        __device__ __noinline__ void even(int n, int* sum) {
            int own[3] = {1, 1, 1};
            if (n) odd(n - 1, own + n % 3);
            *sum = own[0] + own[1] + own[2] + n;
        }
        __device__ __noinline__ void odd(int n, int* sum) { int own; even(n, &own); *sum += own; }
        __global__ void k(int* x) { int sum; even(threadIdx.x, &sum); x[threadIdx.x] = sum; }"""
    x = np.zeros(9, np.int32)
    report = emulate(from_cuda(source, unoptimized), 1, 9, x)
    assert [finding for finding in report.findings if finding.severity == "error"] == []
    assert x.tolist() == [3 * (n + 1) + math.comb(n + 1, 2) for n in range(9)]


def test_a_mistake_deep_in_a_recursion_is_found():
    source = """__device__ __noinline__ int sum(const int* x, int n) {
            if (n < 0) return 0;
            int rest = sum(x, n - 1);
            return rest * 3 + x[n] * rest + 1;
        }
        __global__ void k(int* x) { x[0] = sum(x + 6, 4); }"""
    (finding,) = emulate(source, 1, 1, np.ones(8, np.int32)).findings
    assert (finding.kind, blamed(finding)) == (
        "out-of-bounds",
        ["return rest * 3 + x[n] * rest + 1;"],
    )


def test_a_recursion_with_no_end_is_named():
    source = """__device__ __noinline__ int down(int n) {
            return n == 0 ? 1 : down(n - 2) * n % 7 + down(n - 4) / 2;
        }
        __global__ void k(int* x) { *x = down(*x); }"""
    stopped = emulate(source, 1, 1, np.full(1, 7, np.int32)).stopped
    assert stopped.kind == "endless-loop" and "256 calls deep" in stopped.message
    assert "down(n - 2)" in blamed(stopped)[0]


POINTERS = """
    __device__ int twice(int a) { return 2 * a; }
    __device__ int square(int a) { return a * a; }
    __device__ int (*table[3])(int) = {twice, square, nullptr};
    __global__ void k(int* x, int kinds) { int t = threadIdx.x; x[t] = table[t % kinds](t); }"""


@BUILDS
def test_threads_call_through_different_pointers(unoptimized):
    x = np.zeros(10, np.int32)
    assert emulate(from_cuda(POINTERS, unoptimized), 1, 10, x, 2).stopped is None
    assert x.tolist() == [t * t if t % 2 else 2 * t for t in range(10)]


def test_a_call_through_a_null_pointer_is_the_users_mistake():
    stopped = emulate(POINTERS, 1, 10, np.zeros(10, np.int32), 3).stopped
    assert (stopped.kind, stopped.locations[0].note) == (
        "out-of-bounds",
        "block 0, thread 2 calls it",
    )


@BUILDS
def test_virtual_functions(unoptimized):
    source = """struct Shape { __device__ virtual int area() const { return -1; } };
        struct Square : Shape { int s; __device__ int area() const override { return s * s; } };
        __device__ __noinline__ int measure(const Shape* shape) { return shape->area(); }
        __global__ void k(int* x) {
            Shape plain; Square square; square.s = threadIdx.x;
            x[threadIdx.x] = measure(threadIdx.x % 2 ? &square : &plain);
        }"""
    x = np.zeros(6, np.int32)
    assert emulate(from_cuda(source, unoptimized), 1, 6, x).stopped is None
    assert x.tolist() == [-1, 1, -1, 9, -1, 25]


def test_a_jump_through_a_table():
    kernel = from_ptx("""
        .visible .entry k(.param .u64 out) {
            .reg .b32 t, v; .reg .b64 at;
            ld.param.u64 at, [out]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 4, at;
            CASES: .branchtargets A, B, A;
            brx.idx t, CASES;
            A: mov.u32 v, 7; bra DONE;
            B: mov.u32 v, 9;
            DONE: st.global.u32 [at], v; ret;
        }""")
    out = np.zeros(3, np.int32)
    assert emulate(kernel, 1, 3, out).stopped is None
    assert out.tolist() == [7, 9, 7]


HANDOVER = """__global__ void k(int* out) {
    __shared__ int slot[32];
    int lane = threadIdx.x %% 32, sum = 0;
    for (int turn = 0; turn < 3; ++turn) {
        if (threadIdx.x < 32) {
            %s
            sum += slot[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        } else if (threadIdx.x < 64) {
            slot[lane] = turn * 100 + lane + blockIdx.x;
            %s
            asm volatile("bar.sync 2, %d;" ::: "memory");
        }
    }
    if (threadIdx.x < 32) out[blockIdx.x * 32 + lane] = sum;
}"""
FULL = (
    'asm volatile("bar.sync 1, 64;" ::: "memory");',
    'asm volatile("bar.arrive 1, 64;" ::: "memory");',
)


def test_one_warp_hands_data_to_another_through_numbered_barriers():
    out = np.zeros((2, 32), np.int32)
    assert emulate(HANDOVER % (*FULL, 64), 2, 96, out).findings == []
    assert out.tolist() == [[300 + 3 * (31 - n + block) for n in range(32)] for block in (0, 1)]


def test_a_numbered_barrier_that_never_fills_is_named():
    stopped = emulate(HANDOVER % (*FULL, 96), 1, 128, np.zeros(32, np.int32)).stopped
    assert stopped.kind == "divergent-barrier"
    assert any("bar.sync 2, 96" in line for line in blamed(stopped))


def test_arriving_at_a_barrier_gives_no_order_to_the_one_who_arrives():
    source = """__global__ void k(int* out) {
        __shared__ int slot[32];
        if (threadIdx.x < 32) {
            slot[threadIdx.x] = 1;
            asm volatile("bar.sync 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            out[threadIdx.x - 32] = slot[threadIdx.x - 32];
        }
    }"""
    assert kinds(emulate(source, 1, 64, np.zeros(32, np.int32))) == [("race", "error")]
