"""CuPy's calls around a kernel: memory, streams, timers, random numbers, and other libraries."""

import copy
import gc
import importlib
import pickle

import cupy as cp
import cupyx
import numpy as np
import pytest
import torch
from cupyx.profiler import benchmark, time_range

from gpulearn.findings import KernelError

pytestmark = pytest.mark.filterwarnings("ignore:Times taken on the emulator")
BUMP = cp.RawKernel('extern "C" __global__ void k(float* x) { x[threadIdx.x] += 1; }', "k")


def test_raw_memory_and_its_copies():
    runtime, host = cp.cuda.runtime, np.arange(4, dtype="f4")
    address = runtime.malloc(16)
    runtime.memcpy(address, host.ctypes.data, 16, runtime.memcpyHostToDevice)
    BUMP((1,), (4,), (address,))
    pointer = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, 16, None), 0)
    assert cp.ndarray(2, "f4", pointer + 4, strides=(8,)).tolist() == [2, 4]
    other = cp.cuda.alloc(16)
    other.copy_from_device(pointer, 16)
    other.memset(0, 4)
    other.copy_to_host(host.ctypes.data, 16)
    runtime.free(address)
    assert host.tolist() == [0, 2, 3, 4]


@pytest.mark.emulator
def test_a_copy_past_the_end_or_in_the_wrong_direction_is_refused():
    x, host = cp.zeros(4, "f4"), np.zeros(8, "f4")
    with pytest.raises(KernelError, match="bad-argument: 32 bytes"):
        x.data.copy_from_host(host.ctypes.data, 32)
    with pytest.raises(KernelError, match="not an address in host memory"):
        cp.cuda.runtime.memcpy(host.ctypes.data, x.data.ptr, 16, cp.cuda.runtime.memcpyHostToDevice)


def test_a_pool_counts_and_limits_its_memory():
    pool = cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        x = cp.empty(100, "f4")
        assert (pool.used_bytes(), pool.total_bytes()) == (512, 512)
        del x
        assert (pool.used_bytes(), pool.total_bytes()) == (0, 512)
        pool.free_all_blocks()
        pool.set_limit(size=1024)
        with pytest.raises(cp.cuda.memory.OutOfMemoryError):
            cp.empty(2048, "u1")
    assert pool.total_bytes() == 0


def test_pinned_memory_on_a_stream_between_events():
    host = np.frombuffer(cp.cuda.alloc_pinned_memory(16), "f4", 4)
    host[:], x, back = range(4), cp.empty(4, "f4"), cupyx.zeros_pinned(4, "f4")
    start, end, called = cp.cuda.Event(), cp.cuda.Event(), []
    with cp.cuda.Stream(non_blocking=True) as stream, time_range("work"):
        assert cp.cuda.get_current_stream() == stream != cp.cuda.Stream.null
        start.record()
        x.set(host, stream)
        BUMP((1,), (4,), (x,))
        x.get(stream, out=back)
        BUMP((1,), (2,), (back.ctypes.data,))
        stream.launch_host_func(called.append, "done")
        end.record()
    end.synchronize()
    assert cp.cuda.get_current_stream() == cp.cuda.Stream.null
    assert (back.tolist(), called) == ([2, 3, 3, 4], ["done"])
    assert cp.cuda.get_elapsed_time(start, end) > 0
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError):
        cp.cuda.get_elapsed_time(start, cp.cuda.Event())


@pytest.mark.emulator
def test_a_benchmark_calls_its_function_once():
    x = cp.zeros(1, "f4")
    timing = benchmark(BUMP, ((1,), (1,), (x,)), n_repeat=10_000, name="bump")
    assert x.item() == 1 and timing.gpu_times.mean() > 0 and "emulated" in str(timing)


def test_an_empty_grid_or_block_is_raised_to_one():
    x = cp.zeros(1, "f4")
    BUMP((0,), (1,), (x,))
    BUMP((1,), (0,), (x,))
    assert x.item() == 2


def test_a_float_is_refused_in_the_first_place_of_a_grid_and_rounded_down_in_the_others():
    x = cp.zeros(1, "f4")
    with pytest.raises(TypeError, match="cannot be interpreted as an integer"):
        BUMP((2.0,), (1,), (x,))
    BUMP((1, 1.5), (1,), (x,))
    assert x.item() == 1


