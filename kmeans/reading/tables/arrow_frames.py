"""Polars frames and Arrow tables as points. Narwhals gives their results the caller's kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.system
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.reading import chunks
from kmeans.reading.conversion import is_a
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Extras, Points, by_number, free_names, result_columns
from kmeans.reading.tables.columns import SAMPLE_ROWS, Found, refuse_repeats
from kmeans.reading.tables.frames import ObjectTable, cells_of
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.selection import Selection

_SLAB_ROWS = 2**16  # so that a slab outweighs the calls for each of its columns
_SLAB_BYTES = 2**24  # and that the slabs in hand are no second copy


def open_table(given: Any) -> ArrowFrameTable | None:
    """`given` as a table, if it is a frame or a column that Polars, Arrow or Narwhals knows."""
    if is_a(given, "polars", "LazyFrame"):
        given = given.collect()
    if is_a(given, "polars", "Series"):
        return ArrowFrameTable(given.to_frame(given.name or "0"), bool(given.name))
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return ArrowFrameTable(pa.table({"0": given}), has_header=False)
    if isinstance(given, pa.Table) or is_a(given, "polars", "DataFrame"):
        return ArrowFrameTable(given)
    if nw.dependencies.is_into_dataframe(given):  # such as cuDF's and Modin's
        return ArrowFrameTable(nw.from_native(given, eager_only=True).to_arrow())
    # An array may offer the stream too, but as a table with a row for each of its cells.
    is_table = hasattr(given, "__arrow_c_stream__") and not hasattr(given, "dtype")
    return ArrowFrameTable(pa.table(given)) if is_table else None


class ArrowFrameTable(ObjectTable):
    def __init__(self, native: Any, has_header: bool = True) -> None:
        name = "the Arrow table" if isinstance(native, pa.Table) else "the Polars frame"
        saved: list[Any] = []
        if isinstance(native, pa.Table):
            saved = (native.schema.pandas_metadata or {}).get("index_columns", [])
            refuse_repeats(native.column_names, name)
        self.data: Any = nw.from_native(native, eager_only=True)
        super().__init__(name, self.data.columns, [it for it in saved if isinstance(it, str)])
        self.has_header, self._dtypes = has_header, self.data.schema
        self._samples: dict[str, pa.Array] = {}

    def type_of(self, column: str) -> pa.DataType:
        return self.sample(column).type

    def sample(self, column: str) -> pa.Array:
        if column not in self._samples:
            cells = self.data[column]
            if (head := cells.head(SAMPLE_ROWS)).null_count() == len(head) < len(cells):
                head = cells.drop_nulls().head(SAMPLE_ROWS)
            self._samples[column] = self._cells(head)
        return self._samples[column]

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        return [self._cells(self.data[name].tail(1)) for name in columns if len(self.data)]

    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        return [look([self._cells(self.data[name]) for name in columns])]

    def rows(self, matrix: Matrix) -> np.ndarray:
        """The rows, copied once at most. Lists of numbers already lie row by row."""
        table = pa.table({name: self._cells(self.data[name]) for name in matrix.names})
        if matrix.list_width:
            return matrix.build(table.columns, by_number)
        n, masks = len(table), []
        rows = np.empty((n, matrix.width), matrix.dtype)

        def fill(part: slice) -> None:
            columns = table[part].columns
            rows[part] = slab = matrix.stacked(columns, lambda row: by_number(part.start + row))
            if np.ma.is_masked(slab):
                masks.append((part, np.ma.getmask(slab)))

        most = max(1024, min(_SLAB_ROWS, _SLAB_BYTES // (matrix.width * rows.itemsize)))
        with ThreadPoolExecutor(min(dask.system.CPU_COUNT, 4)) as pool:
            list(pool.map(fill, chunks.slices(chunks.even_sizes(n, most))))
        if not masks:
            return rows
        holes = np.zeros(rows.shape, bool)
        for part, mask in masks:
            holes[part] = mask
        return chunks.masked(rows, holes)

    def points(self, options: ReadOptions) -> Points:
        return ArrowFramePoints(self, options, self.select(options))

    def _cells(self, column: Any) -> pa.Array:
        dtype = self._dtypes[column.name]
        if dtype == nw.Object:
            return cells_of(pd.Series(column.to_list(), dtype=object, name=column.name))
        if dtype in (nw.Int128, nw.UInt128):  # Arrow has neither
            column = column.cast(nw.Float64)
        cells = column.to_native()
        if not isinstance(cells, pa.ChunkedArray):
            # `to_arrow` would join the chunks, but has the types of text that all of Arrow takes.
            is_plain = dtype.is_integer() or dtype.is_float()
            return pa.chunked_array(cells) if is_plain else cells.to_arrow()
        return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


class ArrowFramePoints(Points):
    def __init__(self, source: ArrowFrameTable, options: ReadOptions, selection: Selection) -> None:
        rows, schema = source.rows(selection.features), source.schema_of(selection)
        super().__init__(source, options, rows, schema, selection.summary)
        self.weights = source.rows(selection.weight)[:, 0] if selection.weight else None
        self._backend = source.data.implementation
        self._kept = {name: source.data[name].to_native() for name in selection.kept}

    def labels_like(self, labels: DeviceArray) -> Any:
        return nw.new_series("cluster", to_host(labels), backend=self._backend).to_native()

    def distances_like(self, distances: DeviceArray) -> Any:
        return self._frame({str(index): it for index, it in enumerate(to_host(distances).T)})

    def table(self, labels: DeviceArray, distances: DeviceArray, extras: Extras = None) -> Any:
        results = result_columns(labels, distances, extras)
        return self._lines(np.arange(len(labels)), self._kept, results)

    def table_at(self, rows: np.ndarray, results: Mapping[str, np.ndarray]) -> Any:
        columns = {name: nw.from_native(it, series_only=True) for name, it in self._kept.items()}
        kept = {name: cells[rows].to_native() for name, cells in columns.items()}
        return self._lines(rows, kept, results)

    def parts_at(self, rows: np.ndarray, results: Mapping[str, np.ndarray]) -> list[Any]:
        table = nw.from_native(self.table_at(rows, results), eager_only=True).to_arrow()
        kept = table.drop_columns(["row", *results]).to_pandas(types_mapper=pd.ArrowDtype)
        return [pd.DataFrame({"row": rows, **kept, **results})]

    def _lines(self, rows: np.ndarray, kept: dict[str, Any], results: Mapping[str, Any]) -> Any:
        renamed = free_names(kept, results)
        kept = {renamed.get(name, name): cells for name, cells in kept.items()}
        return self._frame({"row": rows, **kept, **results})

    def _frame(self, columns: dict[str, Any]) -> Any:
        return nw.from_dict(columns, backend=self._backend).to_native()
