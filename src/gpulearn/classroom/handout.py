"""What students are given: statements, starting code and checks, as a notebook or as files."""

from __future__ import annotations

import ast
import json
import re
from pathlib import Path
from typing import Any

from gpulearn.classroom.assignment import Assignment, Credit, Task
from gpulearn.classroom.deadlines import Deadline, spoken
from gpulearn.classroom.outputs import write_new
from gpulearn.findings import UsageError
from gpulearn.notebook.samples import sample_of
from gpulearn.submission.slicing import select

_SAMPLE_ONLY = (
    "The check for this exercise tries one small case, for right numbers and for safety. Grading "
    "runs more cases, and judges the budgets."
)
_NO_CHECK = (
    "This exercise comes with no check. Test it on inputs of your own: the emulator reports "
    "unsafe accesses as your code runs."
)
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


class SharedNameError(UsageError):
    """Two exercises give one name different meanings."""


def _count(number: float, noun: str) -> str:
    return f"{round(number, 2):g} {noun}{'s' * (number != 1)}"


def _late_terms(deadline: Deadline) -> str:
    policy, terms = deadline.policy, [f"Due {spoken(deadline.due)}."]
    costs = [f"{policy.percent:g}%"] * bool(policy.percent)
    costs += [f"{policy.percent_per_day:g}% for each day begun"] * bool(policy.percent_per_day)
    if costs:
        terms.append(f"Late work loses {', and '.join(costs)}.")
    if policy.max_days is not None:
        how = f"more than {_count(policy.max_days, 'day')} " * bool(policy.max_days)
        terms.append(f"Work that is {how}late earns nothing.")
    if policy.grace_minutes:
        terms.append(f"Up to {_count(policy.grace_minutes, 'minute')} late counts as on time.")
    return " ".join(terms)


def _introduction(assignment: Assignment, how_to: str) -> str:
    size = f"{_count(len(assignment.tasks), 'exercise')}, {_count(assignment.max_score, 'point')}."
    due = _late_terms(assignment.deadline) if assignment.deadline else ""
    hidden = "Grading also tries other values of the same shapes." * bool(assignment.secret)
    needs = "You need gpulearn installed, and no GPU."
    paragraphs = [f"# {assignment.title}", f"{size} {due}", assignment.instructions]
    paragraphs.append(
        f"{needs} {how_to} Keep the name of each function that is asked for. {hidden}"
    )
    return "\n\n".join(it.strip() for it in paragraphs if it)


def _worth(points: float, credit: Credit | None) -> str:
    if credit is None:
        return f"{_count(points, 'point')}, for an answer that is right, safe and within budget."
    shares = {"right": credit.right, "safe": credit.safe, "within budget": credit.within_budget}
    parts = ", ".join(f"{round(points * it, 2):g} for {name}" for name, it in shares.items() if it)
    return (
        f"{_count(points, 'point')}: {parts}. Points need right numbers, "
        "and more than the starting code achieves."
    )


def _statement(task: Task, sample: str) -> str:
    # A link to a guide or a lesson leads nowhere from a handout.
    text = re.sub(r"\[([^\[\]]+)\]\(\.\./[^)\s]*\)", r"\1", task.folder.statement)
    remark = (_SAMPLE_ONLY if sample else _NO_CHECK) * task.is_own
    return f"{_worth(task.points, task.credit)}\n\n{text}\n\n{remark}".rstrip()


def _sample(task: Task) -> str:
    try:
        return sample_of(task.folder) if task.is_own else ""
    except Exception as error:  # the instructor's own `expected` runs here
        raise UsageError(
            f"The first case of {task.folder.id} fails ({error!r}). Run `gpulearn verify` on it."
        ) from None


