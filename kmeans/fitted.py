"""A model's fields: what a job produces, a file stores, and `Model` gives its methods to."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.kernels.preparation import Preparation
from kmeans.monitoring.profile import Profile
from kmeans.schema import Schema


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted:
    """The public fields are described in `Model`."""

    centroids: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    inertia: float
    converged: bool
    random_state: int
    history: tuple[Epoch, ...]
    profile: Profile
    n_skipped: int
    summary: str
    offsets: np.ndarray | None = None
    n_fixed: int = 0
    _schema: Schema
    _preparation: Preparation
    _prepared_centroids: np.ndarray  # in the space in which distances are measured
    _fitted_error: float  # the fit's `mean_error`
    _recent_error: float = math.nan  # that of the last update's rows, before the centroids moved
    _is_weighted: bool = False
    _remainders: np.ndarray | None = None  # of the prepared centroids, as `RunningMean` has them
    _start_errors: tuple[float, ...] = ()  # estimates of the inertia, as the start was refined

    def __post_init__(self) -> None:
        for array in (self.centroids, self.counts, self.weights, self._prepared_centroids):
            array.flags.writeable = False
        if self.offsets is not None:
            self.offsets.flags.writeable = False


def mean_error(inertia: float, weights: np.ndarray) -> float:
    """The `inertia` for each unit of the clusters' `weights`."""
    total = math.fsum(weights.tolist())
    return inertia / total if total else math.nan
