"""Find workers that reach the scheduler but not each other. Dask would try them for ever."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable

from distributed import Worker
from distributed.comm import connect

from kmeans.engine.schedulers import messages

CHECK_SECONDS = 20.0  # of one wait, before the first check and between two


async def unreachable_peers(dask_worker: Worker) -> list[str]:
    """Those that this worker is fetching from, and cannot connect to in Dask's time limit."""

    async def is_reached(peer: str) -> bool:
        try:
            (await connect(peer, **dask_worker.connection_args)).abort()
        except OSError:
            return False
        return True

    peers = list({*dask_worker.state.in_flight_workers, *messages.awaited_by(dask_worker)})
    reached = await asyncio.gather(*map(is_reached, peers))
    return [peer for peer, is_there in zip(peers, reached, strict=True) if not is_there]


def culprit(broken: Iterable[tuple[str, str]]) -> str:
    """The worker in most of the `broken` links. A tie blames the one that was called."""
    return Counter(worker for link in broken for worker in reversed(link)).most_common(1)[0][0]
