"""The client's side of an algorithm that runs on the workers, as one replica on each.

The client orders rounds, and gets a small record of each. When the workers change, new
replicas start from the newest state that an old one still has. In case none has, the client fetches
a whole state now and then. States that are reached a second time are not told again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask

from kmeans.engine.arrays import fresh_name
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.interface import setting_in_seconds
from kmeans.engine.placement import Placement
from kmeans.engine.reduction import Graph
from kmeans.engine.replicas import News, Numbered, Order, Replica, newest_state
from kmeans.engine.team import SWAP, Member
from kmeans.engine.timing import Timing

MOST_FUSED = 8  # workers; each of them receives every other's sums
FETCH_SECONDS = 10.0  # between two whole states, or longer where they take long to fetch
_FETCH_SHARE = 0.02


class Steering:
    """Iterates over the states that ``algorithm(state, replica)`` yields on the workers.

    The algorithm must go on to the same states from any one of them. The client gets `brief` of
    each, if that is given. The workers may run up to twice `ahead` states ahead of their reader.
    """

    def __init__(
        self,
        placement: Placement,
        algorithm: Callable[[Any, Replica], Iterator[Any]],
        state: Any,
        brief: Callable[[Any], Any] | None,
        ahead: float,
    ) -> None:
        self._placement, self._algorithm = placement, algorithm
        self._brief, self._ahead = brief, ahead
        self._fuse_below = setting_in_seconds("kmeans.fuse-below", "250ms")
        self._whole = Numbered(0, state)  # the newest that the client has all of
        self._n_told, self._next_fetch = 0, time.monotonic() + FETCH_SECONDS
        self._events: list[Any] = []  # the timings and states that are still to be passed on
        self._graphs: PassGraphs | None = None  # those of the replicas' placement
        self._waiting: Callable[[], list[News]] | None = None  # for the answers to `_order`
        self._next_step: str | None = "assign"

    def __iter__(self) -> Iterator[Any]:
        while self._next_step:
            self._placement.despite_losses(self._advance)
            events, self._events = self._events, []
            for event in events:
                if isinstance(event, Timing):
                    self._placement.record(event)
                else:
                    yield event

    def _advance(self) -> None:
        """Order rounds until there is a new state to tell. Only that counts as progress."""
        while self._next_step and all(isinstance(event, Timing) for event in self._events):
            if self._waiting is None:
                if not self._placement.stands(self._graphs):
                    self._start_replicas()
                elif self._is_fetch_due():
                    self._fetch()
            waiting, self._waiting = self._waiting or self._send_order(), None
            self._take(waiting()[0])
        is_free = self._ahead and self._next_step and not self._is_fetch_due()
        if is_free and self._placement.stands(self._graphs):
            self._waiting = self._send_order()  # the workers go on while the client reads

    def _start_replicas(self) -> None:
        if self._graphs:
            self._fetch()
        self._graphs = None  # placing ends the old replicas, even if it then fails
        self._graphs = graphs = self._placement.graphs()
        self._next_step, self._epoch_seconds = "assign", math.inf
        algorithm, name = partial(self._algorithm, self._whole.state), fresh_name("replica")
        reporting = self._whole.number, self._brief, max(self._ahead, 1)
        threads = graphs.scheduler.threads()
        members = {w: Member(threads.get(w, 1), graphs.rows[w]) for w in graphs.team}
        self._order = Order(graphs.lease, name, graphs.team[0], algorithm, *reporting, members)

    def _send_order(self) -> Callable[[], list[News]]:
        """Order one round as a graph or, if the scheduler would outweigh it, many in one task."""
        assert self._graphs is not None
        graphs, order = self._graphs, replace(self._order, number=self._order.number + 1)
        self._order, size = replace(order, algorithm=None), len(graphs.team)
        step = str(self._next_step)
        is_short = (0 if size == 1 or step == SWAP else self._epoch_seconds) < self._fuse_below
        # Two fits' tasks would each hold a resource that the other's fellow task waits for.
        may_swap = size <= (1 if dask.get_annotations().get("resources") else MOST_FUSED)
        is_fused = is_short and may_swap and (step == SWAP or len(graphs.owners) == size)
        return graphs.scheduler.start(
            *(graphs.fused_rounds if is_fused else graphs.round)(step, order)
        )

    def _take(self, news: News) -> None:
        self._next_step = news.next_step
        for event in news.events:
            if isinstance(event, Timing):
                self._events.append(event)
                if event.step == "assign":
                    self._epoch_seconds = event.seconds
            elif event.number > self._n_told:
                self._events.append(event.state)
                self._n_told, self._whole = event.number, self._whole if self._brief else event

    def _is_fetch_due(self) -> bool:
        return self._brief is not None and time.monotonic() > self._next_fetch

    def _fetch(self) -> None:
        """Get the newest whole state from the first replica that is still there."""
        assert self._graphs is not None
        scheduler, began = self._placement.scheduler, time.monotonic()
        for worker in self._graphs.team:
            if self._whole.number < self._n_told and worker in scheduler.threads():
                graph = Graph.of("fetch", worker, newest_state, self._order, self._n_told)
                if (found := scheduler.get(*graph)[0]).number > self._whole.number:
                    self._whole = found
                    break
        now = time.monotonic()
        self._next_fetch = now + max(FETCH_SECONDS, (now - began) / _FETCH_SHARE)
