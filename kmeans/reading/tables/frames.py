"""pandas DataFrames as points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.numerals import Census
from kmeans.reading.tables.selection import SAMPLE_ROWS, Selection, Table


class FrameTable(Table):
    """A pandas DataFrame. A column's name is its label as a string."""

    name = "the DataFrame"

    def __init__(self, frame: Any, partition: int | None = None) -> None:
        super().__init__(self.name, [str(label) for label in frame.columns])
        self.frame = frame
        self._within = "" if partition is None else f" of partition {partition}"
        self._labels = dict(zip(self.names, frame.columns, strict=True))
        self._dtypes = dict(zip(self.names, frame.dtypes, strict=True))

    def labels(self, names: Sequence[str]) -> list[Any]:
        return [self._labels[name] for name in names]

    def type_of(self, column: str) -> pa.DataType:
        dtype = self._dtypes[column]
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return pa.from_numpy_dtype(_arrow_dtype(dtype))
        if isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "cmM":
            return pa.binary()  # any type that is not a number will do
        if pd.api.types.is_object_dtype(dtype):
            kind = self.sample(column).type
            # Python's integers may have floats below them.
            if kind == pa.list_(pa.int64()):
                return pa.list_(pa.float64())
            return pa.float64() if pa.types.is_integer(kind) else kind
        return _cells(pd.Series([], dtype=dtype)).type

    def sample(self, column: str) -> pa.Array:
        cells = self.frame[self._labels[column]]
        return _cells((cells.dropna() if cells.dtype == object else cells).iloc[:SAMPLE_ROWS])

    def census(self, column: str) -> Census:
        return Census.of(_cells(self.frame[self._labels[column]].astype("string")))

    def locate(self, row: int) -> str:
        label = self.frame.index[row : row + 1].tolist()[0]
        is_position = isinstance(label, int) and label == row
        return f"row {row}{self._within}" + ("" if is_position else f" (index {label!r})")

    def rows(self, matrix: Matrix) -> np.ndarray:
        chosen = self.frame[self.labels(matrix.names)]
        if not len(chosen):  # Dask's empty partitions may have any dtypes
            return np.empty((0, matrix.width), matrix.dtype)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in chosen.dtypes):
            found = np.result_type(*chosen.dtypes)
            if matrix.dtype.kind != "f" and not np.can_cast(found, matrix.dtype):
                raise TypeError(
                    f"The Dask DataFrame declares {matrix.dtype} columns, but {self.locate(0)} has "
                    "others. Give it the right meta, or convert it with astype(float)."
                )
            return np.asarray(chosen.to_numpy(matrix.dtype))
        return matrix.build((_cells(cells) for _, cells in chosen.items()), self.locate)

    def points(self, options: ReadOptions) -> Points:
        return FramePoints(self, options, self.select(options))


class FramePoints(Points):
    def __init__(self, source: FrameTable, options: ReadOptions, selection: Selection) -> None:
        rows = source.rows(selection.features)
        super().__init__(source, options, rows, selection.schema, selection.summary)
        self.weights = source.rows(selection.weight)[:, 0] if selection.weight else None
        self._kept = _flat(source.frame, source.labels(selection.kept))

    def labels_like(self, labels: DeviceArray) -> Any:
        return _indexed(labels, self._kept.index)


def _cells(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        column = column.astype(_arrow_dtype(column.dtype))
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Objects of several types, as a spreadsheet gives: as text, each is judged by itself.
        return pa.array(column.astype("string"), from_pandas=True)


def _arrow_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.type if dtype.itemsize <= 8 else np.float64)


def _flat(frame: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    kept = frame[labels]
    return kept.set_axis(kept.columns.to_flat_index().rename(None), axis="columns")


def _indexed(result: DeviceArray, index: pd.Index) -> Any:
    if result.ndim == 1:
        return pd.Series(to_host(result), index, name="cluster", copy=False)
    return pd.DataFrame(to_host(result), index, copy=False)
