"""How rows are cut into blocks, and which worker owns each. No result depends on any of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kmeans.engine.arrays import width_of
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.interface import pass_work
from kmeans.kernels.sparse.rows import SparseRows

MAX_BLOCK_BYTES = 2**28
MAX_BLOCK_ROWS = 2**21  # bounds a task's scratch, which takes a few float64 a row
MIN_BLOCK_ROWS = 256
SMALL_CHUNK_BYTES = 2**24  # below this, a task for each chunk costs more than merging them once
STREAMED_BLOCK_BYTES = 2**26
GPU_FACTOR = 32  # so much larger are blocks on a GPU, which outruns Dask on ordinary ones
SMALL_ROWS = 2**12

_FEW_ROWS = 128  # so few are small at any k
_SMALL_WORK = 2**30  # multiply-adds that take as long as a trip through the scheduler
_AMPLE_ROWS = 2**15  # the search of so many outweighs the packing of any number of centroids


def block_sizes(
    chunks: Sequence[int],
    row_bytes: int,
    n_threads: int,
    k: int,
    streamed: bool = False,
    on_gpu: bool = False,
    max_bytes: float = math.inf,
) -> tuple[int, ...]:
    """The rows in each block, for input that comes in `chunks`, which may lie `on_gpu`.

    Scheduling can cost more than the arithmetic, so the aim is one block for each thread. Large
    chunks are never merged, as that would copy them.
    """
    n = sum(chunks)
    max_bytes = min(max_bytes, STREAMED_BLOCK_BYTES if streamed else MAX_BLOCK_BYTES)
    filled = [size for size in chunks if size]
    are_small = n * row_bytes < SMALL_CHUNK_BYTES * len(filled)
    max_rows = max(1, min(MAX_BLOCK_ROWS, int(max_bytes) // row_bytes))
    if on_gpu and not (streamed or are_small):
        max_rows *= GPU_FACTOR
    n_useful = max(1, min(n_threads, n // least_rows(k)))
    n_blocks = min(n, n_useful * math.ceil(n / (max_rows * n_useful)))

    if len(filled) > n_blocks and are_small:
        filled = [n]
    elif streamed and len(filled) >= n_useful:
        return tuple(filled)  # both halves of a chunk would wait for its one reading
    pieces = (max(round(size * n_blocks / n), math.ceil(size / max_rows)) for size in filled)
    return tuple(
        size * (i + 1) // count - size * i // count
        for size, count in zip(filled, pieces, strict=True)
        for i in range(count)
    )


def is_small(rows: DeviceArray, k: int) -> bool:
    """Whether `rows` are in host memory, and so few that the calling thread should label them."""
    if not isinstance(rows, np.ndarray | SparseRows) or len(rows) > SMALL_ROWS:
        return False
    return len(rows) <= _FEW_ROWS or pass_work(len(rows), k, width_of(rows)) <= _SMALL_WORK


def least_rows(k: int) -> int:
    """The smallest useful block. Every visit has a fixed cost for each of the k centroids."""
    return max(MIN_BLOCK_ROWS, min(2 * k, _AMPLE_ROWS))


def share_bytes(memory_limit: float, on_gpu: bool) -> float:
    """The most rows, in bytes, that one task may take. Dask cannot spill what a task is using."""
    return GPU_FACTOR * MAX_BLOCK_BYTES if on_gpu else memory_limit / 2


def owners(
    sizes: Sequence[int], holders: Sequence[str | None], capacities: Mapping[str, float]
) -> list[str]:
    """A worker for each block: rows in proportion to capacity, with few blocks moved.

    Those that must move are dealt in runs, so that the reduction's first steps stay on a worker.
    """
    rows_per_capacity = sum(sizes) / sum(capacities.values())
    ample = max(capacities.values()) / 2
    room = {worker: capacity * rows_per_capacity for worker, capacity in capacities.items()}
    idle = {worker for worker, capacity in capacities.items() if capacity >= ample}
    chosen: dict[int, str] = {}
    for block, (size, holder) in enumerate(zip(sizes, holders, strict=True)):
        if holder in room and (room[holder] >= 0.75 * size or holder in idle):
            chosen[block] = holder
            room[holder] -= size
            idle.discard(holder)

    if homeless := [block for block in range(len(sizes)) if block not in chosen]:
        workers = [worker for worker in room if room[worker] > 0]
        ends = np.cumsum([room[worker] for worker in workers])
        lengths = np.array([sizes[block] for block in homeless])
        middles = (np.cumsum(lengths) - lengths / 2) * ends[-1] / lengths.sum()
        chosen.update(
            zip(homeless, (workers[i] for i in np.searchsorted(ends, middles)), strict=True)
        )
    return [chosen[block] for block in range(len(sizes))]
