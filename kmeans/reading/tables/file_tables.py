"""Tables in files, which workers read a part at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.engine.arrays import bytes_of_a_row, first_rows
from kmeans.reading import chunks
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points
from kmeans.reading.tables.columns import Found
from kmeans.reading.tables.matrix import Matrix, is_text
from kmeans.reading.tables.numerals import Notation
from kmeans.reading.tables.selection import Selection, Table

MOST_CHUNKS_A_PART = 4


class FilePart(Protocol):
    """Consecutive rows of one file. It is small, as it travels with a task."""

    @property
    def file(self) -> InputFile: ...

    @property
    def n_rows(self) -> int: ...

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]: ...

    def locate(self, row: int) -> str: ...


class FileTable(Table):
    """A table whose files are cut into parts, each of which becomes a chunk."""

    @abstractmethod
    def parts(self, row_bytes: int) -> Sequence[FilePart]:
        """Each makes a chunk, or a few chunks' worth, of rows of that size."""

    def check_reading(self, columns: Sequence[str], row_bytes: int) -> None:
        """Raise if some file lacks one of the `columns`."""

    def kept_type(self, column: str, selection: Selection) -> pa.DataType:
        return self.type_of(column)

    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        parts = self.parts(8 * len(columns))
        return chunks.on_workers("check", (partial(_looked_at, it, look, columns) for it in parts))

    def points(self, options: ReadOptions) -> Points:
        return FilePoints(self, options, self.select(options))


class FilePoints(Points):
    def __init__(self, source: FileTable, options: ReadOptions, selection: Selection) -> None:
        row_bytes = bytes_of_a_row(selection.features.meta)
        source.check_reading([*selection.numeric, *selection.kept], row_bytes)
        self._parts, self._notation = source.parts(row_bytes), selection.features.notation
        self._types = pa.schema(
            {name: source.kept_type(name, selection) for name in selection.kept}
        )
        rows = self._lazy_rows(selection.features)
        super().__init__(source, options, rows, selection.schema, selection.summary)
        self.weights = self._lazy_rows(selection.weight)[:, 0] if selection.weight else None
        self._kept = _frame(self._types.empty_table(), 0) if self._types else None
        self._divisions = (*first_rows(self._sizes), len(rows) - 1)

    def _lazy_rows(self, matrix: Matrix) -> da.Array:
        readers = (partial(_rows, part, matrix) for part in self._parts)
        layout = ([part.n_rows for part in self._parts], [matrix.width])
        return chunks.from_calls("read", readers, layout, matrix.meta)

    def kept_readers(self) -> Sequence[Callable[[], pd.DataFrame] | None]:
        if not self._types:
            return super().kept_readers()
        return self._readers(self._types)

    def lazy_columns(self, names: Sequence[str]) -> Sequence[Any]:
        types = pa.schema(map(self._types.field, names))
        return [chunks.delayed("keep", reader) for reader in self._readers(types)]

    def _readers(self, types: pa.Schema) -> list[Callable[[], pd.DataFrame]]:
        return [
            partial(_kept, part, types, self._notation, first_row)
            for part, first_row in zip(self._parts, first_rows(self._sizes), strict=True)
        ]


def _looked_at(
    part: FilePart, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
) -> Found:
    return look(part.load(columns))


def _rows(part: FilePart, matrix: Matrix) -> np.ndarray:
    return matrix.build(part.load(matrix.names), part.locate)


def _kept(part: FilePart, schema: pa.Schema, notation: Notation, first_row: int) -> pd.DataFrame:
    columns = []
    for field, cells in zip(schema, part.load(schema.names), strict=True):
        if is_text(cells.type) and pa.types.is_floating(field.type):
            cells = notation.parse(cells, field.name, part.locate)
        elif is_text(cells.type) and pa.types.is_integer(field.type):
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        columns.append(cells.cast(field.type))
    return _frame(pa.table(columns, schema), first_row)


def _frame(table: pa.Table, first_row: int) -> pd.DataFrame:
    frame = table.to_pandas(types_mapper=_pandas_dtype)
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _pandas_dtype(kind: pa.DataType) -> Any:
    """The dtype of a kept column, with nulls or without: NumPy's floats would round large ids."""
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype
    if is_text(kind):
        return pd.StringDtype("pyarrow")
    has_own_null = pa.types.is_floating(kind) or pa.types.is_timestamp(kind)
    return None if has_own_null else pd.ArrowDtype(kind)
