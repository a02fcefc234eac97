"""What a pass returns for one block. Partials combine with `+`, in any order, to the same bits.

One that is large, and has a part for each cluster, can also `split`, so that workers share its sum.
"""

from __future__ import annotations

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from toolz import merge, merge_with

from kmeans.kernels.arrays import DeviceArray, aligned_empty, finished, is_cupy, to_host
from kmeans.kernels.compiling import kernel
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.kernels.sparse.sums import SparseSums

_SMALL_SUMS = 2**19  # bytes; larger ones are worth huge pages


@dataclass(frozen=True)
class Changes:
    """What one assignment adds to the totals of the clusters that gained or lost a row."""

    n_changed: int
    clusters: np.ndarray  # (m,), ascending
    counts: np.ndarray  # (m,) int64
    weights: np.ndarray  # (m, limbs, 1) int64
    sums: DeviceArray  # (m, limbs, d) int64, which a GPU keeps within its process; or sparse

    def __add__(self, addend: Changes | QueuedChanges) -> Changes:
        other = fetched(addend)
        n_changed, (a, b) = self.n_changed + other.n_changed, (self.sums, other.sums)
        are_dense = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        if (
            are_dense
            and a.nbytes <= _SMALL_SUMS
            and self.clusters.tobytes() == other.clusters.tobytes()
        ):
            counts, weights = self.counts + other.counts, self.weights + other.weights
            return Changes(n_changed, self.clusters, counts, weights, a + b)
        clusters = np.flatnonzero(np.bincount(np.concatenate([self.clusters, other.clusters])))
        places = clusters.searchsorted(self.clusters), clusters.searchsorted(other.clusters)

        def merged(left: DeviceArray, right: DeviceArray) -> DeviceArray:
            if isinstance(left, SparseSums):
                return left.merged(right, places, len(clusters))
            shape = len(clusters), *left.shape[1:]
            if is_cupy(left) and is_cupy(right):
                result = np.zeros_like(left, shape=shape)
                result[places[0]] = left
                result[places[1]] += right
                return finished(result)
            result, width = aligned_empty(shape, np.int64), math.prod(shape[1:])
            result.fill(0)
            for rows, where in zip((left, right), places, strict=True):
                _add_rows(np.ravel(to_host(rows)), where, width, result.ravel())
            return result

        return Changes(
            n_changed,
            clusters,
            merged(self.counts, other.counts),
            merged(self.weights, other.weights),
            merged(self.sums, other.sums),
        )

    def split(self, are_leaving: Callable[[np.ndarray], np.ndarray]) -> tuple[Changes, Changes]:
        """Two parts that add up to this. The second has the clusters that `are_leaving` marks."""

        def part(n_changed: int, rows: np.ndarray) -> Changes:
            arrays = self.clusters, self.counts, self.weights, self.sums
            return Changes(n_changed, *(finished(array[rows]) for array in arrays))

        marks = are_leaving(self.clusters)
        return part(self.n_changed, np.flatnonzero(~marks)), part(0, np.flatnonzero(marks))

    def narrowed(self) -> tuple[Any, ...]:
        """Like `__reduce__`, but the sums stay on their device."""
        if isinstance(self.sums, SparseSums):
            return Changes, tuple(vars(self).values())
        # Sending these is a good part of an epoch on a cluster, and most limbs are far from full.
        limbs = [_narrowed(self.sums[:, limb]) for limb in range(self.sums.shape[1])]
        return _widened, (self.n_changed, self.clusters, self.counts, self.weights, limbs)

    def __reduce__(self) -> tuple[Any, ...]:
        return replace(self, sums=to_host(self.sums)).narrowed()  # the client may have no GPU


class QueuedChanges(ABC):
    """Changes that a GPU may still be working on. They stay there until somebody needs them."""

    @property
    @abstractmethod
    def is_here(self) -> bool:
        """Whether work that this thread queues comes after theirs."""

    @abstractmethod
    def fetched(self) -> Changes:
        """Wait for them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.fetched().__reduce__()


def fetched(result: Any) -> Any:
    """A pass's `result`, once its device is done with it."""
    return result.fetched() if isinstance(result, QueuedChanges) else result


@kernel
def _add_rows(rows: np.ndarray, places: np.ndarray, width: int, out: np.ndarray) -> None:
    """NumPy would gather a copy of the places first."""
    for i, place in enumerate(places):
        source, target = rows[i * width :], out[place * width :]
        for j in range(width):
            target[j] += source[j]


def _narrowed(limb: DeviceArray) -> DeviceArray:
    largest = max(int(limb.max()), -int(limb.min())) if limb.size else 0
    return limb.astype(np.min_scalar_type(-largest - 1), order="C", copy=False)


def _widened(*fields: Any) -> Changes:
    n_changed, clusters, counts, weights, limbs = fields
    shape = len(clusters), len(limbs), limbs[0].shape[1]
    if is_cupy(limbs[0]):
        sums = np.empty_like(limbs[0], np.int64, shape=shape)
    else:
        sums = aligned_empty(shape, np.int64)
    for place, limb in enumerate(limbs):
        sums[:, place] = limb
    return Changes(n_changed, clusters, counts, weights, finished(sums))


@dataclass(frozen=True)
class Score:
    """How well centroids fit, by direct distances."""

    counts: np.ndarray  # (k,) rows a cluster
    occupied: np.ndarray  # (k,) whether a cluster has a row of positive weight
    inertia: int  # exact, in units of 2**-1074

    def is_full(self, n_fixed: int = 0) -> bool:
        """Whether no cluster after the fixed ones is empty, or no row is left to fill one."""
        return bool(self.occupied[n_fixed:].all()) or self.inertia == 0

    def __add__(self, other: Score) -> Score:
        return Score(
            self.counts + other.counts, self.occupied | other.occupied, self.inertia + other.inertia
        )


