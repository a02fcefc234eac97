"""A text file in parts that end between rows, and a part's cells."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.numerals import is_number
from kmeans.reading.tables.text_layout import Layout, TextRow, csv, find_layout, split_rows
from kmeans.wording import counted, mention

HEAD_LINES, HEAD_CHARACTERS = 200, 2**16
LONGEST_QUOTE = 2**24  # characters; a quote that stays open for longer is just a character


@dataclass(frozen=True)
class TextPart:
    """Consecutive rows of a text file, which a worker can read by themselves."""

    file: InputFile
    encoding: str
    layout: Layout
    position: int  # from `tell`
    skip_lines: int  # at `position`
    n_characters: int
    lines_above: int
    is_last: bool
    n_rows: int = 0  # known once the parts have been scanned, like `first_row`
    first_row: int = 0

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        table = self.cells(columns)
        if len(table) != self.n_rows:
            raise ValueError(f"{self.file.name} has changed since it was opened. Read it again.")
        return table.columns

    def locate(self, row: int) -> str:
        line = next(itertools.islice(self._rows(self._text()), row, None)).first_line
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
        try:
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
        except pa.ArrowInvalid:
            self._split(data.decode(), ())  # to name the line
            raise

    def _text(self) -> str:
        with _open(self.file, self.encoding, self.skip_lines, self.position) as stream:
            text = stream.read(self.n_characters)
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
        if len(row.cells) != (width := len(self.layout.names)):
            raise ValueError(
                f"Line {row.first_line} of {self.file.name} has {counted(len(row.cells), 'cell')}, "
                f"but the table has {width} columns when split at {self.layout.delimiter!r}. "
                "Correct or delete that ragged or truncated row, or "
                + mention("pass {delimiter} or {skip_rows}.")
            )
        return row.cells


def cut(file: InputFile, options: ReadOptions) -> list[TextPart]:
    """Find the layout of `file`, and cut its rows into parts. This decodes but does not split."""
    encoding = options.encoding or "utf-8-sig"
    with _open(file, encoding, options.skip_rows or 0) as stream:
        head = _head(stream)
    if any("\0\0\0" in line or line.count("\0") > len(line) / 3 for line in head):
        raise ValueError(
            f"{file.name} is full of NUL bytes. If it is text, name its encoding, as in "
            + mention("{encoding='utf-16-le'}; if not, its {format}.")
        )
    layout = find_layout(head, file.name, options)
    size = file.text_part_size
    parts, position, lines_above = [], 0, layout.lines_above
    with _open(file, encoding, skip_lines := lines_above) as stream:
        while True:
            text = _whole_rows(stream, size)
            is_last = len(text) < size
            where = position, skip_lines, len(text), lines_above
            parts.append(TextPart(file, encoding, layout, *where, is_last))
            if is_last:
                return parts
            position, skip_lines = stream.tell(), 0
            lines_above += text.count("\n") or text.count("\r")


@contextmanager
def _open(file: InputFile, encoding: str, skip_lines: int, position: int = 0) -> Iterator[TextIO]:
    """The text from `skip_lines` lines below `position`."""
    with readable(file.name), file.open("rt", encoding=encoding, newline="") as stream:
        if position:
            stream.seek(position)
        while skip_lines and stream.readline():
            skip_lines -= 1
        yield stream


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


def _whole_rows(stream: TextIO, size: int) -> str:
    """At least `size` characters, up to a line's end that is not within quotes."""
    pieces = [stream.read(size), stream.readline()]
    n_quotes, n_beyond = sum(piece.count('"') for piece in pieces), 0
    while n_quotes % 2 and n_beyond < LONGEST_QUOTE and (line := stream.readline()):
        pieces.append(line)
        n_quotes, n_beyond = n_quotes + line.count('"'), n_beyond + len(line)
    return "".join(pieces)
