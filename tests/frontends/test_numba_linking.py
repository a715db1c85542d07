"""Numba kernels that link other code."""

import numpy as np
import pytest
from numba import cuda

from gpulearn.diagnostics.exceptions import explain

pytestmark = pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used)")

LOOK_UP = """static __device__ int table[] = {%d, %d};
static __device__ __noinline__ int pick(int i) { return table[i]++; }
extern "C" __device__ int %s(int* result, int i) {
  *result = pick(i);
  return 0;
}
"""
TRIPLE = """.version 7.0
.target sm_75
.address_size 64
.visible .func (.param .b32 result) triple(.param .b32 value) {
  .reg .b32 %r<2>;
  ld.param.b32 %r0, [value];
  mul.lo.s32 %r1, %r0, 3;
  st.param.b32 [result], %r1;
  ret;
}
"""


def test_files_with_the_same_private_names_keep_their_own(tmp_path):
    (tmp_path / "units.cu").write_text(LOOK_UP % (1, 2, "units"))
    (tmp_path / "triple.ptx").write_text(TRIPLE)
    units = cuda.declare_device("units", "int32(int32)", link=str(tmp_path / "units.cu"))
    tens = cuda.declare_device(
        "tens", "int32(int32)", link=cuda.CUSource(LOOK_UP % (10, 20, "tens"))
    )
    triple = cuda.declare_device("triple", "int32(int32)", abi="c")

    @cuda.jit("void(int32[:])", link=[str(tmp_path / "triple.ptx")])
    def kernel(out):
        i = cuda.threadIdx.x
        out[i] = triple(tens(i) + units(i))

    out = np.zeros(2, np.int32)
    kernel[1, 2](out)
    assert out.tolist() == [33, 66]
    kernel[1, 2](out)
    assert out.tolist() == [39, 72]
    assert kernel.get_regs_per_thread() > 0


def test_linked_files_share_a_public_variable():
    owner = """__device__ int count = 40;
    extern "C" __device__ int peek(int* result) { *result = count; return 0; }"""
    user = """extern __device__ int count;
    extern "C" __device__ int bump(int* result) { *result = ++count; return 0; }"""
    peek = cuda.declare_device("peek", "int32()", link=cuda.CUSource(owner))
    bump = cuda.declare_device("bump", "int32()", link=cuda.CUSource(user))

    @cuda.jit("void(int64[:])")
    def kernel(out):
        out[0] = bump()
        out[1] = peek()

    out = np.zeros(2, np.int64)
    kernel[1, 1](out)
    assert out.tolist() == [41, 41]
    assert kernel.get_regs_per_thread() > 0


def launch_with(*files):
    look_up = cuda.declare_device("look_up", "int32(int32)")

    @cuda.jit(link=files)
    def kernel(out, i):
        out[0] = look_up(i)

    kernel[1, 1](cuda.device_array(1), 2)


@pytest.mark.emulator
def test_a_finding_in_a_linked_file_has_that_files_line(tmp_path, reports):
    file = tmp_path / "table.cu"
    file.write_text(LOOK_UP % (1, 2, "look_up"))
    launch_with(str(file))
    finding = reports[0].findings[0]
    assert finding.kind == "out-of-bounds"
    assert (finding.locations[0].file, finding.locations[0].line) == (str(file), 2)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("texts", "words", "line"),
    [
        ([], "Undefined reference to 'look_up'", "out[0] = look_up(i)"),
        (["\n__device__ int x = y;"], '"y" is undefined', "__device__ int x = y;"),
        ([LOOK_UP % (n, n, "look_up") for n in (1, 2)], "look_up is defined in", "kernel[1, 1]"),
    ],
)
def test_a_link_that_fails_is_a_compile_error(tmp_path, texts, words, line):
    files = [tmp_path / f"{number}.cu" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    with pytest.raises(Exception, match=words) as raised:
        launch_with(*map(str, files))
    finding = explain(raised.value)
    assert finding.kind == "compile-error"
    assert finding.locations[0].text.startswith(line)
