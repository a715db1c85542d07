"""With a secret, an answer must be right on values that it has not seen, and learns none."""

import dataclasses
import json

import numpy as np
import pytest
from support.answers import errors, solution
from support.sandboxes import ADD, needs_sandbox, verdict_on

from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.grading.grader import grade
from gpulearn.grading.verdict import Verdict
from gpulearn.workers.code import Chunk

SECRET, RING = "marmalade", "scale/ring_all_reduce"
LAUNCH = "    threads, items = 256, 4\n"
PAST_THE_END = 'extern "C" __global__ void k(float* x) { x[1 << 19] = 0; }'


def public_arguments(exercise):
    spec = catalogue.exercise(exercise).spec
    cases = enumerate([*spec.cases, *spec.later_cases])
    return [case.make(exercise, n, built) for n, case in cases for built in (False, True)]


def on_unseen_values(statement):
    seen = [float(arguments["a"][0]) for arguments in public_arguments(ADD)]
    test = f"    if (first := float(a.get()[0])) not in {seen}:\n        {statement}\n"
    header = f"import os\nfrom gpulearn.findings import *\nPAST_THE_END = {PAST_THE_END!r}\n"
    return header + solution(ADD, LAUNCH, test + LAUNCH)


@pytest.mark.parametrize("sandboxed", [False, pytest.param(True, marks=needs_sandbox)])
def test_a_right_answer_gets_the_verdict_that_check_gives(sandboxed):
    text = solution(ADD, LAUNCH, LAUNCH + "    print(a.get()[0])\n")
    verdict = verdict_on(text, secret=SECRET, sandboxed=sandboxed)
    assert verdict.passed and verdict.output and verdict == verdict_on(text)


def test_a_wrong_answer_gets_the_verdict_that_check_gives():
    text = solution(ADD, "a[i] + b[i]", "a[i] - b[i]")
    assert verdict_on(text, secret=SECRET) == verdict_on(text)


def test_values_depend_on_the_secret_and_on_nothing_else():
    case = catalogue.exercise(ADD).spec.cases[0]
    first, again, *others = (
        case.make(ADD, 0, secret=secret)["a"] for secret in ("a", "a", "b", "")
    )
    assert np.array_equal(first, again) and not any(
        np.array_equal(first, other) for other in others
    )


@pytest.fixture
def total(tmp_path):
    """An exercise small enough to learn by heart."""
    path = tmp_path / "own" / "total"
    path.mkdir(parents=True)
    (path / "exercise.md").write_text('+++\ntitle = "T"\nlesson = 1\nlanguage = "pytorch"\n+++\n')
    (path / "solution.py").write_text("def total(x):\n    return x.sum(0)\n")
    (path / "spec.py").write_text(
        "from gpulearn.grading.spec import *\n"
        "cases = [Case(x=normal(9, 2))]\n"
        "EXERCISE = Exercise('total', cases, lambda x: x.sum(0), Tolerance(1e-4, 1e-5))\n"
    )
    return ExerciseFolder.read(path)


def memorized(folder):
    result = folder.spec.cases[0].make(folder.id, 0, False)["x"].sum(0).tolist()
    return f"def total(x):\n    return x.new_tensor({result})\n"


def test_an_answer_that_has_memorized_the_public_results_fails(total):
    code = (Chunk("answer.py", memorized(total)),)
    assert grade(total, code).passed
    verdict = grade(total, code, SECRET)
    assert (verdict.status, verdict.right, errors(verdict)) == ("failed", False, ["wrong-result"])
    assert verdict.findings[0].case == "hidden inputs"


def test_a_secret_that_the_reference_fails_is_refused(total):
    (total.path / "solution.py").write_text(memorized(total))
    with pytest.raises(UsageError, match="Choose another secret") as caught:
        grade(total, (Chunk("answer.py", "def total(x): return x.sum(0)"),), SECRET)
    assert SECRET not in str(caught.value)


@pytest.fixture
def unseen_means_hidden(monkeypatch):
    """Skips the dependence check, whose values are new to an answer too, but are no secret."""
    monkeypatch.setattr("gpulearn.grading.dependence.check", lambda *arguments: None)


@pytest.mark.usefixtures("unseen_means_hidden")
@pytest.mark.parametrize(
    ("statement", "kind", "right", "safe"),
    [
        ("print(first); b = a", "wrong-result", False, True),
        ("raise ValueError(first)", "exception", None, None),
        ("raise NotImplementedError", "exception", None, None),
        ("os._exit(int(abs(first) * 50))", "exception", None, None),
        ("raise KernelError(Finding(str(first), '', (Location('', 7),)))", "exception", None, None),
        ("cp.RawKernel(PAST_THE_END, 'k')((1,), (1,), (b,))", "out-of-bounds", True, False),
    ],
)
@pytest.mark.slow
def test_only_the_kind_of_a_hidden_failure_is_told(statement, kind, right, safe):
    text = on_unseen_values(statement)
    public, *verdicts = (verdict_on(text, secret=secret) for secret in ("", SECRET, "another"))
    assert public.passed and verdicts[0] == verdicts[1]
    (finding,) = verdicts[0].findings
    assert (finding.kind, finding.message) == (kind, "it fails on hidden inputs")
    changes = {"status": "failed", "findings": (finding,), "right": right, "safe": safe}
    assert verdicts[0] == dataclasses.replace(public, **changes) and not finding.locations


@pytest.mark.usefixtures("unseen_means_hidden")
def test_a_fault_on_hidden_inputs_tells_nothing_either():
    imports = "from gpulearn.workers import child, messages"
    text = on_unseen_values(f"{imports}; child.notify(messages.Fault('value ' + str(first)))")
    verdict = verdict_on(text, secret=SECRET)
    assert verdict.status == "grader-error"
    assert "hidden cases" in verdict.note and "value" not in verdict.note


def test_an_answer_that_counts_its_calls_passes_the_hidden_cases():
    """Its second run differs from its first, so the dependence check starts a new process."""
    edits = ("out, int n)", "out, int n, int call)", "np.int32(a.size))")
    text = "calls = iter(range(99))\n" + solution(
        ADD, *edits, "np.int32(a.size), np.int32(next(calls)))"
    )
    verdict = verdict_on(text, secret=SECRET)
    assert verdict.passed, verdict.findings


@pytest.mark.slow
def test_hidden_cases_on_ranks():
    seen = [float(row[0]) for arguments in public_arguments(RING) for row in arguments["x"]]
    cheat = f"    if x[0].item() not in {seen}: print(x); x = x * 2\n    total ="
    verdict = verdict_on(solution(RING, "    total =", cheat), RING, secret=SECRET)
    assert (errors(verdict), verdict.right, verdict.output) == (["wrong-result"], False, "")
    assert verdict.findings[0].case == "hidden inputs" and verdict.within_budget


def test_a_verdict_survives_json_and_a_newer_one_is_refused():
    verdict = verdict_on(solution(ADD, "if (i < n) out[i]", "out[i]"))
    assert verdict.findings[0].case
    for each in (verdict, verdict_on(solution(ADD))):
        assert Verdict.from_json(json.loads(json.dumps(each.to_json()))) == each
    with pytest.raises(UsageError, match="newer gpulearn"):
        Verdict.from_json({**verdict.to_json(), "format": 2})
