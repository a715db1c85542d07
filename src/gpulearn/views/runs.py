"""The end of `gpulearn run`, as text: each kernel's profile, and what was found."""

from __future__ import annotations

from rich.text import Text

from gpulearn.analysis.cards import CardModel
from gpulearn.analysis.profile import profile_launch, profile_lines
from gpulearn.running.recording import Recording
from gpulearn.running.script import INTERRUPTED
from gpulearn.views.profiles import assumptions_text, launch_text, lines_text, plural
from gpulearn.views.terminal import plain, wrapped

MOST_KERNELS = 6  # unless the lines are asked for


def profiles_text(recording: Recording, card: CardModel, width: int, lines: bool) -> list[Text]:
    kernels = [totals for totals in recording.kernels.values() if totals.largest.finished]
    if not lines:  # the figures of a build for a debugger would only mislead
        kernels = [it for it in kernels if not it.largest.launch.kernel.is_for_debugger]
    busiest = sorted(kernels, key=lambda totals: -totals.counters["warp_instructions"])
    shown = kernels if lines or len(kernels) <= MOST_KERNELS else busiest[:MOST_KERNELS]
    if not shown:
        return []
    paragraphs = [plain(f"On the {card.name}, by its datasheet:", "dim")]
    for totals in shown:
        launch, counters = totals.largest.launch, totals.largest.counters
        text = launch_text(launch, profile_launch(launch, counters, card), width, totals.launches)
        paragraphs.append(text)
        if lines:
            paragraphs.append(lines_text(profile_lines(totals.largest.by_line), width))
    if lines:
        return [*paragraphs, assumptions_text(width)]
    more = f"{plural(len(kernels) - len(shown), 'more kernel')}, " * (shown is not kernels)
    pointer = f"--profile shows {more}each line's counts, and what this model assumes."
    return [*paragraphs, wrapped(plain(pointer, "dim"), width)]


def outcome_text(recording: Recording, status: int = 0) -> Text:
    errors = recording.errors
    limits = sum(finding.kind == "unsupported" for finding in errors)
    advice = len(recording.findings) - len(errors)
    parts = [plural(len(recording.launches), "launch", "launches")]
    if errors == [] or len(errors) > limits:
        parts.append(plural(len(errors) - limits, "error") if errors else "no error found")
    if limits:
        parts.append(f"{plural(limits, 'thing')} that the emulator could not do")
    if advice:
        parts.append(plural(advice, "piece of advice", "pieces of advice"))
    ending = "" if errors or not status else f" The script itself ended with status {status}."
    ending = " The run was interrupted." if status == INTERRUPTED else ending
    return plain(f"gpulearn: {', '.join(parts)}.{ending}", "bold red" if errors else "bold")
