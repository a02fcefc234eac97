"""The first pass: check a block's values, and find the ranges that fix the arithmetic."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field

import numpy as np

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.exact.integer_sums import COUNTING, Extent, Grid
from kmeans.kernels.interface import Kernels
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.wording import mention

LIGHTEST_WEIGHT = 2.0**-200  # beside the heaviest; a lighter one counts as zero


@dataclass(frozen=True)
class Scan:
    """The range of the points and of their weights, and whether all can be clustered."""

    points: Extent = field(default_factory=Extent)
    weights: Extent = field(default_factory=Extent)
    is_flawed: bool = False  # finding where is left to `preprocessing.inspection`, as it is rare
    fingerprints: tuple[int, int] = (0, 0)  # of the points and the weights, if asked for
    n_rows: int = 0
    n_stored: int = 0  # the values of sparse rows

    def __add__(self, other: Scan) -> Scan:
        (a, b), (c, d) = self.fingerprints, other.fingerprints
        return Scan(
            self.points + other.points,
            self.weights + other.weights,
            self.is_flawed or other.is_flawed,
            ((a + c) % 2**64, (b + d) % 2**64),
            self.n_rows + other.n_rows,
            self.n_stored + other.n_stored,
        )


def scan_rows(kernels: Kernels, given: DeviceArray, rows: DeviceArray) -> Scan:
    """Scan adopted `rows`. Adopting drops a mask, so they come as `given` too."""
    extent = kernels.extent(rows)
    is_flawed = np.ma.is_masked(given) or math.isinf(extent.largest)
    n_stored = len(rows.values) if isinstance(rows, SparseRows) else 0
    return Scan(points=extent, is_flawed=is_flawed, n_rows=len(rows), n_stored=n_stored)


def scan_weights(kernels: Kernels, given: DeviceArray) -> Scan:
    """Scan an `(n, 1)` column of weights."""
    weights = _on_host(given)
    if np.ma.is_masked(given) or not (np.isfinite(weights) & (weights >= 0)).all():
        return Scan(is_flawed=True)
    return Scan(weights=kernels.extent(kernels.adopt(weights.reshape(-1, 1))))


def _on_host(weights: DeviceArray) -> np.ndarray:
    """Widened there too, as CuPy's casts flush subnormal numbers to zero."""
    return np.asarray(to_host(weights), np.float64).reshape(-1)


def check_magnitude(name: str, magnitude: float, n: int, d: int) -> None:
    """Refuse values so large that `n` squared distances, weighted by up to 2, could overflow."""
    limit = math.sqrt(sys.float_info.max / (16 * n * d))
    if magnitude > limit:
        raise ValueError(
            f"{name} has values as large as {magnitude:.3g}, and squared distances could overflow "
            f"float64. Scale the values to below {limit:.0e}."
        )


@dataclass(frozen=True)
class Arithmetic:
    """What every block of a fit must agree on.

    Weights are divided by a power of two that puts the heaviest between 1 and 2. That changes no
    centroid, and keeps their products far from overflow and underflow.
    """

    magnitude: float
    grid: Grid
    weight_grid: Grid = COUNTING
    weight_unit: float = 1.0

    @classmethod
    def of(cls, scan: Scan, n: int, d: int, weighted: bool) -> Arithmetic:
        """The arithmetic for the scanned points, or an error that says why there is none."""
        points, weights = scan.points, scan.weights
        if scan.is_flawed:
            raise ValueError(
                mention("points or {sample_weight} has a value that cannot be clustered.")
            )
        check_magnitude("points", points.largest, n, d)
        if not weighted:
            return cls(points.largest, Grid.covering(points.low, points.high, n))
        if weights.largest == 0:
            raise ValueError(
                mention("{sample_weight} is all zeros on the rows that are fitted. ")
                + mention("Give some row a positive weight, and raise {max_samples} if it is set.")
            )
        exponent = weights.high - 1
        low = max(weights.low - exponent, math.frexp(math.ulp(LIGHTEST_WEIGHT))[1] - 1)
        grid = Grid.covering(points.low + low, points.high + 1, n)
        return cls(points.largest, grid, Grid.covering(low, 1, n), math.ldexp(1.0, exponent))

    def distance_grid(self, n: int, d: int) -> Grid:
        """A grid for weighted distances, which keeps 120 bits below the largest there can be."""
        high = math.frexp(2 * self.magnitude * math.sqrt(d))[1] + 2  # a weight is up to 2
        return Grid.covering(high - 120, high, n)

    def scaled_weights(self, given: DeviceArray) -> np.ndarray:
        """The weights as the kernels take them."""
        scaled = _on_host(given) / self.weight_unit
        return np.where(scaled >= LIGHTEST_WEIGHT, scaled, 0.0)
