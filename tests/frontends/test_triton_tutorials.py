"""The host calls and the ways of addressing that Triton's tutorials use."""

import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gpulearn.diagnostics.exceptions import explain

pytestmark = pytest.mark.filterwarnings("ignore:Times taken on the emulator")


@triton.jit
def bump(x_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + i, tl.load(x_ptr + i, i < n) + 1, i < n)


def errors(reports):
    return [
        finding for report in reports for finding in report.findings if finding.severity == "error"
    ]


def test_a_warmed_up_kernel_tells_its_needs_and_launches():
    x = torch.zeros(40, device="cuda")
    compiled = bump.warmup(x, 40, BLOCK=32, grid=(1,))
    compiled._init_handles()
    assert 0 < compiled.n_regs < 64 and x.sum().item() == 0
    compiled[(2, 1, 1)](x, 40, 32)
    assert x.sum().item() == 40 and triton.testing.get_dram_gbps() > 100


def test_autotuning_with_hooks_and_heuristics():
    configs = [triton.Config({"BLOCK": size}) for size in (16, 32)]

    @triton.autotune(configs, key=["n"], reset_to_zero=["total_ptr"])
    @triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    @triton.jit
    def total(x_ptr, total_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(total_ptr, tl.sum(tl.load(x_ptr + i, (i < n) | EVEN, 0)))

    x, out = torch.ones(50, device="cuda"), torch.full((1,), 9.0, device="cuda")
    total[lambda chosen: (triton.cdiv(50, chosen["BLOCK"]),)](x, out, 50)
    assert out.item() == 50 and total.best_config in configs
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        total[(1,)](x, out, 16, BLOCK=16)


def test_descriptors_stop_at_the_edges(reports):
    def set_tiles(named):
        named["source"].block_shape = [named["TILE"]] * 2

    @triton.autotune([triton.Config({"TILE": n}, pre_hook=set_tiles) for n in (16, 32)], key=[])
    @triton.jit
    def double(source, out_ptr, rows, columns, TILE: tl.constexpr):
        row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
        out = tl.make_tensor_descriptor(out_ptr, [rows, columns], [columns, 1], [TILE, TILE])
        out.store([row, column], 2 * source.load([row, column]))

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    x = torch.arange(20.0 * 24, device="cuda").reshape(20, 24)
    out = torch.empty_like(x)
    double[(2, 2)](TensorDescriptor.from_tensor(x, [1, 1]), out, 20, 24)
    assert torch.equal(out, 2 * x) and errors(reports) == []


@pytest.mark.skipif(not hasattr(tl, "advance"), reason="Triton 3.9 has no block pointers")
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
def test_block_pointers_stop_at_the_edges(reports):
    @triton.jit
    def fill(out_ptr, n, BLOCK: tl.constexpr):
        out = tl.make_block_ptr(out_ptr, (n,), (1,), (0,), (BLOCK,), (0,))
        tl.store(out, tl.full((BLOCK,), 2.0, tl.float32), boundary_check=(0,))

    out = torch.zeros(20, device="cuda")
    fill[(1,)](out, 20, 32)
    assert out.tolist() == [2] * 20 and errors(reports) == []


def test_launch_hooks_are_called(monkeypatch):
    calls = []
    for name in ("launch_enter_hook", "launch_exit_hook"):
        monkeypatch.setattr(triton.knobs.runtime, name, lambda about: calls.append(about.get()))
    bump[(1,)](torch.zeros(4, device="cuda"), 4, BLOCK=32)
    assert [call["name"] for call in calls] == ["bump", "bump"]


def test_a_kernel_reaches_pinned_memory():
    x = torch.zeros(5).pin_memory()
    bump[(1,)](x[1:], 4, BLOCK=32)
    torch.cuda.synchronize()
    assert x.tolist() == [0, 1, 1, 1, 1]


@pytest.mark.emulator
@pytest.mark.parametrize("timer", ["do_bench", "do_bench_cudagraph"])
def test_a_timer_calls_its_function_once(timer):
    x = torch.zeros(1, device="cuda")
    times = getattr(triton.testing, timer)(lambda: bump[(1,)](x, 1, 32), quantiles=[0.5, 0.2, 0.8])
    assert x.item() == 1 and len(times) == 3 and min(times) > 0


@pytest.mark.emulator
def test_a_sweep_ends_before_its_sizes_grow_too_large():
    sizes = [4**power for power in range(5, 16)]

    @triton.testing.perf_report(triton.testing.Benchmark(["n"], sizes, "way", [0], ["ms"], "", {}))
    def sweep(n, way):
        x = torch.zeros(n, device="cuda")
        return triton.testing.do_bench(lambda: bump[(n // 1024,)](x, n, 1024))

    with pytest.warns(UserWarning, match="ran [3-7] of the 11 sizes"):
        table = sweep.run(return_df=True)
    assert table["n"].tolist() == sizes[: len(table)]


@pytest.mark.emulator
def test_what_needs_a_later_gpu_is_not_the_users_mistake():
    x = torch.zeros(4, device="cuda").to(torch.float8_e4m3fn)
    with pytest.raises(triton.CompilationError) as raised:
        bump[(1,)](x, 4, BLOCK=32)
    assert explain(raised.value).kind == "unsupported"


@pytest.mark.emulator
@pytest.mark.slow
def test_the_interpreter_does_not_turn_the_checks_off(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, triton.language as tl
@triton.jit
def total(x_ptr):
    tl.store(x_ptr + tl.arange(0, 4), tl.sum(tl.load(x_ptr + tl.arange(0, 2))))
x = torch.ones(3)
total[(1,)](x)
print(x.tolist())
""")
    command = [sys.executable, "-m", "gpulearn", "run", str(tmp_path / "script.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "[2.0, 2.0, 2.0]" in done.stdout
    assert "TRITON_INTERPRET is ignored" in done.stderr
    assert "out-of-bounds" in done.stdout + done.stderr
