"""What the scheduler knows and a waiting call cannot tell: which workers fail it, and how."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from distributed import Scheduler, Status, metrics

from kmeans.dask_internals import heartbeat_seconds
from kmeans.monitoring.dashboard.record import MAX_WORKERS, plain

OVERDUE_SECONDS = 5  # by which a heartbeat or a report is overdue
# To a scheduler that was frozen, every worker seems silent until the heartbeats are read.
_LEAST_SECONDS = 0.25
_MAX_TROUBLES = 1000
_HALTED = {Status.paused: "paused", Status.closing_gracefully: "retiring"}


@dataclass
class Trouble:
    """A worker is lost, retired, retiring, paused or silent. Times are `time.monotonic`'s."""

    address: str
    name: str
    state: str
    began: float
    noticed: float
    last_seen: float
    is_over: bool = False


class Health:
    """A scheduler's workers, and their present and past troubles."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._names: dict[str, str] = {}  # Dask forgets a worker before it tells of its leaving
        self._present: dict[tuple[str, str], Trouble] = {}  # by address and state
        self._past: deque[Trouble] = deque(maxlen=_MAX_TROUBLES)
        for address in scheduler.workers:
            self.joined(address)

    def joined(self, address: str) -> None:
        self._names[address] = plain(str(self._scheduler.workers[address].name))

    def left(self, address: str, was_retired: bool) -> None:
        name, now = self._names.pop(address, address), time.monotonic()
        state = "retired" if was_retired else "lost"
        self._past.append(Trouble(address, name, state, now, now, now, is_over=True))

    def examine(self) -> None:
        """Note which troubles have begun or ended."""
        now, earlier, self._present = time.monotonic(), self._present, {}
        for address, state, seconds in self._ailing():
            new = Trouble(
                address, self._names.get(address, address), state, now - seconds, now, now
            )
            self._present[address, state] = trouble = earlier.pop((address, state), new)
            trouble.last_seen = now
        for trouble in earlier.values():
            has_lasted = trouble.last_seen > trouble.noticed + _LEAST_SECONDS
            has_left = trouble.address not in self._names  # so it was no false alarm
            if trouble.state != "retiring" and (has_lasted or has_left):
                trouble.is_over = True
                self._past.append(trouble)

    def troubles(self, after: float, before: float) -> list[Trouble]:
        """Those between two times: the present ones, and then the latest first."""
        known = *self._present.values(), *self._past
        within = [each for each in known if each.noticed <= before and each.last_seen >= after]
        return sorted(within, key=lambda each: (each.is_over, -each.noticed))

    def awaited(
        self, troubles: Collection[Trouble], team: Collection[str], advanced: float
    ) -> Literal["workers", "answer", "placement"] | None:
        """What holds up a call that last `advanced` then, and whose passes need its `team`."""
        if not self._scheduler.running:
            return "workers"
        states = {
            trouble.state
            for trouble in troubles
            # With no team, a call turns to every worker that seems to run.
            if (trouble.address in team if team else trouble.state == "silent")
            and (not trouble.is_over or trouble.state in ("lost", "retired"))
            # A paused worker still ends its task, so progress says nothing of that.
            and (trouble.noticed > advanced or trouble.state == "paused")
        }
        if states & {"silent", "paused"}:
            return "answer"
        return "placement" if states else None

    def described(self, workers: list[dict[str, Any]], is_running: bool) -> list[dict[str, Any]]:
        """A call's `workers` by name. While it runs, with their load, and if it has none, all."""
        if is_running:
            everyone = itertools.islice(self._scheduler.workers, MAX_WORKERS)
            workers = workers or [{"address": address} for address in everyone]
            workers = [{**worker, **self._usage(worker["address"])} for worker in workers]
        names = {trouble.address: trouble.name for trouble in self._past} | self._names
        return [{**each, "name": names.get(each["address"], each["address"])} for each in workers]

    def _usage(self, address: str) -> dict[str, float | None]:
        """From a worker's last heartbeat: percent of a core and of its GPU, and bytes."""
        worker = self._scheduler.workers.get(address)
        heard = worker.metrics if worker and (address, "silent") not in self._present else {}
        gpu = heard.get("gpu") or {}
        return {
            "cpu": heard.get("cpu"),
            "gpu": gpu.get("utilization"),
            "memory": heard.get("memory"),
        }

    def _ailing(self) -> Iterator[tuple[str, str, float]]:
        """Each worker that is there but does no work, its state, and the seconds known of that."""
        workers = self._scheduler.workers
        patience = OVERDUE_SECONDS + heartbeat_seconds(len(workers))
        for address, worker in workers.items():
            if (silence := metrics.time() - worker.last_seen) > patience:
                yield address, "silent", silence
            elif worker.status in _HALTED:
                yield address, _HALTED[worker.status], 0.0
