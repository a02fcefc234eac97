"""A step of `kmeans.kernels.running` on the CPU, for dense and sparse rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import called, inlined, kernel
from kmeans.kernels.cpu.rows import Rows, prefetch, read
from kmeans.kernels.cpu.simd import LANES, fma, lane_sum, load, padded, splat, store
from kmeans.kernels.running import (
    COST,
    LENGTH,
    NEIGHBOUR,
    ROUNDING,
    SKEW,
    STALE_AXIS,
    STALE_ROWS,
    STALE_SHARE,
    WEIGHT,
    Batch,
    Pace,
    Running,
)
from kmeans.kernels.sparse.rows import Csr, SparseRows

# A sparse centroid drops the values below this share of the least that the step has added.
# Else it would keep a trace of every row that it ever had, and be slow to search.
_FADED = 0.25

_NO_DENSE, _NO_SPARSE = Rows.of(np.zeros((1, 1))), SparseRows.none(np.float64).stored


class _Sampled(NamedTuple):
    """A sample's rows, in one of two forms. The other is empty."""

    dense: Rows
    sparse: Csr


class _Vectors(NamedTuple):
    """Scratch. A cluster's places in the batch are a linked list, which -1 ends."""

    centroid: np.ndarray  # (padded d,), with zeros at the end
    axis: np.ndarray  # likewise
    origin: np.ndarray  # likewise; zero for sparse rows
    firsts: np.ndarray  # (clusters,)
    nexts: np.ndarray  # (b,)
    heights: np.ndarray  # (b,)


def step(rows: Any, running: Running, batch: Batch, pace: Pace, clusters: slice) -> None:
    """Move some of the `clusters`. Other threads may move the others."""
    is_sparse, size = isinstance(rows, SparseRows), len(batch.numbers)
    source = _Sampled(_NO_DENSE, rows.stored) if is_sparse else _Sampled(Rows.of(rows), _NO_SPARSE)
    vectors = aligned_empty((3, padded(rows.shape[1])), np.float64)
    vectors[:2, -LANES:] = vectors[2] = 0
    firsts = np.full(clusters.stop - clusters.start, -1, np.int64)
    centroid, axis, origin = vectors
    lines = _Vectors(centroid, axis, origin, firsts, np.empty(size, np.int64), np.empty(size))
    _step(source, running, batch, pace, clusters.start, lines)


@kernel
def _step(
    source: _Sampled, running: Running, batch: Batch, pace: Pace, first: int, lines: _Vectors
) -> None:
    for place in range(len(batch.numbers) - 1, -1, -1):
        own = batch.labels[place, 0] - first
        if 0 <= own < len(lines.firsts):
            lines.nexts[place], lines.firsts[own] = lines.firsts[own], place
    for own, start in enumerate(lines.firsts):
        figures = running.figures[first + own]
        figures[WEIGHT] *= 1 - pace.rate
        figures[COST] *= 1 - pace.rate
        if start >= 0:
            centroid, axis = running.centroids[first + own], running.axes[first + own]
            _follow(source, centroid, axis, figures, batch, pace, start, lines)


