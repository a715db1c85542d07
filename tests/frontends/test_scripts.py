"""Ordinary, unmodified scripts on the emulator: their mistakes, and their traffic."""

import csv
import re
import runpy
import sys
from pathlib import Path

import pytest

from gpulearn.diagnostics.exceptions import explain
from gpulearn.profiler.counters import HEADLINE

pytestmark = pytest.mark.emulator
SCRIPTS = Path(__file__).with_name("scripts")
MISTAKES = sorted(SCRIPTS.glob("mistakes/*.py"))
ADVICE = {
    ("traffic_cupy.py", 2): ["uncoalesced"],  # the widest of the three strides
    ("traffic_cupy.py", 3): ["uncoalesced"],
    ("traffic_cupy.py", 4): ["bank-conflict"],
    ("traffic_numba.py", 0): ["uncoalesced"],
    ("traffic_triton.py", 1): ["uncoalesced"],
}


def findings_of(script, arguments, reports, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    raised = []
    try:
        runpy.run_path(str(script), run_name="__main__")
    except (Exception, SystemExit) as error:
        raised = [explain(error)]
    return [finding for report in reports for finding in report.findings] + raised


@pytest.mark.parametrize("script", MISTAKES, ids=lambda path: path.stem)
def test_a_mistake_is_found_at_a_marked_line(script, reports, monkeypatch):
    text = script.read_text()
    kind = re.match(r"# expect: (\S+)", text)[1]
    marked = {n for n, line in enumerate(text.split("\n"), 1) if "<- here" in line}
    found = [
        finding for finding in findings_of(script, [], reports, monkeypatch) if finding.kind == kind
    ]
    assert {(str(script), n) for n in marked} & {(at.file, at.line) for at in found[0].locations}


@pytest.mark.parametrize("script", MISTAKES, ids=lambda path: path.stem)
def test_the_fixed_script_is_clean(script, reports, monkeypatch, capsys):
    assert findings_of(script, ["--fixed"], reports, monkeypatch) == []
    assert capsys.readouterr().out == "ok\n"


@pytest.mark.parametrize("name", ["traffic_cupy.py", "traffic_numba.py", "traffic_triton.py"])
def test_traffic_equals_what_nsight_compute_counted(name, reports, monkeypatch):
    findings = findings_of(SCRIPTS / "traffic" / name, [], reports, monkeypatch)
    assert {finding.severity for finding in findings} == {"advice"}
    with (SCRIPTS / "traffic" / "nsight.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["script"] == name]
    for row, report in zip(rows, reports, strict=True):
        assert [finding.kind for finding in report.findings] == ADVICE.get(
            (name, int(row["launch"])), []
        )
        measured = {counter: int(row[counter]) for counter in HEADLINE}
        assert {counter: report.counters[counter] for counter in HEADLINE} == measured, row[
            "kernel"
        ]


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("correct/*.py")), ids=lambda path: path.stem)
def test_a_correct_script_gets_no_finding(script, reports, monkeypatch, capsys):
    assert findings_of(script, [], reports, monkeypatch) == []
    assert capsys.readouterr().out == "ok\n"
