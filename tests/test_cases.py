"""Inputs that have broken other k-means libraries. Those for clusters are in test_cluster.py."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.interface import Block
from tests import reference

every_init = pytest.mark.parametrize("init", ["auto", "k-means||", "k-means++", "random"])


def column(*values, dtype=np.float64):
    return np.array(values, dtype).reshape(-1, 1)


def sorted_centroids(model):
    return sorted(model.centroids.ravel().tolist())


@every_init
def test_cancellation(init):
    model = kmeans.fit(np.repeat(column(100000, 100001, dtype=np.float32), 50, 0), 2, init=init)
    assert sorted_centroids(model) == [100000, 100001]
    assert model.inertia == 0


@pytest.mark.slow
def test_long_sums():
    model = kmeans.fit(np.tile(column(0, 2, dtype=np.float32), (10_000_000, 1)), 1)
    assert (model.centroids.item(), model.inertia) == (1, 2e7)


def test_an_outlier_does_not_blur_the_other_means():
    points = np.append(np.arange(100) / 10, 1e20).reshape(-1, 1)
    assert sorted_centroids(kmeans.fit(points, 2)) == [4.95, 1e20]


@pytest.mark.parametrize("value", [0.1, 1 / 3, 1e-310, 1e140])
def test_the_mean_of_equal_values_is_that_value(value):
    weights = np.random.default_rng(0).integers(1, 1000, 777)
    for sample_weight in (None, weights):
        model = kmeans.fit(np.full((777, 1), value), 1, sample_weight=sample_weight)
        assert (model.centroids.item(), model.inertia) == (value, 0)


@every_init
def test_narrow_types(init):
    model = kmeans.fit(column(250, 254, 0, 4, dtype=np.uint8), 2, init=init)
    assert (sorted_centroids(model), model.inertia) == ([2, 252], 16)


def test_narrow_types_stay_narrow():
    points = np.random.default_rng(0).integers(256, size=(100_000, 256), dtype=np.uint8)
    kmeans.fit(points[:1000], 20, max_iter=1, device="cpu")  # compiles
    tracemalloc.start()
    kmeans.fit(points, 20, init=points[:20], max_iter=2, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes


def test_weighted_inertia():
    assert kmeans.fit(column(0, 1), 1, sample_weight=[2, 2]).inertia == 1


@every_init
@pytest.mark.parametrize("seed", range(3))
def test_weighted_seeding(init, seed):
    options = {"init": init, "sample_weight": [1e8, 1e8, 1e-8], "random_state": seed}
    assert sorted_centroids(kmeans.fit(column(1, 5, 100), 2, **options)) == pytest.approx([1, 5])


def test_results_describe_the_returned_centroids():
    points = reference.blobs(1000, 3, 4)
    model = kmeans.fit(points, 9, init="random", max_iter=1)
    labels = reference.labels(points, model.centroids)
    assert np.array_equal(model.predict(points), labels)
    assert np.array_equal(model.counts, np.bincount(labels))
    inertia = reference.squared_distances(points, model.centroids).min(axis=1).sum()
    assert model.inertia == pytest.approx(inertia, rel=1e-13)
    assert (model.n_iter, model.converged) == (1, False)


@every_init
def test_too_few_distinct_points(init):
    points = np.repeat([[0.0, 1], [2, 3], [9, 9]], 40, axis=0)
    with pytest.warns(UserWarning, match="Only 3 distinct rows .* k=5"):
        model = kmeans.fit(points, 5, init=init)
    assert np.isfinite(model.centroids).all()
    assert (model.inertia, model.converged) == (0, True)
    assert sorted(model.counts) == [0, 0, 40, 40, 40]


def test_points_too_small_to_square_draw_a_warning_that_says_so():
    with pytest.warns(UserWarning, match="scale the points up"):
        kmeans.fit(column(1e-200, 2e-200, 9e-200), 2)


def test_an_empty_cluster_moves_to_a_far_point():
    epochs = []
    model = kmeans.fit(column(0, 1, 2, 50), 2, init=column(1, 1), callback=epochs.append)
    assert epochs[0].centroids.tolist() == [[13.25], [50]]
    assert (model.converged, model.counts.tolist()) == (True, [3, 1])


def test_empty_clusters_move_to_distinct_rows_of_positive_weight():
    points, weights = column(*[9] * 500, 99, 8, 0), [1] * 500 + [0, 1, 1]
    model = kmeans.fit(points, 3, init=column(0, 0, 0), sample_weight=weights, max_iter=1)
    assert model.centroids[1:].tolist() == [[9], [8]]


def test_a_last_step_that_empties_a_cluster_has_not_converged():
    model = kmeans.fit(column(0, 1, 9, 10), 3, init=column(-4, 5, 14), tol=1e9)
    assert model.converged
    assert model.counts.all()


@every_init
@pytest.mark.parametrize("chunks", [((0, 5, 5), 4), (1, 4), (10, (1, 3)), (3, 1)])
def test_odd_chunks(chunks, init):
    points = reference.blobs(10, 4, 3)
    model = kmeans.fit(da.from_array(points, chunks), 8, init=init)
    assert reference.bits(model) == reference.bits(kmeans.fit(points, 8, init=init))
    da.assert_eq(model.predict(da.from_array(points, chunks)), model.predict(points))


def test_unknown_sizes():
    points = reference.blobs(1000, 4, 3)
    points[:100, 0] = -1  # so that the first chunk ends up empty
    chunked, kept = da.from_array(points, (100, 2)), points[points[:, 0] > 0]
    filtered = chunked[chunked[:, 0] > 0]
    model = kmeans.fit(filtered, 5, sample_weight=filtered[:, 0])
    assert reference.bits(model) == reference.bits(kmeans.fit(kept, 5, sample_weight=kept[:, 0]))
    assert np.array_equal(model.predict(filtered).compute(), model.predict(kept))
    assert np.array_equal(model.transform(filtered).compute(), model.transform(kept))
    assert np.isnan(filtered.shape[0]), "the user's array is left as it was"


def test_read_only_input():
    arrays = reference.blobs(600, 4, 3), np.zeros((3, 4), np.float32), np.arange(600.0)
    copies = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = False
    assert kmeans.fit(arrays[0], 3, init=arrays[1], sample_weight=arrays[2]).converged
    assert all(map(np.array_equal, arrays, copies))


@pytest.mark.slow
@pytest.mark.parametrize(("init", "stage"), [("auto", "refining"), ("k-means||", "choosing")])
def test_seeding_at_large_k_shows_progress_can_be_interrupted_and_stays_small(
    init, stage, monkeypatch
):
    points, stages = reference.blobs(100_000, 64, 50), []

    def show(self, text, done, total):
        stages.append(text)
        if stage in text and done > total / 50:
            raise KeyboardInterrupt

    monkeypatch.setattr("kmeans.monitoring.progress.Lines.show", show)
    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        kmeans.fit(points, 10_000, init=init, progress=True, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(stage in text for text in stages) > 1
    assert peak < 300e6  # a distance for each row and centroid would take 8 GB


@pytest.mark.slow
def test_a_block_of_more_than_2_to_the_31_values():
    n, d, kernels = 2**21 + 3, 1024, CpuKernels()
    rows = np.zeros((n, d), np.uint8)  # untouched pages take no memory
    rows[-2:] = 200
    block, centroids = Block(rows, 200), np.array([[0.0] * d, [199.0] * d], np.float32)
    assert kernels.extent(rows).largest == 200
    labels = kernels.assign(block, centroids, None).labels
    assert np.flatnonzero(labels).tolist() == [n - 2, n - 1]
    assert kernels.distances(block, centroids, labels)[-3:].tolist() == [0, d, d]
    grid = Grid.covering(0, 8, n)
    assert (kernels.changes(block, labels * 0, labels, 2, grid, grid).sums[1] == 400).all()

    model = kmeans.fit(rows, 2, init=centroids, max_iter=1)
    assert (model.counts.tolist(), model.centroids[1, -1]) == ([n - 2, 2], 200)
