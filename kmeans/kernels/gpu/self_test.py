"""Check the fast kernels on a device before they label anybody's rows.

Each screen, and pruning, must give the plain kernel's labels on rows that are hard to label. Right
labels could be luck, so the bounds that come with them must also enclose the distances that NumPy
finds. That catches arithmetic coarser than the proofs assume, and checks the plain kernel too.
"""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

import numpy as np

from kmeans.kernels.gpu import fma_screen
from kmeans.kernels.gpu.frame import GpuFrame
from kmeans.kernels.gpu.launch import card
from kmeans.kernels.gpu.search import search
from kmeans.kernels.gpu.slab import GpuBounds
from kmeans.kernels.gpu.targets import Centroids, Targets, may_stay_in_place
from kmeans.kernels.gpu.tensor_screen import COARSE, PACKED_NORM, SPLIT, TILE, packed
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import failure
from kmeans.kernels.interface import Block

N_ROWS, N_HARD_ROWS = 60, 44
ONE_SWEEP, TWO_SWEEPS = 150, 270  # centroids, on the card that takes most at once
MAGNITUDE = 200.0  # above every row and centroid here, so all share one scale

Case: TypeAlias = tuple[np.ndarray, np.ndarray]  # rows and centroids


def require_sound_kernels(device: int, storage: np.dtype, k: int, d: int) -> None:
    """Raise RuntimeError unless the kernels for such a block pass on `device`, the current one."""
    require_sound_screens(device, storage, "fma" if fma_screen.suits(k, d) else "tensor", k, d)


def require_sound_screens(device: int, storage: np.dtype, screens: str, k: int, d: int) -> None:
    """The same for one kind of `screens`."""
    _check(device, storage, screens)
    if may_stay_in_place(storage, k, d):
        _check(device, storage, "in place")


@cache  # a failure is not cached, and so is raised on every call
def _check(device: int, storage: np.dtype, screens: str) -> None:
    busy = 2 * TILE * card().n_multiprocessors + 12  # rows: a block goes from tile to tile
    if screens == "fma":  # each width, and long rows of both alignments
        trials = [("fma", _ties(d, ONE_SWEEP), N_ROWS) for d in (3, 6, 15, 37, 40)]
    elif screens == "in place":
        trials = [
            ("in place", _about_zero(224, ONE_SWEEP), busy),
            ("in place", _about_zero(544, TWO_SWEEPS), N_ROWS),
            ("in place", _faint(), 8),
        ]
    else:  # rows that a block holds, and rows that it fetches again
        trials = [
            ("coarse", _ties(20, TWO_SWEEPS), busy),
            ("coarse", _ties(136, ONE_SWEEP), N_ROWS),
            ("split", _ties(70, ONE_SWEEP), busy),
            ("split", _ties(168, TWO_SWEEPS), N_ROWS),
            ("split", _crumbs(), 8),
            ("kept", _ties(40, 50), TILE + 12),
        ]
    for name, (rows, centroids), n in trials:
        if culprit := _first_failure(name, rows.astype(storage), centroids, n):
            raise failure(
                f"{culprit} gave wrong labels or bounds for {storage} rows of {rows.shape[1]} "
                "features. No row was labelled"
            )


def _first_failure(name: str, rows: np.ndarray, centroids: np.ndarray, n: int) -> str | None:
    """The first step that goes wrong on the `rows`, which are repeated until there are n."""
    block = Block(upload(np.resize(rows, (n, rows.shape[1])), rows.dtype), MAGNITUDE)
    nudged = centroids + np.random.default_rng(0).normal(0, 0.01, centroids.shape)
    before, after = (Centroids.of(each).for_block(block) for each in (nudged, centroids))
    if name == "in place":
        frame = GpuFrame.for_halves(rows.shape[1], MAGNITUDE)
        after = Targets(Centroids.of(centroids), frame, after.purpose)
    squares = np.square(rows[:, np.newaxis] - centroids).sum(axis=2)
    distances = np.sqrt(squares) * after.frame.scale

    plain = search(block, after, [])[0]
    results = {"the plain kernel": plain}
    if name == "kept":  # scored where they are, and the near ties after copying
        coarse, split = (packed(block.rows, after.frame, n_parts) for n_parts in (COARSE, SPLIT))
        results["the screen of kept rows"] = search(block, after, [after.coarse], None, coarse)[0]
        results["gathering"] = search(block, after, [after.coarse], (after, plain), split)[0]
        results["one screen after the other"] = search(block, after, [after.coarse, after.split])[0]
    elif name == "in place":  # all of them, and then a queue of the near ties
        for earlier in None, (after, plain):
            bounds = search(block, after, [after.coarse], earlier)[0]
            results[f"the screen of {'queued ' if earlier else ''}rows in place"] = bounds
    else:
        earlier = (before, search(block, before, [])[0])
        results[f"the {name} screen"] = search(block, after, [getattr(after, name)])[0]
        results["pruning"] = search(block, after, [], earlier)[0]
    for step, bounds in results.items():
        if not _holds(bounds, plain.labels.get(), distances):
            return step
    return None


def _holds(bounds: GpuBounds, expected: np.ndarray, distances: np.ndarray) -> bool:
    labels, upper, lower = (array.get() for array in bounds)
    if not np.all((labels >= 0) & (labels < distances.shape[1])):
        return False
    rows = np.arange(len(labels)) % len(distances)
    own, ranked = distances[rows, labels], np.sort(distances)
    first, second = ranked[rows, 0], ranked[rows, 1]
    other = np.where(own == first, second, first)
    is_nearest = own <= other * (1 + 1e-12)  # NumPy sums in another order
    return bool(np.all((labels == expected) & is_nearest & (own <= upper) & (lower <= other)))


def _ties(d: int, k: int) -> Case:
    """Rows that have a few centroids around them, from exactly tied to far from it."""
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 100, (N_ROWS, d))  # which every dtype holds
    owners = np.minimum(np.arange(k) // 3, N_HARD_ROWS - 1)  # the last has a crowd
    spreads = 10 ** rng.uniform(-9, 0.5, N_HARD_ROWS)
    spreads[-2:] = 0, 1e-9
    radii = 10 ** rng.uniform(-1, 1, N_HARD_ROWS)[owners]
    radii *= 1 + spreads[owners] * rng.random(k)
    directions = rng.choice([-1.0, 1.0], (k, d))
    return rng.permutation(rows), rng.permutation(rows[owners] + radii[:, np.newaxis] * directions)


def _about_zero(d: int, k: int) -> Case:
    rows, centroids = _ties(d, k)
    return rows - 50, centroids - 50


def _faint() -> Case:
    """Rows of subnormal halves, which the tensor cores may take for zero."""
    rows = np.random.default_rng(0).integers(-1023, 1024, (8, 64)) * 2.0**-24
    return rows, rows


def _crumbs() -> Case:
    """Products that truncation treats worst: one large, then many just under its last place.

    Row i's second-nearest centroid breaks the bound if sums keep only 23 - i bits.
    """
    n, d, large = 8, 1024, 127
    is_large = np.eye(n, d, dtype=bool)
    rows = np.where(is_large, large, 1.0)
    # Packed, the large product is just over 2**28, where 23 bits end at 2**6.
    last_place = 2.0**6 * np.linalg.norm(rows[0]) * large / PACKED_NORM**2
    crumbs = np.where(is_large, large, 0.99 * last_place * 2.0 ** np.arange(n)[:, np.newaxis])
    return rows, np.concatenate([rows, crumbs, np.zeros((2 * n + 1, d))])  # zero is the centre
