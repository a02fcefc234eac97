"""The client's side: take notes in the fit's thread, and send them from the client's event loop."""

from __future__ import annotations

import asyncio
import json
import threading
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

import numpy as np
from distributed import Client
from tornado.ioloop import IOLoop

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.dashboard.board import MAX_FITS, Board
from kmeans.monitoring.dashboard.record import Record
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.monitoring.profile import Profile
from kmeans.monitoring.progress import logger
from kmeans.wording import warn

REPORT_SECONDS = 0.5
# A client may close right after its fit, which would then look lost, so the last report is
# waited for. This is the only wait.
LAST_REPORT_SECONDS = 2


def page_link(client: Client) -> str:
    """The page's address, beside that of Dask's dashboard, whose setting may name a proxy."""
    link = urlsplit(client.dashboard_link)
    return link._replace(path=link.path.rstrip("/").removesuffix("/status") + "/kmeans").geturl()


class Dashboard(Listener):
    """Shows a fit at `/kmeans` and `/metrics` on the dashboard of `client`'s scheduler."""

    def __init__(self, client: Client, source: str | None = None) -> None:
        self._client, self._source = client, source
        self._loop = cast(IOLoop, client.loop)  # a running client has one
        self._lock = threading.Lock()
        self._record = Record(source)
        self._earlier: deque[Record] = deque(maxlen=MAX_FITS)  # of a sweep, and not yet sent
        self._team: Collection[str] = ()
        self._closed = asyncio.Event()
        self._done = threading.Event()
        self._failure: Exception | None = None
        self._loop.add_callback(self._run)

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._note(Record.stage, text, done, total)

    def started(self, job: FitInfo) -> None:
        if self._record.job is not None:  # the next k of a sweep
            with self._lock:
                self._record.closed(None)
                self._earlier.append(self._record)
                self._record = Record(self._source)
        self._note(Record.started, job)

    def restarted(self, number: int) -> None:
        self._note(Record.restarted, number)

    def seeded(self) -> None:
        self._note(Record.seeded)

    def passed(self, workers: Collection[str]) -> None:
        self._team = workers

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        self._note(Record.epoch, epoch, counts, profile)
        self._warn_of_failure()

    def saved(self, index: int) -> None:
        self._note(Record.saved, index)

    def finished(self, result: FitResult) -> None:
        self._note(Record.finished, result)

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
            logger.info("Live page: %s", page_link(self._client))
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
        """Report even if nothing is new, so that silence means a client in trouble."""
        with self._lock:
            reports = [record.report() for record in (*self._earlier, self._record)]
            self._earlier.clear()
        await self._client.scheduler.kmeans_report(
            client=self._client.id, reports=json.dumps(reports), team=list(self._team)
        )
