"""A small fit does little work, and still finds the optimum."""

import threading
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from sklearn import cluster, datasets

import kmeans
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement.placement import Placement
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.passes import BlockPasses
from tests import reference
from tests.report.common import documents, model_of_topics

IRIS = datasets.load_iris().data
CENTRES = np.stack(np.divmod(np.arange(16.0), 4), axis=1)
GRID = np.repeat(CENTRES, 60, axis=0) + 0.17 * np.random.default_rng(0).normal(size=(960, 2))
NOISE = np.random.default_rng(0).normal(size=(500, 12))


def n_epochs(*args, **options):
    """Those of the start too."""
    with mock.patch.object(
        BlockPasses, "reassign", autospec=True, side_effect=BlockPasses.reassign
    ) as reassign:
        kmeans.fit(*args, **options)
    return reassign.call_count


@pytest.mark.parametrize("seed", range(8))
def test_few_clusters_reach_the_optimum(seed):
    assert kmeans.fit(IRIS, 3, random_state=seed).inertia == pytest.approx(78.85, abs=0.01)
    optimum = kmeans.fit(GRID, 16, init=CENTRES).inertia
    assert kmeans.fit(GRID, 16, random_state=seed).inertia < 1.001 * optimum


@pytest.mark.parametrize("k", [3, 5])
def test_overlapping_blobs_are_cut_as_well_as_by_many_restarts(k):
    for seed in range(8):
        rows = datasets.make_blobs(100 * k, centers=k, random_state=seed)[0]
        best = cluster.KMeans(k, n_init=10, random_state=0).fit(rows).inertia_
        assert kmeans.fit(rows, k, random_state=seed).inertia < 1.001 * best


def test_small_topics_beside_large_ones_are_found():
    points = documents()
    optimum = model_of_topics(points).inertia
    for seed in range(5):
        assert kmeans.fit(points, 8, metric="cosine", random_state=seed).inertia < 1.001 * optimum


def test_noise_is_cut_better_than_by_scikit_learn():
    ours = [kmeans.fit(NOISE, 5, random_state=seed).inertia for seed in range(10)]
    theirs = [cluster.KMeans(5, random_state=seed).fit(NOISE).inertia_ for seed in range(10)]
    assert np.mean(ours) < np.mean(theirs)


def test_few_clusters_take_few_epochs_unless_the_effort_is_raised():
    assert n_epochs(GRID, 16) <= 30 < n_epochs(GRID, 16, effort=2)
    assert n_epochs(NOISE, 5) <= 35 < n_epochs(NOISE, 5, effort=10)


def test_a_small_fit_places_no_rows_and_starts_no_thread(monkeypatch):
    monkeypatch.setattr(Placement, "place", None)
    monkeypatch.setattr(threading.Thread, "start", None)
    model = kmeans.fit(NOISE, 5, standardize=True, sample_weight=np.arange(500))
    assert model.update(NOISE, sample_weight=np.ones(500)).counts.sum() == 1000


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"missing": "skip", "sample_weight": np.arange(500) % 7}],
)
def test_one_block_gives_the_bits_of_many(options):
    rows = NOISE.copy()
    if "missing" in options:
        rows[::9, 3] = np.nan
    fits = (kmeans.fit(each, 5, **options) for each in (rows, da.from_array(rows, (70, 12))))
    assert reference.bits(next(fits)) == reference.bits(next(fits))


def test_a_pass_that_fails_on_one_block_leaves_no_hint():
    def failing(visit):
        visit.hints.labels = "half done"
        raise KeyboardInterrupt

    with PassRunner([NOISE], Threads(1), "cpu") as runner:
        with pytest.raises(KeyboardInterrupt):
            runner.run("scan", failing)
        assert runner.run("scan", lambda visit: [visit.hints.labels]) == [None]


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"standardize": True}, {"missing": "skip"}, {"missing": "mean"}],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_batch_has_the_labels_that_predict_gives(options, dtype):
    estimator = kmeans.MiniBatchKMeans(20, random_state=0, **options)
    batch = NOISE[100:].astype(dtype) + 0.5
    if "missing" in options:
        batch[::9, 3] = np.nan
    labels = estimator.partial_fit(NOISE[:100].astype("f4")).partial_fit(batch).labels_
    np.testing.assert_array_equal(labels, estimator.predict(batch), strict=True)


def test_a_batch_is_labelled_by_the_offsets_too():
    estimator = kmeans.KMeans(5, random_state=0).fit(NOISE)
    estimator.model_ = kmeans.fit(NOISE**3, 5, equal_sizes=True)
    estimator.cluster_centers_ = estimator.model_.centroids
    labels = estimator.partial_fit(NOISE).labels_
    assert estimator.model_.offsets is not None
    np.testing.assert_array_equal(labels, estimator.predict(NOISE))


def test_a_batch_is_not_searched_again_for_its_labels(monkeypatch):
    estimator = kmeans.MiniBatchKMeans(5, random_state=0).partial_fit(NOISE)
    monkeypatch.setattr(Labeller, "predict", None)
    assert len(estimator.partial_fit(NOISE[:70]).labels_) == 70
