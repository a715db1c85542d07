"""Code runs as a script under a tool, and a machine that cannot use the tool gets the record."""

import pytest
from support.commands import python

from gpulearn.device.detection import Gpu
from gpulearn.notebook import measuring
from gpulearn.submission.slicing import select
from gpulearn.timing import record, tools

CELLS = [("1", "WORD = 'hello'\nprint('unrelated')"), ("2", "def greet():\n    print(WORD)")]
CODE = select(CELLS, "greet")
CARD = Gpu("T4", (7, 5), 1 << 30, "1", (13, 0))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script named `watch-it` in a toolkit that is not on the PATH."""
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("GPULEARN_CACHE", str(tmp_path))
    monkeypatch.delenv("GPULEARN_RECORD", raising=False)

    def write(body):
        (path := tmp_path / "bin" / "watch-it").parent.mkdir()
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    return write


def test_the_tool_gets_its_options_and_only_the_code_that_is_needed(install):
    install('echo "option $1" >&2; shift; "$@"; echo "========= Error: Race reported"; exit 1')
    output = tools.output_under("watch-it 'a b'", CODE, "greet")
    assert output == "option a b\nhello\n========= Error: Race reported"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (None, "was not found"),
        ("echo '==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'", "ERR_NVGPU"),
        ("echo '========= Error: Device not supported.'", "Device not supported"),
        ("sleep 60", "had not finished"),
    ],
)
@pytest.mark.slow
def test_a_tool_that_cannot_run_gives_way_to_the_record(body, reason, install, monkeypatch, capsys):
    if body:
        install(body)
    monkeypatch.setattr(tools, "SECONDS", 2)
    stored = record.Measurement("H100", "2026-01-02", "as recorded")
    monkeypatch.setattr(record, "recorded_measurement", lambda name: stored)
    found = measuring.measured("any", lambda: tools.output_under("watch-it", CODE, "greet"), CARD)
    assert found is stored and reason in capsys.readouterr().out


def test_under_tool_refuses_the_emulator(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, gpulearn\nos.environ['GPULEARN_DEVICE'] = 'emulator'\n"
        "def work(): ...\n"
        "for function in (work, lambda: 0):\n"
        "    try: gpulearn.under_tool('ncu', function)\n"
        "    except Exception as error: print(error)\n"
    )
    first, second = python(script).stdout.splitlines()
    assert "needs a GPU" in first and "with `def`" in second
