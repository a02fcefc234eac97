"""A workbook's sheet, as the CSV text that it would be saved as, whose layout is found as usual."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.tables.text import TextTable
from kmeans.wording import mention

Rows = list[list[Any]]


@dataclass(frozen=True)
class _Sheet(InputFile):
    """A workbook unpacks only whole, so that is done once, and its text travels to the workers."""

    text: bytes = field(repr=False)

    def open(self, mode: str = "rb", **text_options: Any) -> Any:
        return io.TextIOWrapper(io.BytesIO(self.text), **text_options)


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> TextTable:
    options.refuse(["delimiter", "decimal", "encoding"], name)
    require("python_calamine", "excel", f"Reading {name}")
    sheets = [_Sheet(**vars(file), text=_as_csv(_rows(file, options.variable))) for file in found]
    return TextTable(sheets, name, replace(options, delimiter=",", decimal="."))


def _rows(file: InputFile, wanted: str | None) -> Rows:
    """The cells of the `wanted` sheet, or else of the only visible one that has numbers."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with readable(file.name, CalamineError), file.open() as stream:
        book = CalamineWorkbook.from_filelike(stream)
        visible = [it.name for it in book.sheets_metadata if it.visible == SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if name == wanted] if wanted else visible
        sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in names}
    require_names([wanted] if wanted else [], book.sheet_names, file.name, "variable", "sheet")
    filled = [name for name, rows in sheets.items() if any(map(any, rows)) or _has_numbers(rows)]
    chosen = [name for name in filled if _has_numbers(sheets[name])] or filled
    if len(chosen) > 1:
        remedy = mention("Choose one with {variable=}.", chosen[0])
        raise ValueError(f"{file.name} has several sheets: {listing(chosen)}. " + remedy)
    return sheets[chosen[0]] if chosen else []


def _has_numbers(rows: Rows) -> bool:
    return any(type(cell) in (int, float) for row in rows for cell in row)


def _as_csv(rows: Rows) -> bytes:
    columns = (cells for cells in zip(*rows, strict=True) if any(cell != "" for cell in cells))
    text = io.StringIO()
    csv.writer(text).writerows(zip(*(map(_spelled, cells) for cells in columns), strict=True))
    return text.getvalue().encode()


def _spelled(cell: Any) -> Any:
    """A sheet holds every number as a float, an id too."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63
    return int(cell) if is_whole else cell
