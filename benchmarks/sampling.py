"""Chooses the exercises that a benchmark runs, so that it ends in a few minutes."""

from __future__ import annotations

import argparse

from gpulearn.course import catalogue
from gpulearn.grading.exercise import ExerciseFolder


def sample(language: str, count: int) -> list[ExerciseFolder]:
    """Split a language's exercises into `count` equal runs, and return the middle one of each."""
    exercises = [exercise for exercise in catalogue.exercises() if exercise.language == language]
    count = min(count, len(exercises))
    return [exercises[(2 * n + 1) * len(exercises) // (2 * count)] for n in range(count)]


def add_count_argument(parser: argparse.ArgumentParser) -> None:
    """Add the optional sample size, as `count`."""

    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be 1 or more")
        return int(text)

    explanation = "exercises for each language (default: 4); 99 takes them all"
    parser.add_argument("count", nargs="?", type=count, default=4, help=explanation)
