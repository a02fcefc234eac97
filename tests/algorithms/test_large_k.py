"""Pruning among many centroids, and a cap on clusters' sizes."""

import numpy as np
import pytest

import kmeans
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.interface import Block
from tests import reference

POINTS = reference.blobs(6000, 6, 40, spread=0.3)


def hubs(n=4000, d=64):
    """Rows of unequal length, whose short ones all join one cluster, as embeddings do."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, d)) * rng.uniform(0.3, 1.5, (n, 1))).astype(np.float32)


@pytest.mark.parametrize("hint_bytes", [0, np.inf])
def test_a_first_search_among_many_centroids_prunes(hint_bytes):
    rng = np.random.default_rng(0)
    rows = (rng.random((14_000, 3)) @ rng.normal(size=(3, 40))).astype(np.float32)
    block, centroids = Block(rows, 20.0, hint_bytes=hint_bytes), rows[:4096]
    result = CpuKernels().assign(block, centroids, None)
    assert result.search.screened < 0.35
    assert np.array_equal(result.labels[-800:], reference.labels(rows[-800:], centroids))


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"init": "random", "n_init": 2}])
def test_a_cap_holds_for_little_inertia(options):
    points, cap = hubs(), 240
    points[:1500, 0] += 20  # they crowd in direction too
    ratios = []
    for seed in range(3):  # one seed's ratio varies by a percent
        free = kmeans.fit(points, 50, random_state=seed, **options)
        model = kmeans.fit(points, 50, max_cluster_size=cap, random_state=seed, **options)
        assert model.converged
        assert model.offsets is None
        assert np.array_equal(np.bincount(model.predict(points)), model.counts)
        assert model.counts.max() <= cap < free.counts.max()
        ratios.append(model.inertia / free.inertia)
    assert np.mean(ratios) < 1.03


def test_a_cap_holds_in_few_dimensions_and_beyond_a_sample():
    points = np.random.default_rng(0).standard_t(3, size=(20_000, 2))
    assert kmeans.fit(points, 40).counts.max() > 1500
    assert kmeans.fit(points, 40, max_cluster_size=1500).counts.max() <= 1500
    assert kmeans.fit(points, 40, max_cluster_size=1500, max_samples=0.3).counts.max() <= 1500


@pytest.mark.parametrize("seed", range(3))
def test_a_cap_holds_for_a_dense_core_in_a_wide_halo(seed):
    points = np.random.default_rng(0).normal(size=(5000, 5))
    points[:3000] /= 100
    assert kmeans.fit(points, 50, max_cluster_size=200, random_state=seed).counts.max() <= 200


def test_a_cap_that_never_binds_changes_nothing():
    capped = kmeans.fit(POINTS, 30, max_cluster_size=6000, tol=0)
    assert reference.bits(capped) == reference.bits(kmeans.fit(POINTS, 30, tol=0))


def test_a_capped_fit_has_the_same_bits_on_workers_and_resumed(client, tmp_path):
    points, options = hubs(), {"max_cluster_size": 200, "effort": 0}
    expected = reference.bits(kmeans.fit(points, 50, **options))
    assert reference.bits(kmeans.fit(points, 50, client=client, **options)) == expected
    stopped = kmeans.fit(points, 50, checkpoint=tmp_path, callback=lambda epoch: True, **options)
    assert stopped.counts.max() <= 200
    assert reference.bits(kmeans.fit(points, 50, checkpoint=tmp_path, **options)) == expected


def test_the_estimator_takes_a_cap():
    estimator = kmeans.KMeans(50, max_cluster_size=200, random_state=0).fit(hubs())
    assert np.bincount(estimator.labels_).max() <= 200
    with pytest.raises(ValueError, match="max_cluster_size must be at least 1"):
        kmeans.fit(POINTS, 3, max_cluster_size=0)
