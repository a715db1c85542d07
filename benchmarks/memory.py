"""Compares the peak memory of each capped exercise on the emulator with a GPU's.

Run:  python benchmarks/memory.py

With a GPU it measures both, and `--record` stores the GPU's figures for the tests. Without one it
uses the stored figures.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from gpulearn.course import catalogue
from gpulearn.device.detection import chosen_gpu
from gpulearn.grading.answers import own_code
from gpulearn.grading.exercise import ExerciseFolder
from gpulearn.timing.bench import peak_of

RECORD = Path(__file__).parent.parent / "tests/timing/peaks.json"
MIB = 1 << 20


def measure_on_gpu(folder: ExerciseFolder) -> dict[str, Any]:
    """Return each version's uncapped peak, and whether it fits under the cap."""
    figures = {}
    for version in ("stub", "solution"):
        code = own_code(folder, version)
        free, capped = (
            peak_of(folder, code, capped=capped, emulated=False) for capped in (False, True)
        )
        figures[version] = {"peak": free, "fits": capped is not None}
    return figures


def row(folder: ExerciseFolder, version: Any, theirs: dict[str, Any] | None) -> str:
    """Measure one version on the emulator, and format it beside the GPU's figures."""
    ours = peak_of(folder, own_code(folder, version), capped=False, emulated=True) or 0
    name, cap = {"stub": "starting code"}.get(version, version), folder.spec.memory_cap or 0
    cells = [f"`{folder.id}`", name, f"{cap / MIB:g}", f"{ours / MIB:.2f}"]
    if theirs:
        outcome = "fits" if theirs["fits"] else "runs out"
        cells += [f"{theirs['peak'] / MIB:.2f}", f"{ours / theirs['peak']:.3f}", outcome]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, nargs="?", const=RECORD, metavar="FILE")
    parser.add_argument("exercises", nargs="*", help="by default, all that have a cap")
    options, gpu = parser.parse_args(), chosen_gpu()
    target = options.record
    if target and not gpu:
        parser.error("--record needs a GPU")
    named = list(map(catalogue.exercise, options.exercises))
    folders = [folder for folder in named or catalogue.exercises() if folder.spec.memory_cap]
    if gpu:
        record = {
            "card": gpu.name,
            "exercises": {folder.id: measure_on_gpu(folder) for folder in folders},
        }
    else:
        record = json.loads(RECORD.read_text())
    if target:
        if named and target.exists():
            record["exercises"] = json.loads(target.read_text())["exercises"] | record["exercises"]
        target.write_text(json.dumps(record, indent=1) + "\n")
    print(f"Peaks with no cap, in MiB. {'Measured' if gpu else 'Recorded'}: {record['card']}.\n")
    print("| Exercise | Code | Cap | Emulator | GPU | Ratio | On the GPU, under the real cap |")
    print("|---|---|--:|--:|--:|--:|---|")
    for folder in folders:
        for version in ("stub", "solution"):
            print(row(folder, version, record["exercises"].get(folder.id, {}).get(version)))


if __name__ == "__main__":
    main()
