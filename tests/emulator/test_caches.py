"""The emulator's caches change no result and hide no finding."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from support.kernels import emulate, fresh, from_cuda, from_ptx, kinds

from gpulearn.emulator.decode import decode
from gpulearn.findings import KernelError

pytestmark = pytest.mark.emulator


def test_a_register_that_is_loaded_again_is_flushed_again():
    source = """__global__ void k(const float* x, float* out, int n) {
      #pragma unroll 1
      for (int i = 0; i < n; i++) out[i] = x[i] * 1e30f;
    }"""
    x, out = np.array([1, 1e-40, 2, 1e-40], np.float32), fresh(4)
    emulate(from_cuda(source, options=("-ftz=true",)), 1, 1, x, out, 4)
    assert out.tolist() == [np.float32(1e30), 0, np.float32(2e30), 0]


def test_an_address_that_all_lanes_share_is_checked_for_each_set_of_lanes():
    source = """__global__ void k(int* out, int n) {
      int a[4];
      for (int i = 0; i < n; i++) {
        if (i == 0 && threadIdx.x < 16) a[n] = 7;
        if (i == 1 || threadIdx.x < 16) out[threadIdx.x] = a[n];
      }
    }"""
    report = emulate(from_cuda(source, unoptimized=True), 1, 32, fresh(32, np.int32), 2)
    assert kinds(report) == [("uninitialized-read", "error")]
    assert "thread 16" in report.findings[0].locations[0].note


def test_a_call_passes_shared_and_private_arguments_alike():
    source = """__device__ __noinline__ int add(int a, int b) { return a + b; }
    __global__ void k(int* out, int n) {
      if (threadIdx.x % 2) out[threadIdx.x] = add(n, threadIdx.x);
    }"""
    out = np.zeros(4, np.int32)
    emulate(from_cuda(source, unoptimized=True), 1, 4, out, 10)
    assert out.tolist() == [0, 11, 0, 13]


def test_a_failed_decode_leaves_the_garbage_collector_on():
    with pytest.raises(KernelError):
        decode(replace(from_ptx(".entry k() { ret; }"), entry="missing"))
    assert gc.isenabled()
