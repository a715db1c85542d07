"""Reads the dates and times in a roster. One that could be read in two ways is not read."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dateparser.date import DateDataParser  # type: ignore[import-untyped]

YEARS = range(2000, 2100)  # any other is from another calendar
_AMBIGUOUS_ZONES = {"AST", "BST", "CDT", "CST", "GST", "IST"}


def read_times(texts: Iterable[str]) -> dict[str, datetime]:
    """Return the time that each text certainly means. The texts come from one table.

    A time needs a whole date and a time of day. `05/10/2026` is certain only if another text shows
    the order of day and month, as `25/10/2026` does.
    """
    readings = {text: _readings(text) for text in set(texts)}
    shown = {order for found in readings.values() if len(found) == 1 for order in found} - {""}
    times = {}
    for text, found in readings.items():
        if len(set(found.values())) == 1:
            times[text] = next(iter(found.values()))
        elif found and len(shown) == 1:
            times[text] = found[min(shown)]
    return times


def _readings(text: str) -> dict[str, datetime]:
    """Return the text's meaning in each possible order of day and month, or under "" if one."""
    text = unicodedata.normalize("NFKC", text)
    if len(text) > 100 or not re.search(r"\d", text):
        return {}
    if not (numeric := re.search(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d", text)):
        time = _parse(text, "YMD" if re.match(r"\d{4}", text) else "DMY")
        return {"": time} if time else {}
    months = {"DMY": int(numeric[3])} | ({} if numeric[2] == "." else {"MDY": int(numeric[1])})
    # The parser would swap an impossible month with the day.
    times = {order: _parse(text, order) for order, month in months.items() if month <= 12}
    return {order: time for order, time in times.items() if time}


def _parse(text: str, order: str) -> datetime | None:
    result = _parser(order).get_date_data(text)
    time: datetime | None = result.date_obj
    if not time or result.period != "time" or time.year not in YEARS:
        return None
    if time.tzname() in _AMBIGUOUS_ZONES:
        return None
    offset = time.utcoffset()
    return time if offset is None else time.replace(tzinfo=timezone(offset))


@functools.cache
def _parser(order: str) -> DateDataParser:
    from dateparser.date import DateDataParser

    return DateDataParser(
        settings={
            "DATE_ORDER": order,
            "PARSERS": ["absolute-time"],
            "RETURN_TIME_AS_PERIOD": True,
            "STRICT_PARSING": True,
        }
    )
