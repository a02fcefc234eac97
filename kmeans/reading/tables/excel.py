"""A workbook's sheet, as the CSV text that it would be saved as, whose layout is found as usual."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree.ElementTree import ParseError

from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.tables.sheet_extents import extents
from kmeans.reading.tables.text import TextTable
from kmeans.wording import mention

Rows = list[list[Any]]
FREE_CELLS, CELLS_A_BYTE = 2**20, 20  # no real table packs as tightly


@dataclass(frozen=True)
class _Sheet(InputFile):
    """A workbook unpacks only whole, so that is done once, and its text travels to the workers."""

    text: bytes = field(repr=False)

    def open(self, mode: str = "rb", **text_options: Any) -> Any:
        stream = io.BytesIO(self.text)
        return stream if mode == "rb" else io.TextIOWrapper(stream, **text_options)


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

    with readable(file.name, ParseError), file.open() as stream:
        data = stream.read()
        declared = list(extents(data))
    _refuse_vast(file, len(data), declared)
    with readable(file.name, CalamineError):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = [it.name for it in book.sheets_metadata if it.visible == SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if name == wanted] if wanted else visible
        loaded = {name: book.get_sheet_by_name(name) for name in names}
    # The binary formats show their extents only now.
    ends = [sheet.end for sheet in loaded.values() if sheet.end]
    _refuse_vast(file, len(data), [(row + 1, column + 1) for row, column in ends])
    sheets = {name: sheet.to_python(False) for name, sheet in loaded.items()}
    require_names([wanted] if wanted else [], book.sheet_names, file.name, "variable", "sheet")
    filled = [name for name, rows in sheets.items() if any(map(any, rows)) or _has_numbers(rows)]
    chosen = [name for name in filled if _has_numbers(sheets[name])] or filled
    if len(chosen) > 1:
        remedy = mention("Choose one with {variable=}.", chosen[0])
        raise ValueError(f"{file.name} has several sheets: {listing(chosen)}. " + remedy)
    return sheets[chosen[0]] if chosen else []


def _refuse_vast(file: InputFile, n_bytes: int, sizes: list[tuple[int, int]]) -> None:
    if sum(map(math.prod, sizes)) > FREE_CELLS + CELLS_A_BYTE * n_bytes:
        n_rows, n_columns = max(sizes, key=math.prod)
        raise ValueError(
            f"A sheet of {file.name} reaches to row {n_rows:,} and column {n_columns:,}, far "
            "beyond what the file holds. Delete the stray cells there, or save the table as CSV."
        )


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
