"""Plain arrays as points."""

from __future__ import annotations

from typing import Any

import dask.array as da

from kmeans.reading.arrays.markers import Markers, RowDecoder
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, Source
from kmeans.reading.validation import checked_rows
from kmeans.schema import Schema


class Array(Source):
    """A 2-D array, in memory or lazy."""

    name = "an array"

    def __init__(self, given: Any, markers: Markers | None = None) -> None:
        self.rows, self._markers = checked_rows(given), markers or Markers()

    def points(self, options: ReadOptions) -> Points:
        options.allow_only(["nodata"], self.name)
        rows, d = self.rows, int(self.rows.shape[1])
        if isinstance(rows, da.Array) and rows.numblocks[1] > 1:
            rows = rows.rechunk({1: -1})
        decoder = RowDecoder.of(options, [self._markers])
        summary = f"Using all {d:,} columns of {self.name}.{decoder.summary}"
        return Points(self, options, decoder(rows), decoder.recorded_in(Schema(d)), summary)
