"""What a worker keeps of each block between passes. It saves time, and changes no bit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kmeans.engine.passes.probes import Probe
from kmeans.engine.placement.plan import Plan
from kmeans.engine.schedulers import leases
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.interface import Assignment, Kernels
from kmeans.kernels.passes import Coverage

if TYPE_CHECKING:
    from kmeans.kernels.gpu.divided import Divisors


@dataclass
class Hints:
    """All that is kept of one block."""

    n_rows: int = 0  # as given
    worker: str = ""
    rows: DeviceArray | None = None  # on the device
    is_converted: bool = False  # whether those are a canonical copy, or still as given
    kept: np.ndarray | None = None  # a mask of the given rows, if the conversion leaves some out
    divisors: Divisors | None = None  # by which a GPU converts the rows as it reads them
    weights: DeviceArray | None = None
    labels: Assignment | Coverage | None = None
    probes: dict[int, Probe] = field(default_factory=dict)  # of the rows, and of any weights

    def for_rows(self, n: int, worker: str) -> Hints:
        """What still holds for a block of `n` rows that begins at the same row."""
        if n > self.n_rows or worker != self.worker:
            return Hints(n, worker)
        if n == self.n_rows:
            return self
        head = Hints(n, worker, is_converted=self.is_converted)
        head.kept = None if self.kept is None else self.kept[:n]
        n_kept = n if head.kept is None else int(head.kept.sum())
        if n_kept == 0:
            return head
        if self.rows is not None and not self.is_converted:  # a view would keep the whole copy
            head.rows = self.rows[:n_kept]
        head.weights = None if self.weights is None else self.weights[:n_kept]
        head.labels = self.labels and self.labels.head(n_kept)
        return head


HINTS = leases.Shelf[int, Hints]()  # by a block's first row


@dataclass(frozen=True)
class Caching:
    """Which hints there is room for."""

    held_rows: int  # the first so many stay in memory
    converted_rows: float  # and so do the host's canonical copies of the first so many
    hint_bytes: float  # for each row
    may_copy: bool  # False if the user wants no copies kept, even where a GPU has room

    @classmethod
    def of(cls, plan: Plan) -> Caching:
        is_last_visit = bool(plan.needs.sizes)
        return cls(
            held_rows=sum(plan.sizes[: plan.n_held]),
            converted_rows=0 if is_last_visit else plan.budget.converted_share * sum(plan.sizes),
            hint_bytes=plan.budget.hint_bytes,
            may_copy=plan.needs.persist is not False and not is_last_visit,
        )

    def trim(
        self, hints: Hints, span: range, given: DeviceArray, kernels: Kernels, are_new: bool
    ) -> bool:
        """Drop what may not stay. Return whether rows that `are_new` found no room on their GPU."""
        is_held = span.start < self.held_rows
        # Holding on to Dask's own array would stop the worker from spilling it.
        may_stay = is_held and hints.rows is not given
        if hints.is_converted:
            has_room_on_the_host = span.stop <= self.converted_rows
            may_stay &= has_room_on_the_host if kernels.xp is np else self.may_copy
        lacks_room = may_stay and are_new and not kernels.has_room()

        if lacks_room or not may_stay:
            hints.rows = None
        if lacks_room or not is_held:
            hints.divisors = None
        if lacks_room or not is_held or self.hint_bytes < math.inf:
            hints.weights = None
        if self.hint_bytes == 0:
            hints.labels = None
        if hints.rows is None and hints.weights is None and hints.labels is None:
            hints.kept = None
        return lacks_room


def keep_hints(lease_name: str, owners: Mapping[int, str]) -> None:
    """Free the hints of blocks that have gone elsewhere. `owners` go by first row."""
    if lease := leases.existing(lease_name):
        for first_row, hints in list(lease[HINTS].items()):
            if owners.get(first_row) != hints.worker:
                lease[HINTS].pop(first_row, None)
