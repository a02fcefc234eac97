"""A text file in parts that end between rows, and a part's cells."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.blocks import TextBlock, TextFile
from kmeans.reading.tables.numerals import is_number
from kmeans.reading.tables.text_layout import Layout, TextRow, find_layout, long_cells, split_rows
from kmeans.wording import counted, mention

HEAD_LINES, HEAD_CHARACTERS = 200, 2**16


@dataclass(frozen=True)
class TextPart(TextBlock):
    """Consecutive rows of a text file, which a worker can read by themselves."""

    layout: Layout
    n_rows: int = 0  # known once the parts have been scanned, like `first_row`
    first_row: int = 0
    skip: int = 0  # rows of the block that lie above this part

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        """Its `n_rows` rows, which may leave out a last row of totals."""
        table = self.cells(columns)[self.skip :]
        if len(table) < self.n_rows:
            raise ValueError(f"{self.file.name} has changed since it was opened. Read it again.")
        return table[: self.n_rows].columns

    @long_cells()
    def locate(self, row: int) -> str:
        line = next(itertools.islice(self._rows(self._text()), self.skip + row, None)).first_line
        return f"row {self.first_row + row} (line {line}) of {self.file.name}"

    def cells(self, columns: Sequence[str]) -> pa.Table:
        """The cells of `columns` as text, just as they are written."""
        text, layout = self._text(), self.layout
        # pyarrow is the faster, but knows nothing of padding, and lets an open quote swallow rows.
        is_plain = text.count('"') % 2 == 0 and self._is_quoted(text)
        if layout.padded or not is_plain or len(layout.names) == 1 or not text.strip():
            return self._split(text, columns)
        data = text.encode()
        del text
        with suppress(pa.ArrowInvalid):
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=layout.names, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "skip" if row.text.isspace() else "error",
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    include_columns=list(columns),
                    check_utf8=False,
                ),
            )
        return self._split(data.decode(), columns)  # which reads a ragged row, or names its line

    def _text(self) -> str:
        text = self.text()
        if not self.is_last:
            return text
        # Spreadsheets leave rows of bare delimiters below a table.
        end = len(text.rstrip(self.layout.delimiter + " \t\r\n"))
        line_end = re.compile("[\r\n]|$").search(text, end)
        return text[: line_end.end()] if end and line_end else ""

    def _is_quoted(self, text: str) -> bool:
        """Whether quotes enclose cells. They do not if they would join lines that are all rows."""
        mark, width = self.layout.delimiter, len(self.layout.names)
        lines = text.split("\n") if '"' in text else []
        odd = [line for line in lines if line.count('"') % 2]
        if width == 1 or len(odd) < 2 or not any(f'{mark}"' in mark + line for line in odd):
            return True
        rows = split_rows(lines, mark, self.layout.padded, quotechar=None)
        with long_cells():
            return any(len(cells) != width or not any(map(is_number, cells)) for *_, cells in rows)

    def _rows(self, text: str) -> Iterator[TextRow]:
        layout, lines, last_line = self.layout, io.StringIO(text, newline=""), self.lines_above
        quotes = {"strict": text.count('"') % 2} if self._is_quoted(text) else {"quotechar": None}
        try:
            for row in split_rows(lines, layout.delimiter, layout.padded, last_line, **quotes):
                last_line = row.last_line
                yield row
        except csv.Error as error:
            raise ValueError(
                f"A quote on or below line {last_line + 1} of {self.file.name} is not closed "
                f"where its cell ends ({error}). Correct it, or copy a truncated file again."
            ) from error

    @long_cells()
    def _split(self, text: str, columns: Sequence[str]) -> pa.Table:
        names = self.layout.names
        positions = {name: index for index, name in enumerate(names)}
        schema = pa.schema(dict.fromkeys(columns, pa.string()))
        rows, batches = map(self._checked, self._rows(text)), []
        while batch := list(itertools.islice(rows, max(100, 2**18 // len(names)))):
            cells = list(zip(*batch, strict=True))
            batches.append(pa.record_batch([cells[positions[name]] for name in columns], schema))
        return pa.Table.from_batches(batches, schema)

    def _checked(self, row: TextRow) -> list[str]:
        mark, width = self.layout.delimiter, len(self.layout.names)
        if len(cells := row.without_doubled_tabs(mark, width).cells) != width:
            aligned = mention("If tabs only align the cells, pass {delimiter=' '}. ")
            raise ValueError(
                f"Line {row.first_line} of {self.file.name} has {counted(len(cells), 'cell')}, "
                f"but the table has {width} columns when split at {mark!r}. "
                + (aligned if mark == "\t" else "")
                + "Correct or delete that ragged or truncated row, or "
                + mention("pass {delimiter} or {skip_rows}.")
            )
        return cells


def cut(file: InputFile, options: ReadOptions) -> list[TextPart]:
    """Find the layout of `file`, and cut its rows into parts. This decodes but does not split."""
    source = TextFile(file, options.encoding, has_quotes=True)
    with source.open(options.skip_rows or 0) as stream:
        head = _head(stream)
    layout = find_layout(head, file.name, options)
    return [TextPart(**vars(block), layout=layout) for block in source.cut(layout.lines_above)]


def _head(stream: TextIO) -> list[str]:
    """Enough lines to tell the layout by, however many comments and blank lines come first."""
    lines: list[str] = []
    n_lines = n_characters = n_quotes = 0
    while len(lines) < 50 * HEAD_LINES and (line := stream.readline()):
        lines.append(line)
        goes_on = n_quotes % 2 and line.startswith(" ")  # as NumPy wraps an array in a cell
        n_quotes, n_characters = n_quotes + line.count('"'), n_characters + len(line)
        n_lines += not (line.startswith("#") or line.isspace() or goes_on)
        if n_lines >= HEAD_LINES or (n_lines >= 20 and n_characters >= HEAD_CHARACTERS):
            break
    return lines
