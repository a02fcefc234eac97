"""A whole fit: seed, refine, run Lloyd's loop, and keep the best of several restarts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from kmeans.algorithms.lloyd import State, lloyd
from kmeans.algorithms.points import Points
from kmeans.algorithms.seeding.refinement import Refinement
from kmeans.algorithms.seeding.starts import OnStage, Seeding
from kmeans.algorithms.settings import Settings


@dataclass(frozen=True)
class Progress:
    """A point from which a fit can go on."""

    restart: int
    state: Refinement | State
    best: State | None = None  # of the restarts before this one

    def outcome(self, points: Points) -> State:
        """The best scored state, if the fit ends here. A tie goes to the earlier restart."""
        assert isinstance(self.state, State)
        state, best = self.state.scored(points), self.best
        assert state.score is not None
        return best if best and best.score and best.score.inertia <= state.score.inertia else state


def restarts(
    points: Points, settings: Settings, progress: Progress | None, on_stage: OnStage
) -> Iterator[Progress]:
    """Yield every point after `progress`, or from the beginning."""
    for restart in range(progress.restart if progress else 0, settings.n_init):
        if progress and progress.restart == restart:
            state, best = progress.state, progress.best
        else:
            state, best = None, progress.outcome(points) if progress else None
        if not isinstance(state, State):
            seeding = Seeding(points, settings, restart, on_stage)
            for state in seeding.steps(state):  # noqa: B020
                yield (progress := Progress(restart, state, best))
        assert isinstance(state, State)
        for state in lloyd(points, state, settings.max_iter, settings.tol):  # noqa: B020
            yield (progress := Progress(restart, state, best))
