"""A class to grade in process. The workers are stand-ins, which run no code."""

import ast
import csv
from collections import Counter, deque

from support.generated_class import rows_of

from gpulearn.classroom import run
from gpulearn.classroom.assignments.assignment import read_assignment
from gpulearn.classroom.intake.roster import read_roster
from gpulearn.cli.grading import _summary
from gpulearn.findings import Finding
from gpulearn.grading.verdict import Verdict

ADD, SUM = "numba/vector_add", "numba/block_sum"


class Scripted:
    """Gives each answer the verdict that its own text asks for."""

    room = property(lambda self: 1 - len(self.queue))

    def __init__(self):
        self.queue, self.runs, self.is_fixed = deque(), Counter(), False

    def start(self, job):
        self.queue.append(job)

    def next_done(self):
        job = self.queue.popleft()
        text = ast.unparse(job.code[0].tree())
        self.runs[job.key] += 1
        if not self.is_fixed and ("crash" in text or ("flaky" in text and self.runs[job.key] < 2)):
            return job, OSError("the disk is on fire")
        if "wrong" in text:
            found = (Finding("wrong-result", "no"),)
            return job, Verdict(job.exercise, "failed", found, False, True).to_json()
        return job, Verdict(job.exercise, "passed", (), True, True, True).to_json()

    def close(self):
        pass


class NoMatches:
    """Stands in for the similarity check, which takes most of a small run's time."""

    def __init__(self, assignment):
        pass

    def add(self, work):
        pass

    def flags(self, student):
        return ()

    def pairs(self):
        return []


def code(first="right", second="right", mark=""):
    """Return both answers. Each earns 5 points unless it is "wrong"."""
    return (
        f"def vector_add(a, b):\n    return {first!r}, {mark!r}\n",
        f"def block_sum(x, out):\n    return {second!r}, {mark!r}\n",
    )


class Room:
    """An assignment of two exercises, with its submissions, roster and grading folder."""

    def __init__(self, root, monkeypatch):
        self.root, self.out, self.workers = root, root / "out", Scripted()
        self.submissions, self.roster = root / "in", None
        monkeypatch.setattr(run, "_workers", lambda settings: self.workers)
        monkeypatch.setattr(run, "Matches", NoMatches)
        self.set('title = "Week 3"\n')

    def set(self, text):
        (self.root / "a.toml").write_text(f'exercises = ["{ADD}", "{SUM}"]\npoints = 5\n{text}')

    def enroll(self, text, encoding="utf-8"):
        self.roster = self.root / "roster.csv"
        self.roster.write_bytes(text.encode(encoding))

    def put(self, name, text):
        (path := self.submissions / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)

    def submit(self, name, first="right", second="right", file="work.py"):
        for own_file, text in zip((file, "sum.py"), code(first, second, name), strict=True):
            self.put(f"{name}/{own_file}", text)

    def grade(self, groups=None, **settings):
        assignment = read_assignment(self.root / "a.toml")
        roster = self.roster and read_roster(self.roster, groups=groups)
        self.outcome = run.grade_class(
            assignment, self.submissions, self.out, run.Settings(roster, **settings)
        )
        self.printed = "\n".join(_summary(self.outcome, self.out))
        return self.rows()

    def rows(self):
        return {row["student"]: row for row in rows_of(self.out)}

    def edit(self, student, **cells):
        rows = self.rows()
        rows[student] |= cells
        self.save(rows)

    def save(self, rows, delimiter=",", encoding="utf-8"):
        columns = dict.fromkeys(column for row in rows.values() for column in row)
        with (self.out / "grades.csv").open("w", newline="", encoding=encoding) as sheet:
            writer = csv.DictWriter(sheet, columns, delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows.values())
