"""Frames as points: what those of every library share, and pandas' own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.kernels.arrays import DeviceArray, is_bfloat16, to_host
from kmeans.reading.conversion import as_array, is_array, is_sparse
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points
from kmeans.reading.tables.columns import SAMPLE_ROWS, Found
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.selection import Selection, Table
from kmeans.reading.tables.vectors.recognition import CELLS_JUDGED
from kmeans.schema import Schema

_PLAIN = (Kind.NUMBERS, Kind.FLAGS, Kind.EMPTY)
_WIDEST_CELL = 10_000


class ObjectTable(Table):
    """A table that is a Python object. It has no header if it is a column without a name."""

    def schema_of(self, selection: Selection) -> Schema:
        return selection.schema if self.has_header else replace(selection.schema, list_column=None)

    def holds_only_numbers(self) -> bool:
        """Whether its first cells are all numbers, booleans, or text or categories of numbers."""
        others = (name for name in self.names if self.kind_of(name) not in _PLAIN)
        try:
            for name in others:
                self.sample(name).cast(pa.float64())
        except pa.ArrowException:
            return False
        return True


class FrameTable(ObjectTable):
    """A pandas DataFrame. A column's name is its label as a string."""

    name = "the DataFrame"

    def __init__(self, frame: Any, partition: int | None = None, has_header: bool = True) -> None:
        super().__init__(self.name, [str(label) for label in frame.columns])
        if narrow := [label for label, dtype in frame.dtypes.items() if is_bfloat16(dtype)]:
            frame = frame.astype(dict.fromkeys(narrow, np.float32))  # pandas cannot select them
        self.frame, self.has_header = frame, has_header
        self._within = "" if partition is None else f" of partition {partition}"
        self._labels = dict(zip(self.names, frame.columns, strict=True))
        self._dtypes = dict(zip(self.names, frame.dtypes, strict=True))

    def labels(self, names: Sequence[str]) -> list[Any]:
        return [self._labels[name] for name in names]

    def type_of(self, column: str) -> pa.DataType:
        dtype = self._dtypes[column]
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return pa.from_numpy_dtype(_arrow_dtype(dtype))
        if isinstance(dtype, pd.CategoricalDtype):
            return pa.dictionary(pa.int32(), pa.string())
        if dtype.kind == "c":
            return pa.binary()  # any type that is not a number will do
        if dtype == np.dtype(object):
            kind = self.sample(column).type
            # Python's integers may have floats below them.
            if kind == pa.list_(pa.int64()):
                return pa.list_(pa.float64())
            return pa.float64() if pa.types.is_integer(kind) else kind
        return cells_of(pd.Series([], dtype=dtype)).type

    def sample(self, column: str) -> pa.Array:
        cells = self.frame[self._labels[column]]
        return cells_of((cells.dropna() if cells.dtype == object else cells).iloc[:SAMPLE_ROWS])

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        row = self.frame.iloc[-1:]
        cells = [cells_of(row[label]) for label in self.labels(columns)]
        return (
            [*cells, pa.array(map(str, row.index.to_frame().to_numpy().flat))] if len(row) else []
        )

    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        return [look([cells_of(self.frame[label]) for label in self.labels(columns)])]

    def locate(self, row: int) -> str:
        label = self.frame.index[row : row + 1].tolist()[0]
        is_position = isinstance(label, int) and label == row
        return f"row {row}{self._within}" + ("" if is_position else f" (index {label!r})")

    def rows(self, matrix: Matrix) -> np.ndarray:
        chosen = self.frame[self.labels(matrix.names)]
        if not len(chosen):  # Dask's empty partitions may have any dtypes
            return matrix.meta
        are_numbers = all(isinstance(it, np.dtype) and it.kind in "biuf" for it in chosen.dtypes)
        if are_numbers and not (matrix.categories or matrix.dates):
            found = np.result_type(*chosen.dtypes)
            if matrix.dtype.kind != "f" and not np.can_cast(found, matrix.dtype):
                raise TypeError(
                    f"The Dask DataFrame declares {matrix.dtype} columns, but {self.locate(0)} has "
                    "others. Give it the right meta, or convert it with astype(float)."
                )
            return np.asarray(chosen.to_numpy(matrix.dtype))
        return matrix.build((cells_of(cells) for _, cells in chosen.items()), self.locate)

    def kept(self, selection: Selection) -> pd.DataFrame:
        return _flat(self.frame, self.labels(selection.kept))

    def points(self, options: ReadOptions) -> Points:
        return FramePoints(self, options, self.select(options))


