"""The client's side: take notes in the fit's thread, and send them from the client's event loop."""

from __future__ import annotations

import asyncio
import json
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numpy as np
from distributed import Client
from tornado.ioloop import IOLoop

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.dashboard.board import MAX_FITS, Board
from kmeans.monitoring.dashboard.record import Record
from kmeans.monitoring.listener import FitInfo, Listener
from kmeans.monitoring.profile import Profile
from kmeans.wording import warn

REPORT_SECONDS = 0.5
# A client may close right after its fit, which would then look lost, so the last report is
# waited for. This is the only wait.
LAST_REPORT_SECONDS = 2


class Dashboard(Listener):
    """Shows a fit at `/kmeans` and `/metrics` on the dashboard of `client`'s scheduler."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._loop = cast(IOLoop, client.loop)  # a running client has one
        self._lock = threading.Lock()
        self._record = Record()
        self._unsent = deque([self._record], maxlen=MAX_FITS)
        self._closed = asyncio.Event()
        self._done = threading.Event()
        self._failure: Exception | None = None
        self._loop.add_callback(self._run)

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._note(Record.stage, text, done, total)

    def started(self, job: FitInfo) -> None:
        if self._record.job is not None:  # the next k of a sweep
            self._note(Record.closed, None)
            self._record = Record()
        self._note(Record.started, job)

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        self._note(Record.epoch, epoch, counts, profile)
        self._warn_of_failure()

    def saved(self, index: int) -> None:
        self._note(Record.saved, index)

    def finished(self, converged: bool, n_iter: int, inertia: float) -> None:
        self._note(Record.finished, converged, n_iter, inertia)

    def closed(self, error: BaseException | None) -> None:
        self._note(Record.closed, error)
        self._loop.add_callback(self._closed.set)
        if self._client.status == "running":
            self._done.wait(LAST_REPORT_SECONDS)
        if error is None:
            self._warn_of_failure()

    def _note(self, event: Callable[..., None], *details: object) -> None:
        with self._lock:
            event(self._record, *details)
            if self._record not in self._unsent:
                self._unsent.append(self._record)

    def _warn_of_failure(self) -> None:
        if self._failure is not None:
            failure, self._failure = self._failure, None
            warn(
                f"The fit goes on without the /kmeans page, which failed with {failure!r}. "
                "Check that the scheduler has this version of dask-kmeans: run `kmeans doctor`."
            )

    async def _run(self) -> None:
        try:
            await self._client.register_plugin(Board())
            is_last = False
            while not is_last:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), REPORT_SECONDS)
                is_last = self._closed.is_set()
                # The next report makes up for a dropped one, and the fit finds a dead scheduler.
                with suppress(OSError):
                    await self._send()
        except Exception as failure:
            self._failure = failure
        finally:
            self._done.set()

    async def _send(self) -> None:
        with self._lock:
            reports = [record.report() for record in self._unsent]
            self._unsent.clear()
        if reports:
            await self._client.scheduler.kmeans_report(
                client=self._client.id, reports=json.dumps(reports)
            )
