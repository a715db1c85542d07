"""Races between streams, in the user's own kernels and in each library's copies."""

import cupy as cp
import cupyx
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from numba import cuda

pytestmark = pytest.mark.emulator


@triton.jit
def triton_copy(source, target, step, ATOMIC: tl.constexpr = False):
    i = tl.arange(0, 32) * step
    if ATOMIC:
        tl.atomic_add(target + i, tl.load(source + i))
    else:
        tl.store(target + i, tl.load(source + i))


@cuda.jit
def numba_copy(source, target):
    target[cuda.grid(1)] = source[cuda.grid(1)]


cupy_copy = cp.RawKernel(
    """extern "C" __global__ void copy(const float* source, float* target) {
        target[threadIdx.x] = source[threadIdx.x];
    }""",
    "copy",
)


def kinds(findings):
    return [finding.kind for finding in findings()]


def tensors(count):
    made = [torch.zeros(64, device="cuda") for _ in range(count)]
    torch.cuda.synchronize()
    return made


@pytest.mark.parametrize("waits", [False, True])
def test_a_triton_kernel_runs_on_the_current_stream(findings, waits):
    (x, y), side = tensors(2), torch.cuda.Stream()
    x.fill_(1)
    if waits:
        side.wait_stream(torch.cuda.current_stream())
    with side:
        triton_copy[(1,)](x, y, 2)
    assert [finding.message for finding in findings()] == [
        "`triton_copy` on stream 1 may read `source` before `fill_` on the default stream has "
        "finished with it"
    ] * (not waits)


@pytest.mark.parametrize(("start", "atomic", "races"), [(1, False, 0), (0, False, 1), (0, True, 0)])
def test_only_the_bytes_used_count_and_atomics_do_not_race(findings, start, atomic, races):
    x, y = tensors(2)
    for offset in (0, start):
        with torch.cuda.Stream():
            triton_copy[(1,)](x, y[offset:], 2, atomic)
    assert kinds(findings) == ["race"] * races


def test_a_triton_kernel_in_a_backward_pass_follows_autograd(findings):
    class Copy(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())

        @staticmethod
        def backward(context, gradient):
            triton_copy[(1,)](saved, result := torch.zeros_like(gradient), 2)
            return result

    with torch.cuda.Stream():
        saved = torch.ones(64, device="cuda")
        loss = Copy.apply(saved.clone().requires_grad_()).sum()
    loss.backward()
    assert findings() == []


@pytest.mark.parametrize("replays", [False, True])
def test_a_graphs_result_is_uninitialized_until_a_replay(findings, replays):
    (x,), graph = tensors(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + 1
    if replays:
        graph.replay()
    y.sum().item()
    assert kinds(findings) == ["uninitialized-read"] * (not replays)


def test_a_replayed_kernel_runs_on_the_stream_of_the_replay(findings):
    (x, y), graph = tensors(2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        triton_copy[(1,)](x, y, 2)
    graph.replay()
    x.fill_(1)
    assert findings() == []
    with torch.cuda.Stream():
        graph.replay()
    assert set(kinds(findings)) == {"race"}


@pytest.mark.parametrize("use", [lambda a: a[0], np.sum, "copy", "fill", "add"])
def test_an_earlier_numpy_view_of_pinned_memory_is_followed(findings, use):
    (x,), host = tensors(1), torch.ones(64).pin_memory()
    named = {
        "copy": lambda a: a.copy(),
        "fill": lambda a: a.fill(0),
        "add": lambda a: a.__iadd__(1),
    }
    view, use = host.numpy(), named.get(use, use)
    host[:32].copy_(x[:32], non_blocking=True)
    use(view[32:].reshape(-1))
    assert findings() == []
    use(view.reshape(-1))
    assert kinds(findings) == ["race"]


@pytest.mark.parametrize("order", ["none", "event", "sync", "default stream"])
def test_numbas_streams_wait_only_for_the_default_stream(findings, order):
    x, y, z = (cuda.to_device(np.zeros(32, "f4")) for _ in range(3))
    first, second = cuda.stream(), cuda.stream()
    numba_copy[1, 32, first](x, y)
    if order == "event":
        (event := cuda.event()).record(first)
        event.wait(second)
    elif order == "sync":
        first.synchronize()
    elif order == "default stream":
        numba_copy[1, 32](x, z)
    numba_copy[1, 32, second](y, z)
    z.copy_to_host()
    assert kinds(findings) == ["race"] * (order == "none")


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("syncs", [False, True])
def test_only_a_download_to_pinned_memory_returns_early(findings, is_pinned, syncs):
    host, stream = (cuda.pinned_array if is_pinned else np.empty)(32, "f4"), cuda.stream()
    host[:] = 1
    x = cuda.to_device(host, stream=stream)
    numba_copy[1, 32, stream](x, y := cuda.device_array_like(x, stream=stream))
    y.copy_to_host(host, stream=stream)
    if syncs:
        stream.synchronize()
    assert host.sum() == 32
    assert kinds(findings) == ["race"] * (is_pinned and not syncs)


@pytest.mark.parametrize(
    ("non_blocking", "waits"), [(False, False), (True, False), (True, True)], ids=str
)
def test_a_non_blocking_cupy_stream_ignores_the_default_stream(findings, non_blocking, waits):
    x, y, stream = cp.ones(32, "f4"), cp.empty(32, "f4"), cp.cuda.Stream(non_blocking=non_blocking)
    if waits:
        stream.wait_event(cp.cuda.Stream.null.record())
    with stream:
        cupy_copy((1,), (32,), (x, y))
        assert y.get().sum() == 32
    assert kinds(findings) == ["race"] * (non_blocking and not waits)


@pytest.mark.parametrize("syncs", [False, True])
def test_the_host_may_not_refill_a_buffer_that_cupy_is_uploading(findings, syncs):
    host, x, stream = cupyx.empty_pinned(32, "f4"), cp.empty(32, "f4"), cp.cuda.Stream()
    host[:] = 1
    x.set(host, stream=stream)
    if syncs:
        stream.synchronize()
    np.copyto(dst=host, src=2)
    assert kinds(findings) == ["race"] * (not syncs)


def test_libraries_that_share_an_array_share_its_history(findings):
    (x, y), side = tensors(2), torch.cuda.Stream()
    with side:
        x.fill_(1)
        with cp.cuda.ExternalStream(side.cuda_stream):
            cupy_copy((1,), (32,), (cp.asarray(x), cp.asarray(y)))
        numba_copy[1, 32](x, y)  # DLPack makes Numba's stream wait
        assert findings() == []
        x[32:].fill_(2)
    cupy_copy((1,), (32,), (cp.asarray(x[32:]), cp.asarray(y)))
    assert kinds(findings) == ["race"]
