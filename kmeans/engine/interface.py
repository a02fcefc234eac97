"""What the engine needs of a place to run graphs: a cluster, or this process's threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import dask.array as da
import dask.config
from dask.utils import parse_timedelta

from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

THIS_PROCESS = "this process"

Held: TypeAlias = tuple[list[Any], Callable[[], Any]]  # blocks, and a wait until they are computed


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
    """Workers that hold blocks and run graphs. A task takes a held block as it would a TaskRef."""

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
        return  # unless workers can join, all have been checked

    def expect(self, seconds: float) -> None:
        """Say how long a pass would take one thread, in case more workers can be had."""

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Call `function` in each process that runs tasks."""

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        """Likewise, but with no answer, and hardly waiting for a worker that is slow to hear."""

    def leasing(self, name: str) -> AbstractContextManager[Any]:
        """Let the workers keep the `Lease` of this name, for the length of the context."""

    # Blocks, each of which is held until it is dropped

    def held(self, array: da.Array) -> list[Any] | None:
        """The chunks of `array`, if it is persisted on these workers."""

    def hold(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> Held:
        """Begin to compute `keys`, as blocks."""

    def send(self, block: DeviceArray, owner: str) -> Any:
        """Hold an array that is in this process's memory."""

    def holders(self, blocks: Sequence[Any]) -> list[str | None]:
        """For each block, a worker that has it and answers: a usable one, if there is a choice."""

    def is_stranded(self) -> bool:
        """Whether all blocks must be dropped, as they keep tasks alive that no worker may run."""

    def drop(self, blocks: Iterable[Any]) -> None: ...

    # Graphs

    def argument(self, value: Any, workers: Sequence[str]) -> Any:
        """`value` as a node that tasks of the next graph take, one on each of `workers`."""

    def start(
        self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]
    ) -> Callable[[], list[Any]]:
        """Begin to compute `keys`, and return a function that waits for their values.

        A pinned task runs on its worker alone. If that is lost, so is the graph.
        """

    def get(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> list[Any]:
        return self.start(graph, keys, pins)()

    def results(self, graph: Mapping[Any, Any], keys: list[Any]) -> Generator[Any]:
        """The values of `keys`, computed on any workers and fetched one by one."""

    def release(self) -> None:
        """Let go of all graphs' results."""

    def close(self) -> None:
        """Release them, and withdraw what was asked for."""

    def span(self, name: str) -> AbstractContextManager[Any]:
        """Group tasks under `name` on the dashboard."""
