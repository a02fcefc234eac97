"""Decide when moving rows will pay: for a newcomer, or to relieve a slow worker.

A move costs a transfer and those rows' hints. So rows leave a slow worker only once the time that
it has wasted exceeds that cost. Each move doubles that threshold.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping

from kmeans.engine.timing import Load

_SLOW = 1.5  # times as long as an evenly shared pass would take
_PASSES = 3  # in a row, so that one pause, or compiling, moves nothing
_LEAST_COST = 0.5  # seconds
_RESPITE = 4  # a newcomer waits so many times as long as the last move took


class Rebalancer:
    """Follows the workers' speeds, and says when and how to share the blocks out anew."""

    def __init__(self) -> None:
        self._speeds: dict[str, float] = {}  # rows a second and thread, once any differ
        self._threads: Mapping[str, int] = {}
        self._placed_at = self._cost = 0.0
        self._wasted: list[float] = []
        self._patience = 1
        self._reason: str | None = None

    def capacities(self, threads: Mapping[str, int]) -> dict[str, float]:
        typical = statistics.median_high(self._speeds.values()) if self._speeds else 1.0
        return {w: count * self._speeds.get(w, typical) for w, count in threads.items()}

    def placed(self, threads: Mapping[str, int], seconds: float) -> None:
        """Take note of a new placement, and the `seconds` that it took."""
        self._threads = threads
        self._cost = seconds
        self._placed_at = time.monotonic()
        self._wasted = []
        self._reason = None

    def passed(self, loads: Mapping[str, Load]) -> None:
        """Take note of one epoch's assignment."""
        if len(self._threads) < 2 or not loads.keys() <= self._threads.keys():
            return
        taken = {w: load.seconds / min(self._threads[w], load.blocks) for w, load in loads.items()}
        speeds = {w: load.rows / max(load.seconds, 1e-9) for w, load in loads.items()}
        capacity = sum(speed * self._threads[worker] for worker, speed in speeds.items())
        even = sum(load.rows for load in loads.values()) / capacity
        slowest = max(taken, key=taken.__getitem__)
        self._wasted = (
            [*self._wasted, taken[slowest] - even] if taken[slowest] > _SLOW * even else []
        )

        cost = self._patience * max(self._cost + 3 * even, _LEAST_COST)
        if (
            len(self._wasted) >= _PASSES
            and statistics.median(self._wasted) * len(self._wasted) > cost
        ):
            self._speeds.update(speeds)
            self._patience *= 2
            self._reason = f"{slowest} is slow"

    def reason_to_move(self, threads: Mapping[str, int]) -> str | None:
        if self._threads.keys() - threads.keys():
            return "a worker has left"
        # Workers often arrive one by one; following each at once could take all the time.
        if threads != self._threads and time.monotonic() > self._placed_at + _RESPITE * self._cost:
            return "a worker has joined"
        return self._reason
