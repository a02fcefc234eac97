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
from typing import Any, NamedTuple, TypeAlias

from kmeans.engine.passes import exchange
from kmeans.engine.passes.shares import PartialResult, Share, this_worker
from kmeans.engine.passes.team import SWAP, EmptyShare, Member, Team
from kmeans.engine.passes.visits import Operation, Visit
from kmeans.engine.schedulers.graph import combine
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.engine.schedulers.leases import Lease, Shelf, lease_named
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Timing
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import fetched

SLICE_SECONDS = 0.5  # the client hears from a task of many rounds after about this long


class NumberedState(NamedTuple):
    """A state that an algorithm yields, and how many it has yielded up to there."""

    number: int
    state: Any


Event: TypeAlias = Timing | NumberedState | int  # the last is the progress of work on a sample


@dataclass(frozen=True)
class RoundRequest:
    """A request to an algorithm's replicas to run the next round. Each obeys it once."""

    lease: str
    name: str
    lead: str  # the worker whose answer carries the events
    algorithm: Callable[[Replica], Iterator[Any]] | None  # only in the first request
    n_earlier: int = 0  # the states that earlier replicas yielded
    brief: Callable[[Any], Any] | None = None  # what the client gets of a state, if not all
    most_states: float = 1  # that one task may yield
    members: Mapping[str, Member] = field(default_factory=dict)  # the workers that have replicas
    number: int = 0  # counted from 1


@dataclass(frozen=True)
class RoundResult:
    """A replica's answer to a request."""

    events: list[Event]  # the passes' timings and the numbered states, in their order
    next_step: str | None  # None when the algorithm has ended


class Replica:
    """An algorithm in a thread of its own, which runs only while a task waits for it."""

    def __init__(self, lease: Lease, request: RoundRequest) -> None:
        if request.algorithm is None:
            raise BlocksLostError("a worker has lost its centroids")
        self.lease = lease
        self.request = replace(request, algorithm=None, number=0)
        self._worker = this_worker()
        self.step: str | None = "assign"  # the pass that it waits for
        self.operation: Operation = lambda visit: None  # that pass's
        self.latest = NumberedState(request.n_earlier, None)
        self.delivered = self.latest  # the latest that the client is known to have
        self._error: Exception | None = None
        self._events: list[Event] = []
        self._idle_seconds = 0.0
        self._idle_since = math.inf
        self._totals: SimpleQueue[PartialResult | None] = SimpleQueue()
        self._pauses: SimpleQueue[BaseException | None] = SimpleQueue()
        lease.on_end.append(partial(self._totals.put, None))
        exchange.listen()
        states = request.algorithm(self)
        threading.Thread(target=self._main, args=(states,), name="kmeans", daemon=True).start()
        self._wait()

    @classmethod
    def awaiting(cls, request: RoundRequest) -> Replica:
        """This worker's replica, which its first request makes, if `request` is the next for it."""
        lease = lease_named(request.lease)
        name = request.name, this_worker()
        replica = lease.get_or_make(REPLICAS, name, partial(cls, lease, request))
        if replica.request.number != request.number - 1:  # Dask has run a task again
            raise replica._error or BlocksLostError("a worker's centroids are out of step")
        replica._idle_seconds += max(time.perf_counter() - replica._idle_since, 0)
        replica._idle_since = math.inf
        return replica

    def clock(self) -> float:
        """Seconds, without those spent waiting for the client's next request."""
        return time.perf_counter() - self._idle_seconds

    def run(self, step: str, operation: Operation) -> Any:
        """The algorithm's way to a pass over all the workers' rows."""
        started = self.clock()
        self.step = step
        self.operation = operation
        total = self.pause()
        self._events.append(Timing(step, self.clock() - started, total.work))
        return total.value

    def team(self, kernels: Kernels) -> Team:
        """This replica's place among all, for work that needs none of the points."""
        members = self.request.members
        threads = Threads(members[self._worker].n_threads, self.lease.raise_if_ended)
        capacities = [member.n_rows for member in members.values()]
        return Team(kernels, threads, list(members).index(self._worker), capacities, self._swap)

    def _swap(self, own: list[Any]) -> list[Any]:
        self.step = SWAP
        self.operation = lambda visit: own
        parts: list[Any] = self.pause().value
        return parts

    def record(self, timing: Timing) -> None:
        self._events.append(timing)

    def pause(self, *events: Event) -> Any:
        """Let the task that resumed the algorithm go on, and wait for the next to do so."""
        self.lease.raise_if_ended()
        self._events += events
        self._pauses.put(None)
        total = self._totals.get()
        self.lease.raise_if_ended()
        return total

    def obey(self, request: RoundRequest, totals: Iterable[PartialResult | None]) -> RoundResult:
        """Resume the algorithm with each of the `totals` in turn."""
        self.request = replace(request, algorithm=None)
        self.delivered = self.latest
        try:
            for total in totals:
                self._totals.put(total)
                self._wait()
        except Exception as error:
            self._error = error  # for a task that Dask retries
            raise
        events, self._events = self._events, []
        self._idle_since = time.perf_counter()
        if self.step is None:
            self.lease[REPLICAS].pop((request.name, self._worker), None)
        return RoundResult(events if self._worker == request.lead else [], self.step)

    def _main(self, states: Iterator[Any]) -> None:
        try:
            for number, state in enumerate(states, self.latest.number + 1):
                self.latest = NumberedState(number, state)
                brief = self.request.brief
                self._events.append(NumberedState(number, brief(state)) if brief else self.latest)
            self.step = None
            self._pauses.put(None)
        except BaseException as error:
            self._pauses.put(error)

    def _wait(self) -> None:
        self.lease.raise_if_ended()
        if error := self._pauses.get():
            raise error


