"""A whole fit: choose a start, run Lloyd's loop, and keep the best of several restarts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from kmeans.algorithms.lloyd import Move, State, lloyd, to_means
from kmeans.algorithms.seeding.refinement import epoch_work
from kmeans.algorithms.seeding.starts import OnStage, Seeding, Unfinished
from kmeans.algorithms.settings import Settings
from kmeans.algorithms.sizes.capping import Capping
from kmeans.algorithms.sizes.sizing import relocated
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.randomness import Stream

_TIGHT_CAP = 1.25  # times the mean size; splits hardly ever reach a lower one
_SMALL_FIT = 2**26  # an epoch's work, up to which tol="auto" is the usual one
_LARGE_FIT = 2**30  # and from which tol="auto" asks the most of it
_LEAST_GAIN = 0.0025  # the share of the inertia that it must save, at an effort of 1


@dataclass(frozen=True)
class Progress:
    """A point from which a fit can go on."""

    restart: int
    state: Unfinished | State
    best: State | None = None  # of the restarts before this one

    def outcome(self, points: PointSet, settings: Settings, on_stage: OnStage) -> State:
        """The best scored state, if the fit ends here. A tie goes to the earlier restart."""

        def shortcomings(state: State) -> tuple[bool, int]:
            assert state.score is not None
            return state.offsets is not None, state.score.inertia

        assert isinstance(self.state, State)
        state = relocated(points, self.state, settings, on_stage)
        return min(filter(None, [self.best, state]), key=shortcomings)


def restarts(
    points: PointSet,
    settings: Settings,
    progress: Progress | None,
    on_stage: OnStage,
    on_restart: Callable[[int], None],
    ahead: float = math.inf,
) -> Iterator[Progress]:
    """Yield every point after `progress`, or from the beginning.

    A caller who needs each epoch's centroids says how many epochs the workers may run `ahead`.
    Otherwise the centroids stay on the workers until the last.
    """
    brief = partial(_brief, settings.max_iter) if ahead == math.inf else None
    for restart in range(progress.restart if progress else 0, settings.n_init):
        if progress and progress.restart == restart:
            state, best = progress.state, progress.best
        else:
            state, best = None, progress.outcome(points, settings, on_stage) if progress else None
        on_restart(restart + 1)
        if not isinstance(state, State):
            seeding = Seeding(points, settings, restart, on_stage, ahead)
            for state in seeding.steps(state):  # noqa: B020
                yield (progress := Progress(restart, state, best))
        assert isinstance(state, State)
        if not state.is_final(settings.max_iter):
            rules = replace(settings, init=""), _least_gain(points, settings)
            epochs = partial(_epochs, *rules, restart, ahead < math.inf)
            for later in points.on_workers(epochs, state, brief, ahead):
                yield (progress := Progress(restart, later, best))
            assert later.is_final(settings.max_iter)


def _least_gain(points: PointSet, settings: Settings) -> float:
    work = epoch_work(points, settings.k)
    if not settings.stops_early or work <= _SMALL_FIT:
        return 0.0
    share = min(work / _LARGE_FIT, 1.0)  # a cheaper epoch need save less
    return share * _LEAST_GAIN / max(settings.effort * settings.effort, _LEAST_GAIN)


def _cap(points: PointSet, settings: Settings) -> int | None:
    """The size above which epochs split a cluster. A large fit leaves a tight one to offsets."""
    if settings.bounds is None or not settings.limits.max_cluster_size:
        return None
    is_tight = settings.bounds.most * settings.k < _TIGHT_CAP * points.n
    is_large = epoch_work(points, settings.k) >= _LARGE_FIT
    return None if is_tight and (is_large or settings.bounds.least) else settings.bounds.most


def _epochs(
    settings: Settings,
    least_gain: float,
    restart: int,
    on_host: bool,
    points: PointSet,
    state: State,
) -> Iterator[State]:
    """A restart's epochs, of which the last is scored. Only that need be `on_host`."""
    max_iter = settings.max_iter
    move: Move = partial(to_means, points, settings.least_shift, least_gain=least_gain)
    if cap := _cap(points, settings):
        stream = Stream(settings.seed, 0, restart)
        move = Capping(points, settings.least_shift, cap, max_iter, stream, len(state.history))
    for later in lloyd(points, state, max_iter, move, settings.n_fixed):
        if later.is_final(max_iter):
            yield later.scored(points)
        else:
            yield later.on_host() if on_host else later


def _brief(max_iter: int, state: State) -> State:
    """The last epoch's record and counts; or at the end, all that a model needs."""
    if state.is_final(max_iter):
        return replace(state, previous=None)
    return State(None, None, state.counts, state.history[-1:])  # type: ignore[arg-type]
