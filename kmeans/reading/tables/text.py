"""CSV and text files as one table.

Opening them costs a pass, on the workers: it counts the rows, and judges each column by all its
cells rather than by the first few.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from kmeans.engine.arrays import first_rows
from kmeans.reading import chunks
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions, listing
from kmeans.reading.points import part_of
from kmeans.reading.tables import totals
from kmeans.reading.tables.columns import SAMPLE_ROWS, refuse_repeats
from kmeans.reading.tables.file_tables import MOST_CHUNKS_A_PART, FileTable
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.numerals import (
    MISSING,
    Census,
    Notation,
    Spelling,
    stray_cell,
    usual_mark,
)
from kmeans.reading.tables.selection import Selection
from kmeans.reading.tables.text_parts import TextPart, cut
from kmeans.reading.tables.vectors.recognition import BITS
from kmeans.wording import mention

_END_ROWS = 5


@dataclass(frozen=True)
class _TextScan:
    """What a look at every cell of a part found."""

    n_rows: int
    censuses: dict[str, Census]
    sample: pa.Table  # the first rows, as many as were asked for
    ends: dict[int, dict[str, str]]  # its first and last few rows, by their numbers


class TextTable(FileTable):
    def __init__(self, found: Sequence[InputFile], name: str, options: ReadOptions) -> None:
        self._decimal, self.missing = options.decimal, MISSING | set(options.na_values or ())
        self.missing_levels = self.missing
        by_file = chunks.on_workers("open", (partial(cut, file, options) for file in found))
        first = by_file[0][0]
        self._layout, self.has_header = first.layout, first.layout.has_header
        super().__init__(name, first.layout.names)
        for parts in by_file[1:]:
            _check_shard(parts[0], first)

        parts = [part for parts in by_file for part in parts]
        scan_of = {
            id(part): partial(_scan, part, self.missing, SAMPLE_ROWS * (part is first))
            for part in parts
        }
        found_scans = iter(chunks.on_workers("check", scan_of.values()))
        self._parts, scans = [], []
        for parts in by_file:
            own = [next(found_scans) for _ in parts]
            if _ends_in_totals(own, self.missing):
                self.remark = " A last row of totals is left out."
                (own[-1],) = chunks.on_workers("check", [partial(scan_of[id(parts[-1])], -1)])
            _refuse_other_totals(parts, own, self.missing)
            sizes = [scan.n_rows for scan in own]
            for part, n_rows, first_row in zip(parts, sizes, first_rows(sizes), strict=True):
                if n_rows:
                    self._parts.append(replace(part, n_rows=n_rows, first_row=first_row))
            scans += own
        if not self._parts:
            raise ValueError(f"{name} has no rows below its header. Give a file with the points.")
        self._sample = scans[0].sample
        self._censuses = {
            column: sum((scan.censuses[column] for scan in scans), Census())
            for column in self.names
        }

    def type_of(self, column: str) -> pa.DataType:
        return pa.string()

    def kind_of(self, column: str) -> Kind:
        census = self._censuses[column]
        if census.first and all(re.match(BITS, cell.text) for cell in census.first.values()):
            return Kind.TEXT
        if census.are_flags:
            return Kind.FLAGS
        return Kind.NUMBERS if census.is_numeric else Kind.TEXT if census.first else Kind.EMPTY

    def sample(self, column: str) -> pa.Array:
        return self._sample[column]

    def locate(self, row: int) -> str:
        index, row = part_of(row, [part.n_rows for part in self._parts])
        return self._parts[index].locate(row)

    def parts(self, row_bytes: int) -> Sequence[TextPart]:
        most = MOST_CHUNKS_A_PART * chunks.rows_per_chunk(row_bytes)  # a category's rows are wide
        return [
            replace(part, skip=start, n_rows=size, first_row=part.first_row + start)
            for part in self._parts
            for sizes in [chunks.even_sizes(part.n_rows, most)]
            for start, size in zip(first_rows(sizes), sizes, strict=True)
        ]

    def kept_type(self, column: str, selection: Selection) -> pa.DataType:
        """The type of a kept column: text, unless a number is sure to mean the same."""
        census = self._censuses[column]
        if census.plain_integers and census.n_numbers:
            return pa.int64()
        features = selection.features
        is_feature = column in features.names and not features.list_width
        is_number = column not in {*features.categories, *features.dates} and census.is_numeric
        return pa.float64() if is_feature and is_number and not census.units else pa.string()

    def _notation(self, columns: Sequence[str], usual_decimal: str) -> Notation:
        columns = [column for column in columns if not self._censuses[column].are_flags]
        for column in columns:
            self._refuse_spoilt_numbers(column)
        decimal = self._decimal or self._decimal_mark(columns)
        for column in columns:
            other = Spelling.COMMA if decimal == "." else Spelling.POINT
            if cell := self._censuses[column].first.get(other):
                raise stray_cell(cell.text, self.locate(cell.row), column)
        return Notation(decimal, self.missing)

    def _decimal_mark(self, columns: Sequence[str]) -> str:
        if mark := usual_mark(map(self.census, columns), map(self.sample, columns)):
            return mark
        for column in columns:
            first = self._censuses[column].first
            cell = first.get(Spelling.COMMA_OR_THOUSANDS)
            # Semicolons come from the locales where 1.234 beside 987 is a thousand and more.
            if self._layout.delimiter == ";" and Spelling.UNMARKED in first:
                cell = cell or first.get(Spelling.POINT_OR_THOUSANDS)
            if cell and not self._censuses[column].units & {"$", "£"}:  # those have a decimal point
                raise ValueError(
                    f"{cell.text!r} at {self.locate(cell.row)}, column {column!r}, may have a "
                    "decimal mark or a thousands separator, and no other cell tells. Name the "
                    + mention("decimal mark with {decimal=','} or {decimal='.'}.")
                )
        return "."

    def _reading_remedy(self) -> str:
        mark = self._layout.delimiter
        return mention(", or if its cells are not split at {!r}, pass {delimiter}.", mark)


def _check_shard(part: TextPart, first: TextPart) -> None:
    names, expected = part.layout.names, first.layout.names
    refuse_repeats(names, part.file.name)
    if set(names) != set(expected):
        raise ValueError(
            f"{part.file.name} has the {len(names)} columns {listing(names)}, but {first.file.name}"
            f" has the {len(expected)} columns {listing(expected)}. Give shards with one header."
        )


def _scan(
    part: TextPart, missing: frozenset[str], n_sampled: int, stop: int | None = None
) -> _TextScan:
    table = part.cells(part.layout.names)[:stop]
    censuses = {name: Census.of(table[name], missing) for name in table.column_names}
    # `take` copies, where a slice would keep the whole part alive.
    sample = table.take(pa.array(range(min(n_sampled, len(table))), pa.int64()))
    every = range(len(table))
    numbers = sorted({*every[:1], *every[-_END_ROWS:]})
    rows = table.take(pa.array(numbers, pa.int64())).to_pylist()
    return _TextScan(len(table), censuses, sample, dict(zip(numbers, rows, strict=True)))


def _ends_in_totals(scans: Sequence[_TextScan], missing: frozenset[str]) -> bool:
    """Whether the file of these `scans` does."""
    cells = scans[-1].ends.get(scans[-1].n_rows - 1, {})
    last, sums = _numbers_and_sums(cells, scans, missing)
    n_above = sum(scan.n_rows for scan in scans) - 1
    return totals.are_totals(last, sums - last, n_above, list(cells.values()))


def _refuse_other_totals(
    parts: Sequence[TextPart], scans: Sequence[_TextScan], missing: frozenset[str]
) -> None:
    """Raise for a row of totals at the top of a file, or above its last lines."""
    n_rows = sum(scan.n_rows for scan in scans)
    for index in {0, len(parts) - 1}:
        for row, cells in scans[index].ends.items():
            is_labelled = any(map(totals.is_label, cells.values()))
            if is_labelled and totals.may_be_totals(
                *_numbers_and_sums(cells, scans, missing), n_rows
            ):
                first_row = n_rows - scans[index].n_rows if index else 0
                place = replace(parts[index], first_row=first_row).locate(row)
                raise ValueError(f"The totals in {place} are no point. Delete all such rows.")


def _numbers_and_sums(
    cells: dict[str, str], scans: Sequence[_TextScan], missing: frozenset[str]
) -> tuple[np.ndarray, np.ndarray]:
    """A row's numbers and the sums of their columns, with NaN for other cells."""
    numbers, sums = np.full((2, len(cells)), np.nan)
    for index, (column, cell) in enumerate(cells.items()):
        whole = sum((scan.censuses[column] for scan in scans), Census())
        if whole.is_numeric:
            notation = Notation("," if Spelling.COMMA in whole.first else ".", missing)
            with suppress(ValueError):
                numbers[index] = np.asarray(notation.parse(pa.array([cell]), column, str))[0]
            sums[index] = whole.total
    return numbers, sums
