"""A real Dask scheduler with worker processes on loopback, and runs that are killed midway."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

TLS_PAGE = Path(__file__).parents[2] / "docs/classroom-clusters.md"


def wait_until(condition, process, seconds=3600):
    """Poll `condition`, and fail if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended too soon"
        assert time.monotonic() < deadline
        time.sleep(0.05)


def started(*arguments, variables=None, **options):
    """Start `python -m` with the arguments."""
    command = [sys.executable, "-m", *map(str, arguments)]
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    environment = os.environ | threads | {"GPULEARN_DEVICE": "emulator"} | (variables or {})
    # A shell's background job ignores SIGINT, and its children would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    return subprocess.Popen(command, env=environment, text=True, **options)


def verdicts_in(out: Path):
    return len(list(out.glob(".gpulearn/verdicts/*.json")))


def tls_settings(folder: Path):
    """Make a certificate with the commands in the docs, and return the variables that they set."""
    folder.mkdir(exist_ok=True)
    script = "".join(re.findall(r"```sh\n(.*?)```", TLS_PAGE.read_text(), re.DOTALL))
    command = ["bash", "-ec", f"{script}env"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return dict(re.findall(r"(?m)^(DASK_\w+)=(.*)", done.stdout))


@contextlib.contextmanager
def configured(settings):
    """Give Dask in this process the settings that it would read from these variables."""
    import dask
    import distributed  # noqa: F401  (it adds its defaults to the configuration)

    merged = dask.config.merge(dask.config.config, dask.config.collect_env(settings))
    with dask.config.set(distributed=merged["distributed"]):
        yield


@contextlib.contextmanager
def dask_cluster(folder: Path, workers=2, settings=None):
    """Yield the scheduler's address and the workers' processes. `settings` are `tls_settings`."""
    from distributed import Client

    file, processes = folder / "scheduler.json", []
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    quiet = {"stdout": subprocess.DEVNULL, "cwd": folder, "variables": settings}
    local += ["--protocol", "tls" if settings else "tcp"]
    try:
        scheduler = ["distributed.cli.dask_scheduler", "--port", 0, "--scheduler-file", file]
        processes.append(started(*scheduler, *local, **quiet))
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"), processes[0])
        address = json.loads(file.read_text())["address"]
        worker = ["distributed.cli.dask_worker", address, "--nthreads", 1]
        # A nanny is the default. The first has none, so that it stays dead when it is killed.
        for nanny in ["--no-nanny", *["--nanny"] * (workers - 1)]:
            processes.append(started(*worker, nanny, *local, **quiet))
        with configured(settings or {}), Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
