"""Runs commands as a user would."""

import os
import subprocess
import sys


def python(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, "GPULEARN_DEVICE": "emulator", **environment},
        timeout=900,
    )


def gpulearn(*arguments, **options):
    return python("-m", "gpulearn", *arguments, **options)
