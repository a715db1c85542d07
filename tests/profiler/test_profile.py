"""Each line's counts, and what a launch's counts mean on a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import emulate, from_cuda

from gpulearn.device.detection import find_gpu
from gpulearn.emulator.lanes import ActiveMask
from gpulearn.findings import UsageError
from gpulearn.profiler.occupancy import occupancy
from gpulearn.profiler.profile import profile_launch, profile_lines, roofline
from gpulearn.profiler.transactions import sectors_and_fewest
from gpulearn.ptx.ptxas import resources, with_register_cap
from gpulearn.target import TARGETS, target_named

SOURCE = """__global__ void k(const float* x, float* y) {
    __shared__ float s[64 * 4];
    int t = threadIdx.x;
    float v = x[t * 2];
    s[t * 4] = v;
    __syncthreads();
    if (t % 4 == 0)
        y[t / 4] = s[t + 4] * v + 1.0f;
}"""


@pytest.fixture(scope="module")
def report():
    return emulate(SOURCE, 1, 64, np.ones(128, np.float32), np.zeros(16, np.float32))


def test_each_line_has_its_traffic_its_lanes_and_its_flops(report):
    lines = {line.location.line: line for line in profile_lines(report.by_line)}
    assert (lines[4].sectors, lines[4].fewest_sectors, lines[4].active_lanes) == (16, 8, 32)
    assert (lines[5].wavefronts, lines[5].fewest_wavefronts) == (8, 2)
    assert (lines[8].sectors, lines[8].active_lanes, lines[8].flops) == (2, 8, 32)
    assert sum(line.instructions for line in lines.values()) == report.counters["warp_instructions"]


def test_a_launch_has_registers_occupancy_and_a_bound(report):
    profile = profile_launch(report.launch, report.counters)
    assert 4 <= profile.registers <= 32 and profile.shared_bytes == 1024
    assert (profile.occupancy.blocks_per_sm, profile.occupancy.share) == (32, 1)
    assert profile.roofline.intensity == 32 / (18 * 32) and profile.roofline.bound == "memory"


def test_re_reads_count_as_requests_but_move_only_once_if_cached():
    source = """__global__ void k(const float* x, float* y) {
        float sum = 0;
        for (int j = 0; j < 256; ++j) sum += x[j] * threadIdx.x;
        y[threadIdx.x] = sum;
    }"""
    line = roofline(emulate(source, 1, 256, *np.ones((2, 256), np.float32)).counters)
    assert (line.flops, line.bytes_requested, line.bytes_if_cached) == (2**17, 2**16 + 1024, 2048)
    assert (line.bound, line.bound_if_cached) == ("memory", "compute")


def test_the_ridge_follows_the_types_that_are_used():
    def ridge(name, **counts):
        return roofline(counts, target_named(name)).ridge

    assert ridge("a100", flops_f32=1) == pytest.approx(19500 / 2039)
    assert ridge("RTX 4090", flops_f64=1) == pytest.approx(1300 / 1008)
    assert ridge("h100", tensor_flops=5, tensor_flops_tf32=5) == pytest.approx(495000 / 3350)
    with pytest.raises(UsageError, match="A100"):
        target_named("Voodoo")


@pytest.mark.parametrize(
    ("target", "threads", "registers", "shared", "blocks", "limit"),
    [
        ("A100", 256, 32, 0, 8, "threads"),
        ("A100", 32, 16, 0, 32, "blocks"),
        ("A100", 256, 33, 0, 6, "registers"),
        ("A100", 1024, 65, 0, 0, "registers"),
        ("A100", 128, 32, 40 << 10, 4, "shared memory"),
        ("RTX4090", 1024, 32, 0, 1, "threads"),
        ("T4", 64, 32, 16 << 10, 4, "shared memory"),
    ],
)
def test_occupancy_names_its_limit(target, threads, registers, shared, blocks, limit):
    found = occupancy(TARGETS[target], threads, registers, shared)
    assert (found.blocks_per_sm, found.limit) == (blocks, limit)


@given(st.lists(st.integers(0, 300), min_size=32, max_size=32), st.sampled_from([1, 4, 16]))
def test_no_request_beats_the_fewest_sectors(elements, width):
    group, starts = ActiveMask(np.ones(32, bool)), np.array(elements) * width
    sectors, fewest = sectors_and_fewest(group, starts, width)
    assert sectors == len(set(starts // 32)) >= fewest == -(-len(set(elements)) * width // 32)


HUNGRY = """__global__ void k(float* x) {
    float a[120];
    _Pragma("unroll") for (int j = 0; j < 120; ++j) a[j] = x[threadIdx.x + j * 1024];
    __syncthreads();
    _Pragma("unroll") for (int j = 0; j < 120; ++j) x[threadIdx.x * j] = a[j];
}"""


@pytest.mark.gpu
def test_occupancy_is_what_the_driver_says():
    from cuda.bindings import driver
    from support.kernels import driver_call as call

    major, minor = find_gpu().compute_capability
    target = next(
        (model for model in TARGETS.values() if model.capability == 10 * major + minor), None
    )
    if target is None:
        pytest.skip("there is no model of this GPU")
    call(driver.cuInit, 0)
    call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
    for cap in (24, 33, 41, 64, 73, 100, 255):
        ptx = with_register_cap(from_cuda(HUNGRY).ptx, cap)
        function = call(
            driver.cuModuleGetFunction, call(driver.cuModuleLoadData, ptx.encode()), b"k"
        )
        used = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
        registers = call(driver.cuFuncGetAttribute, used, function)
        assert abs(resources(ptx, "k", target.capability).registers - registers) <= 8
        for threads in (32, 96, 160, 256, 512, 1024):
            for shared in (0, 1000, 7000, 20_000, 48 << 10):
                ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
                ours = occupancy(target, threads, registers, shared).blocks_per_sm
                assert ours == call(ask, function, threads, shared), (registers, threads, shared)
