"""A model that takes in new rows: `update`, `from_centroids`, the command and `partial_fit`."""

import json
import pickle
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kmeans
from kmeans.command import labelling, main
from tests import FIXTURES, reference, shapes, strategies

POINTS = reference.blobs(3000, 4, 5, dtype=np.float64)
OLD, NEW, NAMES = POINTS[:2000], POINTS[2000:], list("abcd")
WEIGHTS = np.random.default_rng(0).integers(5, size=3000) / 3
ESTIMATORS = pytest.mark.parametrize("kind", [kmeans.KMeans, kmeans.MiniBatchKMeans])


def bits(model):
    return reference.bits(model), model.weights.tobytes(), repr(model.drift)


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(pd.DataFrame(OLD, columns=NAMES), 5, sample_weight=WEIGHTS[:2000], effort=0)


def test_weights_are_each_clusters_total(model):
    assert_allclose(model.weights, np.bincount(model.predict(OLD), WEIGHTS[:2000]), 1e-13)
    sampled = kmeans.fit(OLD, 5, sample_weight=WEIGHTS[:2000], max_samples=300, effort=0)
    assert_allclose(sampled.weights, np.bincount(sampled.predict(OLD), WEIGHTS[:2000]), 1e-13)
    plain = kmeans.fit(OLD, 5, effort=0)
    assert_array_equal(plain.weights, plain.counts)


@pytest.mark.parametrize("decay", [1, 0.3, 0])
def test_an_update_is_a_running_mean(model, decay):
    weights, labels = WEIGHTS[2000:], reference.labels(NEW, model.centroids)
    new = model.update(NEW, decay=decay, sample_weight=weights)
    totals = decay * model.weights + np.bincount(labels, weights)
    sums = decay * model.weights[:, np.newaxis] * model.centroids
    np.add.at(sums, labels, weights[:, np.newaxis] * NEW)
    assert_allclose(new.centroids, sums / totals[:, np.newaxis], 1e-12)
    assert_allclose(new.weights, totals, 1e-13)
    assert_array_equal(new.counts, model.counts + np.bincount(labels))
    errors = reference.squared_distances(NEW, new.centroids).min(axis=1)
    assert new.inertia == pytest.approx(errors @ weights, rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"metric": "cosine"}])
def test_one_row_moves_one_centroid_in_the_models_own_space(options):
    rows = POINTS * [1, 10, 100, 1000]
    old = kmeans.fit(rows[:2000], 5, effort=0, **options)
    new, (label,) = old.update(rows[-1:], decay=0), old.predict(rows[-1:])
    expected = old.centroids.copy()
    expected[label] = rows[-1] / (np.linalg.norm(rows[-1]) if "metric" in options else 1)
    assert_allclose(new.centroids, expected, 1e-14)
    assert_array_equal(np.delete(new.centroids, label, 0), np.delete(old.centroids, label, 0))
    assert_array_equal(new.scale, old.scale)


def test_columns_and_the_missing_policy_carry_over():
    frame = pd.DataFrame(POINTS, columns=NAMES)
    old = kmeans.fit(frame[:2000], 5, missing="skip", effort=0)
    untidy = frame[2000:][NAMES[::-1]].assign(note="x", w=WEIGHTS[2000:])
    untidy.loc[2000:2009, "b"] = np.nan
    new = old.update(untidy, sample_weight="w")
    assert (new.n_skipped, new.columns) == (10, old.columns)
    assert bits(new) == bits(old.update(NEW[10:], sample_weight=WEIGHTS[2010:]))
    assert bits(old.update(dict(frame.iloc[-1]))) == bits(old.update(NEW[-1:]))


@settings(max_examples=25)
@given(st.data(), strategies.points(min_rows=4))
def test_any_chunking_gives_the_same_bits(data, points):
    old = kmeans.Model.from_centroids(points[:3], counts=[0, 1, 1000])
    weights = data.draw(strategies.weights(len(points)))
    expected = bits(old.update(points, sample_weight=weights))
    lazy = da.from_array(points, (data.draw(strategies.chunks(len(points))), -1))
    with shapes.several_blocks():
        assert bits(old.update(lazy, sample_weight=weights)) == expected


@pytest.mark.direct
def test_workers_give_the_same_bits(client, model):
    new = model.update(da.from_array(NEW, 300), sample_weight=WEIGHTS[2000:], client=client)
    assert set(new.profile.workers) <= set(client.nthreads())
    assert bits(new) == bits(model.update(NEW, sample_weight=WEIGHTS[2000:]))


def moved(model):
    return model.update(NEW + 5, sample_weight=np.ones(len(NEW)))


