"""Wait for a cluster without ever waiting in vain.

A client's blocking calls wait for ever when no worker is left, and for half a minute when the
scheduler is gone. Here each call runs on the client's own event loop, beside a check for both.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from distributed import Client, KilledWorker

from kmeans.engine.interface import BlocksLostError, setting_in_seconds
from kmeans.wording import mention

logger = logging.getLogger("kmeans")

CHECK_SECONDS = 0.25
PAUSE_SECONDS = 5.0
_HOW_TO_RESUME = mention(
    "make the same call again. With {checkpoint=...}, it goes on from the last saved epoch."
)


class Roster:
    """The workers that can take a task, and their threads.

    One that pauses for lack of memory, or begins to retire, is struck off once it has been idle
    for a short while. Its running tasks go on, and may free the memory as they end.
    """

    def __init__(self, client: Any) -> None:
        self.threads: dict[str, int] = {}  # as of the last `refresh`
        self._scheduler = client.scheduler
        self._last_ran: dict[str, float] = {}

    async def refresh(self) -> dict[str, int]:
        present, running = await self._scheduler.ncores(), await self._scheduler.ncores_running()
        now, active = time.monotonic(), set(running)
        if halted := (present.keys() & self.threads.keys()) - active:
            workers = (await self._scheduler.identity(n_workers=-1))["workers"]
            active |= {w for w in halted & workers.keys() if _is_executing(workers[w])}
        self._last_ran = {w: now if w in active else self._last_ran.get(w, -1e9) for w in present}
        usable = {w: n for w, n in present.items() if now - self._last_ran[w] < PAUSE_SECONDS}
        self.threads = usable if running else present
        return self.threads

    async def watch(self, needed: Collection[str]) -> None:
        """Raise once one of the `needed` workers is gone, as a task for it would wait for ever."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for worker in set(needed) - (await self.refresh()).keys():
                fate = "has paused or is retiring" if worker in self._last_ran else "has gone"
                raise BlocksLostError(f"{worker} {fate}")


def _is_executing(worker: Any) -> bool:
    counts = worker["metrics"].get("task_counts", {})
    return bool(counts.get("executing") or counts.get("long-running"))


def wait(client: Any, *calls: Callable[[], Awaitable[Any]]) -> Any:
    """The result of whichever of the `calls` ends first. They are made on the event loop."""
    check_scheduler(client)
    running = asyncio.run_coroutine_threadsafe(_watched(client, calls), client.loop.asyncio_loop)
    try:
        return running.result()
    finally:
        running.cancel()  # after Ctrl-C


async def _watched(client: Client, calls: Sequence[Callable[[], Awaitable[Any]]]) -> Any:
    started = *(call() for call in calls), _for_workers(client), _for_scheduler(client)
    tasks = list(map(asyncio.ensure_future, started))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    except (concurrent.futures.CancelledError, KilledWorker, OSError) as error:
        if isinstance(error, OSError):
            await asyncio.sleep(CHECK_SECONDS)  # the client may not yet have seen its loss
        check_scheduler(client)
        if isinstance(error, OSError):
            raise
        raise BlocksLostError("a worker has gone") from error
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())


def check_scheduler(client: Client) -> None:
    if client.status != "running":
        raise ConnectionError(
            "The connection to the Dask scheduler is lost. "
            "Connect to a new one and " + _HOW_TO_RESUME
        )


async def _for_scheduler(client: Client) -> None:
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        check_scheduler(client)


async def _for_workers(client: Client) -> None:
    patience = setting_in_seconds("kmeans.worker-timeout", "10 minutes")
    deadline = None
    while True:
        await asyncio.sleep(4 * CHECK_SECONDS)
        if await client.nthreads():
            deadline = None
        elif deadline is None:
            deadline = time.monotonic() + patience
            logger.warning(
                "The scheduler at %s has no workers. Waiting up to %g s for one to join.",
                client.scheduler.address,
                patience,
            )
        elif time.monotonic() > deadline:
            raise TimeoutError(
                f"No Dask worker joined in {patience:g} s (the Dask setting "
                "kmeans.worker-timeout). Start one and " + _HOW_TO_RESUME
            )
