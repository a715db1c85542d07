"""Checks that the dependencies resolve on each platform, and prints versions. Installs nothing.

Run:  pip install uv && python benchmarks/resolve.py
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
LINUX = ["x86_64-manylinux_2_36", "aarch64-manylinux_2_36"]  # as in the dev container's Debian
ELSEWHERE = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
EXTRAS = [["lab", "gpt2"], ["cu13", "dask"]]
SHOWN = ["torch", "triton", "numba-cuda", "numpy"]


def resolve(platform: str, extras: list[str]) -> dict[str, str]:
    """Return the version that each package resolves to. Exit if there is no solution."""
    command = [sys.executable, "-m", "uv", "pip", "compile", str(PROJECT), "--quiet"]
    command += ["--python-platform", platform, "--python-version", "3.12", "--only-binary", ":all:"]
    command += ["--no-header", "--no-annotate", *(f"--extra={extra}" for extra in extras)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{platform} with {extras}:\n{done.stderr}")
    return dict(line.split("==") for line in done.stdout.split())


def main() -> None:
    print("| Platform | Extras |", " | ".join(SHOWN), "|\n|" + "---|" * (2 + len(SHOWN)))
    trials = [(platform, extras) for platform in LINUX for extras in EXTRAS]
    trials += [(platform, []) for platform in ELSEWHERE]
    for platform, extras in trials:
        found = resolve(platform, extras)
        versions = " | ".join(found.get(name, "none") for name in SHOWN)
        print(f"| {platform} | {', '.join(extras)} | {versions} |", flush=True)
        if ("triton" in found and "numba-cuda" in found) != (platform in LINUX):
            sys.exit(f"The compilers should be installed on Linux, and only there: {platform}")


if __name__ == "__main__":
    main()
