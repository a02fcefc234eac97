"""Plain arrays as points."""

from __future__ import annotations

from typing import Any

import dask.array as da

from kmeans.reading.arrays import nodata
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, Source
from kmeans.reading.schema import Schema
from kmeans.reading.validation import checked_rows


class Array(Source):
    """A 2-D array, in memory or lazy."""

    name = "an array"
    variable: str | None = None
    fill: float | None = None

    def __init__(self, given: Any) -> None:
        self.rows = checked_rows(given)

    def points(self, options: ReadOptions) -> Points:
        options.allow_only(["nodata"], self.name)
        rows, d = self.rows, int(self.rows.shape[1])
        if isinstance(rows, da.Array) and rows.numblocks[1] > 1:
            rows = rows.rechunk({1: -1})
        value, overrides = nodata.choose(options, self.fill)
        schema = Schema(d, variable=self.variable, nodata=value, overrides_fill=overrides)
        within = "" if self.variable is None else f"{self.variable!r} in "
        summary = f"Using all {d:,} columns of {within}{self.name}.{nodata.describe(value)}"
        return Points(self, options, nodata.blank_out(rows, value), schema, summary)
