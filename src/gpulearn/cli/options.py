"""Defines the arguments that several commands share."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from gpulearn.course import catalogue

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def complete_id(incomplete: str) -> list[str]:
    """Return the exercise ids that start with the text, for Tab completion."""
    return [exercise.id for exercise in catalogue.exercises() if exercise.id.startswith(incomplete)]


def optional_id(description: str, metavar: str = "[ID]") -> Any:
    """Return a Typer argument for an exercise's id, with Tab completion."""
    return typer.Argument(metavar=metavar, help=description, autocompletion=complete_id)


ExerciseId = Annotated[
    str, optional_id("The exercise: numba/blur, blur, or the path of an answer.", "ID")
]


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    print(json.dumps(value, indent=2))
