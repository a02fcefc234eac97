"""The error over a whole fit: while its start was refined, and then after each epoch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from kmeans.charts.axes import thinned
from kmeans.fitted import Fitted


@dataclass(frozen=True)
class Convergence:
    """Inertia against the epochs done. The start's estimates stand before 0."""

    places: list[float]
    errors: list[float]
    is_of_all_rows: bool  # and not of a sample, or of an update's rows

    @classmethod
    def of(cls, model: Fitted) -> Self:
        errors = [epoch.inertia for epoch in model.history]
        # The first epoch changes every label that it sees.
        is_of_all_rows = bool(errors and model.history[0].n_changed == model.counts.sum())
        if is_of_all_rows:
            errors.append(model.inertia)
        done = thinned(len(errors)).tolist()
        start = [model._start_errors[index] for index in thinned(len(model._start_errors), 100)]
        width = max(len(errors) - 1, min(len(start), 4))
        before = np.linspace(-width, 0, len(start), endpoint=False).tolist()
        return cls([*before, *done], [*start, *(errors[index] for index in done)], is_of_all_rows)

    @property
    def is_curve(self) -> bool:
        """Whether there is more to draw than a sentence would say."""
        return len(self.errors) > 2 and not math.isclose(min(self.errors), max(self.errors))
