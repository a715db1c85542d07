"""Arguments that several commands share."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from gpulearn.course import catalogue


def complete_id(incomplete: str) -> list[str]:
    return [folder.id for folder in catalogue.exercises() if folder.id.startswith(incomplete)]


def optional_id(description: str, metavar: str = "[ID]") -> Any:
    return typer.Argument(metavar=metavar, help=description, autocompletion=complete_id)


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs to read.")]
ExerciseId = Annotated[
    str, optional_id("Such as numba/blur, blur, or the path of an answer.", "ID")
]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
