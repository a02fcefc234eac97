"""Among very many centroids, a few far movers leave the search exact, and leave it pruning."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

from kmeans.kernels.cpu import movers
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.cpu.panels import Panels
from kmeans.kernels.interface import Block
from kmeans.kernels.memo import remembered

KERNELS, K = CpuKernels(), 2048


def frozen(array):
    array.flags.writeable = False
    return array


def nearest(block, centroids):
    return KERNELS.all_distances(block, centroids).argmin(axis=1)


@pytest.mark.parametrize("values", [2, 3, 1000], ids="{} values".format)  # few make many ties
def test_labels_are_exact_whichever_centroids_move(values):
    rng = np.random.default_rng(0)
    rows, centroids = (rng.integers(0, values, (n, 18)).astype("f4") for n in (1500, K))
    block, hint = Block(rows, float(values)), None
    for count in 0, 20, 20, 0, 60, 500, 5:
        centroids = centroids.copy()
        centroids[rng.choice(K, count)] = rows[rng.choice(len(rows), count)]
        hint = KERNELS.assign(block, frozen(centroids), hint)
        assert np.array_equal(hint.labels, nearest(block, centroids))
    assert isinstance(hint, movers.HeldAssignment)

    block, centroids = Block(rows[:700], float(values)), np.roll(centroids, 1, axis=0)
    labels = KERNELS.assign(block, centroids, hint.head(700)).labels
    assert np.array_equal(labels, nearest(block, centroids))


def test_far_movers_do_not_undo_the_bounds():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 18)).astype("f4")
    block, moved = Block(rows, 9.0), rows[:K] + np.float32(1e-4)
    moved[::50] *= -1
    hint = KERNELS.assign(block, moved, KERNELS.assign(block, rows[:K], None))
    assert hint.held.search.screened < 0.01


def test_blocks_that_are_searched_at_once_share_the_packed_centroids():
    rows = np.random.default_rng(0).normal(size=(4000, 18)).astype("f4")
    centroids, second = frozen(rows[:K].copy()), Block(rows[2000:], 9.0)
    first = Block(rows[:2000], 9.0, None, 0, lambda: KERNELS.assign(second, centroids, None))
    with mock.patch.object(Panels, "of", wraps=Panels.of) as packing:
        KERNELS.assign(first, centroids, None)
    assert packing.call_count == 1


def test_what_is_remembered_weakly_goes_with_its_last_user():
    centroids = frozen(np.zeros((2, 2)))
    made = remembered(centroids, "key", centroids.copy, weakly=True)
    assert remembered(centroids, "key", centroids.copy, weakly=True) is made
    reference = weakref.ref(made)
    del made
    gc.collect()
    assert reference() is None
