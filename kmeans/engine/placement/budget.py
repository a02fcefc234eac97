"""What the workers' memory is spent on: hints first, then rows, then converted copies of those."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dask.utils import format_bytes

from kmeans.engine.placement import layout
from kmeans.engine.schedulers.interface import Memory
from kmeans.kernels.interface import BOUNDS_SHARE, HINT_BYTES

LIBRARY_BYTES = 300 * 2**20  # in a worker, once it has loaded the kernels

_SPILLS = 0.6  # the share of its limit that a worker's held data may take before Dask spills it
_PAUSES = 0.8  # the share that all its memory may take before Dask pauses it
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
    converted_share: float = 1.0  # of the rows; the others are converted again in every pass

    @property
    def is_streamed(self) -> bool:
        return self.held_share < 1

    @classmethod
    def of(cls, n: int, row_bytes: int, spare_bytes: float, n_threads: int) -> Budget:
        """Hints come first: they are smaller than their rows, and save more time."""
        all_hints = HINT_BYTES + BOUNDS_SHARE * row_bytes
        if spare_bytes >= n * (row_bytes + all_hints):
            return cls()
        in_use = 2 * n_threads * layout.STREAMED_BLOCK_BYTES
        per_row = max(spare_bytes - in_use, spare_bytes / 4, 0) / n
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

    def with_copies(self, copy_bytes: int, spare_bytes: float) -> Budget:
        """The same, with as many copies as fit in what the held rows leave. Both are for a row."""
        hint_bytes = min(self.hint_bytes, HINT_BYTES + BOUNDS_SHARE * copy_bytes)
        return replace(self, converted_share=min(max(spare_bytes - hint_bytes, 0) / copy_bytes, 1))


def wave_bytes(memory: Mapping[str, Memory] | None, threads: Mapping[str, int]) -> int:
    """For each thread, the rows and their results that are labelled at a time.

    There is no `memory` to count in the caller's own process, which has the rows already.
    """
    if memory is None:
        return layout.MAX_BLOCK_BYTES
    room = min(_usable(memory[worker]) / threads.get(worker, 1) for worker in memory)
    most = min(layout.STREAMED_BLOCK_BYTES, _MOST_RELAYED_BYTES / sum(threads.values()))
    return int(max(min(room / _BLOCKS_IN_USE, most), _LEAST_SENT_BYTES))


def _usable(memory: Memory) -> float:
    """What a worker can hold before it pauses."""
    return _PAUSES * memory.limit - max(memory.fixed, LIBRARY_BYTES)
