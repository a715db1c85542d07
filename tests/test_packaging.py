"""Installed from a wheel, away from the checkout, the course works the same."""

import zipfile

import pytest
from support.commands import python

from gpulearn.course import catalogue

pytest.importorskip("hatchling")


@pytest.mark.slow
def test_the_wheel_carries_the_course(tmp_path):
    built = python("-m", "build", "--no-isolation", "--outdir", tmp_path, catalogue.CONTENT)
    assert built.returncode == 0, built.stderr
    site = tmp_path / "site-packages"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)

    def run(*arguments):
        result = python(*arguments, cwd=tmp_path, PYTHONPATH=str(site))
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert str(site) in run(
        "-c", "from gpulearn.course.catalogue import SOLUTIONS; print(SOLUTIONS)"
    )
    run("-m", "gpulearn", "start", "course")
    assert len(list(tmp_path.glob("course/exercises/*/*.py"))) == len(catalogue.exercises())
    assert len(list(tmp_path.glob("course/lessons/*/*.ipynb"))) == len(catalogue.lesson_sources())
    assert len(list(tmp_path.glob("course/docs/guides/*.md"))) == len(catalogue.guides()) > 0
    templates = {path.name for path in site.rglob("variants/*.jinja")}
    assert "statement.md.jinja" in templates and "solution.py.jinja" not in templates
    assert "barrier" in run("-m", "gpulearn", "explain", "race")
    assert "Recorded on" in run("-m", "gpulearn", "bench")
    run("-m", "gpulearn", "verify", site / "gpulearn/content/solutions/numba/off_the_end")
