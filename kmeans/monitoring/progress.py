"""A call's progress in words: in the log, on standard error, or in a notebook's output."""

from __future__ import annotations

import logging
import time
from typing import Literal

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.wording import counted

logger = logging.getLogger("kmeans")

_NOTEBOOK_REFRESH_SECONDS = 0.2
_FEW_PARTS = 100  # with more, what happens within each would bury the rest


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
    def __init__(self) -> None:
        self._level = logging.INFO

    def part(self, noun: str, done: int, total: int) -> None:
        self._level = logging.DEBUG if _is_among_many(done, total) else logging.INFO

    def started(self, job: FitInfo) -> None:
        facts = job.n, job.d, job.k, " and ".join(job.devices), job.scheduler
        logger.log(self._level, "Clustering %d × %d points, k=%d, on %s, %s", *facts)

    def epoch(self, epoch: Epoch, counts: np.ndarray) -> None:
        if logger.isEnabledFor(self._level):
            logger.log(self._level, "%s, %.3f s", _describe_epoch(epoch), epoch.seconds)

    def finished(self, result: FitResult) -> None:
        logger.log(self._level, _describe_end(result))


class Lines(Listener):
    """A line for each stage and epoch, or for each percent of many parts."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._max_iter = 1
        self._text = ""  # of the last line
        self._part = ""  # what lines begin with
        self._percent: int | None = None  # of many parts, while those last

    def part(self, noun: str, done: int, total: int) -> None:
        name = f"{noun} {done + 1:,} of {total:,}"
        self._part = f"{name}: " if done < total else ""
        percent = 100 * done // total if _is_among_many(done, total) else None
        if percent not in (None, self._percent):
            self.show(name, done, total)
        self._percent = percent

    def stage(
        self, text: str, done: int = 0, total: int | None = None, inertia: float | None = None
    ) -> None:
        if self._percent is None:
            self.show(self._part + text, done, total)

    def started(self, job: FitInfo) -> None:
        self._max_iter = job.max_iter

    def epoch(self, epoch: Epoch, counts: np.ndarray) -> None:
        self.stage(_describe_epoch(epoch), epoch.index, self._max_iter)

    def finished(self, result: FitResult) -> None:
        self.stage(_describe_end(result), 1, 1)

    def show(self, text: str, done: int, total: int | None) -> None:
        """The bars differ only in this."""
        if text != self._text:
            self._console.out(text, highlight=False)
        self._text = text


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

    def show(self, text: str, done: int, total: int | None) -> None:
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

    def show(self, text: str, done: int, total: int | None) -> None:
        super().show(text, done, total)
        if time.monotonic() - self._refreshed > _NOTEBOOK_REFRESH_SECONDS:
            self._refresh()

    def closed(self, error: BaseException | None) -> None:
        self._refresh()

    def _refresh(self) -> None:
        self._output.update(self._bar.make_tasks_table(self._bar.tasks))
        self._refreshed = time.monotonic()


def _is_among_many(done: int, total: int) -> bool:
    return done < total and total > _FEW_PARTS


def _describe_epoch(epoch: Epoch) -> str:
    changed = counted(epoch.n_changed, "row")
    return f"Epoch {epoch.index}: inertia {epoch.inertia:.6g}, {changed} changed"


def _describe_end(result: FitResult) -> str:
    if result.converged is None:
        return f"Updated: inertia {result.inertia:.6g}"
    how = "Converged" if result.converged else "Stopped"
    return f"{how} at epoch {result.last_epoch.index}: inertia {result.inertia:.6g}"
