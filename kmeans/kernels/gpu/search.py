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
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.frame import CHUNK, padded
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, card, kernel, paced, team_size
from kmeans.kernels.gpu.memory import free_bytes, has_room
from kmeans.kernels.gpu.slab import GATHERED_BY_A_THREAD, MAX_CANDIDATES, GpuBounds, Queue
from kmeans.kernels.gpu.targets import Centroids, Targets
from kmeans.kernels.gpu.tensor_screen import SPLIT_COST, TILE, TensorScreen, Tiles, packed
from kmeans.kernels.gpu.transfer import Reading
from kmeans.kernels.interface import HINT_BYTES, Assignment, Block

Screen = fma_screen.FmaScreen | TensorScreen

SCRATCH_BYTES = 2**29  # for one screen; a slab has at least one tile of rows
SCRATCH_SHARE = 1 / 8  # of the free memory, if that is more: each slab costs a dozen launches

SETTLING_COST = 1024  # a row's few float64 distances, in coarse scores
COARSE_RETRY = 8  # epochs before a coarse screen that did not pay is measured again

_scratch = threading.Lock()  # threads take turns to queue their work, and so reuse one scratch


@dataclass
class GpuAssignment(Assignment):
    """Labels, with the bounds and counts that the next epoch starts from."""

    resident: Centroids  # held so that other blocks find the same upload
    targets: Targets
    bounds: GpuBounds
    # The rows of the last slab that the bounds left open, that were in doubt, that the first screen
    # left, and that it took, if those came from the kept packing.
    tally: Reading
    kept: Tiles | None  # all the rows in the targets' frame, if there is room for them
    split_epochs: int = 0  # how many calls in a row have skipped the coarse screen

    def head(self, n: int) -> Assignment:
        return replace(self, labels=self.labels[:n], bounds=self.bounds.between(0, n))


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> GpuAssignment:
    """Choose the screens, and queue the work of labelling the `block`. It may outlast the call."""
    resident = Centroids.of(centroids)
    hint = hint if isinstance(hint, GpuAssignment) else None
    targets, split_epochs = resident.for_block(block, hint.targets if hint else None), 0
    if hint and hint.targets.frame.scale != targets.frame.scale:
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
    kept = hint.kept if hint and hint.targets.frame is targets.frame else None
    with _scratch:
        if not (screens and isinstance(first := screens[0], TensorScreen)):
            kept = None
        elif kept is None or kept.n_parts < first.parts_for(block.rows):
            kept = pack_to_keep(block, targets, first.parts_for(block.rows))
        bounds, tally = search(block, targets, screens, earlier, kept)
    return GpuAssignment(
        centroids, bounds.labels, resident, targets, bounds, Reading(tally), kept, split_epochs
    )


def pack_to_keep(block: Block, targets: Targets, n_parts: int) -> Tiles | None:
    """All the `block`'s rows, packed for this and later epochs; None if there is no room."""
    n, d = block.rows.shape
    row_bytes = Tiles.row_bytes(d, n_parts)
    if HINT_BYTES + row_bytes > block.hint_bytes or not has_room(n * row_bytes):
        return None
    return packed(block.rows, targets.frame, n_parts)


def search(
    block: Block,
    targets: Targets,
    screens: Sequence[Screen],
    earlier: tuple[Targets, GpuBounds] | None = None,
    kept: Tiles | None = None,
) -> tuple[GpuBounds, DeviceArray]:
    """Labels with their bounds, and a tally. With no `screens`, only the plain kernel runs."""
    (n, d), storage, bounds = block.rows.shape, block.rows.dtype, GpuBounds.empty(len(block.rows))
    scale, k = targets.frame.scale, len(targets.exact)
    shifts = _shifts(earlier[0], targets, storage) if earlier else None
    for start, stop in paced(block.slabs(slab_size(n, d))):
        rows, own, size = block.rows[start:stop], bounds.between(start, stop), stop - start
        sizes, lists = cupy.zeros(5, np.int32), cupy.empty((size, MAX_CANDIDATES), np.int32)
        queues = (Queue(cupy.empty(size, np.int32), sizes[i : i + 1]) for i in (0, 1, 2, 4))
        queue, doubtful = next(queues), next(queues)
        if earlier:
            prune = kernel("prune", storage, size // GATHERED_BY_A_THREAD)
            prune(size, *earlier[1].between(start, stop), shifts, k, scale, *own, *queue)
        else:
            kernel("queue_all", storage, size)(size, *queue)
        for is_later, screen in enumerate(screens):
            if kept and not is_later and isinstance(screen, TensorScreen):
                screen.apply_kept(rows, kept.between(start, stop), queue, sizes[3:4], own, lists)
            else:
                screen.apply(rows, queue, own, lists)
            among, queue = queue if is_later else (None, None), next(queues)
            collect = kernel("collect", storage, size // GATHERED_BY_A_THREAD)
            collect(size, *among, own.labels, *doubtful, *queue)
        if screens:
            kernel("settle", unit_for(rows), size * PARTIAL_SUMS)(
                *stored(rows), d, targets.exact, scale, *doubtful, lists, *own
            )
        _search_all(rows, targets, queue, own)
    return bounds, sizes[:4]


def _search_all(rows: DeviceArray, targets: Targets, queue: Queue, bounds: GpuBounds) -> None:
    """Queue the plain kernel, which takes every canonical distance of the queued rows."""
    k, d = targets.exact.shape
    n_threads = min(padded(k * PARTIAL_SUMS, launch.WARP_SIZE), launch.LARGEST_BLOCK)
    at_once = card().n_multiprocessors * 2 * launch.LARGEST_BLOCK // n_threads
    n_blocks = min(len(rows), launch.MAX_BLOCKS, at_once)
    launch.kernel_on_grid("search_all", unit_for(rows), n_blocks, n_threads)(
        *stored(rows), d, targets.exact, k, targets.frame.scale, *queue, *bounds
    )


def _shifts(before: Targets, after: Targets, storage: np.dtype) -> DeviceArray:
    """How far the centroids have moved, which is measured once for all the blocks."""
    if before.number not in after.shifts:
        k, d = after.exact.shape
        shifts, team = cupy.zeros(k + 1, np.float64), team_size(d)
        kernel("measure_shifts", storage, k * team)(team, before.exact, after.exact, k, d, shifts)
        after.shifts[before.number] = shifts
    return after.shifts[before.number]


def _coarse_is_worth_trying(hint: GpuAssignment) -> bool:
    if hint.split_epochs:
        return hint.split_epochs % COARSE_RETRY == 0
    opened, doubtful, left, screened = hint.tally.get().tolist()
    taken, scores = max(opened, screened), hint.targets.coarse.n_scores
    cost = (taken + SPLIT_COST * left) * scores + SETTLING_COST * doubtful
    return cost <= SPLIT_COST * taken * scores


def slab_size(n: int, d: int, n_lists: int = 1) -> int:
    """The rows of a slab. Slabs are alike, as a small last one could not fill the device."""
    row_bytes = 4 * padded(d, CHUNK) + 4 * MAX_CANDIDATES * n_lists + 32  # and terms and queues
    if n * row_bytes <= SCRATCH_BYTES:
        return n
    most = max(1, int(max(SCRATCH_BYTES, SCRATCH_SHARE * free_bytes())) // row_bytes // TILE) * TILE
    return padded(math.ceil(n / math.ceil(n / most)), TILE)
