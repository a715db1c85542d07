"""Builds a wheel of the gpulearn that is running, without the lessons, and pins its compilers."""

from __future__ import annotations

import base64
import contextlib
import csv
import hashlib
import io
import tomllib
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import gpulearn
from gpulearn.classroom.outputs import zipped
from gpulearn.course import catalogue

_PACKAGE = Path(gpulearn.__file__).parent
_WHEEL = b"Wheel-Version: 1.0\nGenerator: gpulearn\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_VARIANT_SOLUTION = "/variants/solution.py.jinja"
_LIBRARIES = ("torch", "triton", "numba", "llvmlite", "numba-cuda", "numpy")
_COMPILERS = ("nvidia-nvvm", "nvidia-cuda-nvrtc", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvrtc-cu12")


def files_under(root: Path, prefix: str, skipped: Iterable[str] = ()) -> dict[str, bytes]:
    """Return the files under `root` by their path after `prefix`, but for hidden ones."""
    files, skipped = {}, set(skipped)
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        parts = path.relative_to(root).parts
        is_hidden = any(part == "__pycache__" or part.startswith(".") for part in parts)
        if not is_hidden and parts[0] not in skipped:
            files["/".join([prefix, *parts])] = path.read_bytes()
    return files


def _record(files: Mapping[str, bytes], own_name: str) -> bytes:
    rows = csv.writer(text := io.StringIO(), lineterminator="\n")
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def _metadata_from(project: Path, version: str) -> bytes:
    """Return METADATA for a checkout, whose installed copy lacks dependencies added since."""
    facts = tomllib.loads(project.read_text("utf-8"))["project"]
    lines = ["Metadata-Version: 2.1", "Name: gpulearn", f"Version: {version}"]
    lines += [f"Requires-Python: {facts['requires-python']}", f"Provides-Extra: {extra()}"]
    needs = [*facts["dependencies"], *facts["optional-dependencies"][extra()]]
    lines += [f"Requires-Dist: {requirement}" for requirement in needs]
    return "".join(f"{line}\n" for line in lines).encode()


def wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and its content."""
    own = metadata.distribution("gpulearn")
    info = f"gpulearn-{own.version}.dist-info"
    files = files_under(_PACKAGE, "gpulearn", ["content"])
    solutions = files_under(catalogue.SOLUTIONS, "gpulearn/content/solutions")
    # Answers can read what is installed, and must not find their own variant's solution there.
    files |= {name: solutions[name] for name in solutions if not name.endswith(_VARIANT_SOLUTION)}
    files |= files_under(catalogue.GUIDES, "gpulearn/content/docs/guides")
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := own.read_text(name):
            files[f"{info}/{name}"] = text.encode()
    if (project := catalogue.CONTENT / "pyproject.toml").is_file():
        files[f"{info}/METADATA"] = _metadata_from(project, own.version)
    files[f"{info}/WHEEL"] = _WHEEL
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    return f"gpulearn-{own.version}-py3-none-any.whl", zipped(files)


def _installed(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def extra() -> str:
    """Return the name of the CUDA extra that is installed here."""
    return "cu12" if _installed(["cupy-cuda12x"]) else "cu13"


def constraints() -> str:
    """Return pip constraints that make the platform count and grade as this machine does."""
    versions = _installed(_LIBRARIES)
    if "+" not in versions.get("torch", "+"):  # a build from elsewhere has another toolkit
        versions |= _installed(_COMPILERS)
    elif versions.get("torch", "").endswith("+cpu"):
        # The platform gets a CUDA build, which pins its own Triton. Let our Triton choose it.
        del versions["torch"]
    return "".join(f"{name}=={pin.partition('+')[0]}\n" for name, pin in versions.items())
