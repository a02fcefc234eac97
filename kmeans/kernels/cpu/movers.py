"""Search beside a few centroids that have moved much farther than the rest.

A group's bound falls by its largest shift. In groups of hundreds, the few far movers would thus
undo every bound. So the search goes on with those held where they were. Each row then meets the
movers alone, and is searched anew only if its own centroid has moved away.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kmeans.kernels.cpu import assignment
from kmeans.kernels.cpu.assignment import CpuAssignment
from kmeans.kernels.cpu.distance import paired_distances, to_own
from kmeans.kernels.cpu.group_search import GroupSearch
from kmeans.kernels.interface import Assignment, Block
from kmeans.kernels.memo import remembered

LARGE_GROUP = 256  # centroids; in smaller groups, holding some costs more than it saves
_CENTROIDS_A_MOVER = 32


@dataclass
class HeldAssignment(Assignment):
    """Labels, with those among the held centroids, whose search goes on."""

    held: Assignment

    def head(self, n: int) -> Assignment:
        return replace(self, labels=self.labels[:n], held=self.held.head(n))


def assign(block: Block, centroids: np.ndarray, hint: Assignment | None) -> Assignment:
    hint = hint.held if isinstance(hint, HeldAssignment) else hint
    if not (hint and _has_large_groups(hint)):
        return assignment.assign(block, centroids, hint)
    hold = partial(_with_movers_held, hint.centroids, centroids)
    held = assignment.assign(block, remembered(centroids, "held", hold, weakly=True), hint)
    return HeldAssignment(centroids, _after_moves(block, held, centroids), held)


def _has_large_groups(hint: Assignment) -> bool:
    if not (isinstance(hint, CpuAssignment) and isinstance(hint.search, GroupSearch)):
        return False
    has_bounds = hint.search.bounds.lower.size > 0
    return has_bounds and len(hint.centroids) >= LARGE_GROUP * hint.search.grouping.n_groups


def _with_movers_held(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    shifts = paired_distances(new, old)
    least = np.sort(shifts)[-1 - len(new) // _CENTROIDS_A_MOVER]
    held = np.where((shifts > least)[:, np.newaxis], old, new)
    held.flags.writeable = False
    return held


def _after_moves(block: Block, held: Assignment, centroids: np.ndarray) -> np.ndarray:
    """The labels among `centroids`, of which a few differ from those of the `held` labels."""
    has_moved = (held.centroids != centroids).any(axis=1)
    movers = np.flatnonzero(has_moved).astype(np.int32)
    if len(movers) == 0:
        return held.labels
    block, own = replace(block, hint_bytes=0), held.labels
    rivals = movers[assignment.assign(block, centroids[movers], None).labels]
    to_rival, to_label = (to_own(block.rows, centroids, each) for each in (rivals, own))
    is_beaten = (to_rival < to_label) | ((to_rival == to_label) & (rivals < own))
    labels = np.where(is_beaten, rivals, own)

    # No centroid that stayed is nearer than the row's own was.
    is_farther = np.minimum(to_rival, to_label) >= to_own(block.rows, held.centroids, own)
    if len(left := np.flatnonzero(has_moved[own] & is_farther)):
        alone = replace(block, rows=block.rows[left])
        labels[left] = assignment.assign(alone, centroids, None).labels
    return labels
