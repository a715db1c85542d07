"""Runs grading jobs on the workers of a Dask scheduler."""

from __future__ import annotations

import contextlib
import importlib
import ipaddress
import logging
import multiprocessing
import threading
import time
import uuid
import warnings
from typing import Any

from gpulearn.classroom.jobs import Job
from gpulearn.classroom.pool import LocalWorkers, Outcome
from gpulearn.findings import UsageError
from gpulearn.grading.grader import installation_digest
from gpulearn.workers import sandbox

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 120  # with no worker at all
POLL_SECONDS = 2
RESUMES = "What has been graded is kept: run the same command again to go on."
_TLS_SCHEMES = ("tls", "wss")
_SET_UP_TLS = "docs/classroom-clusters.md shows how to set up TLS."

_of_this_thread = threading.local()


def _run(job: Job) -> dict[str, Any]:
    """Pass a job from Dask's worker to a local one, so that Dask's process never emulates."""
    if not hasattr(_of_this_thread, "workers"):
        multiprocessing.current_process().daemon = False  # or a nanny's worker may start nothing
        _of_this_thread.workers = LocalWorkers(1)
    workers: LocalWorkers = _of_this_thread.workers
    workers.start(job)
    if isinstance(outcome := workers.next_done()[1], BaseException):
        raise outcome
    return outcome


def _obstacle(installation: str, sandboxed: bool) -> str:
    """Return why the Dask worker that this runs on cannot grade, or an empty string."""
    if installation != installation_digest():
        return "It has another version of gpulearn, or of a compiler, than this machine."
    return sandbox.obstacle() if sandboxed else ""


def _is_loopback(host: str) -> bool:
    """No name is looked up, since it could resolve to another address when Dask connects."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _require_private(address: str, role: str) -> None:
    """Refuse an address that is neither encrypted nor on loopback."""
    from distributed.comm import parse_address, parse_host_port

    scheme, location = parse_address(address)
    try:
        host, _ = parse_host_port(location, default_port=0)
    except ValueError:
        raise UsageError(f"{address!r} is not an address, such as tls://HOST:8786.") from None
    if scheme not in _TLS_SCHEMES and not _is_loopback(host):
        raise UsageError(
            f"The {role} at {address} is not encrypted, and jobs hold students' code and the "
            f"hidden cases' seed. {_SET_UP_TLS} On one machine, start Dask with --host 127.0.0.1."
        )


def _security(address: str) -> Any:
    """Return the TLS settings from Dask's configuration, or None for an unencrypted address."""
    from distributed import Security
    from distributed.comm import parse_address

    if parse_address(address)[0] not in _TLS_SCHEMES:
        return None
    security = Security(require_encryption=True)
    files = security.get_tls_config_for_role("client")
    if not (files["ca_file"] and files["cert"]):
        raise UsageError(f"Dask's settings have no certificate for {address}. {_SET_UP_TLS}")
    return security


class DaskWorkers:
    """Runs jobs on a Dask cluster that is encrypted, or is all on this machine."""

    def __init__(self, address: str, *, sandboxed: bool) -> None:
        try:
            self._dask = importlib.import_module("distributed")
        except ModuleNotFoundError:
            raise UsageError("--scheduler needs Dask: pip install distributed") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # failures are reported below
        _require_private(address, "scheduler")
        security = _security(address)
        try:
            with warnings.catch_warnings(action="ignore"):  # the versions are compared below
                self._client = self._dask.Client(
                    address, timeout=CONNECT_SECONDS, security=security, set_as_default=False
                )
        except Exception as error:
            raise UsageError(f"Cannot reach a Dask scheduler at {address} ({error}).") from None
        self._address, self._running = address, dict[Any, Job]()
        self._count = 0
        try:
            # One that was reached through loopback may listen on the network too.
            _require_private(self._client.scheduler_info()["address"], "scheduler")
            self._await_workers()
            self._check_workers(sandboxed)
        except BaseException:
            self.close()
            raise

    def _check_workers(self, sandboxed: bool) -> None:
        advice = "Each worker needs the same installation of gpulearn."
        try:
            answers = self._client.run(_obstacle, installation_digest(), sandboxed)
        except Exception as error:
            raise UsageError(f"A worker cannot grade ({error}). {advice}") from None
        for worker, obstacle in answers.items():
            if obstacle:
                raise UsageError(f"The worker at {worker} cannot grade. {obstacle}")

    def _await_workers(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                if self._client.status != "running":
                    raise OSError(self._client.status)
                threads = self._client.nthreads()
            except (OSError, RuntimeError):
                raise UsageError(f"The scheduler at {self._address} has gone. {RESUMES}") from None
            for worker in threads:
                _require_private(worker, "worker")
            self._count = sum(threads.values())
            if self._count:
                return
            time.sleep(POLL_SECONDS)
        raise UsageError(f"The scheduler at {self._address} has no workers. {RESUMES}")

    @property
    def room(self) -> int:
        return 2 * self._count - len(self._running)  # so that none waits for its next

    def start(self, job: Job) -> None:
        key = f"gpulearn-{uuid.uuid4().hex}"  # or Dask would answer a second try with the first
        self._running[self._client.submit(_run, job, key=key)] = job

    def next_done(self) -> tuple[Job, Outcome]:
        """Wait for a job to end. Dask itself gives a dead worker's jobs to another."""
        while not (future := next((future for future in self._running if future.done()), None)):
            try:
                self._dask.wait(list(self._running), POLL_SECONDS, "FIRST_COMPLETED")
            except Exception:  # nothing has ended yet, or the scheduler has gone
                self._await_workers()
        job = self._running.pop(future)
        try:
            return job, future.result(timeout=PATIENCE_SECONDS)
        except Exception as error:
            self._await_workers()
            return job, error

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.close(timeout=CONNECT_SECONDS)