def test_drift_compares_with_the_fit_through_any_updates_and_files(model, tmp_path):
    assert np.isnan(model.drift)
    same = model.update(NEW, sample_weight=np.ones(len(NEW)))
    assert 0.95 < same.drift < 1.05
    same.save(tmp_path / "model.npz")
    for copy in kmeans.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(same)):
        assert bits(copy) == bits(same)
        assert bits(moved(copy)) == bits(moved(same))
    assert moved(same).drift > 3


def test_many_small_updates_move_a_heavy_float32_centroid():
    model = kmeans.Model.from_centroids(np.float32([[1000]]), counts=[10**6])
    for _ in range(100):
        model = pickle.loads(pickle.dumps(model.update(np.float32([[1020]]))))
    assert model.centroids[0, 0] == np.float32(1000 + 20 * 100 / (10**6 + 100)) > 1000


def test_rows_without_the_fits_weights_are_refused(model):
    with pytest.raises(ValueError, match="had weights, but these have none"):
        pickle.loads(pickle.dumps(model)).update(NEW)


def test_a_batch_that_is_all_skipped_moves_nothing():
    old = kmeans.fit(OLD, 5, missing="skip", effort=0)
    new = old.update(NEW[:3] * np.nan, decay=0.5)
    assert_array_equal(new.centroids, old.centroids)
    assert_array_equal(new.weights, old.weights / 2)
    assert (new.n_skipped, new.inertia, new.n_iter) == (3, 0, 0)


def test_counts_go_by_their_index():
    counts = pd.Series([0, 2, 2, 2]).value_counts()
    assert kmeans.Model.from_centroids(OLD[:3], counts=counts).counts.tolist() == [1, 0, 3]
    with pytest.raises(ValueError, match="indexed by the clusters' numbers, 0 to 1"):
        kmeans.Model.from_centroids(OLD[:2], counts=counts)


def test_stored_models_have_weights():
    old = kmeans.load(FIXTURES / "model-v1.npz")
    assert_array_equal(old.weights, old.counts)
    assert_array_equal(old.update(old.centroids).weights, old.counts + 1)
    updated = kmeans.load(FIXTURES / "model-v1-updated.npz")
    assert updated.centroids.tolist() == [[2.0], [11.0]]
    assert (updated.counts.tolist(), updated.weights.tolist()) == ([3, 2], [3, 1])
    assert updated.drift == 3


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (NEW, {"decay": 1.5}, "decay must be"),
        (NEW, {"decay": np.nan}, "decay must be"),
        (NEW[:, :3], {}, "3"),
        (NEW[:0], {}, "no rows|0 rows|empty"),
        (NEW * np.nan, {}, "NaN at row 0"),
        (NEW, {"sample_weight": np.zeros(1000)}, "zero"),
    ],
)
def test_bad_updates_are_refused(model, points, options, message):
    with pytest.raises(ValueError, match=message):
        kmeans.Model.from_centroids(model.centroids, columns=NAMES).update(points, **options)


def test_centroids_from_elsewhere(tmp_path):
    centroids = pd.DataFrame(OLD[:5], columns=NAMES)
    model = kmeans.Model.from_centroids(centroids)
    labels = model.predict(pd.DataFrame(NEW, columns=NAMES)[NAMES[::-1]]).to_numpy()
    assert_array_equal(labels, reference.labels(NEW, OLD[:5]))
    assert_array_equal(model.update(NEW).centroids[2], reference.mean(NEW, 1.0 * (labels == 2)))
    model.save(tmp_path / "model.npz")
    assert kmeans.load(tmp_path / "model.npz").columns == tuple(NAMES)
    assert "k=5" in repr(model)
    assert "<svg" in model._repr_html_() or "<table" in model._repr_html_()

    unit = kmeans.Model.from_centroids([[3, 4], [0, -2]], counts=[7, 1], metric="cosine")
    assert (unit.centroids.tolist(), unit.weights.tolist()) == ([[0.6, 0.8], [0, -1]], [7, 1])


@pytest.mark.parametrize(
    ("centroids", "options", "named"),
    [
        ([1, 2], {}, "centroids"),
        ([[1, np.nan]], {}, "centroids"),
        ([[0, 0]], {"metric": "cosine"}, "centroids"),
        ([[1, 2]], {"counts": [1, 2]}, "counts"),
        ([[1, 2]], {"counts": [-1]}, "counts"),
        ([[1, 2]], {"columns": ["a"]}, "columns"),
        ([[1, 2]], {"metric": "l1"}, "metric"),
    ],
)
def test_bad_centroids_are_refused(centroids, options, named):
    with pytest.raises(ValueError, match=named):
        kmeans.Model.from_centroids(centroids, **options)


