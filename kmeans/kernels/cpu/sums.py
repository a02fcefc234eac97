"""Exact sums on the CPU, in the formats that `kmeans.kernels.exact.integer_sums` describes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.queues import append_chosen
from kmeans.kernels.cpu.rows import (
    FLOAT32,
    Rows,
    address_of,
    known_as_float32,
    prefetch,
    prefetch_item,
    read,
    read_floats,
)
from kmeans.kernels.cpu.simd import LANES, load, splat, store, to_bits
from kmeans.kernels.exact.integer_sums import BIN_SPLIT

_AHEAD = 512  # values that are fetched before their turn


@kernel
def extent(values: Rows) -> tuple[float, float]:
    """The `Extent` of one long row."""
    n_floats = values.d // LANES * LANES if values.code == FLOAT32 else 0
    floats = splat(np.int32(0)), splat(np.float32(np.inf))
    for column in range(0, n_floats, LANES):  # these are taken as they are, which halves the work
        prefetch(values, 0, column + _AHEAD)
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
    lists, tallies = aligned_empty((3, len(new)), np.int32), np.zeros((4, k), np.int64)
    n_moved, n_sums = _list_moves(new[:0] if old is None else old, new, lists, tallies)
    moves = Moves(lists[0, :n_moved], lists[1, :n_moved], lists[2, :n_moved], n_sums)
    return moves, tallies[0, :n_sums], tallies[1, :n_sums]


@kernel
def _list_moves(
    old: np.ndarray, new: np.ndarray, lists: np.ndarray, tallies: np.ndarray
) -> tuple[int, int]:
    """Fill in what `moves_between` returns. Empty `old` labels stand for none."""
    rows, sources, targets = lists[0].view(np.uint32), lists[1], lists[2]
    clusters, gains, losses, places = tallies[0], tallies[1], tallies[2], tallies[3]
    n_moved = _list_changed(old, new, rows) if len(old) else len(new)
    for i in range(n_moved):
        simd.keep_loop_rolled()
        if len(old):
            sources[i], targets[i] = old[rows[i]], new[rows[i]]
            losses[np.uint32(sources[i])] += 1
        else:
            rows[i], sources[i], targets[i] = i, -1, new[i]
        gains[np.uint32(targets[i])] += 1
    n_sums, k = 0, len(places)
    for cluster in range(k):
        if gains[cluster] or losses[cluster]:
            clusters[n_sums], gains[n_sums] = cluster, gains[cluster] - losses[cluster]
            places[cluster], n_sums = n_sums, n_sums + 1
    for i in range(n_moved if n_sums < k else 0):  # else each cluster's place is its number
        simd.keep_loop_rolled()
        sources[i] = places[sources[i]] if len(old) else -1
        targets[i] = places[targets[i]]
    return n_moved, n_sums


@inlined
def _list_changed(old: np.ndarray, new: np.ndarray, rows: np.ndarray) -> int:
    """List the `rows` whose labels differ, and count them."""
    count, whole = 0, len(new) // LANES * LANES
    for first in range(0, whole, LANES):
        prefetch_item(old, first + _AHEAD)
        prefetch_item(new, first + _AHEAD)
        differing = simd.lanes_unequal(load(old, first), load(new, first))
        count = append_chosen(rows, count, differing, first)
    for row in range(whole, len(new)):
        rows[count] = row
        count += old[row] != new[row]
    return count


@kernel
def move_sums(
    rows: Rows, weights: np.ndarray, moves: Moves, rounders: np.ndarray, sums: np.ndarray
) -> None:
    """Carry out the `moves` on `sums`. Empty `weights` stand for ones."""
    if rows.code == FLOAT32 and len(weights) == 0 and len(rounders) == 2:  # the usual case
        _move_rows(known_as_float32(rows), weights[:0], moves, rounders[:2], sums)
    else:
        _move_rows(rows, weights, moves, rounders, sums)


@inlined
def _move_rows(
    rows: Rows, weights: np.ndarray, moves: Moves, rounders: np.ndarray, sums: np.ndarray
) -> None:
    ahead = 1 + 4096 // (64 + rows.d * rows.itemsize)  # rows, so that about 4 KB are on their way
    for i in range(len(moves.rows)):
        row, source, target = np.uint32(moves.rows[i]), moves.sources[i], moves.targets[i]
        next_row = moves.rows[np.uint64(min(i + ahead, len(moves.rows) - 1))]
        prefetch(rows, next_row, sums.shape[2] - 1)  # the last vector may cross a cache line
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
        rounder = splat(rounders[np.uint64(limb)])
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
