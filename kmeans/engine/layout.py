"""How rows are cut into blocks, which are held, and by whom. No result depends on any of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from kmeans.engine.arrays import width_of
from kmeans.engine.interface import Memory
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.interface import BOUNDS_SHARE, HINT_BYTES, pass_work
from kmeans.kernels.sparse.rows import SparseRows

MAX_BLOCK_BYTES = 2**28
MAX_BLOCK_ROWS = 2**21  # bounds a task's scratch, which takes a few float64 a row
MIN_BLOCK_ROWS = 256
SMALL_CHUNK_BYTES = 2**24  # below this, a task for each chunk costs more than merging them once
STREAMED_BLOCK_BYTES = 2**26
LIBRARY_BYTES = 300 * 2**20  # in a worker, once it has loaded the kernels
GPU_FACTOR = 32  # on both limits: a GPU is through an ordinary block before Dask has the next ready
SMALL_ROWS = 2**12

_FEW_ROWS, _SMALL_WORK = 128, 2**30  # multiply-adds: what a trip through the scheduler would cost
_SPILLS, _PAUSES = 0.6, 0.8  # Dask's shares of a worker's limit: for what it holds, and in all
_AMPLE_ROWS = 2**15  # the search of so many outweighs the packing of any number of centroids
_NEGLIGIBLE = 1 / 16  # of that limit
_BLOCKS_IN_USE = 8  # a thread's room, in blocks: half for hints, and half for copies on their way
_LEAST_SENT_BYTES = 2**20
_MOST_RELAYED_BYTES = 2**30  # the scheduler may have to hold a whole wave


@dataclass(frozen=True)
class Budget:
    """What the workers' spare memory is spent on."""

    held_share: float = 1.0  # of the rows; the others are read again in every pass
    hint_bytes: float = math.inf  # a row
    block_bytes: float = math.inf

    @classmethod
    def of(cls, n: int, row_bytes: int, spare_bytes: float, n_threads: int) -> Budget:
        """Hints come first: they are smaller than their rows, and save more time."""
        all_hints = HINT_BYTES + BOUNDS_SHARE * row_bytes
        if spare_bytes >= n * (row_bytes + all_hints):
            return cls()
        per_row = max(spare_bytes - 2 * n_threads * STREAMED_BLOCK_BYTES, spare_bytes / 4, 0) / n
        hint_bytes = min(all_hints, max(per_row / 2, HINT_BYTES)) if per_row >= HINT_BYTES else 0
        return cls((per_row - hint_bytes) / row_bytes, hint_bytes)

    @classmethod
    def of_sent(
        cls, n: int, row_bytes: int, memory: Mapping[str, Memory], threads: Mapping[str, int]
    ) -> Budget:
        """For rows from the client, all of which the workers must hold or spill.

        Hints and the blocks in use cannot be spilled, so they share what the rest leaves.
        """
        n_threads, room = sum(threads.values()), math.inf  # for each thread
        for worker in threads.keys() & memory.keys():
            limit = memory[worker].limit
            rows = n * row_bytes * threads[worker] / n_threads
            if rows > limit * _NEGLIGIBLE:
                left = _usable(memory[worker]) - min(rows, _SPILLS * limit)
                room = min(room, left / threads[worker])
        if room < _BLOCKS_IN_USE * _LEAST_SENT_BYTES:
            limits = sum(memory[worker].limit for worker in threads.keys() & memory.keys())
            raise MemoryError(
                f"The points take {format_bytes(n * row_bytes)}, and the workers have "
                f"{format_bytes(int(limits))} in all, of which each needs about "
                f"{format_bytes(LIBRARY_BYTES)} for itself. That is too little to hold or spill an "
                "array from this process. Save it to a file that the workers can read and pass "
                "the path, which is streamed; add workers or memory; or use no cluster."
            )
        hint_bytes = room / 2 * n_threads / n
        if hint_bytes >= HINT_BYTES + BOUNDS_SHARE * row_bytes:
            hint_bytes = math.inf
        return cls(1.0, hint_bytes if hint_bytes >= HINT_BYTES else 0, room / _BLOCKS_IN_USE)


def wave_bytes(memory: Mapping[str, Memory] | None, threads: Mapping[str, int]) -> int:
    """For each thread, the rows and their results that are labelled at a time.

    There is no `memory` to count in the caller's own process, which has the rows already.
    """
    if memory is None:
        return MAX_BLOCK_BYTES
    room = min(_usable(memory[worker]) / threads.get(worker, 1) for worker in memory)
    most = min(STREAMED_BLOCK_BYTES, _MOST_RELAYED_BYTES / sum(threads.values()))
    return int(max(min(room / _BLOCKS_IN_USE, most), _LEAST_SENT_BYTES))


def _usable(memory: Memory) -> float:
    """What a worker can hold before it pauses."""
    return _PAUSES * memory.limit - max(memory.fixed, LIBRARY_BYTES)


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
        return tuple(filled)  # the halves of a chunk would only wait for each other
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
    """Every visit handles all k centroids, which a block must have the rows to outweigh."""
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
    rows_per_capacity, ample = sum(sizes) / sum(capacities.values()), max(capacities.values()) / 2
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
