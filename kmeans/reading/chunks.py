"""Cut rows into chunks, and build Dask arrays and frames with a task for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from kmeans.engine.arrays import bytes_of_a_row, check_task_graphs, fresh_name
from kmeans.engine.placement.layout import MAX_BLOCK_ROWS
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray

# Large enough to pay for a task, and small enough to read again every epoch in little memory.
CHUNK_BYTES = 2**26

Result = TypeVar("Result")


def rows_per_chunk(row_bytes: int) -> int:
    # A narrow row's label, distance and scratch outweigh the row itself.
    return max(1, min(MAX_BLOCK_ROWS, CHUNK_BYTES // max(1, row_bytes)))


def even_sizes(n: int, most: int, grain: int = 1) -> tuple[int, ...]:
    """Cut `n` into near-equal sizes of at most `most`: multiples of `grain`, if one fits."""
    grain = grain if grain <= most < n else 1
    n_grains = -(-n // grain)
    count = max(1, -(-n_grains // (most // grain)))
    edges = [min(n, n_grains * index // count * grain) for index in range(count + 1)]
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def slices(sizes: Iterable[int]) -> list[slice]:
    edges = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def masked(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    # Workers cannot send each other the default fill value, 999999, in a narrow dtype.
    return np.ma.MaskedArray(values, mask, fill_value=0)


def from_views(rows: DeviceArray) -> da.Array:
    """`rows` as a Dask array, without the copy and the hash that `from_array` makes."""
    check_task_graphs()
    name, (n, d) = fresh_name("points"), rows.shape
    sizes = even_sizes(n, rows_per_chunk(bytes_of_a_row(rows) if n else 1))
    graph = {(name, index, 0): rows[part] for index, part in enumerate(slices(sizes))}
    return da.Array(graph, name, (sizes, (d,)), meta=rows)


def from_calls(
    step: str,
    calls: Iterable[Callable[..., DeviceArray]],
    chunks: Sequence[Sequence[float]],
    meta: DeviceArray,
    inputs: Sequence[Any] = (),
) -> da.Array:
    """An array whose chunk i, in C order, is `calls[i](inputs[i])`, or else `calls[i]()`."""
    check_task_graphs()
    name = fresh_name(step)
    keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
    arguments = [[TaskRef(block.key)] for block in inputs] or [[]] * len(keys)
    tasks = zip(keys, calls, arguments, strict=True)
    layer: dict[Any, Task] = {key: Task(key, call, *given) for key, call, given in tasks}
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)


def delayed(step: str, call: Callable[[], Any]) -> Any:
    """`call` as one task, which Dask neither hashes nor looks into."""
    name = fresh_name(step)
    return Delayed(name, {name: Task(name, call)})


def on_workers(step: str, calls: Iterable[Callable[[], Result]]) -> list[Result]:
    """Run `calls` now, on Dask's current scheduler."""
    return list(compute(*(delayed(step, call) for call in calls)))


def blocks_of(array: da.Array) -> list[Any]:
    """The chunks as delayed values. Their graph is not fused, so that two results share work."""
    return list(array.to_delayed(optimize_graph=False).ravel())


def lazy_frame(partitions: list[Any], meta: Any, divisions: tuple[Any, ...] | None) -> Any:
    """A Dask DataFrame or Series of the delayed `partitions`, with exactly the dtypes of `meta`."""
    import dask.dataframe as dd
    import pandas as pd

    # from_delayed turns the columns of objects that it is told of, such as lists, into strings.
    bare = dd.from_delayed(partitions, pd.DataFrame(index=meta.index), divisions, verify_meta=False)
    return bare.map_partitions(lambda part: part, meta=meta, enforce_metadata=False)
