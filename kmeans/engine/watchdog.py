"""Wait for a cluster without ever waiting in vain.

A client's blocking calls wait for ever when no worker is left, and for half a minute when the
scheduler is gone. Here each call runs on the client's own event loop, beside a check for both.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker

from kmeans.engine.schedulers import BlocksLostError
from kmeans.wording import mention

logger = logging.getLogger("kmeans")

CHECK_SECONDS = 0.25
_HOW_TO_RESUME = mention(
    "make the same call again. With {checkpoint=...}, it goes on from the last saved epoch."
)


def wait(client: Any, call: Callable[[], Awaitable[Any]]) -> Any:
    """The result of `call`, which is made on the event loop."""
    check_scheduler(client)
    running = asyncio.run_coroutine_threadsafe(_watched(client, call), client.loop.asyncio_loop)
    try:
        return running.result()
    finally:
        running.cancel()  # after Ctrl-C


async def _watched(client: Client, call: Callable[[], Awaitable[Any]]) -> Any:
    work = asyncio.ensure_future(call())
    watchers = [asyncio.ensure_future(watch(client)) for watch in (_for_workers, _for_scheduler)]
    try:
        done, _ = await asyncio.wait([work, *watchers], return_when=asyncio.FIRST_COMPLETED)
        return (work if work in done else done.pop()).result()
    except (concurrent.futures.CancelledError, KilledWorker, OSError) as error:
        if isinstance(error, OSError):
            await asyncio.sleep(CHECK_SECONDS)  # the client may not yet have seen its loss
        check_scheduler(client)
        if isinstance(error, OSError):
            raise
        raise BlocksLostError(str(error)) from error
    finally:
        for task in (work, *watchers):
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
    patience = parse_timedelta(dask.config.get("kmeans.worker-timeout", "10 minutes"))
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
