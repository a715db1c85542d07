"""Compares an answer's numbers with the float64 reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpulearn.emulator.memory import poisoned
from gpulearn.findings import Finding
from gpulearn.grading.spec import RESULT, Exercise, Tolerance

_SIDES = {True: "on the device", False: "in host memory"}


def misses(got: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Where the values are wrong. NaN is never right."""
    with np.errstate(all="ignore"):
        error = np.abs(got.astype(np.float64) - expected)
        return ~(
            (error <= tolerance.absolute + tolerance.relative * np.abs(expected))
            | (got == expected)
        )


def _element(name: str, shape: tuple[int, ...], flat: int) -> str:
    indices = ", ".join(str(index) for index in np.unravel_index(flat, shape))
    return f"{name}[{indices}]" if shape else name


def compare(
    name: str,
    received: Any,
    expected: np.ndarray,
    spec: Exercise,
    *,
    tolerance: Tolerance | None = None,
    guess: bool = True,
) -> Finding | None:
    """`received` is an array and whether it was on the device, or the name of another type.

    `guess` allows a guess at the cause of wrong numbers.
    """

    def wrong(message: str, hint: str = "") -> Finding:
        return Finding("wrong-result", message, hint=hint)

    subject = f"the result of {spec.entry}" if name == RESULT else name
    match received:
        case [np.ndarray() as got, bool(on_device)]:
            pass
        case str(kind) if kind != "NoneType":
            return wrong(f"{subject} is a {kind}, not an array")
        case _:
            return wrong(f"{subject} is None", "Is a `return` missing?" * (name == RESULT))
    if on_device != (spec.arrays_on == "device"):
        return wrong(f"{subject} is {_SIDES[on_device]}, and should be {_SIDES[not on_device]}")
    if got.shape != expected.shape:
        return wrong(f"{subject} has shape {got.shape}, and should have {expected.shape}")
    if got.dtype.name != spec.dtype:
        return wrong(f"{subject} is {got.dtype}, and should be {spec.dtype}")
    bad = np.flatnonzero(misses(got, expected, tolerance or spec.tolerance))
    if not bad.size:
        return None
    got, first = got.ravel(), int(bad[0])
    share = f"{bad.size} of {got.size} elements" if got.size > 1 else "the one element"
    element = _element(name, expected.shape, first)
    if guess and got[bad].tobytes() == _poison_like(got)[bad].tobytes():
        message = f"nothing wrote {share} of {subject}, starting at {element}"
        return wrong(
            message,
            "Check that the grid covers the whole output, and that the guard lets each "
            "element through.",
        )
    message = f"{element} is {float(got[first]):.7g}, and should be {expected.ravel()[first]:.7g}"
    hint = spec.if_wrong or "NaN comes from inf - inf, 0 / 0 and the like." * bool(
        np.isnan(got[first])
    )
    return wrong(message + f"; {share} are wrong" * (got.size > 1), hint * guess)


def _poison_like(values: np.ndarray) -> np.ndarray:
    return poisoned(values.nbytes).view(values.dtype)


def changed_input(name: str, before: np.ndarray, received: Any) -> Finding | None:
    after = received[0] if isinstance(received, list | tuple) and received else None
    if isinstance(after, np.ndarray) and after.shape == before.shape:
        differing = np.flatnonzero(after != before)
        if not differing.size:
            return None
        name = _element(name, before.shape, int(differing[0]))
    hint = "The caller still needs its inputs. Write the result to an array of its own."
    return Finding("broken-rule", f"the input {name} was changed", hint=hint)
