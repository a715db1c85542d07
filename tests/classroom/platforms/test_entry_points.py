"""Each platform's own script, on its folder layout, with gpulearn from the package's wheel."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest
from support.assignments import CREDIT, written
from support.commands import gpulearn

from gpulearn.classroom.platforms import wheel
from gpulearn.classroom.scaffold import scaffold
from gpulearn.course import catalogue
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.workers import sandbox

pytestmark = pytest.mark.slow

SECRET = "nobody-may-read-this"
ASSIGNMENT = f"""title = "Week {{{{3}}}} <b>"
secret = "{SECRET}"
exercises = [{{ id = "numba/vector_add", points = 30 }}, {{ path = "../mine/double" }}]
deadline = 2027-03-12 23:59:00
time_zone = "America/New_York"
{CREDIT}
[late]
percent_per_day = 10

[extensions]
"extended@example.edu" = 5
"""
ADD = catalogue.exercise("numba/vector_add")
OVER_BUDGET = (ADD.path / "wrong/host_arrays.py").read_text()
PLATFORMS = ["gradescope", "prairielearn"]
IS_ROOT = os.geteuid() == 0


def python_for_everyone():
    """Under root, answers run as another user, who cannot read a Python in root's home."""
    for path in (Path(sys.executable), Path("/usr/bin/python{}.{}".format(*sys.version_info))):
        if path.exists() and all(it.stat().st_mode & 1 for it in path.resolve().parents):
            return path
    return pytest.skip("needs a Python that every user can read") if IS_ROOT else sys.executable


class Site:
    def __init__(self, top):
        self.top, self.prefix, self.runs = top, top / "prefix", 0
        scaffold(top / "private/mine/double", "numba")
        harness = "def prepare(entry, x, out):\n    return lambda: entry(x, out)\n"
        (top / "private/mine/double/harness.py").write_text(harness)
        (top / "private/week").mkdir()
        (top / "private").chmod(0o700)
        self.assignment = written(top / "private/week", ASSIGNMENT)
        self.double = ExerciseFolder.read(top / "private/mine/double").code("solution")
        self.built = {it: self.build(it, "--no-sandbox") for it in PLATFORMS}
        venv = self.prefix / "venv"
        subprocess.run([python_for_everyone(), "-m", "venv", "--without-pip", venv], check=True)
        packed = next((self.built["prairielearn"] / "image").glob("*.whl"))
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"]
        subprocess.run([*pip, "-q", "--no-deps", "--no-index", "--no-compile", packed], check=True)
        own = next(venv.glob("lib/*/site-packages"))
        (own / "nvidia").symlink_to(Path(sysconfig.get_path("purelib"), "nvidia"))
        (own / "libraries.pth").write_text(
            f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        )

    def build(self, platform, *options):
        suffix = ".zip" * (platform == "gradescope")
        out = self.top / "private" / f"{platform}{''.join(options)}{suffix}"
        done = gpulearn("autograder", platform, self.assignment, "--out", out, *options)
        assert done.returncode == 0, done.stderr
        return out

    def lay_out(self, platform, files, built=None, at="2027-03-12T20:00:00.5-08:00", **user):
        """Gives the entry point."""
        self.runs += 1
        self.root, built = self.top / f"run{self.runs}", built or self.built[platform]
        if platform == "gradescope":
            zipfile.ZipFile(built).extractall(self.root / "source")
            script = Path(shutil.copy(self.root / "source/run_autograder", self.root))
            users = [{"id": 7, "name": "Test Student", "email": "test@example.edu", **user}]
            common = {"due_date": "2027-03-12T20:59:00.000000-08:00"}
            metadata = {"created_at": at, "assignment": common, "users": users}
            (self.root / "submission_metadata.json").write_text(json.dumps(metadata))
        else:
            script = shutil.copytree(built / "question/tests", self.root / "tests") / "run.sh"
        (handed := self.root / ("submission" if platform == "gradescope" else "student")).mkdir()
        for name, text in files.items():
            (handed / name).write_text(text)
        script.chmod(0o755)
        return script

    def run(self, script):
        environment = {**os.environ, "GPULEARN_PREFIX": str(self.prefix), "TOKEN": SECRET}
        self.done = subprocess.run(script, env=environment, capture_output=True, text=True)
        if not (path := self.root / "results/results.json").exists():
            return None
        assert SECRET not in path.read_text() + self.done.stdout + self.done.stderr
        return json.loads(path.read_text())

    def grade(self, platform, files, **details):
        results = self.run(self.lay_out(platform, files, **details))
        assert self.done.returncode == 0, self.done.stderr
        return results


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory() as top:
        Path(top).chmod(0o755)
        yield Site(Path(top))


@pytest.mark.parametrize(("platform", "score"), [("gradescope", 40), ("prairielearn", 1)])
def test_a_right_submission_earns_everything(site, platform, score):
    results = site.grade(platform, {"a.py": ADD.code("solution"), "b.py": site.double})
    assert results["score"] == score
    assert all(": passed" in it["output"] for it in results["tests"])
    assert site.root.stat().st_mode & 0o005  # as it was, so that the platform can collect


def test_the_other_languages_can_be_graded_too(site):
    names = ["triton/vector_add", "cuda/vector_add", "pytorch/batch_the_loop"]
    files = {
        f"{it.partition('/')[0]}_answer.py": catalogue.exercise(it).code("solution") for it in names
    }
    script = site.lay_out("prairielearn", files)
    packed = json.loads((path := site.root / "tests/grader.json").read_text())
    packed["assignment"] = {"title": "T", "exercises": names}
    path.write_text(json.dumps(packed))
    assert site.run(script).get("score") == 1, site.done.stderr


