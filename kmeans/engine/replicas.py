"""A replica: one worker's own copy of a running algorithm, with its centroids and totals.

The algorithm runs in a thread, which pauses whenever it asks for a pass over the points. Tasks then
take it through a round: each worker visits its share, the results are reduced, and `update` gives
the total to every replica. Totals are exact, so all replicas reach the same bits and ask for the
same next pass, and no centroid ever has to be sent. An algorithm must hold no lock across a pass.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from kmeans.engine import exchange
from kmeans.engine.interface import BlocksLostError
from kmeans.engine.leases import Lease, lease_named
from kmeans.engine.reduction import combine
from kmeans.engine.schedulers import Threads
from kmeans.engine.shares import Operation, Report, Share, Visit, this_worker
from kmeans.engine.team import SWAP, Member, Seat, Team
from kmeans.engine.timing import Timing
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import fetched

SLICE_SECONDS = 0.5  # the client hears from a task of many rounds after about this long


class Numbered(NamedTuple):
    """A state that an algorithm yields, and how many it has yielded up to there."""

    number: int
    state: Any


@dataclass(frozen=True)
class Order:
    """The client's word to an algorithm's replicas to go on, which each of them obeys once."""

    lease: str
    name: str
    lead: str  # the worker that answers for all
    algorithm: Callable[[Replica], Iterator[Any]] | None  # only in the first order
    n_earlier: int = 0  # the states that earlier replicas yielded
    brief: Callable[[Any], Any] | None = None  # what the client gets of a state, if not all
    most_states: float = 1  # that one task may yield
    members: Mapping[str, Member] = field(default_factory=dict)  # the workers that have replicas
    number: int = 0  # counted from 1


@dataclass(frozen=True)
class News:
    """A replica's answer to an order."""

    events: list[Any]  # the passes' timings and the numbered states, in their order
    next_step: str | None  # None when the algorithm has ended


class Replica:
    """An algorithm in a thread of its own, which runs only while a task waits for it."""

    def __init__(self, lease: Lease, order: Order) -> None:
        if order.algorithm is None:
            raise BlocksLostError("a worker has lost its centroids")
        self.lease, self.order = lease, replace(order, algorithm=None, number=0)
        self._worker = this_worker()
        self.step: str | None = "assign"  # the pass that it waits for, and that pass's operation
        self.operation: Any = None
        self.latest = Numbered(order.n_earlier, None)
        self.delivered = self.latest  # the latest in the last news that reached the client
        self._error: Exception | None = None
        self._events: list[Any] = []
        self._idle_seconds, self._idle_since = 0.0, math.inf
        self._totals: SimpleQueue[Report | None] = SimpleQueue()
        self._pauses: SimpleQueue[BaseException | None] = SimpleQueue()
        lease.on_end.append(partial(self._totals.put, None))
        exchange.listen()
        states = order.algorithm(self)
        threading.Thread(target=self._main, args=(states,), name="kmeans", daemon=True).start()
        self._wait()

    @classmethod
    def awaiting(cls, order: Order) -> Replica:
        """This worker's replica, which its first order makes, if `order` is the next for it."""
        lease = lease_named(order.lease)
        replica = lease.get_or_make((order.name, this_worker()), partial(cls, lease, order))
        if replica.order.number != order.number - 1:  # Dask has run a task again
            raise replica._error or BlocksLostError("a worker's centroids are out of step")
        since, replica._idle_since = replica._idle_since, math.inf
        replica._idle_seconds += max(time.perf_counter() - since, 0)
        return replica

    def clock(self) -> float:
        """Seconds, without those spent waiting for the client's next order."""
        return time.perf_counter() - self._idle_seconds

    def run(self, step: str, operation: Operation) -> Any:
        """The algorithm's way to a pass over all the workers' rows."""
        started, self.step, self.operation = self.clock(), step, operation
        total = self.pause()
        self._events.append(Timing(step, self.clock() - started, total.work))
        return total.value

    def team(self, kernels: Kernels) -> Team:
        """This replica's place among all, for work that needs none of the points."""
        members = self.order.members
        threads = Threads(members[self._worker].n_threads, self.lease.raise_if_ended)
        place, capacities = [*members].index(self._worker), [m.n_rows for m in members.values()]
        return Team(kernels, threads, place, capacities, self._swap)

    def _swap(self, own: list[Any]) -> list[Any]:
        self.step, self.operation = SWAP, lambda visit: own
        parts: list[Any] = self.pause().value
        return parts

    def waited(self, timing: Timing) -> None:
        self._events.append(timing)

    def pause(self, *events: Any) -> Any:
        """Let the task that resumed the algorithm go on, and wait for the next to do so."""
        self.lease.raise_if_ended()
        self._events += events
        self._pauses.put(None)
        total = self._totals.get()
        self.lease.raise_if_ended()
        return total

    def obey(self, order: Order, totals: Iterable[Report | None]) -> News:
        """Resume the algorithm with each of the `totals` in turn."""
        self.order, self.delivered = replace(order, algorithm=None), self.latest
        try:
            for total in totals:
                self._totals.put(total)
                self._wait()
        except Exception as error:
            self._error = error  # for a task that Dask retries
            raise
        events, self._events, worker = self._events, [], this_worker()
        self._idle_since = time.perf_counter()
        if self.step is None:
            self.lease.values.pop((order.name, worker), None)
        return News(events if worker == order.lead else [], self.step)

    def _main(self, states: Iterator[Any]) -> None:
        try:
            for number, state in enumerate(states, self.latest.number + 1):
                self.latest, brief = Numbered(number, state), self.order.brief
                self._events.append(Numbered(number, brief(state)) if brief else self.latest)
            self.step = None
            self._pauses.put(None)
        except BaseException as error:
            self._pauses.put(error)

    def _wait(self) -> None:
        self.lease.raise_if_ended()
        if error := self._pauses.get():
            raise error


def map_share(share: Share | Seat, order: Order) -> Report:
    """A round's map: the pass that this worker's replica waits for, over one share."""
    return share.visit(partial(_finishing, Replica.awaiting(order).operation))


def _finishing(operation: Operation, visit: Visit) -> Any:
    """Wait for the device: the result is to be sent, and its time compared with other workers'."""
    return fetched(operation(visit))


def update(order: Order, total: Report | None) -> News:
    """A round's end: this worker's replica takes the `total`, and moves its centroids."""
    return Replica.awaiting(order).obey(order, [total])


def fused_rounds(team: Sequence[str], share: Share | Seat, order: Order) -> News:
    """Many short rounds in one task a worker, which swap their results without the scheduler."""
    replica, deadline = Replica.awaiting(order), time.monotonic() + SLICE_SECONDS
    swap = exchange.swapping(order.lease, f"{order.name}-{order.number}", team)

    def totals() -> Iterator[Report]:
        last, is_late = replica.latest.number + order.most_states, False
        while replica.step and replica.latest.number < last and not is_late:
            if (replica.step == SWAP) != isinstance(share, Seat):
                break
            operation = partial(_finishing, replica.operation) if team[1:] else replica.operation
            own = share.visit(operation), time.monotonic() > deadline
            reports, lateness = zip(*swap(own), strict=True)
            is_late = any(lateness)  # all must stop after the same round
            yield combine(*reports)

    return replica.obey(order, totals())


def newest_state(order: Order, n_told: int) -> Numbered:
    """All of this worker's newest state that the client knows of."""
    replica: Replica | None = lease_named(order.lease).values.get((order.name, this_worker()))
    if replica is None:
        return Numbered(0, None)
    latest = replica.latest
    return latest if latest.number <= n_told else replica.delivered
