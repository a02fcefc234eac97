"""Apply fitted centroids to any points: lazily to a Dask array, at once to any other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import (
    bytes_of_a_row,
    first_rows,
    fresh_name,
    has_unknown_rows,
    row_count,
    shared,
)
from kmeans.engine.passes.hints import Hints
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.placement import budget, layout
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.kernels.arrays import DeviceArray, finished, is_cupy, rounded, to_host, working_dtype
from kmeans.kernels.devices import Device, kernels_for, sharing_memory
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.offsets import lifted
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.preparation import Defect, Locate, Preparation
from kmeans.kernels.preparers import Conversion, preparer_for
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
    offsets: np.ndarray | None = None

    def predict(self, points: DeviceArray) -> DeviceArray:
        return self._apply("predict", points, self._query(_labels, np.dtype(np.int32), (), -1))

    def transform(self, points: DeviceArray) -> DeviceArray:
        dtype, k = self.distance_dtype(points), len(self.centroids)
        if isinstance(points, da.Array) and not has_unknown_rows(points):
            max_rows = max(1, layout.STREAMED_BLOCK_BYTES // (k * dtype.itemsize))
            if max(points.chunks[0]) > max_rows:
                points = points.rechunk({0: max_rows})
        return self._apply("transform", points, self._query(_distances, dtype, (k,), np.nan))

    def nearest(
        self, points: DeviceArray, n: int = 1, dtype: np.dtype | None = None
    ) -> tuple[DeviceArray, DeviceArray]:
        """The `(rows, n)` nearest centroids and the distances to them, from one search."""
        pairs = self._apply("assign", points, self._ranking(n))
        return _unpaired(pairs, self.distance_dtype(points) if dtype is None else dtype)

    def nearest_in(self, visit: Visit, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for a block of a pass whose rows have this `conversion`."""
        if isinstance(pairs := _visit(self._ranking(n), visit), Defect):
            raise pairs.error(self.locate)
        return _unpaired(to_host(pairs), self.distance_dtype(visit.given))

    def conversion(self, points: DeviceArray) -> Conversion | None:
        return _conversion(self.preparation, self.centroids, points)

    def distance_dtype(self, points: DeviceArray) -> np.dtype:
        return np.result_type(working_dtype(points.dtype), self.centroids.dtype)

    def _ranking(self, n: int) -> _Query:
        return self._query(_pairs, np.dtype(np.float64), (2 * n,), (-1,) * n + (np.nan,) * n)

    def _query(self, *result: Any) -> _Query:
        choosing = lifted(self.centroids, self.offsets)
        return _Query(self.centroids, choosing, self.preparation, self.device, *result)

    def _apply(self, step: str, points: DeviceArray, query: _Query) -> DeviceArray:
        if isinstance(points, da.Array):
            return _lazily(step, query, points, self.locate)
        if self.scheduler is None:
            return _run_chunk((query, (0,), self.locate), points, block_id=(0,))
        results = query.empty(points, len(points))
        for first_row, result in _in_waves(step, query, points, self.scheduler):
            if isinstance(result, Defect):
                raise result.error(self.locate)
            results[first_row : first_row + len(result)] = _like(results, result)
            finished(results)  # before another stream can reuse the memory of `result`
        return results


@dataclass(frozen=True)
class _Query:
    """One of a labeller's calls, as each block's task gets it."""

    centroids: np.ndarray
    lifted: np.ndarray  # the same, or with offsets those that choose the labels
    preparation: Preparation
    device: Device
    compute: Callable[[BlockPasses, _Query], DeviceArray]
    dtype: np.dtype
    row_shape: tuple[int, ...]  # of the result for one row
    skipped: float | tuple[float, ...]  # the result for a row that is left out

    def empty(self, like: DeviceArray, n: int = 0) -> DeviceArray:
        shape = n, *self.row_shape
        if is_cupy(like):
            return np.empty_like(like, self.dtype, order="C", shape=shape)
        return np.empty(shape, self.dtype)

    def reported(self, kernels: Kernels, squares: DeviceArray) -> DeviceArray:
        """The metric's distances, from canonical ones."""
        return squares * 0.5 if self.preparation.metric == "cosine" else kernels.xp.sqrt(squares)


def _conversion(
    preparation: Preparation, centroids: np.ndarray, given: DeviceArray
) -> Conversion | None:
    """New rows are not inspected first, so they may have holes wherever the model allows them."""
    return Conversion.of(preparation, given.dtype, centroids.dtype, preparation.missing != "error")


