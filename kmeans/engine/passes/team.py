"""Work on a sample that every worker has whole: each does a part, and all get every part."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmeans.engine.passes.shares import PartialResult
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Work
from kmeans.kernels.arrays import DeviceArray, finished
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import joined

SWAP = "refine"  # the name of a round, and of its tasks, in which no block is visited

_LEAST_SHARED = 2**26  # multiply-adds; on a CPU, less work takes less time than a swap
_GPU_SPEEDUP = 500  # over a thread, roughly
_MULTIPLY_ADDS = 16  # of a search, in the time of one in float64


class Member(NamedTuple):
    """What the client knows of a worker in a team."""

    n_threads: int
    n_rows: int  # of the points, which are shared out by the workers' speeds


class EmptyShare:
    """A worker's share in a round that only swaps parts. It has no blocks, so none is read."""

    def visit(self, operation: Callable[[Any], Any]) -> PartialResult:
        return PartialResult(operation(None), Work())


@dataclass(frozen=True)
class FoundRows:
    """The arrays for some stretches of rows. Neighbours are joined, so a message has few arrays."""

    arrays: dict[range, Sequence[DeviceArray]]

    def __add__(self, other: FoundRows) -> FoundRows:
        both, total = self.arrays | other.arrays, list[tuple[range, Sequence[DeviceArray]]]()
        for rows in sorted(both, key=lambda rows: rows.start):
            if total and total[-1][0].stop == rows.start:
                before, arrays = total[-1]
                total[-1] = range(before.start, rows.stop), list(map(joined, arrays, both[rows]))
            else:
                total.append((rows, both[rows]))
        return FoundRows(dict(total))


@dataclass(frozen=True)
class Team:
    """One worker's place among those that run the same algorithm."""

    kernels: Kernels
    threads: Threads
    place: int = 0
    capacities: Sequence[int] = (1,)  # of every member
    swap: Callable[[Any], Any] = lambda own: own  # adds up all the members' values
    on_gpus: bool = False  # whether every member uses one

    def mapped(
        self, function: Callable[[slice], Sequence[DeviceArray]], n: int, work: int
    ) -> list[DeviceArray]:
        """The arrays that `function` gives for all of `n` rows, on this worker's device."""
        n_swaps = math.ceil(math.log2(len(self.capacities)))
        if not n_swaps or work < n_swaps * _LEAST_SHARED * (_GPU_SPEEDUP if self.on_gpus else 1):
            return self._joined(self._on_threads(function, range(n), work))
        before, total = sum(self.capacities[: self.place]), sum(self.capacities)
        own = range(n * before // total, n * (before + self.capacities[self.place]) // total)
        parts = self._on_threads(function, own, work * len(own) // n)
        found = FoundRows({own: list(map(finished, self._joined(parts)))} if own else {})
        return list(map(self.kernels.adopt, self.swap(found).arrays[range(n)]))

    def _on_threads(
        self, function: Callable[[slice], Sequence[DeviceArray]], rows: range, work: int
    ) -> list[Sequence[DeviceArray]]:
        def on_part(part: slice) -> Sequence[DeviceArray]:
            return function(slice(rows.start + part.start, rows.start + part.stop))

        work = work // _MULTIPLY_ADDS if self.kernels.xp is np else 0  # threads would share a GPU
        return self.threads.in_parts(on_part, len(rows), work) if rows else []

    def _joined(self, parts: list[Sequence[DeviceArray]]) -> list[DeviceArray]:
        if len(parts) == 1:
            return list(parts[0])
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
