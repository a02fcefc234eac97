import ast
import dataclasses
import os
import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kmeans
from tests import FIXTURES, ROOT, reference

POINTS = reference.blobs(1500, 5, 4)


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(POINTS, 6, random_state=2**64 - 1)


def test_predict_and_transform(model):
    labels, distances = model.predict(POINTS), model.transform(POINTS)
    assert (type(labels), labels.dtype, distances.dtype) == (np.ndarray, np.int32, np.float32)
    assert np.array_equal(labels, reference.labels(POINTS, model.centroids))
    expected = np.sqrt(reference.squared_distances(POINTS, model.centroids))
    np.testing.assert_allclose(distances, expected, rtol=1e-7)


def test_lazy_input_gives_lazy_output(model):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    chunked = da.from_array(POINTS, (400, 2))
    with dask.config.set(scheduler=refuse):
        labels, distances = model.predict(chunked), model.transform(chunked)
    da.assert_eq(labels, model.predict(POINTS))
    da.assert_eq(distances, model.transform(POINTS))


def test_no_rows_get_no_labels(model):
    assert model.predict(POINTS[:0]).shape == (0,)
    assert model.transform(POINTS[:0]).shape == (0, 6)


def test_finer_points_are_not_rounded_to_the_models_dtype():
    model = kmeans.fit(np.float32([[0], [2]]), 2, init=[[0], [2]])
    assert model.predict([[1.0], [1 + 1e-12]]).tolist() == [0, 1]


def test_other_columns_are_refused(model):
    with pytest.raises(ValueError, match=r"4 columns.*fitted on 5"):
        model.predict(POINTS[:, :4])


def test_a_model_is_immutable(model):
    for copy in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(dataclasses.FrozenInstanceError):
            copy.inertia = 0
        with pytest.raises(ValueError, match="read-only"):
            copy.centroids[0] = 0


@pytest.mark.parametrize("name", ["model.npz", "no suffix"])
def test_save_and_load(model, name, tmp_path):
    model.save(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    loaded = kmeans.load(str(tmp_path / name))
    assert (reference.bits(loaded), loaded.devices) == (reference.bits(model), model.devices)


def test_numpy_reads_the_file_and_the_docs_list_its_keys(tmp_path):
    model = kmeans.fit(POINTS, 2, init="random", missing="mean", standardize=True)
    model.save(tmp_path / "model.npz")
    docs = (ROOT / "docs" / "formats.md").read_text()
    with np.load(tmp_path / "model.npz", allow_pickle=False) as stored:
        assert np.array_equal(dict(stored)["centroids"], model.centroids)
        assert [key for key in stored if f"`{key}`" not in docs] == []


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "model.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model.npz")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_files_that_are_not_models(model, tmp_path):
    model.save(tmp_path / "whole")
    whole = (tmp_path / "whole").read_bytes()
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(whole[:-30])
    (tmp_path / "flipped").write_bytes(whole.replace(model.centroids.tobytes()[:8], bytes(8)))
    np.save(tmp_path / "array.npy", POINTS)
    np.savez(tmp_path / "other.npz", x=1)
    np.savez(tmp_path / "pickled.npz", format_version=1, centroids=np.array([{}]))
    for name in ("empty", "cut", "flipped", "array.npy", "other.npz", "pickled.npz"):
        with pytest.raises(ValueError, match=f"{name} is damaged, or is not"):
            kmeans.load(tmp_path / name)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "model.npz", format_version=99)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        kmeans.load(tmp_path / "model.npz")


def test_format_version_1_still_opens():
    stored = kmeans.load(FIXTURES / "model-v1.npz")
    for model in (stored, pickle.loads((FIXTURES / "model-v1.pickle").read_bytes())):
        assert model.centroids.tolist() == [[2, 1], [252, 1]]
        assert (model.counts.tolist(), model.inertia, model.random_state) == ([2, 2], 16, 7)
        assert model.history == (kmeans.Epoch(1, 32, 8, 4, 0), kmeans.Epoch(2, 16, 0, 0, 0))
        assert model.converged
        assert model.predict([[200, 0], [3, 3]]).tolist() == [1, 0]


