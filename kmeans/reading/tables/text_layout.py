"""Which cells of a text file are its table: the delimiter, the first row and the header.

Every rule rests on the numbers. The delimiter is the one that sets the most of them apart, and
the header is the row above them that has words where they have numbers.
"""

from __future__ import annotations

import csv
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.numerals import MISSING, is_number
from kmeans.reading.tables.vectors.recognition import is_set_apart, is_vector
from kmeans.wording import mention

SPACES = " "  # as a delimiter: any run of spaces and tabs
DELIMITERS = "\t;|,"  # on a tie, the one that is less often found within a cell
_LIMIT_LOCK = threading.RLock()


class TextRow(NamedTuple):
    first_line: int  # counting from 1
    last_line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def is_title(self) -> bool:
        """Whether it is one cell of text, but for the padding that a spreadsheet adds."""
        return not any(self.cells[1:]) and not is_number(self.cells[0])

    def without_doubled_tabs(self, delimiter: str, width: int) -> TextRow:
        """Tabs also align. If the filled cells are a whole row, the others are no cells."""
        if delimiter != "\t" or len(self.cells) <= width:
            return self
        filled = [cell for cell in self.cells if cell.strip()]
        return self._replace(cells=filled) if len(filled) == width else self


@dataclass(frozen=True)
class Layout:
    """How a text file is split into cells, and where its table begins."""

    delimiter: str
    padded: bool  # spaces follow each delimiter
    names: tuple[str, ...]
    has_header: bool
    lines_above: int  # the first row of data


@contextmanager
def long_cells() -> Iterator[None]:
    """A cell may hold a document. The limit on its length is the process's, so it is put back."""
    with _LIMIT_LOCK:
        limit = csv.field_size_limit(2**30)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def split_rows(
    lines: Iterable[str], delimiter: str, padded: bool, lines_above: int = 0, **quotes: Any
) -> Iterator[TextRow]:
    """The rows of `lines`, but for the blank lines."""
    if delimiter == SPACES:
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, **quotes)
    last_line = lines_above
    for cells in reader:
        first_line, last_line = last_line + 1, lines_above + reader.line_num
        if len(cells) > 1 or (cells and not cells[0].isspace()):
            yield TextRow(first_line, last_line, cells)


@long_cells()
def find_layout(lines: Sequence[str], name: str, options: ReadOptions) -> Layout:
    """The layout of the file `name`, from its first `lines` below those that `skip_rows` skips."""
    skipped = options.skip_rows or 0
    delimiter = options.delimiter or _delimiter(lines, options.decimal)
    rows = _filled_rows(lines, delimiter, skipped)
    if not rows:
        below = f" below line {skipped}" if skipped else ""
        raise ValueError(f"{name} is empty{below}. Give a file that holds the points.")
    # Below a header, a vector tells as much as a fraction does.
    rows = [r._replace(cells=["0.5" if is_vector(c) else c for c in r.cells]) for r in rows]
    width = _usual_width(rows)
    rows = [row.without_doubled_tabs(delimiter, width) for row in rows]
    head = _Head(rows, delimiter, name, options)
    top, has_header = head.top()
    if has_header:
        names, lines_above = head.names(top), top.last_line
    else:
        names, lines_above = tuple(map(str, range(head.width))), top.first_line - 1
    as_written = split_rows(lines[lines_above - skipped :], delimiter, padded=False)
    cells = [cell for row in itertools.islice(as_written, 10) for cell in row.cells[1:]]
    n_padded = sum(cell.startswith(" ") for cell in cells)
    padded = delimiter == SPACES or 2 * n_padded > len(cells)
    return Layout(delimiter, padded, names, has_header, lines_above)


def _filled_rows(lines: Sequence[str], delimiter: str, skipped: int = 0) -> list[TextRow]:
    rows = split_rows(lines, delimiter, True, skipped)
    stripped = (row._replace(cells=[cell.strip() for cell in row.cells]) for row in rows)
    return [row for row in stripped if any(row.cells)]


