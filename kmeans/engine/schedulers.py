"""Choose where graphs run: on a Dask cluster, or on this process's threads."""

from __future__ import annotations

import math
import os
import sys
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import dask.array as da
import dask.config
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from kmeans.engine import leases
from kmeans.engine.arrays import is_computed
from kmeans.engine.interface import THIS_PROCESS, Held, Memory, Scheduler
from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

_LEAST_PART = 2**20  # float64 multiply-adds that pay for waking a thread
_MOST_PART = 2**26  # values: an interrupt cancels only the parts that have not begun


def scheduler_for(client: Client | None) -> Scheduler:
    """`client`'s cluster, else the current client's, else threads."""
    if client is None and "distributed" not in sys.modules:  # importing it takes a while
        return Threads()
    import distributed

    from kmeans.engine.cluster import Cluster

    if client is None:
        with suppress(ValueError):
            distributed.get_worker()
            return Threads()  # a task that waited for more tasks could deadlock the cluster
        try:
            client = distributed.default_client()
        except ValueError:
            return Threads()
        if is_inherited(client):
            return Threads()
    if not isinstance(client, distributed.Client):
        raise TypeError(
            f"client must be a distributed.Client, not {type(client).__name__}. "
            "Pass Client(address) or Client(cluster)."
        )
    if is_inherited(client):
        raise ValueError(
            "client belongs to the process that this one was forked from, and cannot work here. "
            "Make a new Client(address), or pass none to use this process's threads."
        )
    return Cluster(client)


@contextmanager
def following(scheduler: Scheduler, *arrays: Any) -> Iterator[Scheduler]:
    """`scheduler` or, if that is only threads, the cluster on which the `arrays` are persisted."""
    distributed = None if scheduler.client else sys.modules.get("distributed")
    layers = (
        layer
        for array in arrays
        if distributed and isinstance(array, da.Array) and not da.array_expr_enabled()
        for layer in array.dask.layers.values()
    )
    futures = distributed and distributed.futures_of(
        [dict(layer) for layer in layers if layer.is_materialized()]
    )
    if not (distributed and futures):
        yield scheduler
    elif futures[0].client:
        yield scheduler_for(futures[0].client)
    else:  # they have come as a task's argument; the task gives up its thread while it waits
        with distributed.worker_client() as client:
            yield scheduler_for(client)


def threads_here(scheduler: Scheduler) -> Threads:
    """The threads for work on an array in this process's memory, even beside a cluster."""
    return scheduler if isinstance(scheduler, Threads) else Threads()


def is_inherited(client: Client) -> bool:
    """Whether a fork has left the client without its threads. Its id holds its process's number."""
    return uuid.UUID(client.id[-36:]).clock_seq != os.getpid() % 2**14


def _even_parts(n: int, count: int) -> list[slice]:
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


class Threads(Scheduler):
    """Dask's threaded scheduler, as one worker. Blocks of an array in memory are views of it."""

    name = "threads in this process"
    client: Client | None = None
    least_work = 2**24

    def __init__(
        self, n_threads: int | None = None, raise_if_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        self._n_threads = int(n_threads or dask.config.get("num_workers", None) or CPU_COUNT)
        self._raise_if_cancelled = raise_if_cancelled
        # Its threads end with it.
        self._pool = dask.threaded.ContextAwareThreadPoolExecutor(self._n_threads, "kmeans")

    def in_parts(self, function: Callable[[slice], Any], n: int, work: int) -> list[Any]:
        """Call `function` on slices of `n` rows, on as many threads as their `work` repays."""
        return self.map(function, _even_parts(n, min(self._repaid(work), max(n, 1))))

    def parts_of(self, rows: DeviceArray) -> list[slice]:
        """Slices of all the user's `rows`, for `map`. None takes long."""
        count = self._repaid(rows.size)
        return _even_parts(len(rows), count * (rows.size // (count * _MOST_PART) + 1))

    def _repaid(self, work: int) -> int:
        return max(1, min(self._n_threads, work // _LEAST_PART))

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        self._raise_if_cancelled()
        is_serial = min(len(arguments[0]), self._n_threads) == 1
        return list((map if is_serial else self._pool.map)(function, *arguments))

    def threads(self) -> dict[str, int]:
        return {THIS_PROCESS: self._n_threads}

    def memory(self) -> dict[str, Memory]:
        from distributed.system import MEMORY_LIMIT  # it knows of containers' limits

        allowed = MEMORY_LIMIT - psutil.Process().memory_info().rss
        spare = 0.7 * min(allowed, psutil.virtual_memory().available)
        return {THIS_PROCESS: Memory(spare, math.inf)}

    def held(self, array: da.Array) -> list[Any] | None:
        if not is_computed(array):
            return None
        return [DataNode(None, array.dask[array.name, i, 0]) for i in range(array.numblocks[0])]

    def hold(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> Held:
        return [DataNode(None, block) for block in self.results(graph, keys)], lambda: None

    def send(self, block: DeviceArray, owner: str) -> Any:
        return DataNode(None, block)

    def holders(self, blocks: Sequence[Any]) -> list[str | None]:
        return [THIS_PROCESS] * len(blocks)

    def is_stranded(self) -> bool:
        return False

    def drop(self, blocks: Iterable[Any]) -> None:
        """They go with the last reference to them."""

    def argument(self, value: Any, workers: Sequence[str]) -> Any:
        return DataNode(None, value)

    def results(self, graph: Mapping[Any, Any], keys: list[Any]) -> Generator[Any]:
        yield from dask.threaded.get(graph, keys, pool=self._pool)

    def release(self) -> None:
        """No result is kept."""

    close = release

    def start(
        self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]
    ) -> Callable[[], list[Any]]:
        self._raise_if_cancelled()
        if len(graph) == 1:  # handing a lone task to a thread would only slow a small fit down
            return lambda: [graph[keys[0]]({})]
        return lambda: list(dask.threaded.get(graph, keys, pool=self._pool))

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        return {THIS_PROCESS: function(*args)}

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        function(*args)

    def prepare_for(self, array: DeviceArray | da.Array) -> None:
        """Nothing is sent."""

    def expect(self, seconds: float) -> None:
        """There are no more threads to be had."""

    @contextmanager
    def leasing(self, name: str) -> Iterator[None]:
        leases.lease_named(name, runs_out=False)
        try:
            yield
        finally:
            leases.end(name)

    def span(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def another(self) -> Scheduler:
        return self
