"""The ways to choose a start. Each depends only on the rows, their weights and the settings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from kmeans.algorithms.lloyd import State, lloyd, to_means
from kmeans.algorithms.seeding.greedy import greedy_kmeans_plus_plus
from kmeans.algorithms.seeding.refinement import Refinement, epoch_work, refine
from kmeans.algorithms.seeding.sampling import (
    NEARLY_ALL,
    importance_sample,
    refinement_size,
    sample_for_steps,
    sample_size,
    steps_rows,
)
from kmeans.algorithms.seeding.steps import Stepping, Steps, stretch_of
from kmeans.algorithms.settings import Settings
from kmeans.engine.passes.samples import HeldSample
from kmeans.engine.points import Host, PointSet
from kmeans.kernels.arrays import to_host
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample, first_occurrences
from kmeans.kernels.sparse.rows import dense

ROUNDS = 5  # Bahmani et al. found five enough, with 2k candidates in each
OVERSAMPLING = 2
RECLUSTERING_EPOCHS = 10

_SMALL_JOB = 2**26  # an epoch's work, up to which breathing finds lower errors than steps do
_SMALL_JOB_OF_SINGLE_ROWS = 2**32  # likewise, where most clusters have one row
_FEW_CLUSTERS = 48  # up to so many, it improves on the steps too
_BREATHING_WORK, _BREATHING_EPOCHS = 2**33, 25  # at an effort of 1
_BRIEF_CLUSTERS = 20  # up to so many, a small job's breathing is brief
_LEAST_EPOCHS = 12  # in a small job's budget, which then grows with k²

# Streams of random numbers. Rounds, breaths and steps count up from theirs.
_GREEDY, _SAMPLE, _ROUND, _BREATH, _STEPS = 0, 1, 3, 2**32, 2**35
_BATCHES, _LAST_BREATHS = 8, 16  # from `_STEPS` on, after those of the sample

Unfinished: TypeAlias = Refinement | Stepping


class OnStage(Protocol):
    """Is told what is going on, its steps, and perhaps an estimate of all the rows' inertia."""

    def __call__(self, text: str, done: int, total: int, inertia: float | None = None) -> None: ...


@dataclass(frozen=True)
class Seeding:
    """The choice of one restart's start. Work on a sample runs on the worker that has it."""

    points: PointSet
    settings: Settings
    restart: int
    on_stage: OnStage
    ahead: float = math.inf  # as in `restarts`

    def steps(self, resumed: Unfinished | None) -> Iterator[Unfinished | State]:
        """Yield any points after `resumed` from which the choice can go on, and then the start."""
        init, first = self.settings.init, self.settings.first
        if first is not None:
            yield State(first if len(first) == self.settings.k else self._completed(first))
        elif init == "auto" and isinstance(resumed, Refinement):
            yield from self._breathing(resumed)
        elif init == "auto" and self._is_small():
            yield from self._breathing(None)
        elif init == "auto":
            yield from self._stepping(resumed if isinstance(resumed, Stepping) else None)
        else:
            ways = {
                "random": self._random,
                "k-means++": self._plus_plus,
                "k-means||": self._parallel,
            }
            rows = ways[str(init)]().astype(self.points.dtype)
            yield State(repeated(dense(rows), self.settings.k))

    def _is_small(self) -> bool:
        points, k = self.points, self.settings.k
        most = _SMALL_JOB_OF_SINGLE_ROWS if points.n < 2 * k else _SMALL_JOB
        return epoch_work(points, k) <= most

    def _completed(self, first: np.ndarray) -> np.ndarray:
        """k centroids that begin with the `first`. Breathing would renumber those."""
        points, k = self.points, self.settings.k
        self.on_stage("Seeding: sampling", 0, 1)
        streams = self._stream(_SAMPLE), self._stream(_ROUND)
        sample = importance_sample(points, k, sample_size(k, points.width), *streams)
        centroids = self._choosing(sample, greedy_kmeans_plus_plus, first)
        sample.drop()
        return repeated(centroids, k)

    def _random(self) -> np.ndarray:
        return self._drawn(None, self.settings.k, _SAMPLE)

    def _plus_plus(self) -> np.ndarray:
        size = sample_size(self.settings.k, self.points.width)
        sample = self.points.sample(None, size, self._stream(_SAMPLE))
        centroids = self._choosing(sample, greedy_kmeans_plus_plus)
        sample.drop()
        return centroids

    def _parallel(self) -> np.ndarray:
        """k-means||: gather candidates in a few passes, weigh them, and cluster those."""
        points, k = self.points, self.settings.k
        candidates = self._drawn(None, 1, _SAMPLE).astype(points.dtype)
        for done in itertools.count():
            self.on_stage("Seeding: drawing candidates", min(done, ROUNDS), ROUNDS)
            if done >= ROUNDS and len(candidates) >= k:
                break
            drawn = self._drawn(candidates, OVERSAMPLING * k, _ROUND + done)
            if len(drawn) == 0:  # every row is a candidate already
                break
            candidates = np.concatenate(
                [candidates, drawn[first_occurrences(drawn)]], dtype=points.dtype
            )
        if len(candidates) <= k:
            return candidates
        weights = values(points.weigh(candidates).weights, points.arithmetic.weight_grid)
        return self._choosing(Sample(candidates, weights), _reclustered)

    def _stepping(self, resumed: Stepping | None) -> Iterator[Stepping | State]:
        self.on_stage("Seeding: sampling", 0, 1)
        self.points.require_room(steps_rows(self.points, self.settings.k))
        algorithm = partial(_stepped, self.settings.k, self.settings.effort, self._stream(_STEPS))
        brief = _progress_alone if self.ahead == math.inf else None
        for state in self.points.on_workers(algorithm, resumed, brief, self.ahead):
            if isinstance(state, Stepping):
                self.on_stage("Seeding: refining", state.percent, 100, state.inertia)
            if isinstance(state, State):
                yield state
            elif state.running and not brief:
                yield state.on_host()

    def _breathing(self, state: Refinement | None) -> Iterator[Refinement | State]:
        points, k, effort = self.points, self.settings.k, self.settings.effort
        self.on_stage("Seeding: sampling", 0, 1)
        size = refinement_size(k, points.width)
        if points.n <= NEARLY_ALL * size:
            sample = points.whole(self._stream(_SAMPLE))
        else:
            sample = importance_sample(points, k, size, self._stream(_SAMPLE), self._stream(_ROUND))
        # Few clusters have few poor optima, so they take fewer breaths.
        is_brief = effort <= 1 and k <= _BRIEF_CLUSTERS
        epochs = effort * (_LEAST_EPOCHS + k * k / 3)
        budget = min(_breathing_budget(points, k, effort), epochs * epoch_work(points, k))
        if state is None:
            thinning = self._stream(_SAMPLE + 1)
            state = self._choosing(sample, _unrefined, thinning, sample_size(k, points.width))

        while state.depth and state.work < budget:
            self.on_stage("Seeding: refining", int(100 * state.work / budget), 100)
            until = min(budget, state.work + stretch_of(budget))
            stream = self._stream(_BREATH)
            state, inertias = points.on_sample(sample, _refine, state, stream, until, is_brief)
            for work, inertia in inertias.items():
                percent = min(int(100 * work / budget), 100)
                self.on_stage("Seeding: refining", percent, 100, inertia * points.inertia_unit)
            yield state
        sample.drop()
        yield State(state.centroids)

    def _choosing(
        self, sample: Sample | HeldSample, function: Callable[..., Any], *args: Any
    ) -> Any:
        """Call a `function` that begins with greedy k-means++, and takes that one's arguments."""
        k, stream = self.settings.k, self._stream(_GREEDY)

        def on_progress(done: int) -> None:
            self.on_stage("Seeding: choosing centroids", done, k)

        on_progress(0)
        arguments = k, self.points.dtype, stream, *args
        return self.points.on_sample(sample, function, *arguments, on_progress=on_progress)

    def _drawn(self, candidates: np.ndarray | None, count: int, stream: int) -> np.ndarray:
        return to_host(self.points.draw(candidates, count, self._stream(stream)).rows)

    def _stream(self, number: int) -> Stream:
        return Stream(self.settings.seed, number, self.restart)


