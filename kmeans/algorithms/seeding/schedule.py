"""The rounds of a start by steps: how many clusters, how many rows, and how fast they forget."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from kmeans.kernels.interface import pass_work

STEPS_A_ROUND = 2

_GROWTH, _GROWING_RATE = 1.5, 0.25
_PASSES, _CHEAP_PASSES = 3.0, 5.5  # over the sample; those in cells or of sparse rows are cheap
_FEW_ROWS = 32  # for each cluster; on fewer, further passes only fit their noise
_LEAST_WORK = 2**31  # multiply-adds, which allow a small job more passes
_AMPLE_DRAWS = 400  # rows for each cluster, from which it needs no such extra passes
_MOST_DRAWS = 3000  # rows for each cluster; more teach it next to nothing
_LEAST_ROUNDS = 6
_LEAST_DRAWS, _LEAST_BATCH = 4, 256  # rows in a step, for each cluster and in all
_MOST_DRAWN = 0.25  # of the sample, in a step: its noise is what gets past poor minima
_STEPS_A_DRAW = 8  # steps, and their rows for each cluster, grow in this proportion
_FIRST_RATE, _WHOLE_RATE = 0.375, 0.875
_MOST_MOVED, _MOVING = 0.05, 0.85  # shares of the clusters in a round, and of the rounds
_LEAST_CELLS, _MOST_PROBED = 25, 0.25  # fewer cells, or a larger share of them, would save nothing


class Round(NamedTuple):
    """Some steps, and then a move."""

    k: int  # the clusters during the steps
    size: int  # the rows in a batch
    rates: tuple[float, ...]  # one for each step
    added: int = 0  # the clusters that are split, to make as many new ones
    most_moved: int = 0  # the centroids that may leave their clusters, to split others


@dataclass(frozen=True)
class Schedule:
    """The start of k clusters on a sample of n rows. Changing anything here changes results."""

    n: int
    d: int
    width: int  # the values in a row, which are fewer than d if it is sparse
    k: int
    effort: float

    @property
    def n_cells(self) -> int:
        return math.isqrt(self.k) // 2

    @property
    def n_probes(self) -> int:
        """The cells in which a centroid is sought, or 0 for all. More features need more."""
        probes = max(4, round(0.6 * math.sqrt(self.d * max(self.effort, 0.5))))
        saves = self.n_cells >= _LEAST_CELLS and probes <= _MOST_PROBED * self.n_cells
        return probes if saves and self.width == self.d else 0

    def rounds(self) -> list[Round]:
        """Grow from one cluster to k, and then let those settle."""
        are_cheap = self.n_probes or self.width < self.d
        passes = _CHEAP_PASSES if are_cheap and self.n >= _FEW_ROWS * self.k else _PASSES
        affordable = _LEAST_WORK / pass_work(self.n, self.k, self.width)
        passes = max(passes, min(affordable, _AMPLE_DRAWS * self.k / self.n))
        draws = self.effort * min(passes * self.n / self.k, _MOST_DRAWS)
        rows_each = min(math.sqrt(draws / _STEPS_A_DRAW), _MOST_DRAWN * self.n / self.k)
        rows_each = max(rows_each, _LEAST_DRAWS)  # for each cluster, in a step
        rounds, k = [], 1
        while k < self.k:
            added = min(max(int(k * _GROWTH), k + 1), self.k) - k
            rounds.append(self._round(k, rows_each, [_GROWING_RATE] * STEPS_A_ROUND, added))
            k += added

        wanted = draws * k / self._size(k, rows_each) / STEPS_A_ROUND
        count = max(round(wanted), math.ceil(_LEAST_ROUNDS * math.sqrt(self.effort)), 1)
        last_rate = min(1 / count, _FIRST_RATE / 2)
        for done in range(count):
            shares = [(done + step / STEPS_A_ROUND) / count for step in range(STEPS_A_ROUND)]
            rates = [last_rate + (_FIRST_RATE - last_rate) * _eased(share) for share in shares]
            moves = math.ceil(_MOST_MOVED * k * (1 - done / count)) * (done + 1 < _MOVING * count)
            rounds.append(self._round(k, rows_each, rates, 0, moves))
        return rounds

    def _round(self, k: int, rows_each: float, rates: list[float], *move: int) -> Round:
        size = self._size(k, rows_each)
        is_whole = size == self.n  # there is then no noise to average out
        return Round(k, size, tuple(_WHOLE_RATE if is_whole else rate for rate in rates), *move)

    def _size(self, k: int, rows_each: float) -> int:
        """A step handles every value of the centroids, which sparse rows must outweigh."""
        return min(max(int(rows_each * k), _LEAST_BATCH, self.d // (2 * self.width)), self.n)


def _eased(share: float) -> float:
    """From 1 to 0, slowly at both ends. A cosine would not have the same bits everywhere."""
    return 1 - share * share * (3 - 2 * share)
