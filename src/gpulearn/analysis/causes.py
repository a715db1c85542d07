"""Joins the races that one missing barrier would mend into a single finding."""

from __future__ import annotations

from dataclasses import replace

from gpulearn.analysis.race_messages import Race
from gpulearn.findings import Finding


def join_races(findings: list[Finding], races: list[Race]) -> tuple[list[Finding], list[Race]]:
    """Races have one cause if they share a line and a remedy, as two tiles loaded together do."""
    by_cause = {race.finding.cause: race for race in races}
    kept: list[Finding] = []
    stories: dict[int, Race] = {}
    faulty = [it.lines for it in findings if it.severity == "error"]
    for finding in findings:
        is_advice = (finding.kind, finding.severity) == ("race", "advice")
        if is_advice and any(finding.lines & lines for lines in faulty):
            continue  # it comes of that error: some of the threads agree by chance
        race = by_cause.get(finding.cause)
        twin = next((n for n in stories if race and _is_twin(kept[n], finding)), None)
        if race is None or twin is None:
            stories |= {len(kept): race} if race else {}
            kept.append(finding)
            continue
        more = tuple(
            replace(place, note=f"{place.note}, and races likewise at {race.element}")
            for place in finding.locations
            if (place.file, place.line) not in kept[twin].lines
        )
        kept[twin] = replace(kept[twin], locations=kept[twin].locations + more)
    return kept, [replace(race, finding=kept[number]) for number, race in stories.items()]


def _is_twin(a: Finding, b: Finding) -> bool:
    def remedy(finding: Finding) -> str:
        return finding.hint.split(". ")[0].rstrip(".")

    return a.severity == b.severity and remedy(a) == remedy(b) and bool(a.lines & b.lines)
