"""A replica: one worker's own copy of a running algorithm, with its centroids and totals.

The algorithm runs in a thread, which pauses whenever it asks for a pass over the points. Tasks then
take it through a round: each worker `visit`s its share, the results are reduced, and `update` gives
the total to every replica. Totals are exact, so all replicas reach the same bits and ask for the
same next pass, and no centroid ever has to be sent. An algorithm must hold no lock across a pass.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from kmeans.engine import exchange
from kmeans.engine.interface import BlocksLostError
from kmeans.engine.leases import Lease, lease
from kmeans.engine.reduction import combine
from kmeans.engine.shares import Operation, Report, Share, this_worker
from kmeans.engine.timing import Timing

SLICE_SECONDS = 0.5  # the client hears from a task of many rounds after about this long


@dataclass(frozen=True)
class Order:
    """The client's word to an algorithm's replicas to go on, which each of them obeys once."""

    lease: str
    name: str
    lead: str  # the worker that answers for all
    algorithm: Callable[[Replica], Iterator[Any]] | None  # only in the first order
    brief: Callable[[Any], Any] | None = None  # what the client gets of a state, if not all
    most_states: float = 1  # that one task may yield
    number: int = 0  # counted from 1
    away: float = 0.0  # the seconds that the client has kept the replicas waiting, in all


@dataclass(frozen=True)
class News:
    """A replica's answer to an order."""

    events: list[Any]  # the passes' timings and the states that were yielded, in their order
    next_step: str | None  # None when the algorithm has ended


class Replica:
    def __init__(self, kept: Lease, order: Order) -> None:
        if order.algorithm is None:
            raise BlocksLostError("a worker has lost its centroids")
        self.lease, self.order, self.n_obeyed = kept, order, 0
        self.step: str | None = "assign"
        self.operation: Any = None
        self.latest: tuple[int, Any] = 0, None  # the newest state's number, and that state
        self.delivered = self.latest  # the same, as of the last news that reached the client
        self._events: list[Any] = []
        self._totals: SimpleQueue[Report | None] = SimpleQueue()
        self._pauses: SimpleQueue[BaseException | None] = SimpleQueue()
        kept.on_end.append(partial(self._totals.put, None))
        exchange.listen()
        states = order.algorithm(self)
        threading.Thread(target=self._main, args=(states,), name="kmeans", daemon=True).start()
        self._wait()

    def clock(self) -> float:
        return time.perf_counter() - self.order.away

    def run(self, step: str, operation: Operation) -> Any:
        """The algorithm's way to a pass over all the workers' rows."""
        started, self.step, self.operation = self.clock(), step, operation
        total = self.pause()
        self._events.append(Timing(step, self.clock() - started, total.work))
        return total.value

    def pause(self, *events: Any) -> Any:
        """Let the task that resumed the algorithm go on, and wait for the next to do so."""
        self.lease.raise_if_ended()
        self._events += events
        self._pauses.put(None)
        total = self._totals.get()
        self.lease.raise_if_ended()
        return total

    def resume(self, total: Report | None) -> None:
        """Run the algorithm up to its next pause, or its end."""
        self._totals.put(total)
        self._wait()

    def obey(self, order: Order) -> None:
        self.order, self.n_obeyed = order, order.number
        self.delivered = self.latest

    def news(self) -> News:
        events, self._events, worker = self._events, [], this_worker()
        if self.step is None:
            self.lease.values.pop((self.order.name, worker), None)
        return News(events if worker == self.order.lead else [], self.step)

    def _main(self, states: Iterator[Any]) -> None:
        try:
            for state in states:
                self.latest = self.latest[0] + 1, state
                self._events.append(self.order.brief(state) if self.order.brief else state)
            self.step = None
            self._pauses.put(None)
        except BaseException as error:
            self._pauses.put(error)

    def _wait(self) -> None:
        self.lease.raise_if_ended()
        if error := self._pauses.get():
            raise error


def visit(share: Share, order: Order) -> Report:
    """A round's map: the pass that this worker's replica waits for, over one share."""
    return share.visit(_replica(order).operation)


def update(order: Order, total: Report) -> News:
    """A round's end: this worker's replica takes the `total`, and moves its centroids."""
    replica = _replica(order)
    replica.obey(order)
    replica.resume(total)
    return replica.news()


def fused_rounds(team: Sequence[str], share: Share, order: Order) -> News:
    """Many short rounds in one task a worker, which swap their results without the scheduler."""
    replica, deadline = _replica(order), time.monotonic() + SLICE_SECONDS
    replica.obey(order)
    last_state, is_late = replica.latest[0] + order.most_states, False
    swap = exchange.swapping(order.lease, f"{order.name}-{order.number}", team)
    while replica.step and replica.latest[0] < last_state and not is_late:
        own = share.visit(replica.operation), time.monotonic() > deadline
        reports, lateness = zip(*swap(own), strict=True)
        replica.resume(combine(*reports))
        is_late = any(lateness)
    return replica.news()


def go_on(order: Order) -> News:
    """Run an algorithm that needs no pass, up to its next pause."""
    replica = _replica(order)
    replica.obey(order)
    replica.resume(None)
    return replica.news()


def newest_state(order: Order, n_delivered: int) -> tuple[int, Any]:
    """The number of this worker's newest state that the client knows of, and all of that state."""
    replica = lease(order.lease).values.get((order.name, this_worker()))
    if replica is None:
        return 0, None
    latest: tuple[int, Any] = replica.latest
    return latest if latest[0] <= n_delivered else replica.delivered


def _replica(order: Order) -> Replica:
    kept = lease(order.lease)
    replica = kept.kept((order.name, this_worker()), lambda: Replica(kept, order))
    if replica.n_obeyed != order.number - 1:  # Dask has run a task again
        raise BlocksLostError("a worker's centroids are out of step")
    return replica
