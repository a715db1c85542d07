"""What an answer can use up. The limits are lowered, so a failed guard harms no machine."""

import dataclasses
import json
import signal

import pytest
from support.answers import errors, solution
from support.sandboxes import ADD, BOTH_WAYS, attempt, got_through, needs_sandbox, verdict_on

from gpulearn.grading.verdict import MAX_TEXT, Verdict
from gpulearn.workers import device_server, fork_server, process
from gpulearn.workers.sandbox import grader_limits

pytestmark = needs_sandbox


@pytest.fixture
def lower(monkeypatch):
    attempt("pass")  # the reference is measured under the usual limits
    return lambda **limits: monkeypatch.setattr(
        fork_server, "LIMITS", dataclasses.replace(fork_server.LIMITS, **limits)
    )


@BOTH_WAYS
def test_a_run_of_forks(sandboxed, lower):
    lower(tasks=10)
    verdict = attempt("for _ in range(20): subprocess.Popen(['sleep', '20'])", sandboxed)
    assert got_through(verdict) == (not sandboxed)
    assert ("BlockingIOError" in verdict.findings[0].message) == sandboxed


@BOTH_WAYS
def test_memory_is_counted_over_all_processes(sandboxed, lower):
    lower(memory_bytes=600 << 20)
    hog = """
        reading, writing = os.pipe()
        for _ in range(4):
            if os.fork() == 0:
                held = b'x' * (200 << 20)
                os.write(writing, b'.')
                time.sleep(20)
                os._exit(0)
        for _ in range(4):
            os.read(reading, 1)
        time.sleep(20 if os.getpid() == 2 else 0)
        """
    verdict = attempt(hog, sandboxed)
    assert got_through(verdict) == (not sandboxed)
    assert (errors(verdict) == ["out-of-memory"]) == sandboxed


def test_memory_that_forks_share_is_counted_once(lower):
    lower(memory_bytes=900 << 20)
    sharing = """
        held = b'x' * (200 << 20)
        for _ in range(5):
            if os.fork() == 0:
                time.sleep(20)
                os._exit(0)
        time.sleep(0.5)
        """
    assert got_through(attempt(sharing))


@BOTH_WAYS
@pytest.mark.parametrize(("count", "size"), [(8, 1 << 20), (200, 0)])
def test_filling_the_disk(count, size, sandboxed, lower):
    lower(disk_bytes=4 << 20, files=100)
    writing = f"for n in range({count}): pathlib.Path(str(n)).write_bytes(bytes({size}))"
    verdict = attempt(writing, sandboxed)
    assert got_through(verdict) == (not sandboxed)
    assert ("No space left" in verdict.findings[0].message) == sandboxed


def test_a_flood_of_output():
    verdict = attempt("for _ in range(20_000): print('x' * 999)")
    assert got_through(verdict) and verdict.output.endswith("[more was cut]")
    assert len(verdict.output) < process.MAX_OUTPUT_BYTES + 100


@pytest.mark.parametrize(
    "statement",
    [
        "while True: pass",
        "time.sleep(99)",
        "while True: time.sleep(0.01 + (print('.') or 0))",
        "subprocess.run(['timeout', '60', 'sh', '-c', 'while :; do :; done'])",
    ],
)
def test_time_runs_out_and_the_line_is_named(statement, lower, monkeypatch):
    monkeypatch.setenv("GPULEARN_TIME_LIMIT", "0.3")
    (finding,) = attempt(statement).findings
    assert (finding.kind, finding.locations[0].text) == ("endless-loop", statement)


def test_a_child_that_stops_itself_runs_out_of_time(lower, monkeypatch):
    monkeypatch.setenv("GPULEARN_TIME_LIMIT", "0.3")
    assert errors(attempt("os.kill(os.getpid(), signal.SIGSTOP)")) == ["endless-loop"]


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("os._exit(3)", "ended its own process, with status 3"),
        ("ctypes.string_at(0)", "Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "PermissionError"),
        ("os.killpg(0, signal.SIGTERM)", "PermissionError"),
        ("signal.raise_signal(signal.SIGKILL)", "PermissionError"),
        ("os.kill(os.getppid(), signal.SIGINT); os._exit(4)", "with status 4"),
    ],
)
def test_ending_its_own_process_is_the_answers_fault(statement, said):
    verdict = attempt(statement)
    assert verdict.status == "failed" and said in verdict.findings[0].message


def test_a_finding_of_the_answers_own_making_is_cut_down():
    verdict = attempt(
        """
        from gpulearn.findings import Finding, Location
        error = ValueError()
        error.finding = Finding('race', '\\ud800' * 99_999, (Location('f', 10**99),) * 9_999)
        raise error
        """
    )
    text = json.dumps(verdict.to_json(), ensure_ascii=False).encode()
    assert len(text) < 3 * MAX_TEXT and Verdict.from_json(json.loads(text)) == verdict


@BOTH_WAYS
def test_a_link_in_the_childs_folder_leads_the_grader_nowhere(sandboxed, tmp_path):
    (path := tmp_path / "planted").write_text('  File "answer.py", line 1 in f\n')
    linking = f"os.symlink({str(path)!r}, 'stack'); os._exit(1)"
    assert not attempt(linking, sandboxed).findings[0].locations


@BOTH_WAYS
def test_a_crash_under_a_deep_stack_is_not_taken_for_a_hang(sandboxed):
    descent = "(down := lambda n: down(n - 1) if n else ctypes.string_at(0))(90)"
    (finding,) = attempt(descent, sandboxed).findings
    assert "Segmentation fault" in finding.message and finding.locations[0].text == descent


@pytest.mark.parametrize(("fault", "said"), [("spin", "too long"), ("grow", "MemoryError")])
def test_the_graders_own_process_is_bounded(fault, said, lower, monkeypatch):
    def spin(*arguments, **options):
        for _ in range(10**9):
            pass

    def grow(*arguments, **options):
        return bytes(1 << 30)

    monkeypatch.setattr(grader_limits, "CPU_SECONDS", 0.5)
    monkeypatch.setattr(grader_limits, "MORE_MEMORY", 256 << 20)
    monkeypatch.setattr(device_server, "inspect_launch", {"spin": spin, "grow": grow}[fault])
    verdict = verdict_on(solution(ADD), sandboxed=True)
    assert verdict.status == "grader-error" and said in verdict.note
    assert signal.getitimer(signal.ITIMER_PROF) == (0, 0) and len(grow()) == 1 << 30
