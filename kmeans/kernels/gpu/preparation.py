"""Prepare and inspect rows on the device, by the kernels of prepare.cu.

The host learns one byte of each row that is inspected, and reads only a row that has a defect.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, finished, is_float, storage_dtype
from kmeans.kernels.gpu.compiler import preparing
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel, team_size
from kmeans.kernels.gpu.transfer import localise, upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.preparation import Defect, Preparation, Slab

HAS_HOLE, HAS_INFINITY, HAS_DIRECTION = 1, 2, 4  # all as in prepare.cu
SLAB_VALUES = 2**24  # bounds the float64 scratch

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ROWS_IN_A_STRAND = 64


@dataclass(frozen=True)
class GpuSlab(Slab):
    """Consecutive rows on the device, where no array has a mask."""

    fill: DeviceArray | None = None

    @cached_property
    def marks(self) -> np.ndarray:
        return _marks(self.values, self.fill)

    @cached_property
    def holes(self) -> DeviceArray | None:
        return cupy.isnan(self.values) if (self.marks & HAS_HOLE).any() else None


class GpuPreparation(Preparation):
    """The same preparation, for CuPy arrays on any GPU. Its results are on the current one."""

    xp = cupy

    def slabs(self, given: DeviceArray) -> Iterator[Slab]:
        size, storage = max(1, SLAB_VALUES // given.shape[1]), storage_dtype(given.dtype)
        _self_test(cupy.cuda.Device().id, storage)
        for start in range(0, len(given), size):
            yield GpuSlab(start, localise(given[start : start + size], storage), fill=self._fill)

    def rows_and_kept(self, given: DeviceArray, dtype: np.dtype) -> tuple[DeviceArray, np.ndarray]:
        rows, kept = super().rows_and_kept(given, dtype)
        return finished(rows), kept

    def convert(self, values: DeviceArray, out: DeviceArray) -> DeviceArray:
        if self.changes_values:
            return _prepare(values, self._fill, self._scale, self.metric == "cosine", out)
        out[:] = values
        return out

    def widened(
        self, values: DeviceArray, holes: DeviceArray | None
    ) -> tuple[DeviceArray, np.ndarray]:
        return _widened(values)

    def kept(self, slab: Slab) -> np.ndarray:
        assert isinstance(slab, GpuSlab)
        if self.missing != "skip":
            return super().kept(slab)
        needed = HAS_DIRECTION if self.metric == "cosine" else 0
        keep: np.ndarray = slab.marks & (HAS_HOLE | needed) == needed
        return keep

    def defect(self, slab: Slab) -> Defect | None:
        assert isinstance(slab, GpuSlab)
        refused = HAS_INFINITY | (HAS_HOLE if self.missing == "error" else 0)
        needed = HAS_DIRECTION if self.metric == "cosine" and self.missing != "skip" else 0
        for row in np.flatnonzero(slab.marks & (refused | needed) != needed)[:1].tolist():
            on_host = Preparation(self.metric, self.missing, self.fill, self.scale)
            return on_host.defect(Slab(slab.start + row, slab.values[row : row + 1].get()))
        return None

    def _filled(self, slab: Slab) -> DeviceArray:
        return slab.values  # the kernel fills them in as it reads them

    @cached_property
    def _fill(self) -> DeviceArray | None:
        return None if self.fill is None else upload(self.fill, _FLOAT64)

    @cached_property
    def _scale(self) -> DeviceArray | None:
        return (
            None if self.scale is None or self.metric == "cosine" else upload(self.scale, _FLOAT64)
        )


def _prepare(
    rows: DeviceArray,
    fill: DeviceArray | None,
    scale: DeviceArray | None,
    is_cosine: bool,
    out: DeviceArray,
) -> DeviceArray:
    launch = kernel(f"prepare_{out.dtype.name}", preparing(rows.dtype), len(rows) * PARTIAL_SUMS)
    launch(rows, *rows.shape, fill, scale, int(is_cosine), out)
    return out


def _marks(rows: DeviceArray, fill: DeviceArray | None) -> np.ndarray:
    marks, team = cupy.empty(len(rows), np.uint8), team_size(rows.shape[1])
    kernel("mark_rows", preparing(rows.dtype), len(rows) * team)(
        team, rows, *rows.shape, fill, marks
    )
    return np.asarray(marks.get())


def _widened(rows: DeviceArray) -> tuple[DeviceArray, np.ndarray]:
    (n, d), n_strands = rows.shape, len(rows) // _ROWS_IN_A_STRAND + 1
    values = _prepare(rows, cupy.zeros(d, _FLOAT64), None, False, cupy.empty((n, d), _FLOAT64))
    sizes = cupy.zeros(d, np.int64)
    kernel("measure_columns", preparing(rows.dtype), n_strands * d)(values, n, d, n_strands, sizes)
    return values, sizes.get().view(_FLOAT64)


@cache  # a failure is not cached, and so is raised on every call
def _self_test(device: int, storage: np.dtype) -> None:
    """The kernels must give NumPy's bits on small whole numbers, whose lengths are exact."""
    rng = np.random.default_rng(0)
    rows, fill = rng.integers(1, 100, (70, 37)).astype(_FLOAT64), np.arange(37.0)
    scale, marks = rng.uniform(1, 2, 37) * 2.0**130, np.full(70, HAS_DIRECTION)  # to subnormals
    rows[1], marks[1] = 0, 0
    if is_float(storage):
        rows[2, 35], marks[2] = np.nan, HAS_DIRECTION | HAS_HOLE
        rows[0, 36], marks[0] = np.inf, HAS_DIRECTION | HAS_INFINITY
    given, on_device = upload(rows, storage), (upload(fill, _FLOAT64), upload(scale, _FLOAT64))
    require("mark_rows", _marks(given, None), marks)

    given, filled = given[2:], np.where(np.isnan(rows), fill, rows)[2:]
    units = filled / np.sqrt(np.square(filled).sum(axis=1, keepdims=True))
    for dtype in (_FLOAT32, _FLOAT64):
        name, out = f"prepare_{dtype.name}", cupy.empty(given.shape, dtype)
        require(name, _prepare(given, *on_device, False, out), (filled / scale).astype(dtype))
        require(name, _prepare(given, on_device[0], None, True, out), units.astype(dtype))
    require("measure_columns", _widened(given)[1], np.nanmax(rows[2:], axis=0))
