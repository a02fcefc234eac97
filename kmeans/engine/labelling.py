"""Apply fitted centroids to any points: lazily to a Dask array, at once to any other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine import layout
from kmeans.engine.arrays import (
    bytes_of_a_row,
    first_rows,
    fresh_name,
    has_unknown_rows,
    row_count,
    shared,
)
from kmeans.engine.interface import Scheduler
from kmeans.engine.placement import Placement
from kmeans.engine.shares import Visit
from kmeans.kernels.arrays import DeviceArray, is_cupy, rounded, to_host, working_dtype
from kmeans.kernels.devices import Device, kernels_for, sharing_memory
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.preparation import Defect, Locate, Preparation
from kmeans.kernels.preparers import Pending, preparer_for
from kmeans.kernels.scan import check_magnitude

PREPARED_VALUES = 2**26  # of a GPU's rows, at a time


@dataclass(frozen=True)
class Labeller:
    """Fitted centroids, and how to bring new rows into their space and search them."""

    centroids: np.ndarray  # in the prepared space
    preparation: Preparation
    locate: Locate
    scheduler: Scheduler | None  # None within a task or for a few rows: this thread does the work
    device: Device

    def predict(self, points: DeviceArray) -> DeviceArray:
        return self._apply("predict", points, _labels, np.dtype(np.int32), (), -1)

    def transform(self, points: DeviceArray) -> DeviceArray:
        dtype, k = self._distance_dtype(points), len(self.centroids)
        if isinstance(points, da.Array) and not has_unknown_rows(points):
            max_rows = max(1, layout.STREAMED_BLOCK_BYTES // (k * dtype.itemsize))
            if max(points.chunks[0]) > max_rows:
                points = points.rechunk({0: max_rows})
        return self._apply("transform", points, _distances, dtype, (k,), np.nan)

    def nearest(
        self, points: DeviceArray, n: int = 1, dtype: np.dtype | None = None
    ) -> tuple[DeviceArray, DeviceArray]:
        """The `(rows, n)` nearest centroids and the distances to them, from one search."""
        skipped = (-1,) * n + (np.nan,) * n
        pairs = self._apply("assign", points, _pairs, np.dtype(np.float64), (2 * n,), skipped)
        dtype = self._distance_dtype(points) if dtype is None else dtype
        labels, distances = pairs[:, :n].astype(np.int32), pairs[:, n:]
        if isinstance(pairs, da.Array):
            return labels, distances.map_blocks(
                rounded, dtype, meta=meta_from_array(pairs, dtype=dtype)
            )
        return labels, rounded(distances, dtype)

    def _distance_dtype(self, points: DeviceArray) -> np.dtype:
        return np.result_type(working_dtype(points.dtype), self.centroids.dtype)

    def _apply(
        self,
        step: str,
        points: DeviceArray,
        compute: Callable[[Kernels, Block, _Query], DeviceArray],
        dtype: np.dtype,
        row_shape: tuple[int, ...],
        skipped: float | tuple[float, ...],
    ) -> DeviceArray:
        query = _Query(
            compute, self.centroids, self.preparation, self.device, dtype, row_shape, skipped
        )
        if isinstance(points, da.Array):
            return _lazily(step, query, points, self.locate)
        if self.scheduler is None:
            return _run_chunk((query, (0,), self.locate), points, block_id=(0,))
        results = query.empty(points, len(points))
        for first_row, result in _in_waves(step, query, points, self.scheduler):
            if isinstance(result, Defect):
                raise result.error(self.locate)
            results[first_row : first_row + len(result)] = _like(results, result)
        return results


@dataclass(frozen=True)
class _Query:
    """One of a labeller's calls, as each block's task gets it."""

    compute: Callable[[Kernels, Block, _Query], DeviceArray]
    centroids: np.ndarray
    preparation: Preparation
    device: Device
    dtype: np.dtype
    row_shape: tuple[int, ...]  # of the result for one row
    skipped: float | tuple[float, ...]  # the result for a row that is left out

    def empty(self, like: DeviceArray, n: int = 0) -> DeviceArray:
        shape = n, *self.row_shape
        if is_cupy(like):
            return np.empty_like(like, self.dtype, order="C", shape=shape)
        return np.empty(shape, self.dtype)

    def canonical_dtype(self, given: DeviceArray) -> np.dtype:
        dtype, is_changed = self.preparation.dtype(given.dtype), self.preparation.changes_values
        return np.result_type(dtype, self.centroids.dtype) if is_changed else dtype

    def pending(self, kernels: Kernels, given: DeviceArray) -> Pending | None:
        """The preparation, if these `kernels` can apply it with no copy."""
        if self.preparation.missing != "error" or not self.preparation.changes_space:
            return None
        pending = Pending(self.preparation, self.canonical_dtype(given))
        return None if pending.is_copied(kernels, given) else pending

    def reported(self, kernels: Kernels, squares: DeviceArray) -> DeviceArray:
        """The metric's distances, from canonical ones."""
        return squares * 0.5 if self.preparation.metric == "cosine" else kernels.xp.sqrt(squares)