def _delimiter(lines: Sequence[str], decimal: str | None) -> str:
    def score(delimiter: str) -> tuple[int, int]:
        """The numbers, and all the cells, in the rows of the usual width."""
        rows = rows_by[delimiter]
        width = _usual_width(rows) if rows else 0
        cells = [cell for row in rows if len(row.cells) == width for cell in row.cells]
        # A whole line such as ",3" is an empty cell and a number, rather than a decimal comma.
        whole = (cell for cell in cells if width > 1 or cell == cell.strip(","))
        return sum(map(is_number, whole)), len(cells)

    rows_by = {mark: _filled_rows(lines, mark) for mark in (*DELIMITERS, SPACES) if mark != decimal}
    cells_by = {mark: [row.cells for row in rows] for mark, rows in rows_by.items()}
    if found := [m for m in cells_by if is_set_apart(cells_by[m], DELIMITERS.partition(m)[0])]:
        return max(found, key=lambda mark: _usual_width(rows_by[mark]))
    scores = {mark: score(mark) for mark in DELIMITERS if mark != decimal}
    has_numbers = any(n_numbers for n_numbers, _ in scores.values())
    best = max(scores, key=lambda mark: scores[mark][0 if has_numbers else 1])
    # Commas, which may be decimal, are as sure if the first row fits them and not the spaces.
    fits = {m for m, rows in rows_by.items() if rows and len(rows[0].cells) == _usual_width(rows)}
    if has_numbers and (best != "," or fits & {best, SPACES} == {best}):
        return best
    # Text has spaces too, so they win only if they also leave a smaller share of words.
    (numbers, cells), (spaced_numbers, spaced_cells) = scores[best], score(SPACES)
    is_better = spaced_numbers >= numbers and spaced_numbers * cells > numbers * spaced_cells
    # And only if they part numbers, rather than the words of addresses, say.
    pieces = (cell.split() for row in rows_by[best][-10:] for cell in row.cells)
    parts_numbers = any(len(spaced) > 1 and all(map(is_number, spaced)) for spaced in pieces)
    return SPACES if is_better and (parts_numbers or not numbers) else best


def _usual_width(rows: Sequence[TextRow]) -> int:
    rows = [row for row in rows if not row.is_comment] or rows
    with_numbers = {len(row.cells) for row in rows if any(map(is_number, row.cells))}
    widths = (len(row.cells) for row in rows if len(row.cells) in with_numbers or not with_numbers)
    return Counter(widths).most_common(1)[0][0]


