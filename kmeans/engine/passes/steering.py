"""The client's side of an algorithm that runs on the workers, as one replica on each.

The client requests rounds, and gets a small record of each. When the workers change, new
replicas start from the newest state that an old one still has. In case none has, the client fetches
a whole state now and then. States that are reached a second time are not told again.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import dask
from dask.typing import Key
from dask.utils import key_split

from kmeans.engine.arrays import fresh_name
from kmeans.engine.passes.graphs import PassGraphs
from kmeans.engine.passes.replicas import (
    NumberedState,
    Replica,
    RoundRequest,
    RoundResult,
    newest_state,
    trip_factor,
)
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.team import SWAP, Member
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.interface import setting_in_seconds
from kmeans.engine.timing import Timing

FETCH_SECONDS = 10.0  # between two whole states, or longer where they take long to fetch
_FETCH_SHARE = 0.02


class Steering:
    """Iterates over the states that ``algorithm(state, replica)`` yields on the workers.

    The algorithm must go on to the same states from any one of them. The client gets `brief` of
    each, if that is given. The workers may run up to twice `ahead` states ahead of their reader.
    """

    def __init__(
        self,
        runner: PassRunner,
        algorithm: Callable[[Any, Replica], Iterator[Any]],
        state: Any,
        brief: Callable[[Any], Any] | None,
        ahead: float,
    ) -> None:
        self._runner = runner
        self._algorithm = algorithm
        self._brief = brief
        self._ahead = ahead
        self._fuse_below = setting_in_seconds("kmeans.fuse-below", "250ms")
        self._whole = NumberedState(0, state)  # the newest that the client has all of
        self._n_told = 0  # the states that have been passed on
        self._next_fetch = time.monotonic() + FETCH_SECONDS
        self._events: list[Timing | Any] = []  # the timings and states still to be passed on
        self._graphs: PassGraphs | None = None  # those of the replicas' placement
        self._waiting: Callable[[], list[RoundResult]] | None = None  # for the last request
        self._next_step: str | None = "assign"

    def __iter__(self) -> Iterator[Any]:
        while self._next_step:
            self._runner.despite_losses(self._advance)
            events, self._events = self._events, []
            for event in events:
                if isinstance(event, Timing):
                    self._runner.record(event)
                else:
                    yield event

    def _advance(self) -> None:
        """Request rounds until there is a new state to tell. Only that counts as progress."""
        while self._next_step and all(isinstance(event, Timing) for event in self._events):
            if self._waiting is None:
                if not self._runner.stands(self._graphs):
                    self._start_replicas()
                elif self._is_fetch_due():
                    self._fetch()
            waiting = self._waiting or self._send_request()
            self._waiting = None
            self._take(RoundResult.of_all(waiting()))
        is_free = self._ahead and self._next_step and not self._is_fetch_due()
        if is_free and self._runner.stands(self._graphs):
            self._waiting = self._send_request()  # the workers go on while the client reads

    def _start_replicas(self) -> None:
        if self._graphs:
            self._fetch()
        self._graphs = None  # placing ends the old replicas, even if it then fails
        self._graphs = graphs = self._runner.graphs()
        self._next_step = "assign"
        self._epoch_seconds = 0.0  # if the first is long, its task ends with it
        threads = graphs.scheduler.threads()
        self._request = RoundRequest(
            lease=graphs.lease,
            name=fresh_name("replica"),
            lead=graphs.team[0],
            algorithm=partial(self._algorithm, self._whole.state),
            n_earlier=self._whole.number,
            brief=self._brief,
            most_states=max(self._ahead, 1),
            members={w: Member(threads.get(w, 1), graphs.rows[w]) for w in graphs.team},
        )

    def _send_request(self) -> Callable[[], list[RoundResult]]:
        """Request one round as a graph or, if the scheduler would outweigh it, many in one task."""
        assert self._graphs is not None
        graphs, step, size = self._graphs, str(self._next_step), len(self._graphs.team)
        on_gpus = all(self._runner.devices.get(w, "").startswith("gpu") for w in graphs.team)
        request = replace(self._request, number=self._request.number + 1, on_gpus=on_gpus)
        self._request = request.bare()
        if size > 1 and (resources := dask.get_annotations().get("resources")):
            # Two fits' waiting tasks would each hold a resource that the other's fellow task needs.
            with dask.annotate(resources=partial(_unless_waiting, resources)):
                return graphs.scheduler.start(graphs.round(step, request))
        is_short = self._epoch_seconds < self._fuse_below * trip_factor(size)
        pays = size == 1 or step == SWAP or is_short
        is_fused = self._fuse_below > 0 and pays and (step == SWAP or len(graphs.shares) == size)
        build = graphs.fused_rounds if is_fused else graphs.round
        return graphs.scheduler.start(build(step, request))

    def _take(self, result: RoundResult) -> None:
        self._next_step = result.next_step
        for event in result.events:
            if isinstance(event, Timing):
                self._events.append(event)
                if event.step == "assign":
                    self._epoch_seconds = event.seconds
            elif isinstance(event, NumberedState) and event.number > self._n_told:
                self._events.append(event.state)
                self._n_told = event.number
                self._whole = self._whole if self._brief else event

    def _is_fetch_due(self) -> bool:
        return self._brief is not None and time.monotonic() > self._next_fetch

    def _fetch(self) -> None:
        """Get the newest whole state from the first replica that is still there."""
        assert self._graphs is not None
        scheduler, began = self._runner.scheduler, time.monotonic()
        for worker in self._graphs.team:
            if self._whole.number < self._n_told and worker in scheduler.threads():
                graph = Graph.of("fetch", worker, newest_state, self._request, self._n_told)
                if (found := scheduler.get(graph)[0]).number > self._whole.number:
                    self._whole = found
                    break
        now = time.monotonic()
        self._next_fetch = now + max(FETCH_SECONDS, (now - began) / _FETCH_SHARE)


def _unless_waiting(resources: Mapping[str, float], key: Key) -> Mapping[str, float]:
    return {} if key_split(key) == "kmeans-reduce" else resources
