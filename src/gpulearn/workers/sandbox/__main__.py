"""Checks, inside bubblewrap, that a sandboxed child can start. The argument is its filter."""

import importlib
import os
import sys
from pathlib import Path

from gpulearn.workers.sandbox import namespaces

namespaces.enter_as_server()
Path(__file__).read_bytes()  # as `nobody`, who may be unable to read gpulearn or the libraries
importlib.import_module("msgspec")
child = namespaces.SandboxedTree(
    lambda folder: os._exit(0), (), namespaces.Limits(), bytes.fromhex(sys.argv[1])
)
child.end(patience=60)
if child.exit_status != 0:
    sys.exit(f"a trial process ended with status {child.exit_status}")
