"""The GPU back end: the entry points of the CUDA kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy, storage_dtype
from kmeans.kernels.exact.integer_sums import Extent, Grid
from kmeans.kernels.gpu import measures, memory, ranking, sums
from kmeans.kernels.gpu.fingerprint import fingerprint
from kmeans.kernels.gpu.launch import card, slabs_reading
from kmeans.kernels.gpu.means import GpuMeans
from kmeans.kernels.gpu.measures import require_sound_measures
from kmeans.kernels.gpu.samples import GpuSamples
from kmeans.kernels.gpu.search import GpuAssignment, assign
from kmeans.kernels.gpu.self_test import require_sound_kernels
from kmeans.kernels.gpu.step_check import require_sound_means
from kmeans.kernels.gpu.targets import Centroids
from kmeans.kernels.gpu.transfer import fetch, localise, upload
from kmeans.kernels.interface import Assignment, Block, Means
from kmeans.kernels.partials import Changes, QueuedChanges


class GpuKernels:
    """The `Kernels` of the calling thread's current device. Threads may share one instance."""

    xp = cupy
    samples = GpuSamples()

    @property
    def name(self) -> str:
        return f"gpu ({card().name})"

    def adopt(self, array: DeviceArray) -> DeviceArray:
        dtype = storage_dtype(array.dtype)
        return localise(array, dtype) if is_cupy(array) else upload(array, dtype)

    def read(self, arrays: Sequence[DeviceArray]) -> list[np.ndarray]:
        return fetch(arrays)

    def has_room(self) -> bool:
        return memory.has_room()

    def extent(self, rows: DeviceArray) -> Extent:
        require_sound_measures(rows.dtype)
        return measures.extent(rows)

    fingerprint = staticmethod(fingerprint)

    def assign(self, block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
        require_sound_kernels(cupy.cuda.Device().id, block.rows.dtype, *centroids.shape)
        return assign(block, centroids, hint)

    nearest = staticmethod(ranking.nearest)

    def distances(self, block: Block, centroids: np.ndarray, labels: DeviceArray) -> DeviceArray:
        require_sound_measures(block.rows.dtype)
        (n, d), exact = block.rows.shape, Centroids.of(centroids).exact
        result = cupy.empty(n, np.float64)
        for span in starmap(slice, slabs_reading(block, d)):
            measures.to_own(block.rows[span], exact, labels[span], result[span])
        return result

    def all_distances(self, block: Block, centroids: np.ndarray) -> DeviceArray:
        require_sound_measures(block.rows.dtype)
        (n, d), k, exact = block.rows.shape, len(centroids), Centroids.of(centroids).exact
        result = cupy.empty((n, k), np.float64)
        for span in starmap(slice, slabs_reading(block, k * d)):
            measures.to_all(block.rows[span], exact, result[span])
        return result

    def means(self, k: int, d: int, grid: Grid, magnitude: float) -> Means:
        require_sound_means(cupy.cuda.Device().id)
        return GpuMeans(k, d, grid, magnitude)

    def changes(
        self,
        block: Block,
        old: DeviceArray | None,
        new: DeviceArray,
        k: int,
        grid: Grid,
        weight_grid: Grid,
    ) -> Changes:
        require_sound_measures(block.rows.dtype)
        return sums.queue_changes(block, old, new, k, grid, weight_grid).fetched()

    def queue_changes(
        self, block: Block, old: DeviceArray | None, new: Assignment, grid: Grid, weight_grid: Grid
    ) -> Changes | QueuedChanges:
        assert isinstance(new, GpuAssignment)
        require_sound_measures(block.rows.dtype)
        changes = sums.queue_changes(block, old, new.labels, len(new.centroids), grid, weight_grid)
        changes = replace(changes, along=(new.tally,))
        # Only on the stream that all threads share can nobody reuse the block's memory too soon.
        return changes.fetched() if cupy.cuda.get_current_stream().ptr else changes

    def total(self, values: DeviceArray) -> int:
        require_sound_measures(values.dtype)
        return sums.total(values)
