"""pandas and Dask DataFrames as points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.reading import chunks
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, by_number
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.numerals import Census
from kmeans.reading.tables.selection import SAMPLE_ROWS, Selection, Table


class FrameTable(Table):
    """A pandas DataFrame. A column's name is its label as a string."""

    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        super().__init__(self.name, [str(label) for label in frame.columns])
        self.frame = frame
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
        return _census(self.frame[self._labels[column]])

    def locate(self, row: int) -> str:
        label = self.frame.index[row : row + 1].tolist()[0]
        is_position = isinstance(label, int) and label == row
        return f"row {row}" if is_position else f"row {row} (index {label!r})"

    def points(self, options: ReadOptions) -> Points:
        return FramePoints(self, options, self.select(options))


class DaskFrameTable(FrameTable):
    name = "the Dask DataFrame"
    locate = staticmethod(by_number)

    def sample(self, column: str) -> pa.Array:
        return _cells(self._head[self._labels[column]])

    def census(self, column: str) -> Census:
        partitions = self.frame[self._labels[column]].to_delayed()
        return sum(dask.compute(*map(dask.delayed(_census), partitions)), Census())

    def points(self, options: ReadOptions) -> Points:
        return DaskFramePoints(self, options, self.select(options))

    def _reading_remedy(self) -> str:
        return ', or if Dask made text of lists, set its "dataframe.convert-string" to False.'

    @cached_property
    def _head(self) -> pd.DataFrame:
        for partition in self.frame.to_delayed():
            if len(head := partition.head(SAMPLE_ROWS).compute()):
                break
        return head


class FramePoints(Points):
    def __init__(self, source: FrameTable, options: ReadOptions, selection: Selection) -> None:
        def build(matrix: Matrix) -> np.ndarray:
            return _rows(source.frame, source.labels(matrix.names), matrix, source.locate)

        rows = build(selection.features)
        super().__init__(source, options, rows, selection.schema, selection.summary)
        self.weights = build(selection.weight)[:, 0] if selection.weight else None
        self._kept = _flat(source.frame, source.labels(selection.kept))

    def labels_like(self, labels: DeviceArray) -> Any:
        return _indexed(labels, self._kept.index)


class DaskFramePoints(Points):
    def __init__(self, source: DaskFrameTable, options: ReadOptions, selection: Selection) -> None:
        # Dask may partition each choice of columns differently, so one choice serves every use.
        needed = source.labels(list(dict.fromkeys([*selection.numeric, *selection.kept])))
        frame = source.frame[needed].optimize()
        self._partitions = frame.to_delayed()
        self._keep = partial(_flat, labels=source.labels(selection.kept))
        self._kept = self._keep(frame._meta)
        self._divisions = frame.divisions if frame.known_divisions else None
        rows = self._lazy_rows(source, selection.features)
        super().__init__(source, options, rows, selection.schema, selection.summary)
        self.weights = self._lazy_rows(source, selection.weight)[:, 0] if selection.weight else None

    def labels_like(self, labels: DeviceArray) -> Any:
        pairs = zip(chunks.blocks_of(self._aligned(labels)), self._partitions, strict=True)
        indexed = dask.delayed(_indexed, name="kmeans-index")
        meta = _indexed(np.empty((0, *labels.shape[1:]), labels.dtype), self._kept.index)
        partitions = [indexed(block, partition.index) for block, partition in pairs]
        return chunks.lazy_frame(partitions, meta, self._divisions)

    def _kept_partitions(self) -> Sequence[Any]:
        return list(map(dask.delayed(self._keep, name="kmeans-keep"), self._partitions))

    def _lazy_rows(self, source: DaskFrameTable, matrix: Matrix) -> da.Array:
        convert = partial(_rows, labels=source.labels(matrix.names), matrix=matrix)
        n = len(self._partitions)
        calls = (partial(convert, locate=partial(_in_partition, index)) for index in range(n))
        layout, meta = ([np.nan] * n, [matrix.width]), np.empty(0, matrix.dtype)
        return chunks.from_calls("read", calls, layout, meta, self._partitions)


def _in_partition(index: int, row: int) -> str:
    return f"row {row} of partition {index}"


def _rows(
    frame: pd.DataFrame, labels: list[Any], matrix: Matrix, locate: Callable[[int], str]
) -> np.ndarray:
    chosen = frame[labels]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in chosen.dtypes):
        found = np.result_type(*chosen.dtypes)
        if matrix.dtype.kind != "f" and not np.can_cast(found, matrix.dtype):
            raise TypeError(
                f"The Dask DataFrame declares {matrix.dtype} columns, but {locate(0)} has others. "
                "Give it the right meta, or convert it with astype(float)."
            )
        return np.asarray(chosen.to_numpy(matrix.dtype))
    return matrix.build((_cells(cells) for _, cells in chosen.items()), locate)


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


def _census(column: pd.Series) -> Census:
    return Census.of(_cells(column.astype("string")))


def _flat(frame: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    kept = frame[labels]
    return kept.set_axis(kept.columns.to_flat_index().rename(None), axis="columns")


def _indexed(result: DeviceArray, index: pd.Index) -> Any:
    if result.ndim == 1:
        return pd.Series(to_host(result), index, name="cluster", copy=False)
    return pd.DataFrame(to_host(result), index, copy=False)
