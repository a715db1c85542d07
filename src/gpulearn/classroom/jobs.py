"""One answer to grade, as plain data that can go to another process or machine."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from gpulearn.course import catalogue
from gpulearn.grading import grader
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.verdict import Verdict
from gpulearn.storage import cache_folder, write_if_missing
from gpulearn.workers.code import Code
from gpulearn.workers.worker import cpu_limit


@dataclass(frozen=True)
class Job:
    """`files` is the exercise's folder, since a distant worker may not have it.

    `installation` stands for gpulearn's code and the compilers' versions. `seed` is derived from
    the assignment's secret, which never travels.
    """

    exercise: str
    files: tuple[tuple[str, bytes], ...]
    code: Code
    seed: str
    sandboxed: bool
    seconds: float
    installation: str

    @functools.cached_property
    def key(self) -> str:
        """Equal for jobs that must get the same verdict."""
        return _digest(asdict(self) | {"files": _digest_of_files(self.files)})

    def fault(self, note: str) -> Verdict:
        return Verdict(self.exercise, "grader-error", note=note)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.cache
def _digest_of_files(files: tuple[tuple[str, bytes], ...]) -> str:
    return _digest([(name, hashlib.sha256(content).hexdigest()) for name, content in files])


def files_of(folder: ExerciseFolder) -> tuple[tuple[str, bytes], ...]:
    """All but the known answers, which have no part in a grade."""
    paths = (it for it in sorted(folder.path.iterdir()) if it.is_file() and it.name[0] != ".")
    return tuple((path.name, path.read_bytes()) for path in paths)


def job_for(
    folder: ExerciseFolder,
    files: tuple[tuple[str, bytes], ...],
    code: Code,
    secret: str,
    *,
    sandboxed: bool,
) -> Job:
    seed = _digest(["hidden cases", secret]) if secret else ""
    return Job(folder.id, files, code, seed, sandboxed, cpu_limit(), grader.installation_digest())


@functools.cache
def _folder(exercise: str, files: tuple[tuple[str, bytes], ...]) -> ExerciseFolder:
    """The course's own, if it is that. An instructor's is laid out in the cache."""
    path = catalogue.SOLUTIONS / exercise
    if not (path.is_dir() and files_of(ExerciseFolder.read(path)) == files):
        path = cache_folder() / "exercises" / _digest_of_files(files) / exercise
        for name, content in files:
            write_if_missing(path / name, content)
    return ExerciseFolder.read(path)


def run(job: Job) -> dict[str, Any]:
    """The verdict, as JSON. The student's code runs in a child, and never in this process."""
    if job.installation != grader.installation_digest():
        note = "A worker has another version of gpulearn, or of a compiler, than the instructor."
        return job.fault(note).to_json()
    os.environ["GPULEARN_TIME_LIMIT"] = str(job.seconds)
    folder = _folder(job.exercise, job.files)
    return grader.grade(folder, job.code, secret=job.seed, sandboxed=job.sandboxed).to_json()
