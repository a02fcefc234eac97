"""What large k adds gives the CPU's bits on a GPU: a cap, ranks, and then an update."""

import numpy as np
import pytest

import kmeans
from tests import reference

POINTS = reference.blobs(400, 4, 8, spread=0.3)


def test_a_capped_fit(gpu):
    options = {"init": POINTS[:9], "max_cluster_size": 55, "max_iter": 30}
    model = kmeans.fit(gpu.xp.asarray(POINTS), 9, device="gpu", **options)
    assert model.devices == (gpu.name,)
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, 9, device="cpu", **options))


def test_ranks(gpu):
    rows = POINTS.round()
    model = kmeans.Model.from_centroids(rows[:70])
    found = model.nearest(gpu.xp.asarray(rows), 5, device="gpu")
    for array, expected in zip(found, model.nearest(rows, 5, device="cpu"), strict=True):
        assert np.array_equal(array.get(), expected)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"standardize": True}])
def test_an_update(gpu, options):
    old, weights = kmeans.fit(POINTS[:200], 6, device="cpu", **options), np.arange(200) % 3
    model = old.update(gpu.xp.asarray(POINTS[200:]), sample_weight=weights, device="gpu")
    expected = old.update(POINTS[200:], sample_weight=weights, device="cpu")
    assert model.devices == (gpu.name,)
    assert reference.bits(model) == reference.bits(expected)
    assert np.array_equal(model.weights, expected.weights)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"fixed": POINTS[:2]}])
def test_equal_sizes_have_the_bits_of_the_cpu(gpu, options):
    options = {"equal_sizes": True, "init": POINTS[:18], "max_iter": 3, **options}
    found, expected = (kmeans.fit(POINTS, 18, device=it, **options) for it in ("gpu", "cpu"))
    assert np.array_equal(found.centroids, expected.centroids)
    assert np.array_equal(found.offsets, expected.offsets)
    ranks = found.nearest(POINTS, 2, device="gpu")
    assert np.array_equal(ranks, expected.nearest(POINTS, 2, device="cpu"))
    assert np.array_equal(np.bincount(found.predict(POINTS, device="gpu")), found.counts)
