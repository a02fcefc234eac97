"""What a fit tells those who watch it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.profile import Profile


@dataclass(frozen=True)
class FitInfo:
    """What is being fitted, known once the points are placed and scanned."""

    n: int
    d: int
    k: int
    max_iter: int
    devices: tuple[str, ...]
    scheduler: str  # such as "threads in this process"
    checkpoint: str | None  # the user's folder or URL, without credentials


class Listener:
    """Something that watches a fit. All calls come from the fit's own thread, and must be quick."""

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        """Work other than an epoch, such as reading or seeding. It may come very often."""

    def started(self, job: FitInfo) -> None:
        """The points are ready. A sweep says so again for each k."""

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        """An epoch has ended. `counts` are its clusters' sizes, and `profile` covers it alone.

        A resumed fit starts above index 1, and each of several restarts starts at 1 again.
        """

    def saved(self, index: int) -> None:
        """The checkpoint of epoch `index` is committed. Seeding's result is epoch 0."""

    def finished(self, converged: bool, n_iter: int, inertia: float) -> None:
        """There is a model."""

    def closed(self, error: BaseException | None) -> None:
        """Always the last call, with the error that ended the fit, if any."""
