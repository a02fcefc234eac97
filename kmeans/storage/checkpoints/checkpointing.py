"""One fit's use of a checkpoint folder: what identifies the fit, where it resumes, and saving."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from kmeans.algorithms.restarts import Progress
from kmeans.algorithms.settings import Settings
from kmeans.engine.points import PointSet
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Checkpoint, Name
from kmeans.wording import mention, warn

logger = logging.getLogger("kmeans")


class Checkpointing:
    """Writes each checkpoint in the background, while the next epoch runs."""

    def __init__(self, folder: Folder, resume: bool, settings: Settings, **others: Any) -> None:
        """`others` are further keywords of `fit` that decide the result.

        Stored runs are found by a digest of this, so a new keyword must be left out at its default.
        """
        init, self._folder, self._resume, self.shown = settings.init, folder, resume, folder.shown
        self._settings = {
            "k": settings.k,
            "init": init if isinstance(init, str) else "an array",
            "start": None if isinstance(init, str) else hashlib.sha256(init.data).hexdigest(),
            "tol": settings.tol,
            "random_state": settings.seed,
            "n_init": settings.n_init,
            "effort": settings.effort,
            # One run can be taken further, but earlier restarts would have gone further too.
            "max_iter": settings.max_iter if settings.n_init > 1 else None,
            **others,
        }
        self._obsolete: list[Name] = []
        self._pending: tuple[Name, Future[float]] | None = None
        self._is_failing = False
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
        self._on_saved, stored = on_saved, None
        if not self._resume:
            self._obsolete = self._folder.names()
        elif stored := self._folder.resume(self._identity, max_iter):
            logger.info("Resuming from %s/%s", self.shown, stored.name)
        if self._obsolete:
            logger.warning(
                mention("Starting over, as {resume=False}: replacing what is in {}", self.shown)
            )
        with ThreadPoolExecutor(1, "kmeans-checkpoint") as self._thread:
            try:
                yield stored.progress if stored else None
            finally:
                self._finish()

    def save(self, progress: Progress) -> None:
        """Start to write `progress`, once the checkpoint before it is written."""
        self._finish()
        checkpoint = Checkpoint(self._identity, progress)
        self._pending = checkpoint.name, self._thread.submit(self._write, checkpoint)

    def _write(self, checkpoint: Checkpoint) -> float:
        started = time.perf_counter()
        self._folder.write(checkpoint, self._obsolete)
        self._obsolete = []
        return time.perf_counter() - started

    def _finish(self) -> None:
        if self._pending is None:
            return
        (name, writing), self._pending = self._pending, None
        # Hours of work are not thrown away for a full disk: the next epoch tries again.
        if error := writing.exception():
            if not self._is_failing:
                warn(
                    f"The checkpoint {self.shown}/{name} could not be written ({error}). "
                    "The fit goes on, and the earlier checkpoints are unharmed."
                )
        else:
            logger.info("Saved the checkpoint %s/%s", self.shown, name)
            self._on_saved(name, writing.result())
        self._is_failing = error is not None
