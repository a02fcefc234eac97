"""What the engine needs of a place to run graphs: a cluster, or this process's threads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import dask.array as da
import dask.config
from dask.utils import parse_timedelta

from kmeans.kernels.arrays import DeviceArray

if TYPE_CHECKING:
    from distributed import Client

THIS_PROCESS = "this process"


class BlocksLostError(RuntimeError):
    """A worker has gone, or has lost something that Dask cannot rebuild."""


def setting_in_seconds(name: str, default: str) -> float:
    """One of this package's durations in Dask's configuration."""
    given = dask.config.get(name, default)
    try:
        return float(parse_timedelta(given))
    except (KeyError, TypeError, ValueError, IndexError):
        raise ValueError(
            f'The Dask setting {name} must be seconds or a time such as "{default}", not {given!r}.'
        ) from None


class Memory(NamedTuple):
    """A worker's memory, in bytes."""

    spare: float  # what it can still take before it would spill
    limit: float  # infinite if it never spills


class Scheduler(Protocol):
    """Workers that hold blocks and run graphs. A task takes a held block as it would a TaskRef."""

    name: str  # for the log
    client: Client | None
    least_work: int  # the multiply-adds that pay for a block of their own

    def threads(self) -> dict[str, int]:
        """Each usable worker's threads. It waits until there is a worker."""

    def memory(self) -> dict[str, Memory]: ...

    def held(self, array: da.Array) -> list[Any] | None:
        """The chunks of `array`, if it is persisted on these workers."""

    def hold(self, array: da.Array) -> list[Any]:
        """Compute and hold the chunks of `array`, wherever that happens."""

    def send(self, array: DeviceArray, sizes: Sequence[int], owners: Sequence[str]) -> list[Any]:
        """Hold an array that is in this process's memory, in blocks on their `owners`."""

    def holders(self, blocks: Sequence[Any]) -> list[str | None]: ...

    def move(self, blocks: Sequence[Any], owners: Sequence[str]) -> list[Any]: ...

    def argument(self, value: Any, workers: Sequence[str]) -> Any:
        """`value` as a node that tasks of the next graph take, one on each of `workers`."""

    def release(self) -> None:
        """Let go of every block that is held, and of all graphs' results."""

    def start(
        self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]
    ) -> Callable[[], list[Any]]:
        """Begin to compute `keys`, and return a function that waits for their values.

        A pinned task runs on its worker alone. If that is lost, so is the graph.
        """

    def get(self, graph: Mapping[Any, Any], keys: list[Any], pins: Mapping[Any, str]) -> list[Any]:
        return self.start(graph, keys, pins)()

    def everywhere(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Call `function` in each process that runs tasks."""

    def leasing(self, name: str) -> AbstractContextManager[Any]:
        """Let the workers keep the `Lease` of this name, for the length of the context."""

    def span(self, name: str) -> AbstractContextManager[Any]:
        """Group tasks under `name` on the dashboard."""

    def another(self) -> Scheduler:
        """The same workers, for blocks that are held and released apart from these."""
