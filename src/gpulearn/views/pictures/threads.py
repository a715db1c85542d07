"""Which thread touched which element: chooses the arrays and the form, and sums them up."""

from __future__ import annotations

from collections.abc import Sequence

from gpulearn.analysis.report import LaunchReport
from gpulearn.analysis.tracing.coverage import Reach, is_amiss
from gpulearn.emulator.launch import Launch
from gpulearn.views.pictures.arrows import Arrows
from gpulearn.views.pictures.canvas import Canvas
from gpulearn.views.pictures.maps import draw_maps
from gpulearn.views.pictures.panels import PARTICIPLES
from gpulearn.views.pictures.picture import NothingToDrawError, Picture
from gpulearn.views.pictures.words import block_name, capital, listed, team
from gpulearn.views.profiles import plural, shape_words

MOST_PANELS = 4


def threads_of(report: LaunchReport, array: str | None = None) -> Picture:
    """Every global array, or the one named `array`, which may be in shared memory."""
    launch, reaches = report.launch, _chosen(report, array)
    arrows = Arrows.of(report, reaches)

    def draw(canvas: Canvas) -> None:
        if arrows and arrows.fits(canvas):
            arrows.draw(canvas)
        else:
            draw_maps(canvas, launch, reaches)

    who = "program" if team(launch) == "program" else "thread"
    others = [it for it in report.trace.reaches if it.space == "global" and not array]
    unshown = [it.names[0] for it in others if all(it is not shown for shown in reaches)]
    scene = _scene(launch, reaches) + (f" (not drawn: {listed(unshown)})" if unshown else "")
    scene += ", until the launch stopped" if report.stopped else ""
    return Picture(
        f"Which {who} touched which element, in {launch.kernel.name}",
        f"{scene}. {_lesson(who, min(reaches, key=_interest), reaches)}",
        f"Each array is drawn as its elements, marked with the {who}s that reached them.",
        draw,
    )


def _interest(reach: Reach) -> tuple[bool, ...]:
    is_read = reach.kind == "read"
    return not reach.strays, is_read, reach.touched == reach.size, not reach.contested


def _chosen(report: LaunchReport, array: str | None) -> list[Reach]:
    known, name = report.trace.reaches, report.launch.kernel.name
    if array:
        found = [it for it in known if array in it.names]
    else:
        found = [it for it in known if it.space == "global" or it.strays] or known
    if not known:
        raise NothingToDrawError(f"No access to an array was traced in {name}.")
    if not found:
        names = listed((it for reach in known for it in reach.names), 12)
        raise NothingToDrawError(f"{name} touched no array named {array!r}. It touched {names}.")
    best = sorted(range(len(found)), key=lambda n: _interest(found[n]))[:MOST_PANELS]
    order = {it.name: position for position, it in enumerate(report.launch.arrays)}
    return sorted(
        (found[n] for n in best),
        key=lambda it: (it.kind != "read", order.get(it.names[0], len(order)), it.names, it.kind),
    )


def _scene(launch: Launch, reaches: Sequence[Reach]) -> str:
    is_shared = all(it.space == "shared" for it in reaches)
    is_one = launch.blocks == 1 or is_shared
    verbs = {"read": "read{} from", "write": "write{} to", "atomic": "update{}"}
    deeds = [
        f"{verb.format('s' * is_one)} {listed(names)}"
        for kind, verb in verbs.items()
        if (names := [it.names[0] for it in reaches if it.kind == kind])
    ]
    actors = block_name(launch, reaches[0].block) if is_shared else shape_words(launch)
    if team(launch) == "program":
        actors = actors.partition(" of ")[0]
    needs_comma = len(deeds) > 2 or " and " in "".join(deeds)
    joined = ", ".join(deeds[:-1]) + (", and " if needs_comma else " and ") * (len(deeds) > 1)
    return f"{capital(actors)} {joined}{deeds[-1]}"


def _lesson(who: str, reach: Reach, others: Sequence[Reach]) -> str:
    name, done = reach.names[0], PARTICIPLES[reach.kind]
    if reach.strays:
        low, high = reach.stray_span
        noun = {"atomic": "update"}.get(reach.kind, reach.kind)
        place = f"index {low:,}" if low == high else f"indices {low:,} to {high:,}"
        place += ", counting along memory" if reach.rows > 1 else ""
        falls = "falls" if reach.strays == 1 else "fall"
        extent = plural(reach.size, "element")
        return f"{plural(reach.strays, noun)} {falls} outside the {extent} of {name}, at {place}."
    if unset := [it for it in others if it.names == reach.names and is_amiss(it, list(others))]:
        written = "none" if reach.kind == "read" else f"only {reach.touched:,}"
        return f"It reads {plural(unset[0].touched, 'element')} of {name}, and writes {written}."
    several = f"{done} by more than one {who}"
    if missed := reach.size - reach.touched:
        words = f"Of the {reach.size:,} elements of {name}, {_are(missed)} never {done}"
        return words + (f", and {_are(reach.contested)} {several}." if reach.contested else ".")
    if reach.contested == reach.size:
        return f"Every element of {name} is {several}."
    if reach.contested:
        return f"Every element of {name} is {done}, and {_are(reach.contested)} {several}."
    return f"Every element of {name} is {done} by exactly one {who}."


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"
