"""Write each checkpoint in the background, while the next epoch runs.

The fit waits for one write before it starts the next, so a slow store sets the pace. A store that
lets a write run out of time is *silent*: the fit no longer waits for it, and skips checkpoints
while a write is under way. Each further try gets twice as long, so few threads are ever stuck.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from kmeans.storage.checkpoints.calls import OverdueError, StoreCall, time_limit
from kmeans.storage.checkpoints.folder import Folder
from kmeans.storage.checkpoints.format import Checkpoint, Name
from kmeans.wording import warn

logger = logging.getLogger("kmeans")

_SECONDS_AFTER_CTRL_C = 2.0


class Writer:
    """One fit's writes. `obsolete` files go after the first; `on_saved` is told each's seconds."""

    def __init__(
        self, folder: Folder, obsolete: list[Name], on_saved: Callable[[Name, float], None]
    ) -> None:
        self._folder, self._obsolete, self._on_saved = folder, obsolete, on_saved
        self._pending: tuple[Name, StoreCall[float]] | None = None
        self._skipped: Checkpoint | None = None  # the newest, if no write of it has begun
        self._n_overdue = int(folder.is_silent)  # in a row
        self._is_failing = folder.is_silent

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self._finish(_SECONDS_AFTER_CTRL_C)
            return
        if self._n_overdue and self._pending:
            self._finish(time_limit() - self._pending[1].age)
        if self._skipped and not self._n_overdue:
            self.save(self._skipped)
        self._finish()

    def save(self, checkpoint: Checkpoint) -> None:
        """Start to write `checkpoint`, once the one before it is written."""
        if self._n_overdue and self._pending:
            _, writing = self._pending
            if writing.is_running and writing.age < writing.limit:
                self._skipped = checkpoint
                return
        self._finish()
        limit, self._skipped = time_limit(checkpoint.n_bytes) * 2**self._n_overdue, None
        self._pending = checkpoint.name, StoreCall(partial(self._write, checkpoint), limit)

    def _write(self, checkpoint: Checkpoint) -> float:
        started = time.perf_counter()
        self._folder.write(checkpoint, self._obsolete)
        self._obsolete.clear()  # in place, for a stuck write that wakes up later
        return time.perf_counter() - started

    def _finish(self, at_most: float = math.inf) -> None:
        if self._pending is None:
            return
        (name, writing), self._pending = self._pending, None
        try:
            seconds = writing.result(at_most)
        except Exception as error:  # hours of work are not thrown away for a full disk
            self._n_overdue += isinstance(error, OverdueError)
            if not self._is_failing:
                warn(
                    f"The checkpoint {self._folder.shown}/{name} could not be written ({error}). "
                    "The fit goes on, and the earlier checkpoints are unharmed."
                )
            self._is_failing = True
        else:
            self._n_overdue, self._is_failing = 0, False
            logger.info("Saved the checkpoint %s/%s", self._folder.shown, name)
            self._on_saved(name, seconds)
