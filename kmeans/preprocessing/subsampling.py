"""Fit on some of the rows, then score on all of them, reading everything only twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import call

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import first_rows, row_spans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.points import apply_pass, scan_visit
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Score, joined
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.scan import Arithmetic, Scan, check_magnitude
from kmeans.preprocessing.inspection import KeptRows
from kmeans.reading.chunks import blocks_of, from_calls

_STREAM = 2**33


@dataclass(frozen=True)
class Subsample:
    """One random row from each of `size` equal stretches of the `n` rows.

    That gives exactly `size` rows, whatever the chunks, and each chunk finds its own.
    """

    n: int
    size: int
    seed: int

    def of(self, array: DeviceArray | da.Array, kept: Sequence[KeptRows]) -> DeviceArray | da.Array:
        """The sample of a 2-D `array`. If some rows are left out, `kept` tells each block's."""
        if not kept:
            sizes = array.chunks[0] if isinstance(array, da.Array) else [len(array)]
            kept = [KeptRows(span, len(span)) for span in row_spans(sizes)]
        starts = first_rows([block.n_kept for block in kept])
        edges = [self._taken_before(row) for row in (*starts, self.n)]
        takes = [
            partial(self._take, block.bits, start, range(*stretches))
            for block, start, stretches in zip(kept, starts, pairwise(edges), strict=True)
        ]
        if not isinstance(array, da.Array):
            blocks = (array[block.span.start : block.span.stop] for block in kept)
            return joined(*map(call, takes, blocks))
        chunks = blocks_of(array.rechunk((tuple(len(block.span) for block in kept), -1)))
        layout = np.diff(edges).tolist(), array.shape[1:]
        return from_calls("sample", takes, layout, meta_of(array), chunks)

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
        self, bits: np.ndarray | None, start: int, stretches: range, rows: DeviceArray
    ) -> DeviceArray:
        """Those of a block's given `rows` that are drawn. Its kept ones begin at `start`."""
        numbers = self.numbers(stretches.start, stretches.stop - 1) - start
        if bits is not None:
            numbers = np.flatnonzero(np.unpackbits(bits))[numbers]
        return rows[np.asarray(numbers, like=rows) if is_cupy(rows) else numbers]


def score_all(
    runner: PassRunner, centroids: np.ndarray, arithmetic: Arithmetic
) -> tuple[Score, np.ndarray]:
    """The score and any `cluster_weights` of all the rows, from one pass that scans them too.

    The weights are scaled as the sample's were.
    """
    result = runner.run("score", partial(_scan_and_score, centroids, arithmetic))
    n, d = result.scan.n_rows, runner.sources[0].shape[1]
    Arithmetic.of(result.scan, n, d, weighted=len(runner.sources) > 1)  # raises for a flaw
    return result.score, result.weights


@dataclass(frozen=True)
class _Scanned:
    scan: Scan
    score: Score | None  # None after a flaw
    weights: np.ndarray | int = 0

    def __add__(self, other: _Scanned) -> _Scanned:
        score = self.score and other.score and self.score + other.score
        return _Scanned(self.scan + other.scan, score, self.weights + other.weights)


def _scan_and_score(centroids: np.ndarray, arithmetic: Arithmetic, visit: Visit) -> _Scanned | None:
    scan = scan_visit(False, visit)
    if scan.n_rows == 0:
        return None
    if scan.is_flawed:
        return _Scanned(scan, None)
    check_magnitude("points", scan.points.largest, *visit.rows.shape)
    arithmetic = replace(arithmetic, magnitude=scan.points.largest)
    score = apply_pass(arithmetic, BlockPasses.score, (centroids,), visit)
    weights = None
    if visit.given_weights is not None:
        weights = apply_pass(arithmetic, BlockPasses.cluster_weights, (centroids,), visit)
    return _Scanned(scan, score, 0 if weights is None else weights)
