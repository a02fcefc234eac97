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
    options.refuse(["delimiter", "encoding"], name)
    require("python_calamine", "excel", f"Reading {name}")
    decimal = options.decimal or "."  # of the numbers that were typed in as text
    texts = (_as_csv(_rows(file, options.variable), decimal) for file in found)
    sheets = [_Sheet(**vars(file), text=text) for file, text in zip(found, texts, strict=True)]
    return TextTable(sheets, name, replace(options, delimiter=",", decimal=decimal))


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


def _as_csv(rows: Rows, decimal: str) -> bytes:
    """Empty columns and rows only space a sheet out. Blank lines keep the rows' numbers."""
    columns = (cells for cells in zip(*rows, strict=True) if any(cell != "" for cell in cells))
    spelled = ([_spelled(cell, decimal) for cell in row] for row in zip(*columns, strict=True))
    csv.writer(text := io.StringIO()).writerows(row if any(row) else () for row in spelled)
    return text.getvalue().encode()


def _spelled(cell: Any, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    is_whole = cell.is_integer() and abs(cell) < 2**63  # a sheet holds even an id as a float
    return str(int(cell)) if is_whole else str(cell).replace(".", decimal)
