"""All that an algorithm may ask of the points, wherever they are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from kmeans.kernels.devices import Device
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Changes, Cover, Picks, RowErrors, Sample, Score
from kmeans.kernels.scan import Arithmetic

Result = TypeVar("Result")
SampleHandle: TypeAlias = Any  # stands for a `Sample` that a worker holds


class PointSet(Protocol):
    """Weighted rows. A method with no docstring is one pass, as `BlockPasses` describes it."""

    n: int
    d: int
    dtype: np.dtype  # the working dtype, which centroids have
    device: Device  # for the totals, in this process
    arithmetic: Arithmetic
    on_sphere: bool  # the rows have unit length, and so must centroids: the metric is cosine

    @property
    def inertia_unit(self) -> float:
        """What turns a pass's sum of weighted distances into the user's inertia."""

    def clock(self) -> float:
        """Seconds, for timing an epoch."""

    def reassign(self, previous: np.ndarray | None, centroids: np.ndarray) -> Changes: ...

    def score(self, centroids: np.ndarray) -> Score: ...

    def scatter(self, point: np.ndarray) -> int: ...

    def farthest(self, centroids: np.ndarray, count: int) -> Picks: ...

    def draw(self, candidates: np.ndarray | None, count: int, stream: Stream) -> Picks: ...

    def weigh(self, candidates: np.ndarray) -> Cover: ...

    def errors(self, centroids: np.ndarray, neighbours: np.ndarray | None) -> RowErrors: ...

    def dispersion(self, centroids: np.ndarray, means: np.ndarray) -> Cover: ...

    def sample(
        self, candidates: np.ndarray | None, size: int, stream: Stream, floor: float = 0.0
    ) -> SampleHandle:
        """Like `draw`, but the rows go to one worker and stay there."""

    def on_sample(
        self,
        sample: Sample | SampleHandle,
        function: Callable[..., Result],
        *args: Any,
        on_progress: Callable[[int], None] = ...,
    ) -> Result:
        """``function(sample, host, *args)``, run on the one worker that is its `Host`."""

    def on_workers(
        self,
        algorithm: Callable[[PointSet, Result], Iterator[Result]],
        state: Result,
        brief: Callable[[Result], Result] | None,
        ahead: float,
    ) -> Iterator[Result]:
        """The states of ``algorithm(points, state)``, which every worker runs for itself.

        It must be able to go on from any of them. Only `brief` of each need come back, and the
        workers may be `ahead` of the caller by about so many.
        """


class Host(Protocol):
    """The worker that holds a sample, with all its threads."""

    on_progress: Callable[[int], None]  # tells the client, now and then

    def points(self, sample: Sample) -> AbstractContextManager[PointSet]: ...

    def in_parts(self, function: Callable[[slice], None], n: int, work: int) -> None:
        """Call `function` on slices of `n` rows, which take `work` multiply-adds in all."""
