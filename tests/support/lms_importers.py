"""Small models of what Canvas and Moodle do with an uploaded file.

They follow the behavior of each platform's source, and share no code with gpulearn:
canvas-lms's lib/gradebook_importer.rb, process_gradebook_upload.js, abstract_assignment.rb and
submission.rb, and moodle's mod/assign/feedback/{offline,file}. Each starts from an export.
"""

import csv
import io
import re
import zipfile
from contextlib import suppress
from datetime import UTC, datetime


def _table(data, delimiter=","):
    text = data if isinstance(data, str) else data.decode()  # only UTF-8
    return list(csv.reader(io.StringIO(text.lstrip("\ufeff"), newline=""), delimiter=delimiter))


def _csv(rows):
    csv.writer(output := io.StringIO()).writerows(rows)
    return output.getvalue()


def _files(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Canvas:
    """`scores[assignment id][user id]` is a number, None, "EX" or "N/A".

    `groups` has the user ids of each group, by its name in file names. `late_points` is what the
    course's own late policy deducts, by user id. `submitted` has the names in the download.
    """

    def __init__(self, export, groups=None, late_points=None, submitted=()):
        self._rows, self.groups, self.late_points = _table(export), groups or {}, late_points or {}
        self._columns = self._assignments(self._rows[0])
        self._students = [row for row in self._rows[1:] if row[1]]
        self.scores = {
            assignment: {row[1]: self._score(row[column]) for row in self._students}
            for column, assignment in self._columns.items()
        }
        self.submitted = list(submitted)
        self.attachments = {}  # of comments, by user id: each one's shown name and content

    @staticmethod
    def _assignments(header):
        matches = (re.fullmatch(r".*\s\((\d+)\)", name) for name in header)
        return {column: match[1] for column, match in enumerate(matches) if match}

    @staticmethod
    def _score(cell):
        if not re.fullmatch(r"-?[0-9.,]+", cell.strip()):
            return cell.strip().upper() or None
        *whole, last = re.split("[,.]", cell.strip())  # the last separator is the decimal mark
        return float(f"{''.join(whole)}.{last}" if whole else last)

    def _with_group(self, user):
        return next((members for members in self.groups.values() if user in members), [user])

    def export(self):
        for row in self._students:
            for column, assignment in self._columns.items():
                score = self.scores[assignment][row[1]]
                row[column] = f"{score:.2f}" if isinstance(score, int | float) else score or ""
        return _csv(self._rows)

    def import_grades(self, data):
        header, *rows = max((_table(data, mark) for mark in ",;"), key=lambda table: len(table[0]))
        assert len(header) > 3 and "Student" in header[0] and "ID" in header[1], "invalid header"
        after_ids = next(name for name in header[2:] if not re.match("SIS|Integration|Root", name))
        assert "Section" in after_ids, "invalid header"
        for column, assignment in self._assignments(header).items():
            scores, before = self.scores[assignment], dict(self.scores[assignment])
            for row in sorted((row for row in rows if row[1]), key=lambda row: int(row[1])):
                user, new = row[1], self._score(row[column])
                if new == before[user] or before[user] == "N/A":
                    continue
                for member in [user] if new == "EX" else self._with_group(user):  # a blank clears
                    if member == user or scores[member] != "EX":
                        deduction = self.late_points.get(member, 0)
                        is_number = isinstance(new, float)
                        scores[member] = max(0, new - deduction) if is_number else new

    def _ids(self, name):
        group = next((group for group in self.groups if name.startswith(f"{group}_")), "")
        parts = [part for part in name.removeprefix(group).split("_") if part != "LATE"]
        numbers = [part for part in parts if part.isdecimal()]
        return None if parts[-1].startswith("link") or len(numbers) < 2 else tuple(numbers[:2])

    def import_feedback(self, data):
        """Return the names that were ignored."""
        known, ignored = {self._ids(name): name for name in self.submitted}, []
        for name, content in _files(data).items():
            if not (ids := self._ids(name.rpartition("/")[2])) or ids not in known:
                ignored.append(name)
                continue
            shown = known[ids].partition(f"{ids[0]}_{ids[1]}_")[2]  # the original's name
            for member in self._with_group(ids[0]):
                self.attachments.setdefault(member, []).append((shown, content))
        return ignored


class Moodle:
    """`grades`, `comments` and `modified` are by participant id, as are the members of `groups`.

    `names` are the headers of the identifier, the grade, the maximum, its date and the comments.
    """

    ENGLISH = (
        *("Identifier", "Grade", "Maximum Grade"),
        *("Last modified (grade)", "Feedback comments"),
    )
    DATE = "%A, %d %B %Y, %I:%M %p"

    def __init__(self, worksheet, groups=None, names=ENGLISH, locked=()):
        self._header, *self._rows = _table(worksheet)
        self._names, self.groups, self.locked = [name.lower() for name in names], groups, locked
        self.grades, self.comments, self.modified, self.files = {}, {}, {}, {}
        for user, grade, maximum, date, comment in self._records(worksheet):
            self.maximum = float(maximum.replace(",", "."))
            self.grades[user] = float(grade.replace(",", ".")) if grade else None
            self.comments[user] = comment or ""
            if grade or comment:
                self.modified[user] = self._time(date) or datetime(2020, 1, 1, tzinfo=UTC)

    def _records(self, data):
        header, *rows = _table(data)
        for row in rows:
            cells = dict(zip(map(str.lower, header), row, strict=True))
            identifier, grade, maximum, date, comment = map(cells.get, self._names)
            assert None not in (identifier, grade, date), "invalid grade import"
            yield re.sub(r"\D", "", identifier), grade, maximum, date, comment

    def _time(self, text):
        """As PHP's strtotime, which knows only English."""
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        with suppress(ValueError):
            return datetime.strptime(text, self.DATE).replace(tzinfo=UTC)

    def export(self):
        header = list(map(str.lower, self._header))
        identifier, grade, _, date, comment = map(header.index, self._names)
        for row in self._rows:
            user = re.sub(r"\D", "", row[identifier])
            is_graded = self.grades[user] is not None
            row[grade] = f"{self.grades[user]:.2f}" if is_graded else ""
            row[date] = self.modified[user].strftime(self.DATE) if is_graded else "-"
            row[comment] = self.comments[user]
        return _csv([self._header, *self._rows])

    def import_grades(self, data, now=None):
        """With the default options. Return the participants who were skipped as out of date."""
        stale = []
        for user, grade, _, date, comment in self._records(data):
            sheet_time = self._time(date) or datetime.fromtimestamp(0, UTC)
            if user in self.modified and (self.modified[user] - sheet_time).total_seconds() > 60:
                stale.append(user)
                continue
            before = self.grades[user], self.comments[user]
            value = float(re.match(r"[\d.]*", grade)[0]) if grade else None  # PHP's cast
            if value is not None and 0 <= value <= self.maximum and user not in self.locked:
                self.grades[user] = value
            if comment is not None:  # an empty cell deletes the comment
                self.comments[user] = comment
            if before != (self.grades[user], self.comments[user]):
                self.modified[user] = now or datetime.now(UTC)
        return stale

    def import_feedback(self, data):
        """Return the names that were ignored."""
        participants, ignored = self.groups or {user: [user] for user in self.grades}, []
        for path, content in _files(data).items():
            folder, _, name = path.partition("/")
            parts = folder.split("_", 4)
            if len(parts) < 4 or parts[1] not in participants or parts[2] != "assignsubmission":
                ignored.append(path)
                continue
            for user in participants[parts[1]]:
                self.files.setdefault(user, {})[name] = content
        return ignored
