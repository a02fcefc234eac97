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

from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.exact.integer_sums import LOWEST_BIT, Extent, Grid
from kmeans.kernels.interface import Block
from kmeans.kernels.norms import exponents_along

_POINT = -4 * LOWEST_BIT  # the binary places of a sum: enough for its scaled digits times w·x²


@dataclass(frozen=True)
class Moments:
    """The exact sums of some rows. Those of several sets of rows add up."""

    weight: int  # of all the rows
    sums: np.ndarray  # (3, d) integers: of w, w·x and w·x², over the values that are there

    @classmethod
    def of(
        cls, rows: np.ndarray, holes: np.ndarray | None, weights: np.ndarray | None, squared: bool
    ) -> Moments:
        """The sums of `rows`, which are finite outside `holes`; of squares only if `squared`."""
        values = np.array(rows if holes is None else np.where(holes, 0, rows), np.float64)
        exponents = exponents_along(values, 0)
        values *= np.ldexp(1.0, -exponents)

        sums = np.zeros((3, rows.shape[1]), object)
        (weight,) = _column_sums(np.ones((len(rows), 1)), weights, 0)
        sums[0] = weight if holes is None else _column_sums(~holes, weights, 0)
        sums[1] = _column_sums(values, weights, exponents)
        if squared:
            for part in _squares(values, are_short=rows.dtype.itemsize <= 2 or rows.dtype == "f4"):
                sums[2] += _column_sums(part, weights, 2 * exponents)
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


def _column_sums(
    values: np.ndarray, weights: np.ndarray | None, exponents: np.ndarray | int
) -> np.ndarray:
    """The weighted sums of `values`, of size up to 1, times ``2**exponents``."""
    kernels, n = CpuKernels(), len(values)
    values = kernels.adopt(values)
    low, weight_exponent = _lowest_bit(kernels.extent(values)), 0
    if weights is not None:
        weight_exponent = math.frexp(weights.max())[1]
        weights = np.ldexp(weights, -weight_exponent)
        low += _lowest_bit(kernels.extent(weights.reshape(-1, 1)))
    grid = Grid.covering(low, 1, n)
    into_one = Moves.into(np.zeros(n, np.int32), 1)
    (limbs,) = kernels.move_sums(Block(values, 1.0, weights), into_one, grid)
    sums = sum(limb << (i * grid.width) for i, limb in enumerate(limbs.astype(object)))
    return sums << np.asarray(_POINT + grid.low + weight_exponent + exponents, object)


def _lowest_bit(extent: Extent) -> int:
    return math.frexp(extent.finest)[1] - 1 if extent.largest else 0


def _squares(values: np.ndarray, are_short: bool) -> Iterator[np.ndarray]:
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
