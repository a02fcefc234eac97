"""Tell a fit's story to the ``kmeans`` logger."""

from __future__ import annotations

import logging

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.listener import FitInfo, Listener
from kmeans.monitoring.profile import Profile
from kmeans.wording import counted

logger = logging.getLogger("kmeans")


def describe_epoch(epoch: Epoch) -> str:
    changed = counted(epoch.n_changed, "row")
    return f"Epoch {epoch.index}: inertia {epoch.inertia:.6g}, {changed} changed"


def describe_end(converged: bool, n_iter: int, inertia: float) -> str:
    return f"{'Converged' if converged else 'Stopped'} at epoch {n_iter}: inertia {inertia:.6g}"


class Log(Listener):
    def started(self, job: FitInfo) -> None:
        where = f"{' and '.join(job.devices)}, {job.scheduler}"
        logger.info("Clustering %d × %d points, k=%d, on %s", job.n, job.d, job.k, where)

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        logger.info("%s, %.3f s", describe_epoch(epoch), epoch.seconds)

    def finished(self, converged: bool, n_iter: int, inertia: float) -> None:
        logger.info(describe_end(converged, n_iter, inertia))
