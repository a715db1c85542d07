"""Decides which student or group an upload belongs to.

A platform's number is not enough. Moodle numbers groups and participants separately, Canvas names a
group's file after the group but with one member's id, and a plain roster's ids may be of any kind.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpulearn.classroom.intake.archives import Node
from gpulearn.classroom.intake.layouts import Upload, readings_of
from gpulearn.classroom.intake.matching import Directory, Groups, Match, is_name_of, words
from gpulearn.classroom.intake.roster import Roster
from gpulearn.classroom.records import Student


class Owners:
    """Matches uploads with a roster, which may be missing."""

    def __init__(self, roster: Roster | None) -> None:
        enrollments = roster.enrollments if roster else ()
        self._platform = roster.platform if roster else "plain"
        self._ids = {entry.platform_id: entry.student for entry in enrollments if entry.platform_id}
        self.directory = Directory([entry.student for entry in enrollments])
        self.groups = Groups({entry.student: entry.group for entry in enrollments})

    def knows(self, label: str) -> bool:
        """Whether a plain file or folder of this name certainly has an owner."""
        match = self._of_plain(label)
        return bool(match.student or match.group)

    def upload_of(self, node: Node) -> Upload:
        """Return the reading of a name that agrees best with the roster."""

        def agreement(upload: Upload) -> tuple[bool, bool, bool]:
            students = self._numbered(upload)
            in_group = any(self._is_group_of(upload.label, student) for student in students)
            return in_group, self._is_confirmed(upload), bool(students)

        return max(readings_of(node), key=agreement)

    def matches(self, uploads: Sequence[Upload]) -> list[Match]:
        """Return the owner of each upload. No two of them have the same sender."""
        has_canvas_ids = self._platform == "canvas" or any(
            upload.platform == "canvas" and self._is_confirmed(upload) for upload in uploads
        )
        matches = []
        for upload in uploads:
            if upload.platform == "plain":
                matches.append(self._of_plain(upload.label))
            elif upload.platform == "moodle":
                matches.append(self._of_moodle(upload))
            else:
                matches.append(self._of_canvas(upload, has_canvas_ids))
        return self._without_namesakes(uploads, matches)

    def _numbered(self, upload: Upload) -> list[Student]:
        if upload.platform == self._platform and not upload.is_anonymous:
            return [self._ids[upload.platform_id]] if upload.platform_id in self._ids else []
        short = upload.platform_id.removeprefix("anon_")
        return self.directory.by_id(upload.platform_id) or self.directory.by_id(short)

    def _is_confirmed(self, upload: Upload) -> bool:
        return any(is_name_of(upload.label, student) for student in self._numbered(upload))

    def _is_group_of(self, label: str, student: Student) -> bool:
        return self.groups.group_of.get(student) in self.groups.by_name(label)

    def _of_groups(self, groups: Sequence[str]) -> Match:
        if len(groups) == 1:
            return Match(group=groups[0])
        return Match(None, self.groups.members_of(groups))

    def _of_plain(self, label: str) -> Match:
        person, (groups, rest) = self.directory.find(label), self.groups.mentioned(label)
        if not groups:
            return person
        members = self.groups.members_of(groups)
        exact = self.directory.by_id(label) or self.directory.by_name(label)
        if rest:
            person = self.directory.find(rest)
        people = exact or ([person.student] if person.student else person.candidates)
        if exact and not self.groups.by_name(label):  # Ann Blue is not the group Blue
            return self.directory.find(label)
        if set(exact) <= set(members) and (not rest or (people and set(people) <= set(members))):
            return self._of_groups(groups)
        return Match(None, (*members, *people))

    def _of_canvas(self, upload: Upload, has_canvas_ids: bool) -> Match:
        label, numbered = upload.label, self._numbered(upload)
        groups = self.groups.by_name(label)
        if len(numbered) == 1:
            student = numbered[0]
            if self._is_group_of(label, student):
                return Match(group=self.groups.group_of[student])
            if label == upload.platform_id or is_name_of(label, student):
                return Match(student)
            if groups and has_canvas_ids:  # the student changed groups
                return Match(None, (student, *self.groups.members_of(groups)), may_be_group=True)
            if self._has_rival_reading(upload):
                return Match(None, (student,), may_be_group=True)
            is_unnamed = student.name in student.aliases
            if self._platform == "canvas" or (
                (has_canvas_ids or is_unnamed) and not self.directory.by_name(label)
            ):
                return Match(student, may_be_group=not is_unnamed)
        return self._of_groups(groups) if groups else self._by_label(upload, numbered)

    def _has_rival_reading(self, upload: Upload) -> bool:
        readings = readings_of(replace(upload.node, name=upload.listed_as))
        return sum(bool(self._numbered(reading)) for reading in readings) > 1

    def _of_moodle(self, upload: Upload) -> Match:
        label, numbered = upload.label, self._numbered(upload)
        student = numbered[0] if len(numbered) == 1 else None
        if groups := self.groups.by_name(label):
            return self._of_groups(groups)
        if student and self._is_participant(label, student):
            return Match(student)
        return self._by_label(upload, numbered)

    def _is_participant(self, label: str, student: Student) -> bool:
        """Whether Moodle would give this label to the student, rather than to a group."""
        parts, group = words(label), words(self.groups.group_of.get(student, ""))
        if group and parts[: len(group)] == group:  # Moodle 3 names each copy `Group-Full Name`
            parts = parts[len(group) :]
        name = "".join(parts)
        # In anonymous marking, the label is the word before the number in the identifier.
        identifiers = {"".join(words(alias)) for alias in student.aliases}
        is_anonymous = name == "participant" or (
            self._platform == "moodle" and name + student.id in identifiers
        )
        if is_anonymous or is_name_of(name, student):
            return True
        # The worksheet of group work has a group column, so here the name may only have changed.
        is_individual = self._platform == "moodle" and not self.groups.members
        is_similar = set(parts) & set(words(student.name)) or student.name in student.aliases
        return bool(is_individual and is_similar)

    def _by_label(self, upload: Upload, numbered: Sequence[Student]) -> Match:
        """Match a platform's upload whose number does not decide."""
        match = self.directory.find(upload.label)
        named = (match.student,) if match.student else match.candidates
        if agreed := [student for student in numbered if student == match.student]:
            return Match(agreed[0])
        # On the platform's own roster, a name alone may be that of a namesake who left.
        if match.student and not numbered and upload.platform != self._platform:
            return match
        is_nobodys_name = not self.directory.by_name(upload.label)
        is_group_like = bool(numbered) or not upload.platform_id
        return Match(None, (*numbered, *named), may_be_group=is_nobodys_name and is_group_like)

    def _without_namesakes(self, uploads: Sequence[Upload], matches: list[Match]) -> list[Match]:
        """Return the matches, made uncertain where two accounts on a platform have one owner."""
        accounts = defaultdict[object, list[int]](list)
        for index, (upload, match) in enumerate(zip(uploads, matches, strict=True)):
            if upload.platform != "plain" and (match.student or match.group):
                accounts[upload.platform, match.student, match.group].append(index)
        for indices in accounts.values():
            for index in indices if len(indices) > 1 else ():
                student, group = matches[index].student, matches[index].group
                matches[index] = Match(
                    None, (student,) if student else self.groups.members_of([group])
                )
        return matches