def repeated(centroids: np.ndarray, k: int) -> np.ndarray:
    """k centroids: if there were too few distinct rows, some are repeated."""
    return centroids[np.arange(k) % len(centroids)]


def _stepped(
    k: int, effort: float, stream: Stream, points: PointSet, resumed: Stepping | None
) -> Iterator[Stepping | State]:
    """What every worker runs. The sample is drawn again whenever they begin anew."""
    sample, spread = sample_for_steps(points, k, stream)
    if resumed is None:
        yield (resumed := Stepping())
    team = points.team()
    states = Steps(points, team, sample, stream.later(_BATCHES)).states(k, effort, resumed)
    while True:
        with points.timed("refine"):
            state = next(states)
        if not isinstance(state, Stepping):
            break
        yield state
    if k <= _FEW_CLUSTERS and effort and points.sparse is None:
        host = Host(points.device, k, points.on_sphere, team.threads, lambda done: None)
        with points.timed("refine"):
            state = _breathed(sample, host, state, effort, stream.later(_LAST_BREATHS))
    yield State(state, spread=spread)


def _breathed(
    sample: Sample, host: Host, centroids: np.ndarray, effort: float, stream: Stream
) -> np.ndarray:
    with host.points(sample) as points:
        budget = _breathing_budget(points, len(centroids), effort)
        return refine(sample, points, Refinement.of(centroids, points.n), stream, budget).centroids


def _breathing_budget(points: PointSet, k: int, effort: float) -> float:
    return effort * max(_BREATHING_WORK, _BREATHING_EPOCHS * epoch_work(points, k))


def _progress_alone(state: Stepping | State) -> Stepping | State:
    return replace(state, running=None) if isinstance(state, Stepping) else state


def _reclustered(sample: Sample, host: Host, k: int, dtype: np.dtype, stream: Stream) -> np.ndarray:
    start = State(greedy_kmeans_plus_plus(sample, host, k, dtype, stream))
    with host.points(sample) as points:
        *_, last = lloyd(points, start, RECLUSTERING_EPOCHS, partial(to_means, points, 0))
    return last.centroids


def _unrefined(
    sample: Sample,
    host: Host,
    k: int,
    dtype: np.dtype,
    stream: Stream,
    thinning: Stream,
    size: int,
) -> Refinement:
    smaller = sample.thinned(size, thinning)
    centroids = greedy_kmeans_plus_plus(smaller, host, k, dtype, stream)
    return Refinement.of(repeated(centroids, k), len(sample.rows))


def _refine(
    sample: Sample, host: Host, state: Refinement, stream: Stream, until: float, is_brief: bool
) -> tuple[Refinement, dict[int, float]]:
    """A later state, and by work done, the inertia after each breath in the sample's weights."""

    def note(later: Refinement) -> None:
        inertias[later.work] = later.inertia * points.arithmetic.weight_unit

    inertias: dict[int, float] = {}
    with host.points(sample) as points:
        return refine(sample, points, state, stream, until, is_brief, note), inertias
