"""Runs commands as a user would."""

import os
import subprocess
import sys


def python(*arguments, cwd=None, **environment):
    """Run Python on the emulated device, with extra environment variables. Capture its output."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, "GPULEARN_DEVICE": "emulator", **environment},
        timeout=900,
    )


def gpulearn(*arguments, **options):
    """Run a gpulearn command, with the options of `python`."""
    return python("-m", "gpulearn", *arguments, **options)
