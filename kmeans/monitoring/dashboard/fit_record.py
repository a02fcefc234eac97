"""What the page shows of one fit, in a size that grows with neither k nor the epochs."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.dashboard.forecast import Forecast
from kmeans.monitoring.listener import FitInfo, FitResult
from kmeans.monitoring.profile import Profile

MAX_POINTS = 200
MAX_SIZES = 128  # of clusters, from the largest to the smallest, at evenly spaced ranks
_LEAST_DELAY = 2.0  # seconds; short epochs arrive together, after a shorter gap


class Curve:
    """A chart's points: the newest, and evenly spaced earlier ones. Each has its `step`."""

    def __init__(self) -> None:
        self.points: list[dict[str, Any]] = []
        self.n_seen = 0
        self._stride = 1

    def add(self, **point: Any) -> None:
        if self.points and self.points[-1]["step"] % self._stride:
            self.points.pop()
        if len(self.points) == MAX_POINTS:
            self.points = self.points[::2]
            self._stride *= 2
        self.points.append({"step": self.n_seen, **point})
        self.n_seen += 1


class FitRecord:
    """One fit's figures, from a `Listener`'s events. With no `job`, it has none."""

    def __init__(self, job: FitInfo | None = None) -> None:
        self.job = job
        self.result: FitResult | None = None
        self.saved: int | None = None
        self.forecast = Forecast(job.max_iter, job.n_init) if job else Forecast(0, 1)
        self._restart = 1
        self._estimates = Curve()  # of the newest start
        self._epochs = Curve()
        self._newest: Epoch | None = None
        self._inertia: float | None = None
        self._counts = np.zeros(0, np.int64)
        self._epoch_began = time.monotonic()

    def restarted(self, number: int) -> None:
        self._restart = number
        self._estimates = Curve()
        self._epoch_began = time.monotonic()
        self.forecast.restarted(number, self._epoch_began)

    def estimated(self, share: float, inertia: float) -> None:
        """The start has this `inertia` after a `share` of its work."""
        self._estimates.add(share=share, inertia=inertia)
        if self._newest is None:
            self._inertia = inertia

    def seeded(self) -> None:
        self._epoch_began = time.monotonic()

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        now = time.monotonic()
        # An epoch that is repeated after a fault knows only the time of its last attempt.
        delay = now - self._epoch_began - epoch.seconds
        self._epoch_began = now
        self.forecast.epoch(epoch, now)
        self._newest, self._inertia, self._counts = epoch, epoch.inertia, counts.copy()
        self._epochs.add(
            restart=self._restart,
            index=epoch.index,
            inertia=epoch.inertia,
            n_changed=epoch.n_changed,
            seconds=epoch.seconds,
            delay=delay if delay > _LEAST_DELAY else 0.0,
            phases={name: phase.seconds for name, phase in profile.phases.items()},
        )

    def finished(self, result: FitResult) -> None:
        self.result = result
        self._newest, self._inertia, self._counts = result.last_epoch, result.inertia, result.counts

    def report(self) -> dict[str, Any]:
        job, newest, sizes = self.job, self._newest, np.sort(self._counts)[::-1]
        ranks = np.linspace(0, len(sizes) - 1, min(len(sizes), MAX_SIZES)).round().astype(int)
        seconds = self._epochs.points[-1]["seconds"] if self._epochs.points else None
        return {
            "job": job and vars(job),
            "restart": self._restart,
            "saved": self.saved,
            "has_model": self.result is not None,
            "n_iter": newest and newest.index,
            "n_changed": newest and newest.n_changed,
            "inertia": self._inertia,
            "rows_per_second": job.n / seconds if job and seconds else None,
            "estimates": self._estimates.points,
            "epochs": self._epochs.points,
            "sizes": sizes[ranks].tolist(),
            "n_counted": sizes.sum(),
            "n_empty": (sizes == 0).sum(),
        }
