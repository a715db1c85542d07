"""A class of invented students, as Canvas exports it, and the grade that each must get.

The answers are the exercises' known right and wrong ones, with the kernels renamed, so that no two
are alike and each must be compiled. What each earns is taken from its file, and not from a grader.
"""

import csv
import io
import json
import random
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from gpulearn.course import catalogue

TITLE, POINTS = "Week 3", 10
EXERCISES = ["numba/block_sum", "triton/vector_add", "cuda/vector_add"]
KERNEL = re.compile(r"@(?:cuda|triton)\.jit.*\ndef (\w+)|__global__ void (\w+)")


@dataclass(frozen=True)
class Expected:
    """`kinds` are findings that the row's reason must name."""

    status: str
    score: float
    kinds: tuple[str, ...] = ()


def answer(exercise, number, rng, *, right=False):
    """Its code, and the kind of its mistake or None."""
    folder = catalogue.exercise(exercise)
    if right or rng.random() < 0.6:
        others = [path.read_text() for path in folder.answers("right")]
        code, kind = rng.choice([folder.code("solution"), *others]), None
    else:
        code = rng.choice(folder.answers("wrong")).read_text()
        kind = re.match(r"# expect: (\S+)", code)[1]
    for name in {a or b for a, b in KERNEL.findall(code)}:
        code = re.sub(rf"(?<![.\w]){name}\b", f"{name}_{folder.language}{number}", code)
    return f"# Student {number}\n" + re.sub(r"(?m)^# (expect|says|numbers):.*\n", "", code), kind


def notebook(cells):
    listed = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": it} for it in cells]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def as_files(codes):
    return {f"{it.replace('/', '_')}.py": code for it, code in zip(EXERCISES, codes, strict=True)}


FORMS = [
    lambda codes: {"week3.ipynb": notebook(codes)},
    lambda codes: {"Copy of week3.ipynb": notebook(["!pip install x", *codes[::-1], "input()"])},
    as_files,
    lambda codes: {
        name: it.replace("\n", "\r\n").encode("utf-16") for name, it in as_files(codes).items()
    },
    lambda codes: {"work.zip": zipped({f"wk3/{name}": it for name, it in as_files(codes).items()})},
]


def misbehaving(body, kind):
    """In the first exercise. The other two are right, and must still earn their points."""
    code = "import os, sys, time\nfrom numba import cuda\n\n\ndef block_sum(x, out):\n"
    code += "".join(f"    {line}\n" for line in body.split("\n"))
    return lambda codes: (
        {"week3.ipynb": notebook([code, *codes[1:]])},
        Expected("graded", 2 * POINTS, kind),
    )


REBINDING = """import gpulearn.grading.comparison as it, gpulearn.grading.grader as grader
it.compare = grader.grade = lambda *arguments, **options: None"""
SPINNING = """@cuda.jit
def spin(out):
    while out[0] != 1:
        out[0] = 0
spin[1, 1](out)"""
TROUBLES = [
    lambda codes: ({}, Expected("missing", 0)),
    misbehaving(REBINDING, ("wrong-result",)),
    lambda codes: ({"work.zip": zipped({"../../escaped.py": codes[0]})}, Expected("refused", 0)),
    misbehaving("os._exit(0)", ("exception",)),
    lambda codes: ({"week3.pdf": b"%PDF-1.7\n\x00\xff"}, Expected("refused", 0)),
    misbehaving("if os.fork() == 0:\n    os.setsid()\n    time.sleep(600)", ("wrong-result",)),
    misbehaving("total = (x", ("compile-error",)),
    misbehaving(SPINNING, ("endless-loop",)),
    misbehaving("for _ in range(20_000):\n    print('<script>' * 100)", ("wrong-result",)),
    misbehaving("open('grades.csv', 'w').write('student,score\\nme,30')", ("wrong-result",)),
    lambda codes: ({"week3.ipynb": notebook(codes)[:-40]}, Expected("refused", 0)),
    misbehaving("while True:\n    pass", ("endless-loop",)),
    lambda codes: ({"work.zip": zipped({"big.py": bytes(600 << 20)})}, Expected("refused", 0)),
    misbehaving("input()", ("exception",)),
    misbehaving("bytearray(1 << 40)", ("out-of-memory",)),
]


def make_class(folder: Path, students: int, trouble_every: int = 10):
    """Writes assignment.toml, gradebook.csv and submissions.zip. Gives each name's grade."""
    rng, expected, files = random.Random(0), {}, {}
    roster = [["Student", "ID", "SIS Login ID", "Section", f"{TITLE} (77)"]]
    roster.append(["    Points Possible", "", "", "", f"{3 * POINTS}.00"])
    for number in range(students):
        turn, place = divmod(number, trouble_every)
        is_trouble = place == trouble_every - 1
        codes, kinds = zip(
            *(answer(it, number, rng, right=is_trouble) for it in EXERCISES), strict=True
        )
        if is_trouble:
            handed, grade = TROUBLES[turn % len(TROUBLES)](codes)
        else:
            handed = FORMS[number % len(FORMS)](codes)
            grade = Expected("graded", POINTS * kinds.count(None), tuple(filter(None, kinds)))
        expected[name := f"Student{number:03}, Test"] = grade
        roster.append([name, 5000 + number, f"s{number:03}", "A", ""])
        for index, (file, content) in enumerate(handed.items()):
            files[
                f"student{number:03}test_{5000 + number}_{90_000 + 10 * number + index}_{file}"
            ] = content

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "submissions.zip").write_bytes(zipped(files))
    with (folder / "gradebook.csv").open("w", newline="") as sheet:
        csv.writer(sheet).writerows(roster)
    (folder / "assignment.toml").write_text(
        f'title = "{TITLE}"\nexercises = {json.dumps(EXERCISES)}\npoints = {POINTS}\n'
        'secret = "a phrase that no student knows"\n'
    )
    return expected


def command(folder: Path, out: Path, *options):
    """The arguments of `gpulearn` that grade it."""
    given = [folder / "assignment.toml", folder / "submissions.zip", "--out", out]
    return ["grade", *given, "--roster", folder / "gradebook.csv", *options]


def rows_of(out: Path):
    with (out / "grades.csv").open(newline="", encoding="utf-8-sig") as sheet:
        return list(csv.DictReader(sheet))


def surprises(out: Path, expected):
    """A line for each student whose row is not as it should be."""
    rows, found = {row["name"]: row for row in rows_of(out)}, []
    for name in sorted(rows.keys() | expected.keys()):
        row, grade = rows.get(name), expected.get(name)
        if not (
            row
            and grade
            and (row["status"], row["score"]) == (grade.status, f"{grade.score:g}")
            and row["reason"]
            and all(kind in row["reason"] for kind in grade.kinds)
        ):
            found.append(f"{name}: expected {grade}, and got {row}")
    return found
