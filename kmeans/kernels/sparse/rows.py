"""A block of sparse rows, which the engine and Dask can cut and join as they do an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.compiling import kernel

MOST_SPARSE_FEATURES = 2**31 - 1
VALUE_BYTES, ROW_BYTES = 12, 8


class Csr(NamedTuple):
    """Compressed sparse rows, in the one form that kernels are compiled for."""

    starts: np.ndarray  # (n + 1,) int64, from 0
    columns: np.ndarray  # uint32, ascending within a row
    values: np.ndarray  # float64, none of them zero


class SparseRows:
    """Read-only rows of `d` features. `dtype` is what they would have if they were dense.

    SciPy's classes will not do: they have no length, copy when sliced, and may repeat a column.
    """

    ndim = 2

    def __init__(
        self, starts: Any, columns: Any, values: Any, d: int, dtype: Any, filled: float = math.nan
    ) -> None:
        columns = columns.view(np.uint32) if columns.dtype == np.int32 else columns
        self.stored = Csr(*map(_read_only, (starts, columns, values), ("i8", "u4", "f8")))
        self.starts, self.columns, self.values = self.stored
        self.shape, self.dtype = (len(starts) - 1, int(d)), np.dtype(dtype)
        # The values in a mean row. Without rows, as a Dask array's meta, it is the array's.
        self.filled = len(values) / len(self) if len(self) else filled

    @classmethod
    def none(cls, dtype: Any, filled: float = math.nan, d: int = 0) -> SparseRows:
        return cls(np.zeros(1), np.empty(0), np.empty(0), d, dtype, filled)

    @classmethod
    def of(cls, rows: np.ndarray | SparseRows) -> SparseRows:
        """`rows` without their zeros."""
        if isinstance(rows, SparseRows):
            return rows
        floats = _read_only(rows, "f4" if rows.dtype == np.float32 else "f8")
        size = np.count_nonzero(floats.view(f"i{floats.itemsize}")) + 1  # integers count faster
        starts, columns = np.zeros(len(rows) + 1, np.int64), np.empty(size, np.uint32)
        _compress(floats, starts, columns, values := np.empty(size))
        return cls(starts, columns[: starts[-1]], values[: starts[-1]], rows.shape[1], rows.dtype)

    @classmethod
    def of_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> SparseRows:
        """From entries in any order. Those of one cell add up in that order, as in SciPy."""
        keys = rows.astype(np.int64) * shape[1] + columns
        if not (keys[1:] > keys[:-1]).all():
            keys, places = np.unique(keys, return_inverse=True)
            with np.errstate(over="ignore", invalid="ignore"):
                np.add.at(sums := np.zeros(len(keys), values.dtype), places, values)
            columns, values = keys % shape[1], sums
        starts = keys.searchsorted(np.arange(shape[0] + 1) * shape[1])
        return cls(starts, columns, values, shape[1], values.dtype).without_zeros()

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.stored)

    def __sizeof__(self) -> int:
        return self.nbytes

    @property
    def lengths(self) -> np.ndarray:
        """How many values each row has."""
        return np.diff(self.starts)

    def by_value(self, of_rows: np.ndarray) -> np.ndarray:
        """A figure of each row, for each of its values."""
        return np.repeat(of_rows, self.lengths)

    def by_row(self, function: np.ufunc, of_values: np.ndarray) -> np.ndarray:
        """A figure of each value, reduced over each row. An empty row gives zero."""
        result, has_any = np.zeros(len(self), of_values.dtype), self.lengths > 0
        result[has_any] = function.reduceat(of_values, self.starts[:-1][has_any])
        return result

    def with_values(self, values: np.ndarray, dtype: Any) -> SparseRows:
        """Other `values` in the same places, rounded to `dtype`."""
        with np.errstate(over="ignore"):
            values = values.astype(dtype, copy=False)
        rows = SparseRows(self.starts, self.columns, values, self.shape[1], dtype, self.filled)
        return rows.without_zeros()

    def without_zeros(self) -> SparseRows:
        if self.values.all():
            return self
        kept = np.flatnonzero(self.values)
        starts = kept.searchsorted(self.starts)
        return SparseRows(starts, self.columns[kept], self.values[kept], self.shape[1], self.dtype)

    def without_empty_columns(self) -> tuple[SparseRows, np.ndarray]:
        """These rows in the columns that any of them has, but at least one; and those columns."""
        is_used = np.zeros(self.shape[1], bool)
        is_used[self.columns if len(self.columns) else 0] = True
        places, used = np.cumsum(is_used, dtype=np.uint32) - 1, np.flatnonzero(is_used)
        return SparseRows(
            self.starts, places[self.columns], self.values, len(used), self.dtype
        ), used

    def astype(self, dtype: Any, **layout: Any) -> SparseRows:
        return self if dtype == self.dtype else self.with_values(self.values, dtype)

    def copy(self) -> SparseRows:
        parts = self.starts.copy(), self.columns.copy(), self.values.copy()
        return SparseRows(*parts, self.shape[1], self.dtype, self.filled)

    def toarray(self) -> np.ndarray:
        rows = np.zeros(self.shape, self.dtype)
        rows[self.by_value(np.arange(len(self))), self.columns] = self.values
        return rows

    def tocsr(self) -> Any:
        """A SciPy array of the same rows."""
        from scipy.sparse import csr_array

        dtype = np.float32 if self.dtype == np.float16 else self.dtype  # which SciPy lacks
        parts = self.values.astype(dtype), self.columns.astype(np.int32), self.starts.copy()
        return csr_array(parts, self.shape)

    def __getitem__(self, index: Any) -> SparseRows:
        """The rows at a slice, at positions or under a mask. Only with no rows are columns cut."""
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        d = len(range(*columns.indices(self.shape[1])))
        if isinstance(rows, slice) and (span := range(len(self))[rows]).step == 1:
            starts = self.starts[span.start : max(span.start, span.stop) + 1]
            places: Any = slice(starts[0], starts[-1])
            starts = starts - starts[0]
        else:
            firsts, ends = self.starts[:-1][rows], self.starts[1:][rows]
            starts = np.concatenate([[0], np.cumsum(ends - firsts)])
            places = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], ends - firsts)
        assert d == self.shape[1] or len(starts) == 1
        parts = starts, self.columns[places], self.values[places]
        return SparseRows(*parts, d, self.dtype, self.filled)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseRows, (*self.stored, self.shape[1], self.dtype, self.filled)

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("Sparse rows become dense only by toarray().")

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function is np.concatenate:
            return _concatenated(*args, **keywords)
        if function is np.array_equal:
            left, right = map(SparseRows.of, args)
            return left.shape == right.shape and all(map(np.array_equal, left.stored, right.stored))
        return NotImplemented


def dense(rows: DeviceArray) -> np.ndarray:
    """A few rows of any kind, such as new centroids, as a NumPy array."""
    return rows.toarray() if isinstance(rows, SparseRows) else to_host(rows)


def _read_only(array: np.ndarray, dtype: str) -> np.ndarray:
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def _concatenated(parts: Sequence[SparseRows], axis: int = 0, dtype: Any = None) -> SparseRows:
    first, dtype = parts[0], dtype or np.result_type(*(part.dtype for part in parts))
    if len(parts) == 1:
        return first.astype(dtype)
    assert axis == 0
    starts = np.cumsum(np.concatenate([[0], *(part.lengths for part in parts)]))
    columns = np.concatenate([part.columns for part in parts])
    values = np.concatenate([part.values for part in parts])
    return SparseRows(starts, columns, values, first.shape[1], dtype, first.filled)


@kernel
def _compress(
    rows: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    """Each value is written, and a zero is then written over: a branch could not be foreseen."""
    count = np.uint64(0)
    for row in range(len(rows)):
        for column, value in enumerate(rows[row]):
            columns[count], values[count] = column, value
            count += np.uint64(value != 0)
        starts[row + 1] = count
