"""What the scheduler knows and a waiting fit cannot tell: which workers fail it, and how."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from distributed import Scheduler, Status, metrics

from kmeans.dask_internals import heartbeat_seconds

OVERDUE_SECONDS = 5  # by which a heartbeat or a report is overdue
_MAX_DEPARTURES = 1000
_HALTED = {Status.paused: "paused", Status.closing_gracefully: "retiring"}


class Trouble(NamedTuple):
    """A worker that is lost, retired, retiring, paused or silent."""

    name: str
    state: str
    seconds: float | None = None  # since it left, or was last heard


class Health:
    """The troubles of a scheduler's workers. Times are those of `time.monotonic`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._departures: dict[str, tuple[str, float]] = {}

    def left(self, worker: str, was_retired: bool) -> None:
        self._departures[worker] = "retired" if was_retired else "lost", time.monotonic()
        if len(self._departures) > _MAX_DEPARTURES:
            del self._departures[next(iter(self._departures))]

    def joined(self, worker: str) -> None:
        self._departures.pop(worker, None)

    def departed(self, after: float, before: float) -> Iterator[Trouble]:
        """The workers that left between two times, the latest first."""
        for worker, (state, when) in reversed(self._departures.items()):
            if after <= when <= before:
                yield Trouble(worker, state, time.monotonic() - when)

    def ailing(self) -> Iterator[Trouble]:
        """The workers that are still there, but do no work."""
        workers = self._scheduler.workers
        patience = OVERDUE_SECONDS + heartbeat_seconds(len(workers))
        for name, worker in workers.items():
            if (silence := metrics.time() - worker.last_seen) > patience:
                yield Trouble(name, "silent", silence)
            elif worker.status in _HALTED:
                yield Trouble(name, _HALTED[worker.status])

    def awaited(
        self, troubles: Collection[Trouble], team: Collection[str]
    ) -> Literal["workers", "answer", "placement"] | None:
        """What holds up a fit whose newest pass ran on `team`. Every pass needs all of them."""
        if not self._scheduler.running:
            return "workers"
        states = {trouble.state for trouble in troubles if trouble.name in team}
        if not team:  # before its first pass, a fit turns to every worker that seems to run
            states = {trouble.state for trouble in troubles} & {"silent"}
        if states & {"silent", "paused"}:
            return "answer"
        return "placement" if states else None
