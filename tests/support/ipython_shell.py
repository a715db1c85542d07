"""Runs cells in a real IPython shell, in a process of its own."""

import json

from support.commands import python

SHELL = """
import contextlib, io, json, sys
from IPython.core.interactiveshell import InteractiveShell
shell, outputs = InteractiveShell.instance(colors="nocolor"), []
for cell in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        shell.run_cell(cell, store_history=True)
    outputs.append(output.getvalue())
print(json.dumps(outputs))
"""


def run_cells(cells, folder, scratch):
    """Return what each cell printed, tracebacks included."""
    result = python("-c", SHELL, json.dumps(cells), cwd=folder, IPYTHONDIR=str(scratch))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])
