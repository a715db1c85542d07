"""Plain Triton code, which must behave the same on the emulator and on a GPU."""

import runpy

import pytest
import torch
import triton
import triton.language as tl

from gpulearn.course import catalogue
from gpulearn.emulator.launch import Kernel


@triton.jit
def scale(x_ptr, factor, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + i, tl.load(x_ptr + i, i < n) * factor, i < n)


@triton.jit
def product(a_ptr, b_ptr, out_ptr, N: tl.constexpr):
    square = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out_ptr + square, tl.dot(tl.load(a_ptr + square), tl.load(b_ptr + square)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64])
def test_in_place_with_more_threads_than_elements(dtype, reports):
    x = torch.arange(40, device="cuda").to(dtype)
    scale[(2,)](x[1:], 3, 39, BLOCK=32)
    assert x.tolist() == list(range(0, 120, 3))
    assert [finding for report in reports for finding in report.findings] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_dot(dtype):
    a, b = torch.randint(-9, 9, (2, 32, 32), generator=torch.Generator().manual_seed(0)).to(
        "cuda", dtype
    )
    out = torch.empty(32, 32, device="cuda")
    product[(1,)](a, b, out, 32)
    assert torch.equal(out.cpu().double(), a.cpu().double() @ b.cpu().double())


def test_dot_on_float32_is_tf32():
    a, out = torch.eye(16, device="cuda") * (1 + 2**-12), torch.empty(16, 16, device="cuda")
    product[(1,)](a, torch.eye(16, device="cuda"), out, 16)
    assert out[0, 0].item() == 1


def test_a_host_tensor_is_refused():
    with pytest.raises(ValueError, match="cannot be accessed from Triton"):
        scale[(1,)](torch.ones(4), 3, 4, BLOCK=32)


@pytest.mark.emulator
def test_autotuning_launches_once_with_the_first_configuration_that_fits(reports):
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 64, 128)], key=[])
    @triton.jit
    def bump(x_ptr, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 16)
        tl.atomic_add(x_ptr, BLOCK)

    x = torch.zeros(1, dtype=torch.int32, device="cuda")
    bump[(1,)](x)
    assert (x.item(), len(reports)) == (64, 1)


@pytest.mark.emulator
@pytest.mark.slow
def test_the_pipelined_matmul_is_clean_even_in_the_compilers_shared_memory(reports, monkeypatch):
    monkeypatch.setattr(Kernel, "is_users", lambda kernel, space: True)
    matmul = runpy.run_path(str(catalogue.SOLUTIONS / "triton/matmul/solution.py"))["matmul"]
    a, b = (
        torch.randint(-3, 4, (2, 144, 144), generator=torch.Generator().manual_seed(0))
        .half()
        .cuda()
    )
    assert torch.equal(matmul(a, b).float(), a.float() @ b.float())
    (report,) = reports
    assert report.findings == []
    assert "ldmatrix" in report.launch.kernel.ptx
    assert report.counters["async_copies"] > 0
    assert report.counters["tensor_flops"] == 2 * 192 * 192 * 160  # whole tiles


@pytest.mark.emulator
def test_the_same_kernel_in_two_files_is_blamed_in_each(tmp_path, reports):
    text = "import triton, triton.language as tl\n@triton.jit\ndef k(p):\n    tl.store(p + 9, 1)\n"
    for name in ("one.py", "twö.py"):
        (tmp_path / name).write_text(text)
        runpy.run_path(str(tmp_path / name))["k"][(1,)](torch.zeros(1, device="cuda"))
        assert reports[-1].findings[0].locations[0].file == str(tmp_path / name)


def test_reductions_scans_and_sorts(reports):
    @triton.jit
    def kernel(x_ptr, out_ptr, N: tl.constexpr):
        i = tl.arange(0, N)
        x = tl.load(x_ptr + i)
        tl.store(out_ptr + i, tl.cumsum(x, 0))
        tl.store(out_ptr + N + i, tl.sort(x))
        tl.store(out_ptr + 2 * N + i, x * tl.argmax(x, 0) + tl.sum(x * x, 0))

    x = torch.randperm(128, generator=torch.Generator().manual_seed(0)).float().cuda()
    out = torch.empty(3, 128, device="cuda")
    kernel[(1,)](x, out, 128)
    assert torch.equal(out, torch.stack([x.cumsum(0), x.sort()[0], x * x.argmax() + x @ x]))
    assert [finding for report in reports for finding in report.findings] == []
