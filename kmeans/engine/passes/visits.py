"""A visit: what a pass sees of one block. Here the rows as they are given become canonical."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from kmeans.engine.passes.hints import Hints
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.devices import Device
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.preparers import Conversion


@dataclass(frozen=True)
class PassOptions:
    """What holds for every visit, until the blocks are next shared out."""

    lease: str  # a sublease
    device: Device
    card: int | None  # the caller's GPU, if its own threads do the work
    conversion: Conversion | None
    probe_stride: int  # every so many rows are hashed, if they could change; else 0


@dataclass
class Visit:
    """One block on one worker's device, for the length of one pass."""

    kernels: Kernels
    given: DeviceArray
    given_weights: DeviceArray | None = None  # (n, 1)
    first_given: int = 0  # the number of `given[0]` among all the given rows
    first_row: int = 0  # that of `rows[0]` among all the canonical ones
    conversion: Conversion | None = None
    hints: Hints = field(default_factory=Hints)
    hint_bytes: float = math.inf
    raise_if_cancelled: Callable[[], None] = lambda: None

    @property
    def is_copied(self) -> bool:
        """Whether the canonical rows are a converted copy."""
        return self.conversion is not None and self.conversion.is_copied(self.kernels, self.given)

    @property
    def rows(self) -> DeviceArray:
        """The canonical rows, on the device. There may be none."""
        hints, is_copied = self.hints, self.is_copied
        if hints.rows is None or hints.is_converted != is_copied:
            rows = self.given
            if self.conversion and is_copied:
                rows, kept = self.conversion.copy(self.kernels, self.given)
                hints.kept = None if kept.all() else kept
            hints.rows = self.kernels.adopt(rows)
            hints.is_converted = is_copied
        if self.conversion is None or is_copied:
            return hints.rows
        hints.divisors = hints.divisors or self.conversion.divisors(hints.rows)
        return hints.divisors.over(hints.rows)

    @property
    def kept(self) -> np.ndarray | None:
        """A mask of the given rows that are among the canonical ones; None if all are."""
        return None if len(self.rows) == len(self.given) else self.hints.kept

    @property
    def weights(self) -> DeviceArray | None:
        """Those of the canonical rows, as they are given."""
        if self.given_weights is None or (kept := self.kept) is None:
            return self.given_weights
        return to_host(self.given_weights)[kept]

    def block(self, magnitude: float, weights: DeviceArray | None = None) -> Block:
        return Block(
            self.rows, magnitude, weights, self.first_row, self.raise_if_cancelled, self.hint_bytes
        )


# A pass, for one block. Its results add up, in any order. None stands for no rows.
Operation: TypeAlias = Callable[[Visit], Any]
