"""Lloyd's loop on a sample, with each epoch's labels the cheapest that have the right sizes.

This is the constrained k-means of Bradley, Bennett and Demiriz. It begins by moving centroids into
the dense regions, after which small offsets are enough.

A row may join only a few candidate clusters. It keeps its best, and so the last labels stay
possible. Each epoch replaces the others by those that the newest offsets make best.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kmeans.algorithms.sizes.labelled import LabelledSample
from kmeans.algorithms.sizes.limits import SizeBounds
from kmeans.algorithms.sizes.pricing import small_gap
from kmeans.algorithms.sizes.quotas import redistribute
from kmeans.engine.points import Host
from kmeans.kernels.cpu.transport import TransportProblem, transport
from kmeans.kernels.partials import Sample

_KEPT, _NEW = 4, 3  # of a row's candidates, in each epoch
_FEW_CLUSTERS, _FEW_DISTANCES = 16, 2**18  # up to either, every cluster is a candidate
_MOST_STILL_EPOCHS = 12  # at the end, in which only the offsets move
_LEAST_GAIN = 0.01  # the share of what the bounds add to the inertia that an epoch must save
_SLIGHT = 0.005  # a share of the inertia; bounds that add less need no further epoch
_STRAYS = 0.02  # the share of the rows whose best cluster may then be no candidate


class Goal(NamedTuple):
    bounds: SizeBounds  # on the sample's rows
    n_fixed: int
    max_iter: int
    haste: float  # scales what an epoch must save: 1 for dear epochs at an effort of 1


def constrained(
    sample: Sample, host: Host, centroids: np.ndarray, goal: Goal
) -> tuple[np.ndarray, np.ndarray]:
    """Better `centroids`, and offsets that about meet the bounds."""

    def sample_inertia(costs: np.ndarray) -> float:
        return math.fsum((sample.weights * costs).tolist())

    with host.points(sample) as points:
        rows = LabelledSample(sample, points, host.threads, centroids, goal.n_fixed)
        free = sample_inertia(rows.distances(rows.labels[:, np.newaxis])[:, 0])
        redistribute(rows, goal.bounds, goal.n_fixed)
        candidates, before = Choices(rows, goal.bounds), math.inf
        for done in range(goal.max_iter if goal.n_fixed < len(centroids) else 0):
            host.on_progress(100 * done // goal.max_iter)
            labels, costs = candidates.cheapest()
            rows.relabel(labels)
            inertia = sample_inertia(costs)
            pays = abs(before - inertia) > goal.haste * _LEAST_GAIN * abs(inertia - free)
            is_slight = abs(inertia - free) <= goal.haste * _SLIGHT * free
            if (is_slight or not pays) and not candidates.is_cut_short:
                break
            before = inertia
            candidates.renew()
        for _ in range(_MOST_STILL_EPOCHS):
            candidates.cheapest()
            if candidates.renew() <= _STRAYS and not candidates.is_cut_short:
                break
        return rows.centroids, candidates.offsets


class Choices:
    """The clusters that each row may join, the best first."""

    def __init__(self, rows: LabelledSample, bounds: SizeBounds) -> None:
        k = len(rows.centroids)
        self._rows = rows
        self._least, self._most = (np.full(k, bound) for bound in bounds)
        self._are_all = k <= _FEW_CLUSTERS or k * len(rows.labels) <= _FEW_DISTANCES
        self.offsets = np.zeros(k)
        self.is_cut_short = False  # whether the offsets could not go as far as the bounds need

        labels, costs = rows.ranks(k if self._are_all else _KEPT + _NEW - 1)
        self._labels = labels if self._are_all else np.column_stack([rows.labels, labels])
        span = math.fsum((costs[:, -1] - costs[:, 0]).tolist()) / len(costs)
        self._reach = (span or small_gap(costs)) * (k if self._are_all else 1)
        self._tolerance = small_gap(costs)

    def cheapest(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels of least cost within the bounds, and the rows' squared distances."""
        labels, costs = self._labels, self._rows.distances(self._labels)
        for place in range(1, 0 if self._are_all else labels.shape[1]):
            is_repeated = (labels[:, :place] == labels[:, place, np.newaxis]).any(axis=1)
            costs[is_repeated, place] = np.inf
        copies = np.ones(len(labels), np.int64)
        problem = TransportProblem(
            labels, costs, copies, self._least, self._most, self.offsets, self._reach
        )
        self.offsets, flows, self.is_cut_short = transport(
            problem, 4 * self._tolerance, self._tolerance
        )
        if self.is_cut_short:
            self._reach *= 2

        totals = np.where(flows, -np.inf, costs + self.offsets[labels])
        self._labels = np.take_along_axis(labels, totals.argsort(axis=1, kind="stable"), 1)
        return self._labels[:, 0], costs[flows > 0]

    def renew(self) -> float:
        """Take in new candidates. Return the share of the rows whose best one is new."""
        if self._are_all:
            return 0.0
        new, _ = self._rows.ranks(_NEW, self.offsets)
        is_known = (self._labels == new[:, :1]).any(axis=1)
        self._labels = np.column_stack([self._labels[:, :_KEPT], new])
        return 1 - float(is_known.mean())
