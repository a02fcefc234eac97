"""What the page shows of one call, in a size that grows with neither its fits nor its workers."""

from __future__ import annotations

import heapq
import math
import time
import uuid
from collections.abc import Collection
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.engine.timing import Timing
from kmeans.monitoring.dashboard.fit_record import Curve, FitRecord
from kmeans.monitoring.dashboard.forecast import Countdown
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.monitoring.profile import Profile
from kmeans.wording import without_credentials

MAX_WORKERS = 200
MAX_STAGES = 20
MAX_TEXT = 400
_LEAST_PARTS = 10  # that must be done before their pace says more than the present fit's


class Record(Listener):
    """One call's figures. It takes notes cheaply, and `report` sums them up far less often."""

    def __init__(self, name: str) -> None:
        self.team: Collection[str] = ()  # the workers that the next pass needs, if that is known
        self._figures: dict[str, Any] = {
            "id": uuid.uuid4().hex[:12],
            "name": name,
            "source": None,
            "started": time.time(),
            "state": "running",
            "error": None,
        }
        self._began = self._advanced = self._stage_began = time.monotonic()
        self._stage = "Starting"
        self._steps = Countdown(0, None, self._began)  # of the stage
        self._stage_seconds: dict[str, float] = {}  # of those that have ended
        self._noun = ""
        self._parts: Countdown | None = None
        self._fit = FitRecord()  # the newest
        self._models = Curve()
        self._profile = Profile()  # of the newest epoch, or step of a stage
        self._recent = Profile()  # since then

    def reading(self, source: str) -> None:
        self._figures["source"] = self._figures["source"] or source

    def part(self, noun: str, done: int, total: int) -> None:
        self._advanced = now = time.monotonic()
        if self._parts is None or (noun, total) != (self._noun, self._parts.total):
            self._noun, self._parts = noun, Countdown(done, total, now)
        self._parts.advance(done, now)

    def stage(
        self, text: str, done: int = 0, total: int | None = None, inertia: float | None = None
    ) -> None:
        self._advanced = now = time.monotonic()
        if (text, total) != (self._stage, self._steps.total) or done < self._steps.done:
            self._stage_seconds = self._time_by_stage(now)
            self._stage, self._stage_began = text, now
            self._steps = Countdown(done, total, now)
        self._steps.advance(done, now)
        if inertia is not None:
            self._fit.estimated(done / (total or 1), inertia)
        if self._recent.workers:
            self._profile = self._recent
        self._recent = Profile()

    def timed(self, timing: Timing) -> None:
        self._advanced = time.monotonic()
        self._recent = self._recent.followed_by(Profile.of(timing))
        if timing.step == "load":  # the rows have been placed anew
            self.team = ()
        elif any(load.rows for load in timing.work.loads.values()):
            self.team = timing.work.loads.keys()

    def started(self, job: FitInfo) -> None:
        self._fit = FitRecord(job)
        self.stage("Starting")

    def restarted(self, number: int) -> None:
        self._fit.restarted(number)
        self.stage("Starting")

    def seeded(self) -> None:
        self._fit.seeded()
        self.stage("Epochs")

    def epoch(self, epoch: Epoch, counts: np.ndarray) -> None:
        self._fit.epoch(epoch, counts, self._recent)
        self.stage("Epochs")

    def saved(self, index: int) -> None:
        self._fit.saved = index

    def finished(self, result: FitResult) -> None:
        self._fit.finished(result)
        self._models.add(k=len(result.counts), inertia=result.inertia)
        self._recent = Profile()  # the workers' figures stay those of the last epoch
        self.stage("Finishing")

    def closed(self, error: BaseException | None) -> None:
        self._advanced, result = time.monotonic(), self._fit.result
        if isinstance(error, KeyboardInterrupt):
            self._figures["state"] = "interrupted"
        elif error is not None:
            self._figures.update(state="failed", error=f"{type(error).__name__}: {error}")
        elif self._figures["name"] == "fit" and result and not self._parts:
            self._figures["state"] = "converged" if result.converged else "stopped"
        else:
            self._figures["state"] = "done"

    def report(self) -> dict[str, Any]:
        """All that is known, in JSON's types."""
        now = time.monotonic()
        end = now if self._figures["state"] == "running" else self._advanced
        steps, parts = self._steps, self._parts
        loads = self._profile.workers or self._recent.workers
        busiest = heapq.nlargest(MAX_WORKERS, loads, key=lambda address: loads[address].seconds)
        seconds_left, left_of = self._time_left(now)
        figures = {
            **self._figures,
            **self._fit.report(),
            "seconds": end - self._began,
            "age": now - self._advanced,
            "seconds_left": seconds_left,
            "left_of": left_of,
            "stage": {"text": self._stage, "done": steps.done, "total": steps.total},
            "stages": self._time_by_stage(end),
            "part": parts and {"noun": self._noun, "done": parts.done, "total": parts.total},
            "models": self._models.points,
            "workers": [{"address": address, **vars(loads[address])} for address in busiest],
            "n_workers": len(loads),
        }
        return {name: plain(value) for name, value in figures.items()}

    def _time_by_stage(self, now: float) -> dict[str, float]:
        seconds = self._stage_seconds
        has_room = self._stage in seconds or len(seconds) < MAX_STAGES
        name = self._stage if has_room else "Others"
        return {**seconds, name: seconds.get(name, 0) + now - self._stage_began}

    def _time_left(self, now: float) -> tuple[float | None, str]:
        """The seconds of the longest stretch that can be foreseen, and which that is."""
        parts = self._parts
        if parts and parts.done >= _LEAST_PARTS and (seconds := parts.seconds(now)):
            return seconds, "parts"
        if self._fit.result is None and (seconds := self._fit.forecast.seconds):
            return seconds, "epochs"
        return self._steps.seconds(now), "stage"


def plain(value: Any) -> Any:
    """`value` in JSON's types, which have no infinity, with its texts short and free of secrets."""
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, str):
        value = without_credentials(value)
        return value if len(value) <= MAX_TEXT else value[: MAX_TEXT - 1] + "…"
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
