"""A replica: one worker's own copy of a running algorithm, with its centroids and totals.

The algorithm runs in a thread, which pauses whenever it asks for a pass over the points. Tasks then
take it through a round: each worker visits its share, the workers exchange their results, and each
gives the total to its replica. Totals are exact, so all replicas reach the same bits and ask for
the same next pass, and no centroid is ever sent. An algorithm must hold no lock across a pass.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from kmeans.engine.passes.exchange import Contribution, all_reduce, swapping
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
_SMALL_TEAM = 16  # workers; a trip through the scheduler takes longer with every further one


def trip_factor(n_workers: int) -> float:
    """How much longer than a small team's a task must be, to be worth a trip."""
    return max(1, n_workers / _SMALL_TEAM)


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
    lead: str  # the worker whose answer carries the states
    algorithm: Callable[[Replica], Iterator[Any]] | None  # only in the first request
    n_earlier: int = 0  # the states that earlier replicas yielded
    brief: Callable[[Any], Any] | None = None  # what the client gets of a state, if not all
    most_states: float = 1  # that one task may yield
    members: Mapping[str, Member] = field(default_factory=dict)  # all; only in the first request
    on_gpus: bool = False  # whether every member is known to use one
    number: int = 0  # counted from 1

    def bare(self) -> RoundRequest:
        """This without what only makes a replica."""
        return replace(self, algorithm=None, members={})


@dataclass(frozen=True)
class RoundResult:
    """A replica's answer to a request."""

    events: Sequence[Event]  # the passes' timings and the numbered states, in their order
    next_step: str | None  # None when the algorithm has ended

    @classmethod
    def of_all(cls, results: Sequence[RoundResult]) -> RoundResult:
        """The first of the `results`, which is the lead's, with every worker's work in each pass.

        Only the client needs that, so what workers send each other does not grow with their number.
        """
        lead, passes = results[0], zip(*(each.passes for each in results), strict=True)
        works = (combine(*(timing.work for timing in timings)) for timings in passes)
        events = [replace(e, work=next(works)) if _is_pass(e) else e for e in lead.events]
        return replace(lead, events=events)

    @property
    def passes(self) -> list[Timing]:
        return list(filter(_is_pass, self.events))


def _is_pass(event: Event) -> TypeGuard[Timing]:
    return isinstance(event, Timing) and bool(event.work.loads)


class Replica:
    """An algorithm in a thread of its own, which runs only while a task waits for it."""

    def __init__(self, lease: Lease, request: RoundRequest) -> None:
        if request.algorithm is None:
            raise BlocksLostError("a worker has lost its centroids")
        self.lease = lease
        self.request = replace(request.bare(), number=0)
        self.members = request.members
        self._worker = this_worker()
        self.step: str | None = "assign"  # the pass that it waits for
        self.operation: Operation = lambda visit: None  # that pass's
        self.latest = NumberedState(request.n_earlier, None)
        self.delivered = self.latest  # the latest that the client is known to have
        self._error: Exception | None = None
        self._has_exchanged = False  # in the present round
        self._events: list[Event] = []
        self._idle_seconds = 0.0
        self._idle_since = math.inf
        self._totals: SimpleQueue[PartialResult | None] = SimpleQueue()
        self._pauses: SimpleQueue[BaseException | None] = SimpleQueue()
        lease.on_end.append(partial(self._totals.put, None))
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
        replica.request = replace(replica.request, on_gpus=request.on_gpus)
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
        members = self.members
        threads = Threads(members[self._worker].n_threads, self.lease.raise_if_ended)
        capacities = [member.n_rows for member in members.values()]
        place = list(members).index(self._worker)
        return Team(kernels, threads, place, capacities, self._swap, self.request.on_gpus)

    def _swap(self, own: Any) -> Any:
        self.step = SWAP
        self.operation = lambda visit: own
        return self.pause().value

    def exchange(self, own: Contribution) -> Contribution:
        """The sum of all the replicas' contributions to the present round."""
        if self._has_exchanged:  # Dask has run a task again
            raise self._error or BlocksLostError("a worker's sums are out of step")
        self._has_exchanged = True
        if self.is_alone:
            return own
        request, team = self.request, list(self.members)
        swap = swapping(request.lease, request.name, team, request.on_gpus)
        with self._remembering_errors():
            return all_reduce(own, team.index(self._worker), len(team), swap, self.step != SWAP)

    @property
    def is_alone(self) -> bool:
        return len(self.members) < 2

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
        self.request = request.bare()
        self.delivered = self.latest
        with self._remembering_errors():
            for total in totals:
                self._has_exchanged = False
                self._totals.put(total)
                self._wait()
        events, self._events = self._events, []
        self._idle_since = time.perf_counter()
        if self.step is None:
            self.lease[REPLICAS].pop((request.name, self._worker), None)
        result = RoundResult(events, self.step)
        return result if self._worker == request.lead else RoundResult(result.passes, self.step)

    @contextmanager
    def _remembering_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._error = error  # for a task that Dask retries
            raise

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


def reduce(request: RoundRequest, own: PartialResult) -> PartialResult:
    """A round's reduction: the total of all the workers' results, with this worker's own work."""
    replica = Replica.awaiting(request)
    _give_up_thread()
    return PartialResult(replica.exchange(Contribution(own.value)).value, own.work)


def _give_up_thread() -> None:
    """Two fits whose waiting tasks held each other's threads would wait for ever."""
    from distributed import secede  # a fit on threads never has to import it

    secede()


def update(request: RoundRequest, total: PartialResult | None) -> RoundResult:
    """A round's end: this worker's replica takes the `total`, and moves its centroids."""
    return Replica.awaiting(request).obey(request, [total])


def fused_rounds(share: Share | EmptyShare, request: RoundRequest) -> RoundResult:
    """Many short rounds in one task a worker, with no trip through the scheduler between them."""
    replica = Replica.awaiting(request)
    deadline = time.monotonic() + SLICE_SECONDS * trip_factor(len(replica.members))
    if not replica.is_alone:
        _give_up_thread()

    def totals() -> Iterator[PartialResult]:
        last = replica.latest.number + request.most_states
        is_late = False
        while replica.step and replica.latest.number < last and not is_late:
            if replica.step != SWAP and isinstance(share, EmptyShare):
                break
            visited, operation = EmptyShare() if replica.step == SWAP else share, replica.operation
            own = visited.visit(operation if replica.is_alone else partial(_finishing, operation))
            total = replica.exchange(Contribution(own.value, time.monotonic() > deadline))
            is_late = total.is_late  # all must stop after the same round
            yield PartialResult(total.value, own.work)

    return replica.obey(request, totals())


def newest_state(request: RoundRequest, n_told: int) -> NumberedState:
    """The whole of this worker's newest state, among the `n_told` that the client has heard of."""
    replica = lease_named(request.lease)[REPLICAS].get((request.name, this_worker()))
    if replica is None:
        return NumberedState(0, None)
    latest = replica.latest
    return latest if latest.number <= n_told else replica.delivered
