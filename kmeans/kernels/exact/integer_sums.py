"""Sums that do not depend on their order.

Floating-point addition rounds, so its result depends on the chunks and on who finishes first.
Integer addition does not. All the values of a fit are multiples of one power of two, so each
splits exactly into a few integer digits, and each digit is added to an int64 limb of its own.
The digits are narrow enough that no limb can overflow, so nothing is ever carried.

A value v is split from its highest limb down, with that limb's entry r of `Grid.rounders`:

    t = v + r;   digit = bits(t) - bits(r);   v -= t - r

r is 1.5 * 2**52 of the limb's units, so the first sum rounds v to a whole number of units, which
the low bits of t then hold. The other two steps are exact. A weighted value is two values,
p = w * x and fma(w, x, -p), whose sum is the exact product; each is split by itself.

A lone sum of values of unknown size (an inertia) goes through bins instead, one for each float64
exponent: see `total_of_bins`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LOWEST_BIT = -1074  # of any float64
MAX_SPAN = 640  # bits kept below the highest: a ratio of 1e192, far beyond real data
N_BINS = 2048
BIN_SPLIT = 26  # a significand is binned in two halves, so 2**36 of them fit an int64


@dataclass(frozen=True)
class Extent:
    """The bits that some values span."""

    largest: float = 0.0  # the largest size; infinite if any value is NaN or infinite
    finest: float = math.inf  # the worth of the lowest bit that is set in any of them

    def __add__(self, other: Extent) -> Extent:
        return Extent(max(self.largest, other.largest), min(self.finest, other.finest))

    @property
    def high(self) -> int:
        """Every value is smaller than ``2**high``."""
        return math.frexp(self.largest)[1]

    @property
    def low(self) -> int:
        """Every value is a multiple of ``2**low``, or is rounded to one."""
        if self.largest == 0:
            return 0
        return max(math.frexp(self.finest)[1] - 1, self.high - MAX_SPAN)


@dataclass(frozen=True)
class Grid:
    """How values are split: limb i counts units of ``2**(low + i * width)``."""

    low: int
    width: int
    n_limbs: int

    @classmethod
    def covering(cls, low: int, high: int, n_rows: int) -> Grid:
        """A grid for sums of `n_rows` multiples of ``2**low``, each below ``2**high``."""
        low = max(low, LOWEST_BIT)
        # A digit is at most 2**width, a row adds two to a limb, and a limb holds 63 bits.
        width = min(50, 61 - n_rows.bit_length())
        return cls(low, width, max(1, math.ceil((high - low) / width)))

    @cached_property
    def units(self) -> np.ndarray:
        """The value of 1 in each limb, lowest first."""
        return np.ldexp(1.0, self.low + self.width * np.arange(self.n_limbs))

    @cached_property
    def rounders(self) -> np.ndarray:
        """For each limb, the number whose addition rounds a value to the limb's unit."""
        return self.units * (1.5 * 2.0**52)


COUNTING = Grid(low=0, width=50, n_limbs=1)  # the grid on which a count is its own limb


def total_of_bins(bins: np.ndarray) -> int:
    """Add up `(N_BINS, 2)` int64 bins, in units of 2**-1074.

    A float64 with the exponent field e goes to bin max(e, 1). The low `BIN_SPLIT` bits of its
    53-bit significand are added to column 0, and the rest to column 1.
    """
    exponents, columns = np.divmod((bins.ravel() != 0).nonzero()[0], 2)
    shifts = exponents - 1 + BIN_SPLIT * columns
    return sum(map(int.__lshift__, bins[exponents, columns].tolist(), shifts.tolist()))


def as_float(total: int) -> float:
    """The float64 nearest an exact total."""
    return total / (1 << -LOWEST_BIT) if total.bit_length() < 1024 - LOWEST_BIT else math.inf
