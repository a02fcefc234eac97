"""What follows a fit's epochs, if its sizes are not within their bounds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kmeans.algorithms.lloyd import State
from kmeans.algorithms.seeding.starts import OnStage
from kmeans.algorithms.settings import Settings
from kmeans.algorithms.sizes.balancing import Balancing, SizesError
from kmeans.algorithms.sizes.constrained import Goal, constrained
from kmeans.algorithms.totals import Totals
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import pass_work
from kmeans.kernels.offsets import lifted

_SAMPLE, _BALANCING = 2**40, 2**40 + 1  # streams
_ROWS_A_CLUSTER, _FEWEST_ROWS_A_CLUSTER = 128, 16
_LEAST_ROWS, _MOST_VALUES = 2**15, 2**26
_MOST_EPOCHS, _MOST_POLISHES = 40, 8
_NEAR = 0.05  # the share of the rows that may be out of bounds when means are taken
_LARGE_GAIN = 0.02  # after which the means of all the rows are taken again
_LEAST_GAIN = 1e-3  # the share of the inertia that new means must save, at an effort of 1
_DEAR_EPOCH = 2**30  # in multiply-adds; a cheaper one need save less


def relocated(points: PointSet, state: State, settings: Settings, on_stage: OnStage) -> State:
    """`state`, scored. If its sizes are out of bounds, its centroids move and get offsets."""
    state, bounds, k = state.scored(points), settings.bounds, settings.k
    assert state.score is not None
    if bounds is None or bounds.hold_for(state.score.counts):
        return state

    def on_progress(percent: int) -> None:
        on_stage("Balancing the sizes", percent, 100)

    on_progress(0)
    size, max_iter = _sample_size(points, k), min(settings.max_iter, _MOST_EPOCHS)
    if size < points.n:
        bounds = bounds.with_room(points.n / k)
    dearness = min(pass_work(size, k, points.width) / _DEAR_EPOCH, 1.0)
    haste = dearness / max(settings.effort * settings.effort, _LEAST_GAIN)
    goal = Goal(bounds.scaled(size / points.n), settings.n_fixed, max_iter, haste)
    sample = points.even_sample(size, Stream(settings.seed, _SAMPLE))
    centroids, offsets = points.on_sample(
        sample, constrained, state.centroids, goal, on_progress=on_progress
    )
    sample.drop()
    return replace(state, centroids=centroids, offsets=offsets, score=None).scored(points)


def within_bounds(points: PointSet, state: State, settings: Settings, are_fitted: bool) -> State:
    """A fit's last `state`, with sizes that hold exactly. It has offsets only if it needs them.

    The `points` `are_fitted` unless the centroids are to come from `max_samples` of them alone.
    """
    bounds = settings.limits.bounds(points.n, settings.k)
    if state.offsets is None:
        state = state.scored(points)
        if state.score and bounds.hold_for(state.score.counts):
            return state
    offsets = np.zeros(settings.k) if state.offsets is None else state.offsets
    stream = Stream(settings.seed, _BALANCING)
    balancing = Balancing(points, bounds, stream, state.centroids, offsets, settings.n_fixed)
    try:
        if are_fitted and _sample_size(points, settings.k) < points.n:
            _polish(balancing, settings)
        score = balancing.reach()
    except SizesError as error:
        raise settings.limits.unmet(str(error)) from None
    state = replace(state, centroids=balancing.centroids, offsets=balancing.offsets, score=score)
    plain = replace(state, offsets=None, score=points.score(state.centroids))
    return plain if plain.score and bounds.hold_for(plain.score.counts) else state


def _sample_size(points: PointSet, k: int) -> int:
    size = min(max(_LEAST_ROWS, _ROWS_A_CLUSTER * k), _MOST_VALUES // points.width)
    return min(max(size, _FEWEST_ROWS_A_CLUSTER * k), points.n)


def _polish(balancing: Balancing, settings: Settings) -> None:
    """Move the centroids from a sample's means to those of all the rows, for as long as it pays."""
    points = balancing.points
    for _ in range(min(settings.max_iter, _MOST_POLISHES)):
        inertia, old = as_float(balancing.reach(_NEAR * points.n).inertia), balancing.centroids
        totals = Totals(points, settings.k, lifted(old, balancing.offsets), None, settings.n_fixed)
        new = totals.centroids_or(old)
        gain = totals.gain(old, new) * settings.effort * settings.effort
        if gain > _LEAST_GAIN * inertia:
            balancing.centroids = new
        if gain <= _LARGE_GAIN * inertia:
            return
