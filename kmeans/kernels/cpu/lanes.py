"""Find each row's nearest among a few rivals, by the fine screen, a batch of rows at a time.

Scores have a lane for each row, so no step is taken for a single one. Rows are transposed before
they are scored, unless they are wide and their rivals few: then their sums are transposed instead.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kmeans.kernels.compiling import called, inlined
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.distance import settle
from kmeans.kernels.cpu.gathers import BATCH, four_columns, squared_distances
from kmeans.kernels.cpu.memory import aligned_empty
from kmeans.kernels.cpu.rows import Rows, address_of, prefetch
from kmeans.kernels.cpu.screens import Frame, blur_of, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, add_square, from_bits, padded, store

_NARROW_ROW, _WIDE_ROW = 24, 256  # features; in between, the rivals' number decides
_CACHE_LINE = 16  # features
_ZERO, _NO_SCORE = np.float32(0), np.int32(0x7F000000)
_splat, _load = simd.splatter(BATCH), simd.loader(BATCH)


class Lanes(NamedTuple):
    """The centroids, scratch space, and what `find_nearest` found."""

    centroids: Rows
    framed: np.ndarray  # (k, padded d) float32
    staged: np.ndarray  # (BATCH, padded d) framed rows, if they cannot be read as they are
    addresses: np.ndarray  # (2 BATCH,) of a batch's rows or their `staged` copies, and the next's
    blurs: np.ndarray  # (BATCH,)
    values: np.ndarray  # (features, BATCH) transposed rows
    scores: np.ndarray  # (k + 3, BATCH)
    tied: np.ndarray  # (k,)
    labels: np.ndarray  # (rows + BATCH,)
    upper: np.ndarray  # the same: a bound on the distance to that centroid
    lower: np.ndarray  # and one on the distance to the other rivals

    @classmethod
    def of(cls, centroids: np.ndarray, frame: Frame, n_rows: int) -> Lanes:
        (k, d), size = centroids.shape, n_rows + BATCH
        vectors = aligned_empty((k + BATCH, padded(d)))
        lines = aligned_empty((k + 3 + min(padded(d), _WIDE_ROW), BATCH))
        vectors[:k, d:], vectors[:k, :d] = 0, frame.centred(centroids)
        return cls(
            centroids=Rows.of(centroids),
            framed=vectors[:k],
            staged=vectors[k:],
            addresses=np.empty(2 * BATCH, np.int64),
            blurs=np.empty(BATCH, np.float32),
            values=lines[k + 3 :],
            scores=lines[: k + 3],
            tied=np.empty(k, np.uint32),
            labels=np.empty(size, np.int32),
            upper=np.empty(size, np.float32),
            lower=np.empty(size, np.float32),
        )


@called
def find_nearest(
    rows: Rows, members: np.ndarray, count: int, rivals: np.ndarray, frame: Frame, lanes: Lanes
) -> None:
    """For the rows ``members[:count]``. Results go to the same positions in `lanes`.

    `members` goes on with two batches of any rows, and `rivals` with three of any centroids.
    """
    n_rivals = len(rivals) - 3
    transposing_pays = rows.d < min(max(10 * (n_rivals - 4), _NARROW_ROW), _WIDE_ROW)
    for first in range(0, count, BATCH):
        batch = members[first:]
        _locate(rows, batch, frame, lanes)
        if transposing_pays:
            _score_transposed(rows, batch[BATCH:], rivals, n_rivals, lanes)
        else:
            _score_in_place(rows.d, rivals, n_rivals, lanes)

        lowest = second = _splat(_NO_SCORE)
        winner = _splat(np.int32(0))
        for place in range(n_rivals):
            scores = simd.to_bits(_load(lanes.scores, (place, 0)))
            second = simd.minimum(second, simd.maximum(lowest, scores))
            winner = simd.if_less(scores, lowest, rivals[place], winner)
            lowest = simd.minimum(lowest, scores)
        blurs = _load(lanes.blurs, 0)
        upper = simd.sqrt(from_bits(lowest)) * frame.up + blurs
        lower = simd.sqrt(from_bits(second)) * frame.down - blurs
        store(lanes.labels, first, winner)
        store(lanes.upper, first, upper)
        store(lanes.lower, first, lower)
        doubts = simd.lanes_at_most(lower, upper) & (1 << min(count - first, BATCH)) - 1
        if doubts:
            _settle(rows, batch, first, doubts, rivals[:n_rivals], frame, lanes)


@inlined
def _locate(rows: Rows, batch: np.ndarray, frame: Frame, lanes: Lanes) -> None:
    """Fill in a batch's `addresses` and `blurs`."""
    for first in (0, BATCH):
        numbers = simd.to_int64(_load(batch, first))
        offsets = numbers * np.uint32(rows.d * rows.itemsize)
        store(lanes.addresses, first, offsets + address_of(rows, 0, 0))
    if frame.is_identity and is_direct(rows, simd.lane_maximum(_load(batch, 0)), frame):
        store(lanes.blurs, 0, _splat(frame.least_blur))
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
    store(lanes.blurs, 0, blur_of(simd.sqrt(_load(lanes.blurs, 0)), frame))