@pytest.fixture
def update(client, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("monday").mkdir()
    model.save("monday/model.npz")
    table = pd.DataFrame(NEW + 1, columns=NAMES).assign(id=np.arange(1000), w=WEIGHTS[2000:])
    table.to_parquet("new.parquet")
    address = "--scheduler", client.scheduler.address
    return lambda *flags: main(["update", "monday", "new.parquet", *flags, *address])


def test_the_command_writes_the_model_and_labels_and_says_what_changed(update, model, capsys):
    assert update("--decay", "0.5", "--sample-weight", "w", "--keep", "id", "--out", "tuesday") == 0
    expected = model.update(NEW + 1, decay=0.5, sample_weight=WEIGHTS[2000:])
    assert bits(kmeans.load("tuesday/model.npz")) == bits(expected)
    labels = pd.read_parquet("tuesday/labels")
    assert_array_equal(labels[["id", "cluster"]].T, [range(1000), expected.predict(NEW + 1)])
    shifts = np.linalg.norm(expected.centroids - model.centroids, axis=1)
    summary, out = json.loads(Path("tuesday/summary.json").read_text()), capsys.readouterr().out
    assert (summary["n_rows"], summary["drift"]) == (1000, expected.drift)
    assert summary["largest_shift"] == pytest.approx(shifts.max())
    assert f"by at most {shifts.max():.3g} (cluster {shifts.argmax()})" in out
    assert f"{expected.drift:.2f} times as far" in out


def test_the_command_says_when_every_row_was_skipped(update, capsys):
    old = kmeans.fit(OLD, 5, missing="skip", effort=0)
    old.save("old.npz")
    np.save("gaps.npy", NEW[:3] * np.nan)
    assert main(["update", "old.npz", "gaps.npy", "--out", "new"]) == 0
    assert "Every row was skipped" in capsys.readouterr().out
    assert_array_equal(kmeans.load("new/model.npz").centroids, old.centroids)


def test_the_command_never_harms_a_model(update, monkeypatch):
    stored = Path("monday/model.npz").read_bytes()
    update = partial(update, "--sample-weight", "w")
    assert update("--out", "monday", "--overwrite") == 2
    assert update("--out", "tuesday") == 0
    earlier = Path("tuesday/model.npz").read_bytes()
    monkeypatch.setattr(labelling, "label", lambda *_: Path("no/such/folder").mkdir())
    assert update("--decay", "0", "--out", "tuesday", "--overwrite") != 0
    assert Path("monday/model.npz").read_bytes() == stored
    assert Path("tuesday/model.npz").read_bytes() == earlier


@ESTIMATORS
def test_partial_fit_is_a_fit_and_then_updates(kind):
    estimator = kind(5, random_state=0).partial_fit(OLD)
    expected = estimator.model_
    for batch in NEW[:1], NEW[1:]:
        estimator.partial_fit(batch, sample_weight=2)
        expected = expected.update(batch, sample_weight=np.full(len(batch), 2))
        assert_array_equal(estimator.labels_, expected.predict(batch))
    assert bits(estimator.model_) == bits(expected)
    assert_array_equal(estimator.cluster_centers_, expected.centroids)
    assert (estimator.inertia_, estimator.n_steps_) == (expected.inertia, 3)


@ESTIMATORS
def test_a_first_batch_needs_a_row_for_each_cluster(kind):
    estimator = kind(5)
    with pytest.raises(ValueError, match="The first batch needs a row for each cluster"):
        estimator.partial_fit(OLD[:4])
    assert estimator.partial_fit(OLD[:5]).inertia_ == 0


def test_later_batches_move_the_centres_as_in_scikit_learn():
    ours, theirs = (
        module.MiniBatchKMeans(5, init=OLD[:5], reassignment_ratio=0).partial_fit(OLD[:5])
        for module in (kmeans, sklearn.cluster)
    )
    for batch in np.array_split(NEW, 7):
        assert_allclose(ours.partial_fit(batch).labels_, theirs.partial_fit(batch).labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


def test_mini_batches_take_scikit_learns_arguments_and_fit_a_sample():
    points = reference.blobs(20_000, 4, 5, spread=0.2)
    arguments = sklearn.cluster.MiniBatchKMeans(5, batch_size=64, random_state=0).get_params()
    pipeline = make_pipeline(StandardScaler(), kmeans.MiniBatchKMeans(**arguments))
    labels, estimator = pipeline.fit_predict(points), pipeline[-1]
    assert_array_equal(labels, pipeline.predict(points))
    assert estimator.model_.history[0].n_changed == 32 * 64
    assert estimator.inertia_ < 1.01 * kmeans.fit(pipeline[0].transform(points), 5).inertia
    stepped = kmeans.MiniBatchKMeans(5, random_state=0).fit(points).model_
    assert reference.bits(stepped) == reference.bits(kmeans.fit(points, 5, effort=0.25))
    unlabelled = kmeans.MiniBatchKMeans(5, compute_labels=False)
    assert len(unlabelled.fit_predict(points)) == 20_000
    assert not hasattr(unlabelled, "labels_")
