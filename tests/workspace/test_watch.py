"""A real `gpulearn watch`, in a terminal and in a pipe."""

import os
import subprocess
import sys
import termios
import time

import pexpect
import psutil
import pytest
from support.answers import solution
from support.workspaces import edit_cell, status_of

from gpulearn.course import catalogue
from gpulearn.storage import write_atomically

pytestmark = pytest.mark.slow

ADD, NEXT = "cuda/vector_add", "cuda/wrong_arguments"
FOLDER = catalogue.exercise(ADD)
COMMAND = [sys.executable, "-m", "gpulearn", "watch", ADD]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """The limit is so long that only an interruption can end an endless loop."""
    monkeypatch.setenv("GPULEARN_TIME_LIMIT", "3600")
    monkeypatch.setenv("GPULEARN_DEVICE", "emulator")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")


def start_an_endless_loop(workspace, pid):
    """Returns the watcher's processes, the warm parent first."""
    (flag := workspace.root / "looping").unlink(missing_ok=True)
    text = f"open({str(flag)!r}, 'w').close()\nwhile True: pass\n"
    write_atomically(workspace.answer(FOLDER), text)
    deadline = time.monotonic() + 120
    while not flag.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return psutil.Process(pid).children(recursive=True)


def test_a_sitting_at_a_terminal(workspace):
    path = workspace.answer(FOLDER)
    with pexpect.spawn(COMMAND[0], COMMAND[1:], timeout=120, encoding="utf-8") as terminal:
        terminal.expect(f"Watching {ADD}")
        terminal.send("\x1b[Hh")  # the Home key, and then h
        terminal.expect("Hint 1 of 3")
        path.write_text("def cuda_add(:")
        terminal.expect("SyntaxError")
        assert "Hint 2" not in terminal.before

        parent, child = start_an_endless_loop(workspace, terminal.pid)
        terminal.send("h")
        terminal.expect("Hint 2 of 3")
        write_atomically(path, solution(ADD, "if (i < n) out", "out"))
        terminal.expect("out-of-bounds")
        assert parent.is_running() and not child.is_running()
        terminal.expect("Watching")
        assert status_of(workspace, ADD).state == "failed"

        path.write_text(solution(ADD))
        for line in (f"{ADD}: passed", f"Next: {NEXT}", f"Watching {NEXT}. 1 of"):
            terminal.expect(line)
        entry = catalogue.exercise(NEXT).spec.entry
        edit_cell(workspace.notebook(FOLDER), f"def {entry}(", solution(NEXT))
        terminal.expect(f"{NEXT}: passed")
        terminal.expect("Watching cuda/copy_float4. 2 of")
        terminal.send("n")
        terminal.expect("Now: cuda/reduce")

        processes = start_an_endless_loop(workspace, terminal.pid)
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
        assert "Traceback" not in terminal.before
        assert termios.tcgetattr(terminal.child_fd)[3] & termios.ECHO
        assert terminal.wait() == 0
    assert len(processes) == 2 and not any(process.is_running() for process in processes)


def test_without_a_terminal_it_keeps_a_plain_log_until_it_is_ended(workspace):
    workspace.answer(FOLDER).write_text(solution(ADD))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(COMMAND, **pipes, env={**os.environ, "TERM": "xterm"}) as watcher:
        try:
            log = ""
            while "Watching" not in log:
                log += next(watcher.stdout)
            processes = start_an_endless_loop(workspace, watcher.pid)
        finally:
            watcher.terminate()
    assert f"{ADD}: passed" in log and "\x1b" not in log
    assert len(processes) == 2 and not any(process.is_running() for process in processes)
