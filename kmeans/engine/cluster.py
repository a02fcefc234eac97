"""The `Scheduler` for a `distributed.Client`."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from weakref import WeakSet

import dask
import dask.array as da
import distributed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode
from distributed import Client, Future
from distributed.protocol.pickle import dumps

from kmeans.engine import leases, masks, watchdog
from kmeans.engine.arrays import fresh_name, is_computed, views
from kmeans.engine.interface import BlocksLostError, Memory, Scheduler
from kmeans.kernels.arrays import DeviceArray

_USABLE_MEMORY = 0.7  # of its limit; there a worker starts to spill
_TIDY_SECONDS, _TIDY_RESULTS = 0.25, 20  # whichever comes first
_SMALL_ARGUMENT, _LARGE_ARGUMENT = 2**15, 2**22  # the most bytes in each of several tasks, or one

_checked: WeakSet[Client] = WeakSet()


class Cluster(Scheduler):
    """A Dask cluster's workers. A held block is a future."""

    least_work = 0  # whoever starts workers expects to see them work

    def __init__(self, client: Client, roster: watchdog.Roster | None = None) -> None:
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
        self._running: list[Future] = []  # one graph runs at a time
        self._spent: list[Future] = []
        self._roster = roster or watchdog.Roster(client)
        self._next_tidying = 0.0
        if client not in _checked:
            self._check_versions()

    def threads(self) -> dict[str, int]:
        async def once_there_are_any() -> Any:
            while not (threads := await self._roster.refresh()):
                await asyncio.sleep(watchdog.CHECK_SECONDS)
            return threads

        watchdog.check_scheduler(self.client)
        return self._roster.threads or self._wait(once_there_are_any)

    def memory(self) -> dict[str, Memory]:
        workers = self._wait(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        limits = {address: w["memory_limit"] or math.inf for address, w in workers.items()}
        return {
            w: Memory(_USABLE_MEMORY * limit - workers[w]["metrics"].get("memory", 0), limit)
            for w, limit in limits.items()
        }

    def held(self, array: da.Array) -> list[Any] | None:
        if not is_computed(array):
            return None
        chunks = [array.dask[array.name, i, 0] for i in range(array.numblocks[0])]
        if not all(isinstance(chunk, Future) and chunk.client is self.client for chunk in chunks):
            return None
        self._before_moving(array)
        return self._computed([Future(chunk.key, self.client) for chunk in chunks])

    def hold(self, array: da.Array) -> list[Any]:
        self._before_moving(array)
        chunks = self.client.persist(array).dask
        return self._computed([chunks[array.name, i, 0] for i in range(array.numblocks[0])])

    def send(self, array: DeviceArray, sizes: Sequence[int], owners: Sequence[str]) -> list[Any]:
        self._before_moving(array)
        name = fresh_name("block")
        # One at a time: the scheduler relays each, and must not have to hold them all.
        for index, (view, owner) in enumerate(zip(views(array, sizes), owners, strict=True)):
            self._held.append(self._scatter((name, index), view, owner))
        return self._held[-len(sizes) :]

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

    def argument(self, value: Any, workers: Sequence[str]) -> Any:
        buffers: list[Any] = []
        size = len(dumps(value, buffer_callback=buffers.append))
        size += sum(buffer.raw().nbytes for buffer in buffers)
        if size < (_SMALL_ARGUMENT if len(workers) > 1 else _LARGE_ARGUMENT):
            return DataNode(None, value)
        # The scheduler would send each task a copy. This way the workers pass it on themselves.
        self._running.append(self._scatter(fresh_name("centroids"), value, workers[0]))
        return Alias(self._running[-1].key)

    def release(self) -> None:
        for futures in (self._held, self._running, self._spent):
            _release(futures)
        self._roster.threads, self._next_tidying = {}, 0.0

    def start(
        self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]
    ) -> Callable[[], list[Any]]:
        with dask.annotate(workers=partial(_pin, pins), allow_other_workers=False):
            # As a layer, the graph is not hashed, which would take longer than sending it.
            layered = HighLevelGraph.from_collections(fresh_name("pass"), graph)
            futures = self.client.get(layered, keys, sync=False)
        self._running += futures

        async def gather() -> Any:
            await self._tidy()
            await _settled(futures)  # unlike gather, this can be cancelled without a traceback
            return await self.client.gather(futures, direct=self._direct)

        def results() -> list[Any]:
            try:
                values = self._wait(gather, partial(self._roster.watch, pins.values()))
            except BaseException:
                _release(self._running)
                raise
            self._spent += self._running
            self._running = []
            return list(values)

        return results

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        results = self._wait(partial(self.client.run, function, *args, on_error="return"))
        for result in results.values():
            # A worker that has just died has no answer to give, and needs none.
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
        return {worker: r for worker, r in results.items() if not isinstance(r, OSError)}

    @contextmanager
    def leasing(self, name: str) -> Iterator[None]:
        async def keep_renewing() -> None:
            while self.client.status == "running":
                await asyncio.sleep(leases.LEASE_SECONDS / 4)
                with suppress(OSError, TimeoutError):  # a frozen worker must not hold up the next
                    renewing = self.client.run(leases.renew, name, on_error="ignore")
                    await asyncio.wait_for(renewing, leases.LEASE_SECONDS / 4)

        renewals = asyncio.run_coroutine_threadsafe(keep_renewing(), self.client.loop.asyncio_loop)
        try:
            yield
        finally:
            renewals.cancel()
            self.everywhere(leases.end, name)

    def span(self, name: str) -> AbstractContextManager[Any]:
        return distributed.span(name)

    def another(self) -> Cluster:
        watchdog.check_scheduler(self.client)
        return Cluster(self.client, self._roster)

    async def _tidy(self) -> None:
        """While the workers are busy, release earlier results and see who has joined or left.

        Short passes share one such round: each message holds the next graph back by up to 10 ms.
        """
        if time.monotonic() >= self._next_tidying or len(self._spent) >= _TIDY_RESULTS:
            self._next_tidying = time.monotonic() + _TIDY_SECONDS
            _release(self._spent)
            await self._roster.refresh()

    def _check_versions(self) -> None:
        """A task from another version would kill the worker that tried to unpickle it."""
        own, asking = version("dask-kmeans"), partial(self.client.run, on_error="return")
        for worker, theirs in self._wait(partial(asking, version, "dask-kmeans")).items():
            if theirs != own and not isinstance(theirs, OSError):
                found = f"dask-kmeans {theirs}" if isinstance(theirs, str) else "no dask-kmeans"
                raise RuntimeError(
                    f"The worker {worker} has {found}, and this process {own}. "
                    "Install the same version on every machine, and restart the workers."
                )
        _checked.add(self.client)

    def _scatter(self, key: Any, value: Any, worker: str) -> Any:
        scatter = partial(self.client.scatter, {key: value}, [worker], timeout=600)
        try:
            return self._wait(scatter, partial(self._roster.watch, [worker]))[key]
        except (OSError, KeyError) as error:  # the scheduler does not know a worker that has left
            if worker in self._wait(self._roster.refresh):
                raise
            raise BlocksLostError(f"{worker} has gone") from error

    def _before_moving(self, array: DeviceArray | da.Array) -> None:
        if masks.may_be_affected(array.dtype):
            masks.repair_serializer()
            self.everywhere(masks.repair_serializer)

    def _computed(self, blocks: list[Future]) -> list[Future]:
        self._held += blocks
        self._wait(partial(_settled, blocks))
        return blocks


async def _settled(futures: Sequence[Any]) -> None:
    """Wait for all, or for the first error: the other tasks may be waiting for the failed one."""

    async def settled(future: Any) -> None:
        if await future.exception() or future.cancelled():
            await future  # raises, with the traceback from the worker

    await asyncio.gather(*map(settled, futures))


def _release(futures: list[Future]) -> None:
    while futures:
        futures.pop().release()


def _pin(pins: Mapping[Any, str], key: Any) -> list[str]:
    return [pins[key]] if key in pins else []


def _same(block: DeviceArray) -> DeviceArray:
    return block