def _in_waves(
    step: str, query: _Query, points: DeviceArray, scheduler: Scheduler
) -> Iterator[tuple[int, DeviceArray | Defect]]:
    """Each block's first row and result, in order. The workers have only some rows at a time."""
    start = 0
    while start < len(points):
        threads, size = scheduler.threads(), bytes_of_a_row(points) + query.empty(points, 1).nbytes
        memory = scheduler.memory() if scheduler.client else None
        each = max(1, layout.wave_bytes(memory, threads) // size)
        rows = points[start : start + each * sum(threads.values())]
        k = min(len(query.centroids), each)  # a large k would ask for fewer, larger blocks
        with Placement([rows], scheduler, query.device, k, is_one_pass=True) as placement:
            results = placement.run(step, partial(_visit_in_list, query, start), len(threads))
        yield from sorted(results, key=itemgetter(0))
        start += len(rows)


def _lazily(step: str, query: _Query, points: da.Array, locate: Locate) -> da.Array:
    starts = None if has_unknown_rows(points) else first_rows(points.chunks[0])
    return da.map_blocks(
        _run_chunk,
        shared(fresh_name("centroids"), (query, starts, locate)),
        points,
        name=fresh_name(step),
        chunks=(points.chunks[0], *query.row_shape),
        drop_axis=[] if query.row_shape else [1],
        meta=query.empty(meta_from_array(points)),
    )


def _run_chunk(
    request: tuple[_Query, tuple[int, ...] | None, Locate],
    given: DeviceArray,
    *,
    block_id: tuple[int, ...],
) -> DeviceArray:
    (query, starts, locate), index = request, block_id[0]
    if row_count(given) == 0:
        return query.empty(given)
    visit = Visit(kernels_for(query.device, given), given, first_row=starts[index] if starts else 0)
    with sharing_memory(visit.kernels):
        result = _visit(query, visit)
    if isinstance(result, Defect):
        raise result.error(locate if starts else partial(_in_chunk, locate, index))
    return result


def _in_chunk(locate: Locate, index: int, row: int, column: int | None) -> str:
    return locate(row, column).replace(f"row {row}", f"row {row} of chunk {index}", 1)


def _visit_in_list(
    query: _Query, start: int, visit: Visit
) -> list[tuple[int, DeviceArray | Defect]]:
    visit.first_row += start
    return [(visit.first_row, _visit(query, visit))]


def _visit(query: _Query, visit: Visit) -> DeviceArray | Defect:
    given = visit.given
    size = max(1, PREPARED_VALUES // given.shape[1])
    if pending := query.pending(visit.kernels, given):
        return _visit_whole(query, replace(visit, pending=pending))
    if query.preparation.is_plain or not is_cupy(given) or len(given) <= size:
        return _visit_whole(query, visit)
    results = query.empty(given, len(given))  # a GPU's block is too large to prepare at once
    for start in range(0, len(given), size):
        part = replace(visit, given=given[start : start + size], first_row=visit.first_row + start)
        if isinstance(result := _visit_whole(query, part), Defect):
            return result
        results[start : start + size] = result
    return results


def _visit_whole(query: _Query, visit: Visit) -> DeviceArray | Defect:
    kernels, given = visit.kernels, visit.given
    preparation = preparer_for(query.preparation, given, query.device)
    if preparation.is_plain or visit.pending:
        rows, kept = visit.rows, None
    else:
        rows, kept = preparation.rows_and_kept(given, query.canonical_dtype(given))
        rows, kept = kernels.adopt(rows), None if kept.all() else kept

    magnitude = kernels.extent(rows).largest if len(rows) else 0.0
    is_suspect = magnitude == np.inf or kept is not None or np.ma.is_masked(given)
    if is_suspect and (defect := preparation.first_defect(given)):
        return replace(defect, row=visit.first_row + defect.row)
    check_magnitude("points", magnitude, 1, given.shape[1])

    block = Block(rows, magnitude, raise_if_cancelled=visit.raise_if_cancelled, hint_bytes=0)
    if kept is None:
        result = query.compute(kernels, block, query)
    else:
        result = kernels.xp.empty((len(given), *query.row_shape), query.dtype)
        result[:] = kernels.xp.asarray(query.skipped, query.dtype)
        if len(rows):
            result[kept] = query.compute(kernels, block, query)
    return _like(given, result)


def _like(given: DeviceArray, result: DeviceArray) -> DeviceArray:
    return np.asarray(result, like=given) if is_cupy(given) else to_host(result)


def _labels(kernels: Kernels, block: Block, query: _Query) -> DeviceArray:
    if layout.is_small(block.rows, len(query.centroids)):  # pruning would take long to set up
        return kernels.nearest(block, query.centroids, 1)[0].ravel()
    return kernels.assign(block, query.centroids, None).labels


def _pairs(kernels: Kernels, block: Block, query: _Query) -> DeviceArray:
    n = query.row_shape[0] // 2
    if n == 1:
        labels = _labels(kernels, block, query)
        squares = kernels.distances(block, query.centroids, labels)
    else:
        labels, squares = kernels.nearest(block, query.centroids, n)
    pairs = kernels.xp.empty((len(block.rows), 2 * n), query.dtype)
    pairs[:, :n] = labels.reshape(-1, n)
    pairs[:, n:] = query.reported(kernels, squares).reshape(-1, n)
    return pairs


def _distances(kernels: Kernels, block: Block, query: _Query) -> DeviceArray:
    result = kernels.xp.empty((len(block.rows), *query.row_shape), query.dtype)
    for start, stop in block.slabs(max(1, 2**21 // len(query.centroids))):  # bounds float64 scratch
        slab = Block(block.rows[start:stop], block.magnitude)
        distances = query.reported(kernels, kernels.all_distances(slab, query.centroids))
        result[start:stop] = rounded(distances, query.dtype)
    return result