def test_format_version_1_still_says_how_to_read_and_prepare():
    model = kmeans.load(FIXTURES / "model-v1-raster.npz")
    assert (model.columns, model.missing, model.standardize) == (("red", "green"), "mean", True)
    assert model.centroids == pytest.approx(np.array([[2, 1.4], [8, 5]]))
    bands = np.float32([[[5, -9]], [[8, -9]]])
    scene = xr.DataArray(bands, {"band": ["green", "red"]}, ("band", "y", "x"))
    table = model.assign(xr.Dataset({"other": scene * 0, "scene": scene}))
    filled = np.hypot(2 / np.sqrt(32 / 3), 1.2 / np.sqrt(3.2))
    assert table.cluster.values.tolist() == [[1, 0]]
    assert table.distance.values[0] == pytest.approx([0, filled], abs=1e-6)

    model = kmeans.load(FIXTURES / "model-v1-embeddings.npz")
    assert (model.metric, model.missing, model.n_skipped) == ("cosine", "skip", 1)
    frame = pd.DataFrame({"other": [[1, 1]] * 2, "vector": [[-5, 0], [0, 0]]})
    assert model.predict(frame).tolist() == [1, -1]


def in_a_fresh_process(pickled, expression):
    """`expression` of the unpickled `value`, where no import has come before the unpickling."""
    code = f"import pickle, sys; value = pickle.load(sys.stdin.buffer); print({expression})"
    run = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return ast.literal_eval(run.stdout.decode())


def test_a_pickled_estimator_of_version_1_loads_whole():
    pickled = (FIXTURES / "estimator-v1.pickle").read_bytes()
    assert in_a_fresh_process(pickled, "value.predict([[200, 0], [3, 3]]).tolist()") == [1, 0]
    estimator = pickle.loads(pickled)
    assert type(estimator) is kmeans.KMeans
    assert estimator.cluster_centers_.tolist() == [[2, 1], [252, 1]]
    assert (estimator.labels_.tolist(), estimator.inertia_) == ([0, 0, 1, 1], 20)
    assert (estimator.get_params()["random_state"], estimator.model_.columns) == (7, ("a", "b"))


def test_a_pickled_epoch_profile_and_sweep_of_version_1_load_whole():
    pickled = (FIXTURES / "results-v1.pickle").read_bytes()
    names = in_a_fresh_process(pickled, "[type(each).__name__ for each in value]")
    assert names == ["Epoch", "Profile", "Sweep"]
    epoch, profile, sweep = pickle.loads(pickled)
    assert (type(epoch), epoch.index, epoch.inertia, epoch.shift) == (kmeans.Epoch, 1, 40, 10)
    assert epoch.centroids.tolist() == [[2, 1], [252, 1]]
    assert (profile.phases["assign"].calls, profile.devices) == (2, ("cpu (avx2)",))
    assert "this process" in str(profile)
    assert (type(sweep), sweep.best_k) == (kmeans.Sweep, None)
    assert sweep.scores["inertia"].to_dict() == {1: 62520, 2: 20, 3: 10}
    assert [model.inertia for model in sweep.models.values()] == [62520, 20, 10]
    assert sweep.rule in repr(sweep)


def test_a_notebook_shows_it(model):
    assert f"{model.counts.max():,}" in model._repr_html_()


def test_pickles_name_no_module_but_the_package(model):
    sweep = kmeans.sweep(POINTS, [2], effort=0)
    estimators = kmeans.KMeans(2).fit(POINTS), kmeans.MiniBatchKMeans(2).fit(POINTS)
    pickled = pickle.dumps([model, model.history, sweep, *estimators])
    assert b"kmeans." not in pickled
    names = in_a_fresh_process(pickled, "[type(each).__name__ for each in value]")
    assert names == ["Model", "tuple", "Sweep", "KMeans", "MiniBatchKMeans"]


def test_an_estimator_that_names_its_defining_modules_loads_whole():
    estimator, epoch = pickle.loads((FIXTURES / "estimator-v1-modules.pickle").read_bytes())
    assert (type(estimator), type(epoch)) == (kmeans.MiniBatchKMeans, kmeans.Epoch)
    assert estimator.predict([[200, 0], [3, 3]]).tolist() == [1, 0]
    assert estimator.model_.history[0] == epoch
