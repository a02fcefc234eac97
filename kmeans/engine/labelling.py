"""Apply fitted centroids to any points: lazily to a Dask array, at once to any other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import first_rows, fresh_name, has_unknown_rows, shared
from kmeans.engine.blocks import Blocks
from kmeans.engine.layout import MAX_BLOCK_BYTES
from kmeans.engine.schedulers import Scheduler
from kmeans.engine.tasks import Visit
from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host, working_dtype
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.preparation import Defect, Locate, Preparation
from kmeans.kernels.scan import check_magnitude


@dataclass(frozen=True)
class Labeller:
    centroids: np.ndarray  # in the prepared space
    preparation: Preparation
    locate: Locate
    scheduler: Scheduler
    device: Device

    def predict(self, points: DeviceArray) -> DeviceArray:
        return self._apply("predict", points, _labels, np.dtype(np.int32), (), -1)

    def transform(self, points: DeviceArray) -> DeviceArray:
        dtype, k = self._distance_dtype(points), len(self.centroids)
        if isinstance(points, da.Array) and not has_unknown_rows(points):
            max_rows = max(1, MAX_BLOCK_BYTES // (k * dtype.itemsize))
            if max(points.chunks[0]) > max_rows:
                points = points.rechunk({0: max_rows})
        return self._apply("transform", points, _distances, dtype, (k,), np.nan)

    def nearest(
        self, points: DeviceArray, dtype: np.dtype | None = None
    ) -> tuple[DeviceArray, DeviceArray]:
        """The labels and the distances to those centroids, from one search."""
        pairs = self._apply("assign", points, _pairs, np.dtype(np.float64), (2,), (-1, np.nan))
        if not isinstance(pairs, da.Array):
            pairs = to_host(pairs)
        dtype = self._distance_dtype(points) if dtype is None else dtype
        return pairs[:, 0].astype(np.int32), pairs[:, 1].astype(dtype)

    def _distance_dtype(self, points: DeviceArray) -> np.dtype:
        return np.result_type(working_dtype(points.dtype), self.centroids.dtype)

    def _apply(
        self,
        step: str,
        points: DeviceArray,
        compute: Callable[[Kernels, Block, _Job], DeviceArray],
        dtype: np.dtype,
        row_shape: tuple[int, ...],
        skipped: float | tuple[float, ...],
    ) -> DeviceArray:
        job = _Job(
            compute, self.centroids, self.preparation, self.device, dtype, row_shape, skipped
        )
        if isinstance(points, da.Array):
            return _lazily(step, job, points, self.locate)
        if len(points) == 0:
            return job.empty(points)
        with Blocks([points], self.scheduler, self.device, len(self.centroids)) as blocks:
            results = blocks.run(step, partial(_visit_in_list, job))
        for result in results:
            if isinstance(result, Defect):
                raise result.error(self.locate)
        return np.concatenate(results)


@dataclass(frozen=True)
class _Job:
    compute: Callable[[Kernels, Block, _Job], DeviceArray]
    centroids: np.ndarray
    preparation: Preparation
    device: Device
    dtype: np.dtype
    row_shape: tuple[int, ...]  # of the result for one row
    skipped: float | tuple[float, ...]  # the result for a row that is left out

    def empty(self, like: DeviceArray) -> DeviceArray:
        plain = like if is_cupy(like) else np.asarray(like)  # a result has no mask
        return np.empty_like(plain, self.dtype, shape=(0, *self.row_shape))

    def reported(self, kernels: Kernels, squares: DeviceArray) -> DeviceArray:
        """The metric's distances, from canonical ones."""
        return squares * 0.5 if self.preparation.metric == "cosine" else kernels.xp.sqrt(squares)


def _lazily(step: str, job: _Job, points: da.Array, locate: Locate) -> da.Array:
    starts = None if has_unknown_rows(points) else first_rows(points.chunks[0])
    return da.map_blocks(
        _run_chunk,
        shared(fresh_name("centroids"), (job, starts, locate)),
        points,
        name=fresh_name(step),
        chunks=(points.chunks[0], *job.row_shape),
        drop_axis=[] if job.row_shape else [1],
        meta=job.empty(meta_from_array(points)),
    )


def _run_chunk(
    request: tuple[_Job, tuple[int, ...] | None, Locate],
    given: DeviceArray,
    *,
    block_id: tuple[int, ...],
) -> DeviceArray:
    (job, starts, locate), index = request, block_id[0]
    if len(given) == 0:
        return job.empty(given)
    visit = Visit(kernels_for(job.device), given, first_row=starts[index] if starts else 0)
    result = _visit(job, visit)
    if isinstance(result, Defect):
        raise result.error(locate if starts else partial(_in_chunk, locate, index))
    return result


def _in_chunk(locate: Locate, index: int, row: int, column: int | None) -> str:
    return locate(row, column).replace(f"row {row}", f"row {row} of chunk {index}", 1)


def _visit_in_list(job: _Job, visit: Visit) -> list[DeviceArray | Defect]:
    return [_visit(job, visit)]


def _visit(job: _Job, visit: Visit) -> DeviceArray | Defect:
    kernels, given, preparation = visit.kernels, visit.given, job.preparation
    if preparation.is_plain:
        rows, kept = visit.rows, None
    else:
        dtype = preparation.dtype(given.dtype)
        if preparation.changes_values:
            dtype = np.result_type(dtype, job.centroids.dtype)
        rows, kept = preparation.rows_and_kept(given, dtype)
        rows, kept = kernels.adopt(rows), None if kept.all() else kept

    magnitude = kernels.extent(rows).largest if len(rows) else 0.0
    is_suspect = magnitude == np.inf or kept is not None or np.ma.is_masked(given)
    if is_suspect and (defect := preparation.first_defect(given)):
        return replace(defect, row=visit.first_row + defect.row)
    check_magnitude("points", magnitude, 1, given.shape[1])

    block = Block(rows, magnitude, raise_if_cancelled=visit.raise_if_cancelled, hint_bytes=0)
    if kept is None:
        result = job.compute(kernels, block, job)
    else:
        result = np.full((len(given), *job.row_shape), job.skipped, job.dtype)
        if len(rows):
            result[kept] = to_host(job.compute(kernels, block, job))
    return np.asarray(result, like=given) if is_cupy(given) else to_host(result)


def _labels(kernels: Kernels, block: Block, job: _Job) -> DeviceArray:
    return kernels.assign(block, job.centroids, None).labels


def _pairs(kernels: Kernels, block: Block, job: _Job) -> DeviceArray:
    labels, pairs = _labels(kernels, block, job), kernels.xp.empty((len(block.rows), 2), job.dtype)
    pairs[:, 0] = labels
    pairs[:, 1] = job.reported(kernels, kernels.distances(block, job.centroids, labels))
    return pairs


def _distances(kernels: Kernels, block: Block, job: _Job) -> DeviceArray:
    result = kernels.xp.empty((len(block.rows), *job.row_shape), job.dtype)
    for start, stop in block.slabs(max(1, 2**21 // len(job.centroids))):  # bounds float64 scratch
        slab = Block(block.rows[start:stop], block.magnitude)
        result[start:stop] = job.reported(kernels, kernels.all_distances(slab, job.centroids))
    return result
