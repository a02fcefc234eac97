"""Dask DataFrames as points. Each partition is read, and labelled, as a pandas DataFrame is.

Dask assigns a column by position only if it was mapped from the frame's own partitions. Any other
it joins by index, which puts labels on the wrong rows wherever the index repeats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import fresh_name
from kmeans.engine.labelling import Labeller
from kmeans.engine.schedulers.recovery import compute
from kmeans.reading import chunks
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, by_number
from kmeans.reading.tables.columns import SAMPLE_ROWS, Found
from kmeans.reading.tables.frames import FramePoints, FrameTable
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.selection import Selection


class DaskFrameTable(FrameTable):
    name = "the Dask DataFrame"
    locate = staticmethod(by_number)

    def __init__(self, frame: dd.DataFrame, has_header: bool) -> None:
        # The user's own changes when a column is assigned to it.
        super().__init__(frame.copy(), has_header=has_header)

    def sample(self, column: str) -> pa.Array:
        return self._head.sample(column)

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        partitions = self.frame[self.labels(columns)].to_delayed()
        return _first_filled(part.tail(1) for part in partitions[::-1]).last_row(columns)

    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        partitions = self.frame[self.labels(columns)].to_delayed()
        return list(compute(*(dask.delayed(_looked_at)(part, look) for part in partitions)))

    def points(self, options: ReadOptions) -> Points:
        return DaskFramePoints(self, options, self.select(options))

    def _reading_remedy(self) -> str:
        return ', or if Dask made text of lists, set its "dataframe.convert-string" to False.'

    @cached_property
    def _head(self) -> FrameTable:
        return _first_filled(part.head(SAMPLE_ROWS) for part in self.frame.to_delayed())


class DaskFramePoints(Points):
    def __init__(self, source: DaskFrameTable, options: ReadOptions, selection: Selection) -> None:
        needed = source.labels(list(dict.fromkeys([*selection.numeric, *selection.kept])))
        self._whole, self._needed, self._selection = source.frame, source.frame[needed], selection
        # Dask's full optimizer merges partitions, and an array could not be assigned to the frame.
        self._partitions = self._needed.simplify().to_delayed(optimize_graph=False)
        rows = self._lazy_rows(selection.features)
        super().__init__(source, options, rows, source.schema_of(selection), selection.summary)
        self.weights = self._lazy_rows(selection.weight)[:, 0] if selection.weight else None
        self._kept = _kept_of(meta_of(self._needed), selection)

    def labels(self, labeller: Labeller) -> dd.Series:
        return self.mapped("predict", Points.labels, labeller)

    def distances(self, labeller: Labeller) -> dd.DataFrame:
        return self.mapped("transform", Points.distances, labeller)

    def nearest(self, labeller: Labeller, n: int) -> tuple[dd.DataFrame, dd.DataFrame]:
        both = self.mapped("nearest", partial(_side_by_side, n), labeller)
        distances = both[list(range(n, 2 * n))].rename(columns={n + i: i for i in range(n)})
        return both[list(range(n))], distances

    def assignments(self, labeller: Labeller, n: int = 1) -> dd.DataFrame:
        return self.mapped("assign", partial(Points.assignments, n=n), labeller)

    def lazy_columns(self, names: Sequence[str]) -> Sequence[Any]:
        labels = {str(label): label for label in self._whole.columns}
        return list(self._whole[[labels[name] for name in names]].to_delayed())

    def mapped(self, step: str, result: Callable[[Points, Any], Any], labeller: Any) -> Any:
        if step != "assign":
            return self._mapped(step, result, labeller, self._needed)
        # Dask merges the partitions of a narrowed Parquet frame, which `_row_numbers` cannot bear.
        table = self._mapped(step, result, labeller, self._whole)
        counts = (table["row"] * 0 + 1).cumsum()
        return table.assign(
            row=dd.map_partitions(_row_numbers, table, counts, meta=meta_of(counts))
        )

    def _kept_parts(self) -> list[Any]:
        keep = dask.delayed(partial(_kept_of, selection=self._selection), name=fresh_name("keep"))
        return list(map(keep, self._partitions))

    def _mapped(
        self, step: str, result: Callable[[Points, Labeller], Any], labeller: Labeller, frame: Any
    ) -> Any:
        if _is_joined_by_index(frame):
            raise ValueError(
                "Dask joins this frame with its own results by index, as it does once an array has "
                "been assigned to it. Where the index repeats, they would land on the wrong rows. "
                "Use frame = dask.dataframe.from_delayed(frame.to_delayed()) first."
            )
        recipe = _Recipe(result, replace(labeller, scheduler=None), self._selection)
        shared = dask.delayed(recipe, name=fresh_name("centroids"), traverse=False)
        meta = _applied(meta_of(frame), recipe)
        return frame.map_partitions(
            _applied, shared, meta=meta, enforce_metadata=False, token=f"kmeans-{step}"
        )

    def _lazy_rows(self, matrix: Matrix) -> da.Array:
        n = len(self._partitions)
        calls = (partial(_rows, matrix, number) for number in range(n))
        layout, meta = ([np.nan] * n, [matrix.width]), matrix.meta
        return chunks.from_calls("read", calls, layout, meta, self._partitions)


@dataclass(frozen=True)
class _Recipe:
    """How each partition becomes its part of a result. It travels to a worker once."""

    result: Callable[[Points, Labeller], Any]
    labeller: Labeller
    selection: Selection


def _applied(partition: pd.DataFrame, recipe: _Recipe, partition_info: Any = None) -> Any:
    table = FrameTable(partition, partition_info and partition_info["number"])
    points = FramePoints(table, ReadOptions(), recipe.selection)
    return recipe.result(points, replace(recipe.labeller, locate=points.locate))


def _kept_of(partition: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    return FrameTable(partition).kept(selection)


def _side_by_side(n: int, points: Points, labeller: Labeller) -> pd.DataFrame:
    return pd.concat(points.nearest(labeller, n), axis="columns", ignore_index=True)


def _is_joined_by_index(frame: dd.DataFrame) -> bool:
    """Whether Dask would shuffle `frame` to assign it even one of its own columns."""
    if frame.known_divisions or frame.npartitions == 1:
        return False
    own, constant = (frame.assign(probe=value).expr for value in (frame[frame.columns[0]], 0))
    return type(own) is not type(constant)


def _row_numbers(table: pd.DataFrame, counts: pd.Series) -> pd.Series:
    """A partition's rows' numbers, from a running count over all partitions."""
    if len(counts) != len(table):
        raise ValueError(
            "Dask merged the frame's partitions while it picked some, so their rows cannot be "
            'numbered. Pick the partitions first, or set its "optimization.tune.active" to False.'
        )
    return counts - 1


def _rows(matrix: Matrix, number: int, partition: pd.DataFrame) -> np.ndarray:
    return FrameTable(partition, number).rows(matrix)


def _looked_at(partition: pd.DataFrame, look: Callable[[Sequence[pa.Array]], Found]) -> Found:
    table = FrameTable(partition)
    return table.each_part(look, table.names)[0]


def _first_filled(frames: Iterable[Any]) -> FrameTable:
    """The first of these delayed `frames` that has rows, or else the last."""
    for lazy in frames:
        if len(frame := compute(lazy)[0]):
            break
    return FrameTable(frame)
