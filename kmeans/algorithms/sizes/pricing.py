"""Offsets that meet the bounds on some rows near the borders. No pass is made here.

The prices of a transport problem are added to the present offsets. So only the clusters that are
out of bounds move rows, at least cost: a wider change could upset rows that were not gathered.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.sizes.limits import SizeBounds
from kmeans.kernels.cpu.transport import Solution, TransportProblem, transport
from kmeans.kernels.offsets import Borders

_ROUGH, _EXACT = 2.0**-6, 2.0**-30  # tolerances, as shares of `small_gap`
_LEAST_TOLERANCE = 2.0**-1070  # one that underflows to 0 would never end the auction
_MOST_TIGHTENINGS = 24
_LEAST_MARGIN = 2.0**-42  # of the costs, which is well above their rounding
_NEAR_ARCS = 16  # for each cluster, among which the margins are sought


class Priced(NamedTuple):
    """New offsets, and what may keep them from meeting the bounds."""

    offsets: np.ndarray
    tied: np.ndarray | None = None  # the clusters with rows on a border that no offset parts
    n_equal: int = 1  # the most equal rows that would have to be parted


def small_gap(costs: np.ndarray) -> float:
    """A small, positive difference between a row's two lowest `costs`. They must be in order."""
    gaps = np.diff(costs, axis=1)
    gaps = gaps[:, 0] if gaps[:, 0].any() else gaps.ravel()
    gaps = np.sort(gaps[gaps > 0])
    gap = gaps[len(gaps) // 4] if len(gaps) else costs.max() or 1.0
    return max(float(gap) / 16, _LEAST_TOLERANCE)


@dataclass
class Pricing:
    """The problem that one pass's `borders` pose, at the `offsets` that it had."""

    borders: Borders
    offsets: np.ndarray
    counts: np.ndarray  # of all the rows
    rate: float  # the chance that the pass looked at a row
    bounds: SizeBounds
    trust: float  # how far an offset may move, in median spans of a row's costs

    def __post_init__(self) -> None:
        labels, costs, k = self.borders.labels, self.borders.costs, len(self.offsets)
        self._span = float(np.sort(costs[:, -1] - costs[:, 0])[len(costs) // 2])
        self.is_cut_short = False  # whether some offset could not go as far as it had to
        self._gap = small_gap(costs)
        self._own = np.bincount(labels[:, 0], self.borders.copies, k).astype(np.int64)
        self._least, self._most = (np.full(k, bound) for bound in self.bounds)

    def roughly(self) -> Priced:
        """Offsets that leave rows on the borders, so sizes may be off by a few."""
        return self._priced(self._solved(_ROUGH).prices)

    def exactly(self) -> Priced:
        """Offsets under which each of the rows has one best cluster. `rate` must be 1.

        Equal rows go together. Where that breaks a bound, the bound is tightened to make room.
        """
        n, n_equal = self.counts.sum(), 1
        for _ in range(_MOST_TIGHTENINGS):
            prices, flows, is_cut_short = self._solved(_EXACT)
            if is_cut_short:
                return self._priced(prices)
            counts = self._counts_after(flows)
            if self.bounds.hold_for(counts):
                return self._with_margins(prices, flows.argmax(axis=1))
            parted = self.borders.copies[np.count_nonzero(flows, axis=1) > 1]
            n_equal = int(parted.max(initial=n_equal))
            if not self._tighten(counts, n):
                break
        return self._priced(prices, np.flatnonzero(self.bounds.misses(counts)), n_equal)

    def _priced(
        self, prices: np.ndarray, tied: np.ndarray | None = None, n_equal: int = 1
    ) -> Priced:
        offsets = self.offsets + prices
        return Priced(offsets - offsets.min(), tied, n_equal)

    def _solved(self, tolerance: float) -> Solution:
        # These rows stand for the changes alone: the pass has counted all the rows.
        least = self._own + np.floor(self.rate * (self._least - self.counts)).astype(np.int64)
        most = self._own + np.ceil(self.rate * (self._most - self.counts)).astype(np.int64)
        rows, reach = self.borders, self.trust * (self._span or self._gap)
        problem = TransportProblem(
            rows.labels, rows.costs, rows.copies, least, most, np.zeros(len(least)), reach
        )
        solution = transport(problem, self._gap, max(tolerance * self._gap, _LEAST_TOLERANCE))
        self.is_cut_short = solution.is_cut_short
        return solution

    def _counts_after(self, flows: np.ndarray) -> np.ndarray:
        """The sizes, if all copies of a row go where most of them do."""
        labels = self.borders.labels[np.arange(len(flows)), flows.argmax(axis=1)]
        moved = np.bincount(labels, self.borders.copies, len(self.counts)).astype(np.int64)
        counts: np.ndarray = self.counts - self._own + moved
        return counts

    def _tighten(self, counts: np.ndarray, n: int) -> bool:
        """Move each broken bound inwards by as much as it is missed. Return whether that can be."""
        least, most = self._least, self._most
        self._most = np.where(counts > self.bounds.most, (2 * most - counts).clip(least), most)
        raised = np.minimum(2 * least - counts, self._most)
        self._least = np.where(counts < self.bounds.least, raised, least)
        has_moved = (self._most != most).any() or (self._least != least).any()
        return bool(has_moved and self._least.sum() <= n <= self._most.sum())

    def _with_margins(self, prices: np.ndarray, places: np.ndarray) -> Priced:
        """Prices under which each row clearly prefers its place, or else the clusters that tie.

        The cheapest labels leave some rows exactly on a border. As in Bellman and Ford's algorithm,
        the clusters that rows would go to are raised until every row has the same least margin.
        """
        labels, rows = self.borders.labels, np.arange(len(places))
        totals = self.borders.costs + prices[labels]
        slack = totals - totals[rows, places, np.newaxis]
        slack[rows, places] = np.inf
        rank = min(_NEAR_ARCS * len(prices), slack.size - len(rows) - 1)
        reach = max(np.partition(slack, rank, axis=None)[rank], 2.0**-10 * self._gap)
        near, others = np.nonzero(slack <= reach)
        tails, heads, slack = labels[near, places[near]], labels[near, others], slack[near, others]

        least = _LEAST_MARGIN * totals[near, others]
        margin, rising = reach / 4, np.unique(heads)
        while margin > max(_LEAST_MARGIN * prices.max(), 4 * _EXACT * self._gap):
            rises = np.zeros(len(prices))
            for _ in range(len(prices) + 1):
                before = rises.copy()
                np.maximum.at(rises, heads, before[tails] + np.maximum(margin, least) - slack)
                rising = np.flatnonzero(rises > before)
                if rises.max() + margin > reach:
                    break
                if not len(rising):
                    return self._priced(prices + rises)
            margin /= 8
        return self._priced(prices, np.union1d(rising, tails[np.isin(heads, rising)]))
