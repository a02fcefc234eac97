"""How long a fit, a stage or a call's parts may still take."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from kmeans.algorithms.epoch import Epoch

_RECENT_EPOCHS = 20


class Forecast:
    """The time for all the epochs and restarts that are still allowed, at the recent pace.

    Nothing foretells convergence, so this is an upper limit.
    """

    def __init__(self, max_iter: int, n_init: int) -> None:
        self._max_iter, self._n_init = max_iter, n_init
        self._later_restarts, self._later_epochs = n_init - 1, max_iter
        self._seeding_since: float | None = None
        self._seeding = self._pace = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_EPOCHS)

    def restarted(self, number: int, now: float) -> None:
        self._later_restarts, self._later_epochs = self._n_init - number, self._max_iter
        self._seeding_since = now
        self._recent.clear()

    def epoch(self, epoch: Epoch, now: float) -> None:
        if self._seeding_since is not None:
            self._seeding = max(self._seeding, now - epoch.seconds - self._seeding_since)
        self._seeding_since, self._later_epochs = None, self._max_iter - epoch.index
        self._recent.append((now, epoch.seconds))
        arrivals, lengths = zip(*self._recent, strict=True)
        gaps = [later - earlier for earlier, later in pairwise(arrivals)]
        # An epoch's own time leaves out callbacks, and short epochs arrive many at once.
        self._pace = max(_usual(gaps), _usual(lengths))

    @property
    def seconds(self) -> float | None:
        """None until an epoch has set the pace."""
        if not self._pace:
            return None
        n_epochs = self._later_epochs + self._later_restarts * self._max_iter
        n_seedings = self._later_restarts + (self._seeding_since is not None)
        return n_epochs * self._pace + n_seedings * self._seeding


class Countdown:
    """The time for the rest of a known number of steps, at their mean pace."""

    def __init__(self, done: int, total: int | None, now: float) -> None:
        self.done = self._first = done
        self.total = total
        self._began = self._advanced = now

    def advance(self, done: int, now: float) -> None:
        if done != self.done:
            self.done, self._advanced = done, now

    def seconds(self, now: float) -> float | None:
        """None until a step has set the pace, and after the last."""
        if self.total is None or not self._first < self.done < self.total:
            return None
        pace = (self._advanced - self._began) / (self.done - self._first)
        return (self.total - self.done) * pace - min(now - self._advanced, pace / 2)


def _usual(times: Sequence[float]) -> float:
    """The mean without the longest, which may have compiled or waited for a worker."""
    return fmean(sorted(times)[:-1] or times or [0])
