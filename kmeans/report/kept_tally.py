"""What each cluster holds in the kept columns: the rows of each level, and the range of dates.

The figures are exact. A column that turns out to have too many levels has no counts.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.reading import Points
from kmeans.reading.points import by_number
from kmeans.reading.tables import dates, kinds
from kmeans.reading.tables.columns import Columns
from kmeans.reading.tables.frames import cells_of
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.levels import MISSING_LEVEL
from kmeans.reading.tables.matrix import is_text
from kmeans.reading.tables.numerals import Notation
from kmeans.report.cells import cell_texts

MOST_TALLIED = 48  # columns
MOST_LEVELS = 1024
_MOST_COUNTS = 2**18  # of one column: its levels times the listed clusters


@dataclass(frozen=True)
class KeptTally:
    """One column's figures, for each listed cluster and last for all the others. Tallies add up."""

    levels: pd.DataFrame | None = None  # a line of counts for each level
    days: np.ndarray | None = None  # the first and the last; NaN where there is none

    def __add__(self, other: KeptTally) -> KeptTally:
        if self.days is not None and other.days is not None:
            first, last = np.fmin(self.days[0], other.days[0]), np.fmax(self.days[1], other.days[1])
            return KeptTally(days=np.stack([first, last]))
        if self.levels is None or other.levels is None:
            return KeptTally()
        levels = pd.concat([self.levels, other.levels]).groupby(level=0).sum()
        return KeptTally(levels if len(levels) <= _most_levels(levels.shape[1]) else None)


@dataclass(frozen=True)
class KeptColumn:
    name: str
    place: int  # among those that are kept
    kind: Kind
    is_feature: bool
    date_format: str | None = None  # if it has dates, and the first ones show how they are written
    names_vectors: bool = False  # as a file of word vectors has

    def tally(self, cells: pd.Series, ranks: np.ndarray, n_ranks: int) -> KeptTally:
        """`ranks` number the clusters of the `cells`, as the tally does."""
        if self.is_feature or self.kind in (Kind.LISTS, Kind.OTHER):
            return KeptTally()
        if self.kind is Kind.DATES:
            return KeptTally(days=self._days(cells, ranks, n_ranks))
        most = _most_levels(n_ranks)
        if cells.iloc[: 2 * most].nunique() > most:  # spares hashing a block of texts
            return KeptTally()
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        if len(distinct) > most:
            return KeptTally()
        counts = np.bincount(codes * n_ranks + ranks, minlength=len(distinct) * n_ranks)
        names = [text or MISSING_LEVEL for text in cell_texts(distinct)]
        return KeptTally(pd.DataFrame(counts.reshape(-1, n_ranks), names).groupby(level=0).sum())

    def _days(self, cells: pd.Series, ranks: np.ndarray, n_ranks: int) -> np.ndarray | None:
        if self.date_format is None:
            return None
        if getattr(cells.dtype, "tz", None):  # the day that its cell shows, not that of UTC
            cells = cells.dt.tz_localize(None)
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        given = cells_of(pd.Series(distinct))
        if self.date_format == dates.ISO and is_text(given.type):
            with suppress(pa.ArrowInvalid):  # Arrow reads fewer spellings, but far sooner
                given = given.cast(pa.timestamp("us"))
        try:
            days = dates.days(given, self.date_format, Notation("."), self.name, by_number)[codes]
        except ValueError:  # a cell is no date, which is no fault in a column that is only kept
            return None
        found = np.full((2, n_ranks), np.nan)
        np.fmin.at(found[0], ranks, days)
        np.fmax.at(found[1], ranks, days)
        return found


def kept_columns(points: Points, shows_features: bool) -> tuple[list[KeptColumn], list[str]]:
    """The kept columns that are tallied, in their order, and the names of any further ones."""
    if points._kept is None:
        return [], []
    names, features = list(map(str, points._kept.columns)), set(points.schema.table_columns)
    repeated = features if shows_features else {points.schema.list_column}
    places = [place for place, name in enumerate(names) if name not in repeated]
    are_numbers = list(map(pd.api.types.is_numeric_dtype, points._kept.dtypes))
    places.sort(key=lambda place: (names[place] in features, are_numbers[place]))

    def column(place: int) -> KeptColumn:
        name, table = names[place], points.source
        if not isinstance(table, Columns) or name not in table.names:  # the names of arrays' rows
            return KeptColumn(name, place, Kind.IDS, False)
        kind = table.meaning_of(name)
        date_format = _date_format(table.sample(name)) if kind is Kind.DATES else None
        return KeptColumn(
            name, place, kind, name in features, date_format, name in table.always_kept
        )

    further = [names[place] for place in sorted(places[MOST_TALLIED:])]
    return list(map(column, sorted(places[:MOST_TALLIED]))), further


def _date_format(first: pa.Array) -> str | None:
    if pa.types.is_time(first.type) or pa.types.is_duration(first.type):
        return None
    formats = dates.formats_of(kinds.texts(first)) if is_text(first.type) else []
    return None if len(formats) > 1 else next(iter(formats), dates.ISO)


def _most_levels(n_ranks: int) -> int:
    return min(MOST_LEVELS, _MOST_COUNTS // n_ranks)
