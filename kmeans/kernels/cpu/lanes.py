"""Find each row's nearest among a few candidate centroids, by the fine screen.

Rows come in batches, and scores have a vector lane for each row, so no step is taken for a single
one. Rows are transposed before they are scored, unless they are wide and their candidates few: then
their sums are transposed instead.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.distance import settle
from kmeans.kernels.cpu.gathers import (
    BATCH,
    four_columns,
    load_batch,
    splat_batch,
    squared_distances,
)
from kmeans.kernels.cpu.rows import Rows, address_of, fetch, prefetch, read
from kmeans.kernels.cpu.screens import Frame, blur_of, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, add_square, from_bits, padded, store
from kmeans.kernels.numba_internals import trailing_zeros

WINDOW = 2**9  # the most rows that are searched at once

_NARROW_ROW, _WIDE_ROW = 24, 256  # features; in between, the candidates' number decides
_CACHE_LINE = 64  # bytes
_NEAR_THE_END = 16  # bytes that mostly lie in the same cache line as a row's last
_ZERO, _NO_SCORE = np.float32(0), np.int32(0x7F000000)


class Lanes(NamedTuple):
    """What `find_nearest` works on: a block's rows, the centroids, scratch, and its results."""

    rows: Rows
    frame: Frame
    centroids: Rows
    framed: np.ndarray  # (k, padded d) float32
    staged: np.ndarray  # (BATCH, padded d) framed rows, if they cannot be read as they are
    addresses: np.ndarray  # (2 BATCH,) of a batch's rows or their `staged` copies, and the next's
    blurs: np.ndarray  # (BATCH,)
    values: np.ndarray  # (features, BATCH) transposed rows
    scores: np.ndarray  # (k + 3, BATCH)
    tied: np.ndarray  # (k,)
    labels: np.ndarray  # (WINDOW + BATCH,)
    upper: np.ndarray  # the same: a bound on the distance to that centroid
    lower: np.ndarray  # and one on the distance to the other candidates

    @classmethod
    def of(
        cls, rows: np.ndarray, centroids: np.ndarray, frame: Frame, room: tuple[np.ndarray, ...]
    ) -> Lanes:
        """The `room` is from `room_for`, and may serve one search after another."""
        lanes = cls(Rows.of(rows), frame, Rows.of(centroids), *room)
        _frame(lanes.centroids, frame.scale, frame.centre, lanes.framed)
        return lanes


@kernel
def _frame(centroids: Rows, scale: float, centre: np.ndarray, out: np.ndarray) -> None:
    for label in range(len(out)):
        for column in range(0, centroids.d, LANES):
            values = read(centroids, label, column) * scale - simd.load(centre, column)
            store(out, (label, column), simd.to_float32(values))


@lru_cache(64)
def everyone(k: int) -> np.ndarray:
    """All of k centroids, as `candidates`."""
    return np.arange(k + 3, dtype=np.uint32) % np.uint32(k)


def room_for(k: int, d: int) -> tuple[np.ndarray, ...]:
    """The arrays of `Lanes`, from `framed` on."""
    vectors = aligned_empty((k + BATCH, padded(d)))
    lines = aligned_empty((k + 3 + min(padded(d), _WIDE_ROW), BATCH))
    framed, staged, scores, values = vectors[:k], vectors[k:], lines[: k + 3], lines[k + 3 :]
    addresses, blurs = np.empty(2 * BATCH, np.int64), np.empty(BATCH, np.float32)
    tied, labels = np.empty(k, np.uint32), np.empty(WINDOW + BATCH, np.int32)
    upper, lower = np.empty((2, WINDOW + BATCH), np.float32)
    return framed, staged, addresses, blurs, values, scores, tied, labels, upper, lower


@called
def find_nearest(members: np.ndarray, count: int, candidates: np.ndarray, lanes: Lanes) -> None:
    """Label and bound the rows ``members[:count]``, at the same positions in `lanes`.

    `members` goes on with two batches of any rows, and `candidates` with three of any centroids.
    """
    frame, n_candidates = lanes.frame, len(candidates) - 3
    for first in range(0, count, BATCH):
        batch = members[first:]
        score(batch, candidates, lanes)
        lowest = second = splat_batch(_NO_SCORE)
        winner = splat_batch(np.int32(0))
        for place in range(n_candidates):
            scores = simd.to_bits(load_batch(lanes.scores, (place, 0)))
            second = simd.minimum(second, simd.maximum(lowest, scores))
            winner = simd.if_less(scores, lowest, candidates[place], winner)
            lowest = simd.minimum(lowest, scores)
        blurs = load_batch(lanes.blurs, 0)
        upper = simd.sqrt(from_bits(lowest)) * frame.up + blurs
        lower = simd.sqrt(from_bits(second)) * frame.down - blurs
        store(lanes.labels, first, winner)
        store(lanes.upper, first, upper)
        store(lanes.lower, first, lower)
        doubts = simd.lanes_at_most(lower, upper) & (1 << min(count - first, BATCH)) - 1
        if doubts:
            _settle(batch, first, doubts, candidates[:n_candidates], lanes)


@inlined
def score(batch: np.ndarray, candidates: np.ndarray, lanes: Lanes) -> None:
    """Fill in a batch's `scores` and `blurs`. Both arguments go on as in `find_nearest`."""
    d, n_candidates = lanes.rows.d, len(candidates) - 3
    locate(lanes.rows, batch, lanes.frame, lanes)
    if d < min(max(10 * (n_candidates - 4), _NARROW_ROW), _WIDE_ROW):
        _score_transposed(candidates, lanes)
    else:
        _score_in_place(d, candidates, lanes)


