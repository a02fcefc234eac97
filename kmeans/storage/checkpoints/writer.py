"""Write each checkpoint while the next epoch runs."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from kmeans.algorithms.restarts import Progress
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Checkpoint, Identity, Name

logger = logging.getLogger("kmeans")


class Writer:
    """Writes checkpoints in the background, one at a time. Leaving the context waits."""

    def __init__(
        self,
        folder: Folder,
        identity: Identity,
        obsolete: Sequence[Name],
        on_saved: Callable[[Name, float], None],
    ) -> None:
        self._folder, self._identity, self._on_saved = folder, identity, on_saved
        self._obsolete, self._is_failing = obsolete, False
        self._thread = ThreadPoolExecutor(1, "kmeans-checkpoint")
        self._pending: tuple[Name, Future[float]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._thread:
            self._finish()

    def save(self, progress: Progress) -> None:
        self._finish()
        writing = self._thread.submit(self._write, Checkpoint(self._identity, progress))
        self._pending = Name.of(progress, self._identity), writing

    def _write(self, checkpoint: Checkpoint) -> float:
        started = time.perf_counter()
        self._folder.write(checkpoint, self._obsolete)
        self._obsolete = ()
        return time.perf_counter() - started

    def _finish(self) -> None:
        if self._pending is None:
            return
        (name, writing), self._pending = self._pending, None
        # Hours of work are not thrown away for a full disk: the next epoch tries again.
        if error := writing.exception():
            if not self._is_failing:
                warnings.warn(
                    f"The checkpoint {self._folder.shown}/{name} could not be written ({error}). "
                    "The fit goes on, and the earlier checkpoints are unharmed.",
                    stacklevel=2,
                )
        else:
            logger.info("Saved the checkpoint %s/%s", self._folder.shown, name)
            self._on_saved(name, writing.result())
        self._is_failing = error is not None