@inlined
def _score_in_place(d: int, rivals: np.ndarray, n_rivals: int, lanes: Lanes) -> None:
    n_turns = (n_rivals + 1) // 2
    for first in range(0, BATCH, 4):
        own, coming = lanes.addresses[first:], lanes.addresses[first + LANES :]
        for turn in range(n_turns):
            two = rivals[2 * turn :]
            centroids = lanes.framed[two[0]].ctypes.data, lanes.framed[two[1]].ctypes.data
            # Each turn fetches one or two of the coming rows, so that the memory is never idle.
            soon = coming[np.uint64(turn & 3)], coming[np.uint64(min(turn + n_turns, 3))]
            for i, scores in enumerate(squared_distances(own, centroids, d, soon)):
                store(lanes.scores, (2 * turn + i, first), scores)


@inlined
def _score_transposed(
    rows: Rows, coming: np.ndarray, rivals: np.ndarray, n_rivals: int, lanes: Lanes
) -> None:
    """Four rivals at once keep eight sums in flight. Each turn fetches some `coming` rows."""
    d, fetched = rows.d, 0
    per_turn = 4 * BATCH // n_rivals + 1 if d > _CACHE_LINE // 2 else 0
    for column in range(0, d, 4):
        simd.keep_loop_rolled()
        for i, values in enumerate(four_columns(lanes.addresses, column)):
            store(lanes.values, (column + i, 0), values)
    for place in range(0, n_rivals, 4):
        for lane in range(fetched, min(fetched + per_turn, BATCH)):
            for column in range(0, d + _CACHE_LINE - 1, _CACHE_LINE):
                simd.keep_loop_rolled()
                prefetch(rows, coming[lane], column)
        fetched += per_turn
        four = rivals[place:]
        a, b = lanes.framed[four[0]], lanes.framed[four[1]]
        c, e = lanes.framed[four[2]], lanes.framed[four[3]]
        to_a = to_b = to_c = to_e = _splat(_ZERO)
        if place + 2 < n_rivals:
            for i in range(np.uint64(d)):
                value = _load(lanes.values, (i, 0))
                to_a, to_b = add_square(to_a, value - a[i]), add_square(to_b, value - b[i])
                to_c, to_e = add_square(to_c, value - c[i]), add_square(to_e, value - e[i])
        else:
            for i in range(np.uint64(d)):
                value = _load(lanes.values, (i, 0))
                to_a, to_b = add_square(to_a, value - a[i]), add_square(to_b, value - b[i])
        for i, scores in enumerate((to_a, to_b, to_c, to_e)):
            store(lanes.scores, (place + i, 0), scores)


@called
def _settle(
    rows: Rows,
    batch: np.ndarray,
    first: int,
    doubts: int,
    rivals: np.ndarray,
    frame: Frame,
    lanes: Lanes,
) -> None:
    while doubts:
        lane, doubts = trailing_zeros(doubts), doubts & doubts - 1
        reach = (np.float64(lanes.upper[first + lane]) + lanes.blurs[lane]) / frame.down
        count = 0
        for place in range(len(rivals)):
            if lanes.scores[place, lane] <= reach * reach:
                lanes.tied[count] = rivals[place]
                count += 1
        row = np.int64(batch[lane])
        lanes.labels[first + lane] = settle(rows, row, lanes.centroids, lanes.tied[:count])
        lanes.lower[first + lane] = 0
