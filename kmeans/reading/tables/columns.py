"""A table's columns: what each holds, and how its cells are to be read."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import TypeVar

import pyarrow as pa

from kmeans.reading.options import listing
from kmeans.reading.points import Source
from kmeans.reading.tables import dates, kinds
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.levels import BLANK, FEW_LEVELS, MOST_LEVELS, levels_in
from kmeans.reading.tables.matrix import is_text
from kmeans.reading.tables.numerals import (
    MISSING,
    Census,
    Notation,
    Spelling,
    stray_cell,
    usual_mark,
)
from kmeans.reading.tables.vectors.column import VectorColumn
from kmeans.wording import mention

Found = TypeVar("Found")

SAMPLE_ROWS = 1000
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas calls a column with no name
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
QUANTITIES = (Kind.NUMBERS, Kind.FLAGS)


class Columns(Source, ABC):
    """Named columns, in a frame or in files."""

    has_header = True
    always_kept: Sequence[str] = ()  # what names a row in this format, such as a vector's word
    missing = MISSING  # the cells of text that are
    missing_levels = BLANK  # those of them that are in a category too
    remark = ""  # on its rows, for the summary

    def __init__(self, name: str, names: Sequence[str], indexes: Sequence[str] = ()) -> None:
        self.name, self.names = name, names
        unnamed = itertools.takewhile(_UNNAMED.fullmatch, names)
        saved = [*indexes, *unnamed, *filter(_SAVED_INDEX.fullmatch, names)]
        self.aside = dict.fromkeys(saved, "a saved index")  # features only if named, and why
        self._vector_columns: dict[str, VectorColumn | None] = {}
        self._meanings: dict[str, Kind] = {}
        self._censuses: dict[str, Census] = {}
        refuse_repeats(names, name)

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def sample(self, column: str) -> pa.Array:
        """Up to `SAMPLE_ROWS` of the first cells."""

    @abstractmethod
    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        """One pass: what `look` finds in each part's cells of these `columns`."""

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        """Its cell in each of these `columns`, then any label. Nothing, if it holds no totals."""
        return []

    def census(self, column: str) -> Census:
        """What all the cells of a column of text hold."""
        self._take_census([column])
        return self._censuses[column]

    def _take_census(self, columns: Sequence[str]) -> None:
        """One pass for all these `columns`."""
        if new := [name for name in columns if name not in self._censuses]:
            for name, *found in zip(new, *self.each_part(_censuses_of, new), strict=True):
                self._censuses[name] = sum(found, Census())

    def _first_census(self, column: str) -> Census:
        return Census.of(self.sample(column).cast(pa.large_string()), self.missing)

    def kind_of(self, column: str) -> Kind:
        """What its type says."""
        return kinds.kind_of_type(self.type_of(column))

    def meaning_of(self, column: str) -> Kind:
        """What its name and its cells say too. Numbers may be ids, and text may be numbers."""
        if column not in self._meanings:
            self._meanings[column] = self._find_meaning(column)
        return self._meanings[column]

    def _find_meaning(self, column: str) -> Kind:
        kind = self.kind_of(column)
        if kind is Kind.TEXT:
            return self._meaning_of_text(column)
        if kind is Kind.NUMBERS and kinds.may_be_no_quantity(column, self.type_of(column)):
            return kinds.kind_of_numbers(column, self.sample(column))
        return kind

    def _meaning_of_text(self, column: str) -> Kind:
        """Only where the first cells would make it a feature are all of them counted."""
        seeming = self._seeming(column)
        if seeming in QUANTITIES:
            census = self.census(column)
            if census.are_flags if seeming is Kind.FLAGS else census.is_numeric:
                return seeming
        elif seeming is not Kind.TEXT:
            return seeming
        return kinds.kind_of_text(column, self.sample(column))

    def _seeming(self, column: str) -> Kind:
        """What the first cells of a column of text suggest."""
        first = self._first_census(column)
        if first.are_flags:
            return Kind.FLAGS
        if first.n_words > first.n_numbers or self._vectors(column):
            return Kind.TEXT
        return (
            kinds.kind_of_numbers(column, self.sample(column)) if first.n_numbers else Kind.NUMBERS
        )

    def _vectors(self, column: str) -> VectorColumn | None:
        if column not in self._vector_columns:
            self._vector_columns[column] = self._find_vectors(column)
        return self._vector_columns[column]

    def _find_vectors(self, column: str) -> VectorColumn | None:
        kind = self.kind_of(column)
        if column in self.aside or kind not in (Kind.LISTS, Kind.TEXT, Kind.OTHER):
            return None
        cells = self.sample(column)
        if kind is Kind.TEXT and not self._first_census(column).first:
            cells = pa.array([it.text for it in self.census(column).first.values()], pa.string())
        vectors = VectorColumn(column, self.name, self.type_of(column), cells)
        return vectors if vectors.claim else None

    def _are_words(self, column: str) -> bool:
        """Whether a column that is named as a feature can only be a category."""
        if self.meaning_of(column) in QUANTITIES:
            return False
        if self.kind_of(column) is Kind.TEXT:
            return not self._first_census(column).is_numeric
        return self.kind_of(column) is Kind.CATEGORIES

    def _has_few_levels(self, column: str) -> bool:
        """Whether it is text or a category whose first cells repeat."""
        if self.meaning_of(column) not in (Kind.TEXT, Kind.CATEGORIES):
            return False
        cells = self.sample(column)
        return (
            1 < len(levels_in(self.missing_levels, [cells])[0]) <= min(FEW_LEVELS, len(cells) / 2)
        )

    def _levels(self, columns: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Each column's, in order. Where its first cells have too many, no pass is made."""
        for column in columns:
            if self.kind_of(column) in (Kind.LISTS, Kind.OTHER):
                raise TypeError(f"Column {column!r} of {self.name} cannot be a category.")
            self._refuse_many_levels(
                column, levels_in(self.missing_levels, [self.sample(column)])[0]
            )
        by_part = (
            self.each_part(partial(levels_in, self.missing_levels), columns) if columns else []
        )
        levels = {}
        for column, *found in zip(columns, *by_part, strict=True):
            levels[column] = tuple(sorted(set().union(*found)))
            self._refuse_many_levels(column, levels[column])
        return levels

    def _refuse_many_levels(self, column: str, levels: Sized) -> None:
        if len(levels) > MOST_LEVELS:
            raise ValueError(
                f"Column {column!r} of {self.name} has more than {MOST_LEVELS} levels, which is too"
                + mention(" many for a category. Merge the rare ones, or {exclude} it.")
            )

    def _date_format(self, column: str) -> str:
        cells = self.sample(column)
        formats = dates.formats_of(kinds.texts(cells)) if is_text(cells.type) else []
        if len(formats) > 1:
            raise ValueError(
                f"The first dates in column {column!r} of {self.name} do not show whether the day "
                "or the month comes first. Write them as in 2021-03-04."
            )
        return formats[0] if formats else dates.ISO

    def _refuse_spoilt_numbers(self, column: str) -> None:
        """Raise for numerals that cannot all be read alike, rather than leave them out."""
        census = self.census(column)
        if cell := census.first.get(Spelling.WORD):
            raise stray_cell(cell.text, self.locate(cell.row), column)
        if len(census.units) > 1:
            raise ValueError(
                f"Column {column!r} of {self.name} mixes {listing(sorted(census.units))}. "
                + mention("Convert it to one unit, or leave it out with {exclude=}.", column)
            )

    def _refuse_all_but_numbers(self, column: str) -> None:
        if self.kind_of(column) not in (*QUANTITIES, Kind.TEXT, Kind.EMPTY):
            raise TypeError(
                f"Column {column!r} of {self.name} does not hold a number in each row. "
                "Choose columns of numbers, or as the features one column of lists alone."
            )

    def _notation(self, columns: Sequence[str], usual_decimal: str) -> Notation:
        """How `columns` write their numbers, if they are text."""
        texts = [name for name in columns if self.kind_of(name) is Kind.TEXT]
        mark = usual_mark(map(self._first_census, texts), map(self.sample, texts))
        return Notation(mark or usual_decimal)

    def _reading_remedy(self) -> str:
        """How the advice ends when no column holds numbers."""
        return "."


def _censuses_of(columns: Sequence[pa.Array]) -> list[Census]:
    return [Census.of(cells.cast(pa.large_string())) for cells in columns]


def refuse_repeats(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source} has more than one column named {listing(repeated)}. Rename them."
        )
