"""The search for narrow rows, which cannot afford a bound for each group and do not need one.

Rows that their one lower bound cannot vouch for are sorted by label. A cluster's rows all lie
within some radius of its centroid, so only centroids within twice that radius can take any of
them, and in few dimensions those are a handful. The rows then sit in the vector lanes and meet
those rivals by the fine screen, with no step across lanes.

Likewise a row's lower bound falls only by the largest shift near its centroid: the centroids
beyond that neighbourhood are at least their gap, less the upper bound, away.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import DOWN, UNBOUNDED, UP, Bounds
from kmeans.kernels.cpu.distance import settle
from kmeans.kernels.cpu.panels import aligned_empty
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import FAR_AWAY, Frame, blur_of, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, WIDE, from_bits, load_wide, padded, splat_wide, store

_BATCH_BYTES = 2**14
_SETTLING_COST = 12  # a canonical distance costs as much as screening so many centroids
_BEYOND_ALL = np.float32(2.0**100)  # finite, so that an infinite upper bound can be taken from it
_ZERO, _NO_SCORE = np.float32(0), np.int32(0x7F000000)


class Scratch(NamedTuple):
    centroids: Rows
    motion: np.ndarray  # (k, 3) a centroid's shift, its neighbours' largest, and the others' gap
    framed: np.ndarray  # (d, more than k) the centroids, then far-away ones, a feature to a line
    doubtful: np.ndarray  # (rows sorted at once,) rows
    by_label: np.ndarray  # the same, sorted
    ends: np.ndarray  # (k + 1,) of each label's stretch of `by_label`
    rivals: np.ndarray  # (k + 4,)
    tied: np.ndarray  # the same, for one row in doubt
    values: np.ndarray  # (d, batch) framed rows, a feature to a line
    vector: np.ndarray  # (padded d,) one framed row
    places: np.ndarray  # (batch,) each row's best, as a position among the rivals
    found: np.ndarray  # (3, batch) upper bound; lower bound for the other rivals, and for all

    @classmethod
    def of(cls, centroids: np.ndarray, frame: Frame, n_sorted: int) -> Scratch:
        k, d = centroids.shape
        lines = np.full((d, padded(k + 1, WIDE)), FAR_AWAY, np.float32)
        lines[:, :k] = (np.multiply(centroids, frame.scale, dtype=np.float64) - frame.centre[:d]).T
        batch = padded(min(_BATCH_BYTES // (4 * d) + 1, 200), WIDE)
        return cls(
            centroids=Rows.of(centroids),
            motion=np.empty((k, 3), np.float32),
            framed=lines,
            doubtful=np.empty(n_sorted, np.uint32),
            by_label=np.empty(n_sorted, np.uint32),
            ends=np.empty(k + 1, np.uint32),
            rivals=np.empty(k + 4, np.int32),
            tied=np.empty(k + 4, np.int32),
            values=np.zeros((d, batch), np.float32),
            vector=aligned_empty((padded(d),)),
            places=np.empty(batch, np.int32),
            found=np.empty((3, batch), np.float32),
        )


@kernel
def survey_motion(shifts: np.ndarray, radii: np.ndarray, frame: Frame, scratch: Scratch) -> None:
    """Fill `scratch.motion`. Any `radii` give true bounds, and the clusters' own give good ones."""
    for label in range(len(shifts)):
        n_rivals, horizon = _find_rivals(label, radii[label], frame, scratch)
        drift = _ZERO
        for rival in scratch.rivals[:n_rivals]:
            drift = max(drift, shifts[rival] if rival != label else _ZERO)
        scratch.motion[label, 0], scratch.motion[label, 1] = shifts[label], drift
        scratch.motion[label, 2] = horizon


@kernel
def search(
    rows: Rows,
    start: int,
    stop: int,
    frame: Frame,
    radii: np.ndarray,
    bounds: Bounds,
    scratch: Scratch,
) -> None:
    """Update the labels and bounds of rows `start` to `stop`, and widen `radii` to hold them."""
    for first in range(start, stop, len(scratch.doubtful)):
        _sort_doubtful(first, min(first + len(scratch.doubtful), stop), bounds, scratch)
        _search_sorted(rows, frame, radii, bounds, scratch)


@called
def _search_sorted(
    rows: Rows, frame: Frame, radii: np.ndarray, bounds: Bounds, scratch: Scratch
) -> None:
    first, batch_size = 0, scratch.values.shape[1]
    for label in range(len(radii)):
        members = scratch.by_label[first : scratch.ends[label]]
        first += len(members)
        if len(members) == 0:
            continue
        radius = _ZERO
        for row in members:
            radius = max(radius, bounds.upper[row])
        radii[label] = max(radii[label], radius)
        n_rivals, horizon = _find_rivals(label, radius, frame, scratch)
        for offset in range(0, len(members), batch_size):
            batch = members[offset : offset + batch_size]
            _transpose(rows, batch, frame, scratch)
            _score(len(batch), n_rivals, frame, scratch)
            _decide(rows, batch, n_rivals, horizon, frame, bounds, scratch)


@called
def _sort_doubtful(start: int, stop: int, bounds: Bounds, scratch: Scratch) -> None:
    """Loosen the bounds by the centroids' motion, and sort the rows now in doubt by label."""
    count, ends, motion = np.uint64(0), scratch.ends, scratch.motion
    for label in range(len(ends)):
        ends[label] = 0
    for row in range(np.uint64(start), np.uint64(stop)):
        own = np.uint32(bounds.labels[row])
        bounds.upper[row] = upper = (bounds.upper[row] + motion[own, 0]) * UP
        lower = min(bounds.lower[row, 0] * DOWN - motion[own, 1], motion[own, 2] - upper)
        bounds.lower[row, 0] = lower
        scratch.doubtful[count] = row
        count += np.uint64(lower <= upper)

    for row in scratch.doubtful[:count]:
        ends[np.uint32(bounds.labels[row] + 1)] += 1
    for label in range(len(motion)):
        ends[label + 1] += ends[label]
    for row in scratch.doubtful[:count]:  # moves each label's entry from its start to its end
        own = np.uint32(bounds.labels[row])
        scratch.by_label[ends[own]] = row
        ends[own] += 1


