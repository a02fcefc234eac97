"""A whole fit: choose a start, run Lloyd's loop, and keep the best of several restarts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from kmeans.algorithms.capping import Capping
from kmeans.algorithms.lloyd import Move, State, lloyd, to_means
from kmeans.algorithms.seeding.refinement import epoch_work
from kmeans.algorithms.seeding.starts import OnStage, Seeding, Unfinished
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import PointSet
from kmeans.kernels.exact.randomness import Stream

_SMALL_FIT = 2**26  # an epoch's work, up to which tol="auto" is the usual one
_LARGE_FIT = 2**30  # and from which tol="auto" asks the most of it
_LEAST_GAIN = 0.0025  # the share of the inertia that it must save, at an effort of 1


@dataclass(frozen=True)
class Progress:
    """A point from which a fit can go on."""

    restart: int
    state: Unfinished | State
    best: State | None = None  # of the restarts before this one

    def outcome(self, points: PointSet, cap: int | None) -> State:
        """The best scored state, if the fit ends here. A tie goes to the earlier restart."""

        def shortcomings(state: State) -> tuple[int, int]:
            assert state.score is not None
            return max(int(state.score.counts.max()), cap) if cap else 0, state.score.inertia

        assert isinstance(self.state, State)
        return min(filter(None, [self.best, self.state.scored(points)]), key=shortcomings)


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
            state, best = None, progress.outcome(points, settings.cap) if progress else None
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


def _epochs(
    settings: Settings,
    least_gain: float,
    restart: int,
    on_host: bool,
    points: PointSet,
    state: State,
) -> Iterator[State]:
    """A restart's epochs, of which the last is scored. Only that need be `on_host`."""
    max_iter, tol = settings.max_iter, settings.least_shift
    move: Move = partial(to_means, points, tol, least_gain=least_gain)
    if settings.cap:
        stream = Stream(settings.seed, 0, restart)
        move = Capping(points, tol, settings.cap, max_iter, stream, len(state.history))
    for later in lloyd(points, state, max_iter, move):
        if later.is_final(max_iter):
            yield later.scored(points)
        else:
            yield later.on_host() if on_host else later


def _brief(max_iter: int, state: State) -> State:
    """The last epoch's record and counts; or at the end, all that a model needs."""
    if state.is_final(max_iter):
        return replace(state, previous=None)
    return State(None, None, state.counts, state.history[-1:])  # type: ignore[arg-type]
