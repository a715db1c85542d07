"""grades.csv: applies the instructor's edits to a run's results, and writes the file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpulearn.classroom import sheets
from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.records import GradeRow, Work
from gpulearn.classroom.scores import edits
from gpulearn.classroom.scores.edits import OWN_COLUMN, Cells, Edits, EditState
from gpulearn.classroom.scores.identity import digest, match_students
from gpulearn.classroom.scores.scoring import COMMENT, DAYS_LATE, SCORE, Overrides
from gpulearn.classroom.store import Store, StudentResult
from gpulearn.storage import write_atomically
from gpulearn.text import format_list

NAME = "grades.csv"
_STATE_FILE = "edits.json"
_RECENT_FILES = 20
_NOT_HERE = "Not on the roster or among the submissions."
MakeRow = Callable[[StudentResult, Overrides], GradeRow]


class Grades:
    """One run's use of grades.csv: `read`, then `rows`, then `write`."""

    def __init__(self, store: Store, assignment: Assignment) -> None:
        self.path = store.out / NAME
        self.kept_copy: Path | None = None  # of the file as the instructor saved it
        self._store, self._assignment = store, assignment
        self._saved = store.load(_STATE_FILE, EditState) or EditState({}, {}, [])
        self._edits, self._content = Edits(self._saved), b""

    @property
    def warnings(self) -> list[str]:
        """The edits that may not do what was meant."""
        return self._edits.warnings

    def was_saved_again(self) -> bool:
        """Return whether the file has changed since `read`."""
        return self._current_content() != self._content

    def _current_content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def read(self) -> None:
        """Read the edits. Only `write` stores them, so one that is undone first leaves no trace."""
        self._content, self.kept_copy = self._current_content(), None
        if not self._content or digest(self._content) in self._saved.files:
            self._edits = Edits(self._saved)
        else:
            self._edits = edits.read_edits(self.path, self._saved, self._assignment)
            self.kept_copy = self._store.keep_copy(self.path, self._content)

    def unrecorded_results(self) -> list[StudentResult]:
        """Return a stand-in for each result that earned points, in a folder that stores none."""
        results, exercises = [], [task.folder.id for task in self._assignment.tasks]
        for key, cells in dict(self._saved.written.values()).items():
            typed = self._saved.overrides.get(key, {})
            earned = {name: cells.get(name) for name in exercises if name not in typed}
            if key in self._saved.listed and any(earned.values()):
                points = ", ".join(f"{name} {value or 0:g}" for name, value in earned.items())
                review_reason = (
                    f"The work is not among these submissions. An earlier run gave {points}."
                )
                work = Work(
                    self._saved.identity(key).student,
                    state="missing",
                    review_reasons=(review_reason,),
                )
                results.append(StudentResult(work, is_unrecorded=True))
        return results

    def rows(
        self, results: Sequence[StudentResult], make_row: MakeRow, *, has_roster: bool
    ) -> list[GradeRow]:
        """Return a row for each result, and for anyone else for whom the instructor typed."""
        known = set(self._edits.state.listed)
        leftovers = self._follow_students(results, has_roster)
        if has_roster:
            results = self._review_newcomers(results, leftovers, known)
        results = [*results, *leftovers]
        for result in results:
            self._adopt_unverified(result, make_row)
        shared, overrides = self._shared_by_groups(results), self._edits.state.overrides
        rows = [
            make_row(result, shared[result.work.group] | overrides.get(result.work.student.key, {}))
            for result in results
        ]
        for row in rows:
            self._check_overrides(row)
        return rows

    def _follow_students(
        self, results: Sequence[StudentResult], has_roster: bool
    ) -> list[StudentResult]:
        """Move the state to this run's keys, and return results for those who have only edits."""
        state = self._edits.state
        stamped = dict(state.written.values())
        keys = dict.fromkeys([*state.identities, *state.overrides, *stamped])
        earlier = [state.identity(key) for key in keys]
        current = {result.work.student.key: result.identity for result in results}
        moved = match_students(earlier, list(current.values()), has_roster=has_roster)
        identities, leftovers = dict(current), []
        for old_key, identity in zip(keys, earlier, strict=True):
            has_edits = bool(state.overrides.get(old_key))
            if old_key in moved:
                if has_edits and moved[old_key] != old_key:
                    self.warnings.append(f"Your changes for {old_key} moved to {moved[old_key]}.")
                continue
            key = old_key
            while key in identities or (key != old_key and key in keys):
                key += " (earlier)"
            moved[old_key], student = key, replace(identity.student, key=key)
            identities[key] = replace(identity, student=student)
            if old_key in state.listed and (has_edits or old_key in state.added):
                # Unless the row was added, what this student's code earned is no longer known.
                review_reasons = () if old_key in state.added else (_NOT_HERE,)
                reason = "" if review_reasons else _NOT_HERE
                leftovers.append(
                    StudentResult(Work(student, {}, "missing", reason, review_reasons))
                )
                self.warnings.append(
                    f"{key} is not on the roster or among the submissions, and keeps a row for "
                    "what you typed. Delete the row when you no longer need it."
                )
            elif has_edits and old_key in self._saved.listed:
                self.warnings.append(f"The row of {key} was not in {NAME}, so it is left out.")
        state = replace(
            state,
            overrides={moved[key]: dict(cells) for key, cells in state.overrides.items()},
            written={stamp: (moved[key], cells) for stamp, (key, cells) in state.written.items()},
            identities=identities,
            added=[moved[key] for key in state.added if moved[key] not in current],
        )
        unverified = {moved[key]: cells for key, cells in self._edits.unverified.items()}
        self._edits = Edits(state, self.warnings, unverified)
        return leftovers

    def _review_newcomers(
        self,
        results: Sequence[StudentResult],
        leftovers: Sequence[StudentResult],
        known: Collection[str],
    ) -> list[StudentResult]:
        """Mark each new name for review while a row with edits has lost its student.

        Without ids, a renamed student looks like one who left and another who joined.
        """
        state = self._edits.state
        students = (result.work.student for result in leftovers)
        departed = [one.key for one in students if not (one.id or one.key in state.added)]
        keys = (result.work.student.key for result in results)
        new = [key for key in keys if key not in known or key in state.newcomers]
        state.newcomers = [key for key in new if departed and not state.overrides.get(key)]
        reason = (
            f"This may be {format_list(departed)} under a new name. If so, copy what you typed to "
            "this row. Then delete the old one."
        )
        return [
            replace(
                result,
                work=replace(result.work, review_reasons=(*result.work.review_reasons, reason)),
            )
            if result.work.student.key in state.newcomers
            else result
            for result in results
        ]

    def _adopt_unverified(self, result: StudentResult, make_row: MakeRow) -> None:
        """Keep each number that nothing vouches for, if it is not what gpulearn computes."""
        key = result.work.student.key
        if not (numbers := self._edits.unverified.get(key)):
            return
        overrides = self._edits.state.overrides.setdefault(key, {})
        first = make_row(result, overrides)
        computed = _numbers(first) | {DAYS_LATE: first.lateness.days}
        kept = {
            column: value
            for column, value in numbers.items()
            if column != SCORE and value != computed.get(column, value)
        }
        totals = first.score, make_row(result, overrides | kept).score
        if SCORE in numbers and numbers[SCORE] not in totals:
            kept[SCORE] = numbers[SCORE]
        overrides |= kept
        if kept:
            self.warnings.append(
                f"In {NAME}, {key} differs from gpulearn's result under {', '.join(kept)}. That is "
                "kept as your change. If it is not yours, clear the cell."
            )

    def _shared_by_groups(
        self, results: Sequence[StudentResult]
    ) -> Mapping[str, dict[str, float | str]]:
        """Return what was typed for one member and holds for a group, unless members disagree."""
        columns = [DAYS_LATE, *(question.id for question in self._assignment.questions)]
        typed = defaultdict[tuple[str, str], set[float | str]](set)
        for work in (result.work for result in results if result.work.group):
            overrides = self._edits.state.overrides.get(work.student.key, {})
            for column in overrides.keys() & columns:
                typed[work.group, column].add(overrides[column])
        shared = defaultdict[str, dict[str, float | str]](dict)
        for (group, column), values in typed.items():
            if len(values) == 1:
                shared[group][column] = values.pop()
        return shared

    def _check_overrides(self, row: GradeRow) -> None:
        limits = {SCORE: row.max_score} | {mark.exercise: mark.max_points for mark in row.marks}
        limits |= {mark.question.id: mark.question.points for mark in row.written}
        key = row.student.key
        for column, value in self._edits.state.overrides.get(key, {}).items():
            if isinstance(value, str) or column == DAYS_LATE:
                continue
            if column not in limits:
                self.warnings.append(
                    f"You gave {key} {value:g} under {column}, which is not in the assignment. It "
                    "counts again if you put that back."
                )
            elif value > limits[column]:
                self.warnings.append(
                    f"You gave {key} {value:g} under {column}, which is out of "
                    f"{limits[column]:g}. It counts."
                )

    def write(self, rows: Sequence[GradeRow]) -> None:
        """Write the file, and store the edits that were read from it."""
        state, columns = self._edits.state, edits.all_columns(self._assignment)
        header = [*columns[:-1], *state.own_columns, edits.STAMP]
        table: list[Sequence[object]] = [[name.removeprefix(OWN_COLUMN) for name in header]]
        for row in rows:
            key = row.student.key
            overrides, numbers = state.overrides.get(key, {}), _numbers(row)
            cells = numbers | _descriptions(row)
            cells |= {name: overrides.get(name) for name in state.own_columns}
            computed = [name for name in numbers if name not in overrides]
            stamp = edits.stamp_for(state.identity(key), cells, computed)
            state.written.pop(stamp, None)
            state.written[stamp] = key, cells
            table.append([*(_for_sheet(name, cells[name]) for name in header[:-1]), stamp])
        content = sheets.table_text(table).encode()
        state.files = [*state.files[-_RECENT_FILES:], digest(content)]
        state.listed, state.columns = [row.student.key for row in rows], columns
        # First, so that a kill between the two leaves nothing that looks edited.
        self._store.save(_STATE_FILE, state)
        write_atomically(self.path, content)


def _numbers(row: GradeRow) -> Cells:
    """Return the numbers that the instructor may edit."""
    points = {mark.exercise: mark.points for mark in row.marks}
    points |= {mark.question.id: mark.points for mark in row.written}
    # An unknown count is blank, so that typing 0 is an edit.
    is_counted = row.lateness.days or row.lateness.factor == 1
    days = row.lateness.days if is_counted else None
    rounded = {name: value and round(value, 2) for name, value in points.items()}
    return {SCORE: row.score, DAYS_LATE: days, **rounded}


def _descriptions(row: GradeRow) -> Cells:
    return {
        edits.STUDENT: row.student.key,
        edits.NAME: row.student.name,
        "max_score": float(row.max_score),
        edits.STATUS: row.status,
        "reason": row.reason,
        "flags": "; ".join(row.flags),
        COMMENT: row.comment or None,
    }


def _for_sheet(column: str, value: float | str | None) -> float | str | None:
    """Keep a negative number in the instructor's column from being escaped as a formula."""
    if column.startswith(OWN_COLUMN) and isinstance(value, str) and value.startswith("-"):
        return sheets.parse_number(value) or value
    return value
