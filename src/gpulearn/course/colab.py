"""Builds the notebook cell that installs gpulearn on Colab, and does nothing anywhere else."""

from __future__ import annotations

import re
from typing import Any

from gpulearn.course import catalogue
from gpulearn.storage import read_text

TAG = "install"
_CELL = """\
# On Colab, this cell installs gpulearn. Anywhere else it does nothing.
import importlib.util
import sys

if "google.colab" in sys.modules and not importlib.util.find_spec("gpulearn"):
"""
_FROM_A_WHEEL = """\
    import glob

    wheels = glob.glob("gpulearn-*.whl")
    assert wheels, "Upload gpulearn's wheel in the Files pane, and run this cell again."
    %pip install --quiet "{wheels[0]}"\
"""
# numba-cuda takes over `numba.cuda` through a .pth file, which Python reads only when it starts.
_WITHOUT_A_RESTART = """
    importlib.invalidate_caches()
    import _numba_cuda_redirector  # activates numba-cuda without a restart\
"""


def repository() -> str:
    """Return `repo_url` from mkdocs.yml, the one place where it is set. It may be empty."""
    settings = catalogue.CONTENT / "mkdocs.yml"
    text = read_text(settings) if settings.is_file() else ""
    address = re.search(r"""^repo_url: *["']?(https://[\w./~-]+)""", text, re.MULTILINE)
    return address[1].rstrip("/") if address else ""


def install_cell(address: str) -> str:
    """Return the cell's code. It names no extra: Colab's GPU runtime has CuPy already."""
    from_git = f'    %pip install --quiet "gpulearn @ git+{address}"'
    return _CELL + (from_git if address else _FROM_A_WHEEL) + _WITHOUT_A_RESTART


def notebook_cell() -> Any:
    """Return the cell, folded away, for a lesson or a handout."""
    from nbformat.v4 import new_code_cell

    metadata = {"tags": [TAG], "jupyter": {"source_hidden": True}}
    return new_code_cell(install_cell(repository()), metadata=metadata)
