"""Centroids that never move."""

import json

import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.command import main
from tests import reference

POINTS = reference.blobs(1200, 3, 6).astype(float) + 3
DEPOTS = np.array([POINTS[0] + 0.1, [900.0, 900, 900]])  # the second gets no row


@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"max_cluster_size": 400}, {"n_init": 2}, {"max_samples": 300}],
)
def test_they_come_first_and_stay_in_a_fit_and_its_updates(options):
    seen = []
    model = kmeans.fit(POINTS, 7, fixed=DEPOTS, callback=seen.append, **options)
    later = model.update(POINTS + 1).update(POINTS + 2, decay=0)
    for each in model, later, *seen:
        assert np.array_equal(each.centroids[:2], DEPOTS)
    assert model.converged
    assert (model.n_fixed, later.n_fixed, model.counts[1]) == (2, 2, 0)
    assert not np.array_equal(later.centroids[2:], model.centroids[2:])


def test_the_others_are_the_means_of_their_rows():
    model = kmeans.fit(POINTS, 7, fixed=DEPOTS, tol=0)
    labels = reference.labels(POINTS, model.centroids)
    assert np.allclose(model.centroids[2:], [POINTS[labels == j].mean(0) for j in range(2, 7)])
    assert model.history[-1].inertia == pytest.approx(model.inertia)


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"standardize": True}])
def test_a_model_brings_its_settings_and_its_columns(options):
    table = pd.DataFrame(POINTS, columns=list("abc"))
    old = kmeans.fit(table[:500], 2, **options)
    model = kmeans.fit(table[list("cab")], 5, fixed=old)
    assert (model.columns, model.metric) == (old.columns, old.metric)
    assert np.array_equal(model.centroids[:2], old.centroids)
    assert model.standardize == old.standardize


def test_a_frame_is_matched_by_name():
    table, depots = (pd.DataFrame(rows, columns=list("abc")) for rows in (POINTS, DEPOTS))
    assert np.array_equal(kmeans.fit(table, 2, fixed=depots[list("cab")]).centroids, DEPOTS)


@pytest.mark.parametrize("file", ["depots.csv", "depots.npy", "depots.npz"])
def test_the_command_takes_them_with_equal_sizes(file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(POINTS, columns=list("abc")).to_parquet("points.parquet")
    depots = pd.DataFrame(DEPOTS.round(3), columns=list("abc"))
    depots.assign(name=["North", "South"])[["name", *"cab"]].to_csv("depots.csv", index=False)
    np.save("depots.npy", depots.to_numpy())
    kmeans.Model.from_centroids(depots).save("depots.npz")
    assert main(["fit", "points.parquet", "-k", "5", "--fixed", file, "--equal-sizes"]) == 0
    assert np.array_equal(kmeans.load("kmeans-out/model.npz").centroids[:2], depots)
    labels = pd.read_parquet("kmeans-out/labels")["cluster"]
    assert labels.value_counts().tolist() == [240] * 5
    assert "The sizes need offsets" in capsys.readouterr().out
    assert len(json.loads((tmp_path / "kmeans-out/summary.json").read_text())["offsets"]) == 5


def test_the_command_never_replaces_their_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(POINTS, columns=list("abc")).to_parquet("points.parquet")
    pd.DataFrame(DEPOTS, columns=list("abc")).to_csv("labels.csv", index=False)
    line = "fit points.parquet -k 5 --fixed labels.csv --labels csv --out . --overwrite"
    assert main(line.split()) == 2
    assert "which this command uses" in capsys.readouterr().err


def test_init_has_the_others_or_all():
    others, everyone = POINTS[5:8], np.concatenate([DEPOTS + 1, POINTS[5:8]])
    one, another = (kmeans.fit(POINTS, 5, fixed=DEPOTS, init=it) for it in (others, everyone))
    assert reference.bits(one) == reference.bits(another)


def test_a_checkpoint_knows_them(tmp_path):
    whole = kmeans.fit(POINTS, 7, fixed=DEPOTS, tol=0)
    kmeans.fit(POINTS, 7, fixed=DEPOTS, tol=0, checkpoint=tmp_path, max_iter=1)
    resumed = kmeans.fit(POINTS, 7, fixed=DEPOTS, tol=0, checkpoint=tmp_path)
    assert reference.bits(resumed) == reference.bits(whole)
    for other in DEPOTS + 1, None:
        with pytest.raises(ValueError, match="the fixed centroids differ"):
            kmeans.fit(POINTS, 7, fixed=other, tol=0, checkpoint=tmp_path)


def test_the_estimator_keeps_them_in_partial_fit():
    estimator = kmeans.MiniBatchKMeans(5, fixed=DEPOTS).partial_fit(POINTS).partial_fit(POINTS + 1)
    assert np.array_equal(estimator.cluster_centers_[:2], DEPOTS)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        (POINTS[:4], r"has shape \(4, 3\). Give a model, or 1 to k=3"),
        (POINTS[0], r"has shape \(3,\)"),
        (POINTS[:2, :2], "of 3 features"),
        (7, "is 7"),
        ([[0, np.nan, 0]], "fixed has nan at row 0"),
    ],
)
def test_bad_ones_are_refused(fixed, message):
    with pytest.raises(ValueError, match=message):
        kmeans.fit(POINTS, 3, fixed=fixed)
