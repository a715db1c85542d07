"""Builds what students submit. Every name in these tests is invented."""

import csv
import io
import json
import zipfile

from gpulearn.classroom.intake.roster import read_roster
from gpulearn.classroom.intake.submissions import open_submissions, read_work
from gpulearn.classroom.records import Student
from gpulearn.course import catalogue

ADD, SUM = FOLDERS = [catalogue.exercise(name) for name in ("numba/vector_add", "numba/block_sum")]


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


def answer(value):
    """Return a stand-in for vector_add whose result tells which version was taken."""
    return f"def vector_add(a, b):\n    return {value!r}\n"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """Return the bytes of a zip archive of `files`."""
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def written(root, files):
    """Write `files` under `root`, and return `root`."""
    root.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def work_of(tmp_path, files):
    return read_work(written(tmp_path / "Ida Quill", files), Student("ida", "Ida Quill"), FOLDERS)


def roster_of(tmp_path, content, name="roster.csv"):
    return read_roster(written(tmp_path, {name: content}) / name)


def works_in(path, roster=None):
    """Read every submission at `path`, and return them by student key."""
    with open_submissions(path, roster, FOLDERS) as submissions:
        works = [submission.read() for submission in submissions]
    assert len({work.student.key for work in works}) == len(works)
    return {work.student.key: work for work in works}


def result(found):
    """Run a stand-in as the grader would, and return its result."""
    names = {"__name__": "answer"}
    for chunk in found.code:
        exec(compile(chunk.tree(), chunk.file, "exec"), names)
    return names["vector_add"](0, 0)


def results(work):
    """Return the results of the answer to vector_add, and then of each rival version."""
    found = work.answers[ADD.id]
    return [result(version) for version in (found, *found.rivals) if version.code]


MODIFIED = "Last modified (submission)"
CANVAS = (
    "Student,ID,SIS User ID,SIS Login ID,Section,Week 2 (70),Week 3 (71),Current Score\r\n"
    ",,,,,,Manual Posting,\r\n"
    "    Points Possible,,,,,5.00,20.00,(read only)\r\n"
    '"Quill, Ida",101,s1,iq,"A, B",4.00,,80.00\r\n'
    '"Müller, Zoë",102,s2,zm,A,5.00,7.00,100.00\r\n'
    '"Vo, An",103,s3,av1,A,,EX,\r\n'
    '"Vo, An",104,s4,av2,A,,,\r\n'
    f'"Student, Test",105,,{"5f" * 20},A,,,\r\n'
)
MOODLE = (
    '\ufeffID,"Vollständiger Name",E-Mail-Adresse,Status,Bewertung,Bestwertung,'
    '"Bewertung kann geändert werden","Zuletzt geändert (Abgabe)","Zuletzt geändert (Bewertung)",'
    '"Feedback als Kommentar"\n'
    'Teilnehmer/in11,"Ida Quill",iq@example.org,Abgegeben,,"100,00",Ja,'
    '"Montag, 5. Oktober 2026, 14:03",-,"Gut, ""sehr""\ngut"\n'
    'Teilnehmer/in12,"Zoë Müller",zm@example.org,"Keine Abgabe","3,00","100,00",Ja,-,-,\n'
)


def worksheet(*rows):
    """Return a Moodle worksheet for Student A (participant 201), Student B (202) and so on.

    Each row gives the cells that differ from those of a student who submitted nothing.
    """
    given = {header for row in rows for header in row}
    dates = ["Allow submissions from", "Due date", "Cut-off date"] if "Due date" in given else []
    headers = ["Identifier", "Full name", "Status", *dates, *({"Group"} & given), "Grade"]
    headers += ["Maximum Grade", "Grade can be changed", MODIFIED, "Last modified (grade)"]
    writer = csv.DictWriter(output := io.StringIO(), headers)
    writer.writeheader()
    for index, row in enumerate(rows):
        who = {"Identifier": f"Participant {201 + index}", "Full name": f"Student {'ABCD'[index]}"}
        writer.writerow(who | {"Status": "No submission", "Maximum Grade": 10, MODIFIED: "-"} | row)
    return output.getvalue()
