"""Plain CuPy code, which must behave the same on the emulator and on a GPU."""

import cupy as cp
import numpy as np
import pytest
import torch

from gpulearn.diagnostics.exceptions import explain
from gpulearn.findings import KernelError

AXPY = cp.RawKernel(
    r"""
extern "C" __global__ void axpy(float a, const float* x, float* y, long long n) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}""",
    "axpy",
)


def test_views_share_memory_with_kernels():
    x = cp.arange(8, dtype=cp.float32)
    AXPY((1,), (32,), [np.float32(2), x[:3], x[4:], 3])
    x.reshape(2, 4).T[3] = -1
    x[0] += 9
    assert x.get().tolist() == [9, 1, 2, -1, 4, 7, 10, -1]


def test_results_stay_on_the_device():
    x = cp.asarray([[1.0, 2.0], [3.0, 4.0]])
    total = (cp.sqrt(x * x) @ x).sum()
    assert isinstance(total, cp.ndarray) and isinstance(x[0, 1], cp.ndarray)
    assert float(total) == 54 and cp.allclose(x.mean(axis=0), cp.array([2, 3]))


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + np.ones(2),
        lambda x: np.asarray(x),
        lambda x: AXPY((1,), (1,), (np.float32(1), np.ones(2, np.float32), x, 1)),
        lambda x: AXPY((1,), (1,), (np.float32(1), torch.ones(2, device="cuda"), x, 1)),
        lambda x: AXPY(1, (1,), (np.float32(1), x, x, 1)),
    ],
)
def test_what_cupy_refuses(mix):
    with pytest.raises(TypeError):
        mix(cp.ones(2, cp.float32))


def test_a_torch_tensor_is_shared_both_ways():
    tensor, array = torch.ones(2, device="cuda"), cp.full(2, 5, cp.float32)
    AXPY((1,), (32,), (np.float32(2), array, cp.asarray(tensor), 2))
    AXPY((1,), (32,), (np.float32(1), tensor.data_ptr(), array, 1))
    assert (tensor.tolist(), torch.as_tensor(array, device="cuda").tolist()) == ([11, 11], [16, 5])


def test_templates_and_half_precision():
    code = """#include <cuda_fp16.h>
        template <class T> __global__ void twice(T* x) { x[threadIdx.x] += x[threadIdx.x]; }"""
    x = cp.full(3, 1.5, cp.float16)
    cp.RawModule(code=code, name_expressions=["twice<__half>"]).get_function("twice<__half>")(
        (1,), (2,), (x,)
    )
    assert x.tolist() == [3, 3, 1.5]


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("position", "value", "said"),
    [
        (0, 2.0, "a Python float"),
        (0, 2, "a Python int"),
        (1, np.float32(1), "a float32"),
        (3, np.int32(1), "int32"),
    ],
)
def test_an_argument_that_a_gpu_would_misread_is_refused(position, value, said):
    arguments = [np.float32(1), cp.ones(2, cp.float32), cp.ones(2, cp.float32), 2]
    arguments[position] = value
    with pytest.raises(KernelError, match=f"bad-argument.*{said}"):
        AXPY((1,), (2,), arguments)


@pytest.mark.emulator
def test_a_line_of_a_formatted_string_is_a_line_of_this_file():
    size = 4
    code = f"""
        #define SIZE {size}
        extern "C" __global__ void k(float* x) {{
            x[0] = SIZE;
            x[1] = missing;
        }}"""
    with pytest.raises(cp.cuda.compiler.CompileException) as raised:
        cp.RawKernel(code, "k").compile()
    (place,) = explain(raised.value).locations
    with open(place.file) as file:  # noqa: PTH123
        assert file.readlines()[place.line - 1].strip() == "x[1] = missing;"


def test_facts_about_the_device():
    attributes, properties = cp.cuda.Device().attributes, cp.cuda.runtime.getDeviceProperties(0)
    assert attributes["MultiProcessorCount"] == properties["multiProcessorCount"] > 0
    assert attributes["MaxThreadsPerBlock"] == properties["maxThreadsPerBlock"] == 1024
    assert cp.ones(1).device.id == 0
