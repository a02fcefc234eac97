"""Exact sums of sparse rows: the limbs of `exact.integer_sums`, where a row has had a value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu.rows import fetch
from kmeans.kernels.cpu.simd import keep_loop_rolled
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.exact.quotients import fma
from kmeans.kernels.sparse.rows import Csr, SparseRows

_AHEAD = 8  # rows, whose values are on their way


class Entries(NamedTuple):
    """For each of m sums, some columns in any order, and their limbs."""

    starts: np.ndarray  # (m + 1,) int64
    columns: np.ndarray  # uint32
    limbs: np.ndarray  # (entries, limbs) int64

    @classmethod
    def with_room(cls, m: int, most: int, n_limbs: int) -> Entries:
        limbs = np.zeros((most, n_limbs), np.int64)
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
        lists = np.zeros(moves.n_sums + 1, np.int64), np.empty(2 * len(moves.rows), np.int64)
        _sort_moves(moves, *lists)
        weights = np.empty(0) if weights is None else weights
        _move(rows.stored, weights, grid.rounders, *lists, np.full(d, -1), out)
        return cls(out.trimmed(), d)

    def __getitem__(self, places: np.ndarray) -> SparseSums:
        """The sums at these `places`."""
        starts, columns, limbs = self.entries
        lengths = np.diff(starts)[places]
        new_starts = np.concatenate([[0], np.cumsum(lengths)])
        picks = np.repeat(starts[places] - new_starts[:-1], lengths) + np.arange(new_starts[-1])
        return SparseSums(Entries(new_starts, columns[picks], limbs[picks]), self.d)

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

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (tuple(self.entries), self.d)


def _received(arrays: tuple[np.ndarray, ...], d: int) -> SparseSums:
    """Read-only arrays, or ones out of line, would be another type to compile for."""
    return SparseSums(Entries(*(np.require(array, None, ["W", "A"]) for array in arrays)), d)


@inlined
def _slot(column: int, first: int, used: int, slots: np.ndarray, out: Entries) -> Any:
    """The entry for `column` in the sum that begins at `first`, and how many are then `used`."""
    is_new = slots[column] < first
    slots[column] = slot = used if is_new else slots[column]
    out.columns[slot] = column
    return np.uint64(slot), used + is_new


@kernel
def _sort_moves(moves: Moves, ends: np.ndarray, order: np.ndarray) -> None:
    """List each sum's rows, with ~row for one that leaves, and find where each list ends."""
    for i in range(len(moves.rows)):
        ends[moves.targets[i]] += 1
        ends[moves.sources[i]] += 1  # no source is -1, which has the last list
    total = 0
    for place, count in enumerate(ends):
        ends[place], total = total, total + count
    for i, row in enumerate(moves.rows):
        for place, entry in (moves.targets[i], np.int64(row)), (moves.sources[i], ~np.int64(row)):
            order[ends[place]] = entry
            ends[place] += 1


@kernel
def _move(
    rows: Csr,
    weights: np.ndarray,
    rounders: np.ndarray,
    ends: np.ndarray,
    order: np.ndarray,
    slots: np.ndarray,
    out: Entries,
) -> None:
    used = 0
    for place in range(len(ends) - 1):
        first = used
        for i in range(ends[place - 1] if place else 0, ends[place]):
            coming = order[min(i + _AHEAD, len(order) - 1)]
            at = rows.starts[max(coming, ~coming)]
            fetch(np.int64(rows.columns.ctypes.data) + 4 * at)
            fetch(np.int64(rows.values.ctypes.data) + 8 * at)
            row, sign = max(order[i], ~order[i]), 1 if order[i] >= 0 else -1
            for at in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                slot, used = _slot(rows.columns[at], first, used, slots, out)
                limbs, value = out.limbs[slot], rows.values[at]
                if len(weights):
                    product = value * weights[row]
                    _add_digits(fma(value, weights[row], -product), sign, rounders, limbs)
                    value = product
                _add_digits(value, sign, rounders, limbs)
        out.starts[place + 1] = used


@inlined
def _add_digits(value: float, sign: int, rounders: np.ndarray, limbs: np.ndarray) -> None:
    for limb in range(len(rounders) - 1, -1, -1):
        keep_loop_rolled()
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
        first, used = out.starts[place], out.starts[place + 1]
        for at in range(np.uint64(part.starts[origin]), np.uint64(part.starts[origin + 1])):
            slot, used = _slot(part.columns[at], first, used, slots, out)
            for limb in range(out.limbs.shape[1]):
                keep_loop_rolled()
                out.limbs[slot, limb] += part.limbs[at, limb]
        out.starts[place + 1] = used
