"""Find the offsets under which some centroids' clusters have the sizes that are asked for.

Each round gathers a bounded number of rows near the borders, and solves for those. While the sizes
are far off they come from a sample. The last rounds look at every row, and settle single ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.neighbours import nearest_few
from kmeans.algorithms.sizes.limits import SizeBounds
from kmeans.algorithms.sizes.pricing import Pricing
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.norms import directions
from kmeans.kernels.offsets import BorderSearch, CandidatePool, lifted
from kmeans.kernels.partials import Score
from kmeans.wording import counted

_BORDER_ROWS = 2**17  # of all the clusters together
_LEAST_ROWS, _FEWEST_ROWS = 128, 16  # of each; the second where k is very large
_MOST_ENTRIES = 2**24  # rows times their candidates
_USUAL_ENTRIES = 2**20
_FEW_CANDIDATES, _MANY_CANDIDATES = 8, 32  # clusters that a row may move to, at first
_MOST_ROUNDS = 200
_PATIENCE = 4  # rounds without a gain, after which more rows and candidates are gathered
_ROWS_A_MISS = 64  # that the gathered rows stand for
_NUDGED_ROWS = 2**23  # times the nudges, each of which takes two passes
_LEAST_NUDGES, _MOST_NUDGES = 8, 100
_LONGEST_NUDGE = 0.05  # of the way to the nearest other centroid
_FAR = 2.0**16  # times the usual gap between centroids; offsets that bridge it lose many digits


class SizesError(Exception):
    """Why no offsets meet the bounds."""


@dataclass
class Balancing:
    """One search for offsets. The first `n_fixed` centroids never move, and the others rarely."""

    points: PointSet
    bounds: SizeBounds
    stream: Stream
    centroids: np.ndarray
    offsets: np.ndarray
    n_fixed: int = 0

    def __post_init__(self) -> None:
        k = len(self.centroids)
        least = max(min(_LEAST_ROWS, _MOST_ENTRIES // (_FEW_CANDIDATES * k)), _FEWEST_ROWS)
        self._limit = max(_BORDER_ROWS // k, least)
        affordable = max(_USUAL_ENTRIES // self.points.n, _FEW_CANDIDATES)
        self._n_candidates = min(k, affordable, _MANY_CANDIDATES)
        self._trust = 1.0
        self._before_a_guess: tuple[np.ndarray, Score] | None = None  # the offsets, and their score

    def reach(self, slack: float = 0.0) -> Score:
        """Meet the bounds but for `slack` rows, and return the score. Tied centroids are nudged."""
        means = self.centroids
        fewest = math.inf  # rows out of bounds, since the last nudge
        n_nudges, n_equal = 0, 1
        most_nudges = np.clip(_NUDGED_ROWS // self.points.n, _LEAST_NUDGES, _MOST_NUDGES)
        n_stalled, may_sample = 0, True
        for _ in range(_MOST_ROUNDS):
            score = self._score_or_go_back()
            misses = self.bounds.misses(score.counts)
            if misses.sum() <= slack:
                return score
            n_stalled = n_stalled + 1 if misses.sum() >= fewest else 0
            fewest = min(fewest, misses.sum())
            if n_stalled == _PATIENCE:
                n_stalled, may_sample = 0, False
                self._look_further()

            wanted = min(_ROWS_A_MISS * misses.sum(), self.points.n)
            rate = min(1.0, self._limit * len(misses) / wanted) if may_sample else 1.0
            most = _MOST_ENTRIES // (self._n_candidates * np.count_nonzero(misses))
            limits = self._limit + np.minimum(2 * rate * misses, most).astype(np.int64)
            pricing = self._pricing(rate, score.counts, limits)
            priced = pricing.exactly() if rate == 1 else pricing.roughly()
            if pricing.is_cut_short and priced.tied is None:
                self._before_a_guess = self.offsets, score
            self.offsets = priced.offsets
            if priced.tied is not None:
                n_equal = max(n_equal, priced.n_equal)
                n_nudges += 1
                fewest = math.inf
                if n_nudges > most_nudges or self.n_fixed == len(means):
                    break
                self._nudge(means, priced.tied, n_nudges)
        raise SizesError(self._cause(n_equal, score.counts))

    def _score_or_go_back(self) -> Score:
        """A step that went as far as it might was a guess, and is undone if it misses far more."""
        score = self.points.score(lifted(self.centroids, self.offsets))
        if guess := self._before_a_guess:
            self._before_a_guess = None
            missed, before = (self.bounds.misses(it.counts).sum() for it in (score, guess[1]))
            self._trust *= 4 if missed <= before else 1 / 16
            if missed > 2 * before:
                self.offsets, score = guess
        return score

    def _pricing(self, rate: float, counts: np.ndarray, limits: np.ndarray) -> Pricing:
        """The problem at the present offsets. The `counts` must be exact if `rate` is below 1."""
        self.stream = self.stream.later(1)
        search = BorderSearch(self._candidates(counts), limits, rate)
        borders = self.points.borders(search, self.stream)
        if (n_equal := int(borders.copies.max())) > self.bounds.most:
            raise SizesError(
                f"cannot be met: {'' if rate == 1 else 'at least '}{n_equal:,} rows are equal, and "
                f"a cluster may have {self.bounds.most:,}. Equal rows cannot be parted. "
                "Allow larger clusters, or drop the repeats."
            )
        counts = borders.counts if rate == 1 else counts
        # With every cluster as a candidate, the rows cannot mislead.
        trust = self._trust * (len(counts) if self._n_candidates == len(counts) else 1)
        bounds = self.bounds
        if rate < 1:
            bounds = bounds.with_room(self.points.n / len(counts))
        return Pricing(borders, self.offsets, counts, rate, bounds, trust)

    def _candidates(self, counts: np.ndarray) -> tuple[CandidatePool, ...]:
        """A row's best in each of several pools, since its best overall are often too alike.

        One has the clusters that lack rows, which may all be far from it. The others go by offset:
        a far cluster with a low one can take a whole dense region, if that falls a little.
        """
        centroids, m = lifted(self.centroids, self.offsets), self._n_candidates
        if m == len(counts):
            return (CandidatePool(np.arange(m), centroids, m),)
        lacks = self.bounds.lacking(counts)
        by_offset = np.argsort(self.offsets, kind="stable")
        pools = [
            part[lacks[part] == has_lack]
            for part in np.array_split(by_offset, 2)
            for has_lack in (True, False)
        ]
        return tuple(
            CandidatePool(some, centroids[some], min(len(some), m // 4 + 1))
            for some in map(np.sort, pools)
            if len(some)
        )

    def _look_further(self) -> None:
        """Gather more rows and candidates, since those so far have misled."""
        k = len(self.centroids)
        if 2 * min(self.points.n, 2 * self._limit * k) * self._n_candidates <= _MOST_ENTRIES:
            self._limit *= 2
            self._n_candidates = min(k, 2 * self._n_candidates)

    def _nudge(self, means: np.ndarray, tied: np.ndarray, number: int) -> None:
        """Put the `tied` centroids a little way from their `means`, to turn their borders."""
        (k, d), points = means.shape, self.points
        tied = tied[tied >= self.n_fixed]
        if not len(tied) or number % 8 == 0:
            tied = np.arange(self.n_fixed, k)
        gaps = self._gaps(means, tied)
        gaps[gaps == 0] = 2.0**-10 * points.arithmetic.magnitude
        length = min(number * k / points.n, _LONGEST_NUDGE)  # enough to pass a few rows
        self.stream = self.stream.later(1)
        ways = 2 * self.stream.uniform(0, len(tied) * d).reshape(-1, d) - 1
        moved = means[tied] + length / math.sqrt(d) * gaps[:, np.newaxis] * ways
        self.centroids = np.array(self.centroids)
        self.centroids[tied] = directions(moved, means[tied]) if points.on_sphere else moved
        self.centroids.flags.writeable = False

    def _gaps(self, centroids: np.ndarray, chosen: np.ndarray | slice) -> np.ndarray:
        """The distance from each `chosen` centroid to the nearest other one."""
        _, squares = nearest_few(self.points.kernels, centroids[chosen], centroids, 2)
        gaps: np.ndarray = np.sqrt(squares[:, 1])
        return gaps

    def _has_far_centroids(self) -> bool:
        gaps = self._gaps(self.centroids, slice(None))
        extent = np.ptp(self.centroids.astype(np.float64), axis=0).max()
        return bool(gaps.any() and extent > _FAR * np.median(gaps[gaps > 0]))

    def _cause(self, n_equal: int, counts: np.ndarray) -> str:
        if n_equal == 1 and self._has_far_centroids():
            return (
                "cannot be met. A cluster would have to take rows from so far away that float64 "
                "cannot tell the other clusters apart. Drop the outliers, such as a code for "
                "missing values, or allow a wider range."
            )
        rows = f"{n_equal:,} equal rows" if n_equal > 1 else "Rows that tie between two centroids"
        return (
            f"cannot be met. {rows} lie on a border between clusters, and cannot be parted. "
            f"The sizes came to {counts.min():,} to {counted(int(counts.max()), 'row')}, where "
            f"{self.bounds.least:,} to {self.bounds.most:,} are allowed. Allow a wider range."
        )
