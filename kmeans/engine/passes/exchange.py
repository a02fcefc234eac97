"""Swap values between a few workers' running tasks, over Dask's own connections.

A trip through the scheduler costs several times as much as this, and more than a short epoch.
"""

from __future__ import annotations

import asyncio
import itertools
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from kmeans.dask_internals import add_handler
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.engine.schedulers.leases import Lease, Shelf, lease_named

_CHECK_SECONDS = 0.1
_INBOXES = Shelf[tuple[str, str], SimpleQueue[bytes]]()  # by turn and worker


def listen() -> None:
    """Let this worker receive. Every member of a team must have done so before any sends."""
    from distributed import get_worker  # a fit on threads never has to import it

    worker = get_worker()

    def receive(lease_name: str, turn: str, content: bytes) -> None:
        with suppress(CancelledError):
            _inbox(lease_named(lease_name), turn, worker.address).put(content)

    add_handler(worker, "kmeans_swap", receive)


def swapping(lease_name: str, topic: str, team: Sequence[str]) -> Callable[[Any], list[Any]]:
    """A function that gives this task's value to the `team`, and returns all of theirs."""
    from distributed import get_worker, secede
    from distributed.protocol import to_serialize

    worker, lease, turns = get_worker(), lease_named(lease_name), itertools.count()
    peers = [address for address in team if address != worker.address]
    if not peers:
        return lambda value: [value]
    secede()  # two fits whose tasks held each other's threads would wait for ever

    async def send(turn: str, content: bytes) -> None:
        message = {"lease_name": lease_name, "turn": turn, "content": to_serialize(content)}
        await asyncio.gather(*(worker.rpc(peer).kmeans_swap(**message) for peer in peers))

    def swap(value: Any) -> list[Any]:
        turn, loop = f"{topic}-{next(turns)}", worker.loop.asyncio_loop  # type: ignore[attr-defined]
        sending = asyncio.run_coroutine_threadsafe(send(turn, pickle.dumps(value, 5)), loop)
        values, inbox = [value], _inbox(lease, turn, worker.address)
        try:
            while len(values) < len(team) or not sending.done():
                lease.raise_if_ended()
                if sending.done():
                    sending.result()
                if len(values) == len(team):
                    wait([sending], _CHECK_SECONDS)
                    continue
                with suppress(Empty):
                    values.append(pickle.loads(inbox.get(timeout=_CHECK_SECONDS)))
            sending.result()
        except OSError as error:
            raise BlocksLostError(f"{worker.address} cannot reach another worker") from error
        lease[_INBOXES].pop((turn, worker.address), None)
        return values

    return swap


def _inbox(lease: Lease, turn: str, address: str) -> SimpleQueue[bytes]:
    """What a worker has received in one turn. Its event loop calls this, so it takes no lock."""
    return lease[_INBOXES].setdefault((turn, address), SimpleQueue())
