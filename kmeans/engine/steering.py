"""The client's side of an algorithm that runs on the workers, as one replica on each.

The client orders rounds, and gets a small record of each. When the blocks are placed afresh, new
replicas start from the newest state that an old one still has. In case none has, the client fetches
a whole state now and then. States that are reached a second time are not told again.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.config
from dask.utils import parse_timedelta

from kmeans.engine.arrays import fresh_name
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.placement import Placement
from kmeans.engine.reduction import Graph
from kmeans.engine.replicas import News, Order, Replica, newest_state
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
        self._fuse_below = parse_timedelta(dask.config.get("kmeans.fuse-below", "250ms"))
        self._whole: tuple[int, Any] = 0, state  # the newest that the client has, and its number
        self._n_told = 0
        self._next_fetch = time.monotonic() + FETCH_SECONDS
        self._team: _Team | None = None

    def __iter__(self) -> Iterator[Any]:
        while not self._team or self._team.next_step:
            events = self._placement.despite_losses(self._new_events)
            began = time.perf_counter()
            for event in events:
                if isinstance(event, Timing):
                    self._placement.record(event)
                else:
                    yield event
            if self._team and not self._team.waiting:
                self._team.away += time.perf_counter() - began

    def _new_events(self) -> list[Any]:
        """Timings and states, up to the next news that has a state that was not yet told."""
        events, n_before = [], self._n_told
        while True:
            team = self._busy_team()
            for event in team.events():
                if isinstance(event, Timing):
                    events.append(event)
                    continue
                team.n_reached += 1
                if team.n_reached > self._n_told:
                    self._n_told += 1
                    self._whole = self._whole if self._brief else (self._n_told, event)
                    events.append(event)
            if not team.next_step:
                return events
            if self._n_told > n_before:
                break
        if self._ahead and not self._is_fetch_due() and self._placement.stands(team.graphs):
            team.go_on(self._fuse_below)  # while the client reads
        return events

    def _busy_team(self) -> _Team:
        team = self._team
        if team and team.waiting:
            return team
        stands = team and self._placement.stands(team.graphs)
        if team and (not stands or self._is_fetch_due()):
            self._fetch(team)
        if not (team and stands):
            self._team, (number, state) = None, self._whole
            graphs, algorithm = self._placement.graphs(), partial(self._algorithm, state)
            name, most_states = fresh_name("replica"), max(self._ahead, 1)
            order = Order(graphs.lease, name, graphs.team[0], algorithm, self._brief, most_states)
            team = self._team = _Team(graphs, order, number, number)
        team.go_on(self._fuse_below)
        return team

    def _is_fetch_due(self) -> bool:
        return self._brief is not None and time.monotonic() > self._next_fetch

    def _fetch(self, team: _Team) -> None:
        """Get the newest whole state from the first replica that is still there."""
        scheduler, began = self._placement.scheduler, time.monotonic()
        asked = replace(team.order, algorithm=None), team.n_reached - team.n_at_start
        for worker in team.graphs.team:
            if self._whole[0] < team.n_reached and worker in scheduler.threads():
                ((number, state),) = scheduler.get(*Graph.of("fetch", worker, newest_state, *asked))
                if team.n_at_start + number > self._whole[0]:
                    self._whole = team.n_at_start + number, state
                    break
        now = time.monotonic()
        self._next_fetch = now + max(FETCH_SECONDS, (now - began) / _FETCH_SHARE)


@dataclass
class _Team:
    """The replicas that began at one state, on one placement."""

    graphs: PassGraphs
    order: Order  # the last
    n_at_start: int
    n_reached: int
    next_step: str | None = "assign"
    waiting: Callable[[], list[News]] | None = None
    epoch_seconds: float = math.inf
    away: float = 0.0

    def go_on(self, fuse_below: float) -> None:
        """Order one round as a graph or, if the scheduler would outweigh it, many in one task."""
        graphs, size = self.graphs, len(self.graphs.team)
        order = self.order = replace(self.order, number=self.order.number + 1, away=self.away)
        is_short = (0 if size == 1 else self.epoch_seconds) < fuse_below
        if is_short and len(graphs.owners) == size <= MOST_FUSED:
            self.waiting = graphs.scheduler.start(*graphs.fused_rounds(order))
        else:
            self.waiting = graphs.scheduler.start(*graphs.round(str(self.next_step), order))
        self.order = replace(order, algorithm=None)

    def events(self) -> list[Any]:
        waiting, self.waiting = self.waiting, None
        assert waiting is not None
        news = waiting()[0]
        self.next_step = news.next_step
        for event in news.events:
            if isinstance(event, Timing) and event.step == "assign":
                self.epoch_seconds = event.seconds
        return news.events
