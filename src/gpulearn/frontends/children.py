"""Gives an emulated device to the Python processes that a script starts, as a card would be there.

Each gets a device of its own. What stops a kernel is raised in the child, as on a card, and its
other findings are not reported.
"""

from __future__ import annotations

import os
from pathlib import Path


def emulate_in_children() -> None:
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
