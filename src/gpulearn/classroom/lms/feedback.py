"""Builds the zips of feedback that Canvas and Moodle import."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpulearn.classroom import pages
from gpulearn.classroom.archives import Node
from gpulearn.classroom.layouts import upload_of
from gpulearn.classroom.lms import canvas, moodle
from gpulearn.classroom.outputs import zipped
from gpulearn.classroom.records import Row, Student

_FEEDBACK_NAME = {"canvas": canvas.feedback_name, "moodle": moodle.feedback_name}


def feedback_zips(
    title: str, rows: Sequence[Row], withheld: Collection[str]
) -> tuple[dict[str, bytes], list[str]]:
    """Return a zip for each platform, and the students whose feedback it cannot take back.

    A submission gets no file if all who share it are `withheld`, by key.
    """
    recipients, left_out = defaultdict[tuple[str, str], list[Row]](list), []
    for row in rows:
        uploads = [upload_of(Node(name)) for name in row.upload_names]
        for platform, feedback_name in _FEEDBACK_NAME.items():
            if own := [upload for upload in uploads if upload.platform == platform]:
                if name := feedback_name(own):
                    recipients[platform, name].append(row)
                elif row.student.key not in withheld:
                    left_out.append(row.student.key)
    files = defaultdict[str, dict[str, bytes]](dict)
    for (platform, name), members in recipients.items():
        is_withheld = [member.student.key in withheld for member in members]
        if all(is_withheld):
            continue
        row, is_uniform = _shared(members)
        shows_points = is_uniform and not any(is_withheld)
        page = pages.feedback_page(title, row, shows_points=shows_points)
        if platform == "canvas":
            text = pages.feedback_letter(title, row, shows_points=shows_points)
            files[platform][name] = canvas.feedback_file(name, page, text)
        else:
            files[platform][name] = page.encode()
    return {platform: zipped(content) for platform, content in files.items()}, left_out


def _shared(members: Sequence[Row]) -> tuple[Row, bool]:
    """Return the row to show, and whether all have the same points. They all get one file."""
    first = members[0]
    if len(members) == 1:
        return first, True
    comment = first.comment if len({row.comment for row in members}) == 1 else ""
    is_uniform = all(
        (row.score, row.marks, row.written, row.lateness)
        == (first.score, first.marks, first.written, first.lateness)
        for row in members
    )
    return replace(first, student=Student("", "your group"), comment=comment), is_uniform
