"""The scheduler's side: the newest report of each running or recent fit, and what holds it up."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from kmeans.dask_internals import add_handler
from kmeans.monitoring.dashboard import metrics, routes
from kmeans.monitoring.dashboard.health import OVERDUE_SECONDS, Health
from kmeans.monitoring.dashboard.record import MAX_WORKERS

MAX_FITS = 30


@dataclass
class _Entry:
    number: int
    client: str
    began: float
    report: dict[str, Any]
    team: frozenset[str]  # the workers of its newest pass
    received: float = field(default_factory=time.monotonic)

    @property
    def is_running(self) -> bool:
        return bool(self.report["state"] == "running")

    def current(self, health: Health) -> dict[str, Any]:
        now = time.monotonic()
        silence = now - self.received if self.is_running else 0
        seconds, awaited = self.report["seconds"] + silence, None
        troubles = list(health.departed(self.began, now if self.is_running else self.received))
        if self.is_running:
            troubles = [*health.ailing(), *troubles]
            awaited = "client" if silence > OVERDUE_SECONDS else health.awaited(troubles, self.team)
        return {
            **self.report,
            "number": self.number,
            "seconds": seconds,
            "age": self.report["age"] + now - self.received,
            "seconds_left": self.report["seconds_left"]
            if self.is_running and not awaited
            else None,
            "waiting_for": awaited,
            "troubles": [trouble._asdict() for trouble in troubles[:MAX_WORKERS]],
        }

    def lose(self) -> None:
        now = time.monotonic()
        aged = {name: self.report[name] + now - self.received for name in ("seconds", "age")}
        self.report, self.received = {**self.report, **aged, "state": "lost"}, now


class Board(SchedulerPlugin):
    """The plugin that keeps the reports. Every fit registers one, and the first stays."""

    name = "kmeans-dashboard"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        # It awaits nothing, so two fits that begin together cannot both install theirs.
        self._scheduler, self._health = scheduler, Health(scheduler)
        self._entries: dict[str, _Entry] = {}
        self._n_seen = 0
        routes.install(scheduler, self.fits)
        metrics.SOURCES[scheduler.id] = self.fits
        # Dask's events would do, but the scheduler keeps the last thousand of those.
        add_handler(scheduler, "kmeans_report", self._receive)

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

    def fits(self) -> list[dict[str, Any]]:
        """The running fits and then the others, the newest first."""
        entries = sorted(self._entries.values(), key=lambda e: (e.is_running, e.number))
        return [entry.current(self._health) for entry in reversed(entries)]

    def _receive(self, client: str, reports: str, team: list[str]) -> None:
        for report in json.loads(reports):
            known = self._entries.pop(report["id"], None)
            self._n_seen += known is None
            number = known.number if known else self._n_seen
            began = known.began if known else time.monotonic() - report["seconds"]
            self._entries[report["id"]] = _Entry(number, client, began, report, frozenset(team))
        if client not in self._scheduler.clients:  # its last words came after its end
            self.remove_client(self._scheduler, client)
        # Of the fits that have ended, the one that was last heard of longest ago goes first.
        while len(self._entries) > MAX_FITS:
            del self._entries[min(self._entries, key=lambda fit: self._entries[fit].is_running)]


def dask_setup(scheduler: Scheduler) -> None:
    """Dask's hook for a preload. The scheduler starts its plugins right after."""
    scheduler.add_plugin(Board(), idempotent=True)
