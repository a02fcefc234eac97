"""Which of a cluster's workers a job may use, and why it may not use the others."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask

from kmeans.engine.schedulers.interface import worker_timeout

logger = logging.getLogger("kmeans")

PAUSE_SECONDS = 5.0  # before an idle paused worker, or a silent one, is struck off
BUSY_SECONDS = 120.0  # likewise for a paused worker that has tasks, ours or another user's
SILENT_SECONDS = 15.0  # without a heartbeat

PAUSED = "has paused for lack of memory"
RETIRING = "is retiring"
SILENT = "does not answer"
GONE = "has gone"
CUT_OFF = "is cut off from other workers"

Described = Mapping[str, Any]  # a worker, as the scheduler's `identity` has it


@dataclass(frozen=True)
class Restrictions:
    """The workers that the caller's `dask.annotate` allows."""

    names: frozenset[str] = frozenset()  # addresses, names or hosts; none for all
    is_loose: bool = False
    resources: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def annotated(cls) -> Restrictions:
        annotations = dask.get_annotations()
        names = annotations.get("workers") or ()
        resources = annotations.get("resources") or {}
        if callable(names) or callable(resources):
            raise TypeError(
                "dask.annotate has a function of the task's key as workers or resources, but a "
                "job must know its workers before it has any tasks. Give the values themselves."
            )
        names = [names] if isinstance(names, str | int) else names
        is_loose = bool(annotations.get("allow_other_workers"))
        return cls(frozenset(map(str, names)), is_loose, resources)

    def __bool__(self) -> bool:
        return bool(self.names or self.resources)

    def allowed(self, workers: Mapping[str, Described]) -> set[str]:
        named = {
            address
            for address, w in workers.items()
            if self.names & {address, address.partition("://")[2], str(w["name"]), w["host"]}
        }
        return {
            address
            for address in (named if named or (self.names and not self.is_loose) else workers)
            if all(workers[address]["resources"].get(r, 0) >= n for r, n in self.resources.items())
        }


class Roster:
    """The workers that can take a task, as of the last `update`.

    One that halts is struck off after a short while, unless there is no other. Nothing is done to
    it, and it is taken on again when it recovers.
    """

    def __init__(self) -> None:
        self.workers: Mapping[str, Described] = {}
        self.threads: dict[str, int] = {}  # of those that can be used
        self.troubles: dict[str, str] = {}  # of all that are unfit, struck off or not
        self.barred: dict[str, str] = {}  # until they leave, with the reason
        self.restrictions = Restrictions.annotated()
        self._halted_since: dict[str, float] = {}
        self._paused_since: dict[str, float] = {}
        self._heard = (-math.inf, 0.0)  # the latest heartbeat, by the scheduler's clock and ours
        self._patience = 1

    @property
    def is_stalled(self) -> bool:
        """Whether no worker can make progress."""
        return self.workers.keys() <= self.troubles.keys()

    def fate(self, worker: str) -> str:
        return f"{worker} {self.troubles.get(worker, GONE)}"

    def is_silent(self, worker: str) -> bool:
        return worker not in self.threads and self.troubles.get(worker) == SILENT

    def can_send(self, worker: str) -> bool:
        """Whether what `worker` holds can be had."""
        return not self.is_silent(worker) and self.barred.get(worker) != CUT_OFF

    def confinement(self) -> list[str]:
        """The workers to confine free tasks to, if Dask would give them to others as well."""
        unwanted = self.workers.keys() - self.threads.keys()
        is_needed = any(self.troubles[w] not in (PAUSED, RETIRING) for w in unwanted)
        return list(self.threads) if is_needed or self.restrictions else []

    def update(self, workers: Mapping[str, Described], now: float) -> None:
        """Take in the scheduler's list of `workers`, at a monotonic time."""
        was_silent = set(filter(self.is_silent, self.workers))
        self.barred = {w: reason for w, reason in self.barred.items() if w in workers}
        paused = (w for w, worker in workers.items() if worker["status"] == "paused")
        self._paused_since = {w: self._paused_since.get(w, now) for w in paused}
        self.workers = workers
        self.troubles = self._troubles(workers, now)
        # If all seem to have halted, it may be the scheduler that has: start their timeout anew.
        earlier = {} if self.is_stalled else self._halted_since
        self._halted_since = {
            w: earlier.get(w, now)
            for w, trouble in self.troubles.items()
            if w in self.threads and trouble in (PAUSED, SILENT)
        }
        self.threads = {
            address: worker["nthreads"]
            for address, worker in workers.items()
            if address not in self.troubles
            or now - self._halted_since.get(address, -math.inf) < PAUSE_SECONDS
        }
        # A worker that wakes was held up by the GIL, as the next would be: wait longer then.
        self._patience *= 2 if was_silent & self.threads.keys() else 1
        for worker in set(filter(self.is_silent, workers)) - was_silent:
            logger.warning(
                "%s, so it is left out. What it alone holds of a persisted input must wait until "
                "it wakes, or until Dask gives it up (distributed.scheduler.worker-ttl).",
                self.fate(worker),
            )

    def _troubles(self, workers: Mapping[str, Described], now: float) -> dict[str, str]:
        latest = max((worker["last_seen"] for worker in workers.values()), default=-math.inf)
        if latest != self._heard[0]:
            self._heard = latest, now
        # The larger the cluster, the rarer its heartbeats.
        silence = self._patience * SILENT_SECONDS * max(1, len(workers) / 1000)
        oldest = latest + (now - self._heard[1]) - silence
        busy_seconds = min(BUSY_SECONDS, worker_timeout())
        allowed, troubles = self.restrictions.allowed(workers), {}
        for address, worker in workers.items():
            counts = worker["metrics"].get("task_counts", {})
            is_busy = counts.get("executing") or counts.get("long-running")
            if address in self.barred:
                troubles[address] = self.barred[address]
            elif address not in allowed:
                troubles[address] = "is ruled out by dask.annotate"
            elif worker["last_seen"] < oldest:
                troubles[address] = SILENT
            elif worker["status"] == "paused":
                may_recover = is_busy and now - self._paused_since[address] < busy_seconds
                if not (may_recover and address in self.threads):  # its tasks may free the memory
                    troubles[address] = PAUSED
            elif worker["status"] != "running":
                troubles[address] = "is starting" if worker["status"] == "init" else RETIRING
        return troubles
