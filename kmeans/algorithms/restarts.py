"""A whole fit: seed, refine, run Lloyd's loop, and keep the best of several restarts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from kmeans.algorithms.lloyd import State, converge
from kmeans.algorithms.seeding.refinement import Refinement
from kmeans.algorithms.seeding.starts import OnStage, Seeding
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import PointSet


@dataclass(frozen=True)
class Progress:
    """A point from which a fit can go on."""

    restart: int
    state: Refinement | State
    best: State | None = None  # of the restarts before this one

    def outcome(self, points: PointSet) -> State:
        """The best scored state, if the fit ends here. A tie goes to the earlier restart."""
        assert isinstance(self.state, State)
        state, best = self.state.scored(points), self.best
        assert state.score is not None
        return best if best and best.score and best.score.inertia <= state.score.inertia else state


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
    epochs = partial(
        converge, max_iter=settings.max_iter, tol=settings.tol, on_host=ahead < math.inf
    )
    brief = partial(_brief, settings.max_iter) if ahead == math.inf else None
    for restart in range(progress.restart if progress else 0, settings.n_init):
        if progress and progress.restart == restart:
            state, best = progress.state, progress.best
        else:
            state, best = None, progress.outcome(points) if progress else None
        on_restart(restart + 1)
        if not isinstance(state, State):
            seeding = Seeding(points, settings, restart, on_stage)
            for state in seeding.steps(state):  # noqa: B020
                yield (progress := Progress(restart, state, best))
        assert isinstance(state, State)
        if not state.is_final(settings.max_iter):
            for later in points.on_workers(epochs, state, brief, ahead):
                yield (progress := Progress(restart, later, best))
            assert later.is_final(settings.max_iter)


def _brief(max_iter: int, state: State) -> State:
    """The last epoch's record and counts; or at the end, all that a model needs."""
    if state.is_final(max_iter):
        return replace(state, previous=None)
    return State(None, None, state.counts, state.history[-1:])  # type: ignore[arg-type]
