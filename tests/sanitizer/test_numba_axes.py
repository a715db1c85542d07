"""Numba indices that leave their axis but not their array, and uninitialized local arrays."""

import numpy as np
import pytest
from numba import cuda, float32, int8
from numba.cuda import cgutils
from support.kernels import blamed

pytestmark = pytest.mark.emulator
RECORD = np.dtype([("pair", np.float32, 2), ("mass", np.float32)])


@cuda.jit(device=True)
def element(table, row, col):
    return table[row, col]  # <- here


def store(a, out, k):
    a[1, k] = 1  # <- here


def atomic(a, out, k):
    cuda.atomic.add(a, (1, k), 1)  # <- here


def device_function(a, out, k):
    out[0] = element(a, 1, k)


def row_view(a, out, k):
    row = a[1]
    out[0] = row[k]  # <- here


def column_view(a, out, k):
    column = a[:, k]  # <- here
    out[0] = column[0]


def slice_of_a_vector(a, out, k):
    head = out[:4]
    head[k] = 1  # <- here


def after_an_ellipsis(a, out, k):
    out[0] = a[..., k][0]  # <- here


def wrapped_too_far(a, out, k):
    out[0] = a[1, -k - 1]  # <- here


def shared(a, out, k):
    tile = cuda.shared.array((4, 4), float32)
    tile[1, k] = 1  # <- here
    out[0] = tile[1, k]


def shared_atomic(a, out, k):
    tile = cuda.shared.array((4, 4), float32)
    tile[:] = 0
    cuda.atomic.max(tile, (1, k), 2)  # <- here
    out[0] = tile[1, 3]


def local(a, out, k):
    table = cuda.local.array((4, 4), float32)
    for i in range(4):
        for j in range(4):
            table[i, j] = a[i, j]
    out[0] = table[1, k]  # <- here


def launch(function, reports, k, threads=1):
    a = cuda.to_device(np.ones((4, 4), np.float32))
    cuda.jit(function)[1, threads](a, cuda.to_device(np.zeros(8, np.float32)), k)
    return [finding for finding in reports[-1].findings if finding.severity == "error"]


@pytest.mark.parametrize(
    "function",
    [
        *(store, atomic, device_function, row_view, column_view, slice_of_a_vector),
        *(after_an_ellipsis, wrapped_too_far, shared, shared_atomic, local),
    ],
)
def test_an_index_past_its_axis_is_found_and_the_last_one_inside_is_not(function, reports):
    kernel = cuda.jit(function)
    a, out = cuda.to_device(np.ones((4, 4), np.float32)), cuda.to_device(np.zeros(8, np.float32))
    kernel[1, 1](a, out, 3)
    assert [finding for finding in reports[-1].findings if finding.severity == "error"] == []
    kernel[1, 1](a, out, 4)
    finding = reports[-1].findings[0]
    assert finding.kind == "out-of-bounds" and finding.message.endswith("which is 4 long")
    assert any("<- here" in text for text in blamed(finding))


def test_a_debug_build_is_checked_too(reports):
    a = cuda.to_device(np.ones((4, 4), np.float32))
    cuda.jit(debug=True, opt=False)(atomic)[1, 1](a, a[0], 4)
    assert [finding.kind for finding in reports[-1].findings] == ["out-of-bounds"]


def test_the_finding_names_the_array_the_axis_and_the_index(reports):
    (finding,) = launch(wrapped_too_far, reports, 4)
    assert finding.message == "wrapped_too_far indexes outside axis 1 of a, which is 4 long"
    assert finding.locations[0].note == "block 0, thread 0 has index -5"


def test_a_constant_index_past_a_local_row_is_found(reports):
    def kernel(a, out, k):
        table = cuda.local.array((2, 2), float32)
        for i in range(2):
            for j in range(2):
                table[i, j] = a[i, j]
        out[0] = table[0, 2]

    (finding,) = launch(kernel, reports, 0)
    assert "axis 1 of table" in finding.message


def test_an_index_past_a_field_of_a_record_is_found(reports):
    @cuda.jit
    def kernel(bodies, k):
        bodies[0].pair[k] = 1

    kernel[1, 1](cuda.to_device(np.zeros(2, RECORD)), 2)
    assert [finding.kind for finding in reports[-1].findings] == ["out-of-bounds"]


