"""Running means that follow small batches of rows, with the figures that say where to move one.

A step is defined here, so that every device reaches the same bits. All of it is float64, with a
rounding after each operation. A dot product is summed as the canonical distance is, by FMA in
eight parts. Every other sum runs over a cluster's rows in the batch's order.

Let a cluster have the centroid c, the axis u and the weight W. Its rows x in the batch have the
weights w, which the step's rate has scaled already. Dense rows, and c, are first taken relative to
the first of those rows, so that a large constant column stays exact. Then

    W' = (1 - rate) W + Σw       s = w / W'       t = (1 - rate) W / W'
    p  = (x.u - c.u) (unit / |u|)             a row's height along the axis
    c' = t c + Σ s x
    u' = (t u - (Σ s p) c) + Σ (s p) x        Oja's rule, which turns u to the widest spread

So |u| / unit is the variance along the axis. A cluster with no axis takes the direction of its
costliest row. A deviation below `ROUNDING` times the centroid's own height counts as none.

A running mean forgets slowly, and data may have gaps a million times wider than its clusters. So
a cluster drops its past where that cannot be noise: the axis, if its variance is `STALE_AXIS` times
the rows' error; and the centroid too, if `STALE_ROWS` rows all lie at about the same height.
"""

from __future__ import annotations

from typing import NamedTuple

from kmeans.kernels.arrays import DeviceArray

# The columns of `Running.figures`.
WEIGHT = 0  # of the cluster's rows
COST = 1  # what their error would grow by without the centroid
LENGTH = 2  # of the axis
SKEW = 3  # the mean of p³
NEIGHBOUR = 4  # the second nearest centroid of its last row; -1 if it has had none since a split
N_FIGURES = 5

ROUNDING = 2.0**-40
STALE_AXIS, STALE_ROWS = 256.0, 4
STALE_SHARE = 63 / 64  # of the rows' error, which their mean height explains


class Running(NamedTuple):
    """Clusters on one device, in float64. A step changes them in place."""

    centroids: DeviceArray  # (k, d)
    axes: DeviceArray  # (k, d)
    figures: DeviceArray  # (k, N_FIGURES)

    def head(self, k: int) -> Running:
        """A view of the first k."""
        return Running(*(array[:k] for array in self))


class Batch(NamedTuple):
    """Some rows of a sample, each with its two nearest centroids."""

    numbers: DeviceArray  # (b,) int32
    weights: DeviceArray  # (b,) float64, all positive
    labels: DeviceArray  # (b, 2) int32
    squares: DeviceArray  # (b, 2) float64


class Pace(NamedTuple):
    """How fast a step forgets, and the scale that it works in."""

    rate: float  # the batch's share in the running means
    unit: float  # a power of two that brings the rows' values below 1
