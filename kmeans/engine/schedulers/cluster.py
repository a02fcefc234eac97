"""The `Scheduler` for a `distributed.Client`."""

from __future__ import annotations

import asyncio
import copy
import math
import time
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import dask
import dask.array as da
import distributed
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode
from dask.typing import Key
from distributed import Client, Future
from distributed.protocol.pickle import dumps

from kmeans.dask_internals import shared_span
from kmeans.engine.arrays import fresh_name, is_computed
from kmeans.engine.schedulers import leases, masks
from kmeans.engine.schedulers.admission import Admission
from kmeans.engine.schedulers.graph import Graph, renamed
from kmeans.engine.schedulers.interface import BlocksLostError, Held, Memory, Node, Scheduler
from kmeans.engine.schedulers.watchdog import Watchdog, check_scheduler, ignore_outcome
from kmeans.kernels import gpu
from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host

_USABLE_MEMORY = 0.7  # of its limit; there a worker starts to spill
_TIDY_SECONDS = 0.25  # between two releases of spent results
_TIDY_RESULTS = 20  # so many are released sooner
_SMALL_ARGUMENT = 2**15  # the most bytes that go into each of several tasks
_LARGE_ARGUMENT = 2**22  # likewise for a lone task
_TELLING_SECONDS = 2.0  # for a message that can be late, such as the last one after Ctrl-C
_SENDING_SECONDS = 30.0  # for a paused worker to resume and take what is sent to it


