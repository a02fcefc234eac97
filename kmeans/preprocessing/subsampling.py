"""Fit on some of the rows, then score on all of them, reading everything only twice."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np

from kmeans.engine.arrays import first_rows, fresh_name
from kmeans.engine.placement import Placement
from kmeans.engine.points import apply_pass, scan_visit
from kmeans.engine.shares import Visit
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Score
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.scan import Arithmetic, Scan, check_magnitude

_STREAM = 2**33


@dataclass(frozen=True)
class Subsample:
    """One random row from each of `size` equal stretches of the `n` rows.

    That gives exactly `size` rows, whatever the chunks, and each chunk finds its own.
    """

    n: int
    size: int
    seed: int

    def of(self, array: DeviceArray | da.Array) -> DeviceArray | da.Array:
        if not isinstance(array, da.Array):
            return self._take((0,), array)
        array = array.rechunk({1: -1})
        starts = first_rows(array.chunks[0])
        sizes = tuple(np.diff([self._taken_before(row) for row in (*starts, self.n)]).tolist())
        take = partial(self._take, starts)
        name, chunks = fresh_name("sample"), (sizes, array.chunks[1])
        return da.map_blocks(take, array, name=name, chunks=chunks, meta=array._meta)

    def numbers(self, first: int, last: int) -> np.ndarray:
        """The rows drawn from stretches `first` to `last`."""
        whole, rest = divmod(self.n, self.size)
        stretches = np.arange(first, last + 2)
        # Python's integers carry the large part of stretch * n // size, which could overflow.
        base, carry = divmod(first * rest, self.size)
        edges = stretches * whole + base + (carry + (stretches - first) * rest) // self.size
        uniform = Stream(self.seed, _STREAM).uniform(first, last + 1 - first)
        return edges[:-1] + np.ceil(uniform * np.diff(edges)).astype(np.int64) - 1

    def _stretch_of(self, row: int) -> int:
        return ((row + 1) * self.size - 1) // self.n

    def _taken_before(self, row: int) -> int:
        stretch = self._stretch_of(min(row, self.n - 1))
        return stretch + int(self.numbers(stretch, stretch)[0] < row)

    def _take(
        self, starts: tuple[int, ...], rows: DeviceArray, block_id: tuple[int, int] = (0, 0)
    ) -> DeviceArray:
        start = starts[block_id[0]]
        numbers = self.numbers(self._taken_before(start), self._taken_before(start + len(rows)) - 1)
        numbers -= start
        return rows[np.asarray(numbers, like=rows) if is_cupy(rows) else numbers]


def score_all(
    placement: Placement, centroids: np.ndarray, arithmetic: Arithmetic
) -> tuple[Score, np.ndarray]:
    """The score and any `cluster_weights` of all the rows, from one pass that scans them too.

    The weights are scaled as the sample's were.
    """
    result = placement.run("score", partial(_scan_and_score, centroids, arithmetic))
    n, d = placement.sources[0].shape
    Arithmetic.of(result.scan, n, d, weighted=len(placement.sources) > 1)  # raises for a flaw
    return result.score, result.weights


@dataclass(frozen=True)
class _Scanned:
    scan: Scan
    score: Score | None  # None after a flaw
    weights: np.ndarray | int = 0

    def __add__(self, other: _Scanned) -> _Scanned:
        score = self.score and other.score and self.score + other.score
        return _Scanned(self.scan + other.scan, score, self.weights + other.weights)


def _scan_and_score(centroids: np.ndarray, arithmetic: Arithmetic, visit: Visit) -> _Scanned:
    scan = scan_visit(False, visit)
    if scan.is_flawed:
        return _Scanned(scan, None)
    check_magnitude("points", scan.points.largest, *visit.rows.shape)
    arithmetic = replace(arithmetic, magnitude=scan.points.largest)
    score = apply_pass(arithmetic, BlockPasses.score, (centroids,), visit)
    weights = 0
    if visit.weights is not None:
        weights = apply_pass(arithmetic, BlockPasses.cluster_weights, (centroids,), visit)
    visit.hints.labels = None  # there is no next pass
    return _Scanned(scan, score, weights)