def test_gradescope_gives_partial_credit_less_lateness(site):
    results = site.grade("gradescope", {"a.py": OVER_BUDGET}, at="2027-03-14T09:00:00-07:00")
    assert [(it["score"], it["max_score"], it["status"]) for it in results["tests"]] == [
        (24, 30, "failed"),
        (0, 10, "failed"),
    ]
    assert results["score"] == 19.2
    assert "2 days late" in results["output"]
    assert "over-budget" in results["tests"][0]["output"]
    assert "No file defines `double`" in results["tests"][1]["output"]


def test_prairielearn_gives_partial_credit_and_a_syntax_error_costs_one_exercise(site):
    results = site.grade("prairielearn", {"a.py": OVER_BUDGET, "b.py": "def double(x, out:\n"})
    assert (results["gradable"], results["score"]) == (True, 0.6)
    assert [(it["points"], it["max_points"]) for it in results["tests"]] == [(24, 30), (0, 10)]


@pytest.mark.parametrize(
    ("user", "days"),
    [
        ({"assignment": {"due_date": "2027-03-14T20:59:00-07:00"}}, 1),
        ({"email": "extended@example.edu"}, 0),
    ],
)
def test_lateness_is_from_the_students_own_due_date(site, user, days):
    results = site.grade("gradescope", {"a.py": "x = 1"}, at="2027-03-15T09:00:00-07:00", **user)
    assert results["extra_data"]["days_late"] == days


@pytest.mark.parametrize(
    ("files", "says"), [({}, "Nothing was handed in"), ({"a.ipynb": '{"cells": ['}, "a.ipynb")]
)
def test_an_empty_or_malformed_submission_is_told_why(site, files, says):
    results = site.grade("gradescope", files)
    assert results["score"] == 0
    assert says in results["output"]
    results = site.grade("prairielearn", files)
    assert (results["gradable"], "score" in results) == (False, False)
    assert says in results["format_errors"][0]


def test_of_two_versions_gradescope_counts_the_lower(site):
    results = site.grade("gradescope", {"a.py": OVER_BUDGET, "b.py": ADD.code("solution")})
    assert (results["score"], results["extra_data"]["status"]) == (24, "needs-review")
    assert "Hand in one version" in results["output"]


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("fault", ["reference", "time"])
def test_a_fault_of_the_graders_gives_no_score(site, platform, fault):
    script = site.lay_out(platform, {"b.py": site.double})
    if fault == "reference":
        next(site.root.rglob("solution.py")).write_text("raise RuntimeError")
    else:
        path = next(site.root.rglob("grader.json"))
        path.write_text(path.read_text().replace('"seconds": 600', '"seconds": 0.2'))
    results = site.run(script)
    assert "gpulearn gave no score" in site.done.stderr
    assert ("reference solution" if fault == "reference" else "time limit") in site.done.stderr
    assert results is None if platform == "gradescope" else results["gradable"] is False
    assert "score" not in (results or {})


@pytest.mark.skipif(not IS_ROOT, reason="only root can become another user")
def test_without_a_sandbox_an_answer_is_kept_from_the_secret_and_the_results(site):
    root, left = site.top / f"run{site.runs + 1}", Path(f"/tmp/{site.top.name}-left")
    answer = f"""import os
def vector_add(a, b):
    open("{left}", "w").close()
    print("token", os.environ.get("TOKEN"), "root", os.getuid() == 0)
    for name, mode in (("source/grader.json", "r"), ("results/results.json", "w")):
        try:
            open("{root}/" + name, mode)
        except PermissionError:
            print("closed:", name)
"""
    output = site.grade("gradescope", {"a.py": answer})["tests"][0]["output"]
    assert "token None root False" in output
    assert "closed: source/grader.json" in output
    assert "closed: results/results.json" in output
    assert not left.exists()


@pytest.mark.skipif(bool(sandbox.obstacle()), reason="needs a sandbox")
def test_by_default_answers_run_in_the_sandbox(site):
    answer = site.double + "    import os\n    print('home', os.environ['HOME'])\n"
    results = site.grade("gradescope", {"b.py": answer}, built=site.build("gradescope"))
    assert results["score"] == 10
    assert "home /sandbox" in results["tests"][1]["output"]


def test_the_packages_have_the_platforms_layouts_and_only_the_private_part_has_the_secret(site):
    with zipfile.ZipFile(site.built["gradescope"]) as archive:
        for name in ("setup.sh", "run_autograder"):
            assert archive.getinfo(name).external_attr >> 16 & 0o111
            subprocess.run(["bash", "-n"], input=archive.read(name), check=True)
        assert wheel.wheel()[0] in archive.read("setup.sh").decode()
        assert "numba-cuda==" in archive.read("constraints.txt").decode()
    top = site.built["prairielearn"]
    files = filter(Path.is_file, top.rglob("*"))
    holders = [it for it in files if SECRET.encode() in it.read_bytes()]
    assert holders == [top / "question/tests/grader.json"]
    options = json.loads((top / "question/info.json").read_text())["externalGradingOptions"]
    assert (options["entrypoint"], options["timeout"]) == ("/grade/tests/run.sh", 600)
    page = (top / "question/question.html").read_text()
    assert not any(it in page for it in ("{{", "<b>"))
