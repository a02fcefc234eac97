"""The `Scheduler` for a `distributed.Client`."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import dask
import dask.array as da
import distributed
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, Future

from kmeans.engine import masks, watchdog
from kmeans.engine.arrays import fresh_name, views
from kmeans.engine.schedulers import BlocksLostError
from kmeans.kernels.arrays import DeviceArray

_USABLE_MEMORY = 0.7  # of its limit; there a worker starts to spill
_TIDY_SECONDS, _TIDY_RESULTS = 0.25, 20  # whichever comes first


class Cluster:
    """See `kmeans.engine.schedulers.Scheduler`. A held block is a future."""

    least_work = 0  # whoever starts workers expects to see them work

    def __init__(self, client: Client) -> None:
        if client.asynchronous or client.status != "running":
            state = "asynchronous" if client.asynchronous else client.status
            raise ValueError(f"client is {state}. Pass an open, ordinary distributed.Client.")
        self.client: Any = client
        self.name = f"the cluster at {client.scheduler.address}"
        self._wait = partial(watchdog.wait, client)
        # Futures are released by hand: a traceback that someone keeps must not keep the blocks.
        self._held: list[Future] = []
        # Elsewhere a firewall may stand between client and workers, so the client's setting holds.
        self._direct = True if isinstance(client.cluster, distributed.LocalCluster) else None
        self._spent: list[Future] = []
        self._recent_threads: dict[str, int] = {}
        self._next_tidying = 0.0

    def threads(self) -> dict[str, int]:
        async def once_there_are_any() -> Any:
            while not (threads := await self.client.nthreads()):
                await asyncio.sleep(watchdog.CHECK_SECONDS)
            return threads

        watchdog.check_scheduler(self.client)
        return self._recent_threads or dict(self._wait(once_there_are_any))

    def spare_memory(self) -> dict[str, float]:
        workers = self._wait(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        return {
            address: _USABLE_MEMORY * (worker["memory_limit"] or math.inf)
            - worker["metrics"].get("memory", 0)
            for address, worker in workers.items()
        }

    def hold(self, array: da.Array) -> list[Any]:
        self._before_moving(array)
        chunks = self.client.persist(array).dask
        return self._computed([chunks[array.name, i, 0] for i in range(array.numblocks[0])])

    def send(self, array: DeviceArray, sizes: Sequence[int], owners: Sequence[str]) -> list[Any]:
        self._before_moving(array)
        name, blocks = fresh_name("block"), []
        # One at a time: the scheduler relays each, and must not have to hold them all.
        for index, (view, owner) in enumerate(zip(views(array, sizes), owners, strict=True)):
            scatter = partial(self.client.scatter, {(name, index): view}, [owner], timeout=1)
            try:
                blocks += self._wait(scatter).values()
            except OSError as error:
                if owner in self.threads():
                    raise
                raise BlocksLostError(f"{owner} has gone") from error
            self._held.append(blocks[-1])
        return blocks

    def holders(self, blocks: Sequence[Any]) -> list[str | None]:
        who_has = self._wait(partial(self.client.who_has, blocks))
        return [next(iter(who_has[block.key]), None) for block in blocks]

    def move(self, blocks: Sequence[Any], owners: Sequence[str]) -> list[Any]:
        name, moved = fresh_name("block"), list(blocks)
        for index, (holder, owner) in enumerate(zip(self.holders(blocks), owners, strict=True)):
            if holder != owner:
                # A strict restriction would wait for ever on a worker that has died.
                where = {"workers": [owner], "allow_other_workers": True}
                moved[index] = self.client.submit(_same, blocks[index], key=(name, index), **where)
                blocks[index].release()
        return self._computed(moved)

    def release(self) -> None:
        _release(self._held)
        _release(self._spent)
        self._recent_threads, self._next_tidying = {}, 0.0

    def get(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> list[Any]:
        async def gather() -> Any:
            await self._tidy()
            await _settled(futures)  # unlike gather, this can be cancelled without a traceback
            return await self.client.gather(futures, direct=self._direct)

        # The centroids travel in the graph, so that no lost worker can take them along.
        large = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        pinned = dask.annotate(workers=partial(_pin, pins), allow_other_workers=True)
        with dask.config.set(large), pinned:
            # As a layer, the graph is not hashed, which would take longer than sending it.
            layered = HighLevelGraph.from_collections(fresh_name("pass"), graph)
            futures = self.client.get(layered, keys, sync=False)
        try:
            results = self._wait(gather)
        except BaseException:
            _release(list(futures))
            raise
        self._spent += futures
        return list(results)

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        results = self._wait(partial(self.client.run, function, *args, on_error="return"))
        for result in results.values():
            # A worker that has just died has no answer to give, and needs none.
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
        return {worker: r for worker, r in results.items() if not isinstance(r, OSError)}

    def span(self, name: str) -> AbstractContextManager[Any]:
        return distributed.span(name)

    def another(self) -> Cluster:
        watchdog.check_scheduler(self.client)
        return Cluster(self.client)

    async def _tidy(self) -> None:
        """While the workers are busy, release earlier results and see who has joined or left.

        Short passes share one such round: each message holds the next graph back by up to 10 ms.
        """
        if time.monotonic() >= self._next_tidying or len(self._spent) >= _TIDY_RESULTS:
            self._next_tidying = time.monotonic() + _TIDY_SECONDS
            _release(self._spent)
            self._recent_threads = await self.client.nthreads()

    def _before_moving(self, array: DeviceArray | da.Array) -> None:
        if masks.may_be_affected(array.dtype):
            masks.repair_serializer()
            self.everywhere(masks.repair_serializer)

    def _computed(self, blocks: list[Future]) -> list[Future]:
        self._held += blocks
        self._wait(partial(_settled, blocks))
        return blocks


async def _settled(futures: Sequence[Any]) -> None:
    for future in futures:
        if await future.exception() or future.cancelled():
            await future  # raises, with the traceback from the worker


def _release(futures: list[Future]) -> None:
    while futures:
        futures.pop().release()


def _pin(pins: Mapping[Any, str], key: Any) -> list[str]:
    return [pins[key]] if key in pins else []


def _same(block: DeviceArray) -> DeviceArray:
    return block
