"""Sparse rows on a GPU, which screens them against all k centroids.

What is left costs only the stored values, k times less, and the host does it: the near ties, the
sums and the distances.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu import memory
from kmeans.kernels.gpu.compiler import SPARSE
from kmeans.kernels.gpu.launch import (
    WARP_SIZE,
    card,
    current_stream,
    kernel,
    slabs_reading,
    team_size,
)
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.interface import Assignment, Block
from kmeans.kernels.memo import remembered
from kmeans.kernels.sparse import search
from kmeans.kernels.sparse.backend import SparseKernels
from kmeans.kernels.sparse.rows import Csr, SparseRows
from kmeans.kernels.sparse.table import Transposed


@dataclass
class ResidentAssignment(Assignment):
    """Labels on the host, and the block's rows on the device, if they may stay there."""

    rows: Csr | None = None


class GpuSparseKernels(SparseKernels):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"gpu ({card().name})"

    def assign(self, block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
        if isinstance(centroids, SparseRows):  # seeding's many candidates must not become dense
            return super().assign(block, centroids, None)
        _require_a_sound_screen(cupy.cuda.Device().id)
        table, rows = self.table(centroids), getattr(hint, "rows", None)
        with memory.sharing():
            may_stay = rows is not None or (block.hint_bytes == math.inf and memory.has_room())
            rows = rows or _uploaded(block.rows.stored)
            labels = screened(block, rows, centroids, table)
        labels = self.settled(block, centroids, labels)
        return ResidentAssignment(centroids, labels, rows if may_stay else None)


def screened(block: Block, rows: Csr, centroids: DeviceArray, table: Transposed) -> np.ndarray:
    """The labels of the `block`, whose `rows` are on the device, and -1 for each near tie."""
    (k, d), labels = centroids.shape, cupy.empty(len(block.rows), np.int32)

    def transposed() -> tuple[DeviceArray, DeviceArray]:
        lines = cupy.zeros((d, k), np.float64)
        kernel("transpose_centroids", SPARSE, k * WARP_SIZE)(*_uploaded(table.centroids), k, lines)
        return lines, upload(table.norms, np.float64)

    lines = remembered(centroids, ("lines", current_stream()), transposed)
    for start, stop in slabs_reading(block, k * math.ceil(block.rows.filled + 1)):
        slab, team = (rows.starts[start : stop + 1], rows.columns, rows.values), team_size(k)
        kernel("screen_sparse_rows", SPARSE, (stop - start) * team)(
            *slab, stop - start, *lines, k, table.longest, team, labels[start:stop]
        )
    return np.asarray(labels.get())


def _uploaded(rows: Csr) -> Csr:
    return Csr(*(upload(array, array.dtype) for array in rows))


@cache
def _require_a_sound_screen(device: int) -> None:
    """Compare the card with the CPU, once. Two centroids are equal, so some rows must tie."""
    values = np.random.default_rng(0).normal(size=(200, 50))
    values[np.abs(values) < 1] = 0
    block, centroids = Block(SparseRows.of(values), math.inf), values[[*range(40), 0]]
    table = Transposed.of(centroids)
    expected = search.ranked(block, table, 1)[:, 0]
    found = screened(block, _uploaded(block.rows.stored), centroids, table)
    require("the sparse screen", found, np.where(expected == 0, -1, expected))
