"""The estimates of the inertia that a start gives as it is refined. They are only for display."""

from __future__ import annotations

from collections.abc import Callable

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.lloyd import State


class StartErrors:
    """Passes stages on to `on_stage`, and keeps each restart's estimates under its first epoch."""

    def __init__(self, on_stage: Callable[[str, int, int, float | None], None]) -> None:
        self._on_stage = on_stage
        self._present: list[float] = []
        self._ended: dict[Epoch, tuple[float, ...]] = {}

    def stage(self, text: str, done: int, total: int, inertia: float | None = None) -> None:
        if inertia is not None:
            self._present.append(inertia)
        self._on_stage(text, done, total, inertia)

    def reached(self, state: object) -> None:
        if isinstance(state, State) and state.history and self._present:
            self._ended[state.history[-1]] = tuple(self._present)
            self._present = []

    def of(self, state: State) -> tuple[float, ...]:
        """Those of the restart that led to `state`."""
        return self._ended.get(state.history[0], ())
