"""How far a workbook's filled cells reach, found before calamine allocates all that lie between."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import iterparse

# A cell that closes itself has only a style.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)([0-9]+)[^>]*(?<!/)>""")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def extents(workbook: bytes) -> Iterator[tuple[int, int]]:
    """The rows and the columns of each sheet, if the workbook is an archive of XML."""
    if workbook.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
            for member in archive.namelist():
                if member == "content.xml":
                    yield from _of_ods(archive.open(member))
                elif "worksheets/" in member:
                    yield _of_xlsx(archive.read(member))


def _of_xlsx(sheet: bytes) -> tuple[int, int]:
    n_rows, columns = 0, set()
    for cell in _FILLED_CELL.finditer(sheet):
        n_rows = max(n_rows, int(cell[2]))
        columns.add(cell[1])
    last = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    return n_rows, sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(last[::-1]))


def _of_ods(content: IO[bytes]) -> Iterator[tuple[int, int]]:
    row = n_rows = n_columns = 0
    for _, element in iterparse(content):
        if element.tag == _ODS + "table-row":
            row += int(element.get(_ODS + "number-rows-repeated", 1))
            column = 0
            for cell in element:
                column += int(cell.get(_ODS + "number-columns-repeated", 1))
                if any(name.endswith("value-type") for name in cell.attrib):
                    n_rows, n_columns = row, max(n_columns, column)
            element.clear()
        elif element.tag == _ODS + "table":
            yield n_rows, n_columns
            row = n_rows = n_columns = 0
