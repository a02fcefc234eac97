"""Small pieces of Dask array plumbing."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Iterator, Sequence

import dask.array as da
import numpy as np
from dask.task_spec import Alias, DataNode, Task

from kmeans.kernels.arrays import DeviceArray


def fresh_name(step: str) -> str:
    """A name for the dashboard that no other task has. Hashing the data would cost a pass."""
    return f"kmeans-{step}-{uuid.uuid4().hex}"


def has_unknown_rows(array: DeviceArray | da.Array) -> bool:
    return math.isnan(array.shape[0])


def first_rows(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(itertools.accumulate(sizes[:-1], initial=0))


def views(array: DeviceArray, sizes: Sequence[int]) -> Iterator[DeviceArray]:
    """`array` cut into blocks of `sizes` rows, without a copy."""
    for start, size in zip(first_rows(sizes), sizes, strict=True):
        yield array[start : start + size]


def is_computed(array: DeviceArray | da.Array) -> bool:
    """Whether `array` takes no further memory to hold: it is not lazy, or is persisted."""
    if not isinstance(array, da.Array):
        return True
    chunks = array.dask.layers[array.name]
    return chunks.is_materialized() and not any(
        isinstance(chunk, tuple | Task | Alias) for chunk in chunks.values()
    )


def shared(name: str, value: object) -> da.Array:
    """`value` as one node of a graph, which `map_blocks` then hands to every block's task."""
    return da.Array({(name,): DataNode((name,), value)}, name, (), meta=np.empty((), object))
