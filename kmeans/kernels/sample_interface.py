"""What a device provides for work on a sample, which one process has whole.

Sums here are plain float64 ones. They run in row order, so every device gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.running import Batch, Pace, Running

# Calls a function on slices of n rows, on as many threads as their work repays.
InParts: TypeAlias = Callable[[Callable[[slice], Any], int, int], Any]


@dataclass(frozen=True)
class GreedyPlan:
    """How greedy k-means++ is to choose rows, until there are k centroids."""

    first: np.ndarray  # the centroids that it begins with
    k: int
    pool_size: int  # the rows that a step draws
    per_step: int  # the most that it keeps
    stream: Stream  # with c centroids, a step draws by the numbers from c * pool_size on
    in_parts: InParts


def drawn(masses: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Positions in proportion to `masses`. A running sum has one order, so all machines agree."""
    running = masses.cumsum()
    return running.searchsorted(np.maximum(uniform * running[-1], math.ulp(0.0)))


class Choice(Protocol):
    """The rows that greedy k-means++ has kept, and each row's distance to its nearest centroid."""

    def step(self) -> None:
        """Draw a pool, and keep its most gainful rows in turn, the earlier on a tie.

        It does nothing once there are k centroids, or no row is left. It may outlast the call.
        """

    def positions(self) -> np.ndarray:
        """The rows kept so far, in order."""


class SampleKernels(Protocol):
    """Arrays are on this device, unless they are said to be NumPy's. Labels are int32."""

    def choice(self, rows: DeviceArray, weights: np.ndarray, plan: GreedyPlan) -> Choice:
        """The start of greedy k-means++."""

    def step(
        self, rows: DeviceArray, running: Running, batch: Batch, pace: Pace, in_parts: InParts
    ) -> None:
        """Move the `running` clusters by a `batch` of the `rows`. It may outlast the call."""

    def frozen(self, centroids: DeviceArray, reach: float, middle: np.ndarray) -> np.ndarray:
        """Float64 `centroids` to search, until they next change. They are not copied.

        No value is larger in size than `reach`, and they lie about as the NumPy rows in `middle`.
        """

    def distances(
        self, rows: DeviceArray, others: DeviceArray
    ) -> Iterator[tuple[slice, DeviceArray]]:
        """Slabs of the canonical distances from each row to all the `others`, from any device."""

    def exact(self, centroids: np.ndarray) -> DeviceArray:
        """`centroids` as float64 on this device."""

    def placed(self, positions: DeviceArray, old: np.ndarray, reach: float | None) -> np.ndarray:
        """Centroids like the `old` ones, at float64 `positions`. They may stay on the device.

        No value is larger in size than `reach`. With none, they are the `norms.directions`.
        """

    def sums(self, labels: DeviceArray, values: DeviceArray, k: int) -> np.ndarray:
        """The sum of the `(n,)` float64 `values` for each of k labels."""

    def row_sums(
        self, labels: DeviceArray, weights: DeviceArray, matrix: DeviceArray, k: int
    ) -> DeviceArray:
        """The weighted sum of a float64 `matrix`'s rows for each of k labels."""

    def highest(self, labels: DeviceArray, values: DeviceArray, k: int) -> np.ndarray:
        """For each label, the first position of its highest value; n for none. Values are >= +0."""

    def distinct(self, rows: DeviceArray, positions: DeviceArray) -> DeviceArray:
        """Those of the int64 `positions` whose row equals that of no earlier one."""
