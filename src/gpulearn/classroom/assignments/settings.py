"""Validates the tables of a TOML file. Each refusal names the key, and what was likely meant."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from typing import Any

from gpulearn.findings import UsageError


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    near = difflib.get_close_matches(word[:200].casefold(), by_folded, 1)
    return f" Did you mean {by_folded[near[0]]}?" if near else ""


class Table:
    """Reads typed values from one table, which may have any keys if `keys` is empty.

    `name` is empty for the top of the file.
    """

    def __init__(self, values: object, name: str, keys: Collection[str] = ()) -> None:
        if not isinstance(values, dict):
            raise UsageError(f"{name} must be a table, and is {values!r:.60}.")
        self.values: dict[str, Any] = values
        self._where = f" in {name}" if name else ""
        for key in values:
            if keys and key not in keys:
                advice = suggestion(key, keys) or f" The keys are {', '.join(keys)}."
                raise UsageError(f"there is no key {key!r:.60}{self._where}.{advice}")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def refusal(self, key: str, wanted: str) -> UsageError:
        """Return the error for a value that is not what is `wanted`."""
        found = f"is {self.values[key]!r:.60}" if key in self else "is missing"
        return UsageError(f"`{key}`{self._where} must be {wanted}, and {found}.")

    def text(self, key: str, default: str | None = None) -> str:
        """Return a text that is not blank. Without a `default`, the key is required."""
        if key not in self and default is not None:
            return default
        value = self.values.get(key)
        if not isinstance(value, str) or not value.strip():
            raise self.refusal(key, "some text in quotes")
        return value.strip()

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a boolean."""
        if not isinstance(value := self.values.get(key, default), bool):
            raise self.refusal(key, "true or false, without quotes")
        return value

    def number(self, key: str, default: float = 0, maximum: float = 1_000_000) -> float:
        """Return a number from 0 to `maximum`."""
        value = self.values.get(key, default)
        if type(value) not in (int, float) or not 0 <= value <= maximum:
            raise self.refusal(key, f"a number from 0 to {maximum:,}")
        return float(value)

    def whole(self, key: str, maximum: int) -> int:
        """Return a whole number from 0 to `maximum`."""
        if not (value := self.number(key, maximum=maximum)).is_integer():
            raise self.refusal(key, "a whole number")
        return int(value)
