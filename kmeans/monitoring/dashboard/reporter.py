"""The client's side: take notes in the call's thread, and send them from the event loop."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

from distributed import Client
from tornado.ioloop import IOLoop

from kmeans.monitoring.dashboard.board import Board
from kmeans.monitoring.dashboard.record import Record
from kmeans.monitoring.progress import logger
from kmeans.wording import warn

REPORT_SECONDS = 0.5
# A client may close right after its call, which would then look lost, so the last report is
# waited for. This is the only wait.
LAST_REPORT_SECONDS = 2


def page_link(client: Client) -> str:
    """The page's address, beside that of Dask's dashboard, whose setting may name a proxy."""
    link = urlsplit(client.dashboard_link)
    return link._replace(path=link.path.rstrip("/").removesuffix("/status") + "/kmeans").geturl()


class Dashboard:
    """A `Listener` that shows a call at `/kmeans` and `/metrics` of `client`'s scheduler."""

    def __init__(self, client: Client, call: str) -> None:
        self._client = client
        self._loop = cast(IOLoop, client.loop)  # a running client has one
        self._lock = threading.Lock()
        self._record = Record(call)
        self._closed = asyncio.Event()
        self._done = threading.Event()
        self._failure: Exception | None = None
        self._loop.add_callback(self._run)

    def __getattr__(self, event: str) -> Callable[..., None]:
        def note(*args: Any, **keywords: Any) -> None:
            with self._lock:
                getattr(self._record, event)(*args, **keywords)
            self._warn_of_failure()

        return note

    def closed(self, error: BaseException | None) -> None:
        with self._lock:
            self._record.closed(error)
        self._loop.add_callback(self._closed.set)
        if self._client.status == "running":
            self._done.wait(LAST_REPORT_SECONDS)
        if error is None:
            self._warn_of_failure()

    def _warn_of_failure(self) -> None:
        if self._failure is not None:
            failure, self._failure = self._failure, None
            warn(
                f"The call goes on without the /kmeans page, which failed with {failure!r}. "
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
                # The next report makes up for a dropped one, and the call finds a dead scheduler.
                with suppress(OSError):
                    await self._send()
        except Exception as failure:
            self._failure = failure
        finally:
            self._done.set()

    async def _send(self) -> None:
        """Report even if nothing is new, so that silence means a client in trouble."""
        with self._lock:
            report, team = self._record.report(), list(self._record.team)
        await self._client.scheduler.kmeans_report(
            client=self._client.id, report=json.dumps(report), team=team
        )
