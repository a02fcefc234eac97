"""What a fit tells those who watch it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.profile import Profile


@dataclass(frozen=True)
class FitInfo:
    """What is being fitted, known once the points are placed and scanned."""

    n: int  # the rows that the epochs visit
    d: int
    k: int
    max_iter: int
    devices: tuple[str, ...]
    scheduler: str  # such as "threads in this process"
    checkpoint: str | None  # the user's folder or URL, without credentials
    n_all: int  # more than `n` if those are a sample
    n_init: int
    last_k: int  # more than `k` if a sweep goes on


@dataclass(frozen=True)
class FitResult:
    """The model's figures: those of the best restart, over all the rows."""

    converged: bool
    last_epoch: Epoch
    inertia: float
    counts: np.ndarray


class Listener:
    """Something that watches a fit. All calls come from the fit's own thread, and must be quick."""

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        """Work other than an epoch, such as reading or seeding. It may come very often."""

    def started(self, job: FitInfo) -> None:
        """The points are ready. A sweep says so again for each k."""

    def restarted(self, number: int) -> None:
        """A restart begins or is resumed. The first, or only, is number 1."""

    def seeded(self) -> None:
        """The start is chosen, and the first epoch begins."""

    def passed(self, workers: Collection[str]) -> None:
        """These workers have together visited every block."""

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        """An epoch has ended. `counts` are its clusters' sizes, and `profile` covers it alone.

        A resumed fit starts above index 1, and each of several restarts starts at 1 again.
        """

    def saved(self, index: int) -> None:
        """The checkpoint of epoch `index` is committed. Seeding's result is epoch 0."""

    def finished(self, result: FitResult) -> None:
        """There is a model."""

    def closed(self, error: BaseException | None) -> None:
        """Always the last call, with the error that ended the fit, if any."""
