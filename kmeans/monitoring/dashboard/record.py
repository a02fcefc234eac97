"""What the page shows of one fit, in a size that grows with neither k, workers nor epochs."""

from __future__ import annotations

import heapq
import math
import re
import time
import uuid
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.dashboard.forecast import Forecast
from kmeans.monitoring.listener import FitInfo, FitResult, Listener
from kmeans.monitoring.profile import Profile

MAX_EPOCHS = 200
MAX_SIZES = 128  # of clusters, from the largest to the smallest, at evenly spaced ranks
MAX_WORKERS = 200
MAX_TEXT = 400

# A URL's user and password, and its query. Other libraries' errors quote them, too.
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?[\w-]+=[^\s'\"]*")


class Record(Listener):
    """One fit's figures. It takes notes cheaply, and `report` sums them up far less often."""

    def __init__(self, source: str | None = None) -> None:
        self.job: FitInfo | None = None
        self._figures: dict[str, Any] = {
            "id": uuid.uuid4().hex[:12],
            "state": "running",
            "stage": "Starting",
            "source": source,
            "started": time.time(),
            "restart": 1,
            "has_model": False,
            **dict.fromkeys(["error", "job", "saved"]),
            **dict.fromkeys(["n_iter", "inertia", "n_changed", "rows_per_second"]),
        }
        self._began = self._advanced = time.monotonic()
        self._forecast = Forecast(0, 1)
        self._ended: float | None = None
        self._steps = 0  # epochs seen, which differs from their index after a resume or a restart
        self._stride = 1
        self._epochs: list[dict[str, Any]] = []
        self._counts = np.zeros(0, np.int64)
        self._profile = Profile()

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._figures["stage"] = f"{text} ({done:,} of {total:,})" if total else text
        self._advanced = time.monotonic()

    def started(self, job: FitInfo) -> None:
        self.job, self._figures["job"] = job, _plain(vars(job))
        self._forecast = Forecast(job.max_iter, job.n_init)

    def restarted(self, number: int) -> None:
        self.stage("Starting")
        self._figures["restart"] = number
        self._forecast.restarted(number, time.monotonic())

    def seeded(self) -> None:
        self.stage("In the first epoch")

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        self.stage(f"Epoch {epoch.index:,} done")
        self._forecast.epoch(epoch, time.monotonic())
        self._figures.update(
            n_iter=epoch.index,
            inertia=epoch.inertia,
            n_changed=epoch.n_changed,
            rows_per_second=self.job.n / epoch.seconds if self.job and epoch.seconds else None,
        )
        self._counts, self._profile = counts.copy(), profile
        # The curves keep every `stride`-th epoch, and the newest.
        if self._epochs and self._epochs[-1]["step"] % self._stride:
            self._epochs.pop()
        if len(self._epochs) == MAX_EPOCHS:
            self._epochs, self._stride = self._epochs[::2], 2 * self._stride
        figures = {key: getattr(epoch, key) for key in ("index", "inertia", "n_changed", "seconds")}
        phases = {name: float(phase.seconds) for name, phase in profile.phases.items()}
        place = {"step": self._steps, "restart": self._figures["restart"]}
        self._epochs.append({**place, **_plain(figures), "phases": phases})
        self._steps += 1

    def saved(self, index: int) -> None:
        self._figures["saved"] = index

    def finished(self, result: FitResult) -> None:
        last, self._counts = result.last_epoch, result.counts.copy()
        self._figures.update(
            has_model=True, n_iter=last.index, n_changed=last.n_changed, inertia=result.inertia
        )
        self._advanced = time.monotonic()
        self._end("converged" if result.converged else "stopped")

    def closed(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._end("interrupted")
        elif error is not None:
            self._figures["error"] = f"{type(error).__name__}: {error}"
            self._end("failed")
        elif self._ended is None:
            self._end("stopped")

    def report(self) -> dict[str, Any]:
        """All that is known, in JSON's types."""
        loads, sizes = self._profile.workers, np.sort(self._counts)[::-1]
        ranks = np.linspace(0, len(sizes) - 1, min(len(sizes), MAX_SIZES)).round().astype(int)
        busiest = heapq.nlargest(MAX_WORKERS, loads, key=lambda name: loads[name].seconds)
        return {
            **_plain(self._figures),
            "seconds": (self._ended or time.monotonic()) - self._began,
            "age": time.monotonic() - self._advanced,
            "seconds_left": self._forecast.seconds,
            "epochs": list(self._epochs),
            "sizes": sizes[ranks].tolist(),
            "n_empty": int((sizes == 0).sum()),
            "workers": [_plain({"name": name, **vars(loads[name])}) for name in busiest],
            "n_workers": len(loads),
        }

    def _end(self, state: str) -> None:
        self._figures["state"], self._ended = state, time.monotonic()


def _plain(value: Any) -> Any:
    """`value` in JSON's types, which have no infinity, with its texts short and free of secrets."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, str):
        value = _CREDENTIALS.sub("", value)
        return value if len(value) <= MAX_TEXT else value[: MAX_TEXT - 1] + "…"
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