@dataclass(frozen=True)
class Cover:
    """A sum for each of m centroids, such as the weight of its rows, and an inertia."""

    weights: np.ndarray  # (m, limbs, 1) int64
    inertia: int

    def __add__(self, other: Cover) -> Cover:
        return Cover(self.weights + other.weights, self.inertia + other.inertia)


@dataclass(frozen=True)
class Several:
    """The results of passes that share one reading."""

    results: tuple[Any, ...]

    def __add__(self, other: Several) -> Several:
        return Several(tuple(map(operator.add, self.results, other.results)))


@dataclass(frozen=True)
class RowErrors:
    """Figures for each row, so only for a sample. These combine in row order."""

    labels: DeviceArray
    errors: DeviceArray  # weight times distance
    costs: DeviceArray  # what the error would grow by without the row's centroid

    def __add__(self, other: RowErrors) -> RowErrors:
        return RowErrors(*map(joined, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Picks:
    """The `limit` rows of highest priority, highest first, a tie going to the earlier row."""

    limit: int
    distinct: bool  # whether a row equal to an earlier pick is passed over
    priorities: np.ndarray
    numbers: np.ndarray
    rows: DeviceArray  # a GPU keeps a sample's until they leave its process
    weights: np.ndarray
    masses: np.ndarray  # the sampling weights, before the random factor

    @classmethod
    def best_of(cls, limit: int, distinct: bool, *columns: np.ndarray) -> Picks:
        """Pick from the unordered priorities, numbers, rows, weights and masses in `columns`."""
        priorities, numbers, rows, *_ = columns
        order = np.lexsort((numbers, -priorities))
        if distinct:
            order = order[first_occurrences(rows[order])]
        return cls(limit, distinct, *(finished(column[order[:limit]]) for column in columns))

    def __add__(self, other: Picks) -> Picks:
        columns = (
            joined(getattr(self, name), getattr(other, name))
            for name in ("priorities", "numbers", "rows", "weights", "masses")
        )
        return Picks.best_of(self.limit, self.distinct, *columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Picks, tuple(map(to_host, vars(self).values()))


def joined(*arrays: DeviceArray) -> DeviceArray:
    """One array of all their rows, to be read only. Neighbouring views of an array need no copy."""
    if all(map(is_cupy, arrays)):
        return arrays[0] if len(arrays) == 1 else finished(np.concatenate(arrays))
    first = to_host(arrays[0])
    if isinstance(first, np.ndarray) and all(
        itertools.starmap(_adjoin, itertools.pairwise(arrays))
    ):
        shape = sum(map(len, arrays)), *first.shape[1:]
        return (
            np.lib.stride_tricks.as_strided(first, shape, writeable=False) if arrays[1:] else first
        )
    return np.concatenate([to_host(array) for array in arrays])


def _adjoin(a: DeviceArray, b: DeviceArray) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or a.base is None:
        return False
    is_alike = a.base is b.base and a.dtype == b.dtype and a.strides == b.strides
    return is_alike and a.ctypes.data + len(a) * a.strides[0] == b.ctypes.data


@dataclass(frozen=True)
class Sample:
    """A bounded number of weighted rows that stand for all the points.

    They are drawn by priority sampling (Duffield, Lund and Thorup). If t is the highest priority
    left out, a row of mass m was drawn with probability min(1, m / t), and dividing its weight by
    that makes every weighted sum over the sample unbiased.
    """

    rows: DeviceArray
    weights: np.ndarray

    @classmethod
    def of(cls, picks: Picks, size: int) -> Sample:
        """From the `size` + 1 picks of highest priority, or all that there are."""
        weights = picks.weights[:size]
        if len(picks.rows) > size:
            weights = weights * np.maximum(picks.priorities[size] / picks.masses[:size], 1)
        return cls(picks.rows[:size], weights)

    def thinned(self, size: int, stream: Stream) -> Sample:
        """At most `size` of the rows, with the same mix of common and rare ones."""
        if len(self.rows) <= size:
            return self
        kept = np.argsort(stream.uniform(0, len(self.rows)), kind="stable")[:size]
        return Sample(self.rows[kept], self.weights[kept])

    def __reduce__(self) -> tuple[Any, ...]:
        return Sample, (to_host(self.rows), self.weights)


@dataclass(frozen=True)
class CellSamples:
    """A sample of each of some cells, in parts that go by their blocks' first rows."""

    parts: dict[int, dict[int, Sample]]

    def __add__(self, other: CellSamples) -> CellSamples:
        return CellSamples(merge_with(merge, self.parts, other.parts))

    def sample(self, cell: int) -> Sample:
        parts = [part for _, part in sorted(self.parts[cell].items())]
        weights = np.concatenate([part.weights for part in parts])
        return Sample(joined(*(part.rows for part in parts)), weights)


def first_occurrences(rows: np.ndarray | SparseRows) -> np.ndarray:
    """The ascending positions of the `rows` that equal no earlier one."""
    if isinstance(rows, SparseRows):
        spans = itertools.starmap(slice, itertools.pairwise(rows.starts.tolist()))
        texts = [rows.columns[span].tobytes() + rows.values[span].tobytes() for span in spans]
        return np.sort(np.unique(np.array(texts, object), return_index=True)[1])
    rows = np.ascontiguousarray(rows + 0)  # adding zero turns -0.0 into 0.0
    whole_rows = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    return np.sort(np.unique(whole_rows, return_index=True)[1])
