"""Carry centroids from where they cost least to lose to where a split gains most.

Lloyd's loop cannot do that. The idea is breathing's, and e-means (arXiv 2611.09501) showed that it
can ride on mini-batch steps. Here the same splits also grow the k clusters from one.
"""

from __future__ import annotations

import math

import numpy as np

from kmeans.kernels.interface import Kernels
from kmeans.kernels.running import COST, LENGTH, NEIGHBOUR, SKEW, WEIGHT, Running

_EXPLAINED = 2 / math.pi  # the share of a normal variance that halving takes away


def gains(figures: np.ndarray, unit: float) -> np.ndarray:
    """What splitting each cluster across its axis would save."""
    return _EXPLAINED * figures[:, WEIGHT] * _measured(figures, LENGTH) / unit


def _measured(figures: np.ndarray, column: int) -> np.ndarray:
    """One of the `figures`, but zero where a split has guessed it and no row has come since."""
    return np.where(figures[:, NEIGHBOUR] < 0, 0.0, figures[:, column])


def grown(figures: np.ndarray, unit: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` clusters to split, and the numbers of the new ones."""
    return np.argsort(-gains(figures, unit), kind="stable")[:count], len(figures) + np.arange(count)


def moved(figures: np.ndarray, unit: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At `most` so many clusters to split, and the centroids to take for that, while it pays."""
    savings, costs = gains(figures, unit), _measured(figures, COST)
    best = iter(np.argsort(-savings, kind="stable")[: 4 * most + 1].tolist())
    pairs, taken = [], set()
    for cheap in np.argsort(costs, kind="stable")[:most].tolist():
        if cheap in taken:
            continue
        # Each of two close centroids is cheap to lose, but only while the other stays.
        taken |= {cheap, int(figures[cheap, NEIGHBOUR])}
        parent = next((cluster for cluster in best if cluster not in taken), None)
        if parent is None or savings[parent] <= costs[cheap]:
            break
        pairs.append((parent, cheap))
        taken.add(parent)
    parents, children = np.array(pairs, np.int64).reshape(-1, 2).T
    return parents, children


def split(
    kernels: Kernels,
    running: Running,
    figures: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    unit: float,
    reach: float,
) -> None:
    """Make two clusters of each parent, in its own place and its child's.

    They lie on its axis, where two points have its mean, skew and explained variance. So a few
    distant rows get a centroid of their own. No value grows beyond `reach`.
    """
    own = figures[pairs[0]]
    length = np.where(own[:, LENGTH] > 0, own[:, LENGTH], 1.0)
    variance = own[:, LENGTH] * unit
    middle = own[:, SKEW] / np.where(variance > 0, 2 * variance, 1.0)
    half = np.sqrt(middle * middle + _EXPLAINED * variance)
    # Either part's weight stays above zero, which the lost bits of a far skew would not ensure.
    upper = np.clip((half - middle) / np.where(half > 0, 2 * half, 1.0), 2.0**-30, 1 - 2.0**-30)

    numbers = [kernels.adopt(each.astype(np.int32)) for each in pairs]
    centroids, axes = running.centroids[numbers[0]], running.axes[numbers[0]]
    own[:, COST], own[:, SKEW], own[:, NEIGHBOUR] = 2 * gains(own, unit), 0, -1
    own[:, LENGTH] *= 1 - _EXPLAINED
    for places, height, share in (
        (numbers[0], middle - half, 1 - upper),
        (numbers[1], middle + half, upper),
    ):
        part = own.copy()
        part[:, WEIGHT] *= share
        along = kernels.adopt((height / unit / length)[:, np.newaxis])
        running.centroids[places] = (centroids + along * axes).clip(-reach, reach)
        running.axes[places] = axes * (1 - _EXPLAINED)
        running.figures[places] = kernels.adopt(part)
