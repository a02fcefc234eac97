"""The ways to choose a start. Each depends only on the rows, their weights and the settings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kmeans.algorithms.lloyd import State, lloyd, to_means
from kmeans.algorithms.seeding.greedy import greedy_kmeans_plus_plus
from kmeans.algorithms.seeding.hierarchy import (
    LEAST_K,
    LEAST_ROWS_PER_CENTROID,
    MOST_VALUES,
    Hierarchy,
)
from kmeans.algorithms.seeding.refinement import Refinement, epoch_work, refine
from kmeans.algorithms.seeding.sampling import importance_sample
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import Host, PointSet
from kmeans.engine.samples import HeldSample
from kmeans.kernels.arrays import to_host
from kmeans.kernels.exact.quotients import values
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Sample, first_occurrences
from kmeans.kernels.sparse.rows import dense

OnStage: TypeAlias = Callable[[str, int, int], None]  # what is going on, steps done, steps in all

ROUNDS = 5  # Bahmani et al. found five enough, with 2k candidates in each
OVERSAMPLING = 2
RECLUSTERING_EPOCHS = 10

# Refinement may cost as much as so many epochs on all the rows, and small jobs get more.
_REFINEMENT_EPOCHS, _LEAST_BUDGET = 25, 2**33
_NEARLY_ALL = 1.5  # up to so many times a sample's rows, sampling loses more than it saves
_LEAST_STEP, _MOST_STEPS = 2**34, 10  # between two steps come progress and a checkpoint
# At large k a breath is dear: it gets fewer rows for each centroid, and must save this share.
_LARGE_K_ROWS, _LARGE_K_GAIN = 32, 0.01

# Streams of random numbers. Rounds and breaths count up from theirs.
_GREEDY, _SAMPLE, _ROUND, _BREATH = 0, 1, 3, 2**32


def sample_size(k: int, d: int) -> int:
    """The most rows that k-means++ chooses from."""
    return max(10 * k, min(2**15, 2**23 // d))


def refinement_size(k: int, d: int) -> int:
    """The rows that refinement samples."""
    return max(sample_size(k, d), min(1024 * k, MOST_VALUES // d))


@dataclass(frozen=True)
class Seeding:
    """The choice of one restart's start. Work on a sample runs on the worker that has it."""

    points: PointSet
    settings: Settings
    restart: int
    on_stage: OnStage

    def steps(self, resumed: Refinement | None) -> Iterator[Refinement | State]:
        """Yield any steps of refinement after `resumed`, and then the start."""
        init = self.settings.init
        if not isinstance(init, str):
            yield State(init if len(init) == self.settings.k else self._completed(init))
        elif init == "auto" and self.settings.k >= LEAST_K:
            yield from self._hierarchical(resumed)
        elif init == "auto":
            size = refinement_size(self.settings.k, self.points.width)
            yield from self._breathing(resumed, size, 0.0)
        else:
            ways = {
                "random": self._random,
                "k-means++": self._plus_plus,
                "k-means||": self._parallel,
            }
            yield State(repeated(dense(ways[init]().astype(self.points.dtype)), self.settings.k))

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

    def _breathing(
        self, state: Refinement | None, size: int, least_gain: float
    ) -> Iterator[Refinement | State]:
        points, k = self.points, self.settings.k
        self.on_stage("Seeding: sampling", 0, 1)
        if points.n <= _NEARLY_ALL * size:
            size = points.n
        n_centres = k if k < LEAST_K else math.isqrt(k)  # k would cost as much as an epoch
        streams = self._stream(_SAMPLE), self._stream(_ROUND)
        sample = importance_sample(points, n_centres, size, *streams)
        if state is None:
            state = self._choosing(
                sample, _unrefined, self._stream(_SAMPLE + 1), sample_size(k, points.width)
            )

        work = _REFINEMENT_EPOCHS * epoch_work(points, k)
        budget = self.settings.effort * max(work, _LEAST_BUDGET)
        while state.depth and state.work < budget:
            self.on_stage("Seeding: refining", int(100 * state.work / budget), 100)
            until = min(budget, state.work + max(_LEAST_STEP, budget / _MOST_STEPS))
            arguments = state, self._stream(_BREATH), until, least_gain
            yield (state := points.on_sample(sample, _refine, *arguments))
        sample.drop()
        yield State(state.centroids)

    def _hierarchical(self, state: Refinement | None) -> Iterator[Refinement | State]:
        """Cells, and then breaths that carry centroids between them, if one sample can hold all."""
        points, k, effort = self.points, self.settings.k, self.settings.effort
        size = min(_LARGE_K_ROWS * k, MOST_VALUES // points.width)
        if state is None or state.cells:
            self.on_stage("Seeding: choosing centroids", len(state.centroids) if state else 0, k)
            for state in Hierarchy(points, k, effort, self._stream(0)).steps(state):  # noqa: B020
                self.on_stage("Seeding: choosing centroids", len(state.centroids), k)
                yield state
            assert state is not None
            whole = Refinement.of(repeated(state.centroids, k), points.n)
            state = replace(whole, breaths=state.breaths)
        if effort and size >= LEAST_ROWS_PER_CENTROID * k:
            yield from self._breathing(state, size, _LARGE_K_GAIN / effort)
        else:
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


def _reclustered(sample: Sample, host: Host, k: int, dtype: np.dtype, stream: Stream) -> np.ndarray:
    start = State(greedy_kmeans_plus_plus(sample, host, k, dtype, stream))
    with host.points(sample) as points:
        *_, last = lloyd(points, start, RECLUSTERING_EPOCHS, partial(to_means, points, 0))
    return last.centroids


def _unrefined(
    sample: Sample, host: Host, k: int, dtype: np.dtype, stream: Stream, thinning: Stream, size: int
) -> Refinement:
    smaller = sample.thinned(size, thinning)
    centroids = greedy_kmeans_plus_plus(smaller, host, k, dtype, stream)
    return Refinement.of(repeated(centroids, k), len(sample.rows))


def _refine(sample: Sample, host: Host, *arguments: Any) -> Refinement:
    with host.points(sample) as points:
        return refine(sample, points, *arguments)
