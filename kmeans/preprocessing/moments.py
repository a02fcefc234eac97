"""Columns' weighted means and deviations, from one pass and whatever the chunks.

The sums of w, w·x and w·x² are kept as Python integers, so the usual cancellation in the mean
square less the squared mean costs nothing. Each slab's columns are first scaled by powers of two,
so that no square overflows, and only one below 2**-900 of its column's largest can be rounded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import LOWEST_BIT, Extent, Grid
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.norms import exponents_along
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.sparse.rows import SparseRows

_POINT = -4 * LOWEST_BIT  # the binary places of a sum: enough for its scaled digits times w·x²


@dataclass(frozen=True)
class Moments:
    """The exact sums of some rows. Those of several sets of rows add up."""

    weight: int  # of all the rows
    sums: np.ndarray  # (3, d) integers: of w over the holes, and of w·x and w·x² over the others

    @classmethod
    def of(
        cls,
        preparer: Preparation,
        rows: DeviceArray,
        holes: DeviceArray | None,
        weights: np.ndarray | None,
        squared: bool,
    ) -> Moments:
        """The sums of `rows`, which are finite outside `holes`; of squares only if `squared`."""
        kernels = kernels_for("gpu" if is_cupy(rows) else "cpu")
        sums, summed = np.zeros((3, rows.shape[1]), object), _Summer(kernels, weights)
        (weight,) = summed(kernels.xp.ones((len(rows), 1)), 0)
        columns: Any = slice(None)
        if not isinstance(rows, SparseRows):
            values, sizes = preparer.widened(rows, holes)
            exponents = exponents_along(sizes[np.newaxis], 0)
            values *= kernels.adopt(np.ldexp(1.0, -exponents))
        elif len(rows.values):  # they are one column of values, labelled by their own columns
            columns, labels = np.unique(rows.columns, return_inverse=True)
            holes = None if holes is None else holes[:, np.newaxis]
            values, _ = preparer.widened(rows.values[:, np.newaxis], holes)
            np.maximum.at(sizes := np.zeros(len(columns)), labels, np.abs(values[:, 0]))
            exponents = exponents_along(sizes[np.newaxis], 0)
            values *= np.ldexp(1.0, -exponents)[labels, np.newaxis]
            summed = _Summer(kernels, None if weights is None else rows.by_value(weights), labels)
        else:
            return cls(weight, sums)

        if holes is not None:
            sums[0, columns] = summed(holes, 0)
        sums[1, columns] = summed(values, exponents)
        if squared:
            for part in _squares(values, are_short=rows.dtype.itemsize <= 2 or rows.dtype == "f4"):
                sums[2, columns] += summed(part, 2 * exponents)
        return cls(weight, sums)

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.weight + other.weight, self.sums + other.sums)

    @property
    def empty_columns(self) -> list[int]:
        return [column for column, weight in enumerate(self.sums[0]) if weight == self.weight]

    def means(self) -> np.ndarray:
        return np.array(
            [total and total / (self.weight - holes) for holes, total, _ in self.sums.T], float
        )

    def deviations(self, fill: np.ndarray | None) -> np.ndarray:
        """The standard deviations, once the holes have their column's `fill`."""
        result = np.zeros(self.sums.shape[1])
        for column in np.flatnonzero(self.sums.astype(bool).any(axis=0)).tolist():
            holes, total, squares = self.sums[:, column]
            if fill is not None and holes:
                value = Fraction(float(fill[column]))
                total, squares = total + holes * value, squares + holes * value**2
            result[column] = _root(Fraction(squares * self.weight - total**2, self.weight**2))
        return result


class _Summer:
    """Takes the weighted sums of columns, on one device; or of one column by its `labels`."""

    def __init__(
        self, kernels: Kernels, weights: np.ndarray | None, labels: np.ndarray | None = None
    ) -> None:
        self._labels = None if labels is None else labels.astype(np.int32)
        self._kernels, self._weights, self._exponent, self._low = kernels, None, 0, 0
        if weights is not None:
            self._exponent = math.frexp(weights.max())[1]
            self._weights = kernels.adopt(np.ldexp(weights, -self._exponent))
            self._low = _lowest_bit(kernels.extent(self._weights.reshape(-1, 1)))

    def __call__(self, values: DeviceArray, exponents: np.ndarray | int) -> np.ndarray:
        """The sums of `values`, of size up to 1, times ``2**exponents``."""
        kernels, n = self._kernels, len(values)
        block = Block(kernels.adopt(values), 1.0, self._weights)
        grid = Grid.covering(self._low + _lowest_bit(kernels.extent(block.rows)), 1, n)
        labels, k = kernels.xp.zeros(n, np.int32), 1
        if self._labels is not None:
            labels, k = self._labels, int(self._labels.max()) + 1
        changes = kernels.changes(block, None, labels, k, grid, Grid.covering(self._low, 1, n))
        limbs = to_host(changes.sums).swapaxes(0, 1).reshape(grid.n_limbs, -1)
        sums = sum(limb << (i * grid.width) for i, limb in enumerate(limbs.astype(object)))
        return sums << np.asarray(_POINT + grid.low + self._exponent + exponents, object)


def _lowest_bit(extent: Extent) -> int:
    return math.frexp(extent.finest)[1] - 1 if extent.largest else 0


def _squares(values: DeviceArray, are_short: bool) -> Iterator[DeviceArray]:
    """Arrays that add up to the exact squares (Dekker). Up to 26 bits, `values` become the one."""
    if are_short:
        values *= values  # fresh memory for each slab would take longer than the sums
        yield values
    else:
        yield (rounded := values * values)
        spread = values * (2.0**27 + 1)
        high = spread - (spread - values)
        low = values - high
        yield ((high * high - rounded) + 2 * high * low) + low * low


def _root(square: Fraction) -> float:
    """The root of a number that may lie beyond float64's range."""
    if square <= 0:
        return 0.0
    exponent = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(square / Fraction(4) ** exponent), exponent)
