"""The `Scheduler` for this process's threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dask.array as da
import dask.config
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from kmeans.dask_internals import memory_limit, thread_pool
from kmeans.engine.arrays import is_computed
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.interface import THIS_PROCESS, Held, Memory, Node, Result, Scheduler
from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

_LEAST_PART = 2**20  # float64 multiply-adds that pay for waking a thread


class Threads(Scheduler):
    """Dask's threaded scheduler, as one worker. Blocks of an array in memory are views of it."""

    name = "threads in this process"
    client: Client | None = None
    least_work = 2**24

    def __init__(
        self, n_threads: int | None = None, raise_if_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        self._n_threads = int(n_threads or dask.config.get("num_workers", None) or CPU_COUNT)
        self.raise_if_cancelled = raise_if_cancelled

    @cached_property
    def _pool(self) -> Executor:
        return thread_pool(self._n_threads)

    def in_parts(self, function: Callable[[slice], Result], n: int, work: int) -> list[Result]:
        """Call `function` on slices of `n` rows, on as many threads as their `work` repays."""
        self.raise_if_cancelled()
        count = max(1, min(self._n_threads, work // _LEAST_PART, n))
        parts = [slice(n * i // count, n * (i + 1) // count) for i in range(count)]
        return list((map if count == 1 else self._pool.map)(function, parts))

    def threads(self) -> dict[str, int]:
        return {THIS_PROCESS: self._n_threads}

    def memory(self) -> dict[str, Memory]:
        allowed = memory_limit() - psutil.Process().memory_info().rss
        spare = 0.7 * min(allowed, psutil.virtual_memory().available)
        return {THIS_PROCESS: Memory(spare, math.inf)}

    def held(self, array: da.Array) -> list[Node] | None:
        if not is_computed(array):
            return None
        return [DataNode(None, array.dask[array.name, i, 0]) for i in range(array.numblocks[0])]

    def hold(self, graph: Graph) -> Held:
        return [DataNode(None, block) for block in self.results(graph)], lambda: None

    def send(self, block: DeviceArray, owner: str) -> Node:
        return DataNode(None, block)

    def holders(self, blocks: Sequence[Node]) -> list[str | None]:
        return [THIS_PROCESS] * len(blocks)

    def is_stranded(self) -> bool:
        return False

    def drop(self, blocks: Iterable[Node]) -> None:
        """They go with the last reference to them."""

    def argument(self, value: object, workers: Sequence[str]) -> Node:
        return DataNode(None, value)

    def results(self, graph: Graph) -> Generator[Any]:
        yield from dask.threaded.get(graph.tasks, graph.keys, pool=self._pool)

    def release(self) -> None:
        """No result is kept."""

    close = release

    def start(self, graph: Graph) -> Callable[[], list[Any]]:
        self.raise_if_cancelled()
        if len(graph.tasks) == 1:  # handing a lone task to a thread would slow a small fit down
            return lambda: [graph.tasks[graph.keys[0]]({})]
        return lambda: list(self.results(graph))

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

    def span(self, name: str) -> AbstractContextManager[object]:
        return nullcontext()

    def another(self) -> Scheduler:
        return self
