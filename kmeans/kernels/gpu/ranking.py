"""Each row's n nearest centroids: the tensor screens shortlist, and canonical distances rank.

A sweep lists a dozen centroids, and a floor under the rest. For more than two ranks, spans of the
centroids are swept apart. A row whose last rank is not below every floor goes on to the next
screen, and in the end to all the distances. So the screens change only the time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu import fma_screen
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel, paced
from kmeans.kernels.gpu.samples import GpuSamples
from kmeans.kernels.gpu.search import slab_size
from kmeans.kernels.gpu.self_test import require_sound_screens
from kmeans.kernels.gpu.slab import Queue
from kmeans.kernels.gpu.targets import Centroids, Targets
from kmeans.kernels.gpu.tensor_screen import TensorScreen
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require
from kmeans.kernels.interface import Block

MOST_INSERTED = 64  # ranks; more are quicker to sort
RANKS_A_SPAN = 2
CENTROIDS_A_RANK = 32  # with fewer, the lists would often overflow, and save little

Ranks = tuple[DeviceArray, DeviceArray]  # (rows, n) int32 labels, and float64 distances


def nearest(block: Block, centroids: np.ndarray, n: int) -> Ranks:
    """See `kmeans.kernels.interface.Kernels.nearest`. The work may outlast the call."""
    resident, device, storage = Centroids.of(centroids), cupy.cuda.Device().id, block.rows.dtype
    (k, d), targets, screens = resident.shape, resident.for_block(block), []
    if n > MOST_INSERTED:
        return _sorted(block, resident.exact, n)
    if targets.frame.is_usable and k >= CENTROIDS_A_RANK * n:
        require_sound_screens(device, storage, "tensor", k, d)
        is_coarse_enough = n <= RANKS_A_SPAN and not fma_screen.suits(k, d)
        screens = [targets.coarse, targets.split] if is_coarse_enough else [targets.split]
    _check(device, storage, bool(screens))
    return ranked(block, targets, screens, n)


def ranked(block: Block, targets: Targets, screens: Sequence[TensorScreen], n: int) -> Ranks:
    """The ranks, after these `screens`."""
    (labels, squares), (k, d) = _empty(block, n), targets.exact.shape
    n_spans = math.ceil(n / RANKS_A_SPAN)
    for start, stop in paced(block.slabs(slab_size(len(labels), d, n_spans))):
        rows, size = block.rows[start:stop], stop - start
        sizes = cupy.zeros((len(screens) + 2, 1), np.int32)
        queues = (Queue(cupy.empty(size, np.int32), count) for count in sizes)
        kernel("queue_all", rows.dtype, size)(size, *(queue := next(queues)))
        given = *stored(rows), *rows.shape, targets.exact, k, targets.frame.scale
        for screen in (*screens, None):
            lists = screen.shortlists(rows, queue, n_spans) if screen else (0, 0, None, None)
            kernel("rank_listed", unit_for(rows), size * PARTIAL_SUMS)(
                *given,
                *queue,
                *lists,
                n,
                labels[start:stop],
                squares[start:stop],
                *(queue := next(queues)),
            )
    return labels, squares


def _sorted(block: Block, exact: DeviceArray, n: int) -> Ranks:
    labels, squares = _empty(block, n)
    for span, slab in GpuSamples().distances(block.rows, exact):
        block.raise_if_cancelled()
        labels[span] = order = cupy.argsort(slab, axis=1)[:, :n]  # CuPy's sort is stable
        squares[span] = cupy.take_along_axis(slab, order, 1)
    return labels, squares


def _empty(block: Block, n: int) -> Ranks:
    shape = len(block.rows), n
    return cupy.empty(shape, np.int32), cupy.empty(shape, np.float64)


@cache  # a failure is not cached, and so is raised on every call
def _check(device: int, storage: np.dtype, is_screened: bool) -> None:
    """Small whole numbers, which often tie, and for which NumPy is exact too."""
    rng, n = np.random.default_rng(0), 3
    rows, centroids = rng.integers(0, 3, (20, 17)), rng.integers(0, 3, (300, 17)) * 1.0
    block, squares = Block(upload(rows, storage), 2.0), np.square(rows[:, None] - centroids).sum(2)
    targets = Centroids.of(centroids).for_block(block)
    found = ranked(block, targets, [targets.coarse, targets.split] if is_screened else [], n)
    require("rank_listed", found[0], squares.argsort(axis=1, kind="stable")[:, :n])
    require("rank_listed", found[1], np.sort(squares)[:, :n])