def test_views_that_are_never_read_and_indices_that_wrap_are_legal(reports):
    def kernel(a, out, k):
        t = cuda.threadIdx.x
        column, rest = a[:, t], a[1, t:]
        total = a[-1, -4] + a[::-1, ::-1][0, 3]
        for value in rest:
            total += value
        if t < k:
            out[t] = total + column[t - 4] + cuda.atomic.add(out, -1 - t, 0)

    assert launch(kernel, reports, 4, threads=8) == []


def test_the_second_run_leaves_the_results_of_the_first(reports):
    a = cuda.to_device(np.zeros((4, 4), np.float32))
    cuda.jit(atomic)[1, 8](a, a[0], 2)
    assert len(reports) == 1 and a.copy_to_host().sum() == 8


def tally(a, out, k):
    sums = cuda.local.array(3, float32)  # <- here
    for c in range(3):
        sums[c] += a[0, c]
    out[0] = sums[0] + sums[1] + sums[2]


def histogram(a, out, k):
    counts = cuda.local.array(600, int8)  # <- here
    counts[k] += 1
    out[0] = counts[k]


def partly_set(a, out, k):
    table = cuda.local.array((2, 2), np.complex64)  # <- here
    table[0, 0] = table[0, 1] = table[1, 0] = 1
    out[0] = table[1, 1].imag


def only_compared(a, out, k):
    best = cuda.local.array(1, np.float64)  # <- here
    if a[0, 0] > best[0]:
        out[0] = 1


@pytest.mark.parametrize("function", [tally, histogram, partly_set, only_compared])
def test_an_uninitialized_local_array_is_found(function, reports):
    (finding,) = launch(function, reports, 2)
    assert finding.kind == "uninitialized-read" and "<- here" in blamed(finding)[0]


def test_local_elements_that_reach_no_result_may_stay_uninitialized(reports):
    def kernel(a, out, k):
        values = cuda.local.array(8, float32)
        for i in range(k):
            values[i] = a[0, i]
        for i in range(8):
            if values[i] > 0:
                values[i] = 2 * values[i] + a[1, 1]
        for i in range(k):
            out[i] = values[i]

    assert launch(kernel, reports, 3) == []


def test_a_kernel_with_nothing_to_show_gets_no_second_build(reports):
    def kernel(a, out, k):
        pair = cuda.local.array(2, float32)
        pair[0], pair[1] = k, 2
        tile = cuda.shared.array((2, 2), float32)
        tile[1, 1] = pair[0] * pair[1]

    launch(kernel, reports, 0)
    assert reports[-1].launch.kernel.instrumented == ""


@pytest.mark.parametrize("function", [atomic, local])
def test_instrumenting_leaves_the_counted_build_as_it_was(function, reports, monkeypatch):
    launch(function, reports, 3)
    monkeypatch.setattr(cgutils, "get_item_pointer", cgutils.get_item_pointer.__wrapped__)
    launch(function, reports, 3)
    assert reports[0].launch.kernel.instrumented
    assert reports[0].counters == reports[1].counters


def test_an_index_that_comes_from_memory_is_checked(reports):
    @cuda.jit
    def count(labels, table):
        cuda.atomic.add(table, (0, labels[cuda.grid(1)]), 1)

    table = cuda.to_device(np.zeros((2, 3), np.int32))
    count[1, 3](cuda.to_device(np.array([2, 3, 0])), table)
    assert reports[-1].findings[0].locations[0].note == "block 0, thread 1 has index 3"
    assert table.copy_to_host().tolist() == [[1, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(("alignment", "found"), [(None, ["misaligned"]), (8, [])])
def test_a_wider_view_of_a_shared_array_needs_its_alignment(alignment, found, reports):
    def kernel(a, out, k):
        weights = cuda.shared.array(3, float32)
        tile = cuda.shared.array(8, float32, alignment)
        weights[k] = tile[2 * k] = tile[2 * k + 1] = 1
        cuda.syncthreads()
        out[0] = weights[k] * tile.view(np.float64)[k]

    assert launch(kernel, reports, 1) == []
    assert [f.kind for f in reports[-1].findings if f.kind != "float64"] == found
