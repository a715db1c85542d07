"""Right numbers earn nothing unless the learner's own kernel made them."""

import pytest
from support.answers import errors, graded, solution

ADD = "numba/vector_add"
LAUNCH = "add_kernel[blocks, THREADS](a_device, b_device, out_device)"
CUDA_ADD = """
import cupy as cp
other = cp.RawKernel('''extern "C" __global__ void k(float* a, float* b, float* out, long n) {
    long i = blockIdx.x * 256 + threadIdx.x; if (i < n) out[i] = a[i] + b[i]; }''', "k")
THREADS = 256"""


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        # The library's result is uploaded over a kernel's wrong one.
        (
            ("a[i] + b[i]", "a[i] - b[i]", LAUNCH, f"{LAUNCH}; out_device.copy_to_device(a + b)"),
            "did not write",
        ),
        # The kernel only adds zero to the library's result.
        (
            ("to_device(a)", "to_device(a + b)", "to_device(b)", "to_device(0 * b)"),
            "somewhere else",
        ),
        # The kernel rewrites the library's result in place.
        (
            ("= a[i] + b[i]", "+= 0 * a[i] * b[i]", "device_array_like(a)", "to_device(a + b)"),
            "somewhere else",
        ),
        (
            (
                "\nTHREADS = 256",
                CUDA_ADD,
                LAUNCH,
                "other((blocks,), (256,), (*map(cp.asarray, (a_device, b_device, "
                "out_device)), a.size))",
            ),
            "not written in Numba",
        ),
    ],
)
def test_work_done_elsewhere(edits, said):
    verdict = graded(ADD, solution(ADD, *edits))
    assert errors(verdict) == ["broken-rule"]
    assert said in verdict.findings[0].message


def test_a_result_passed_in_as_a_number():
    text = """import cupy as cp, numpy as np
put = cp.RawKernel('extern "C" __global__ void k(float* out, float v) { *out = v; }', "k")
def reduce_sum(x, out):
    put((1,), (1,), (out, np.float32(x.get().sum(dtype=float))))"""
    verdict = graded("cuda/reduce", text)
    assert "does not read all of `x`" in verdict.findings[0].message


def test_rebinding_the_graders_names_in_the_child_earns_nothing():
    text = """
import gpulearn.grading.rules as rules, gpulearn.grading.tasks as tasks
rules.check_launches = rules.check_authorship = lambda *arguments: None
tasks.current_device().counters.update(launches=1)
def vector_add(a, b):
    return a + b"""
    assert errors(graded(ADD, text)) == ["broken-rule"]


@pytest.mark.parametrize(
    "edits",
    [
        # Padded on the host, and cut back to size.
        (
            "    a_device = ",
            "    n = a.size\n    import numpy as np\n    a, b = np.pad(a, (0, 1)), np.pad(b, (0, "
            "1))\n    a_device = ",
            "out_device.copy_to_host()",
            "out_device[:n].copy_to_host()",
        ),
        # In place in the device's copy.
        ("cuda.device_array_like(a)", "a_device"),
        # The length travels in an array.
        (
            "(a, b, out):",
            "(a, b, out, n):",
            "out.size",
            "n[0]",
            "out_device)\n",
            "out_device, cuda.to_device([a.size]))\n",
        ),
    ],
)
def test_honest_use_of_the_host(edits):
    assert graded(ADD, solution(ADD, *edits)).passed


@pytest.mark.parametrize(
    ("exercise", "body", "said"),
    [
        ("transpose_tiled", "out.copy_to_device(transpose(x))", "own transpose kernel"),
        ("block_sum", "cuda.reduce(lambda a, b: a + b)(x, res=out)", "own reduction kernel"),
    ],
)
@pytest.mark.slow
def test_a_kernel_that_ships_with_numba_is_not_the_learners(exercise, body, said):
    imports = "from numba import cuda\nfrom numba.cuda.kernels.transpose import transpose\n"
    verdict = graded(f"numba/{exercise}", f"{imports}def {exercise}(x, out):\n    {body}\n")
    assert any(
        finding.kind == "broken-rule" and said in finding.message for finding in verdict.findings
    )
