"""All that an algorithm may ask of the points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Changes, Cover, Picks, RowErrors, Score
from kmeans.kernels.scan import Arithmetic

Result = TypeVar("Result")


class Points(Protocol):
    """Weighted rows, somewhere. Each operation is one pass, as `BlockPasses` describes it."""

    n: int
    d: int
    dtype: np.dtype  # the working dtype, which centroids have
    arithmetic: Arithmetic
    on_sphere: bool  # the rows have unit length, and so must centroids: the metric is cosine
    inertia_unit: float  # turns a pass's sum of weighted distances into the user's inertia

    def reassign(self, previous: np.ndarray | None, centroids: np.ndarray) -> Changes: ...

    def score(self, centroids: np.ndarray) -> Score: ...

    def scatter(self, point: np.ndarray) -> int: ...

    def farthest(self, centroids: np.ndarray, count: int) -> Picks: ...

    def draw(
        self, candidates: np.ndarray | None, count: int, stream: Stream, floor: float = 0.0
    ) -> Picks: ...

    def weigh(self, candidates: np.ndarray) -> Cover: ...

    def errors(self, centroids: np.ndarray, neighbours: np.ndarray | None) -> RowErrors: ...

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """The rows with these `numbers`. Only a sample can give them."""

    def on_sample(
        self, rows: np.ndarray, weights: np.ndarray, function: Callable[..., Result], *args: Any
    ) -> Result:
        """``function(sample, *args)``, run on one worker with a bounded sample as its points."""