class _Head:
    """A file's first rows, and which of their columns hold numbers."""

    def __init__(
        self, rows: list[TextRow], delimiter: str, name: str, options: ReadOptions
    ) -> None:
        self.rows, self.delimiter, self.name, self.options = rows, delimiter, name, options
        self.missing = MISSING | set(options.na_values or ())
        self.width = _usual_width(rows)
        full = [row for row in rows if len(row.cells) == self.width]
        self.body = list(itertools.dropwhile(lambda row: not any(map(is_number, row.cells)), full))
        self.numeric = []
        for index, column in enumerate(zip(*(row.cells for row in self.body), strict=True)):
            n_numbers, n_words = self._count(column)
            if n_numbers >= max(1, n_words):
                self.numeric.append(index)

    def top(self) -> tuple[TextRow, bool]:
        """The table's first row, and whether it is a header."""
        said = self.options.header
        if self.options.skip_rows is not None:
            return self.rows[0], self._is_header(self.rows[0]) if said is None else said
        if not self.numeric:
            full = next(row for row in self.rows if len(row.cells) == self.width)
            return full, said is not False
        data = next((row for row in self.body if self._is_mostly_numbers(row)), self.body[0])
        above = self.rows[: self.rows.index(data)]
        if said is not False and (header := self._header_among(above, data)):
            return header, True
        top = next((row for row in above if self._starts_table(row)), data)
        has_header = self._is_header(top) if said is None else said
        if not has_header and said is None and (index := self.rows.index(top)):
            self._refuse_misfit_header(self.rows[index - 1], top)
        return top, has_header

    def names(self, header: TextRow) -> tuple[str, ...]:
        cells = self._fitted(header)
        if cells is None:
            raise ValueError(
                f"The header on line {header.first_line} of {self.name} has {len(header.cells)} "
                f"names, but the rows have {self.width} cells when split at {self.delimiter!r}. "
                + mention("Correct it, or pass {delimiter} or {skip_rows}.")
            )
        unnamed = (f"Unnamed: {index}" for index in range(len(cells)))
        free = (f"{name}.1" if name in cells else name for name in unnamed)
        return tuple(cell or name for cell, name in zip(cells, free, strict=True))

    def _count(self, cells: Iterable[str]) -> tuple[int, int]:
        """The numbers and the words."""
        filled = [cell for cell in cells if cell not in self.missing]
        n_numbers = sum(map(is_number, filled))
        return n_numbers, len(filled) - n_numbers

    def _numeric_cells(self, cells: Sequence[str]) -> list[str]:
        return [cells[index] for index in self.numeric]

    def _is_mostly_numbers(self, row: TextRow) -> bool:
        return 2 * sum(map(is_number, self._numeric_cells(row.cells))) > len(self.numeric)

    def _starts_table(self, row: TextRow) -> bool:
        if len(row.cells) != self.width:
            return all(map(is_number, row.cells))  # a ragged row, to be reported as one
        if row.is_comment:  # unless it is a spreadsheet's #N/A or #DIV/0!
            return row.cells[0] in self.missing or row.cells[0].endswith("!")
        return not row.is_title or row.cells[0] in self.missing

    def _fitted(self, row: TextRow) -> list[str] | None:
        """`row` as a name for each column, if it can be that."""
        cells = row.cells
        if row.is_comment and cells[0] != "#":  # as numpy.savetxt writes a header
            cells = [cells[0].lstrip("# "), *cells[1:]]
        elif row.is_comment and self.delimiter == SPACES:
            cells = cells[1:]
        if len(cells) >= self.width:
            return None if any(cells[self.width :]) else cells[: self.width]
        if len(cells) < self.width - 1 or not self.body:
            return None
        if not any(data.cells[-1] for data in self.body):
            return [*cells, ""]  # the rows end in a delimiter
        labels = [data.cells[0] for data in self.body]
        are_row_names = 0 not in self.numeric or _counts_from(1, labels)  # as R writes them
        return ["", *cells] if are_row_names and len(cells) > 1 and not row.is_comment else None

    def _header_among(self, above: list[TextRow], data: TextRow) -> TextRow | None:
        """The row that has a word above every column of numbers, but for a saved index."""
        named = []
        for row in above:
            if cells := self._fitted(row):
                unnamed = len(list(itertools.takewhile(lambda cell: not cell, cells)))
                names = [cells[index] for index in self.numeric if index >= unnamed]
                if all(names) and not any(map(is_number, names)) and self._count(names)[1]:
                    named.append(row)
        headers = [row for row in named if not row.is_comment and len(row.cells) == self.width]
        if len(headers) > 1 and headers[-2].last_line + 1 == headers[-1].first_line:
            upper, lower = headers[-2:]
            raise ValueError(
                f"Lines {upper.first_line} and {lower.first_line} of {self.name} both look like a "
                f"header: {_shown(upper)} and {_shown(lower)}. If the second is, pass "
                + mention("{skip_rows=}. If it holds units, delete it; ", upper.last_line)
                + mention("if it marks missing values, pass {na_values}.")
            )
        if headers:
            return headers[-1]
        return named[-1] if named and named[-1] is above[-1] else None

    def _is_header(self, row: TextRow) -> bool:
        """Judge the table's first row by the rows below it."""
        if len(row.cells) != self.width or not self.numeric:
            return not all(map(is_number, row.cells))
        cells = self._numeric_cells(row.cells)
        n_numbers, n_words = self._count(cells)
        below = [self._numeric_cells(data.cells) for data in self.body if data is not row]
        if n_words > n_numbers or (not row.cells[0] and _counts_from(0, row.cells[1:])):
            return True
        if not below:
            return False
        columns = zip(*below, strict=True)
        are_fractions = len(cells) > 1 and not any(all(map(_is_whole, cs)) for cs in columns)
        are_positions = _counts_from(0, row.cells) or (len(cells) > 1 and _counts_from(0, cells))
        if are_positions and are_fractions and not any(_is_whole(c) for c in below[0]):
            return True  # as pandas names the columns of an array
        if n_words or are_positions or _are_labels(cells, are_fractions):
            raise ValueError(
                f"Line {row.first_line} of {self.name}, {_shown(row)}, could be the columns' names "
                + mention("or the first point. Say which with {header=True} or {header=False}.")
            )
        return False

    def _refuse_misfit_header(self, above: TextRow, top: TextRow) -> None:
        is_adjacent = above.last_line + 1 == top.first_line
        if is_adjacent and not above.is_comment and len(above.cells) != self.width:
            raise ValueError(
                f"Line {above.first_line} of {self.name}, {_shown(above)}, has {len(above.cells)} "
                f"cells, but the rows below have {self.width}. If it is a title, pass "
                + mention("{skip_rows=}. If it is the header, correct it, ", above.last_line)
                + mention("or pass {delimiter} or {decimal=','}.")
            )


def _is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _counts_from(start: int, cells: Sequence[str]) -> bool:
    return bool(cells) and all(cell == str(number) for number, cell in enumerate(cells, start))


def _are_labels(cells: Sequence[str], above_fractions: bool) -> bool:
    """Whether these are rising whole numbers that may name columns: years, or wavelengths."""
    if len(cells) < 2 or not all(map(_is_whole, cells)):
        return False
    values = [int(cell) for cell in cells]
    is_rising = all(left < right for left, right in itertools.pairwise(values))
    return is_rising and (above_fractions or 1900 <= values[0] < values[-1] <= 2100)


def _shown(row: TextRow) -> str:
    return repr(row.cells[:4]).removesuffix("]") + (", ...]" if len(row.cells) > 4 else "]")
