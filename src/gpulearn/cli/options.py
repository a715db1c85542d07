"""Arguments that several commands share."""

from __future__ import annotations

import json
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs to read.")]
ExerciseId = Annotated[str, typer.Argument(metavar="ID", help="Such as numba/vector_add.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
