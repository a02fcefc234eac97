"""Wait for a cluster without ever waiting in vain.

A client's blocking calls wait for ever when no worker is left or the scheduler has frozen, and for
half a minute when it is gone. Here each call runs on the client's own event loop, beside a watch.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import dask.config
from distributed import Client, KilledWorker

from kmeans.engine.schedulers import links
from kmeans.engine.schedulers.demand import Demand
from kmeans.engine.schedulers.interface import BlocksLostError, worker_timeout
from kmeans.engine.schedulers.roster import CUT_OFF, GONE, RETIRING, SILENT, SILENT_SECONDS, Roster
from kmeans.engine.schedulers.unrunnable import unrunnable
from kmeans.wording import mention

logger = logging.getLogger("kmeans")

CHECK_SECONDS = 0.25
_HOW_TO_RESUME = mention(
    "make the same call again. With {checkpoint=...}, it goes on from the last saved epoch."
)


class Watchdog:
    """One job's watch on its cluster, which keeps the `roster` up to date while the job waits."""

    def __init__(self, client: Any) -> None:
        self.roster = Roster()
        self.demand = Demand(client)
        self.looked_at = -math.inf
        self._client = client
        self._timeout = worker_timeout()
        self._stalled_since: float | None = None
        self._has_warned = False

    @property
    def interval(self) -> float:
        """Seconds between two looks. Each costs the scheduler some time for every worker."""
        return CHECK_SECONDS * max(1, len(self.roster.workers) / 50)

    async def look(self) -> dict[str, int]:
        """Update the roster, and return the usable workers' threads."""
        identity = await self._client.scheduler.identity(n_workers=-1)
        self.looked_at = time.monotonic()
        self.roster.update(identity["workers"], self.looked_at)
        if not self.roster.is_stalled:
            self._end_stall()
        return self.roster.threads

    def wait(
        self,
        call: Callable[[], Awaitable[Any]],
        needed: Collection[str] = (),
        used: Collection[str] = (),
        keys: Collection[Any] = (),
    ) -> Any:
        """The result of `call`, which is made on the event loop.

        It fails once a `needed` worker is lost in any way, or a `used` one halts: Dask makes up
        only for workers that have gone. It also fails once any of the `keys` rests on a task that
        no worker may run.
        """
        check_scheduler(self._client)
        watched = self._watched(call, set(needed), set(used), list(keys))
        running = asyncio.run_coroutine_threadsafe(watched, self._client.loop.asyncio_loop)
        try:
            return running.result()
        except BaseException as error:
            running.cancel()  # after Ctrl-C
            if not isinstance(error, BlocksLostError):  # the job goes on after that
                self.demand.withdraw()
            raise

    async def _watched(
        self, call: Callable[[], Awaitable[Any]], needed: set[str], used: set[str], keys: list[Any]
    ) -> Any:
        watches = [self._for_workers(needed, used), self._for_scheduler(), self._for_links()]
        if keys:
            watches.append(self._for_tasks(keys))
        tasks = list(map(asyncio.ensure_future, [call(), *watches]))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if (first := min(done, key=tasks.index)).cancelled():
                raise concurrent.futures.CancelledError
            return first.result()
        except (concurrent.futures.CancelledError, KilledWorker, OSError) as error:
            if isinstance(error, OSError):
                await asyncio.sleep(CHECK_SECONDS)  # the client may not yet have seen its loss
            check_scheduler(self._client)
            if isinstance(error, KilledWorker):
                deaths = dask.config.get("distributed.scheduler.allowed-failures") + 1
                raise BlocksLostError("workers keep dying under one task", deaths) from error
            if isinstance(error, OSError):
                raise
            raise BlocksLostError("a worker has gone") from error
        finally:
            for task in tasks:
                task.cancel()
                task.add_done_callback(ignore_outcome)

    async def _for_workers(self, needed: set[str], used: set[str]) -> None:
        while True:
            await asyncio.sleep(self.interval)
            usable = await self.look()
            relied_on = needed | (used & self.roster.workers.keys())
            if lost := relied_on - usable.keys():
                raise BlocksLostError(self.roster.fate(min(lost)))
            if self.roster.is_stalled:
                self._while_stalled()

    def _end_stall(self) -> None:
        self._stalled_since = None
        self._has_warned = False

    def _while_stalled(self) -> None:
        now, roster = time.monotonic(), self.roster
        if self._stalled_since is None:
            self._stalled_since = now
        self.demand.ask_for_a_worker()
        fates = "; ".join(map(roster.fate, list(roster.workers)[:3]))
        waited = now - self._stalled_since
        if waited > min(4 * CHECK_SECONDS, self._timeout) and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The scheduler at %s has no workers%s. Waiting up to %g s for one to join.",
                self._client.scheduler.address,
                f" that can work ({fates})" if fates else "",
                self._timeout,
            )
        if waited > self._timeout:
            self._end_stall()
            raise TimeoutError(
                f"No Dask worker joined in {self._timeout:g} s (the Dask setting "
                f"kmeans.worker-timeout){f', and {fates}' if fates else ''}. "
                "Start one and " + _HOW_TO_RESUME
            )

    async def _for_tasks(self, keys: list[Any]) -> None:
        runnable_at, has_warned = time.monotonic(), False
        while True:
            await asyncio.sleep(4 * self.interval)
            task = None
            if not self.roster.is_stalled:  # that has a time limit of its own
                with suppress(ValueError):  # this scheduler blocks `run_function`
                    task = await self._client.run_on_scheduler(unrunnable, keys)
            if task is None:
                runnable_at = time.monotonic()
                continue
            cause = f"The task {task.name} needs {task.needs}, which no worker offers"
            if task.is_orphaned:
                raise BlocksLostError(f"{task.name} can run only on {task.needs}, which {GONE}")
            if time.monotonic() > runnable_at + self._timeout:
                raise TimeoutError(
                    f"{cause}, and none has joined in {self._timeout:g} s (the Dask setting "
                    "kmeans.worker-timeout). Start one and " + _HOW_TO_RESUME
                )
            if not has_warned:
                has_warned = True
                logger.warning("%s. Waiting up to %g s for one that does.", cause, self._timeout)

    async def _for_links(self) -> None:
        roster, broken = self.roster, list[tuple[str, str]]()
        while not broken:
            await asyncio.sleep(links.CHECK_SECONDS)
            workers = list(roster.threads)
            peers = await self._client.run(
                links.unreachable_peers, workers=workers, on_error="ignore"
            )
            heard = {w for w in roster.workers if roster.troubles.get(w) not in (SILENT, RETIRING)}
            broken = [(w, peer) for w in peers for peer in heard.intersection(peers[w])]
        worker = links.culprit(broken)
        cause = "The worker {} cannot reach {}".format(*broken[0])
        remedy = "Open the ports between workers; `kmeans doctor` checks them."
        if worker in roster.barred:
            raise ConnectionError(f"{cause}, which holds some of the input. {remedy}")
        roster.barred[worker] = CUT_OFF
        logger.warning("%s, so %s is left out. %s", cause, worker, remedy)
        await self.look()
        raise BlocksLostError(roster.fate(worker))

    async def _for_scheduler(self) -> None:
        began, has_warned = time.monotonic(), False
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            check_scheduler(self._client)
            silence = time.monotonic() - max(began, self.looked_at) - self.interval
            if silence > SILENT_SECONDS and not has_warned:
                has_warned = True
                logger.warning("The scheduler does not answer. Waiting up to %g s.", self._timeout)
            if silence > max(self._timeout, SILENT_SECONDS):
                raise ConnectionError(
                    f"The Dask scheduler has not answered for {silence:.0f} s (the Dask setting "
                    "kmeans.worker-timeout). Restart it and " + _HOW_TO_RESUME
                )


def check_scheduler(client: Client) -> None:
    if client.status != "running":
        raise ConnectionError(
            "The connection to the Dask scheduler is lost. "
            "Connect to a new one and " + _HOW_TO_RESUME
        )


def ignore_outcome(task: asyncio.Future[Any]) -> None:
    """A callback for a task that nobody waits for, whose error asyncio would otherwise log."""
    if not task.cancelled():
        task.exception()