def _in_waves(
    step: str, query: _Query, points: DeviceArray, scheduler: Scheduler
) -> Iterator[tuple[int, DeviceArray | Defect]]:
    """Each block's first row and result, in order. The workers have only some rows at a time."""
    start = 0
    while start < len(points):
        threads = scheduler.threads()
        size = bytes_of_a_row(points) + query.empty(points, 1).nbytes
        memory = scheduler.memory() if scheduler.client else None
        each = max(1, budget.wave_bytes(memory, threads) // size)
        rows = points[start : start + each * sum(threads.values())]
        k = min(len(query.centroids), each)  # a large k would ask for fewer, larger blocks
        with PassRunner([rows], scheduler, query.device, k, False, is_one_pass=True) as runner:
            runner.convert(_conversion(query.preparation, query.centroids, rows))
            results = runner.run(step, partial(_visit_in_list, query, start), len(threads))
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
    query, starts, locate = request
    index = block_id[0]
    if row_count(given) == 0:
        return query.empty(given)
    visit = Visit(
        kernels_for(query.device, given),
        given,
        first_given=starts[index] if starts else 0,
        conversion=_conversion(query.preparation, query.centroids, given),
    )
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
    visit.first_given += start
    return [(visit.first_given, _visit(query, visit))]


def _visit(query: _Query, visit: Visit) -> DeviceArray | Defect:
    given = visit.given
    size = max(1, PREPARED_VALUES // given.shape[1])
    if len(given) <= size or not (is_cupy(given) and visit.is_copied):
        return _visit_whole(query, visit)
    results = query.empty(given, len(given))  # a GPU's block is too large to copy at once
    for start in range(0, len(given), size):
        rows, first = given[start : start + size], visit.first_given + start
        result = _visit_whole(query, replace(visit, given=rows, first_given=first, hints=Hints()))
        if isinstance(result, Defect):
            return result
        results[start : start + size] = result
    return results


def _visit_whole(query: _Query, visit: Visit) -> DeviceArray | Defect:
    kernels, given, rows, kept = visit.kernels, visit.given, visit.rows, visit.kept
    magnitude = kernels.extent(rows).largest if len(rows) else 0.0
    if magnitude == np.inf or kept is not None or np.ma.is_masked(given):
        preparer = preparer_for(query.preparation, given, query.device)
        if defect := preparer.first_defect(given):
            remedy = defect.remedy
            if "missing" in remedy:
                remedy += " That is a setting of the fit, which the model then keeps."
            return replace(defect, row=visit.first_given + defect.row, remedy=remedy)
    check_magnitude("points", magnitude, 1, given.shape[1])

    block = Block(rows, magnitude, raise_if_cancelled=visit.raise_if_cancelled, hint_bytes=0)
    passes = BlockPasses(kernels, block, visit.hints.labels)  # after a fit, it has the labels
    visit.hints.labels = None  # a search would use it up
    if kept is None:
        return _like(given, query.compute(passes, query))
    result = kernels.xp.empty((len(given), *query.row_shape), query.dtype)
    result[:] = kernels.xp.asarray(query.skipped, query.dtype)
    if len(rows):
        result[kept] = query.compute(passes, query)
    return _like(given, result)


def _like(given: DeviceArray, result: DeviceArray) -> DeviceArray:
    return np.asarray(result, like=given) if is_cupy(given) else to_host(result)


def _labels(passes: BlockPasses, query: _Query) -> DeviceArray:
    if layout.is_small(passes.block.rows, len(query.centroids)):  # pruning is slow to set up
        return passes.ranks(query.lifted, 1)[0].ravel()
    return passes.labels(query.lifted)


def _pairs(passes: BlockPasses, query: _Query) -> DeviceArray:
    """Each row's n nearest centroids, and beside them the n distances."""
    kernels, block, n = passes.kernels, passes.block, query.row_shape[0] // 2
    if n == 1:
        labels = _labels(passes, query)
        squares = kernels.distances(block, query.centroids, labels)
    else:
        labels, squares = passes.ranks(query.lifted, n)
        if query.lifted is not query.centroids:
            for rank in range(n):
                squares[:, rank] = kernels.distances(block, query.centroids, labels[:, rank].copy())
    pairs = kernels.xp.empty((len(block.rows), 2 * n), query.dtype)
    pairs[:, :n] = labels.reshape(-1, n)
    pairs[:, n:] = query.reported(kernels, squares).reshape(-1, n)
    return pairs


def _unpaired(pairs: DeviceArray, dtype: np.dtype) -> tuple[DeviceArray, DeviceArray]:
    n = pairs.shape[1] // 2
    labels, distances = pairs[:, :n].astype(np.int32), pairs[:, n:]
    if not isinstance(pairs, da.Array):
        return labels, rounded(distances, dtype)
    return labels, distances.map_blocks(rounded, dtype, meta=meta_from_array(pairs, dtype=dtype))


def _distances(passes: BlockPasses, query: _Query) -> DeviceArray:
    kernels, block = passes.kernels, passes.block
    result = kernels.xp.empty((len(block.rows), *query.row_shape), query.dtype)
    for start, stop in block.slabs(max(1, 2**21 // len(query.centroids))):  # bounds float64 scratch
        slab = Block(block.rows[start:stop], block.magnitude)
        distances = query.reported(kernels, kernels.all_distances(slab, query.centroids))
        result[start:stop] = rounded(distances, query.dtype)
    return result
