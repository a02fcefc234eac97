"""The scheduler's side: the newest report of each running or recent fit."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from kmeans.monitoring.dashboard import metrics, routes

MAX_FITS = 30


@dataclass
class _Entry:
    number: int
    client: str
    report: dict[str, Any]
    received: float

    @property
    def is_running(self) -> bool:
        return bool(self.report["state"] == "running")

    def current(self) -> dict[str, Any]:
        since = time.monotonic() - self.received if self.is_running else 0
        return {**self.report, "number": self.number, "seconds": self.report["seconds"] + since}


class Board(SchedulerPlugin):
    """The plugin that keeps the reports. Every fit registers one, and the first stays."""

    name = "kmeans-dashboard"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        # Not a coroutine, so two fits that begin together cannot both install theirs.
        self._scheduler = scheduler
        self._entries: dict[str, _Entry] = {}
        self._n_seen = 0
        routes.install(scheduler, self.fits)
        metrics.SOURCES[scheduler.id] = self.fits
        # Dask's events would do, but the scheduler keeps the last thousand of those.
        scheduler.handlers["kmeans_report"] = self._receive

    async def close(self) -> None:
        metrics.SOURCES.pop(self._scheduler.id, None)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for entry in self._entries.values():
            if entry.client == client and entry.is_running:
                entry.report = {**entry.current(), "state": "lost"}

    def fits(self) -> list[dict[str, Any]]:
        """The running fits and then the others, the newest first."""
        entries = sorted(self._entries.values(), key=lambda e: (e.is_running, e.number))
        return [entry.current() for entry in reversed(entries)]

    def _receive(self, client: str, reports: str) -> None:
        for report in json.loads(reports):
            known = self._entries.pop(report["id"], None)
            self._n_seen += known is None
            number = known.number if known else self._n_seen
            self._entries[report["id"]] = _Entry(number, client, report, time.monotonic())
        if client not in self._scheduler.clients:  # its last words came after its end
            self.remove_client(self._scheduler, client)
        # Of the fits that have ended, the one that was last heard of longest ago goes first.
        while len(self._entries) > MAX_FITS:
            del self._entries[min(self._entries, key=lambda fit: self._entries[fit].is_running)]
