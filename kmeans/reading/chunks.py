"""Lazy arrays and frames, made one part at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task

from kmeans.engine.arrays import fresh_name, has_unknown_rows
from kmeans.engine.layout import MAX_BLOCK_ROWS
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


def from_views(rows: DeviceArray) -> da.Array:
    """`rows` as a Dask array, without the copy and the hash that `from_array` makes."""
    name, (n, d) = fresh_name("points"), rows.shape
    sizes = even_sizes(n, rows_per_chunk(d * rows.dtype.itemsize))
    graph = {(name, index, 0): rows[part] for index, part in enumerate(slices(sizes))}
    return da.Array(graph, name, (sizes, (d,)), meta=rows)


def from_readers(
    readers: Iterable[Callable[[], np.ndarray]], chunks: tuple[Sequence[int], ...], dtype: np.dtype
) -> da.Array:
    """An array whose chunks, in C order, come from `readers`. No task depends on another."""
    name = fresh_name("read")
    keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
    graph = {key: Task(key, reader) for key, reader in zip(keys, readers, strict=True)}
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)


def from_delayed(blocks: Sequence[Any], width: int, dtype: np.dtype) -> da.Array:
    """An array of delayed `blocks` of whole rows, whose number is unknown."""
    name = fresh_name("rows")
    layer = {(name, i, 0): Alias((name, i, 0), block.key) for i, block in enumerate(blocks)}
    return da.Array(
        graph_above(blocks, name, layer),
        name,
        ((np.nan,) * len(blocks), (width,)),
        meta=np.empty((0, 0), dtype),
    )


def delayed(step: str, call: Callable[[], Any]) -> Any:
    """`call` as one task, which Dask neither hashes nor looks into."""
    name = fresh_name(step)
    return Delayed(name, {name: Task(name, call)})


def graph_above(collections: Sequence[Any], name: str, layer: dict[Any, Any]) -> HighLevelGraph:
    return HighLevelGraph.from_collections(name, layer, collections)


def on_workers(step: str, calls: Iterable[Callable[[], Result]]) -> list[Result]:
    """Run `calls` now, on Dask's current scheduler."""
    return list(dask.compute(*(delayed(step, call) for call in calls)))


def row_counts(array: da.Array) -> tuple[int, ...]:
    """The rows in each chunk. Unknown ones cost a pass."""
    if has_unknown_rows(array):
        return tuple(dask.compute(*map(dask.delayed(len), blocks_of(array))))
    return tuple(array.chunks[0])


def blocks_of(array: da.Array) -> list[Any]:
    """The chunks as delayed values. Their graph is not fused, so that two results share work."""
    whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.ndim > 1 else array
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def lazy_frame(partitions: list[Any], meta: Any, divisions: tuple[Any, ...] | None) -> Any:
    import dask.dataframe as dd

    # Dask would turn every column of objects, lists and bytes included, into strings.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(partitions, meta, divisions=divisions, verify_meta=False)
