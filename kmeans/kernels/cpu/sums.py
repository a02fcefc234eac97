"""Exact sums on the CPU, in the formats that `kmeans.kernels.exact.integer_sums` describes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.rows import FLOAT32, Rows, address_of, prefetch, read, read_floats
from kmeans.kernels.cpu.simd import LANES, load, splat, store, to_bits
from kmeans.kernels.exact.integer_sums import BIN_SPLIT

_EXTENT_AHEAD = 512  # values


@kernel
def extent(values: Rows) -> tuple[float, float]:
    """The `Extent` of one long row."""
    n_floats = values.d // LANES * LANES if values.code == FLOAT32 else 0
    floats = splat(np.int32(0)), splat(np.float32(np.inf))
    for column in range(0, n_floats, LANES):  # these are taken as they are, which halves the work
        prefetch(values, 0, column + _EXTENT_AHEAD)
        floats = _with_values(floats, read_floats(address_of(values, 0, 0) + 4 * column))
    others = splat(np.int64(0)), splat(np.inf)
    for column in range(n_floats, values.d, LANES):
        others = _with_values(others, read(values, 0, column))

    of_floats: Any = np.int32(simd.lane_maximum(floats[0])).view(np.float32)
    of_others: Any = np.int64(simd.lane_maximum(others[0])).view(np.float64)
    if not (of_floats < np.inf and of_others < np.inf):
        return np.inf, np.inf
    finest = min(simd.lane_minimum(floats[1]), simd.lane_minimum(others[1]))
    return max(of_floats, of_others), finest


@inlined
def _with_values(so_far: Any, values: Any) -> Any:
    """Widen an extent to `values`. Its largest size is kept as bits, where NaN is above all."""
    (largest, finest), sizes = so_far, simd.absolute(values)
    # Clearing the lowest set bit takes away its worth; from a power of two, at least half.
    taken = sizes - simd.from_bits(to_bits(sizes) & (to_bits(sizes) - 1))
    lowest_bits = simd.if_less(taken + taken, sizes, taken, sizes)
    finest = simd.minimum(simd.if_less(0.0, sizes, lowest_bits, np.inf), finest)
    return simd.maximum(to_bits(sizes), largest), finest


class Moves(NamedTuple):
    """Rows that leave one of `n_sums` sums and join another."""

    rows: np.ndarray  # their positions; all three arrays are int32
    sources: np.ndarray  # the sum that each leaves, or -1 for none
    targets: np.ndarray  # the sum that each joins
    n_sums: int


def moves_between(
    old: np.ndarray | None, new: np.ndarray, k: int
) -> tuple[Moves, np.ndarray, np.ndarray]:
    """The moves from `old` labels to `new`; the cluster that each sum stands for, and its gain."""
    old = np.full(len(new), -1, np.int32) if old is None else old
    lists, tallies = aligned_empty((3, len(new)), np.int32), np.zeros((3, k + 1), np.int64)
    n_moved, n_sums = _list_moves(old, new, lists, tallies)
    rows, sources, targets = lists[:, :n_moved]
    return Moves(rows, sources, targets, n_sums), tallies[0, :n_sums], tallies[1, :n_sums]


@kernel
def _list_moves(
    old: np.ndarray, new: np.ndarray, lists: np.ndarray, tallies: np.ndarray
) -> tuple[int, int]:
    """Fill in what `moves_between` returns. Label -1 indexes the `tallies`' extra column."""
    clusters, gains, places, n_moved, n_sums = tallies[0], tallies[1], tallies[2], 0, 0
    for first in range(0, len(new), LANES):
        suspects = (1 << min(len(new) - first, LANES)) - 1
        if first + LANES <= len(new):
            before, after = load(old, first), load(new, first)
            suspects ^= simd.lanes_at_most(before, after) & simd.lanes_at_most(after, before)
        while suspects:
            row, suspects = np.uint64(first + trailing_zeros(suspects)), suspects & suspects - 1
            source, target = old[row], new[row]
            lists[0, n_moved], lists[1, n_moved], lists[2, n_moved] = row, source, target
            if source != target:
                gains[source] -= 1
                gains[target] += 1
                places[source] = places[target] = 1
                n_moved += 1
    for cluster in range(len(places) - 1):
        if places[cluster]:
            clusters[n_sums], gains[n_sums], places[cluster] = cluster, gains[cluster], n_sums
            n_sums += 1
    places[-1] = -1
    for i in range(n_moved):
        simd.keep_loop_rolled()
        lists[1, i], lists[2, i] = places[lists[1, i]], places[lists[2, i]]
    return n_moved, n_sums


@kernel
def move_sums(
    rows: Rows, weights: np.ndarray, moves: Moves, rounders: np.ndarray, sums: np.ndarray
) -> None:
    """Carry out the `moves` on `sums`. Empty `weights` stand for ones."""
    ahead = 1 + 2048 // (64 + rows.d * rows.itemsize)  # rows, so that about 2 KB are on their way
    for i in range(len(moves.rows)):
        row, source, target = moves.rows[i], moves.sources[i], moves.targets[i]
        next_row = moves.rows[min(i + ahead, len(moves.rows) - 1)]
        for column in range(0, rows.d, LANES):
            prefetch(rows, next_row, column)
            values = read(rows, row, column)
            if len(weights):
                products = values * weights[row]
                errors = simd.fma(values, weights[row], products * -1.0)
                _move(errors, source, target, column, rounders, sums)
                values = products
            _move(values, source, target, column, rounders, sums)


@inlined
def _move(
    values: Any, source: int, target: int, column: int, rounders: np.ndarray, sums: np.ndarray
) -> None:
    for limb in range(len(rounders) - 1, -1, -1):
        rounder = splat(rounders[limb])
        rounded = values + rounder
        digits = to_bits(rounded) - to_bits(rounder)
        values = values - (rounded - rounder)
        store(sums, (target, limb, column), load(sums, (target, limb, column)) + digits)
        if source >= 0:
            store(sums, (source, limb, column), load(sums, (source, limb, column)) - digits)


@kernel
def fill_bins(bits: np.ndarray, bins: np.ndarray) -> None:
    """Add float64 values, given as their int64 `bits`, to `bins`."""
    for value in bits:
        exponent = max(value >> 52, 1)
        significand = value - ((exponent - 1) << 52)
        bins[exponent, 0] += significand & ((1 << BIN_SPLIT) - 1)
        bins[exponent, 1] += significand >> BIN_SPLIT