def test_random_numbers():
    def draw():
        cp.random.seed(3)
        order = cp.arange(50)
        cp.random.shuffle(order)
        return order.tolist(), cp.random.randn(3, dtype="f4").tolist()

    assert draw() == draw() and sorted(draw()[0]) == list(range(50)) != draw()[0]
    assert cp.random.RandomState(1).rand(2, 3, dtype="f4").dtype == "f4"
    assert set(cp.random.default_rng(1).integers(2, size=99, dtype="i4").tolist()) == {0, 1}
    assert set(cp.random.choice(cp.asarray([4, 9]), 99).tolist()) == {4, 9}


def test_routines_that_are_more_than_functions():
    x, at = cp.zeros(4, "f4"), cp.asarray([0, 0, 3])
    cp.add.at(x, at, 1)
    assert (x.tolist(), cp.add.reduce(x).item()) == ([2, 0, 0, 1], 3)
    rows, columns = cp.mgrid[:2, :3]
    assert isinstance(rows, cp.ndarray) and (rows * columns).sum().item() == 3
    assert cp.may_share_memory(x, x[1:]) is True and x[1:].base is x
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == x.tolist()
    cp.testing.assert_allclose(cp.fft.irfft(cp.fft.rfft(x)), x, atol=1e-6)
    cp.testing.assert_allclose(cp.linalg.solve(2 * cp.eye(4), x), x / 2)
    with pytest.raises(AssertionError):
        cp.testing.assert_array_equal(x, np.zeros(4))


def test_which_results_keep_a_transposed_layout():
    turned = cp.ones((2, 3), "f4").T
    for result in (turned * 2, cp.exp(turned), turned.copy(), turned.T[:, [1, 0]]):
        assert result.flags.c_contiguous
    for result in (turned.astype("f8"), cp.zeros_like(turned), cp.asarray(np.ones((2, 3)).T)):
        assert result.flags.f_contiguous and not result.flags.c_contiguous


def test_the_few_routines_that_take_host_arrays():
    x, host = cp.arange(3.0), np.arange(3.0)
    assert cp.allclose(x, host) and np.allclose(host, x) and cp.zeros_like(host).shape == (3,)
    x[[0, 2]] = host[1:]
    assert x.tolist() == [1, 1, 2]
    with pytest.raises(ValueError, match="non-scalar"):
        x[:] = host


@pytest.mark.parametrize("export", [lambda value: value, torch.utils.dlpack.to_dlpack])
def test_dlpack_shares_memory_and_keeps_it_alive(export):
    tensor = torch.arange(6.0, device="cuda").reshape(2, 3)
    array = cp.from_dlpack(export(tensor.T[1:]))
    array += 10
    assert tensor.tolist() == [[0, 11, 12], [3, 14, 15]]
    back = torch.from_dlpack(array[1].__dlpack__())
    del tensor, array
    gc.collect()
    BUMP((1,), (1,), (back[0].data_ptr(),))
    assert back.is_cuda and back.tolist() == [13, 15]


def test_numpy_refuses_a_device_arrays_capsule():
    for device_array in (cp.ones(2), torch.ones(2, device="cuda")):
        with pytest.raises((RuntimeError, BufferError)):
            np.from_dlpack(device_array)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("from cupy.cuda.texture import CUDAarray; CUDAarray()", "cupy.cuda.texture.CUDAarray"),
        ("from cupyx import jit; jit.rawkernel()", "cupyx.jit.rawkernel"),
        ("import cupyx.scipy.sparse as sp; sp.eye(2)", "cupyx.scipy.sparse.eye"),
        ("cp.cuda.Stream().begin_capture()", "Stream.begin_capture"),
        ("cp.cuda.runtime.graphLaunch(0, 0)", "cupy.cuda.runtime.graphLaunch"),
    ],
)
def test_what_is_missing_is_named_where_it_is_used(code, name):
    with pytest.raises(KernelError, match=f"unsupported: .* {name}") as raised:
        exec(code)
    assert raised.value.finding.locations[0].text == "exec(code)"


def test_a_typo_is_still_a_typo():
    assert hasattr(cp.cuda, "texture") and hasattr(cp.cuda.Stream(), "begin_capture")
    for owner in (
        cp,
        cp.cuda,
        cp.cuda.runtime,
        cp.random,
        cupyx,
        cp.ones(1),
        cp.cuda.Stream(),
        BUMP,
    ):
        assert not hasattr(owner, "synchronise")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("cupyx.profile")
