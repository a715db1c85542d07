"""Grades generated classes through the real command, and checks every grade and upload cell."""

import shutil
import signal

import psutil
import pytest
from support.clusters import dask_cluster, started, tls_settings, verdicts_in, wait_until
from support.generated_class import STORIES, TROUBLES, GeneratedClass, Story, rows_of
from typer.testing import CliRunner

from gpulearn.cli.main import app
from gpulearn.workers import sandbox

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(sandbox.obstacle()), reason="no sandbox can start here"),
]

CHEAP = ("cuda/wrong_arguments", "cuda/vector_add")  # they need neither PyTorch nor Numba


def grade(course, out, *options, **environment):
    """Run the command in this process, which saves starting Python, and return its output."""
    arguments = list(map(str, course.command(out, *options)))
    done = CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def living(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Grade a Canvas class in a run that is killed, then interrupted, and then finished."""
    folder = tmp_path_factory.mktemp("class")
    course, out, stops = GeneratedClass(folder, "canvas", STORIES, CHEAP), folder / "out", {}
    for stop, verdicts in ((signal.SIGKILL, 2), (signal.SIGINT, 4)):
        run = started("gpulearn", *course.command(out, "-j", 1))
        wait_until(lambda verdicts=verdicts: verdicts_in(out) >= verdicts, run)
        family = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(stop)
        stops[stop] = run.communicate()[0], family, living(family), (out / "grades.csv").exists()
    kept = verdicts_in(out)
    return course, out, stops, kept, grade(course, out, "-j", 1)


def with_verdicts(resumed, out):
    """Return a new grading folder that has the verdicts, so that no answer need run again."""
    shutil.copytree(resumed[1] / ".gpulearn/verdicts", out / ".gpulearn/verdicts")
    return out


def test_a_stopped_run_leaves_no_process_and_resumes_without_repeating_an_answer(resumed):
    course, out, stops, kept, printed = resumed
    for stop, (said, family, survivors, has_grades) in stops.items():
        assert ("the same command again" in said) == (stop == signal.SIGINT)
        assert family and not survivors and not has_grades
    assert f"Answers run: {verdicts_in(out) - kept}." in printed
    assert not course.surprises(out)


@pytest.mark.parametrize("platform", ["canvas", "moodle"])
def test_every_grade_and_cell_is_right_and_a_late_run_changes_no_other(resumed, platform, tmp_path):
    course, out = GeneratedClass(tmp_path, platform, STORIES, CHEAP), tmp_path / "out"
    grade(course, with_verdicts(resumed, out))
    assert not course.surprises(out)
    assert "matches a published" in (out / "report.html").read_text()
    assert "Published solution" in (out / "similarity.html").read_text()

    # The instructor uploads, and later grades one team alone: into the same folder, or a new one.
    model = course.platform_model()
    model.import_grades((out / f"upload/{platform}-grades.csv").read_bytes())
    (tmp_path / "export.csv").write_text(model.export())
    course.write_submissions(course.teams[:1])
    for folder in (out, with_verdicts(resumed, tmp_path / "late")):
        assert "The upload changes 0 cells" in grade(course, folder)
        assert not (folder / f"upload/{platform}-grades.csv").exists()


def test_a_newer_upload_or_a_regrade_runs_only_that_students_answers(resumed, tmp_path):
    course, out = GeneratedClass(tmp_path, "canvas", STORIES, CHEAP), tmp_path / "out"
    grade(course, with_verdicts(resumed, out))
    before, team = rows_of(out), course.teams[13]
    name = max(team.uploads).replace("_9013", "_9999").replace(".py", "-1.py")
    team.uploads[name] = "def cuda_add(a, b, out):\n    return 1 / 0\n"
    course.write_submissions(course.teams)
    # One answer is new, and the other student has two.
    assert "Answers run: 3." in grade(course, out, "-j", 1, "--regrade", course.members[6].login)
    (changed,) = [row for row, old in zip(rows_of(out), before, strict=True) if row != old]
    assert team.members[0].name.split()[1] in changed["name"] and "exception" in changed["reason"]


def test_dask_over_tls_gives_the_same_grades_though_a_worker_is_killed(resumed, tmp_path):
    course, out, settings = resumed[0], tmp_path / "out", tls_settings(tmp_path)
    for path in sorted(with_verdicts(resumed, out).glob(".gpulearn/verdicts/*"))[:4]:
        path.unlink()
    kept = verdicts_in(out)
    with dask_cluster(tmp_path, 2, settings) as (address, workers):
        run = started("gpulearn", *course.command(out, "--scheduler", address), variables=settings)
        wait_until(lambda: verdicts_in(out) > kept, run)
        workers[0].kill()
        said = run.communicate()[0]
    assert run.returncode == 0 and "Answers run: 4." in said, said
    assert rows_of(out) == rows_of(resumed[1])


def test_every_kind_of_trouble_gets_its_grade_and_costs_no_other_exercise(tmp_path):
    stories, out = [Story(trouble) for trouble in TROUBLES], tmp_path / "out"
    exercises = ("numba/block_sum", "cuda/vector_add")
    course = GeneratedClass(tmp_path, "moodle", stories, exercises, has_variants=False)
    grade(course, out, "-j", 1, GPULEARN_TIME_LIMIT="5")
    assert not course.surprises(out)
    assert not list(tmp_path.parent.glob("**/escaped.py"))
    pages = [path.read_text() for path in (out / "feedback").glob("*.html")]
    assert len(pages) == len(stories) and not any("<script>" in page for page in pages)
