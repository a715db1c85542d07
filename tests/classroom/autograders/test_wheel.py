import io
import tomllib
import zipfile
from importlib import metadata

from gpulearn.classroom.lms.autograders import wheel
from gpulearn.course import catalogue


def test_the_wheel_asks_for_what_the_checkout_needs_today():
    archive = zipfile.Path(io.BytesIO(wheel.wheel()[1]))
    info = next(path for path in archive.iterdir() if path.name.endswith(".dist-info"))
    project = tomllib.loads((catalogue.CONTENT / "pyproject.toml").read_text())["project"]
    needs = project["dependencies"] + project["optional-dependencies"][wheel.extra()]
    assert metadata.PathDistribution(info).requires == needs


def test_the_wheel_has_the_variants_but_not_their_solutions():
    names = zipfile.ZipFile(io.BytesIO(wheel.wheel()[1])).namelist()
    files = {name.rpartition("/")[2] for name in names if "cuda/vector_add/variants/" in name}
    assert "spec.py" in files and not any(name.startswith("solution") for name in files)


def test_a_cpu_build_of_pytorch_is_not_pinned_against_triton(monkeypatch):
    installed = {"torch": "2.13.0+cpu", "triton": "3.9.0"}
    monkeypatch.setattr(wheel, "_installed", lambda names: dict(installed))
    assert wheel.constraints() == "triton==3.9.0\n"