@called
def _follow(
    source: _Sampled,
    centroid: np.ndarray,
    axis: np.ndarray,
    figures: np.ndarray,
    batch: Batch,
    pace: Pace,
    start: int,
    lines: _Vectors,
) -> None:
    """Move one cluster, whose rows begin at `start`."""
    c, u, origin, d = lines.centroid, lines.axis, lines.origin, len(centroid)
    count, added, error, costliest = _tally(figures, batch, start, lines.nexts)
    earlier, length = figures[WEIGHT], figures[LENGTH]
    if len(source.sparse.starts) == 1:
        for column in range(0, len(origin), LANES):
            store(origin, column, read(source.dense, batch.numbers[start], column))
    for j in range(d):
        c[j], u[j] = centroid[j] - origin[j], axis[j]
    has_axis = 0 < length <= STALE_AXIS * error * pace.unit
    if not has_axis:
        for j in range(d):
            u[j] = -c[j]
        _add(source, batch.numbers[costliest], 0.0, 1.0, lines)
        length = np.sqrt(_dot(u, u))

    factor = pace.unit / length if length > 0 else 0.0
    offset = _measure(source, batch, start, factor, lines) / added / pace.unit
    is_lost = earlier == 0 or (count >= STALE_ROWS and offset * offset > STALE_SHARE * error)
    total = added if is_lost else earlier + added
    kept = 0.0 if is_lost else earlier / total
    kept_axis = kept if has_axis else 0.0

    place, drift, skew = start, 0.0, kept_axis * figures[SKEW]
    while place >= 0:
        height = lines.heights[place]
        lines.heights[place] = pull = 0.0 if is_lost else batch.weights[place] / total * height
        drift, skew, place = drift + pull, skew + pull * height * height, lines.nexts[place]
    for j in range(d):
        c[j], u[j] = kept * c[j], kept_axis * u[j] - drift * c[j]
    place, least = start, np.inf
    while place >= 0:
        share, pull = batch.weights[place] / total, lines.heights[place]
        least = min(least, _add(source, batch.numbers[place], share, pull, lines))
        place = lines.nexts[place]

    for j in range(d):
        c[j] += origin[j]
    length = np.sqrt(_dot(u, u))
    noise = ROUNDING * _dot(c, u) / length if length > 0 else 0.0
    figures[LENGTH] = length if length > noise * pace.unit * noise else 0.0
    figures[WEIGHT], figures[SKEW] = earlier + added, skew
    faded = _FADED * least if least < np.inf else 0.0
    for j in range(d):
        centroid[j] = 0.0 if abs(c[j]) < faded else c[j]
        axis[j] = u[j]


@inlined
def _tally(figures: np.ndarray, batch: Batch, start: int, nexts: np.ndarray) -> Any:
    """Note the rows' cost. Return their number, weight and mean error, and the costliest."""
    place, count, added, errors, costliest, highest = start, 0, 0.0, 0.0, start, 0.0
    while place >= 0:
        weight, squares = batch.weights[place], batch.squares[place]
        figures[COST] += weight * (squares[1] - squares[0])
        figures[NEIGHBOUR] = batch.labels[place, 1]
        if weight * squares[0] > highest:
            costliest, highest = place, weight * squares[0]
        count, added, errors = count + 1, added + weight, errors + weight * squares[0]
        place = nexts[place]
    return count, added, errors / added, costliest


@inlined
def _measure(source: _Sampled, batch: Batch, start: int, factor: float, lines: _Vectors) -> Any:
    """Fill in the rows' heights, and return their weighted sum."""
    place, total, middle = start, 0.0, _dot(lines.centroid, lines.axis)
    while place >= 0:
        row, coming = batch.numbers[place], batch.numbers[max(lines.nexts[place], place)]
        lines.heights[place] = height = (_row_dot(source, row, lines, coming) - middle) * factor
        total, place = total + batch.weights[place] * height, lines.nexts[place]
    return total


@inlined
def _dot(one: np.ndarray, other: np.ndarray) -> Any:
    sums = splat(0.0)
    for column in range(0, len(one), LANES):
        sums = fma(load(one, column), load(other, column), sums)
    return lane_sum(sums)


@inlined
def _row_dot(source: _Sampled, row: int, lines: _Vectors, coming: int) -> Any:
    """With the axis. A sparse row is summed in its own order, as only the CPU steps those."""
    sparse, total = source.sparse, 0.0
    if len(sparse.starts) > 1:
        for at in range(sparse.starts[row], sparse.starts[row + 1]):
            total += sparse.values[at] * lines.axis[sparse.columns[at]]
        return total
    sums = splat(0.0)
    for column in range(0, len(lines.axis), LANES):
        prefetch(source.dense, coming, column)
        values = read(source.dense, row, column) - load(lines.origin, column)
        sums = fma(values, load(lines.axis, column), sums)
    return lane_sum(sums)


@inlined
def _add(source: _Sampled, row: int, share: float, pull: float, lines: _Vectors) -> Any:
    """Add multiples of a row to the centroid and axis. Return the former's least sparse term."""
    sparse, c, u, least = source.sparse, lines.centroid, lines.axis, np.inf
    if len(sparse.starts) > 1:
        for at in range(sparse.starts[row], sparse.starts[row + 1]):
            c[sparse.columns[at]] += sparse.values[at] * share
            u[sparse.columns[at]] += sparse.values[at] * pull
            least = min(least, abs(sparse.values[at] * share))
        return least
    for column in range(0, len(c), LANES):
        values = read(source.dense, row, column) - load(lines.origin, column)
        store(c, column, load(c, column) + values * share)
        store(u, column, load(u, column) + values * pull)
    return least