def _check_names(assignment: Assignment) -> None:
    """In one notebook, a later exercise's `TILE` would be an earlier one's too."""
    cells = [(task.folder.id, task.folder.code("stub")) for task in assignment.tasks]
    for task, own in zip(assignment.tasks, cells, strict=True):
        known = {ast.dump(it) for it in ast.parse(own[1]).body}
        for chunk in select(cells, task.folder.spec.entry):
            for node in chunk.tree().body:
                if ast.dump(node) not in known and not isinstance(
                    node, ast.Import | ast.ImportFrom
                ):
                    line = ast.unparse(node).partition("\n")[0][:60]
                    raise SharedNameError(
                        f"{task.folder.id} and {chunk.file} cannot share a notebook: the second's "
                        f"`{line}` would change the first. Give --out a folder, to hand out files."
                    )


def notebook_text(assignment: Assignment) -> str:
    _check_names(assignment)
    how_to = (
        "Run the first cell, fill in each exercise's cell, and run the check below it. Save this "
        "notebook, and hand it in. The last definition of a name is the one that is graded."
    )
    sources = [("markdown", _introduction(assignment, how_to))]
    sources.append(("code", "import gpulearn\n\ngpulearn.setup()"))
    for number, task in enumerate(assignment.tasks, 1):
        folder, sample = task.folder, _sample(task)
        sources.append(("markdown", f"## {number}. {folder.title}\n\n{_statement(task, sample)}"))
        sources.append(("code", folder.code("stub").strip()))
        if sample:
            sources.append(("code", f'gpulearn.check_sample("{sample}")'))
        elif not task.is_own:
            sources.append(("code", f'gpulearn.check("{folder.id}")'))
    cells: list[dict[str, Any]] = [
        {"cell_type": kind, "id": f"cell-{number}", "metadata": {}, "source": text.splitlines(True)}
        | ({"execution_count": None, "outputs": []} if kind == "code" else {})
        for number, (kind, text) in enumerate(sources, 1)
    ]
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def file_name(task: Task) -> str:
    """By the entry, which is unique. The prefix keeps it from hiding a library of that name."""
    return f"answer_{task.folder.spec.entry}.py"


def _file_text(task: Task) -> str:
    folder, name, sample = task.folder, file_name(task), _sample(task)
    text, code = f"{folder.title}\n\n{_statement(task, sample)}", folder.code("stub")
    if sample:
        text += f"\n\nCheck:  python {name}"
        start = 'import gpulearn\n\nif __name__ == "__main__":\n    gpulearn.setup()\n\n'
        code = (
            f'{start}{code}\n\nif __name__ == "__main__":\n    gpulearn.check_sample("{sample}")\n'
        )
    elif task.is_own:
        text += f"\n\nRun:  gpulearn run {name}"
    else:
        text += f"\n\nCheck:  gpulearn check {folder.id} --file {name}"
    text = text.replace("\\", "\\\\").replace('"""', "'''")
    return f'"""{text}\n"""\n\n{code}'


def file_texts(assignment: Assignment) -> dict[str, str]:
    how_to = (
        "Fill in each file, and check it with the command at its top. Hand in the `.py` files, "
        "or a zip of them."
    )
    rows = (
        f"- `{file_name(it)}`: {it.folder.title} ({_count(it.points, 'point')})\n"
        for it in assignment.tasks
    )
    readme = f"{_introduction(assignment, how_to)}\n\n{''.join(rows)}"
    return {"README.md": readme} | {file_name(it): _file_text(it) for it in assignment.tasks}


def write_handout(assignment: Assignment, out: Path) -> list[Path]:
    """A notebook if `out` is named as one, or else a folder of files."""
    if out.suffix.lower() == ".ipynb":
        files = {out: notebook_text(assignment)}
    elif out.suffix.lower() in (".py", ".zip", ".pdf", ".html", ".md", ".toml"):
        raise UsageError(f"A handout is a notebook, named .ipynb, or a folder. {out} is neither.")
    else:
        files = {out / name: text for name, text in file_texts(assignment).items()}
    write_new(files)
    return list(files)
