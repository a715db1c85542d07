import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import emulate

from gpulearn.emulator.lanes import ActiveMask
from gpulearn.profiler.transactions import sectors, wavefronts

LANES = st.lists(st.none() | st.integers(0, 300), min_size=64, max_size=64).filter(any)
WARP = ActiveMask(np.ones(32, bool))


@given(LANES)
def test_counts_agree_with_the_definitions(words):
    group = ActiveMask(np.array([word is not None for word in words]))
    starts = np.array([4 * word for word in words if word is not None])
    warps = [set(words[:32]) - {None}, set(words[32:]) - {None}]
    assert sectors(group, starts) == sum(len({word // 8 for word in warp}) for warp in warps)
    deepest = (max(sum(word % 32 == bank for word in warp) for bank in range(32)) for warp in warps)
    assert wavefronts(group, starts, 4) == sum(deepest)


@pytest.mark.parametrize(
    ("width", "stride", "expected"),
    [(1, 1, 1), (8, 8, 2), (8, 0, 1), (8, 16, 4), (16, 16, 4), (16, 0, 2), (16, 128, 32)],
)
def test_wavefronts_of_other_widths(width, stride, expected):
    assert wavefronts(WARP, np.arange(32) * stride, width) == expected


def test_work_is_counted_by_kind():
    source = """__global__ void k(float4* x, double* y, int* count) {
        float4 v = x[threadIdx.x];
        float f = __shfl_xor_sync(~0u, fmaf(v.x, v.y, v.z), 1) + v.w;
        __syncthreads();
        y[threadIdx.x] = f * 3.1;
        if (threadIdx.x < 5) atomicMax(count, (int)f);
    }"""
    counters = emulate(
        source, 1, 64, np.ones(256, np.float32), np.zeros(64), np.zeros(1, np.int32)
    ).counters
    expected = {
        "flops_f32": 3 * 64,
        "flops_f64": 64,
        "shuffles": 2,
        "barriers": 2,
        "global_atomics": 5,
        "global_load_requests_16B": 2,
        "global_load_sectors": 32,
        "global_store_bytes": 512,
        "busiest_thread_accesses": 3,
        "busiest_block_load_bytes": 64 * 16,
        "threads": 64,
    }
    assert {name: counters[name] for name in expected} == expected


def test_the_busiest_thread_is_found_for_shared_memory_too():
    source = """
    __global__ void k(float* out) {
        __shared__ volatile float tile[64];
        tile[threadIdx.x] = threadIdx.x;
        __syncthreads();
        if (threadIdx.x == 5) {
            float sum = 0;
            for (int i = 0; i < 64; ++i) sum += tile[i];
            out[blockIdx.x] = sum;
        }
    }"""
    counters = emulate(source, 3, 64, np.zeros(3, np.float32)).counters
    assert counters["busiest_thread_shared_accesses"] == 1 + 64
    assert counters["busiest_thread_accesses"] == 1
