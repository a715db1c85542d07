"""Numba code that was not written for the emulator: tutorials' scripts, and Numba's own tests."""

import os
import runpy
from pathlib import Path

import pytest
from support.commands import gpulearn, python

ROOT = Path(__file__).parents[2]
TUTORIALS = sorted(Path(__file__).with_name("scripts").glob("numba_tutorials/*.py"))
CLOSES_THE_DEVICE = "device_query"


@pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used|Times taken)")
@pytest.mark.parametrize(
    "script",
    [path for path in TUTORIALS if path.stem != CLOSES_THE_DEVICE],
    ids=lambda path: path.stem,
)
def test_a_tutorials_script_passes_its_own_checks_with_no_error(script, reports):
    runpy.run_path(str(script), run_name="__main__")
    assert [
        finding for report in reports for finding in report.findings if finding.severity == "error"
    ] == []


@pytest.mark.emulator
def test_a_script_can_query_close_and_reopen_the_device():
    done = gpulearn("run", TUTORIALS[0].with_stem(CLOSES_THE_DEVICE))
    assert done.returncode == 0, done.stderr
    assert "1/1 devices are supported" in done.stdout


CACHED = """
from numba import cuda, float32

@cuda.jit(cache=True)
def kernel(out, n):
    tile = cuda.shared.array(4, float32)
    tile[0] = 1
    out[0] = tile[n]

kernel[1, 1](cuda.device_array(1), 4)
print("hits", sum(kernel.stats.cache_hits.values()))
"""


@pytest.mark.emulator
@pytest.mark.slow
def test_a_kernel_from_numbas_cache_keeps_its_names_and_lines(tmp_path):
    (tmp_path / "cached.py").write_text(CACHED)
    for hits in (0, 1):
        done = gpulearn("run", tmp_path / "cached.py")
        assert f"hits {hits}" in done.stdout
        assert "tile[4]" in done.stderr and "out[0] = tile[n]" in done.stderr


@pytest.mark.emulator
@pytest.mark.slow
def test_a_scripts_python_children_have_a_device_and_their_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    child = "import sys; from numba import cuda; print(sys.customized, cuda.to_device([5])[0])"
    script = tmp_path / "parent.py"
    script.write_text(f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}])")
    folders = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert "True 5" in gpulearn("run", script, PYTHONPATH=folders).stdout


@pytest.mark.emulator
@pytest.mark.slow
def test_some_of_numbas_own_tests_pass_unmodified():
    modules = ["test_sync", "test_constmem", "test_exception", "test_casting"]
    table = python(ROOT / "benchmarks" / "numba_suite.py", *modules).stdout
    rows = [line.split("|") for line in table.splitlines() if "`test_" in line]
    assert len(rows) == len(modules)
    assert all(int(passed) >= 5 and int(failed) == 0 for _, _, passed, failed, *_ in rows), table


@pytest.mark.emulator
@pytest.mark.slow
def test_debug_and_cache_options_cost_an_answer_nothing(tmp_path):
    solution = gpulearn("solution", "numba/vector_add", "--raw").stdout
    answer = solution.replace("@cuda.jit\n", "@cuda.jit(debug=True, opt=False, cache=True)\n")
    assert answer != solution
    (tmp_path / "answer.py").write_text(answer)
    done = gpulearn("check", "numba/vector_add", "--file", tmp_path / "answer.py")
    assert done.returncode == 0, done.stdout
    assert not list(tmp_path.rglob("*.nbi"))
