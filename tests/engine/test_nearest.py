"""Each row's few nearest centroids, in every form."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import kmeans
from kmeans.command import main
from kmeans.command.writing import tables
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.cpu import ranking
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.interface import Block
from tests import reference, strategies

POINTS = reference.blobs(600, 5, 12)
FRAME = pd.DataFrame(POINTS, columns=list("abcde"), index=np.arange(600) % 50)
kernels = CpuKernels()


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(FRAME, 12, effort=0, missing="skip")


def assert_ranked(rows, centroids, n):
    block = Block(rows, kernels.extent(rows).largest)
    labels, squares = kernels.nearest(block, centroids, n)
    everything = kernels.all_distances(block, centroids)
    assert_array_equal(labels, np.argsort(everything, axis=1, kind="stable")[:, :n])
    assert_array_equal(squares, np.sort(everything, axis=1)[:, :n])


@given(st.data(), strategies.points(300, min_rows=40))
def test_ranks_are_those_of_all_canonical_distances(data, points):
    rng, rows = np.random.default_rng(len(points)), kernels.adopt(points)
    centroids = rows[rng.integers(len(rows), size=data.draw(st.integers(1, 200)))]
    n = data.draw(st.integers(1, min(len(centroids), 20)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_LEAST_SCREENED", data.draw(st.sampled_from([0, 2**40])))
        assert_ranked(rows, centroids.astype(working_dtype(rows.dtype)), n)


@pytest.mark.parametrize(("d", "k", "n"), [(3, 5000, 7), (40, 700, 60), (150, 300, 10)])
@pytest.mark.parametrize("far", [0, 300])
def test_every_screen_ranks_ties_and_tight_clusters(d, k, n, far):
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(2500 + k, d)) + far * rng.integers(2, size=(2500 + k, 1))
    assert_ranked(values[k:].astype(np.float32), values[:k].astype(np.float32), n)


@given(st.data(), strategies.points(300))
def test_two_ranks_in_lanes_are_those_of_all_canonical_distances(data, points):
    rng, rows = np.random.default_rng(len(points)), kernels.adopt(points)
    centroids = rows[rng.integers(len(rows), size=data.draw(st.integers(3, 100)))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_LEAST_IN_LANES", 0)
        assert_ranked(
            rows, centroids.astype(working_dtype(rows.dtype)), data.draw(st.integers(1, 2))
        )


@pytest.mark.parametrize(("d", "k"), [(1, 40), (8, 256), (13, 100), (300, 9)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("noise", [0, 1e-7, 1])
def test_lanes_rank_ties_and_near_ties(d, k, dtype, noise):
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(1001 + k, d)) + noise * rng.normal(size=(1001 + k, d))
    for n in (1, 2):
        assert_ranked(values[k:].astype(dtype), values[:k].astype(dtype), n)


def test_a_kept_packing_serves_rows_of_any_size():
    centroids = reference.blobs(200, 64, 9)
    centroids.flags.writeable = False
    for factor in (1, 1e-20, 1e20, 1):
        assert_ranked(reference.blobs(100, 64, 9, seed=1) * np.float32(factor), centroids, 3)


def test_no_matrix_of_all_distances_is_made():
    rows = reference.blobs(20_000, 8, 50)
    model = kmeans.fit(rows, 2000, init="random", max_iter=1)
    model.nearest(rows, 3)
    tracemalloc.start()
    model.nearest(rows, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 4 / 8


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_agrees_with_predict_and_transform(metric):
    model = kmeans.fit(POINTS, 12, metric=metric, effort=0)
    labels, distances = model.nearest(POINTS, 4)
    assert (labels.dtype, labels.shape) == (np.int32, (600, 4))
    assert_array_equal(labels[:, 0], model.predict(POINTS))
    assert_array_equal(distances, np.sort(model.transform(POINTS))[:, :4])


@pytest.mark.parametrize(
    ("points", "kind"),
    [
        (da.from_array(POINTS, (170, 5)), da.Array),
        (FRAME, pd.DataFrame),
        (pl.from_pandas(FRAME), pl.DataFrame),
        (dd.from_pandas(FRAME, 3, sort=False), dd.DataFrame),
    ],
)
def test_results_come_in_the_callers_form(model, points, kind):
    expected = model.nearest(POINTS, 3)
    for result, values in zip(model.nearest(points, 3), expected, strict=True):
        assert isinstance(result, kind)
        assert_array_equal(result.compute() if hasattr(result, "compute") else result, values)
    table = model.assign(points, nearest=3)
    table = table.compute() if hasattr(table, "compute") else table
    assert list(table.columns)[-3:] == ["distance_2", "cluster_3", "distance_3"]
    assert_array_equal(table["cluster_3"], expected[0][:, 2])
    assert_array_equal(table["distance_2"], expected[1][:, 1])


def test_a_raster_gets_a_dimension_of_ranks():
    raster = xr.DataArray(POINTS.reshape(20, 30, 5), dims=("y", "x", "band"))
    model = kmeans.fit(kmeans.read(raster, feature_dim="band"), 6, effort=0)
    labels, _ = model.nearest(raster, 2)
    assert labels.dims == ("y", "x", "rank")
    assert_array_equal(labels.data.reshape(-1, 2), model.nearest(POINTS, 2)[0])
    assert_array_equal(model.assign(raster, nearest=2)["cluster_2"], labels[..., 1])


def test_a_skipped_row_has_no_ranks_and_a_kept_name_makes_way(model):
    frame = FRAME.assign(a=FRAME["a"].where(np.arange(600) != 1), cluster_2="mine")
    table = model.assign(kmeans.read(frame, keep="cluster_2"), nearest=2)
    assert table.iloc[1][["cluster", "cluster_2"]].tolist() == [-1, -1]
    assert np.isnan(table["distance_2"].iloc[1])
    assert set(table["cluster_2_input"]) == {"mine"}


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (13, ValueError), (2.0, TypeError)])
def test_bad_counts_are_refused(model, n, error):
    with pytest.raises(error, match="n must be"):
        model.nearest(POINTS, n)


@pytest.mark.cluster
def test_the_command_ranks_and_sorts(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tables, "GATHERED_BYTES", 4000)
    model.save("model.npz")
    for number in range(3):
        FRAME[200 * number : 200 * number + 200].to_parquet(f"{number}.parquet", index=False)
    command = ["predict", "model.npz", "*.parquet", "--sort-by-distance"]
    assert main(command) == 2
    assert main([*command, "--partition-by-cluster", "--nearest", "13"]) == 2
    assert "--nearest must be at most the 12 clusters" in capsys.readouterr().err
    assert main([*command, "--partition-by-cluster", "--nearest", "2"]) == 0
    expected = model.assign(POINTS, nearest=2).sort_values("distance", kind="stable")
    for cluster, rows in expected.groupby("cluster"):
        written = pd.read_parquet(f"kmeans-out/labels/cluster={cluster}")
        assert written.to_dict("list") == rows.drop(columns="cluster").to_dict("list")
