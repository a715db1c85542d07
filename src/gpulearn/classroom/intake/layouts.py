"""Parses the names that Canvas, Moodle and people give to what a student submitted."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from gpulearn.classroom.intake.archives import Node
from gpulearn.classroom.intake.roster import Platform

MAX_NAME = 400
# It follows `name_`, if there is a name.
_CANVAS = re.compile(
    r"(?P<late>LATE_|(?<=_)late_)?(?P<id>\d+|anon_[A-Za-z0-9]+)"
    r"_(?:(?P<attachment>\d+)_(?P<file>.+)|(?P<page>text|link)\.html)",
    re.DOTALL,
)
_MOODLE = re.compile(
    r"(?P<name>.*?)(?:_(?P<id>\d+))?_assignsubmission_(?:file|onlinetext|[a-z]+)_?(?P<file>.*)",
    re.DOTALL,
)
_EXTENSION = re.compile(
    r"(?:\.(?:py|ipynb|zip|txt|md|json|pdf|html?|docx?|cuh?|tar|t?gz|t?bz2|t?xz|rar|7z))+$", re.I
)
_COPY = re.compile(r"(?: ?\(\d{1,2}\)|(?: -)? copy(?: \d+)?|-checkpoint)+$", re.I)


@dataclass(frozen=True)
class Upload:
    """A file or folder under the name that the student gave it, and what its full name tells.

    `label` names a student or a group. Canvas numbers attachments in the order that they arrived,
    and other uploads have an `attachment` of 0. Moodle's default group has no `platform_id`.
    """

    node: Node
    label: str = ""
    platform: Platform = "plain"
    platform_id: str = ""
    attachment: int = 0
    is_late: bool = False
    listed_as: str = ""

    @property
    def series(self) -> str:
        """The same for all uploads of one file name."""
        return without_copy_number(self.node.name).casefold()

    @property
    def is_anonymous(self) -> bool:
        """Whether Canvas replaced the student's id with one that is only for this assignment."""
        return self.platform_id.startswith("anon_")


def without_copy_number(name: str) -> str:
    """Return a file name without the -1, -2, … that Canvas adds to a name that it has seen."""
    return re.sub(r"(?:-\d+)+(?=\.[^.]*$|$)", "", name)


def upload_of(node: Node) -> Upload:
    """Return the most likely reading of a name."""
    return readings_of(node)[0]


def readings_of(node: Node) -> list[Upload]:
    """Return each reading of a name, the most likely first.

    `team_1_101_9001_a.py` may be from user 101 of `team_1`, or from user 1 of `team`.
    """
    name = node.name[:MAX_NAME]
    if match := _MOODLE.fullmatch(name):
        own = replace(node, name=match["file"] or "")
        return [Upload(own, match["name"], "moodle", match["id"] or "", listed_as=node.name)]
    if readings := _canvas_readings(node, name):
        return readings
    stem = name if node.children else _EXTENSION.sub("", name)
    return [Upload(node, _COPY.sub("", stem).strip() or node.name, listed_as=node.name)]


def _canvas_readings(node: Node, name: str) -> list[Upload]:
    readings: list[Upload] = []
    for start in (0, *(underscore.end() for underscore in re.finditer("_", name))):
        label = name[: max(start - 1, 0)]
        if " " in label or re.search(r"_\d+_", label):  # Canvas leaves neither in a name
            break
        is_part = re.search(r"(?:^|_)(?:(?i:late)|anon)$", label) and readings
        if is_part or not (match := _CANVAS.fullmatch(name, start)):
            continue
        if not readings and _is_dated(match):
            break
        own = replace(node, name=match["file"] or f"{match['page']}.html")
        about = match["id"], int(match["attachment"] or 0), bool(match["late"])
        readings.append(Upload(own, label or match["id"], "canvas", *about, node.name))
    # A number of one or two digits before two longer ones is more likely the end of a group's name.
    if readings[1:] and len(readings[0].platform_id) < 3 and readings[1].attachment >= 100:
        readings.reverse()
    return readings


def _is_dated(match: re.Match[str]) -> bool:
    """Whether the numbers are a date, as in `ada_2026_10_05.py`."""
    is_date = re.fullmatch(r"20\d\d_[01]\d|[0-3]\d_[0-3]\d", f"{match['id']}_{match['attachment']}")
    return bool(is_date and re.match(r"\d\d(\d\d)?(?!\d)", match["file"]))
