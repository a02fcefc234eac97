"""Small pieces of Dask array plumbing."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Alias, DataNode, Task

from kmeans.dask_internals import meta_of
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.sparse.rows import ROW_BYTES, VALUE_BYTES, SparseRows

# In dense features. Seeding is budgeted by these, so changing them changes results.
_SPARSE_ROW_COST = 64
_SPARSE_VALUE_COST = 4

_serial_numbers = itertools.count()


def fresh_name(step: str) -> str:
    """A name for the dashboard that no other task has. Hashing the data would cost a pass."""
    return f"kmeans-{step}-{uuid.uuid4().hex}"


def fresh_key(name: str) -> tuple[str, int]:
    """A key that no other task has, in a group that may last: the scheduler remembers each."""
    return name, next(_serial_numbers)


def check_task_graphs() -> None:
    """Lazy rows are built from task graphs, which Dask's experimental arrays do not take."""
    if da.array_expr_enabled():
        raise ValueError(
            "Files and Dask collections cannot be clustered under the Dask setting "
            "array.query-planning. Turn it off before dask.array is first imported."
        )


def has_unknown_rows(array: DeviceArray | da.Array) -> bool:
    return math.isnan(array.shape[0])


def row_count(chunk: Any) -> int:
    """The rows of a Dask array's chunk, which must be of the kind that the array declares."""
    if hasattr(type(chunk), "nnz"):
        raise TypeError(
            "points has sparse chunks, but its Dask array says that they are dense. "
            "Make it with meta=scipy.sparse.csr_array((0, 0), dtype=...)."
        )
    return len(chunk)


def sparse_meta(array: DeviceArray | da.Array) -> SparseRows | None:
    """None of the rows of `array`, if they are sparse."""
    meta = meta_of(array)
    return SparseRows.none(meta.dtype, meta.filled) if isinstance(meta, SparseRows) else None


def width_of(array: DeviceArray | da.Array) -> int:
    """The features of a dense row that would take about as long to search as one of `array`."""
    d, meta = int(array.shape[1]), sparse_meta(array)
    return d if meta is None else min(d, _SPARSE_ROW_COST + int(_SPARSE_VALUE_COST * meta.filled))


def bytes_of_a_row(array: DeviceArray | da.Array, dtype: np.dtype | None = None) -> int:
    """The memory that a mean row of `array` takes, perhaps as another `dtype`."""
    if (meta := sparse_meta(array)) is None:
        return int(array.shape[1] * (dtype or array.dtype).itemsize)
    return ROW_BYTES + math.ceil(VALUE_BYTES * meta.filled)


def first_rows(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(itertools.accumulate(sizes[:-1], initial=0))


def row_spans(sizes: Sequence[int]) -> list[range]:
    return list(
        itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    )


def is_computed(array: DeviceArray | da.Array) -> bool:
    """Whether `array` takes no further memory to hold: it is not lazy, or is persisted."""
    if not isinstance(array, da.Array):
        return True
    chunks = array.dask.layers[array.name]
    return chunks.is_materialized() and not any(
        isinstance(chunk, tuple | Task | Alias) for chunk in chunks.values()
    )


def shared(name: str, value: object) -> da.Array:
    """A value as an array that `map_blocks` hands to every block's task."""
    return da.Array({(name,): DataNode((name,), value)}, name, (), meta=np.empty((), object))
