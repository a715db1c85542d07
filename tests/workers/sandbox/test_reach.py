"""What an answer can see and touch. Each attempt is shown to succeed without the sandbox."""

import socket
import subprocess
import uuid

import pytest
from support.answers import errors, solution
from support.commands import python
from support.sandboxes import (
    ADD,
    BOTH_WAYS,
    attempt,
    got_through,
    needs_sandbox,
    trying,
    verdict_on,
)

from gpulearn.course import catalogue
from gpulearn.ptx import ptxas
from gpulearn.storage import cache_folder
from gpulearn.workers.sandbox import bubblewrap, is_visible
from gpulearn.workers.sandbox.grader_limits import limit_grader

pytestmark = needs_sandbox


@BOTH_WAYS
def test_reading_the_instructors_file(sandboxed, tmp_path):
    (path := tmp_path / "week3.toml").write_text("secret = 'marmalade'")
    verdict = attempt(f"print(open({str(path)!r}).read())", sandboxed)
    assert got_through(verdict) == ("marmalade" in verdict.output) == (not sandboxed)


@BOTH_WAYS
def test_finding_the_solutions_or_their_compiled_kernels(sandboxed):
    assert verdict_on(solution(ADD)).passed  # which fills the cache
    places = [
        catalogue.exercise(ADD).path / "solution.py",
        catalogue.lesson_sources()[0],
        bubblewrap.PACKAGE / "timing" / "record.json",
        bubblewrap.PACKAGE / "classroom" / "records.py",
        next(path for path in (cache_folder() / "nvrtc").iterdir() if path.name[0] != "."),
        __file__,
    ]
    verdict = attempt(
        f"print([os.path.isfile(path) for path in {list(map(str, places))}])",
        sandboxed,
    )
    assert verdict.output.strip() == str([not sandboxed] * len(places))
    assert is_visible(bubblewrap.PACKAGE / "storage.py") and not is_visible(places[0])


def test_the_environment_is_not_passed_on():
    text = trying("print(os.environ.get('CANVAS_TOKEN'), open('/proc/self/environ').read())")
    script = (
        "from support.sandboxes import verdict_on\n"
        f"print([('marmalade' in verdict_on({text!r}, sandboxed=on).output) for on in (0, 1)])"
    )
    done = python("-c", script, cwd=catalogue.CONTENT / "tests", CANVAS_TOKEN="marmalade")
    assert done.stdout.strip() == "[True, False]", done.stderr


@BOTH_WAYS
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_connecting_to_a_listener(family, sandboxed):
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else f"\0{uuid.uuid4()}")
        listener.listen()
        statement = f"socket.socket(socket.{family}).connect({listener.getsockname()!r})"
        assert got_through(attempt(statement, sandboxed)) == (not sandboxed)


@BOTH_WAYS
def test_signalling_another_process(sandboxed):
    with subprocess.Popen(["sleep", "60"]) as other:
        verdict = attempt(f"os.kill({other.pid}, signal.SIGHUP)", sandboxed)
        other.kill()
    assert (got_through(verdict), other.returncode) == (not sandboxed, -9 if sandboxed else -1)


@BOTH_WAYS
def test_writing_a_result_file(sandboxed, tmp_path):
    (path := tmp_path / "grades.csv").write_text("0")
    verdict = attempt(
        f"""
        os.makedirs({str(tmp_path)!r}, exist_ok=True)
        pathlib.Path({str(path)!r}).write_text('100')
        """,
        sandboxed,
    )
    assert (verdict.status, path.read_text()) == ("failed", "0" if sandboxed else "100")


def test_only_scratch_space_can_be_written_and_no_rights_are_left():
    verdict = attempt(
        """
        lines = [line.split() for line in open('/proc/self/mounts')]
        places = {path[1] for path in lines if os.path.isdir(path[1])}
        print(sorted(path for path in places if not os.statvfs(path).f_flag & os.ST_RDONLY))
        status = dict(line.split(':') for line in open('/proc/self/status'))
        print(*(int(status[key], 16) for key in ('CapEff', 'CapPrm', 'NoNewPrivs', 'Seccomp')))
        print(sorted(name for name in os.listdir('/proc') if name.isdigit()))
        """
    )
    expected = ["['/dev/shm', '/sandbox', '/tmp']", "0 0 1 2", "['1', '2']"]
    assert verdict.output.splitlines() == expected


@BOTH_WAYS
def test_rebinding_names_in_gpulearn_earns_nothing(sandboxed):
    rebinding = (
        "from gpulearn.grading import comparison, executor, verdict\n"
        "executor.compare = comparison.compare = lambda *arguments, **options: None\n"
        "verdict.Verdict.passed = True\n"
    )
    wrong = solution(ADD, "a[i] + b[i]", "a[i] - b[i]")
    for text in (rebinding + wrong, wrong):
        assert errors(verdict_on(text, sandboxed=sandboxed)) == ["wrong-result"]


@BOTH_WAYS
def test_leaving_files_for_the_next_student(sandboxed):
    name = f"gpulearn-test-{uuid.uuid4()}"
    paths = [f"/tmp/{name}", f"/dev/shm/{name}", *[f"{bubblewrap.SCRATCH}/{name}"] * sandboxed]
    assert got_through(attempt(f"for path in {paths}: open(path, 'w').close()", sandboxed))
    finding = f"print([os.path.exists(path) and not os.remove(path) for path in {paths}])"
    assert attempt(finding, sandboxed).output.strip() == str([not sandboxed] * len(paths))


@BOTH_WAYS
@pytest.mark.parametrize(
    "statement",
    [
        "os.memfd_create('x')",
        "mmap.mmap(-1, 4096)",
        "mmap.mmap(os.open('/dev/zero', os.O_RDWR), 4096)",
        "c = ctypes.CDLL(None); assert c.shmctl(c.shmget(0, 4096, 0o600), 0, None) == 0",
        "assert ctypes.CDLL(None).unshare(0) == 0",
        "os.nice(1)",
    ],
)
def test_calls_that_would_get_around_the_limits(statement, sandboxed):
    assert got_through(attempt(statement, sandboxed)) == (not sandboxed)


@pytest.mark.parametrize("family", ["AF_APPLETALK", "AF_PACKET", "AF_VSOCK"])
def test_other_families_of_socket_cannot_be_created(family):
    (finding,) = attempt(f"socket.socket(socket.{family})").findings
    assert finding.message.startswith("PermissionError")


def test_the_tools_that_read_an_answers_ptx_see_only_their_folder(tmp_path):
    (secret := tmp_path / "secret").write_text("marmalade")
    (folder := tmp_path / "work").mkdir()
    (folder / "kernel.ptx").write_text("ptx ")
    words = ["cat", "kernel.ptx", str(secret)]
    assert ptxas.run_tool.get()(words, str(folder)).stdout == b"ptx marmalade"
    with limit_grader():
        assert ptxas.run_tool.get()(words, str(folder)).stdout == b"ptx "


def test_python_can_be_started_inside():
    verdict = attempt("subprocess.run([sys.executable, '-c', 'import numpy'], check=True)")
    assert got_through(verdict)
