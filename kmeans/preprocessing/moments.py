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

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import LOWEST_BIT, Extent, Grid
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.norms import exponents_along
from kmeans.kernels.preparation import Preparation

_POINT = -4 * LOWEST_BIT  # the binary places of a sum: enough for its scaled digits times w·x²


@dataclass(frozen=True)
class Moments:
    """The exact sums of some rows. Those of several sets of rows add up."""

    weight: int  # of all the rows
    sums: np.ndarray  # (3, d) integers: of w, w·x and w·x², over the values that are there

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
        values, sizes = preparer.widened(rows, holes)
        exponents = exponents_along(sizes[np.newaxis], 0)
        values *= kernels.adopt(np.ldexp(1.0, -exponents))

        sums, summed = np.zeros((3, rows.shape[1]), object), _Summer(kernels, weights)
        (weight,) = summed(kernels.xp.ones((len(rows), 1)), 0)
        sums[0] = weight if holes is None else summed(~holes, 0)
        sums[1] = summed(values, exponents)
        if squared:
            for part in _squares(values, are_short=rows.dtype.itemsize <= 2 or rows.dtype == "f4"):
                sums[2] += summed(part, 2 * exponents)
        return cls(weight, sums)

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.weight + other.weight, self.sums + other.sums)

    @property
    def empty_columns(self) -> list[int]:
        return [column for column, weight in enumerate(self.sums[0]) if not weight]

    def means(self) -> np.ndarray:
        return np.array([total / weight for weight, total, _ in self.sums.T])

    def deviations(self, fill: np.ndarray | None) -> np.ndarray:
        """The standard deviations, once the holes have their column's `fill`."""
        result = np.empty(self.sums.shape[1])
        for column, (weight, total, squares) in enumerate(self.sums.T):
            if fill is not None and weight < self.weight:
                value = Fraction(float(fill[column]))
                total += (self.weight - weight) * value
                squares += (self.weight - weight) * value**2
            result[column] = _root(Fraction(squares * self.weight - total**2, self.weight**2))
        return result


class _Summer:
    """Takes the weighted sums of columns, on one device."""

    def __init__(self, kernels: Kernels, weights: np.ndarray | None) -> None:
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
        into_one, weight_grid = kernels.xp.zeros(n, np.int32), Grid.covering(self._low, 1, n)
        (limbs,) = to_host(kernels.changes(block, None, into_one, 1, grid, weight_grid).sums)
        sums = sum(limb << (i * grid.width) for i, limb in enumerate(limbs.astype(object)))
        return sums << np.asarray(_POINT + grid.low + self._exponent + exponents, object)


def _lowest_bit(extent: Extent) -> int:
    return math.frexp(extent.finest)[1] - 1 if extent.largest else 0


def _squares(values: DeviceArray, are_short: bool) -> Iterator[DeviceArray]:
    """Arrays that add up to the exact squares (Dekker). Up to 26 bits, one is enough."""
    yield (rounded := values * values)
    if not are_short:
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
