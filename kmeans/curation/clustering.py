"""The quick fit whose clusters are searched, if the user gives no model."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from kmeans.curation.copies import first_copies, plain
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray
from kmeans.preprocessing.checks import TooFewLeftError
from kmeans.preprocessing.subsampling import Subsample

Fit = TypeVar("Fit")

_LEAST_CLUSTER_ROWS = 512  # the search of a smaller cluster is mostly set-up
_LEAST_CLUSTERS = 8  # with fewer, comparing all pairs costs no more
_PILOT_ROWS = _LEAST_CLUSTERS * _LEAST_CLUSTER_ROWS
_FITTED_ROWS = 256  # distinct ones, for each cluster
_EFFORT = 0.3  # on token embeddings, the search then misses half as many rows as with none


def quick_fit(fit: Callable[..., Fit], rows: DeviceArray, seed: int, scheduler: Scheduler) -> Fit:
    """Call `fit` for about √n clusters of the `rows`, where copies count once.

    Spare centroids would tie for every copy, and would part the few rows that are no copies.
    """
    n = len(rows)
    return _fitted(fit, n, _distinct(rows, seed, scheduler) if n > _PILOT_ROWS else n)


def _fitted(fit: Callable[..., Fit], n: int, n_distinct: int) -> Fit:
    k = min(math.isqrt(n_distinct), n_distinct // _LEAST_CLUSTER_ROWS)
    if k < _LEAST_CLUSTERS:
        return fit(1, effort=0, max_iter=1)
    try:
        return fit(k, effort=_EFFORT, max_iter=1, max_samples=_FITTED_ROWS * k * n // n_distinct)
    except TooFewLeftError as error:
        return _fitted(fit, n - error.n_skipped, n - error.n_skipped)


def _distinct(rows: DeviceArray, seed: int, scheduler: Scheduler) -> int:
    """About how many of the `rows` differ. One that a sample has just once stands for many."""
    n, sample = len(rows), Subsample(len(rows), _PILOT_ROWS, seed).of(rows, ())
    times = np.bincount(first_copies(plain(compute(sample, on=scheduler)[0])))
    n_repeated, n_lone = np.count_nonzero(times > 1), np.count_nonzero(times == 1)
    return min(n, int(n_repeated + (n_lone + 1) * n // _PILOT_ROWS))
