"""The GPU's `SampleKernels`. Each kernel passes a self-test before its first use."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, cast

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy, widened
from kmeans.kernels.gpu import steps
from kmeans.kernels.gpu.compiler import BY_LABEL, MEANS, sampling
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.frame import Middle
from kmeans.kernels.gpu.greedy import TERMS, GpuChoice, require_sound_choices
from kmeans.kernels.gpu.launch import BLOCK_SIZE, PARTIAL_SUMS, current_stream, kernel
from kmeans.kernels.gpu.measures import require_sound_measures, to_all
from kmeans.kernels.gpu.targets import Centroids
from kmeans.kernels.gpu.transfer import converted, upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.memo import remembered
from kmeans.kernels.norms import unit_rounding
from kmeans.kernels.partials import first_occurrences
from kmeans.kernels.running import Batch, Pace, Running
from kmeans.kernels.sample_interface import Choice, GreedyPlan, InParts

SLAB_DISTANCES = 2**24

_FLOAT64 = np.dtype(np.float64)


class GpuSamples:
    def choice(self, rows: DeviceArray, weights: np.ndarray, plan: GreedyPlan) -> Choice:
        require_sound_choices(cupy.cuda.Device().id, rows.dtype)
        return GpuChoice(rows, weights, plan)

    def step(
        self, rows: DeviceArray, running: Running, batch: Batch, pace: Pace, in_parts: InParts
    ) -> None:
        steps.require_sound_steps(cupy.cuda.Device().id, rows.dtype)
        steps.step(rows, running, batch, pace)

    def frozen(self, centroids: DeviceArray, reach: float, middle: np.ndarray) -> np.ndarray:
        # A new frame would be an upload, in each step and each cell.
        shared: Any = remembered(middle, current_stream(), lambda: (Middle.of(middle), {}))
        return cast(np.ndarray, Centroids(centroids, _FLOAT64, reach, None, *shared))

    def distances(
        self, rows: DeviceArray, others: DeviceArray
    ) -> Iterator[tuple[slice, DeviceArray]]:
        require_sound_measures(rows.dtype)
        k, exact, size = len(others), _exact(others), max(1, SLAB_DISTANCES // len(others))
        for start in range(0, len(rows), size):
            n = len(slab := rows[start : start + size])
            yield slice(start, start + n), to_all(slab, exact, cupy.empty((n, k), _FLOAT64))

    def exact(self, centroids: np.ndarray) -> DeviceArray:
        return Centroids.of(centroids).exact

    def placed(self, positions: DeviceArray, old: np.ndarray, reach: float | None) -> np.ndarray:
        _check_placing(cupy.cuda.Device().id)
        return cast(np.ndarray, _placed(positions, Centroids.of(old), reach))

    def sums(self, labels: DeviceArray, values: DeviceArray, k: int) -> np.ndarray:
        _check_labelled(cupy.cuda.Device().id)
        return _sums(labels, values, k)

    def row_sums(
        self, labels: DeviceArray, weights: DeviceArray, matrix: DeviceArray, k: int
    ) -> DeviceArray:
        _check_labelled(cupy.cuda.Device().id)
        return _row_sums(labels, weights, matrix, k)

    def highest(self, labels: DeviceArray, values: DeviceArray, k: int) -> np.ndarray:
        _check_labelled(cupy.cuda.Device().id)
        return _places(labels, values, _highest(labels, values, k))

    def distinct(self, rows: DeviceArray, positions: DeviceArray) -> DeviceArray:
        _check_distinct(cupy.cuda.Device().id, rows.dtype)
        return _distinct(rows, positions)


def _exact(rows: DeviceArray) -> DeviceArray:
    if not is_cupy(rows):
        return upload(rows, _FLOAT64)
    rows = widened(rows)
    return converted(rows, _FLOAT64) if rows.dtype == np.float32 else rows.astype(_FLOAT64)


def _placed(positions: DeviceArray, old: Centroids, reach: float | None) -> Centroids:
    (k, d), exact = old.shape, cupy.empty(old.shape, _FLOAT64)
    limits = (0.0, unit_rounding(old.dtype, d)) if reach is None else (reach, 0.0)
    kernel("place_centroids", MEANS, k * PARTIAL_SUMS)(
        positions, old.exact, k, d, *limits, int(old.dtype == np.float32), exact
    )
    magnitude = float(abs(exact).max()) if reach is None else reach
    return Centroids(exact, old.dtype, magnitude, middle=old.middle)  # any middle is correct


def _sums(labels: DeviceArray, values: DeviceArray, k: int) -> np.ndarray:
    sums = cupy.empty(k, _FLOAT64)
    kernel("sum_by_label", BY_LABEL, k * BLOCK_SIZE - 1)(labels, values, len(labels), k, sums)
    return np.asarray(sums.get())


def _row_sums(
    labels: DeviceArray, weights: DeviceArray, matrix: DeviceArray, k: int
) -> DeviceArray:
    sums = cupy.zeros((k, matrix.shape[1]), _FLOAT64)
    kernel("add_by_label", BY_LABEL, matrix.shape[1])(labels, weights, matrix, *matrix.shape, sums)
    return sums


def _highest(labels: DeviceArray, values: DeviceArray, k: int) -> DeviceArray:
    bits = cupy.zeros(k, np.int64)
    kernel("raise_by_label", BY_LABEL, len(labels))(labels, values, len(labels), bits)
    return bits


def _places(labels: DeviceArray, values: DeviceArray, highest: DeviceArray) -> np.ndarray:
    n, places = len(labels), cupy.zeros(len(highest), np.int64)
    kernel("place_by_label", BY_LABEL, n)(labels, values, n, highest, places)
    return np.asarray(n - places.get())


def _distinct(rows: DeviceArray, positions: DeviceArray) -> DeviceArray:
    m = len(positions)
    table, is_first = cupy.zeros(2 << m.bit_length(), np.uint64), cupy.zeros(m + 1, bool)
    kernel("enter_rows", unit_for(rows, sampling), m)(
        *stored(rows), rows.shape[1], positions, m, table, len(table)
    )
    is_first[table.view(np.int64)] = True
    return positions[cupy.flatnonzero(is_first[:0:-1])]


@cache  # a failure is not cached, and so is raised on every call
def _check_labelled(device: int) -> None:
    rng, n, k = np.random.default_rng(0), TERMS + 45, 3
    labels, values = rng.integers(0, k, n, np.int32), rng.choice(rng.random(50), n)
    given, matrix = (upload(labels, np.int32), upload(values, _FLOAT64)), rng.random((n, 2))
    require("sum_by_label", _sums(*given, k), np.bincount(labels, values))
    columns = [np.bincount(labels, values * column) for column in matrix.T]
    require("add_by_label", _row_sums(*given, upload(matrix, _FLOAT64), k), np.transpose(columns))
    places = [np.where(labels == label, values, -1).argmax() for label in range(k)]
    require("raise_by_label", highest := _highest(*given, k), values[places].view(np.int64))
    require("place_by_label", _places(*given, highest), places)


@cache
def _check_placing(device: int) -> None:
    positions = np.random.default_rng(0).integers(-99, 99, (5, 37)) * 1.0  # lengths are exact
    given, old = upload(positions, _FLOAT64), Centroids.of(np.ones((5, 37), np.float32))
    units = positions / np.sqrt(np.square(positions).sum(axis=1, keepdims=True))
    require("place_centroids", _placed(given, old, 50.0).exact, positions.clip(-50, 50))
    require("place_centroids", _placed(given, old, None).exact, units.astype(np.float32))


@cache
def _check_distinct(device: int, storage: np.dtype) -> None:
    rng = np.random.default_rng(0)
    rows, positions = rng.integers(0, 7, (700, 3)), rng.permutation(700)[:500]
    found = _distinct(upload(rows, storage), upload(positions, np.int64))
    require("enter_rows", found, positions[first_occurrences(rows[positions])])
