"""What a device must provide. Every result is the same, bit for bit, on every device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.exact.integer_sums import Extent, Grid
from kmeans.kernels.partials import Changes, QueuedChanges
from kmeans.kernels.sample_interface import SampleKernels

HINT_BYTES = 12  # what a row's label and two bounds take
BOUNDS_SHARE = 0.45  # more bounds take at most this share of the rows' own memory
MOST_FOR_THE_HOST = 2**14  # limbs of sums; a GPU is quicker to turn more of them into means


def pass_work(n: int, k: int, d: int) -> int:
    """An unpruned pass's multiply-adds, with allowances for each distance and row."""
    return n * (k + 64) * (d + 8)


@dataclass(frozen=True)
class Block:
    """Consecutive finite rows, adopted by one device."""

    rows: DeviceArray  # (n, d), with n and d at least 1; or `SparseRows`
    magnitude: float  # no value in `rows` is larger in size
    weights: DeviceArray | None = None  # (n,) float64, from 0 to 2
    first_row: int = 0  # the number of rows[0] among all the points
    raise_if_cancelled: Callable[[], None] = lambda: None
    hint_bytes: float = math.inf  # the most that an `Assignment` should keep for each row

    def slabs(self, size: int) -> Iterator[tuple[int, int]]:
        """Yield row ranges of at most `size` rows. A cancelled fit stops between two."""
        for start in range(0, len(self.rows), size):
            self.raise_if_cancelled()
            yield start, min(start + size, len(self.rows))

    def weights_as_rows(self) -> Block:
        assert self.weights is not None
        return replace(self, rows=self.weights.reshape(-1, 1), magnitude=2.0, weights=None)


@dataclass
class Assignment:
    """A block's labels. A device may extend it with whatever speeds up the next call."""

    centroids: np.ndarray
    labels: DeviceArray  # (n,) int32

    def head(self, n: int) -> Assignment:
        """The same for the block's first `n` rows. This one is used up."""
        return replace(self, labels=self.labels[:n])


class Means(Protocol):
    """Each cluster's exact weighted sum, and its quotient by the cluster's weight."""

    values: DeviceArray  # (k, d) float64; zero for an empty cluster

    def add(self, clusters: np.ndarray, sums: DeviceArray, weights: np.ndarray) -> None:
        """Add `sums`, from any device, to m `clusters`, whose `weights` are now these `pairs`."""

    def total(self) -> np.ndarray:
        """The `(1, limbs, d)` int64 sum of all the clusters' sums."""

    def rounded(self, dtype: np.dtype) -> np.ndarray:
        """The means as read-only centroids."""

    def distances(self, centroids: np.ndarray | None, others: np.ndarray) -> np.ndarray:
        """From k `centroids`, or from the means, to their counterparts or to a lone other."""


class Course(NamedTuple):
    """What a device must know of a fit, to take its steps."""

    weight_sums: np.ndarray  # (k, limbs, 1), before the step's changes
    weight_grid: Grid
    middle: np.ndarray  # (1, d): the mean of all the rows
    dtype: np.dtype  # of the centroids
    unit_rounding: float  # as in `norms` if centroids have unit length, and else 0


class Step(NamedTuple):
    """The textbook's next centroids, and each cluster's squared distances."""

    changes: Changes | None  # those that were added, without their sums
    old: np.ndarray
    new: Any  # on the device, whose kernels take them for an array. `np.asarray` reads them
    to_middle: np.ndarray  # from the means
    to_old: np.ndarray  # likewise
    shifts: np.ndarray  # from the old centroids to the new


@runtime_checkable
class SteppingMeans(Means, Protocol):
    """Means on a device for which the host must wait, and so should do that once an epoch."""

    def step(self, changes: QueuedChanges | None, old: np.ndarray, course: Course) -> Step:
        """Add `changes` that are here, if any, and find all that follows."""


@runtime_checkable
class RoughKernels(Protocol):
    """Kernels whose `distances` differ from the canonical ones in their last bits."""

    def settle_highest(
        self,
        block: Block,
        centroids: np.ndarray,
        labels: np.ndarray,
        distances: np.ndarray,
        count: int,
    ) -> None:
        """Make canonical all of the `distances` that could be among the `count` highest."""


class Kernels(Protocol):
    """The operations that touch every value of a block.

    Centroids are `(k, d)` NumPy arrays, or a `Step`'s, float32 or float64 whatever the rows' dtype.
    No input is changed, and any may be read-only.
    """

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy, for work that takes one value a row."""

    @property
    def name(self) -> str:
        """The device and code path for users to read, such as ``cpu (avx2)``."""

    @property
    def samples(self) -> SampleKernels:
        """The operations of seeding and scoring that need a whole sample."""

    def adopt(self, array: DeviceArray) -> DeviceArray:
        """A NumPy or CuPy `array` on this device, C-contiguous, in its `storage_dtype`.

        An array that is all of that already is returned itself.
        """

    def read(self, arrays: Sequence[DeviceArray]) -> list[np.ndarray]:
        """Small `arrays` of this device on the host, for the price of one wait."""

    def has_room(self) -> bool:
        """Whether adopted copies may stay on the device, with room left for the next block."""

    def extent(self, rows: DeviceArray) -> Extent:
        """The bits that adopted `rows` span. Only this kernel accepts NaN and infinity."""

    def fingerprint(self, rows: DeviceArray, first_row: int) -> int:
        """A hash of adopted `rows`. Those of several blocks add up, modulo 2**64."""

    def assign(self, block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
        """Label each row with its nearest centroid by canonical distance, the lowest on a tie.

        `hint` is this device's earlier result for this block, with any centroids of the same
        shape. It is used up, except that its `labels` stay as they were.
        """

    def nearest(
        self, block: Block, centroids: np.ndarray, n: int
    ) -> tuple[DeviceArray, DeviceArray]:
        """Each row's `n` nearest centroids, ranked as in `assign`, and the canonical distances."""

    def distances(self, block: Block, centroids: np.ndarray, labels: DeviceArray) -> DeviceArray:
        """The `(n,)` float64 canonical distances from each row to ``centroids[label]``."""

    def all_distances(self, block: Block, centroids: np.ndarray) -> DeviceArray:
        """The `(n, k)` float64 canonical distances from each row to every centroid."""

    def changes(
        self,
        block: Block,
        old: DeviceArray | None,
        new: DeviceArray,
        k: int,
        grid: Grid,
        weight_grid: Grid,
    ) -> Changes:
        """How k clusters' totals change when the rows go from `old` labels, if any, to `new`."""

    def queue_changes(
        self, block: Block, old: DeviceArray | None, new: Assignment, grid: Grid, weight_grid: Grid
    ) -> Changes | QueuedChanges:
        """The same for this device's own `new` labels, perhaps without waiting for the result."""

    def means(self, k: int, d: int, grid: Grid, magnitude: float) -> Means:
        """Empty sums for rows whose values are at most `magnitude` in size."""

    def total(self, values: DeviceArray) -> int:
        """The exact sum of `(n,)` finite float64 values >= +0, in units of 2**-1074."""