@inlined
def locate(rows: Rows, batch: np.ndarray, frame: Frame, lanes: Lanes) -> None:
    """Fill in a batch's `addresses` and `blurs`."""
    for first in (0, BATCH):
        numbers = simd.to_int64(load_batch(batch, first))
        offsets = numbers * np.uint32(rows.d * rows.itemsize)
        store(lanes.addresses, first, offsets + address_of(rows, 0, 0))
    if frame.is_identity and is_direct(rows, simd.lane_maximum(load_batch(batch, 0)), frame):
        store(lanes.blurs, 0, splat_batch(frame.least_blur))
    else:
        _stage(rows, batch, frame, lanes)


@inlined
def _stage(rows: Rows, batch: np.ndarray, frame: Frame, lanes: Lanes) -> None:
    for lane in range(BATCH):
        squares = simd.splat(_ZERO)
        for column in range(0, rows.d, LANES):
            prefetch(rows, batch[lane + BATCH // 2], column)
            values = framed(rows, batch[lane], column, frame, np.False_)
            store(lanes.staged, (lane, column), values)
            squares = add_square(squares, values)
        lanes.addresses[lane] = lanes.staged[lane].ctypes.data
        lanes.blurs[lane] = simd.lane_sum(squares)
    store(lanes.blurs, 0, blur_of(simd.sqrt(load_batch(lanes.blurs, 0)), frame))


@inlined
def _score_in_place(d: int, candidates: np.ndarray, lanes: Lanes) -> None:
    """Score a batch's rows where they lie, four at a time against two candidates."""
    n_turns = len(candidates) // 2 - 1  # the last three are padding
    ahead = min(max(2048 // d, LANES), BATCH)  # rows, so that about 8 KB are on their way
    for first in range(0, BATCH, 4):
        own, coming = lanes.addresses[first:], lanes.addresses[first + ahead :]
        for turn in range(n_turns):
            two = candidates[2 * turn :]
            centroids = lanes.framed[two[0]].ctypes.data, lanes.framed[two[1]].ctypes.data
            # Each turn fetches one or two of the coming rows, so that the memory is never idle.
            soon = coming[np.uint64(turn & 3)], coming[np.uint64(min(turn + n_turns, 3))]
            for i, scores in enumerate(squared_distances(own, centroids, d, soon)):
                store(lanes.scores, (2 * turn + i, first), scores)


@inlined
def _score_transposed(candidates: np.ndarray, lanes: Lanes) -> None:
    """Transpose a batch and score it, four candidates a turn, while fetching the next."""
    d, n_candidates = lanes.rows.d, len(candidates) - 3
    last, offset = d * lanes.rows.itemsize - 1, 0  # bytes into the next batch's rows
    per_turn = _CACHE_LINE * (4 * last // (_CACHE_LINE * n_candidates) + 1)
    # Rows that share their cache lines are read so nearly in order that the processor sees to them.
    if abs(lanes.addresses[2 * BATCH - 1] - lanes.addresses[BATCH]) > BATCH * _CACHE_LINE // 2:
        _fetch_next(last, lanes)
    for column in range(0, d, 4):
        simd.keep_loop_rolled()
        for i, values in enumerate(four_columns(lanes.addresses, column)):
            store(lanes.values, (column + i, 0), values)
    for place in range(0, n_candidates, 4):
        while offset < min(last - _NEAR_THE_END, (place // 4 + 1) * per_turn):
            _fetch_next(offset, lanes)
            offset += _CACHE_LINE
        four = candidates[place:]  # which keep eight sums in flight
        a, b = lanes.framed[four[0]], lanes.framed[four[1]]
        c, e = lanes.framed[four[2]], lanes.framed[four[3]]
        to_a = to_b = to_c = to_e = splat_batch(_ZERO)
        if place + 2 < n_candidates:
            for i in range(np.uint64(d)):
                value = load_batch(lanes.values, (i, 0))
                to_a, to_b = add_square(to_a, value - a[i]), add_square(to_b, value - b[i])
                to_c, to_e = add_square(to_c, value - c[i]), add_square(to_e, value - e[i])
        else:
            for i in range(np.uint64(d)):
                value = load_batch(lanes.values, (i, 0))
                to_a, to_b = add_square(to_a, value - a[i]), add_square(to_b, value - b[i])
        for i, scores in enumerate((to_a, to_b, to_c, to_e)):
            store(lanes.scores, (place + i, 0), scores)


@inlined
def _fetch_next(offset: int, lanes: Lanes) -> None:
    """Start fetching one cache line of each row of the next batch."""
    for lane in range(BATCH, 2 * BATCH):
        fetch(lanes.addresses[lane] + offset)


@called
def _settle(
    batch: np.ndarray, first: int, doubts: int, candidates: np.ndarray, lanes: Lanes
) -> None:
    """Label the rows whose bit is set in `doubts` by canonical distances."""
    while doubts:
        lane, doubts = trailing_zeros(doubts), doubts & doubts - 1
        reach = (np.float64(lanes.upper[first + lane]) + lanes.blurs[lane]) / lanes.frame.down
        count = 0
        for place in range(len(candidates)):
            if lanes.scores[place, lane] <= reach * reach:
                lanes.tied[count] = candidates[place]
                count += 1
        row = np.int64(batch[lane])
        lanes.labels[first + lane] = settle(lanes.rows, row, lanes.centroids, lanes.tied[:count])
        lanes.lower[first + lane] = 0
