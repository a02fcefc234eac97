import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.schedulers.threads import Threads
from kmeans.preprocessing.subsampling import HeavyRows, Subsample
from tests import reference

N, FAR = 50_000, [7, 8, 31_000, 49_999]
POINTS = np.random.default_rng(0).normal(size=(N, 2))
POINTS[FAR] = [[100, 0], [0, 100], [-100, 0], [0, -100]]
WEIGHTS = np.ones(N)
WEIGHTS[FAR] = 1e6
LEAST_INERTIA = 2 * N  # a centroid on each far row, and one for the cloud


def sampled(weights, size, seed):
    """The rows' numbers, and their weights in the sample."""
    column = weights[:, np.newaxis]
    with PassRunner([column], Threads(1), "cpu") as runner:
        sample = Subsample(len(column), size, seed, HeavyRows.of(runner, size, seed))
    numbers = sample.of(np.arange(len(column))[:, np.newaxis], ())
    return numbers[:, 0], sample.weights(column, ())[:, 0] * sample.even.n / sample.even.size


@pytest.mark.parametrize(
    "init", ["auto", "k-means++", "k-means||", "random", POINTS[[0, *FAR]] / 2]
)
def test_mini_batches_miss_no_heavy_row(init):
    estimator = kmeans.MiniBatchKMeans(5, init=init, batch_size=64, random_state=0)
    inertia = estimator.fit(POINTS, sample_weight=WEIGHTS).inertia_
    assert inertia == pytest.approx(LEAST_INERTIA, rel=0.02)


@pytest.mark.parametrize("heavy", [[1e6] * 4, [1e15, 1e3, 1e3, 1e3]])
def test_max_samples_misses_no_heavy_row(heavy):
    weights = WEIGHTS.copy()
    weights[FAR] = heavy
    model = kmeans.fit(POINTS, 5, sample_weight=weights, max_samples=500)
    assert model.history[0].n_changed == 500
    assert model.inertia == pytest.approx(LEAST_INERTIA, rel=0.03)


def test_the_few_rows_of_positive_weight_are_all_sampled():
    model = kmeans.fit(POINTS, 4, sample_weight=WEIGHTS > 1, max_samples=100)
    assert sorted(model.centroids.tolist()) == sorted(POINTS[FAR].tolist())


def test_a_sample_has_distinct_rows_and_keeps_the_weight_of_each_kind():
    weights = np.repeat([1.0, 30, 1, 5000], [1500, 100, 397, 3])
    totals = np.zeros(3)
    for seed in range(100):
        numbers, kept = sampled(weights, 100, seed)
        assert len(numbers) == len(set(numbers)) == 100
        totals += [kept[weights[numbers] == kind].sum() for kind in (1, 30, 5000)]
    np.testing.assert_allclose(totals / 100, [1897, 3000, 15_000], rtol=0.05)


def test_mild_weights_leave_the_sample_even():
    numbers, _ = sampled(np.random.default_rng(0).uniform(0, 2, N), 500, 3)
    assert np.array_equal(numbers // 100, np.arange(500))


def test_a_cap_holds_beyond_a_sample_that_is_drawn_by_weight():
    points = np.random.default_rng(0).standard_t(3, size=(20_000, 2))
    weights = np.where(np.abs(points[:, 0]) > 2.5, 50, 1)
    options = {"sample_weight": weights, "max_cluster_size": 1500, "max_samples": 0.2}
    assert kmeans.fit(points, 60, **options).counts.max() <= 1500


def test_chunks_workers_skipped_rows_and_resuming_change_no_bit(client, tmp_path):
    weights = np.random.default_rng(0).lognormal(0, 3, 3000)
    options = {"k": 5, "init": "k-means++", "max_samples": 300, "missing": "skip"}
    expected = kmeans.fit(POINTS[:3000], sample_weight=weights, **options)

    places = [0, 8, 8, 1500]
    points = da.from_array(np.insert(POINTS[:3000], places, np.nan, axis=0), ((1, 9, 994, 2000), 1))
    weights = da.from_array(np.insert(weights, places, 1e9), 700)
    options |= {"sample_weight": weights, "checkpoint": tmp_path}
    kmeans.fit(points, max_iter=1, **options)
    assert reference.bits(kmeans.fit(points, client=client, **options)) == reference.bits(expected)


@pytest.mark.parametrize(("bad", "name"), [(np.inf, "infinity"), (np.nan, "NaN"), (-1, "-1")])
def test_a_bad_weight_is_named(bad, name):
    weights = WEIGHTS.copy()
    weights[1234:1434] = bad
    with pytest.raises(ValueError, match=f"sample_weight has {name} at row 1234"):
        kmeans.fit(POINTS, 5, sample_weight=weights, max_samples=500)
