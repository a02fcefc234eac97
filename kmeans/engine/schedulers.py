"""Choose where graphs run: on a Dask cluster, or on this process's threads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Protocol

import dask.array as da
import dask.config
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from kmeans.engine.arrays import views
from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

THIS_PROCESS = "this process"


class BlocksLostError(RuntimeError):
    """Workers died with data that Dask cannot rebuild."""


class Scheduler(Protocol):
    """Held blocks are opaque: a task takes one in place of a reference to another task."""

    name: str  # for the log
    client: Client | None
    least_work: int  # the multiply-adds that pay for a block of their own

    def threads(self) -> dict[str, int]:
        """Each worker's threads. It waits until there is a worker."""

    def spare_memory(self) -> dict[str, float]:
        """The bytes that each worker can take before it would spill."""

    def hold(self, array: da.Array) -> list[Any]:
        """Compute and hold the blocks of `array`, wherever that happens."""

    def send(self, array: DeviceArray, sizes: Sequence[int], owners: Sequence[str]) -> list[Any]:
        """Hold an array that is in this process's memory, in blocks on their `owners`."""

    def holders(self, blocks: Sequence[Any]) -> list[str | None]: ...

    def move(self, blocks: Sequence[Any], owners: Sequence[str]) -> list[Any]: ...

    def release(self) -> None:
        """Let go of every block that is held, and of the last graph's results."""

    def get(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> list[Any]:
        """Compute `keys`. A pinned task runs on its worker, if that is still there."""

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Call `function` in each process that runs tasks."""

    def span(self, name: str) -> AbstractContextManager[Any]:
        """Group tasks under `name` on the dashboard."""

    def another(self) -> Scheduler:
        """The same workers, for blocks that are held and released apart from these."""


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
    if not isinstance(client, distributed.Client):
        raise TypeError(
            f"client must be a distributed.Client, not {type(client).__name__}. "
            "Pass Client(address) or Client(cluster)."
        )
    return Cluster(client)


class Threads:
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

    def threads(self) -> dict[str, int]:
        return {THIS_PROCESS: self._n_threads}

    def spare_memory(self) -> dict[str, float]:
        from distributed.system import MEMORY_LIMIT  # it knows of containers' limits

        allowed = MEMORY_LIMIT - psutil.Process().memory_info().rss
        return {THIS_PROCESS: 0.7 * min(allowed, psutil.virtual_memory().available)}

    def hold(self, array: da.Array) -> list[Any]:
        chunks = array.persist(scheduler="threads").dask
        return [DataNode(None, chunks[array.name, i, 0]) for i in range(array.numblocks[0])]

    def send(self, array: DeviceArray, sizes: Sequence[int], owners: Sequence[str]) -> list[Any]:
        return [DataNode(None, view) for view in views(array, sizes)]

    def holders(self, blocks: Sequence[Any]) -> list[str | None]:
        return [THIS_PROCESS] * len(blocks)

    def move(self, blocks: Sequence[Any], owners: Sequence[str]) -> list[Any]:
        return list(blocks)

    def release(self) -> None:
        """The blocks go with the last reference to them."""

    def get(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> list[Any]:
        self._raise_if_cancelled()
        if len(graph) == 1:  # handing a lone task to a thread would only slow a small fit down
            return [graph[keys[0]]({})]
        if len(graph) == len(keys):  # with nothing to order, Dask's loop would be a sixth of it
            return list(self._pool.map(lambda key: graph[key]({}), keys))
        return list(dask.threaded.get(graph, keys, pool=self._pool))

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        return {THIS_PROCESS: function(*args)}

    def span(self, name: str) -> AbstractContextManager[Any]:
        return nullcontext()

    def another(self) -> Scheduler:
        return self
