"""What a call tells those who watch it.

A call goes through stages, and perhaps through parts, such as a sweep's values of k. It may run
any number of fits.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.engine.timing import Timing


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


@dataclass(frozen=True)
class FitResult:
    """The model's figures: those of the best restart, over all the rows."""

    converged: bool | None  # None for an update, which has no such aim
    last_epoch: Epoch
    inertia: float
    counts: np.ndarray


class Listener:
    """Something that watches a call. All events come from the call's thread, and must be quick."""

    def reading(self, source: str) -> None:
        """The input has this name. Fits within the call may name theirs later."""

    def part(self, noun: str, done: int, total: int) -> None:
        """`done` of the call's parts have ended, and the next begins unless that was all."""

    def stage(
        self, text: str, done: int = 0, total: int | None = None, inertia: float | None = None
    ) -> None:
        """Work other than an epoch, such as reading, seeding or labelling. It may come very often.

        A start gives its estimate of all the rows' `inertia`.
        """

    def timed(self, timing: Timing) -> None:
        """The workers have ended a pass or another step."""

    def started(self, job: FitInfo) -> None:
        """A fit's points are ready."""

    def restarted(self, number: int) -> None:
        """A restart begins or is resumed. The first, or only, is number 1."""

    def seeded(self) -> None:
        """The start is chosen, and the first epoch begins."""

    def epoch(self, epoch: Epoch, counts: np.ndarray) -> None:
        """An epoch has ended, with clusters of these sizes.

        A resumed fit starts above index 1, and each of several restarts starts at 1 again.
        """

    def saved(self, index: int) -> None:
        """The checkpoint of epoch `index` is committed. Seeding's result is epoch 0."""

    def finished(self, result: FitResult) -> None:
        """A fit has its model. The call may go on."""

    def closed(self, error: BaseException | None) -> None:
        """Always the last event, with the error that ended the call, if any."""