@inlined
def _find_rivals(label: int, radius: float, frame: Frame, scratch: Scratch) -> Any:
    return _find_near(scratch.framed, label, 2 * radius * UP, frame, scratch, scratch.rivals)


@called
def _find_near(
    points: np.ndarray, index: int, reach: float, frame: Frame, scratch: Scratch, out: np.ndarray
) -> Any:
    """List the centroids within `reach` of a column of `points`. Count them; bound the others."""
    lines, norm, count, horizon = scratch.framed, _ZERO, 0, splat_wide(_BEYOND_ALL)
    for feature in range(len(lines)):
        simd.keep_loop_rolled()
        norm += points[feature, index] * points[feature, index]
    blur, k = blur_of(np.sqrt(norm), frame), len(scratch.motion)
    for first in range(0, k, WIDE):
        scores = splat_wide(_ZERO)
        for feature in range(len(lines)):
            scores = _add_square(
                scores, load_wide(lines, (feature, first)) - points[feature, index]
            )
        gaps = simd.sqrt(scores) * frame.down - blur
        horizon = simd.minimum(simd.if_less(reach, gaps, gaps, UNBOUNDED), horizon)
        near = simd.lanes_at_most(gaps, reach) & (1 << min(k - first, WIDE)) - 1
        while near:
            out[count] = first + trailing_zeros(near)
            near, count = near & near - 1, count + 1
    for padding in range(count, count + 3):
        out[padding] = k
    return count, simd.lane_minimum(horizon)


@called
def _transpose(rows: Rows, batch: np.ndarray, frame: Frame, scratch: Scratch) -> None:
    for i in range(len(batch)):
        directly = is_direct(rows, batch[i], frame)
        for column in range(0, rows.d, LANES):
            store(scratch.vector, column, framed(rows, batch[i], column, frame, directly))
        for feature in range(rows.d):
            simd.keep_loop_rolled()
            scratch.values[feature, i] = scratch.vector[feature]


@called
def _score(count: int, n_rivals: int, frame: Frame, scratch: Scratch) -> None:
    lines, values, rivals = scratch.framed, scratch.values, scratch.rivals
    for first in range(0, count, WIDE):
        best = (splat_wide(_NO_SCORE), splat_wide(_NO_SCORE), splat_wide(np.int32(0)))
        for place in range(0, n_rivals, 4):
            a, b = np.uint32(rivals[place]), np.uint32(rivals[place + 1])
            c, e = np.uint32(rivals[place + 2]), np.uint32(rivals[place + 3])
            to_a = to_b = to_c = to_e = splat_wide(_ZERO)
            for feature in range(len(lines)):
                value = load_wide(values, (feature, first))
                to_a = _add_square(to_a, value - lines[feature, a])
                to_b = _add_square(to_b, value - lines[feature, b])
                to_c = _add_square(to_c, value - lines[feature, c])
                to_e = _add_square(to_e, value - lines[feature, e])
            best = _compete(_compete(best, to_a, place), to_b, place + 1)
            best = _compete(_compete(best, to_c, place + 2), to_e, place + 3)

        norms = splat_wide(_ZERO)
        for feature in range(len(lines)):
            norms = _add_square(norms, load_wide(values, (feature, first)))
        blurs, (lowest, second, winner) = blur_of(simd.sqrt(norms), frame), best
        roots = simd.sqrt(from_bits(lowest))
        store(scratch.places, first, winner)
        store(scratch.found, (0, first), roots * frame.up + blurs)
        store(scratch.found, (1, first), simd.sqrt(from_bits(second)) * frame.down - blurs)
        store(scratch.found, (2, first), roots * frame.down - blurs)


@inlined
def _add_square(total: Any, value: Any) -> Any:
    return simd.multiply_add(value, value, total)


@inlined
def _compete(best: Any, scores: Any, place: int) -> Any:
    (lowest, second, winner), bits = best, simd.to_bits(scores)
    second = simd.minimum(second, simd.maximum(lowest, bits))
    return simd.minimum(lowest, bits), second, simd.if_less(bits, lowest, place, winner)


@called
def _decide(
    rows: Rows,
    batch: np.ndarray,
    n_rivals: int,
    horizon: float,
    frame: Frame,
    bounds: Bounds,
    scratch: Scratch,
) -> None:
    for i in range(len(batch)):
        row, upper, lower = batch[i], scratch.found[0, i], scratch.found[1, i]
        label = scratch.rivals[np.uint32(scratch.places[i])]
        if lower <= upper:
            tied = scratch.rivals[:n_rivals]
            if n_rivals * _SETTLING_COST > len(scratch.motion):
                reach = np.float64(upper)
                count, _ = _find_near(scratch.values, i, reach, frame, scratch, scratch.tied)
                tied = scratch.tied[:count]
            label = settle(rows, np.int64(row), scratch.centroids, tied)
            lower = scratch.found[2, i]
        if horizon < _BEYOND_ALL:
            lower = min(lower, horizon - bounds.upper[row])
        bounds.labels[row], bounds.upper[row], bounds.lower[row, 0] = label, upper, lower
