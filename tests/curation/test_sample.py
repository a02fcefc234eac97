"""`Model.sample`: equally many rows of each cluster."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import kmeans

SIZES = [3, 40, 0, 400, 57]
CLUSTERS = np.random.default_rng(0).permutation(np.repeat(range(5), SIZES))
ROWS = np.column_stack([100 * CLUSTERS, np.random.default_rng(1).integers(9, size=500)])
MODEL = kmeans.Model.from_centroids(np.column_stack([100.0 * np.arange(5), np.zeros(5)]))
EVERYTHING = MODEL.assign(ROWS)


def counts_of(sample):
    return np.bincount(sample["cluster"], minlength=5)


@given(st.integers(1, 500), st.sampled_from(["random", "nearest", "farthest"]))
def test_the_size_is_exact_and_only_a_spent_cluster_gives_fewer(size, pick):
    sample = MODEL.sample(ROWS, size, pick=pick)
    counts = counts_of(sample)
    assert len(sample) == size
    assert ((counts >= counts.max() - 1) | (counts == SIZES)).all()
    pd.testing.assert_frame_equal(sample, EVERYTHING[EVERYTHING["row"].isin(sample["row"])])


@pytest.mark.parametrize("pick", ["nearest", "farthest"])
def test_rows_are_picked_by_distance_and_the_first_wins_a_tie(pick):
    ranked = EVERYTHING.sort_values(["distance", "row"], ascending=[pick == "nearest", True])
    expected = ranked.groupby("cluster").head(10).sort_index()
    pd.testing.assert_frame_equal(MODEL.sample(ROWS, per_cluster=10, pick=pick), expected)


def test_every_row_of_a_cluster_is_as_likely():
    samples = [MODEL.sample(ROWS, per_cluster=20, random_state=seed) for seed in range(100)]
    times = np.bincount(pd.concat(samples)["row"], minlength=500)
    assert (times[CLUSTERS == 0] == 100).all()
    assert (np.abs(times[CLUSTERS == 1] - 50) < 20).all()  # 4 standard deviations


@pytest.mark.parametrize("amount", [{"size": 101}, {"size": 0.3}, {"per_cluster": 45}])
@pytest.mark.parametrize("pick", ["random", "farthest"])
def test_no_layout_changes_the_sample(monkeypatch, amount, pick):
    monkeypatch.setattr("kmeans.engine.placement.layout.STREAMED_BLOCK_BYTES", 500)
    expected = MODEL.sample(ROWS, pick=pick, **amount)
    for chunks in (13, 1), (200, 2):
        lazy = MODEL.sample(da.from_array(ROWS, chunks), pick=pick, **amount)
        pd.testing.assert_frame_equal(lazy.compute(), expected)


def test_a_share_is_of_the_rows_that_are_not_left_out():
    rows = np.where(np.arange(500)[:, None] < 100, np.nan, ROWS)
    model = kmeans.fit(rows, 4, missing="skip")
    sample = model.sample(rows, 0.5, without=pd.Series(range(199, 50, -1)))
    assert len(sample) == 150
    assert sample["row"].min() >= 200
    assert model.sample(rows, 1.0, without=[])["row"].tolist() == list(range(100, 500))
    assert len(model.sample(da.from_array(rows), 1.0, without=range(500)).compute()) == 0
    with pytest.raises(ValueError, match="size=401 is more than the 400 rows"):
        model.sample(rows, 401)


def test_the_table_has_the_form_of_assign(tmp_path):
    frame = pd.DataFrame(ROWS, np.arange(500)[::-1] // 2, ["x", "y"])
    frame = frame.assign(name=[f"n{i}" for i in range(500)], cluster="old")
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    rows = MODEL.sample(ROWS, 50)["row"].tolist()
    for source in frame, dd.from_pandas(frame, 3, sort=False), tmp_path / "rows.parquet":
        points = kmeans.read(source, keep=["name", "cluster"])
        sample, whole = MODEL.sample(points, 50), MODEL.assign(points)
        assert type(sample) is type(whole)
        assert sample.dtypes.to_dict() == whole.dtypes.to_dict()
        sample, whole = dd.compute(sample, whole)
        pd.testing.assert_frame_equal(sample, whole.iloc[rows])
    points = kmeans.read(pa.Table.from_pandas(frame, preserve_index=False), keep="name")
    assert MODEL.sample(points, 50).equals(MODEL.assign(points).take(rows))
    raster = xr.DataArray(ROWS.reshape(20, 25, 2), dims=("y", "x", "band"))
    assert MODEL.sample(kmeans.read(raster, feature_dim="band"), 50)["row"].tolist() == rows


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either size or per_cluster"),
        ({"size": 5, "per_cluster": 1}, ValueError, "either size or per_cluster"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 10.0}, ValueError, "a share above 0 and up to 1"),
        ({"size": True}, TypeError, "size must be"),
        ({"per_cluster": 0.5}, TypeError, "per_cluster must be"),
        ({"size": 5, "pick": "best"}, ValueError, "pick must be one of"),
        ({"size": 5, "without": ["doc-1"]}, TypeError, "must be row numbers"),
        ({"size": 5, "without": CLUSTERS > 1}, TypeError, "must be row numbers"),
        ({"size": 5, "without": [500]}, ValueError, "names row 500, but points has 500 rows"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        MODEL.sample(ROWS, **arguments)
