"""The order in which steps take a sample's rows."""

from __future__ import annotations

import itertools
import math

import numpy as np

from kmeans.kernels.exact.randomness import Stream

_GOLDEN = (math.sqrt(5) - 1) / 2


class Batches:
    """An endless sequence of rows, each as often as its mass says.

    A cycle is n equally spaced points on the running sum of the masses, so with equal masses it
    has each row once. It is walked by a golden stride, which spreads any stretch of it evenly over
    the rows, however those are sorted.
    """

    def __init__(self, weights: np.ndarray, masses: np.ndarray, stream: Stream) -> None:
        running, n = np.cumsum(masses), len(masses)
        self._weights, self._scaled = weights, weights / masses * running[-1]
        self._ends, self._stream = running / running[-1] * n, stream
        self._stride = next(s for s in itertools.count(int(n * _GOLDEN)) if math.gcd(s, n) == 1)
        self._first = int(stream.uniform(0, 1)[0] * n)
        self._cycle, self._rows = -1, np.empty(0, np.int32)
        self._offsets = np.empty(0, np.int64)  # of a batch's places in the cycle, from its first

    def at(self, position: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of `size` rows, and weights with which they stand for all."""
        n = len(self._weights)
        if size == n:
            return np.arange(n, dtype=np.int32), self._weights
        if self._cycle != position // n:
            self._cycle = position // n
            shift = self._stream.uniform(1 + self._cycle, 1)
            ends = np.minimum(self._ends + shift, n).astype(np.int64)
            self._rows = np.arange(n, dtype=np.int32).repeat(np.diff(ends, prepend=0))
        first = (self._first + position * self._stride) % n
        if len(self._offsets) != size:  # dividing is slow, and most batches have one size
            self._offsets = np.arange(size) * self._stride % n
        numbers = self._rows.take(self._offsets + (first - n))  # a negative index wraps round
        numbers.sort()
        return numbers, self._scaled.take(numbers) / size


def importances(weights: np.ndarray, cells: np.ndarray, squares: np.ndarray, k: int) -> np.ndarray:
    """Masses by which no small cluster is missed, from the rows' `cells` and `squares` in those.

    Rows count by their weight, by their error, and by their part in their cell's weight.
    None counts for more than one of k clusters does, as its copies would only crowd a batch.
    """
    of_cells = np.bincount(cells, weights)
    kinds = (1.0, weights), (1.0, weights * squares), (0.25, weights / of_cells[cells])
    totals = [np.cumsum(masses)[-1] for _, masses in kinds]
    parts = (
        masses / total * share
        for (share, masses), total in zip(kinds, totals, strict=True)
        if total
    )
    return np.minimum(sum(parts, np.zeros(len(weights))), 1 / k)
