"""Fit on some of the rows, then score on all of them, reading the points only twice."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import first_rows, row_spans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.points import apply_pass, scan_visit
from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Picks, Score, joined
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.scan import Arithmetic, Scan, check_magnitude
from kmeans.preprocessing.inspection import KeptRows
from kmeans.reading.chunks import blocks_of, from_calls

_STREAM = 2**33
_HEAVY = 4  # times the mean weight; an even sample does justice to lighter rows
_MOST_HEAVY = 2**20  # rows, as their numbers come to the client


@dataclass(frozen=True)
class HeavyRows:
    """A draw by weight among the rows that weigh more than `least`, which an even one could miss.

    It is priority sampling, as in `Sample`: a row of weight `sure` or more is always drawn.
    """

    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # ascending
    least: float = math.inf
    sure: float = math.inf

    @classmethod
    def of(cls, runner: PassRunner, size: int, seed: int) -> HeavyRows:
        """Up to half of a sample of `size` rows. The `runner` has only their column of weights."""
        most = min(size // 2, _MOST_HEAVY)
        draw = partial(_draw_by_weight, most + 1, Stream(seed, _STREAM + 1))
        picks: Picks = runner.run("inspect", draw)
        sure = float(picks.priorities[most]) if len(picks.numbers) > most else 0.0
        # This estimates the mean, but counts no row as heavier than `sure`: one giant hides none.
        mean = sure * (max(most, 1) / len(runner.sources[0]))
        least = _HEAVY * mean
        return cls(np.sort(picks.numbers[:most][picks.weights[:most] > least]), least, sure)

    def chances(self, weights: np.ndarray) -> np.ndarray:
        """With which rows of these `weights` are drawn."""
        shares = np.minimum(weights, self.sure) / self.sure if self.sure else 1.0
        return np.where(weights > self.least, shares, 0.0)


def _draw_by_weight(count: int, stream: Stream, visit: Visit) -> Picks:
    weights = np.asarray(np.ma.filled(to_host(visit.given), 0), np.float64)[:, 0]
    places = np.flatnonzero(np.isfinite(weights) & (weights > 0))  # a scan refuses bad ones
    uniform = stream.uniform(visit.first_given, len(weights))[places]
    weights = weights[places]
    with np.errstate(over="ignore"):
        priorities = np.minimum(weights / uniform, sys.float_info.max)
    numbers, no_rows = visit.first_given + places, np.empty((len(places), 0))
    return Picks.best_of(count, False, priorities, numbers, no_rows, weights, weights)


@dataclass(frozen=True)
class Stretches:
    """One random row from each of `size` equal stretches of `n` rows."""

    n: int
    size: int
    seed: int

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

    def taken_before(self, row: int) -> int:
        stretch = self._stretch_of(min(row, self.n - 1))
        return stretch + int(self.numbers(stretch, stretch)[0] < row)


@dataclass(frozen=True)
class Subsample:
    """The `heavy` rows, and an even draw from the rest of the `n`.

    That gives exactly `size` rows, whatever the chunks, and each chunk finds its own.
    """

    n: int
    size: int
    seed: int
    heavy: HeavyRows = field(default_factory=HeavyRows)

    @property
    def even(self) -> Stretches:
        """The draw from the rows that are left, which it numbers anew."""
        n_heavy = len(self.heavy.numbers)
        return Stretches(self.n - n_heavy, self.size - n_heavy, self.seed)

    def of(self, array: DeviceArray | da.Array, kept: Sequence[KeptRows]) -> DeviceArray | da.Array:
        """The sample of a 2-D `array`. If some rows are left out, `kept` tells each block's."""
        if not kept:
            sizes = array.chunks[0] if isinstance(array, da.Array) else [len(array)]
            kept = [KeptRows(span, len(span)) for span in row_spans(sizes)]
        even, heavy = self.even, self.heavy.numbers
        takes, lengths = [], []
        for block, start in zip(kept, first_rows([block.n_kept for block in kept]), strict=True):
            stop = start + block.n_kept
            first, last = heavy.searchsorted([start, stop]).tolist()
            stretches = range(even.taken_before(start - first), even.taken_before(stop - last))
            own = heavy[first:last] - start
            takes.append(partial(_take, even, stretches, start - first, own, block.bits))
            lengths.append(len(stretches) + len(own))
        if not isinstance(array, da.Array):
            blocks = (array[block.span.start : block.span.stop] for block in kept)
            return joined(*map(call, takes, blocks))
        chunks = blocks_of(array.rechunk((tuple(len(block.span) for block in kept), -1)))
        return from_calls("sample", takes, (lengths, array.shape[1:]), meta_of(array), chunks)

    def weights(
        self, given: DeviceArray | da.Array, kept: Sequence[KeptRows]
    ) -> DeviceArray | da.Array:
        """The sample's weights. A row that was likelier to be drawn weighs that much less."""
        weights = self.of(given, kept)
        if not len(self.heavy.numbers):
            return weights
        rule = replace(self.heavy, numbers=self.heavy.numbers[:0])  # tasks need not carry those
        lighten = partial(_lightened, rule, self.even.size / self.even.n)
        if not isinstance(weights, da.Array):
            return lighten(weights)
        lightens = [lighten] * weights.numblocks[0]
        return from_calls("sample", lightens, weights.chunks, np.empty((0, 0)), blocks_of(weights))


def _take(
    even: Stretches,
    stretches: range,
    start: int,
    heavy: np.ndarray,
    bits: np.ndarray | None,
    rows: DeviceArray,
) -> DeviceArray:
    """Those of a block's given `rows` that are drawn: the `heavy` ones, and one of each stretch.

    `bits` marks the kept rows. Those that are not heavy begin at `start`, as `even` counts them.
    """
    numbers = even.numbers(stretches.start, stretches.stop - 1) - start
    if len(heavy):
        numbers += (heavy - np.arange(len(heavy))).searchsorted(numbers, "right")
        numbers = np.union1d(numbers, heavy)
    if bits is not None:
        numbers = np.flatnonzero(np.unpackbits(bits))[numbers]
    return rows[np.asarray(numbers, like=rows) if is_cupy(rows) else numbers]


def _lightened(heavy: HeavyRows, even_chance: float, given: DeviceArray) -> np.ndarray:
    weights = to_host(given).astype(np.float64)
    chances = heavy.chances(np.asarray(weights))
    return weights * (even_chance / (chances + (1 - chances) * even_chance))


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
