"""A few values beyond the screens' range leave the search exact, and leave it pruning."""

import numpy as np
import pytest

from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.interface import Block
from tests import reference, shapes


def case(shape, dtype, far):
    """Rows and centroids on both sides of the box, and some that differ only beyond it."""
    rows = shape.points(600, dtype)
    centroids = rows[: shape.k].copy()
    rows[-4:, 0], centroids[:3, 0] = (1e9, 1e12, far / 2, far), (1e11, far, far / 3)
    centroids[:3, 1:] = rows[-1, 1:]
    return Block(rows, far), centroids


@shapes.every
@pytest.mark.parametrize(("dtype", "far"), [("f4", 1e30), ("f4", -3e38), ("f8", 1e120)])
def test_labels_and_ranks_are_exact(shape, dtype, far):
    (block, centroids), kernels, hint = case(shape, dtype, far), CpuKernels(), None
    block = Block(block.rows, abs(far))
    for _ in range(3):
        hint = kernels.assign(block, centroids, hint)
        assert np.array_equal(hint.labels, reference.labels(block.rows, centroids))
        centroids = centroids + np.float32(0.05)
    squares = kernels.all_distances(block, centroids)
    for n in 2, shape.k - 1:
        labels, found = kernels.nearest(block, centroids, n)
        assert np.array_equal(labels, squares.argsort(axis=1, kind="stable")[:, :n])
        assert np.array_equal(found, np.sort(squares)[:, :n])


def test_the_other_rows_still_skip_the_search():
    block, centroids = case(shapes.FULL, "f4", 1e30)
    assert np.mean(CpuKernels().assign(block, centroids, None).clipped.search.leads > 0) > 0.9
