"""Frames, rasters and files go in, and results come back in their form."""

import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kmeans
from tests import reference

POINTS = reference.blobs(600, 3, 4, dtype=np.float64)
FRAME = pd.DataFrame(POINTS, pd.RangeIndex(1000, 1600), ["a", "b", "c"]).assign(name="x")
RASTER = xr.DataArray(
    POINTS.T.reshape(3, 20, 30),
    {"band": ["a", "b", "c"], "y": np.arange(20) / 2},
    ("band", "y", "x"),
)


def fit(points, **keywords):
    return kmeans.fit(points, 4, init="k-means++", max_iter=3, **keywords)


def refuse(*args, **kwargs):
    raise AssertionError("computed")


def shards(frame, folder):
    for number, rows in ((2, np.s_[:250]), (10, np.s_[250:])):
        frame.iloc[rows].to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def model():
    return fit(FRAME)


def test_every_source_gives_the_arrays_bits(tmp_path):
    FRAME.to_csv(tmp_path / "table.csv")
    np.save(tmp_path / "array.npy", POINTS)
    (tmp_path / "shards").mkdir()
    expected = fit(POINTS)
    assert expected.columns is None
    for source in (
        FRAME,
        dd.from_pandas(FRAME, 3),
        tmp_path / "table.csv",
        shards(FRAME, tmp_path / "shards"),
        kmeans.read(RASTER.chunk(y=7), feature_dim="band"),
    ):
        model = fit(source)
        assert (reference.bits(model), model.columns) == (reference.bits(expected), ("a", "b", "c"))
    assert reference.bits(fit(str(tmp_path / "*.npy"))) == reference.bits(expected)


def test_weights_may_be_a_column_or_a_series(tmp_path):
    frame = FRAME.assign(w=np.arange(600) % 5)
    lazy, expected = dd.from_pandas(frame, 3), fit(POINTS, sample_weight=frame.w, standardize=True)
    for source, weights in (
        (frame, "w"),
        (lazy, "w"),
        (shards(frame, tmp_path), "w"),
        (kmeans.read(lazy, exclude="w"), lazy.w),
    ):
        model = fit(source, sample_weight=weights, standardize=True)
        assert reference.bits(model) == reference.bits(expected)
    assert np.array_equal(np.bincount(model.predict(frame)), model.counts)


def test_a_frames_results_keep_its_index_and_match_columns_by_name(model):
    shuffled = FRAME[["name", "c", "a", "b"]].assign(extra=1.5)
    labels = pd.Series(model.predict(POINTS), FRAME.index, name="cluster")
    distances = pd.DataFrame(model.transform(POINTS), FRAME.index)
    pd.testing.assert_series_equal(model.predict(shuffled), labels)
    pd.testing.assert_frame_equal(model.transform(shuffled), distances)

    lazy = kmeans.read(dd.from_pandas(shuffled, 3), keep="name")
    with dask.config.set(scheduler=refuse):
        lazy_labels = model.predict(lazy)
    pd.testing.assert_series_equal(lazy_labels.compute(), labels)
    with pytest.raises(ValueError, match="no column 'b', which the model"):
        model.predict(FRAME.drop(columns="b"))


def test_assign_gives_the_table(model, tmp_path):
    expected = {
        "row": list(range(600)),
        "name": ["x"] * 600,
        "cluster": model.predict(POINTS).tolist(),
        "distance": model.transform(POINTS).min(axis=1).tolist(),
    }
    for source in FRAME, dd.from_pandas(FRAME, 3), shards(FRAME, tmp_path):
        table = model.assign(kmeans.read(source, keep="name"))
        assert isinstance(table, pd.DataFrame if source is FRAME else dd.DataFrame)
        assert list(dask.compute(table)[0].to_dict("list").items()) == list(expected.items())
    assert model.assign(POINTS[:0]).columns.tolist() == ["row", "cluster", "distance"]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_raster_with_a_border(lazy):
    raster = (RASTER * 100).astype(np.int16).where(RASTER.y >= 1, -9999)
    raster = raster.chunk(y=7) if lazy else raster
    model = fit(kmeans.read(raster, feature_dim="band", nodata=-9999), missing="skip")
    inside = (POINTS[60:] * 100).astype(np.int16)
    assert (reference.bits(model), model.n_skipped) == (reference.bits(fit(inside)), 60)

    labels, table = model.predict(raster.transpose("y", "band", "x")), model.assign(raster)
    assert (labels.dims, labels.chunks is not None) == (("y", "x"), lazy)
    assert labels.y.equals(RASTER.y)
    assert labels.values.ravel().tolist() == [-1] * 60 + model.predict(inside).tolist()
    assert table.cluster.equals(labels)
    assert np.array_equal(table.distance.isnull(), labels == -1)
    assert model.transform(raster).shape == (20, 30, 4)


def test_errors_name_the_place(model, tmp_path):
    frame, raster = FRAME.copy(), RASTER.copy()
    frame.loc[1302, "b"] = raster[1, 10, 2] = np.nan
    for source, place in (
        (frame, r"row 302 \(index 1302\), column 'b'"),
        (dd.from_pandas(frame, 2), r"row (302|2 of partition 1 \(index 1302\)), column 'b'"),
        (shards(frame, tmp_path), r"row 52 of .*part-10.parquet, column 'b'"),
        (kmeans.read(raster, feature_dim="band"), r"pixel \(y=10, x=2\) .* band 'b'"),
    ):
        with pytest.raises(ValueError, match=f"NaN at {place}"):
            fit(source)
        with pytest.raises(ValueError, match=f"NaN at {place}"):
            dask.compute(model.predict(source))


def test_workers_name_the_file_too(model, client, tmp_path):
    folder = shards(FRAME.mask(FRAME.a == FRAME.a[1302]), tmp_path)
    place = r"NaN at row 52 of .*part-10.parquet, column 'a'"
    with pytest.raises(ValueError, match=place):
        fit(folder, client=client, metric="cosine")
    with pytest.raises(ValueError, match=place):
        client.compute(model.predict(folder)).result()


def test_importing_loads_nothing_heavy():
    code = "import sys, kmeans; print({'dask', 'numba', 'pandas', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
