"""The scheduler's side: the newest report of each running or recent call, and what holds it up."""

from __future__ import annotations

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from kmeans.dask_internals import add_handler
from kmeans.monitoring.dashboard import metrics, routes
from kmeans.monitoring.dashboard.health import OVERDUE_SECONDS, Health, Trouble
from kmeans.monitoring.dashboard.readers import Readers
from kmeans.monitoring.dashboard.record import MAX_WORKERS

MAX_CALLS = 30


@dataclass
class _Entry:
    number: int
    client: str
    began: float
    report: dict[str, Any]
    team: frozenset[str]  # as in `Record`
    received: float = field(default_factory=time.monotonic)

    @property
    def is_running(self) -> bool:
        return bool(self.report["state"] == "running")

    def current(self, health: Health) -> dict[str, Any]:
        now, report, awaited = time.monotonic(), self.report, None
        end, advanced = now if self.is_running else self.received, self.received - report["age"]
        troubles = health.troubles(self.began, end)
        if self.is_running:
            is_overdue = now - self.received > OVERDUE_SECONDS
            awaited = "client" if is_overdue else health.awaited(troubles, self.team, advanced)
        return {
            **report,
            "number": self.number,
            "seconds": report["seconds"] + end - self.received,
            "age": now - advanced,
            "seconds_left": report["seconds_left"] if self.is_running and not awaited else None,
            "waiting_for": awaited,
            "workers": health.described(report["workers"], self.is_running),
            "troubles": [self._described(trouble, end) for trouble in troubles[:MAX_WORKERS]],
            "n_troubles": Counter(trouble.state for trouble in troubles),
        }

    def lose(self) -> None:
        now = time.monotonic()
        aged = {name: self.report[name] + now - self.received for name in ("seconds", "age")}
        self.report, self.received = {**self.report, **aged, "state": "lost"}, now

    def _described(self, trouble: Trouble, end: float) -> dict[str, Any]:
        """As much of a `trouble` as lies within the call."""
        began = max(trouble.began, self.began)
        return {
            "address": trouble.address,
            "name": trouble.name,
            "state": trouble.state,
            "after": began - self.began,
            "seconds": min(trouble.last_seen, end) - began,
            "is_over": trouble.is_over or not self.is_running,
        }


class Board(SchedulerPlugin):
    """The plugin that keeps the reports. Every call registers one, and the first stays."""

    name = "kmeans-dashboard"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        # It awaits nothing, so two calls that begin together cannot both install theirs.
        self._scheduler = scheduler
        self._health = Health(scheduler)
        self._readers = Readers()
        self._entries: dict[str, _Entry] = {}
        self._n_seen = 0
        routes.install(scheduler, self.calls, self._readers)
        metrics.SOURCES[scheduler.id] = self.calls
        # Dask's events would do, but the scheduler keeps the last thousand of those.
        add_handler(scheduler, "kmeans_report", self._receive)

    async def before_close(self) -> None:
        await self._readers.close()

    async def close(self) -> None:
        metrics.SOURCES.pop(self._scheduler.id, None)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._health.joined(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        # Unlike `remove_worker`, the event tells a retirement from a loss.
        if topic == "all" and isinstance(msg, dict) and msg.get("action") == "remove-worker":
            self._health.left(msg["worker"], was_retired=msg["expected"])

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for entry in self._entries.values():
            if entry.client == client and entry.is_running:
                entry.lose()

    def calls(self) -> list[dict[str, Any]]:
        """The running calls and then the others, the newest first."""
        self._health.examine()
        entries = sorted(self._entries.values(), key=lambda e: (e.is_running, e.number))
        return [entry.current(self._health) for entry in reversed(entries)]

    def _receive(self, client: str, report: str, team: list[str]) -> None:
        self._health.examine()  # so a trouble is seen though no page is open
        figures = json.loads(report)
        known = self._entries.pop(figures["id"], None)
        self._n_seen += known is None
        number = known.number if known else self._n_seen
        began = known.began if known else time.monotonic() - figures["seconds"]
        self._entries[figures["id"]] = _Entry(number, client, began, figures, frozenset(team))
        if client not in self._scheduler.clients:  # its last report came after its end
            self.remove_client(self._scheduler, client)
        # Of the calls that have ended, the one that was last heard of longest ago goes first.
        while len(self._entries) > MAX_CALLS:
            del self._entries[min(self._entries, key=lambda key: self._entries[key].is_running)]


def dask_setup(scheduler: Scheduler) -> None:
    """Dask's hook for a preload. The scheduler starts its plugins right after."""
    scheduler.add_plugin(Board(), idempotent=True)
