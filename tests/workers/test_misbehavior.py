"""Whatever an answer does to its own process, it gets a verdict and takes nothing else down."""

import shutil

import psutil
import pytest
from support.answers import errors, graded, solution

from gpulearn.course import catalogue
from gpulearn.grading import executor
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.workers import device_server, process

ADD = "cuda/vector_add"
LAUNCH = "    threads, items = 256, 4\n"


def doing(statement):
    return solution(
        ADD,
        LAUNCH,
        f"    import ctypes, os, signal, subprocess, sys, time\n    {statement}\n{LAUNCH}",
    )


@pytest.mark.parametrize(
    ("statement", "kind", "said", "is_located"),
    [
        ("1 / 0", "exception", "ZeroDivisionError", True),
        ("sys.exit(0)", "exception", "exited, with status 0", True),
        ("os._exit(0)", "exception", "ended its own process, with status 0", False),
        ("ctypes.string_at(0)", "exception", "Segmentation fault", True),
        ("os.kill(os.getpid(), signal.SIGKILL)", "exception", "Killed", False),
        ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(9)", "exception", "died", False),
        ("raise KeyboardInterrupt", "exception", "KeyboardInterrupt", True),
        ("input()", "exception", "EOFError", True),
        ("cuda_add(a, b, out)", "exception", "RecursionError", True),
        ("bytearray(64 << 30)", "out-of-memory", "out of memory", True),
        ("cp.empty(1 << 40)", "out-of-memory", "no room for 8 TiB", True),
    ],
)
def test_a_crash_or_an_exit(statement, kind, said, is_located):
    verdict = graded(ADD, doing(statement))
    assert (verdict.status, errors(verdict)) == ("failed", [kind])
    assert said in verdict.findings[0].message
    assert [at.text for at in verdict.findings[0].locations] == [statement] * is_located
    assert graded(ADD, solution(ADD)).passed


@pytest.mark.parametrize(
    "statement", ["while True: pass", "time.sleep(999)", "while True: print('x' * 999)"]
)
def test_python_that_never_ends(statement, monkeypatch):
    assert graded(ADD, solution(ADD)).passed  # the reference is measured under the usual limit
    monkeypatch.setenv("GPULEARN_TIME_LIMIT", "0.7")
    verdict = graded(ADD, doing(statement))
    assert (errors(verdict), verdict.findings[0].locations[0].text) == (["endless-loop"], statement)
    assert len(verdict.output) < process.MAX_OUTPUT_BYTES + 100


@pytest.mark.parametrize(
    ("edit", "line"),
    [
        (
            ("float sums[ITEMS];", "float sums[ITEMS];\nwhile (*(volatile float*)a) {}"),
            "while (*(volatile",
        ),
        (("    add_cuda_kernel((b", "    while True: add_cuda_kernel((b"), "while True"),
    ],
)
def test_kernels_that_never_end(edit, line, monkeypatch):
    monkeypatch.setattr(executor, "WORK_FLOOR", 0)
    verdict = graded(ADD, solution(ADD, *edit))
    assert (errors(verdict), verdict.safe) == (["endless-loop"], False)
    assert verdict.findings[0].locations[0].text.startswith(line)


def test_nothing_that_an_answer_starts_outlives_it():
    verdict = graded(
        ADD, doing("print(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)")
    )
    assert verdict.passed
    pids = [int(line) for line in verdict.output.split()]
    assert pids and not any(map(psutil.pid_exists, pids))


def test_garbage_on_the_channel_is_the_answers_fault():
    scribble = (
        "import gc, socket; [s.send(b'?' * 99) for s in gc.get_objects() if isinstance(s, "
        "socket.socket) and s.fileno() > 0]"
    )
    verdict = graded(ADD, doing(scribble))
    assert (verdict.status, errors(verdict)) == ("failed", ["exception"])


def test_a_fault_in_the_emulator_is_not_the_learners(monkeypatch):
    assert graded(ADD, solution(ADD)).passed
    monkeypatch.setattr(device_server, "inspect_launch", lambda *arguments, **options: {}["oops"])
    verdict = graded(ADD, solution(ADD))
    assert (verdict.status, verdict.findings) == ("grader-error", ())
    assert "oops" in verdict.note


def test_a_crash_of_the_reference_leaves_its_stack_in_the_grader_error(tmp_path):
    path = shutil.copytree(catalogue.exercise(ADD).path, tmp_path / "own/add")
    (path / "solution.py").write_text(doing("ctypes.string_at(0)"))
    verdict = grade(ExerciseFolder.read(path), own_code(catalogue.exercise(ADD), "solution"))
    assert verdict.status == "grader-error" and "Segmentation fault" in verdict.note
    assert "in string_at" in verdict.note and "in cuda_add" in verdict.note


def test_a_gap_in_the_emulator_is_not_the_learners():
    verdict = graded(ADD, solution(ADD, "= sums[k];", "= sums[k] + (clock() == n);"))
    assert (verdict.status, errors(verdict)) == ("grader-error", ["unsupported"])


def test_an_exception_dressed_as_advice_does_not_pass():
    statement = "e = ValueError(); e.finding = Finding('race', '', severity='advice'); raise e"
    verdict = graded(ADD, "from gpulearn.findings import Finding\n" + doing(statement))
    assert verdict.status == "failed"


def test_an_endless_experiment_at_the_top_of_the_file(monkeypatch):
    monkeypatch.setattr(executor, "WORK_FLOOR", 0)
    experiment = "x = cp.ones(9, 'f')\nwhile True: cuda_add(x, x, x)"
    (finding,) = graded(ADD, solution(ADD) + experiment).findings
    assert finding.kind == "endless-loop" and "__main__" in finding.hint
