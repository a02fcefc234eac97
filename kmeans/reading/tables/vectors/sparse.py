"""Spark ML's vectors. One of type 1 has all its `values`, and one of type 0 those at `indices`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.kernels.sparse.rows import SparseRows
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.vectors.recognition import as_stored

SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
_MOST_MISSING = 2**24  # values in a chunk: each feature of a missing vector takes one


def is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == set(SPARK.names)


def as_spark(starts: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> pa.Array:
    """Compressed sparse rows as Spark's vectors."""
    n, offsets = len(starts) - 1, starts.astype(np.int32)
    lists = (pa.ListArray.from_arrays(offsets, items) for items in (indices.astype("i4"), values))
    return pa.StructArray.from_arrays(
        [np.zeros(n, "i1"), np.full(n, width, "i4"), *lists], type=SPARK
    )


def sizes_of(cells: pa.Array) -> np.ndarray:
    """Each vector's features: 0 for a missing one."""
    sizes = pc.if_else(
        _are_sparse(cells), pc.struct_field(cells, "size"), _lists(cells).value_lengths()
    )
    return np.asarray(sizes.fill_null(0), np.int64)


def filled(cells: pa.Array) -> float | None:
    """The values in a mean vector, if any is sparse."""
    return len(_lists(cells).flatten()) / len(cells) if _are_sparse(cells).true_count else None


@dataclass(frozen=True)
class SparkMatrix(Matrix):
    """The recipe for a column of them. The rows are sparse if it is known how `filled` they are."""

    filled: float | None = None

    @property
    def meta(self) -> Any:
        if self.filled is None:
            return super().meta
        return SparseRows.none(self.dtype, self.filled, self.width)

    def build(self, columns: Iterable[pa.Array], locate: Callable[[int], str]) -> Any:
        (cells,), name, d = columns, self.names[0], self.width
        cells = pa.nulls(len(cells), SPARK) if cells.null_count == len(cells) else as_stored(cells)
        sizes = sizes_of(cells)
        for row in np.flatnonzero((sizes != d) & (sizes != 0))[:1].tolist():
            raise ValueError(
                f"Column {name!r} has {sizes[row]} numbers at {locate(row)}, but {d} in its first "
                "vector. Give every row the same length."
            )
        missing = np.flatnonzero(sizes == 0)
        if self.filled is not None and len(missing) * d > _MOST_MISSING:
            raise ValueError(
                f"Column {name!r} has too many missing vectors of {d:,} features, the first at "
                f"{locate(missing[0])}. Drop those rows."
            )
        holes = (
            np.repeat(missing, d),
            np.arange(len(missing) * d) % d,
            np.full(len(missing) * d, np.nan),
        )
        pairs = zip(_entries(cells, sizes, name), holes, strict=True)
        numbers, columns, values = map(np.concatenate, pairs)
        rows = SparseRows.of_entries(numbers, columns, values, (len(cells), d))
        return rows.toarray() if self.filled is None else rows


def _are_sparse(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.struct_field(cells, "type"), 0).fill_null(False)


def _lists(cells: pa.Array, field: str = "values", kind: Any = None) -> pa.Array:
    return pc.struct_field(cells, field).cast(pa.large_list(kind or pa.float64()))


def _entries(cells: pa.Array, sizes: np.ndarray, column: str) -> tuple[np.ndarray, ...]:
    """Each stored value's row and column, and the values."""
    values, is_sparse = _lists(cells), _are_sparse(cells)
    indices = _lists(cells, "indices", pa.int64()).filter(is_sparse)
    lengths, is_sparse = np.asarray(values.value_lengths().fill_null(0)), np.asarray(is_sparse)
    rows = np.repeat(np.arange(len(cells)), lengths)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    is_paired = np.array_equal(lengths[is_sparse], indices.value_lengths().fill_null(0))
    if is_paired:
        places[is_sparse[rows]] = np.asarray(indices.flatten().fill_null(-1))
    if not is_paired or ((places < 0) | (places >= sizes[rows])).any():
        raise ValueError(
            f"Column {column!r} has a sparse vector whose indices do not fit its size or its "
            "values. Write it again."
        )
    return rows, places, np.asarray(values.flatten())
