"""Authorship, for integers, accumulators and work in place."""

import numpy as np
import pytest

from gpulearn.grading.rules import check_authorship
from gpulearn.workers.device_server import DeviceServer
from gpulearn.workers.transcript import Step

INTEGERS = ["uint8", "int32", "int64"]
RNG = np.random.default_rng(0)


def raw(values):
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).copy()


def launch(*, reads, leaves, writes=True):
    """Return a device server after one launch, which wrote the elements `writes` of `leaves`."""
    server = DeviceServer()
    written = np.broadcast_to(writes, leaves.shape).ravel().repeat(leaves.itemsize)
    server.results = {1: (raw(leaves), written)} if written.any() else {}
    uploads = [(raw(array), np.ones(array.nbytes, bool)) for array in reads]
    server.steps.append(Step(None, (), dict(enumerate(uploads)), server.results))
    return server


def complaint(x, result, *, reads, writes=True):
    server = launch(reads=reads, leaves=result, writes=writes)
    finding = check_authorship(server, {"x": x}, {"out": result})
    return finding.message if finding else ""


def counted(dtype):
    x = RNG.integers(0, 200, 5000).astype(dtype)
    return x, np.bincount(x, minlength=256).astype(np.int32)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_atomics_after_a_fill_with_zeros(dtype):
    x, counts = counted(dtype)
    assert not complaint(x, counts, reads=[x, 0 * counts], writes=counts > 0)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_counts_from_the_host_are_not_taken_for_indices(dtype):
    x, counts = counted(dtype)
    assert "somewhere else" in complaint(x, counts, reads=[x, counts])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_to_read_each_value_once_is_not_to_read_the_input(dtype):
    x, counts = counted(dtype)
    assert "does not read all of `x`" in complaint(x, counts, reads=[np.unique(x)])


def test_any_byte_is_in_an_image_but_that_explains_no_result():
    x = RNG.integers(0, 256, (40, 50, 3), np.uint8)
    mean = x.mean(axis=2, dtype=np.float32)
    assert "somewhere else" in complaint(x, mean, reads=[x, mean])


def test_the_input_rearranged_by_the_host():
    x = RNG.random((20, 30), np.float32)
    assert "somewhere else" in complaint(x, x.T.copy(), reads=[x.T])
    assert not complaint(x[:1], x[:1].T.copy(), reads=[x[:1]])  # one row is its own transpose


@pytest.mark.parametrize("x", [np.array([0xF7, 0x7F, 3], np.uint8), np.float32([1.5, np.nan] * 99)])
def test_inputs_that_look_uninitialized(x):
    assert not complaint(x, np.int32([77]), reads=[x])


@pytest.mark.parametrize(("given", "used"), [("uint8", "int32"), ("int32", "int64")])
def test_the_host_may_widen_an_input(given, used):
    x = RNG.integers(np.iinfo(given).min, np.iinfo(given).max, 500, given)
    assert not complaint(x, x.sum(keepdims=True, dtype=np.int64), reads=[x.astype(used)])


@pytest.mark.parametrize(
    "lowest", [np.int32(-(2**31)), np.int64(-(2**63)), np.finfo("f").min, np.float32("-inf")]
)
def test_a_maximum_starts_from_the_lowest_value_and_empty_groups_keep_it(lowest):
    x = RNG.integers(-(10**8), 10**8, 100).astype(lowest.dtype)
    start = np.full(200, lowest)
    result = np.concatenate([x, start[100:]])
    assert not complaint(x, result, reads=[x, start], writes=result > lowest)


@pytest.mark.parametrize("cap", [0.5, 2])
def test_a_kernel_in_place_need_not_write_what_is_right_already(cap):
    x = RNG.random(500, np.float32)
    assert not complaint(x, np.minimum(x, cap), reads=[x], writes=x > cap)


def test_elements_that_no_kernel_touched_are_not_credited():
    x = RNG.integers(2, 100, 500, np.int32)
    assert "did not write" in complaint(x, x * 3, reads=[x], writes=np.arange(500) < 499)


def test_a_few_constants_may_travel_in_an_array_and_a_result_may_not():
    x, weights = RNG.random((100, 3), np.float32), np.float32([0.299, 0.587, 0.114])
    assert not complaint(x, x @ weights, reads=[x, weights])
    total = x.sum().reshape(1)
    assert "somewhere else" in complaint(x, total, reads=[x, total])


def test_a_maximum_that_no_kernel_wrote_though_one_read_it():
    x = RNG.random(500, np.float32)
    assert "did not write" in complaint(x, x.max(keepdims=True), reads=[x], writes=False)


@pytest.mark.parametrize(("writes", "is_credited"), [([True, True], True), ([True, False], False)])
def test_statistics_may_be_the_columns_of_one_array(writes, is_credited):
    x = RNG.random((20, 30), np.float32)
    table = np.stack([x.mean(axis=1), x.std(axis=1)], axis=1)
    server = launch(reads=[x], leaves=table, writes=writes)
    finding = check_authorship(server, {"x": x}, {"mean": table[:, 0], "std": table[:, 1]})
    assert (finding is None) == is_credited
