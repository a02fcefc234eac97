"""Check the kernels that divide rows as they read them, against those that read a prepared copy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple
from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, to_host, working_dtype
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.gpu import measures, sums
from kmeans.kernels.gpu.divided import Divisors
from kmeans.kernels.gpu.fingerprint import fingerprint
from kmeans.kernels.gpu.samples import GpuSamples
from kmeans.kernels.gpu.search import search
from kmeans.kernels.gpu.targets import Centroids
from kmeans.kernels.gpu.tensor_screen import SPLIT, packed
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.interface import Block
from kmeans.kernels.preparation import Preparation

N_ROWS, WIDTHS = 20, (3, 6, 15, 37, 40)  # each width of short rows, and both alignments of long


def require_sound_division(storage: np.dtype, by_row: bool) -> None:
    """Raise RuntimeError unless the kernels for such rows pass on this card."""
    _check(cupy.cuda.Device().id, storage, by_row)


@cache  # a failure is not cached, and so is raised on every call
def _check(device: int, storage: np.dtype, by_row: bool) -> None:
    rng = np.random.default_rng(0)
    for d in WIDTHS:
        rows = rng.integers(1, 100, (N_ROWS, d)).astype(storage)
        rows[7], scale = rows[3], None if by_row else rng.uniform(100, 200, d)
        if scale is not None:
            scale[1] *= 2.0**110  # beyond the limits of rows.cuh
        preparation = Preparation("cosine" if by_row else "euclidean", scale=scale)
        canonical, given = preparation.rows(rows, working_dtype(storage)), upload(rows, storage)
        divided = Divisors.of(given, scale).over(given)
        require("copy_rows, or its divisors,", divided[cupy.arange(N_ROWS)], canonical)
        results = (
            _results(each, canonical[:9]) for each in (divided, upload(canonical, divided.dtype))
        )
        for (name, result), (_, expected) in zip(*results, strict=True):
            require(f"{name} for divided rows", result, to_host(expected))


def _results(rows: DeviceArray, centroids: np.ndarray) -> Iterator[tuple[str, DeviceArray]]:
    """What each kernel makes of the `rows`. Two of the `centroids` are equal, and need settling."""
    block, (k, d) = Block(rows, 1.0), centroids.shape
    targets = Centroids.of(centroids).for_block(block)
    for name, screens in ("search_all", []), ("the fma screen, or settle,", [targets.fma]):
        bounds = search(block, targets, screens)[0]
        yield from ((name, array) for array in bounds)
    if d < WIDTHS[-2]:
        return
    labels, exact = bounds.labels, targets.exact
    yield from (("pack_rows", array) for array in packed(rows, targets.frame, SPLIT))
    yield "measure_extent", astuple(measures.extent(rows))
    yield "label_distances", measures.to_own(rows, exact, labels, cupy.empty(N_ROWS, np.float64))
    yield "all_distances", measures.to_all(rows, exact, cupy.empty((N_ROWS, k), np.float64))
    yield "move_sums", sums.moved(block, None, labels, k, Grid(-80, 40, 2))
    yield "hash_rows", fingerprint(rows, 0)
    yield "enter_rows", GpuSamples().distinct(rows, cupy.arange(N_ROWS))
