"""Label a block: prune, screen from coarse to fine, and settle what each screen leaves in doubt.

A screen's `apply` gives each queued row a label or a mark of queue.cuh, and lists the candidates of
those in doubt. Every step is exact for the rows that it finishes, so the choice of screens changes
only the time.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu import fma_screen, launch
from kmeans.kernels.gpu.frame import CHUNK, padded
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, card, kernel, paced, team_size
from kmeans.kernels.gpu.memory import free_bytes
from kmeans.kernels.gpu.slab import GATHERED_BY_A_THREAD, MAX_CANDIDATES, GpuBounds, Queue
from kmeans.kernels.gpu.targets import Centroids, Targets
from kmeans.kernels.gpu.tensor_screen import TILE, TensorScreen
from kmeans.kernels.interface import Assignment, Block

Screen = fma_screen.FmaScreen | TensorScreen

SCRATCH_BYTES = 2**29  # for one screen; a slab has at least one tile of rows
SCRATCH_SHARE = 1 / 8  # of the free memory, if that is more: each slab costs a dozen launches

SPLIT_COST = 3  # in coarse scores
SETTLING_COST = 1024  # a row's few float64 distances, likewise
COARSE_RETRY = 8  # epochs before a coarse screen that did not pay is measured again

_scratch = threading.Lock()  # threads take turns to queue their work, and so reuse one scratch


@dataclass
class GpuAssignment(Assignment):
    """Labels, with the bounds and counts that the next epoch starts from."""

    resident: Centroids  # held so that other blocks find the same upload
    targets: Targets
    bounds: GpuBounds
    # The rows of the last slab that the first screen took, had in doubt, and left.
    tally: DeviceArray
    split_epochs: int = 0  # how many calls in a row have skipped the coarse screen

    def head(self, n: int) -> Assignment:
        return replace(self, labels=self.labels[:n], bounds=self.bounds.between(0, n))


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> GpuAssignment:
    """Choose the screens, and queue the work of labelling the `block`. It may outlast the call."""
    resident = Centroids.of(centroids)
    targets, split_epochs = resident.for_block(block), 0
    if not isinstance(hint, GpuAssignment) or hint.targets.frame.scale != targets.frame.scale:
        hint = None
    if not targets.frame.is_usable:
        screens: list[Screen] = []
    elif fma_screen.suits(*centroids.shape):
        screens = [targets.fma]
    elif hint is None or _coarse_is_worth_trying(hint):
        screens = [targets.coarse, targets.split]
    else:
        screens, split_epochs = [targets.split], hint.split_epochs + 1
    earlier = (hint.targets, hint.bounds) if hint else None
    with _scratch:
        bounds, tally = search(block, targets, screens, earlier)
    return GpuAssignment(centroids, bounds.labels, resident, targets, bounds, tally, split_epochs)


def search(
    block: Block,
    targets: Targets,
    screens: Sequence[Screen],
    earlier: tuple[Targets, GpuBounds] | None = None,
) -> tuple[GpuBounds, DeviceArray]:
    """Labels with their bounds, and a tally. With no `screens`, only the plain kernel runs."""
    (n, d), storage, bounds = block.rows.shape, block.rows.dtype, GpuBounds.empty(len(block.rows))
    motion = _motion(earlier[0], targets, storage) if earlier else ()
    for start, stop in paced(block.slabs(_slab_size(n, d))):
        rows, own, size = block.rows[start:stop], bounds.between(start, stop), stop - start
        sizes = cupy.zeros(1 + 2 * len(screens), np.int32)
        queues = (Queue(cupy.empty(size, np.int32), sizes[i : i + 1]) for i in range(len(sizes)))
        queue, lists = next(queues), cupy.empty((size, MAX_CANDIDATES), np.int32)
        if earlier:
            prune = kernel("prune", storage, size // GATHERED_BY_A_THREAD)
            prune(size, *earlier[1].between(start, stop), *motion, *own, *queue)
        else:
            kernel("queue_all", storage, size)(size, *queue)
        for screen in screens:
            screen.apply(rows, queue, own, lists)
            doubtful, queue = next(queues), next(queues)
            collect = kernel("collect", storage, size // GATHERED_BY_A_THREAD)
            collect(size, own.labels, *doubtful, *queue)
            kernel("settle", storage, size * PARTIAL_SUMS)(
                rows, d, targets.exact, targets.frame.scale, *doubtful, lists, *own
            )
        _search_all(rows, targets, queue, own)
    return bounds, sizes[:3]


def _search_all(rows: DeviceArray, targets: Targets, queue: Queue, bounds: GpuBounds) -> None:
    """Queue the plain kernel, which takes every canonical distance of the queued rows."""
    k, d = targets.exact.shape
    n_threads = min(padded(k * PARTIAL_SUMS, launch.WARP_SIZE), launch.LARGEST_BLOCK)
    at_once = card().n_multiprocessors * 2 * launch.LARGEST_BLOCK // n_threads
    n_blocks = min(len(rows), launch.MAX_BLOCKS, at_once)
    launch.kernel_on_grid("search_all", rows.dtype, n_blocks, n_threads)(
        rows, d, targets.exact, k, targets.frame.scale, *queue, *bounds
    )


def _motion(before: Targets, after: Targets, storage: np.dtype) -> tuple[DeviceArray, ...]:
    """How far each centroid has moved at most, and the largest of those shifts."""
    k, d = after.exact.shape
    motion, team = (cupy.empty(k, np.float32), cupy.zeros(1, np.int32)), team_size(d)
    kernel("measure_shifts", storage, k * team)(
        team, before.exact, after.exact, k, d, after.frame.scale, *motion
    )
    return motion


def _coarse_is_worth_trying(hint: GpuAssignment) -> bool:
    if hint.split_epochs:
        return hint.split_epochs % COARSE_RETRY == 0
    taken, doubtful, left = hint.tally.get().tolist()  # read before this epoch queues anything
    scores = hint.targets.coarse.n_scores
    cost = (taken + SPLIT_COST * left) * scores + SETTLING_COST * doubtful
    return cost <= SPLIT_COST * taken * scores


def _slab_size(n: int, d: int) -> int:
    """The rows of a slab. Slabs are equal, as a small last one could not fill the device."""
    row_bytes = 4 * padded(d, CHUNK) + 4 * MAX_CANDIDATES + 32  # halves, a list, terms and queues
    if n * row_bytes <= SCRATCH_BYTES:
        return n
    most = max(1, int(max(SCRATCH_BYTES, SCRATCH_SHARE * free_bytes())) // row_bytes // TILE) * TILE
    return math.ceil(n / math.ceil(n / most))
