"""Messages between workers' running tasks, over Dask's own connections.

A trip through the scheduler costs several times as much, and more than a short epoch.

A worker posts a message, and the one that needs it comes for it. That one keeps asking until its
lease ends, which the client sees to when a worker dies, freezes or is cut off. No other loss can
leave it waiting, since a worker that asks for a message that has been taken is told so.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from kmeans.dask_internals import add_handler
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.engine.schedulers.leases import Shelf, lease_named

if TYPE_CHECKING:
    from distributed import Worker

_CHECK_SECONDS = 0.1
_ASKING_SECONDS = 2.0  # for which a worker holds a request for a message that it has yet to post
_NOT_YET = "not yet"

_awaited: list[tuple[str, str]] = []  # a worker of this process, and one that it waits for


class Outbox:
    """The numbered messages that have yet to be taken. Only their worker's event loop uses it."""

    def __init__(self) -> None:
        self._messages = defaultdict[int, asyncio.Future[Any]](asyncio.Future)
        self._n_posted = 0

    def post(self, message: Any) -> int:
        """Add the next `message`, and return its number."""
        self._messages[self._n_posted].set_result(message)
        self._n_posted += 1
        return self._n_posted - 1

    async def take(self, number: int) -> Any:
        """That message, `_NOT_YET`, or None if it has been taken already."""
        if number < self._n_posted and number not in self._messages:
            return None
        if not (message := self._messages[number]).done():
            await asyncio.wait([message], timeout=_ASKING_SECONDS)
        if not message.done():
            return _NOT_YET
        self._messages.pop(number, None)
        return message.result()


_OUTBOXES = Shelf[tuple[str, str], Outbox]()  # by topic and worker


def listen(dask_worker: Worker) -> None:
    """Let other workers come for this one's messages."""

    async def take(lease_name: str, topic: str, number: int) -> Any:
        with suppress(CancelledError):
            return await _outbox(lease_name, topic, dask_worker).take(number)

    add_handler(dask_worker, "kmeans_take", take)


def awaited_by(worker: Worker) -> set[str]:
    """The workers whose messages this `worker` is waiting for."""
    return {peer for address, peer in list(_awaited) if address == worker.address}


def swap(lease_name: str, topic: str, message: dict[str, Any], source: str) -> dict[str, Any]:
    """Post this task's next `message` on a `topic`, and return `source`'s of the same number."""
    from distributed import get_worker  # a fit on threads never has to import it

    worker, lease = get_worker(), lease_named(lease_name)
    loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
    swapping = _swap(worker, lease_name, topic, message, source)
    answer = asyncio.run_coroutine_threadsafe(swapping, loop)
    try:
        while not wait([answer], _CHECK_SECONDS).done:
            lease.raise_if_ended()
    finally:
        answer.cancel()
    if answer.cancelled() or (theirs := answer.result()) is None:
        lease.ended.wait(_ASKING_SECONDS)  # the end of a job may reach the other worker first
        lease.raise_if_ended()
        raise BlocksLostError(f"{worker.address} is out of step with {source}")
    return dict(theirs)


async def _swap(worker: Worker, lease_name: str, topic: str, message: Any, source: str) -> Any:
    number = _outbox(lease_name, topic, worker).post(message)
    ask = partial(worker.rpc(source).kmeans_take, lease_name=lease_name, topic=topic, number=number)
    _awaited.append((worker.address, source))
    try:
        while True:
            try:
                if (answer := await ask()) != _NOT_YET:
                    return answer
            except OSError:
                await asyncio.sleep(_CHECK_SECONDS)
            except RuntimeError:
                if worker.rpc.status.name == "running":
                    raise
                return None  # this worker is closing, and has closed its connections
    finally:
        _awaited.remove((worker.address, source))


def _outbox(lease_name: str, topic: str, worker: Worker) -> Outbox:
    """The event loop calls this, so it takes no lock that a task may hold for long."""
    return lease_named(lease_name)[_OUTBOXES].setdefault((topic, worker.address), Outbox())
