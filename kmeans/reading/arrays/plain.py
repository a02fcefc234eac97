"""Plain arrays as points."""

from __future__ import annotations

from dataclasses import dataclass

import dask.array as da

from kmeans.kernels.arrays import DeviceArray
from kmeans.reading.arrays import nodata
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, Source, part_of
from kmeans.reading.schema import Schema


@dataclass(frozen=True, eq=False)
class Array(Source):
    """A checked 2-D array, which may be `files` of `sizes` rows, one below the other."""

    rows: DeviceArray
    name: str = "an array"
    files: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    variable: str | None = None
    fill: float | None = None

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

    def locate(self, row: int) -> str:
        if not self.files:
            return super().locate(row)
        index, row = part_of(row, self.sizes)
        return f"row {row} of {self.files[index]}"
