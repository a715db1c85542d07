"""Profiles as text: a few lines for a launch, and a table of its source lines."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from rich.text import Text

from gpulearn.analysis.profile import ASSUMPTIONS, LineProfile, Profile
from gpulearn.emulator.launch import Dim3, Launch
from gpulearn.views.terminal import plain, table, wrapped


def extent(sizes: Dim3) -> str:
    used = 3 if sizes[2] != 1 else 2 if sizes[1] != 1 else 1
    return " × ".join(f"{size:,}" for size in sizes[:used])


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def shape_words(launch: Launch) -> str:
    unit = launch.kernel.block_word
    blocks = f"{extent(launch.grid)} {unit}{'s' * (launch.blocks != 1)}"
    return f"{blocks} of {extent(launch.block)} thread{'s' * (launch.block_threads != 1)}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def resource_words(profile: Profile) -> str:
    if profile.occupancy is None:
        return "Registers and occupancy are not known: ptxas could not assemble this kernel."
    uses = f"{profile.registers} registers a thread"
    uses += f" ({profile.spill_bytes:,} bytes spilled)" if profile.spill_bytes else ""
    if profile.shared_bytes:
        uses += f", {profile.shared_bytes:,} bytes of shared memory a block"
    share, limit = profile.occupancy.share, profile.occupancy.limit
    limit = {"threads": "the block's size", "blocks": "the blocks an SM holds"}.get(limit, limit)
    return f"{uses}. Occupancy {share:.0%}" + (f", limited by {limit}." if share < 1 else ".")


def bound_words(profile: Profile) -> str:
    line = profile.roofline
    if not line.flops:
        moved = f"{line.bytes_requested:,} bytes of global memory"
        return f"No floating-point arithmetic, and {moved}: the roofline has only its memory side."
    if not line.bytes_requested:
        return f"{line.flops:,} FLOPs and no global memory: compute-bound."
    words = f"{_figure(line.intensity)} FLOPs a byte"
    if _figure(line.intensity_if_cached) != _figure(line.intensity):
        words += f" ({_figure(line.intensity_if_cached)} if cached)"
    words += f", and the ridge is at {_figure(line.ridge)}: {line.bound}-bound"
    if line.bound_if_cached != line.bound:
        words += f", or {line.bound_if_cached}-bound if the caches catch its re-reads"
    return words + "."


def launch_text(launch: Launch, profile: Profile, width: int, launches: int = 1) -> Text:
    which = f", the largest of {launches:,} launches" if launches > 1 else ""
    head = plain(launch.kernel.name, "bold") + plain(f": {shape_words(launch)}{which}")
    facts = (wrapped(plain(words(profile)), width, 2) for words in (resource_words, bound_words))
    return Text("\n").join([head, *facts])


def _against(count: int, fewest: int) -> str:
    return "" if not count else f"{count:,}" if count == fewest else f"{count:,} ({fewest:,})"


def line_rows(lines: Sequence[LineProfile]) -> list[tuple[str, ...]]:
    """A heading and a row for each line. Columns in which no line has a count are left out."""
    name_files = len({line.location.file for line in lines}) > 1
    rows = [("line", "source", "sectors (fewest)", "wavefronts (fewest)", "lanes", "FLOPs")]
    for line in lines:
        place = line.location
        rows.append(
            (
                f"{PurePath(place.file).name}:" * name_files + str(place.line),
                place.text,
                _against(line.sectors, line.fewest_sectors),
                _against(line.wavefronts, line.fewest_wavefronts),
                f"{line.active_lanes:.1f}".removesuffix(".0"),
                f"{line.flops:,}" if line.flops else "",
            )
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


def lines_text(lines: Sequence[LineProfile], width: int) -> Text:
    rows = line_rows(lines)
    if not rows:
        return plain("  The kernel has no line information.", "dim")
    numbers = sum(max(map(len, column)) + 3 for column in zip(*rows, strict=True))
    room = max(width - 2 - (numbers - max(len(row[1]) for row in rows) - 3), 24)
    cut = [(n, it if len(it) <= room else it[: room - 1] + "…", *rest) for n, it, *rest in rows]
    return table(cut, left=2)


def assumptions_text(width: int) -> Text:
    return wrapped(plain("The model: " + " ".join(ASSUMPTIONS), "dim"), width)
