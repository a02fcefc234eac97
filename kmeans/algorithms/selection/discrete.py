"""Keep the gaps between a column's few values from passing for gaps between clusters.

Flags, one-hot categories, answers on a scale and small counts have gaps even if they are random.
So a row is moved at random within the stretch that its value stands for, which closes them. And
two clusters that only one such column tells apart are its values, not two clusters.

Sums run in row order, so the results are the same bits anywhere.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample
from kmeans.kernels.sparse.rows import SparseRows

_MOST_VALUES = 32  # of a discrete column; finer steps are lost in the separation's windows
_MOST_LEVELS = 7  # of one that cannot show clusters by itself
_ROWS_PER_VALUE = 3  # in a small sample, any column has few values
_MOST_COLUMNS = 512  # that are looked at, which bounds the memory for wide rows
_LEAST_DISTANCE = 1.0  # squared, in deviations, at which other columns tell two clusters apart
_LEAST_STAYING = 0.6  # of each one's rows, which those columns must leave nearer its own mean
_IDLE = 0.9  # of a column's scatter: clusters that leave so much of it do not follow the column


@dataclass(frozen=True)
class DiscreteColumns:
    """What a sample shows of its columns' values. Wide rows keep the columns with fewest zeros."""

    numbers: np.ndarray  # (m,) of those columns, among all
    values: np.ndarray  # (n, m)
    weights: np.ndarray  # (n,)
    n_values: np.ndarray  # (m,) distinct ones; 0 for a column that is not discrete
    offsets: np.ndarray  # (n, m) random moves, of up to halfway to the next value

    @classmethod
    def of(cls, sample: Sample, stream: Stream) -> DiscreteColumns | None:
        """None if no column of the `sample`, which is on the host, is discrete."""
        numbers, values = _fullest_columns(sample.rows)
        n_values = np.zeros(len(numbers), np.int64)
        offsets = np.zeros_like(values)
        uniform = stream.uniform(0, len(values))
        for column, cells in enumerate(values.T):
            levels = np.unique(cells).astype(np.float64)
            if 1 < len(levels) <= min(_MOST_VALUES, len(cells) // _ROWS_PER_VALUE):
                steps = np.pad(np.diff(levels), 1, "edge")
                level = np.searchsorted(levels, cells)
                below, above = steps[level] / 2, steps[level + 1] / 2
                n_values[column] = len(levels)
                offsets[:, column] = uniform * (below + above) - below
        return cls(numbers, values, sample.weights, n_values, offsets) if n_values.any() else None

    def moves(self, centroids: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The product of each row's offset with the way from its `other` centroid to its `own`.

        Only the column with the longest steps on that way moves. That closes the finer gaps too,
        whereas moving many columns would blur true clusters.
        """
        centroids = centroids[:, self.numbers]
        ways, rows = centroids[own] - centroids[other], np.arange(len(own))
        steps = np.ptp(self.values, axis=0) / np.maximum(self.n_values - 1, 1) * (self.n_values > 0)
        column = np.argmax(np.abs(ways) * steps, axis=1)
        moves: np.ndarray = ways[rows, column] * self.offsets[rows, column]
        return moves

    def alone_part(
        self, centroids: np.ndarray, labels: np.ndarray, pairs: np.ndarray, gaps: np.ndarray
    ) -> bool:
        """Whether one flag, category or scale is all that parts any of the `(p, 2)` clusters.

        The `gaps` are the squared distances between those `pairs` of centroids.
        """
        centroids, variable_of = centroids[:, self.numbers], cache(self._variable_of)
        for (first, second), gap in zip(pairs, gaps, strict=True):
            squares = np.square(centroids[first] - centroids[second])
            if not 0 < self.n_values[column := int(squares.argmax())] <= _MOST_LEVELS:
                continue
            variable = variable_of(column)
            leads = 2 * math.fsum(squares[variable]) > gap
            if leads and not self._differ(labels == first, labels == second, ~variable):
                return True
        return False

    def idle_scatters(self, clusterings: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[float]:
        """Each one's mean squared error in the discrete columns that none of them follows.

        A clustering is its centroids and the sample's labels.
        """
        errors = [
            _mean(np.square(self.values - centroids[:, self.numbers][labels]), self.weights)
            for centroids, labels in clusterings
        ]
        whole = _ColumnFigures.of(self.values, self.weights).variances
        is_idle = (self.n_values > 0) & (np.min(errors, axis=0) > _IDLE * whole)
        return [math.fsum(each[is_idle]) for each in errors]

    def _variable_of(self, column: int) -> np.ndarray:
        """A mask of `column` and, if it is one-hot, of the others that are never on with it."""
        variable = np.zeros(len(self.numbers), bool)
        if self.n_values[column] == 2:
            lowest = self.values.min(axis=0)
            while_on = self.values[self.values[:, column] > lowest[column]]
            variable = (self.n_values == 2) & (while_on == lowest).all(axis=0)
        variable[column] = True
        return variable

    def _differ(self, first: np.ndarray, second: np.ndarray, columns: np.ndarray) -> bool:
        """Whether two sets of rows lie apart in these `columns`, by more than chance explains."""
        if not (first.any() and second.any()):
            return True  # the sample cannot tell
        if not columns.any():
            return False
        sides = [(self.values[own][:, columns], self.weights[own]) for own in (first, second)]
        a, b = (_ColumnFigures.of(*side) for side in sides)
        # A flag's rows from two true clusters have a mean of their own, but few lie nearer to it.
        if min(_share_nearer(*sides[0], a, b), _share_nearer(*sides[1], b, a)) < _LEAST_STAYING:
            return False
        squares = np.square(a.means - b.means)
        variances = (a.size * a.variances + b.size * b.variances) / (a.size + b.size)
        with np.errstate(divide="ignore"):
            distance = math.fsum(squares[squares > 0] / variances[squares > 0])
        d = np.count_nonzero(variances)
        chance = (1 / a.size + 1 / b.size) * (d + 3 * math.sqrt(2 * d))  # chi-squared's upper end
        return bool(distance > _LEAST_DISTANCE + chance)


@dataclass(frozen=True)
class _ColumnFigures:
    size: float  # the number of equal rows that the weighted ones are worth
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> _ColumnFigures:
        size = 1 / math.fsum(np.square(weights / math.fsum(weights)))
        means = rows[0] + _mean(rows - rows[0], weights)  # which is exact for a constant column
        return cls(size, means, _mean(np.square(rows - means), weights))


def _mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.cumsum(weights[:, np.newaxis] * rows, axis=0)
    return np.asarray(sums[-1] / math.fsum(weights))


def _share_nearer(
    rows: np.ndarray, weights: np.ndarray, own: _ColumnFigures, other: _ColumnFigures
) -> float:
    """The share of the `rows` that are nearer their `own` mean than the `other`."""
    products = (rows - (own.means + other.means) / 2) * (own.means - other.means)
    is_nearer = np.cumsum(products, axis=1)[:, -1] > 0
    return math.fsum(weights[is_nearer]) / math.fsum(weights)


def _fullest_columns(rows: np.ndarray | SparseRows) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the columns with the fewest zeros, and their values."""
    if isinstance(rows, SparseRows):
        counts = np.bincount(rows.columns[rows.values != 0], minlength=rows.shape[1])
    else:
        counts = np.count_nonzero(rows, axis=0)
    numbers = np.sort(np.argsort(-counts, kind="stable")[:_MOST_COLUMNS])
    values = (
        rows.tocsr()[:, numbers].toarray() if isinstance(rows, SparseRows) else rows[:, numbers]
    )
    return numbers, values.astype(np.float64)
