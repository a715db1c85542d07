"""Gives each student their variants of an assignment's exercises, for a handout or a grade."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpulearn.classroom.assignments.assignment import Assignment
from gpulearn.classroom.assignments.recipients import (
    Recipient,
    derive_token,
    id_of,
    matching_recipients,
    shared_ids,
)
from gpulearn.classroom.records import FoundAnswer, Student, Work
from gpulearn.findings import UsageError
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.submission.extraction import is_stub
from gpulearn.text import format_list


@dataclass(frozen=True)
class Personalized:
    """A submission, with the assignment as its authors were given it.

    `flags` may name other students, so they are only for the instructor.
    """

    assignment: Assignment
    work: Work
    flags: tuple[str, ...] = ()


def _tokens(assignment: Assignment, student_id: str) -> dict[str, str]:
    return {
        task.folder.id: derive_token(assignment.secret, student_id, task.folder)
        for task in assignment.tasks
        if task.has_variants
    }


def recipients_for(assignment: Assignment, students: Sequence[Student]) -> list[Recipient]:
    """Return a recipient for each student. One who has had a handout keeps their variants."""
    matches = [matching_recipients(student, assignment.recipients) for student in students]
    known_by_id = {
        found[0].id
        for student, found in zip(students, matches, strict=True)
        if len(found) == 1 and shared_ids(student, found[0])
    }
    recipients: dict[str, Recipient] = {}
    for student, found in zip(students, matches, strict=True):
        # A newcomer may have the name of someone who is on this roster too.
        found = [old for old in found if old.id not in known_by_id or shared_ids(student, old)]
        student_id = found[0].id if found else id_of(student)
        if found[1:] or student_id in recipients:
            raise UsageError(
                f"{student.key} cannot be told from another student who has a handout. Use a "
                "roster with the same ids as the one that made the earlier handouts."
            )
        earlier = found[0].aliases if found else ()
        aliases = tuple(dict.fromkeys(filter(None, (*earlier, student.id, *student.aliases))))
        tokens = (found[0].tokens if found else {}) | _tokens(assignment, student_id)
        recipients[student_id] = Recipient(student_id, student.name, aliases, tokens)
    return list(recipients.values())


def with_variants(assignment: Assignment, tokens: Mapping[str, str]) -> Assignment:
    """Return the assignment with these variants, by exercise, in place of the default forms."""
    tasks = (
        replace(task, folder=task.folder.with_variant(tokens[task.folder.id]))
        if task.has_variants
        else task
        for task in assignment.tasks
    )
    return replace(assignment, tasks=tuple(tasks))


def shared_variants(recipients: Sequence[Recipient]) -> list[tuple[str, list[str]]]:
    """Return each exercise of which several students have the same variant, with their names."""
    owners = defaultdict(list)
    for recipient in recipients:
        for exercise, token in recipient.tokens.items():
            owners[exercise, token].append(recipient.name)
    return [(exercise, names) for (exercise, _), names in owners.items() if names[1:]]


def require_handouts(assignment: Assignment) -> None:
    """Refuse to grade an exercise with variants that nobody is known to have been given."""
    for task in assignment.tasks:
        is_handed_out = any(task.folder.id in known.tokens for known in assignment.recipients)
        if task.has_variants and not is_handed_out:
            raise UsageError(
                f"{task.folder.id} has variants, and there is no record of their handouts. Run "
                "`gpulearn handout` with --roster first. If that was done elsewhere, copy the "
                "files that it left beside the assignment: NAME.toml.handouts.json, and "
                "NAME.toml.secret if there is one."
            )


def personalize(assignment: Assignment, work: Work, members: Sequence[Student]) -> Personalized:
    """Choose the variants that a submission is graded against.

    They are derived from the id of its author, or of one member of its group. The token in an
    answer can only choose among the members' variants.
    """
    if not assignment.has_variants:
        return Personalized(assignment, work)
    members = members or (work.student,)
    matches = (matching_recipients(member, assignment.recipients) for member in members)
    known = [found[0] for found in matches if len(found) == 1]
    ids = [recipient.id for recipient in known] or list(map(id_of, members))
    chosen, answers, review_reasons, flags = {}, dict(work.answers), list[str](), list[str]()
    for folder in (task.folder for task in assignment.tasks if task.has_variants):
        allowed = sorted({derive_token(assignment.secret, one, folder) for one in ids})
        found = work.answers.get(folder.id, FoundAnswer())
        carried = {
            token for version in (found, *found.rivals) for token in folder.tokens_in(version.code)
        }
        own = [token for token in allowed if token in carried]
        chosen[folder.id] = (own or allowed)[0]
        if not found.code:
            continue
        answers[folder.id] = _without_stubs(found, folder.with_variant(chosen[folder.id]))
        owners = {token: _owners(assignment, folder, token) for token in carried - {*allowed}}
        flags += [_flag(folder, token, names) for token, names in sorted(owners.items())]
        if len(own) == 1:
            continue
        # A member who is not in the record may have been given any variant.
        if len(allowed) > 1 or 0 < len(known) < len(members):
            review_reasons.append(f"{folder.id} does not say which one member's variant it answers")
        elif not any(folder.id in recipient.tokens for recipient in known):
            review_reasons.append("there is no record of which handout this student was given")
        elif not all(owners.values()):
            review_reasons.append(
                f"{folder.id} answers a variant that is not in the record of handouts"
            )
    work = replace(
        work, answers=answers, review_reasons=(*work.review_reasons, *dict.fromkeys(review_reasons))
    )
    return Personalized(with_variants(assignment, chosen), work, tuple(flags))


def _owners(assignment: Assignment, folder: ExerciseFolder, token: str) -> list[str]:
    return [known.name for known in assignment.recipients if known.tokens.get(folder.id) == token]


def _flag(folder: ExerciseFolder, token: str, owners: Sequence[str]) -> str:
    if owners:
        return f"{folder.id} carries the variant of {format_list(owners)}: a copy or a mix-up"
    return f"{folder.id} carries the variant {token}, which is nobody's in this class"


def _without_stubs(found: FoundAnswer, variant: ExerciseFolder) -> FoundAnswer:
    """Drop untouched copies of a variant's starting code that stand beside an attempt."""
    if not found.rivals:
        return found
    versions = (replace(found, rivals=()), *found.rivals)
    attempts = [version for version in versions if not is_stub(version.code, variant.outline)]
    return replace(attempts[0], rivals=tuple(attempts[1:])) if attempts else found
