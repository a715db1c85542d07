"""Packs an answer and its exercise as plain data, which another process or machine can grade."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from gpulearn.course import catalogue
from gpulearn.grading import grader
from gpulearn.grading.exercise import VARIANTS, ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.storage import cache_folder, write_if_missing
from gpulearn.workers.code import Code
from gpulearn.workers.worker import cpu_limit


@dataclass(frozen=True)
class Job:
    """One answer to grade.

    `files` is the exercise's folder, since a remote worker may not have it. `installation` is a
    digest of gpulearn's code and the compilers' versions. `seed` is derived from the assignment's
    secret, which is never sent. `variant` is a token, or is empty for the default form.
    """

    exercise: str
    files: tuple[tuple[str, bytes], ...]
    code: Code
    seed: str
    sandboxed: bool
    seconds: float
    installation: str
    variant: str = ""

    @functools.cached_property
    def key(self) -> str:
        """Return a digest that is equal for jobs that must get the same verdict."""
        return _digest(asdict(self) | {"files": _digest_of_files(self.files)})

    def fault(self, note: str) -> Verdict:
        """Return a `grader-error` verdict for this job."""
        return Verdict(self.exercise, "grader-error", note=note)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def _digest_of_files(files: tuple[tuple[str, bytes], ...]) -> str:
    return _digest([(name, hashlib.sha256(content).hexdigest()) for name, content in files])


def files_of(folder: ExerciseFolder) -> tuple[tuple[str, bytes], ...]:
    """Return an exercise's files, without the known answers, which have no part in a grade."""
    paths = sorted([*folder.path.iterdir(), *folder.path.glob(f"{VARIANTS}/*")])
    return tuple(
        (path.relative_to(folder.path).as_posix(), path.read_bytes())
        for path in paths
        if path.is_file() and not path.name.startswith(".")
    )


def job_for(
    folder: ExerciseFolder,
    files: tuple[tuple[str, bytes], ...],
    code: Code,
    secret: str,
    *,
    sandboxed: bool,
) -> Job:
    """Return the job that grades this code against the folder, which may be a variant."""
    seed = _digest(["hidden cases", secret]) if secret else ""
    installation = grader.installation_digest()
    return Job(folder.id, files, code, seed, sandboxed, cpu_limit(), installation, folder.variant)


@functools.cache
def _folder(exercise: str, files: tuple[tuple[str, bytes], ...]) -> ExerciseFolder:
    """Return the course's folder if it has these files, or else a copy of them in the cache."""
    path = catalogue.SOLUTIONS / exercise
    if not (path.is_dir() and files_of(ExerciseFolder.read(path)) == files):
        path = cache_folder() / "exercises" / _digest_of_files(files) / exercise
        for name, content in files:
            write_if_missing(path / name, content)
    return ExerciseFolder.read(path)


def run(job: Job) -> dict[str, Any]:
    """Grade a job, and return the verdict as JSON. The student's code runs in a child process."""
    if job.installation != grader.installation_digest():
        note = "A worker has another version of gpulearn, or of a compiler, than the instructor."
        return job.fault(note).to_json()
    os.environ["GPULEARN_TIME_LIMIT"] = str(job.seconds)
    folder = _folder(job.exercise, job.files)
    folder = folder.with_variant(job.variant) if job.variant else folder
    return grader.grade(folder, job.code, secret=job.seed, sandboxed=job.sandboxed).to_json()
