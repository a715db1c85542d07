"""In a notebook, the diagnosis of an error comes first."""

import pytest
from support.ipython_shell import run_cells

NUMBA = """from numba import cuda
@cuda.jit
def kernel(x):
    x[0] = missing(1)
kernel[1, 1](cuda.device_array(1))"""
CUDA = """import cupy as cp, numpy as np
def launch(body):
    source = 'extern "C" __global__ void k(float* x) { %s }' % body
    cp.RawKernel(source, "k")((1,), (4096 if "2" in body else 1,), (cp.zeros(1, "f"),))
"""


@pytest.mark.slow
def test_a_diagnosis_replaces_the_libraries_traceback(tmp_path):
    cells = {
        "import gpulearn; gpulearn.check('vector_add')": "gpulearn: More than one exercise",
        "gpulearn.setup()": "Kernels run on the emulator",
        CUDA: "",
        "launch('x[0] = y;')": "compile-error: NVRTC",
        "launch('x[0] = 2;')": "bad-launch: ",
        "cp.zeros(2) + np.zeros(2)": "exception: TypeError",
        NUMBA: "compile-error: Numba",
    }
    *outputs, whole, plain = run_cells([*cells, "%tb", "1 / 0"], tmp_path, tmp_path)
    for output, start in zip(outputs, cells.values(), strict=True):
        assert output.startswith(start) and len(output.splitlines()) < 16, output
    assert "x[0] = missing(1)" in outputs[-1] and "Called from In [7], line 5" in outputs[-1]
    assert "dispatcher.py" in whole
    assert "Traceback" in plain and "ZeroDivisionError" in plain
