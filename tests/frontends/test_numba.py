"""Plain Numba code, which must behave the same on the emulator and on a GPU."""

import math

import numpy as np
import pytest
import torch
from numba import cuda, float32
from numba.cuda.core.errors import TypingError

from gpulearn.device.emulated import current_device
from gpulearn.diagnostics.exceptions import explain
from gpulearn.findings import KernelError

pytestmark = pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used)")


@cuda.jit
def double(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= 2


def test_host_arrays_views_and_streams():
    host = np.arange(10, dtype=np.float32)
    double[1, 32](host)
    stream = cuda.stream()
    device = cuda.to_device(host, stream)
    double[1, 32, stream](device[1::3])
    stream.synchronize()
    assert device.copy_to_host().tolist() == [0, 4, 4, 6, 16, 10, 12, 28, 16, 18]


def test_signatures_device_functions_and_math():
    @cuda.jit(device=True)
    def wave(x):
        return math.sin(x) * math.exp(-x / 9)

    @cuda.jit("void(float64[:, :], int32, boolean)")
    def kernel(out, shift, flip):
        row, col = cuda.grid(2)
        out[row, col] = wave((row - shift) // 2 + col) * (-1 if flip else 1)

    out = cuda.device_array((4, 6), order="F")
    kernel[(2, 2), (2, 3)](out, 3, True)
    x = (np.arange(4)[:, None] - 3) // 2 + np.arange(6)
    np.testing.assert_allclose(out.copy_to_host(), -np.sin(x) * np.exp(-x / 9), rtol=1e-13)


def test_a_torch_tensor_is_shared_and_not_copied():
    tensor = torch.arange(5.0, device="cuda")
    double.forall(4)(tensor[1:])
    assert tensor.tolist() == [0, 2, 4, 6, 8]
    cuda.as_cuda_array(tensor)[0] = 7
    assert tensor[0].item() == 7


def test_atomics_and_dynamic_shared_memory():
    @cuda.jit
    def histogram(values, counts):
        local, t = cuda.shared.array(0, np.int32), cuda.threadIdx.x
        if t < counts.size:
            local[t] = 0
        cuda.syncthreads()
        cuda.atomic.add(local, values[cuda.grid(1)], 1)
        cuda.syncthreads()
        if t < counts.size:
            cuda.atomic.add(counts, t, local[t])

    values, counts = (
        np.random.default_rng(0).integers(0, 7, 256),
        cuda.to_device(np.zeros(7, np.int32)),
    )
    histogram[4, 64, 0, 28](cuda.to_device(values), counts)
    assert counts.copy_to_host().tolist() == np.bincount(values).tolist()


def test_a_typing_error_is_numbas_own_and_names_the_line():
    @cuda.jit
    def kernel(x):
        x[0] = x.colour

    with pytest.raises(TypingError) as raised:
        kernel[1, 1](cuda.device_array(1))
    finding = explain(raised.value)
    assert (finding.kind, finding.locations[0].text) == ("compile-error", "x[0] = x.colour")


@pytest.mark.emulator
def test_findings_use_the_users_names_and_lines(reports):
    @cuda.jit(device=True)
    def fetch(table, row):
        return table[row, 2]

    @cuda.jit(debug=True, opt=False)
    def kernel(out):
        patch = cuda.shared.array((4, 5), float32)
        out[0] = fetch(patch, 3)

    kernel[1, 1](cuda.device_array(1))
    (finding,) = reports[0].findings
    assert "patch[3, 2]" in finding.message
    assert (finding.locations[0].file, finding.locations[0].text) == (
        __file__,
        "return table[row, 2]",
    )


@pytest.mark.emulator
def test_copies_are_counted_and_a_host_tensor_is_refused():
    before = current_device().counters.copy()
    cuda.to_device(np.zeros(100))[:10].copy_to_host()
    assert current_device().counters - before == {
        "bytes_to_device": 800,
        "bytes_to_host": 80,
        "copies": 2,
        "syncs": 1,
    }
    with pytest.raises(KernelError, match="host memory"):
        double[1, 1](torch.ones(1))


def test_the_device_is_detected():
    assert cuda.is_available() and cuda.detect()
    assert cuda.get_current_device().WARP_SIZE == 32


def test_a_debug_build_raises_in_python_and_then_runs_again():
    @cuda.jit(debug=True, opt=False)
    def divide(x):
        x[cuda.grid(1)] = 6 // x[cuda.grid(1)]

    with pytest.raises(ZeroDivisionError, match=r"tid=\[0, 0, 1\]"):
        divide[1, 2](np.array([1, 0]))
    x = np.array([2, 3])
    divide[1, 2](x)
    assert x.tolist() == [3, 2]


def test_forall_keeps_within_a_kernels_launch_bounds():
    @cuda.jit(launch_bounds=64)
    def block_size(out):
        out[cuda.grid(1)] = cuda.blockDim.x

    out = np.zeros(128)
    block_size.forall(128)(out)
    assert set(out) == {64}


def test_max_registers_limits_the_registers():
    def polynomial(x):
        powers = cuda.local.array(24, np.float64)
        for n in range(24):
            powers[n] = x[n]
        cuda.syncthreads()
        for n in range(24):
            x[n] = powers[23 - n]

    free, capped = (cuda.jit("void(f8[::1])", max_registers=n)(polynomial) for n in (None, 32))
    assert capped.get_regs_per_thread() <= 32 < free.get_regs_per_thread()


def test_a_bfloat16_tensor_keeps_its_type():
    tensor = torch.tensor([1.5, -3], dtype=torch.bfloat16, device="cuda")
    double[1, 2](tensor)
    assert tensor.tolist() == [3, -6]


def test_an_event_that_was_never_recorded_has_no_time():
    with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="INVALID_HANDLE"):
        cuda.event().elapsed_time(cuda.event())


@pytest.mark.emulator  # on a GPU, numba-cuda 0.30 fails inside add_callback
def test_a_callback_follows_the_streams_earlier_work():
    stream, x, seen = cuda.stream(), cuda.mapped_array(1), []
    x[0] = 4
    double[1, 1, stream](x)
    stream.add_callback(lambda stream, status, label: seen.append((status, label, x[0])), "done")
    stream.synchronize()
    assert seen == [(0, "done", 8)]
