"""Reads the cells of .xlsx, .xls and .ods workbooks, with merged cells filled in."""

from __future__ import annotations

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

from gpulearn.findings import UsageError

Merge = tuple[int, int, int]  # the top row, the bottom row and the column, from 0


def visible_sheets(path: Path, data: bytes) -> Iterator[list[list[Any]]]:
    """Yield each visible sheet's rows. A cell that is merged downward is repeated in each row.

    A group's name is often written once, in a cell that spans its members' rows.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook, ods_merges = CalamineWorkbook.from_filelike(io.BytesIO(data)), _ods_merges(data)
        for about in workbook.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=ods_merges is None)
            if ods_merges is None:
                merges = [(top, end, left) for (top, left), (end, _) in sheet.merged_cell_ranges]
            else:
                merges = ods_merges[about.name]
            rows = sheet.to_python(skip_empty_area=False)
            for top, bottom, column in merges:
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            yield rows
    except (CalamineError, expat.ExpatError, zipfile.BadZipFile, ValueError):
        raise UsageError(
            f"{path} is a zip, or a damaged or encrypted workbook. Save the table as CSV, and give "
            "that file."
        ) from None


def _ods_merges(data: bytes) -> dict[str, list[Merge]] | None:
    """Return the merges by sheet, which calamine does not read from .ods. None if it is no .ods."""
    if not data.startswith(b"PK"):
        return None
    merges = defaultdict[str, list[Merge]](list)
    sheet, row, next_row, column = "", 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet, row, next_row, column
        if tag == "table:table":
            sheet, next_row = attributes.get("table:name", ""), 0
        elif tag == "table:table-row":
            row, column = next_row, 0
            next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            if (height := int(attributes.get("table:number-rows-spanned", 1))) > 1:
                merges[sheet].append((row, row + height - 1, column))
            column += int(attributes.get("table:number-columns-repeated", 1))

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "content.xml" not in archive.namelist():
            return None
        parser = expat.ParserCreate()
        parser.StartElementHandler = visit
        with archive.open("content.xml") as content:
            parser.ParseFile(content)
    return merges
