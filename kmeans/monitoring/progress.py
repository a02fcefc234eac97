"""A fit's progress in words: in the log, on standard error, or in a notebook's output."""

from __future__ import annotations

import logging
import time
from typing import Literal

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.monitoring.profile import Profile
from kmeans.wording import counted

logger = logging.getLogger("kmeans")

_NOTEBOOK_REFRESH_SECONDS = 0.2


def progress_display(wanted: bool | Literal["auto"]) -> Listener:
    if wanted is False:
        return Listener()
    console = Console(stderr=True)
    if console.is_jupyter:
        return NotebookBar(console)
    if console.is_terminal:
        return Bar(console)
    return Listener() if wanted == "auto" else Lines(console)


class Log(Listener):
    def started(self, job: FitInfo) -> None:
        where = f"{' and '.join(job.devices)}, {job.scheduler}"
        logger.info("Clustering %d × %d points, k=%d, on %s", job.n, job.d, job.k, where)

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        if logger.isEnabledFor(logging.INFO):
            logger.info("%s, %.3f s", _describe_epoch(epoch), epoch.seconds)

    def finished(self, result: FitResult) -> None:
        logger.info(_describe_end(result))


class Lines(Listener):
    """A line for each stage and epoch. The bars differ only in how they show a stage."""

    def __init__(self, console: Console) -> None:
        self._console, self._max_iter, self._text = console, 1, ""

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        if text != self._text:
            self._console.out(text, highlight=False)
        self._text = text

    def started(self, job: FitInfo) -> None:
        self._max_iter = job.max_iter

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        self.stage(_describe_epoch(epoch), epoch.index, self._max_iter)

    def finished(self, result: FitResult) -> None:
        self.stage(_describe_end(result), 1, 1)


class Bar(Lines):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._bar = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            redirect_stdout=False,  # it would send the user's own output to standard error
            disable=console.is_jupyter,  # `NotebookBar` draws it there
        )
        self._task = self._bar.add_task("", total=None)
        self._bar.start()

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._bar.update(self._task, description=text, completed=done, total=total)
        self._bar.tasks[0].finished_time = None  # a finished stage must not stop the clock

    def closed(self, error: BaseException | None) -> None:
        self._bar.stop()


class NotebookBar(Bar):
    """Rich's own live display needs ipywidgets; updating one output does not."""

    def __init__(self, console: Console) -> None:
        from IPython.display import display

        super().__init__(console)
        self._output, self._refreshed = display("", display_id=True), 0.0

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        super().stage(text, done, total)
        if time.monotonic() - self._refreshed > _NOTEBOOK_REFRESH_SECONDS:
            self._refresh()

    def closed(self, error: BaseException | None) -> None:
        self._refresh()

    def _refresh(self) -> None:
        self._output.update(self._bar.make_tasks_table(self._bar.tasks))
        self._refreshed = time.monotonic()


def _describe_epoch(epoch: Epoch) -> str:
    changed = counted(epoch.n_changed, "row")
    return f"Epoch {epoch.index}: inertia {epoch.inertia:.6g}, {changed} changed"


def _describe_end(result: FitResult) -> str:
    how = "Converged" if result.converged else "Stopped"
    return f"{how} at epoch {result.last_epoch.index}: inertia {result.inertia:.6g}"