REPLICAS = Shelf[tuple[str, str], Replica]()  # by name and worker


def map_share(share: Share | EmptyShare, request: RoundRequest) -> PartialResult:
    """A round's map: the pass that this worker's replica waits for, over one share."""
    return share.visit(partial(_finishing, Replica.awaiting(request).operation))


def _finishing(operation: Operation, visit: Visit) -> Any:
    """Wait for the device: the result is to be sent, and its time compared with other workers'."""
    return fetched(operation(visit))


def update(request: RoundRequest, total: PartialResult | None) -> RoundResult:
    """A round's end: this worker's replica takes the `total`, and moves its centroids."""
    return Replica.awaiting(request).obey(request, [total])


def fused_rounds(
    team: Sequence[str], share: Share | EmptyShare, request: RoundRequest
) -> RoundResult:
    """Many short rounds in one task a worker, which swap their results without the scheduler."""
    replica, deadline = Replica.awaiting(request), time.monotonic() + SLICE_SECONDS
    swap = exchange.swapping(request.lease, f"{request.name}-{request.number}", team)

    def totals() -> Iterator[PartialResult]:
        last = replica.latest.number + request.most_states
        is_late = False
        while replica.step and replica.latest.number < last and not is_late:
            needs_rows, has_rows = replica.step != SWAP, not isinstance(share, EmptyShare)
            if needs_rows != has_rows:
                break
            operation = partial(_finishing, replica.operation) if team[1:] else replica.operation
            own = share.visit(operation), time.monotonic() > deadline
            reports, lateness = zip(*swap(own), strict=True)
            is_late = any(lateness)  # all must stop after the same round
            yield combine(*reports)

    return replica.obey(request, totals())


def newest_state(request: RoundRequest, n_told: int) -> NumberedState:
    """The whole of this worker's newest state, among the `n_told` that the client has heard of."""
    replica = lease_named(request.lease)[REPLICAS].get((request.name, this_worker()))
    if replica is None:
        return NumberedState(0, None)
    latest = replica.latest
    return latest if latest.number <= n_told else replica.delivered
