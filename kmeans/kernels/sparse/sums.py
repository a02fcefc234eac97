"""Exact sums of sparse rows: the limbs of `exact.integer_sums`, where a row has had a value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.exact.quotients import fma
from kmeans.kernels.sparse.rows import Csr, SparseRows


class Entries(NamedTuple):
    """For each of m sums, some columns in any order, and their limbs."""

    starts: np.ndarray  # (m + 1,) int64
    columns: np.ndarray  # uint32
    limbs: np.ndarray  # (entries, limbs) int64

    @classmethod
    def with_room(cls, m: int, most: int, n_limbs: int) -> Entries:
        limbs = np.empty((most, n_limbs), np.int64)
        return cls(np.zeros(m + 1, np.int64), np.empty(most, np.uint32), limbs)

    def trimmed(self) -> Entries:
        used = self.starts[-1]
        return Entries(self.starts, self.columns[:used], self.limbs[:used])


@dataclass(frozen=True)
class SparseSums:
    """What `(m, limbs, d)` sums are for dense rows."""

    entries: Entries
    d: int

    @classmethod
    def of(
        cls, rows: SparseRows, weights: np.ndarray | None, moves: Moves, grid: Grid
    ) -> SparseSums:
        """Sums that start at zero, after the `moves`."""
        d, moved = rows.shape[1], rows.starts[1:][moves.rows] - rows.starts[moves.rows]
        most = min(int(moved.sum() + moved[moves.sources >= 0].sum()), moves.n_sums * d)
        out = Entries.with_room(moves.n_sums, most, grid.n_limbs)
        lists = np.full(moves.n_sums, -1), np.empty(2 * len(moves.rows), np.int64)
        weights = np.empty(0) if weights is None else weights
        _move(rows.stored, weights, moves, grid.rounders, *lists, np.full(d, -1), out)
        return cls(out.trimmed(), d)

    def merged(
        self, other: SparseSums, places: tuple[np.ndarray, np.ndarray], m: int
    ) -> SparseSums:
        """`m` sums, among which these and the `other`s have their `places`."""
        left, right, origins = self.entries, other.entries, np.full((2, m), -1)
        for own, where in zip(origins, places, strict=True):
            own[where] = np.arange(len(where))
        most = min(len(left.columns) + len(right.columns), m * self.d)
        out = Entries.with_room(m, most, left.limbs.shape[1])
        _merge(left, right, origins, np.full(self.d, -1), out)
        return SparseSums(out.trimmed(), self.d)

    def total(self) -> np.ndarray:
        """The `(1, limbs, d)` sum of them all."""
        total = np.zeros((1, self.entries.limbs.shape[1], self.d), np.int64)
        for limb, counts in zip(total[0], self.entries.limbs.T, strict=True):
            np.add.at(limb, self.entries.columns, counts)
        return total

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (tuple(self.entries), self.d)


def _received(arrays: tuple[np.ndarray, ...], d: int) -> SparseSums:
    """Read-only arrays, or ones out of line, would be another type to compile for."""
    return SparseSums(Entries(*(np.require(array, None, ["W", "A"]) for array in arrays)), d)


@inlined
def _slot(column: int, place: int, slots: np.ndarray, out: Entries) -> Any:
    """The entry for `column` in the last sum so far, which is at `place`. It may be a new one."""
    if slots[column] < out.starts[place]:
        slots[column] = slot = out.starts[place + 1]
        out.starts[place + 1], out.columns[slot] = slot + 1, column
        for limb in range(out.limbs.shape[1]):
            out.limbs[slot, limb] = 0
    return slots[column]


@kernel
def _move(
    rows: Csr,
    weights: np.ndarray,
    moves: Moves,
    rounders: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    slots: np.ndarray,
    out: Entries,
) -> None:
    """Chain each sum's moves, the odd links being rows that leave, and carry them out by sum."""
    for link in range(len(links)):
        place = moves.sources[link >> 1] if link & 1 else moves.targets[link >> 1]
        if place >= 0:
            links[link], heads[place] = heads[place], link
    for place, link in enumerate(heads):
        out.starts[place + 1] = out.starts[place]
        while link >= 0:
            row, sign = moves.rows[link >> 1], 1 - 2 * (link & 1)
            for at in range(rows.starts[row], rows.starts[row + 1]):
                limbs, value = (
                    out.limbs[_slot(rows.columns[at], place, slots, out)],
                    rows.values[at],
                )
                if len(weights):
                    product = value * weights[row]
                    _add_digits(fma(value, weights[row], -product), sign, rounders, limbs)
                    value = product
                _add_digits(value, sign, rounders, limbs)
            link = links[link]


@inlined
def _add_digits(value: float, sign: int, rounders: np.ndarray, limbs: np.ndarray) -> None:
    for limb in range(len(rounders) - 1, -1, -1):
        rounder: Any = np.float64(rounders[limb])
        rounded: Any = np.float64(value + rounder)
        limbs[limb] += sign * (rounded.view(np.int64) - rounder.view(np.int64))
        value -= rounded - rounder


@kernel
def _merge(
    left: Entries, right: Entries, origins: np.ndarray, slots: np.ndarray, out: Entries
) -> None:
    for place in range(origins.shape[1]):
        out.starts[place + 1] = out.starts[place]
        _add_sum(left, origins[0, place], place, slots, out)
        _add_sum(right, origins[1, place], place, slots, out)


@inlined
def _add_sum(part: Entries, origin: int, place: int, slots: np.ndarray, out: Entries) -> None:
    if origin >= 0:
        for at in range(part.starts[origin], part.starts[origin + 1]):
            slot = _slot(part.columns[at], place, slots, out)
            for limb in range(out.limbs.shape[1]):
                out.limbs[slot, limb] += part.limbs[at, limb]
