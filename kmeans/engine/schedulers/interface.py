"""What the engine needs of a place to run graphs: a cluster, or this process's threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import dask.array as da
import dask.config
from dask.utils import parse_timedelta

from kmeans.engine.schedulers.graph import Graph
from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

THIS_PROCESS = "this process"

Result = TypeVar("Result")
Node: TypeAlias = Any  # a task's argument: a future, or one of Dask's graph nodes
Held: TypeAlias = tuple[list[Node], Callable[[], object]]  # blocks, and the wait for them


class BlocksLostError(RuntimeError):
    """A worker has gone or halted, or has lost something that Dask cannot rebuild."""

    def __init__(self, cause: str, n_losses: int = 1) -> None:
        super().__init__(cause)
        self.n_losses = n_losses


def setting_in_seconds(name: str, default: str) -> float:
    """One of this package's durations in Dask's configuration."""
    given = dask.config.get(name, default)
    try:
        return float(parse_timedelta(given))
    except (KeyError, TypeError, ValueError, IndexError):
        raise ValueError(
            f'The Dask setting {name} must be seconds or a time such as "{default}", not {given!r}.'
        ) from None


def worker_timeout() -> float:
    """The seconds that a job waits for the workers that it needs."""
    return setting_in_seconds("kmeans.worker-timeout", "10 minutes")


class Memory(NamedTuple):
    """A worker's memory, in bytes."""

    spare: float  # what it can still take before it would spill
    limit: float  # infinite if it never spills
    fixed: float = 0  # in use, and not Dask's to spill


class Scheduler(Protocol):
    """Workers that hold blocks and run graphs."""

    name: str  # for the log
    client: Client | None
    least_work: int  # the multiply-adds that pay for a block of their own

    def another(self) -> Scheduler:
        """The same workers, for graphs that run and are released apart from these."""

    # The workers

    def threads(self) -> dict[str, int]:
        """Each usable worker's threads. It waits until there is a worker."""

    def memory(self) -> dict[str, Memory]: ...

    def prepare_for(self, array: DeviceArray | da.Array) -> None:
        """From now on, use only workers that can receive and send the chunks of `array`."""

    def require_gpus(self) -> None:
        """From now on, use only workers that have a GPU."""
        return  # only a cluster gains workers later

    def expect(self, seconds: float) -> None:
        """Say how long a pass would take one thread, in case more workers can be had."""

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Call `function` in each process that runs tasks."""

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        """Like `everywhere`, but with no results, and only a short wait for slow workers."""

    def leasing(self, name: str) -> AbstractContextManager[object]:
        """Let the workers keep the `Lease` of this name, for the length of the context."""

    # Blocks, each of which is held until it is dropped

    def held(self, array: da.Array) -> list[Node] | None:
        """The chunks of `array`, if it is persisted on these workers."""

    def hold(self, graph: Graph) -> Held:
        """Begin to compute the `graph`'s keys, as blocks."""

    def send(self, block: DeviceArray, owner: str) -> Node:
        """Hold an array that is in this process's memory."""

    def holders(self, blocks: Sequence[Node]) -> list[str | None]:
        """For each block, a worker that has it and answers: a usable one, if there is a choice."""

    def is_stranded(self) -> bool:
        """Whether all blocks must be dropped, as they keep tasks alive that no worker may run."""

    def drop(self, blocks: Iterable[Node]) -> None: ...

    # Graphs

    def argument(self, value: object, workers: Sequence[str]) -> Node:
        """`value` as a node that tasks of the next graph take, one on each of `workers`."""

    def start(self, graph: Graph) -> Callable[[], list[Any]]:
        """Begin to compute the `graph`, and return a function that waits for its keys' values."""

    def get(self, graph: Graph) -> list[Any]:
        return self.start(graph)()

    def results(self, graph: Graph) -> Generator[Any]:
        """The values of the `graph`'s keys, computed in their order and fetched one by one."""

    def release(self) -> None:
        """Let go of all graphs' results."""

    def close(self) -> None:
        """Release them, and withdraw any demand for more workers."""

    def span(self, name: str) -> AbstractContextManager[object]:
        """Group tasks under `name` on the dashboard."""
