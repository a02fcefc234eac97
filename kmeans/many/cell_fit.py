"""The fit of one group or codebook: a lone `fit` of its rows, with no more clusters than fit."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np

from kmeans.algorithms.settings import Settings
from kmeans.engine.dealers import DealtRows
from kmeans.engine.passes.shares import this_worker
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.fitted import Fitted
from kmeans.fitting import fit_in
from kmeans.job import Job
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.partials import Score
from kmeans.kernels.preparation import Locate
from kmeans.many.routing import among
from kmeans.monitoring.listener import Listener
from kmeans.preprocessing.checks import TooFewLeftError
from kmeans.reading import Points, Schema
from kmeans.reading.arrays.plain import Array
from kmeans.reading.options import ReadOptions
from kmeans.wording import counted, mention

_IS_QUIET = ContextVar("is_quiet", default=False)
logging.getLogger("kmeans").addFilter(lambda record: not _IS_QUIET.get())


class _FewDistinctRowsError(Exception):
    """The rows fill only so many clusters."""


class _CellJob(Job):
    """A job on given workers, which reports to a given listener."""

    def __init__(self, scheduler: Scheduler, listener: Listener, call: SimpleNamespace) -> None:
        super().__init__(scheduler.client, call.device, False, call.persist)
        self._scheduler = scheduler
        self.listener = listener

    def listening(self, call: str, source: str | None = None) -> AbstractContextManager[Listener]:
        return nullcontext(self.listener)

    def _note_empty_clusters(self, score: Score) -> None:
        m = self._settings.n_fixed
        if not (score.inertia or score.occupied[m:].all()):
            raise _FewDistinctRowsError(m + int(score.occupied[m:].sum()))


class _CellPoints(Points):
    def __init__(self, rows: DeviceArray, schema: Schema, locate: Locate | None) -> None:
        super().__init__(_NO_SOURCE, ReadOptions(schema=schema), rows, schema, "")
        self._locate = locate

    @property
    def locate(self) -> Any:
        return self._locate or super().locate


_NO_SOURCE = Array(np.empty((0, 1)))


@dataclass(frozen=True)
class CellFit:
    """How each cell is fitted. A cell with no row to fit gets None."""

    settings: Settings
    call: SimpleNamespace  # the keywords of `fit`
    schema: Schema
    locate: Locate  # of all the rows
    is_weighted: bool  # by the first column of the extras

    def __call__(self, cell: int, dealt: DealtRows, thread: Scheduler) -> Fitted | Exception | None:
        """On a worker's thread. The client knows the cell's name, and so raises any error."""
        try:
            with _quietly():
                fit = self.of_dealt(dealt, thread, Listener())
        except ValueError as error:
            return error
        if fit is None:
            return None
        loads = {this_worker(): load for load in fit.profile.workers.values()}  # there is one
        return replace(fit, profile=replace(fit.profile, workers=loads))

    def of_dealt(
        self, dealt: DealtRows, scheduler: Scheduler, listener: Listener, folder: str | None = None
    ) -> Fitted | None:
        locate = partial(among, self.locate, dealt.numbers)
        return self.of(dealt.rows, dealt.extras, scheduler, listener, folder, locate)

    def of(
        self,
        rows: DeviceArray,
        extras: DeviceArray,
        scheduler: Scheduler,
        listener: Listener,
        folder: str | None,
        locate: Locate | None = None,
    ) -> Fitted | None:
        """The fit of `rows`, whose checkpoints go to a folder that begins with `folder`."""
        weights = extras[:, 0] if self.is_weighted else None
        if weights is not None and not _has_any(weights, scheduler):
            return None
        points, k = _CellPoints(rows, self.schema, locate), min(self.settings.k, len(rows))
        while k:
            self._check_fixed(k)
            own = {"sample_weight": weights, "checkpoint": folder and f"{folder}-k{k}"}
            call = SimpleNamespace(**vars(self.call) | own | self._for_few(len(rows), k))
            job = _CellJob(scheduler, listener, call)
            try:
                return Fitted(**vars(fit_in(job, points, replace(self.settings, k=k), call)))
            except TooFewLeftError as error:
                k = len(rows) - error.n_skipped
            except _FewDistinctRowsError as error:
                (k,) = error.args
        return None

    def _check_fixed(self, k: int) -> None:
        """Refuse rows that fill only `k` clusters, if more centroids than that are fixed."""
        fixed = getattr(self.call.fixed, "centroids", self.call.fixed)
        if fixed is not None and k < len(fixed):
            raise ValueError(
                mention("{fixed} has {} centroids, ", len(fixed))
                + f"but only {counted(k, 'row')} can be fitted. Leave such groups out."
            )

    def _for_few(self, n: int, k: int) -> dict[str, Any]:
        """The keywords that must yield where there are only `n` rows, for `k` clusters."""
        share, changed = self.call.max_samples, dict[str, Any]()
        if k < self.settings.k and not isinstance(self.call.init, str):
            changed["init"] = "auto"
        if isinstance(share, float) and round(share * n) < k:
            changed["max_samples"] = None
        return changed


def _has_any(weights: DeviceArray, scheduler: Scheduler) -> bool:
    found = weights.any()
    return bool(compute(found, on=scheduler)[0] if isinstance(found, da.Array) else found)


@contextmanager
def _quietly() -> Iterator[None]:
    """Log nothing: a line for each of many fits would bury the call's own."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)
