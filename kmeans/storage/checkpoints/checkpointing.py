"""One fit's use of a checkpoint folder: what identifies the fit, where it resumes, and saving."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kmeans.algorithms.restarts import Progress
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import PointSet
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Checkpoint, Name
from kmeans.storage.checkpoints.writer import Writer
from kmeans.wording import mention

logger = logging.getLogger("kmeans")


class Checkpointing:
    """The checkpoints of one fit."""

    def __init__(self, folder: Folder, resume: bool, settings: Settings, **others: Any) -> None:
        """`others` are further keywords of `fit` that decide the result.

        Stored runs are found by a digest of this, so a new keyword must be left out at its default.
        """
        init, self._folder, self._resume, self.shown = settings.init, folder, resume, folder.shown
        self._settings = {
            "k": settings.k,
            "init": init if isinstance(init, str) else "an array",
            "start": None if isinstance(init, str) else _digest(init),
            "tol": "auto" if settings.stops_early else settings.least_shift,
            "random_state": settings.seed,
            "n_init": settings.n_init,
            "effort": settings.effort,
            # One run can be taken further, but earlier restarts would have gone further too.
            # A capped run may take its last epoch differently: see `Folder.resume`.
            "max_iter": settings.max_iter if settings.n_init > 1 or settings.limits else None,
            **settings.limits.keywords,
            **({} if settings.fixed is None else {"fixed": _digest(settings.fixed)}),
            **others,
        }
        if resume:
            folder.check(self._settings)

    @contextmanager
    def opened(
        self, points: PointSet, max_iter: int, on_saved: Callable[[Name, float], None]
    ) -> Iterator[Progress | None]:
        """Where the fit on these `points` had got to, if anywhere. Leaving waits for writing."""
        of_points, of_weights = points.fingerprints
        shape = {"rows": points.n, "columns": points.d, "working dtype": points.dtype.name}
        self._identity = self._settings | shape | {"points": of_points, "sample_weight": of_weights}
        stored = self._folder.resume(self._identity, max_iter) if self._resume else None
        if stored:
            logger.info("Resuming from %s/%s", self.shown, stored.name)
        if obsolete := [] if self._resume else self._folder.names():
            logger.warning(
                mention("Starting over, as {resume=False}: replacing what is in {}", self.shown)
            )
        with Writer(self._folder, obsolete, on_saved) as self._writer:
            yield stored.progress if stored else None

    def save(self, progress: Progress) -> None:
        self._writer.save(Checkpoint(self._identity, progress))


def _digest(centroids: np.ndarray) -> str:
    return hashlib.sha256(centroids.data).hexdigest()