class FramePoints(Points):
    def __init__(self, source: FrameTable, options: ReadOptions, selection: Selection) -> None:
        rows = source.rows(selection.features)
        super().__init__(source, options, rows, source.schema_of(selection), selection.summary)
        self.weights = source.rows(selection.weight)[:, 0] if selection.weight else None
        self._kept = source.kept(selection)

    def labels_like(self, labels: DeviceArray) -> Any:
        return _indexed(labels, self._kept.index)


def _plain(column: pd.Series) -> pd.Series:
    """`column` in a dtype that both pandas and Arrow can compute with."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.pyarrow_dtype == pa.string_view():
        cells = pd.arrays.ArrowExtensionArray(pa.array(column).cast(pa.large_string()))
        return pd.Series(cells, column.index, name=column.name)
    return column


def cells_of(column: pd.Series) -> pa.Array:
    column = _plain(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind == "O":
        column = column.astype("string")  # Arrow has no text for intervals, as from `cut`
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        column = column.astype(_arrow_dtype(column.dtype))
    if column.dtype == object and any(map(_are_pairs, column.iloc[:CELLS_JUDGED])):
        column = column.map(lambda cell: dict(cell) if _are_pairs(cell) else None)
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(column, from_pandas=True)
    with suppress(pa.ArrowException, OverflowError):
        return _lists([_vector(cell, column.name) for cell in column])
    # Objects of several types, as a spreadsheet gives: as text, each is judged by itself.
    return pa.array(column.astype("string"), from_pandas=True)


def _are_pairs(cell: Any) -> bool:
    """Whether `cell` is a sparse row as gensim gives it, whose indices are no features."""
    items = cell if isinstance(cell, list) else []
    pairs = [item for item in items if isinstance(item, tuple) and len(item) == 2]
    return 0 < len(pairs) == len(items) and all(
        isinstance(index, Integral) and isinstance(value, Real) for index, value in pairs
    )


def _vector(cell: Any, column: Any) -> Any:
    """`cell` as a flat NumPy array, if it is an array of any library, shape or layout."""
    if is_sparse(cell):
        if (width := math.prod(cell.shape)) > _WIDEST_CELL:
            raise ValueError(
                f"Column {column!r} has sparse rows of {width:,} features, and in a frame's cells "
                f"they are made dense, up to {_WIDEST_CELL:,}. Pass scipy.sparse.vstack of them."
            )
        cell = cell.to_dense() if hasattr(cell, "to_dense") else cell.todense()
    if isinstance(cell, dict) and all(isinstance(it, Real) for pair in cell.items() for it in pair):
        # A sparse row of unknown width. Spelled as libsvm's, it is refused by name.
        return " ".join(f"{index}:{float(value):f}" for index, value in cell.items())
    if not (is_array(cell) or isinstance(cell, list)) or isinstance(cell, np.generic):
        return cell
    with suppress(ValueError):  # from a list that is no array
        array = to_host(as_array(cell))
        if np.ma.is_masked(array):
            array = np.ma.filled(array.astype(float), np.nan)
        return np.asarray(array).ravel() if array.ndim else array[()]
    return cell


def _lists(cells: list[Any]) -> pa.Array:
    """`cells` in Arrow, which takes arrays only if they have one dtype."""
    dtypes = {cell.dtype for cell in cells if isinstance(cell, np.ndarray)}
    if dtypes and all(dtype.kind in "biuf" for dtype in dtypes):
        dtype = _arrow_dtype(np.result_type(*dtypes))
        cells = [it.astype(dtype, copy=False) if isinstance(it, np.ndarray) else it for it in cells]
    return pa.array(cells, from_pandas=True)


def _arrow_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.type if dtype.itemsize <= 8 else np.float64)


def _flat(frame: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    kept = frame[labels]
    return kept.set_axis(kept.columns.to_flat_index().rename(None), axis="columns")


def _indexed(result: DeviceArray, index: pd.Index) -> Any:
    if result.ndim == 1:
        return pd.Series(to_host(result), index, name="cluster", copy=False)
    return pd.DataFrame(to_host(result), index, copy=False)
