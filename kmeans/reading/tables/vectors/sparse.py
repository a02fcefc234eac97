"""Sparse rows, which are clustered as dense ones and so may not be very wide."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WIDEST = 10_000
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def refuse_wide(width: int, source: str) -> None:
    if width > WIDEST:
        raise ValueError(
            f"{source} has sparse rows of {width:,} features. They are read as dense rows, of up "
            f"to {WIDEST:,}. Reduce them first, as with scikit-learn's TruncatedSVD."
        )


def is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == set(SPARK.names)


def as_spark(starts: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> pa.Array:
    """Compressed sparse rows as Spark's vectors, which become dense only a chunk at a time."""
    n, offsets = len(starts) - 1, starts.astype(np.int32)
    lists = (pa.ListArray.from_arrays(offsets, items) for items in (indices.astype("i4"), values))
    return pa.StructArray.from_arrays(
        [np.zeros(n, "i1"), np.full(n, width, "i4"), *lists], type=SPARK
    )


def from_spark(cells: pa.Array, column: str) -> pa.Array:
    """Spark ML's vectors as lists. Type 1 has all its `values`, and type 0 those at `indices`."""
    values = pc.struct_field(cells, "values").cast(pa.large_list(pa.float64()))
    is_sparse = pc.equal(pc.struct_field(cells, "type"), 0).fill_null(False)
    if not is_sparse.true_count:
        return values
    sizes = np.asarray(pc.struct_field(cells, "size").filter(is_sparse).cast(pa.int64()))
    refuse_wide(int(sizes.max()), f"Column {column!r}")
    indices = pc.struct_field(cells, "indices").filter(is_sparse).cast(pa.large_list(pa.int64()))
    rows, places = np.asarray(pc.list_parent_indices(indices)), np.asarray(indices.flatten())
    stored = values.filter(is_sparse)
    is_paired = stored.value_lengths().equals(indices.value_lengths())
    if not is_paired or ((places < 0) | (places >= sizes[rows])).any():
        raise ValueError(
            f"Column {column!r} has a sparse vector whose indices do not fit its size or its "
            "values. Write it again."
        )
    starts = np.concatenate([[0], np.cumsum(sizes)])
    dense = np.zeros(starts[-1])
    dense[starts[rows] + places] = np.asarray(stored.flatten())
    both = pa.concat_arrays([values, pa.LargeListArray.from_arrays(starts, dense)])
    mask = np.asarray(is_sparse)
    return both.take(np.where(mask, len(values) + np.cumsum(mask) - 1, np.arange(len(values))))