class Cluster(Scheduler):
    """A Dask cluster's workers. A held block is a future.

    Futures are released by hand: a traceback that someone keeps must not keep the blocks.
    """

    least_work = 0  # even a small job uses every worker

    def __init__(self, client: Client) -> None:
        if client.asynchronous or client.status != "running":
            state = "asynchronous" if client.asynchronous else client.status
            raise ValueError(f"client is {state}. Pass an open, ordinary distributed.Client.")
        self.client: Any = client
        self.name = f"the cluster at {client.scheduler.address}"
        self._watchdog = Watchdog(client)
        self._wait = self._watchdog.wait
        self._roster = self._watchdog.roster
        self._admission = Admission(client, self._roster)
        # Elsewhere a firewall may stand between client and workers, so the client's setting holds.
        self._direct = True if isinstance(client.cluster, distributed.LocalCluster) else None
        self._begin()
        if self._admission.knows_nobody:
            self._wait(self._watchdog.look)
            self._admission.examine(self._run)

    def _begin(self) -> None:
        self._running: list[Future] = []  # one graph runs at a time
        # With the last graph's tasks, the scheduler keeps their groups rather than make new ones.
        self._last: list[Future] = []
        self._spent: list[Future] = []
        self._confinements: set[frozenset[str]] = set()
        self._next_tidying = 0.0

    def another(self) -> Cluster:
        check_scheduler(self.client)
        other = copy.copy(self)
        other._begin()
        return other

    # The workers

    def threads(self) -> dict[str, int]:
        async def once_there_are_any() -> None:
            while not await self._watchdog.look():
                await asyncio.sleep(self._watchdog.interval)

        check_scheduler(self.client)
        is_stale = time.monotonic() > self._watchdog.looked_at + 4 * self._watchdog.interval
        if is_stale or not self._roster.threads:
            self._wait(once_there_are_any)
        while self._admission.examine(self._run):
            self._wait(once_there_are_any)
        return self._roster.threads

    def memory(self) -> dict[str, Memory]:
        self._wait(self._watchdog.look)
        memory = {}
        for address in self.threads():
            worker = self._roster.workers[address]
            limit = worker["memory_limit"] or math.inf
            used = worker["metrics"].get("memory", 0)
            managed = worker["metrics"].get("managed_bytes", 0)
            memory[address] = Memory(_USABLE_MEMORY * limit - used, limit, max(used - managed, 0))
        return memory

    def prepare_for(self, array: DeviceArray | da.Array) -> None:
        if masks.may_be_affected(array.dtype):
            masks.repair_serializer()
            self._admission.require(masks.repair_serializer)
        if isinstance(array, da.Array) and is_cupy(meta_from_array(array)):
            self._admission.require(_cannot_hold_cupy)

    def require_gpus(self) -> None:
        self._admission.require(_lack_of_gpu)

    def expect(self, seconds: float) -> None:
        self._watchdog.demand.expect(seconds)

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        results = self._run(partial(function, *args), self.threads())
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        return results

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        async def telling() -> None:
            usable = set(self._roster.threads)
            others = self._roster.workers.keys() - usable - self._roster.barred.keys()
            runs = [
                asyncio.ensure_future(self.client.run(function, *args, workers=list(workers)))
                for workers in (usable, others)
            ]
            for run in runs:
                run.add_done_callback(ignore_outcome)
            await asyncio.wait(runs[:1], timeout=_TELLING_SECONDS)

        self._wait(telling)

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
            self.tell(leases.end, name)

    # Blocks

    def held(self, array: da.Array) -> list[Node] | None:
        if not is_computed(array):
            return None
        chunks = [array.dask[array.name, i, 0] for i in range(array.numblocks[0])]
        if not all(isinstance(chunk, Future) and chunk.client is self.client for chunk in chunks):
            return None
        self._wait(partial(_settled, chunks), keys=[chunk.key for chunk in chunks])
        return [Future(chunk.key, self.client) for chunk in chunks]

    def hold(self, graph: Graph) -> Held:
        if confinement := self._roster.confinement():
            self._confinements.add(frozenset(confinement))
        blocks, wait = self._submit(graph)
        return blocks, partial(wait, partial(_settled, blocks))

    def send(self, block: DeviceArray, owner: str) -> Node:
        # The owner may have no GPU, and would then never finish receiving a CuPy array.
        return self._scatter(fresh_name("block"), to_host(block), owner)

    def holders(self, blocks: Sequence[Node]) -> list[str | None]:
        keys, roster = [block.key for block in blocks], self._roster
        who_has = self._wait(partial(self.client.scheduler.who_has, keys=keys))  # lost ones too
        awake = (filter(roster.can_send, who_has[key]) for key in keys)
        return [max(workers, key=roster.threads.__contains__, default=None) for workers in awake]

    def is_stranded(self) -> bool:
        if any(workers.isdisjoint(self.threads()) for workers in self._confinements):
            self._confinements.clear()
            return True
        return False

    def drop(self, blocks: Iterable[Node]) -> None:
        _release(list(blocks))

    # Graphs

    def argument(self, value: object, workers: Sequence[str]) -> Node:
        buffers: list[Any] = []
        size = len(dumps(value, buffer_callback=buffers.append))
        size += sum(buffer.raw().nbytes for buffer in buffers)
        if size < (_SMALL_ARGUMENT if len(workers) > 1 else _LARGE_ARGUMENT):
            return DataNode(None, value)
        # The scheduler would send each task a copy. This way the workers pass it on themselves.
        self._running.append(self._scatter(fresh_name("centroids"), value, workers[0]))
        return Alias(self._running[-1].key)

    def start(self, graph: Graph) -> Callable[[], list[Any]]:
        futures, wait = self._submit(graph)
        self._running += futures

        async def gather() -> Any:
            await self._tidy()
            return await self._gathered(futures)

        def results() -> list[Any]:
            try:
                values = wait(gather)
            except BaseException:
                _release(self._running)
                raise
            self._spent += self._last
            self._last = self._running
            self._running = []
            return list(values)

        return results

    def results(self, graph: Graph) -> Generator[Any]:
        priorities = {key: -place for place, key in enumerate(graph.keys)}
        with dask.annotate(priority=partial(_priority, priorities)):
            futures, wait = self._submit(graph)
        try:
            for future in futures:
                yield wait(partial(self._gathered, [future]))[0]
                future.release()
        finally:
            _release(futures)
            _release(self._running)  # the graph's argument

    def release(self) -> None:
        for futures in (self._running, self._last, self._spent):
            _release(futures)
        self._watchdog.looked_at = -math.inf
        self._next_tidying = 0.0

    def close(self) -> None:
        self.release()
        self._watchdog.demand.withdraw()

    def span(self, name: str) -> AbstractContextManager[object]:
        return shared_span(name)

    def _submit(self, graph: Graph) -> tuple[list[Future], Callable[[Any], Any]]:
        """The futures of the `graph`'s keys, and the way to wait for them."""
        confinement = self._roster.confinement()
        needed = set(graph.pins.values())
        if len(graph.pins) < len(graph.tasks):
            needed.update(confinement)
            graph = renamed(graph)
        workers = partial(_pin, graph.pins, confinement) if graph.pins else confinement
        strictly = {"workers": workers, "allow_other_workers": False} if workers else {}
        with dask.annotate(**strictly):
            # As a layer, the graph is not hashed, which would take longer than sending it.
            layer = HighLevelGraph.from_collections(fresh_name("pass"), graph.tasks)
            futures = list(self.client.get(layer, graph.keys, sync=False))
        used = set(self._roster.threads)  # any of them may hold what a task needs
        return futures, partial(self._wait, needed=needed, used=used, keys=graph.keys)

    async def _gathered(self, futures: list[Future]) -> Any:
        await _settled(futures)
        return await _left_to_end(self.client.gather(futures, direct=self._direct))

    async def _tidy(self) -> None:
        """While the workers are busy, release earlier results and see who has joined or left.

        Short passes share one such round: each message holds the next graph back by up to 10 ms.
        """
        if time.monotonic() >= self._next_tidying or len(self._spent) >= _TIDY_RESULTS:
            self._next_tidying = time.monotonic() + max(_TIDY_SECONDS, self._watchdog.interval)
            _release(self._spent)
            await self._watchdog.look()

    def _run(self, function: Callable[[], Any], workers: Collection[str]) -> dict[str, Any]:
        """Each worker's result or error. One that is lost meanwhile has none, and needs none."""
        while workers := [worker for worker in workers if worker in self._roster.threads]:
            with suppress(BlocksLostError):
                run = partial(self.client.run, function, workers=workers, on_error="return")
                results = self._wait(run, needed=workers)
                return {
                    w: result for w, result in results.items() if not isinstance(result, OSError)
                }
        return {}

    def _scatter(self, key: str, value: Any, worker: str) -> Any:
        async def scatter() -> Any:
            sending = self.client.scatter({key: value}, [worker], timeout=_SENDING_SECONDS)
            try:
                return (await _left_to_end(sending))[key]
            except (OSError, KeyError) as error:  # the scheduler forgets a worker that has left
                check_scheduler(self.client)
                raise BlocksLostError(f"{worker} did not take what was sent: {error!r}") from error

        return self._wait(scatter, needed=[worker])


async def _settled(futures: Sequence[Any]) -> None:
    """Wait for all, or for the first error: the other tasks may be waiting for the failed one."""

    async def settled(future: Any) -> None:
        if await future.exception() or future.cancelled():
            await future  # raises, with the traceback from the worker

    await asyncio.gather(*map(settled, futures))


def _left_to_end(transfer: Awaitable[Any]) -> Awaitable[Any]:
    """A transfer that outlasts the wait for it. Cancelled, it would leak a key or log an error."""
    (task := asyncio.ensure_future(transfer)).add_done_callback(ignore_outcome)
    return asyncio.shield(task)


def _release(futures: list[Future]) -> None:
    while futures:
        futures.pop().release()


def _priority(priorities: Mapping[Key, int], key: Key) -> int:
    return priorities.get(key, 0)


def _pin(pins: Mapping[Key, str], others: list[str], key: Key) -> list[str]:
    return [pins[key]] if key in pins else others


def _lack_of_gpu() -> str | None:
    reason = gpu.unavailable_reason()
    return reason and f"has no GPU to use: {reason}"


def _cannot_hold_cupy() -> str | None:
    reason = gpu.unavailable_reason()
    return reason and f"cannot hold the input's CuPy chunks: {reason}"
