"""The hierarchical start, pruning among many centroids, and a cap on clusters' sizes."""

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.algorithms.seeding import hierarchy, starts
from kmeans.engine import dealing
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.interface import Block
from kmeans.kernels.partials import Hands
from tests import reference, shapes

POINTS = reference.blobs(6000, 6, 40, spread=0.3)
WEIGHTS = np.random.default_rng(0).integers(4, size=6000) / 3


@pytest.fixture
def early(monkeypatch):
    """The hierarchy at a small k, in several deals. Only the client decides on either."""
    monkeypatch.setattr(starts, "LEAST_K", 64)
    monkeypatch.setattr(dealing, "MOST_DEALT", 6000)


def hubs(n=4000, d=64):
    """Rows of unequal length, whose short ones all join one cluster, as embeddings do."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, d)) * rng.uniform(0.3, 1.5, (n, 1))).astype(np.float32)


@pytest.mark.parametrize("options", [{}, {"sample_weight": WEIGHTS}, {"metric": "cosine"}])
def test_the_hierarchy_gives_the_same_bits_on_any_layout(early, client, monkeypatch, options):
    options = {"effort": 0.1, "max_iter": 2, **options}
    expected = reference.bits(kmeans.fit(POINTS, 100, **options))
    chunked = da.from_array(POINTS, (700, 6))
    assert reference.bits(kmeans.fit(chunked, 100, client=client, **options)) == expected
    monkeypatch.setattr(dealing, "MOST_DEALT", 2**25)
    with shapes.several_blocks():
        assert reference.bits(kmeans.fit(POINTS, 100, **options)) == expected


def test_it_is_near_the_flat_start_and_effort_helps(monkeypatch):
    flat = kmeans.fit(POINTS, 200, init="k-means++").inertia
    monkeypatch.setattr(starts, "LEAST_K", 64)
    quick, careful = (kmeans.fit(POINTS, 200, effort=effort).inertia for effort in (0, 1))
    assert careful < min(quick, flat)
    assert quick < 1.05 * flat


def test_centroids_cross_between_cells_to_find_every_true_cluster():
    points = reference.blobs(40_000, 16, 2048, spread=0.05)
    assert kmeans.fit(points, 2048).inertia < 16 * 0.05**2 * 40_000


def test_its_cost_and_samples_stay_bounded(monkeypatch):
    points, k, distances, held = reference.blobs(120_000, 4, 300), 4096, [], []
    assign, every, sample = CpuKernels.assign, CpuKernels.all_distances, Hands.sample

    def counting(method):
        def counted(self, block, centroids, *rest):
            distances.append(len(block.rows) * len(centroids) * (len(centroids) < k))
            return method(self, block, centroids, *rest)

        return counted

    def watched(self, cell):
        held.append(4 * sum(map(self.size, self.parts)))
        return sample(self, cell)

    monkeypatch.setattr(CpuKernels, "assign", counting(assign))
    monkeypatch.setattr(CpuKernels, "all_distances", counting(every))
    monkeypatch.setattr(Hands, "sample", watched)
    monkeypatch.setattr(dealing, "MOST_DEALT", 50_000)
    assert kmeans.fit(points, k, effort=0, max_iter=1).counts.all()
    assert sum(distances) < 20 * len(points) * k**0.5
    assert max(held) < 1.2 * 50_000


def test_a_crowded_cell_is_cut_again(early, monkeypatch):
    depths, steps = [], hierarchy.Hierarchy.steps
    monkeypatch.setattr(hierarchy, "_MOST_IN_A_CELL", 12)
    monkeypatch.setattr(
        hierarchy.Hierarchy,
        "steps",
        lambda self, *args: depths.append(self.k) or steps(self, *args),
    )
    assert kmeans.fit(POINTS, 200, effort=0, max_iter=1).counts.all()
    assert len(depths) > 1


@pytest.mark.parametrize("n_distinct", [1, 30, 100, 103])
def test_few_distinct_rows_all_get_a_centroid(early, n_distinct, recwarn):
    points = np.tile(POINTS[:n_distinct], (300 // n_distinct, 1))
    model = kmeans.fit(points, 100)
    assert np.count_nonzero(model.counts) == min(n_distinct, 100)
    assert (model.inertia == 0) == (n_distinct <= 100)
    assert len(recwarn) == (n_distinct < 100)


def test_an_interrupted_start_goes_on_from_its_cells(early, tmp_path, monkeypatch):
    expected, seeded, calls = kmeans.fit(POINTS, 100, effort=0), hierarchy._seeded_cell, []

    def failing(sample, host, cell, *rest):
        calls.append(cell)
        if cell == 7 and calls.count(7) == 1:
            raise RuntimeError("the machine is gone")
        return seeded(sample, host, cell, *rest)

    monkeypatch.setattr(hierarchy, "_seeded_cell", failing)
    with pytest.raises(RuntimeError, match="is gone"):
        kmeans.fit(POINTS, 100, effort=0, checkpoint=tmp_path)
    model = kmeans.fit(POINTS, 100, effort=0, checkpoint=tmp_path)
    assert reference.bits(model) == reference.bits(expected)
    assert calls.count(0) == calls.count(3) == 1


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
    free = kmeans.fit(points, 50, **options)
    model = kmeans.fit(points, 50, max_cluster_size=cap, **options)
    assert model.converged
    assert np.array_equal(np.bincount(model.predict(points)), model.counts)
    assert model.counts.max() <= cap < free.counts.max()
    assert model.inertia < 1.03 * free.inertia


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
    with pytest.warns(UserWarning, match="was not reached"):
        kmeans.fit(points, 50, checkpoint=tmp_path, callback=lambda epoch: True, **options)
    assert reference.bits(kmeans.fit(points, 50, checkpoint=tmp_path, **options)) == expected


@pytest.mark.parametrize(
    ("points", "cap", "remedy"),
    [
        (POINTS, 100, "6,000 rows need k of at least 60"),
        (np.concatenate([POINTS, np.zeros((2000, 6), "f4")]), 1000, "Equal rows cannot be parted"),
    ],
)
def test_a_cap_out_of_reach_is_told_with_the_size_reached(points, cap, remedy):
    with pytest.warns(UserWarning, match=remedy) as warned:
        model = kmeans.fit(points, 30, max_cluster_size=cap)
    assert f"has {model.counts.max():,} rows" in str(warned[0].message)
    assert model.inertia < 1.3 * kmeans.fit(points, 30).inertia


def test_the_estimator_takes_a_cap():
    estimator = kmeans.KMeans(50, max_cluster_size=200, random_state=0).fit(hubs())
    assert np.bincount(estimator.labels_).max() <= 200
    with pytest.raises(ValueError, match="max_cluster_size must be at least 1"):
        kmeans.fit(POINTS, 3, max_cluster_size=0)
