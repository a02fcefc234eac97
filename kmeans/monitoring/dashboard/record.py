"""What the page shows of one fit, in a size that grows with neither k, workers nor epochs."""

from __future__ import annotations

import heapq
import math
import time
import uuid
from dataclasses import asdict
from typing import Any

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.listener import FitInfo, Listener
from kmeans.monitoring.profile import Profile

MAX_EPOCHS = 200
MAX_SIZES = 128
MAX_WORKERS = 200
MAX_TEXT = 400


class Record(Listener):
    """One fit's figures. It takes notes cheaply, and `report` sums them up far less often."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.job: FitInfo | None = None
        self.state = "running"
        self._began = time.monotonic()
        self._ended: float | None = None
        self._stage = "Starting"
        self._error: str | None = None
        self._result: dict[str, Any] | None = None
        self._saved: int | None = None
        self._steps = 0  # epochs seen, which differs from their index after a resume or a restart
        self._stride = 1
        self._epochs: list[dict[str, Any]] = []
        self._counts = np.zeros(0, np.int64)
        self._profile = Profile()

    def stage(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._stage = f"{text} ({done:,} of {total:,})" if total else text

    def started(self, job: FitInfo) -> None:
        self.job = job

    def epoch(self, epoch: Epoch, counts: np.ndarray, profile: Profile) -> None:
        self._stage = f"Epoch {epoch.index:,} done"
        self._counts, self._profile = counts.copy(), profile
        # The curves keep every `stride`-th epoch, and the newest.
        if self._epochs and self._epochs[-1]["step"] % self._stride:
            self._epochs.pop()
        if len(self._epochs) == MAX_EPOCHS:
            self._epochs, self._stride = self._epochs[::2], 2 * self._stride
        self._epochs.append(
            {
                "step": self._steps,
                "index": int(epoch.index),
                "inertia": _finite(epoch.inertia),
                "n_changed": int(epoch.n_changed),
                "seconds": float(epoch.seconds),
                "phases": {name: float(phase.seconds) for name, phase in profile.phases.items()},
            }
        )
        self._steps += 1

    def saved(self, index: int) -> None:
        self._saved = int(index)

    def finished(self, converged: bool, n_iter: int, inertia: float) -> None:
        self._result = {"n_iter": int(n_iter), "inertia": _finite(inertia)}
        self._end("converged" if converged else "stopped")

    def closed(self, error: BaseException | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._end("interrupted")
        elif error is not None:
            self._error = _clipped(f"{type(error).__name__}: {error}")
            self._end("failed")
        elif self.state == "running":
            self._end("stopped")

    def report(self) -> dict[str, Any]:
        """All that is known, in JSON's types."""
        newest = self._epochs[-1] if self._epochs else {}
        result = self._result or {"n_iter": newest.get("index"), "inertia": newest.get("inertia")}
        timed = self.job and newest.get("seconds")
        return {
            "id": self.id,
            "state": self.state,
            "stage": _clipped(self._stage),
            "error": self._error,
            "seconds": (self._ended or time.monotonic()) - self._began,
            "job": self.job and {name: _plain(value) for name, value in asdict(self.job).items()},
            **result,
            "rows_per_second": self.job.n / timed if self.job and timed else None,
            "saved": self._saved,
            "epochs": list(self._epochs),
            "sizes": _sizes(self._counts),
            "n_empty": int((self._counts == 0).sum()),
            "workers": _busiest(self._profile),
            "n_workers": len(self._profile.workers),
        }

    def _end(self, state: str) -> None:
        self.state, self._ended = state, time.monotonic()


def _sizes(counts: np.ndarray) -> list[int]:
    """The clusters' sizes from the largest to the smallest, at evenly spaced ranks."""
    ranks = np.linspace(0, len(counts) - 1, min(len(counts), MAX_SIZES)).round().astype(int)
    return [int(size) for size in np.sort(counts)[::-1][ranks]]


def _busiest(profile: Profile) -> list[dict[str, Any]]:
    loads = heapq.nlargest(MAX_WORKERS, profile.workers.items(), key=lambda item: item[1].seconds)
    return [
        {"name": _clipped(name), **{field: _plain(value) for field, value in vars(load).items()}}
        for name, load in loads
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return _clipped(value)
    return value.item() if isinstance(value, np.generic) else value


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "…"


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return float(value) if math.isfinite(value) else None
