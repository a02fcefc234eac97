"""What follows a fit's epochs, if its sizes are not within their bounds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kmeans.algorithms.lloyd import State
from kmeans.algorithms.seeding.starts import OnStage
from kmeans.algorithms.settings import Settings
from kmeans.algorithms.sizes.balancing import Balancing, SizesError
from kmeans.algorithms.sizes.constrained import Goal, constrained
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import pass_work

_SAMPLE, _BALANCING = 2**40, 2**40 + 1  # streams
_ROWS_A_CLUSTER, _FEWEST_ROWS_A_CLUSTER = 128, 16
_LEAST_ROWS, _MOST_VALUES = 2**15, 2**26
_MOST_EPOCHS = 40
_LEAST_GAIN = 1e-3  # the share of the inertia that a dear epoch must save, at an effort of 1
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
    size = min(max(_LEAST_ROWS, _ROWS_A_CLUSTER * k), _MOST_VALUES // points.width)
    size = min(max(size, _FEWEST_ROWS_A_CLUSTER * k), points.n)
    max_iter = min(settings.max_iter, _MOST_EPOCHS)
    dearness = min(pass_work(size, k, points.width) / _DEAR_EPOCH, 1.0)
    least_gain = _LEAST_GAIN * dearness / max(settings.effort * settings.effort, _LEAST_GAIN)
    goal = Goal(bounds.scaled(size / points.n), settings.n_fixed, max_iter, least_gain)
    sample = points.even_sample(size, Stream(settings.seed, _SAMPLE))
    arguments = constrained, state.centroids, goal
    centroids, offsets = points.on_sample(sample, *arguments, on_progress=on_progress)
    sample.drop()
    return replace(state, centroids=centroids, offsets=offsets, score=None).scored(points)


def within_bounds(points: PointSet, state: State, settings: Settings) -> State:
    """A fit's last `state`, with sizes that hold exactly. It has offsets only if it needs them."""
    bounds = settings.limits.bounds(points.n, settings.k)
    plain = state if state.offsets is None else replace(state, offsets=None, score=None)
    plain = plain.scored(points)
    assert plain.score is not None
    if bounds.hold_for(plain.score.counts):
        return plain
    offsets = np.zeros(settings.k) if state.offsets is None else state.offsets
    stream = Stream(settings.seed, _BALANCING)
    balancing = Balancing(points, bounds, stream, state.centroids, offsets, settings.n_fixed)
    try:
        score = balancing.exactly()
    except SizesError as error:
        raise settings.limits.unmet(str(error)) from None
    return replace(state, centroids=balancing.centroids, offsets=balancing.offsets, score=score)
