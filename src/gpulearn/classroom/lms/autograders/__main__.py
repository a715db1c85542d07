"""Runs a platform's grader, as its scripts do. All that it prints is for the instructor."""

from __future__ import annotations

import sys
from pathlib import Path

from gpulearn.classroom.lms.autograders import gradescope, prairielearn
from gpulearn.findings import UsageError

COMMANDS = {
    "gradescope": gradescope.run,
    "prairielearn": prairielearn.run,
    "rehearse": gradescope.rehearse,
}

if __name__ == "__main__":
    try:
        COMMANDS[sys.argv[1]](Path(sys.argv[2]).resolve())
    except UsageError as error:
        sys.exit(f"gpulearn gave no score: {error}")
