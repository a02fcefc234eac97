"""The search for wide rows: choose the groups and screens with which `group_kernel` runs.

No choice here changes a label. docs/contributing/kernels.md has the time that each one saves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kmeans.kernels.cpu import group_kernel
from kmeans.kernels.cpu.bounds import SLAB_WORK, Bounds, shifts_between
from kmeans.kernels.cpu.full_search import FullSearch
from kmeans.kernels.cpu.group_kernel import Motion
from kmeans.kernels.cpu.integer_screens import HAS_ROUGH_SCREEN
from kmeans.kernels.cpu.panels import Grouping, Panels
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import COARSE, FINE, ROUGH, Frame
from kmeans.kernels.cpu.simd import LANES, padded
from kmeans.kernels.cpu.target import INSTRUCTION_SET
from kmeans.kernels.cpu.tile import Tile
from kmeans.kernels.interface import BOUNDS_SHARE, Block
from kmeans.kernels.memo import Made, remembered

LEAST_BOUNDS = 4 * LANES  # bytes a row: one vector

MAX_GROUPS = 256  # limits a tile's scratch, and keeps a group's number within 16 bits
_LEAST_SLAB = 2**10  # rows
_SLAB_BOUNDS = 2**20  # limits the memory of the bounds that a slab needs where none are kept

_COARSE = 16  # from this many features, 16-bit integers pay for their rounding
_ROUGH = 128  # and bytes for theirs
_WELL_PRUNED, _HARDLY_PRUNED = 0.4, 0.8  # shares of all distances
_GUESSING_STRIDE = 16  # a first guess is the nearest among one centroid in so many
_ROWS_PER_GAP = 64  # finding gaps is a search of k rows, which pays only beside many more
# Among many centroids, a first search takes gaps for fewer rows too, if they prune in a trial.
_LARGE_K, _LEAST_ROWS_PER_GAP, _TRIED_GAPS = 2048, 3, 64
_ROUGH_ROW_COST = 32  # a row's rounding to bytes costs what they save on so many distances
_ROW_COST = 8  # beside what so many distances cost a row in any case, settling does not matter
SETTLING_COST = 16  # a canonical distance costs what the coarse screen saves on so many


def keeps_bounds(block: Block) -> bool:
    return block.hint_bytes - 8 >= LEAST_BOUNDS


class GroupSearch:
    """The `Search` that keeps a lower bound for each group of centroids."""

    def __init__(self, block: Block, centroids: np.ndarray, frame: Frame) -> None:
        n, is_kept = len(block.rows), keeps_bounds(block)
        wanted = min(max(block.rows[0].nbytes * BOUNDS_SHARE, LEAST_BOUNDS), 4 * MAX_GROUPS)
        budget = min(wanted, block.hint_bytes - 8) if is_kept else wanted
        self._tries_gaps = _LARGE_K <= len(centroids) <= n // _LEAST_ROWS_PER_GAP
        # With neither bounds nor gaps nothing is pruned, and sorting by length is quicker.
        by_length = not (is_kept or self._tries_gaps) and n < _ROWS_PER_GAP * len(centroids)
        self.grouping = _grouping(centroids, frame, int(budget) // 4 // LANES * LANES, by_length)
        self.bounds = Bounds.unknown(n, padded(self.grouping.n_groups) if is_kept else 0)
        self.screens = screens_for(*centroids.shape)  # those that pay, in the order of their use
        self.screened = 1.0  # the share of all distances, in the last search

    def update(
        self, block: Block, centroids: np.ndarray, frame: Frame, old: np.ndarray | None
    ) -> np.ndarray:
        (n, d), k = block.rows.shape, len(centroids)
        shifts = None if old is None else shifts_between(old, centroids, frame)
        packed = self._packed(n, centroids, frame, shifts)
        if shifts is None:
            self._guess(block, packed)
            if self.screens != (FINE,) and n > _LEAST_SLAB:
                self._try_on_sample(block, packed)
        else:
            self.bounds = self.bounds.with_new_labels()
            if self._nearness_fails(block, packed):
                n_groups = self.grouping.n_groups
                self.grouping = _grouping(centroids, frame, n_groups, by_length=True)
                self.bounds.lower[:] = 0
                packed = self._packed(n, centroids, frame, shifts)

        width, self.screened = padded(self.grouping.n_groups), 0.0
        slab = max(_LEAST_SLAB, min(SLAB_WORK // (k * padded(d, 32)), _SLAB_BOUNDS // width))
        for start, stop in block.slabs(slab):
            bounds = self.bounds.between(start, stop)
            share = self._search(block.rows[start:stop], bounds, packed)
            self.screened += share * (stop - start) / n
        return self.bounds.labels

    def truncate(self, n: int) -> None:
        self.bounds = self.bounds.between(0, n)

    def _packed(
        self, n: int, centroids: np.ndarray, frame: Frame, shifts: np.ndarray | None
    ) -> _Packed:
        """The centroids with their motion, and with their gaps if n rows repay finding those."""
        k, is_first = len(centroids), shifts is None and self._tries_gaps
        shifts = np.zeros(k, np.float32) if shifts is None else shifts
        packed = _Packed(centroids, frame, self.grouping, Motion.of(shifts, self.grouping))
        if n >= _ROWS_PER_GAP * k or (is_first and self._gaps_would_prune(packed)):
            gaps = packed.shared("gaps", partial(packed.gaps, self.screens[-1]))
            packed.motion = packed.motion._replace(gaps=gaps)
        return packed

    def _gaps_would_prune(self, packed: _Packed) -> bool:
        """Judge by those of a few centroids."""
        few = packed.centroids[:: len(packed.centroids) // _TRIED_GAPS].copy()
        gaps = Bounds.unknown(len(few), padded(self.grouping.n_groups))
        packed.search(few, gaps, self.screens[-1])
        return _share_within_reach(gaps.lower[:, : self.grouping.n_groups]) < _HARDLY_PRUNED

    def _guess(self, block: Block, packed: _Packed) -> None:
        """Start each row at its nearest of a few centroids, if the gaps from there will prune."""
        gaps = packed.motion.gaps[:, : self.grouping.n_groups]
        is_large = len(gaps) >= _LARGE_K  # the guess is then cheap, as it is pruned itself
        if len(gaps) and _share_within_reach(gaps) < (_HARDLY_PRUNED if is_large else _WELL_PRUNED):
            few = self.grouping.members[: len(gaps) : _GUESSING_STRIDE]
            block, centroids = replace(block, hint_bytes=0), packed.centroids[few]
            frame = Frame.of(centroids, block, fine_only=not is_large)
            search = (GroupSearch if is_large else FullSearch)(block, centroids, frame)
            nearest = search.update(block, centroids, frame, None)
            few.take(nearest, out=self.bounds.labels, mode="clip")

    def _nearness_fails(self, block: Block, packed: _Packed) -> bool:
        """Whether groups of nearby centroids pruned little last time, and would again."""
        if self.grouping.by_length or self.screened <= _HARDLY_PRUNED:
            return False
        return self._try_on_sample(block, packed) > _HARDLY_PRUNED

    def _try_on_sample(self, block: Block, packed: _Packed) -> float:
        """Search a sample, to drop a poor screen early. Return the share of distances screened."""
        n = len(block.rows)  # the sample is random, as a stride could meet a period in the rows
        sample = np.random.default_rng(0).integers(n, size=2 * math.isqrt(n))
        rows, *bounds = (array[sample] for array in (block.rows, *self.bounds))
        return self._search(rows, Bounds(*bounds), packed)

    def _search(self, rows: np.ndarray, bounds: Bounds, packed: _Packed) -> float:
        """Search `rows`, and drop a screen that did not pay. Return the share that was screened."""
        if bounds.lower.shape[1] == 0:  # none are kept, so only the gaps prune
            lower = np.zeros((len(rows), padded(self.grouping.n_groups)), np.float32)
            bounds = bounds._replace(lower=lower)
        scored, settled = packed.search(rows, bounds, self.screens[0])
        if self.screens[0] == ROUGH:
            _, settled = packed.search(rows, bounds, self.screens[1], again=True)
            if len(rows) * _ROUGH_ROW_COST > scored:
                self.screens = self.screens[1:]
        if settled * SETTLING_COST > max(scored, len(rows) * _ROW_COST):
            self.screens = (FINE,)
        return scored / (len(rows) * len(self.grouping.members))


@dataclass
class _Packed:
    """One set of centroids, which is packed for each screen when that is first used."""

    centroids: np.ndarray
    frame: Frame
    grouping: Grouping
    motion: Motion
    by_screen: dict[int, tuple[_SharedPanels, Tile]] = field(default_factory=dict)

    def shared(self, name: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` returns. Threads that search many centroids at once share one copy."""
        if len(self.centroids) < _LARGE_K:
            return make()
        key = name, id(self.grouping.members), self.frame.scale
        return remembered(self.centroids, key, make, weakly=True)

    def gaps(self, screen: int) -> np.ndarray:
        """With the centroids as the rows, the lower bounds that come out are the gaps."""
        k = len(self.centroids)
        found = Bounds.unknown(k, padded(self.grouping.n_groups))
        self.search(self.centroids, found, screen)
        found.lower[found.labels != np.arange(k)] = 0  # those leave out an equal centroid
        return found.lower

    def search(
        self, rows: np.ndarray, bounds: Bounds, screen: int, again: bool = False
    ) -> tuple[int, int]:
        """Run the kernel. Searching `again` takes bounds that already allow for the motion."""
        if screen not in self.by_screen:
            pack = partial(Panels.of, self.centroids, self.frame, self.grouping, screen)
            shared = self.shared(screen, lambda: _SharedPanels(pack()))
            self.by_screen[screen] = shared, Tile.empty(shared.panels)
        shared, tile = self.by_screen[screen]
        motion = self.motion.ended() if again else self.motion
        return group_kernel.search(Rows.of(rows), shared.panels, motion, bounds, tile)


@dataclass
class _SharedPanels:
    """A tuple cannot be remembered weakly."""

    panels: Panels


def _grouping(centroids: np.ndarray, frame: Frame, max_groups: int, by_length: bool) -> Grouping:
    """Among many centroids, the same for all blocks, which can then share the panels too."""
    group = partial(Grouping.of, centroids, frame, max_groups, by_length)
    if len(centroids) < _LARGE_K:
        return group()
    return remembered(centroids, ("grouping", max_groups, by_length), group)


def _share_within_reach(gaps: np.ndarray) -> float:
    """The share of the groups that a centroid's rows will have to score, roughly."""
    return float(np.mean(gaps <= 2 * gaps.min(axis=1, keepdims=True)))


def screens_for(k: int, d: int) -> tuple[int, ...]:
    if HAS_ROUGH_SCREEN and d >= _ROUGH and k > 2 * _ROUGH_ROW_COST:
        return ROUGH, COARSE
    return (COARSE if d >= _COARSE and INSTRUCTION_SET in ("avx2", "avx512") else FINE,)
