"""Tables in files, which workers read a part at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.engine.arrays import first_rows
from kmeans.reading import chunks
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, part_of
from kmeans.reading.tables.matrix import Matrix, is_text
from kmeans.reading.tables.selection import Selection, Table


class FilePart(Protocol):
    """Consecutive rows of one file. It is small, as it travels with a task."""

    @property
    def n_rows(self) -> int: ...

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]: ...

    def locate(self, row: int) -> str: ...


class FileTable(Table):
    @abstractmethod
    def parts(self, selection: Selection) -> Sequence[FilePart]: ...

    @abstractmethod
    def kept_type(self, column: str, selection: Selection) -> pa.DataType: ...

    def _points(self, request: ReadOptions, selection: Selection) -> Points:
        return FilePoints(self, request, selection)


class FilePoints(Points):
    def __init__(self, source: FileTable, request: ReadOptions, selection: Selection) -> None:
        self._parts = source.parts(selection)
        self._features = selection.features
        self._kept = pa.schema({name: source.kept_type(name, selection) for name in selection.kept})
        rows = self._lazy_rows(selection.features)
        super().__init__(source, request, rows, selection.schema, selection.summary)
        self.weights = self._lazy_rows(selection.weight)[:, 0] if selection.weight else None

    def _lazy_rows(self, matrix: Matrix) -> da.Array:
        readers = (partial(_rows, part, matrix) for part in self._parts)
        layout = ([part.n_rows for part in self._parts], [matrix.width])
        return chunks.from_readers(readers, layout, matrix.dtype)

    def _locate_row(self, row: int) -> str:
        return locate_in(self._parts, row)

    def _kept_frame(self) -> Any:
        return _frame(self._kept.empty_table(), 0) if self._kept else None

    def _kept_partitions(self) -> Sequence[Any]:
        if not self._kept:
            return super()._kept_partitions()
        return [
            chunks.delayed("keep", partial(_kept, part, self._kept, self._features, first_row))
            for part, first_row in zip(self._parts, first_rows(self._sizes), strict=True)
        ]

    def _divisions(self) -> tuple[int, ...]:
        return (*first_rows(self._sizes), sum(self._sizes) - 1)


def locate_in(parts: Sequence[FilePart], row: int) -> str:
    index, row = part_of(row, [part.n_rows for part in parts])
    return parts[index].locate(row)


def _rows(part: FilePart, matrix: Matrix) -> np.ndarray:
    return matrix.build(part.load(matrix.names), part.locate)


def _kept(part: FilePart, schema: pa.Schema, features: Matrix, first_row: int) -> pd.DataFrame:
    columns = []
    for field, cells in zip(schema, part.load(schema.names), strict=True):
        if is_text(cells.type) and pa.types.is_floating(field.type):
            cells = features.notation.parse(cells, field.name, part.locate)
        elif is_text(cells.type) and pa.types.is_integer(field.type):
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        columns.append(cells.cast(field.type))
    return _frame(pa.table(columns, schema), first_row)


def _frame(table: pa.Table, first_row: int) -> pd.DataFrame:
    frame = table.to_pandas(types_mapper=_pandas_dtype)
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _pandas_dtype(kind: pa.DataType) -> Any:
    """One dtype for every part, whether it has nulls or not: NumPy's would round large ids."""
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype
    if is_text(kind):
        return pd.StringDtype("pyarrow")
    return (
        None if pa.types.is_floating(kind) or pa.types.is_timestamp(kind) else pd.ArrowDtype(kind)
    )
