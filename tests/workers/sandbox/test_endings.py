"""Nothing outlives an answer, and what the machine does to one is never the student's fault."""

import subprocess
import sys
import threading
import uuid

import psutil
import pytest
from support.answers import solution
from support.sandboxes import (
    ADD,
    IMPORTS,
    attempt,
    got_through,
    marked,
    needs_sandbox,
    soon,
    trying,
    verdict_on,
)

from gpulearn.course import catalogue
from gpulearn.grading import machine
from gpulearn.ptx import ptxas
from gpulearn.workers import WorkerFaultError
from gpulearn.workers.sandbox.grader_limits import limit_grader

pytestmark = needs_sandbox


def sleeper(mark):
    command = f"[sys.executable, '-c', 'import time; time.sleep(60)', {mark!r}]"
    return f"subprocess.Popen({command}, start_new_session=True)"


def test_a_detached_sleeper_ends_with_the_answer():
    mark = str(uuid.uuid4())
    assert got_through(attempt(sleeper(mark)))
    assert not marked(mark)


@pytest.mark.parametrize("sandboxed", [False, True])
def test_a_sleeper_ends_when_the_grader_is_killed(sandboxed):
    """Without the sandbox, an answer escapes by killing the process that would clear up."""
    mark = str(uuid.uuid4())
    text = trying(
        f"""
        if os.fork() == 0:
            parent = int(open(f'/proc/{{os.getppid()}}/stat').read().split()[3])
            os.setsid()
            ctypes.CDLL(None).kill(parent, 9)
            {sleeper(mark)}
            os._exit(0)
        time.sleep(50)
        """
    )
    script = f"from support.sandboxes import *; verdict_on({text!r}, sandboxed={sandboxed})"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=catalogue.CONTENT / "tests"
    ) as grader:
        (process,) = soon(lambda: marked(mark))
        family = [*psutil.Process(grader.pid).children(recursive=True), process]
        grader.kill()
    if sandboxed:
        assert soon(lambda: not any(map(is_alive, family)), 10)
    else:
        assert is_alive(process)
        process.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def killing(mark, generations):
    """Kills an ancestor of the marked process, once there is one."""

    def kill():
        victim = soon(lambda: marked(mark))[0].parents()[generations]
        assert psutil.Process() in victim.parents()
        victim.kill()

    return threading.Thread(target=kill)


@pytest.mark.parametrize("generations", range(4), ids=["child", "init", "supervisor", "server"])
def test_a_kill_from_outside_is_a_grader_error(generations):
    mark = str(uuid.uuid4())
    (killer := killing(mark, generations)).start()
    verdict = attempt(f"{sleeper(mark)}.wait()")
    killer.join()
    assert (verdict.status, verdict.findings) == ("grader-error", ())
    assert soon(lambda: not marked(mark), 10)
    assert got_through(attempt("pass"))


def test_a_server_whose_bubblewrap_has_died_is_ended_and_replaced():
    assert got_through(attempt("pass"))
    (outer,) = (child for child in psutil.Process().children() if child.name() == "bwrap")
    (parent,) = outer.children()
    outer.kill()
    assert soon(lambda: not is_alive(outer))
    assert got_through(attempt("pass"))
    assert soon(lambda: not is_alive(parent), 10)


def test_an_assembler_that_is_killed_is_a_fault(tmp_path):
    with pytest.raises(WorkerFaultError, match="killed"), limit_grader():
        ptxas.run_tool.get()(["sh", "-c", "kill -9 $$"], str(tmp_path))


@pytest.mark.slow
def test_a_rank_that_is_killed_from_outside_is_a_grader_error():
    mark, ring = str(uuid.uuid4()), "scale/ring_all_reduce"
    waiting = f"    if rank == 0: {sleeper(mark)}.wait()\n    total ="
    (killer := killing(mark, 0)).start()
    verdict = verdict_on(IMPORTS + solution(ring, "    total =", waiting), ring, sandboxed=True)
    killer.join()
    assert verdict.status == "grader-error" and "from outside" in verdict.note


def test_a_failure_while_the_kernel_killed_for_memory_is_a_grader_error(monkeypatch):
    assert got_through(attempt("pass"))
    counts = iter(range(99))
    monkeypatch.setattr(machine, "oom_kills", lambda: next(counts))
    assert "ran out of memory" in attempt("pass").note
    assert verdict_on(solution(ADD), sandboxed=True).passed


def test_the_kernels_count_of_kills_is_read(monkeypatch, tmp_path):
    (path := tmp_path / "vmstat").write_text("drop_slab 0\noom_kill 17\npgmigrate_fail 2\n")
    monkeypatch.setattr(machine, "VMSTAT", path)
    assert machine.oom_kills() == 17
