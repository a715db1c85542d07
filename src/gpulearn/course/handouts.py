"""The files that a workspace is given, and digests by which an unedited one is known again."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from pathlib import Path

from gpulearn.course import catalogue
from gpulearn.course.outline import lessons
from gpulearn.grading.folder import ExerciseFolder
from gpulearn.storage import read_text
from gpulearn.submission.files import MAX_NOTEBOOK_BYTES


def answer_name(folder: ExerciseFolder) -> str:
    return f"exercises/{folder.id}.py"


def starting_file(folder: ExerciseFolder) -> str:
    statement = folder.statement.replace("\\", "\\\\").replace('"""', "'''")
    commands = f"Check:  gpulearn check {folder.id}\nStuck:  gpulearn hint {folder.id}"
    return f'"""{folder.title}\n\n{statement}\n\n{commands}\n"""\n\n{folder.code("stub")}'


def starting_notebook(notebook: Path) -> str:
    """Without its outputs: a reader should predict what a cell prints, and then run it."""
    content = json.loads(read_text(catalogue.CONTENT / notebook, MAX_NOTEBOOK_BYTES))
    for cell in content["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def _without_reference_links(guide: Path) -> str:
    """The reference pages, one folder up, are not in a workspace."""
    return re.sub(r"\[([^\[\]]+)\]\(\.\./[\w-]+\.md(?:#[\w-]+)?\)", r"\1", read_text(guide))


def all_files() -> dict[str, str]:
    """The text of each, by its path within a workspace."""
    files = {answer_name(folder): starting_file(folder) for folder in catalogue.exercises()}
    for lesson in lessons().values():
        files[lesson.notebook.as_posix()] = starting_notebook(lesson.notebook)
    for guide in catalogue.guides():  # where the lessons' links lead
        files[guide.relative_to(catalogue.CONTENT).as_posix()] = _without_reference_links(guide)
    return files


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def first_release() -> dict[str, str]:
    """The digests of what release 0.1.0 handed out. It kept none in the workspace."""
    digests: dict[str, str] = json.loads(read_text(Path(__file__).with_name("first_release.json")))
    return digests
