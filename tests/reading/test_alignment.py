"""A result that is assigned to its source gives each row its own label, whatever the index."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import kmeans
from tests import reference
from tests.reading.common import no_computing

POINTS = reference.blobs(600, 3, 4, dtype=np.float64).round(6)  # pandas 2 misreads more digits
POINTS[::17, 1] = np.nan
FEATURES = ["a", "b", "c"]
FRAME = pd.DataFrame(POINTS, columns=FEATURES).assign(id=range(600), name="x")
THIRDS = [FRAME[start:stop].reset_index(drop=True) for start, stop in pairwise([0, 150, 400, 600])]


def csv_files(folder):
    for number, third in enumerate(THIRDS):
        third.to_csv(folder / f"{number}.csv", index=False)
    return dd.read_csv(folder / "*.csv")


def parquet_files(folder, **options):
    dd.from_pandas(FRAME.assign(wide="y" * 200, p=1, q=2, r=3), 8).to_parquet(
        folder, write_index=False
    )
    return dd.read_parquet(folder, **options)


def indexed(index, sort=False):
    return dd.from_pandas(FRAME.set_axis(index), 4, sort=sort)


def where(frame, condition):
    return frame[condition(frame)]


FRAMES = {
    "CSV files": csv_files,
    "Parquet files": parquet_files,
    "some columns of Parquet files": lambda folder: parquet_files(folder)[list(FRAME)],
    "Parquet files, filtered": lambda folder: where(parquet_files(folder), lambda f: f.a > 0),
    "one partition": lambda _: dd.from_pandas(FRAME.set_axis([7] * 600), 1),
    "repeats within partitions": lambda _: indexed(np.arange(600) % 7),
    "repeats, with divisions": lambda _: indexed(np.arange(600) % 7, sort=True),
    "an index with gaps": lambda _: indexed(np.where(np.arange(600) % 3, 1.5, np.nan)),
    "empty partitions": lambda _: where(indexed(range(600)), lambda f: f.id // 150 % 2 == 1),
    "persisted": lambda folder: csv_files(folder).persist(scheduler="sync"),
}
# Dask cannot assign any array to these, or none in a fixed order.
REARRANGED = {
    "concatenated": lambda _: dd.concat([dd.from_pandas(third, 2) for third in THIRDS]),
    "repartitioned": lambda folder: csv_files(folder).repartition(npartitions=5),
    "shuffled": lambda folder: csv_files(folder).shuffle("a", ignore_index=True),
    "merged": lambda folder: csv_files(folder).merge(indexed(range(600))[["id"]], broadcast=False),
}


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(FRAME[FEATURES], 4, init="k-means++", missing="skip")


@pytest.mark.parametrize("make", (FRAMES | REARRANGED).values(), ids=FRAMES | REARRANGED)
def test_a_models_results_line_up_with_a_dask_frame(model, make, tmp_path):
    frame = make(tmp_path)
    n = len(frame)
    with no_computing():
        frame["cluster"] = model.predict(frame)
        frame["first"] = model.transform(frame)[0]
        table = model.assign(kmeans.read(frame, columns=FEATURES, keep="id"))
        frame[["row", "twin", "again", "distance"]] = table[["row", "id", "cluster", "distance"]]
    for chosen in frame, frame[["id", "cluster", "first", "row", "twin", "again", "distance"]]:
        found = chosen.compute()
        distances = model.transform(POINTS[found["id"]])
        assert_array_equal(found["cluster"], model.predict(POINTS[found["id"]]))
        assert_array_equal(found["first"], distances[:, 0])
        assert_array_equal(found["row"], range(n))
        assert_array_equal(found["twin"], found["id"])
        assert_array_equal(found["again"], found["cluster"])
        assert_array_equal(found["distance"], distances.min(axis=1))
    assert -1 in found["cluster"].to_numpy()


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_an_estimators_arrays_line_up_with_a_dask_frame(make, tmp_path):
    frame = make(tmp_path)
    fitted = kmeans.KMeans(4, init=np.eye(4, 3), max_iter=1, missing="skip").fit(frame[FEATURES])
    frame["fitted"] = fitted.labels_
    frame["predicted"] = fitted.predict(frame)
    frame["first"] = fitted.transform(frame)[:, 0]
    found = frame.compute()
    own = FRAME[FEATURES].iloc[found["id"]]
    assert_array_equal(found["fitted"], fitted.predict(own))
    assert_array_equal(found["predicted"], found["fitted"])
    assert_array_equal(found["first"], fitted.transform(own)[:, 0])


def test_they_line_up_on_a_cluster(model, client, tmp_path):
    frame = REARRANGED["shuffled"](tmp_path)
    frame["cluster"] = model.predict(frame, client=client)
    frame["row"] = model.assign(frame, client=client)["row"]
    found = client.compute(frame).result()
    assert_array_equal(found["cluster"], model.predict(POINTS[found["id"]]))
    assert_array_equal(found["row"], range(600))


def test_a_frame_that_dask_cannot_line_up_with_itself_is_refused(model, tmp_path):
    frame = csv_files(tmp_path)
    frame["twin"] = frame["id"].to_dask_array()
    with pytest.raises(ValueError, match=r"by index.*from_delayed"):
        model.predict(frame)
    frame = dd.from_delayed(frame.to_delayed())
    frame["cluster"] = model.predict(frame)
    assert_array_equal(frame["cluster"].compute(), model.predict(POINTS))


def test_a_series_of_vectors_lines_up(model):
    vectors = pd.DataFrame({"id": range(600), "v": list(POINTS)}, np.arange(600) % 150)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(vectors, 4, sort=False)
    frame["cluster"] = kmeans.fit(frame["v"], 4, init=model.centroids, missing="skip").predict(
        frame["v"]
    )
    assert_array_equal(frame["cluster"].compute(), model.predict(POINTS))


@pytest.mark.parametrize("make", [csv_files, parquet_files])
def test_a_part_of_a_table_keeps_its_row_numbers(model, make, tmp_path):
    table = model.assign(kmeans.read(make(tmp_path), columns=FEATURES, keep="id"))
    parts = table.partitions[1].compute(), table[table["cluster"] == 1].compute(), table.tail()
    for part in *parts, table.head():
        assert len(part)
        assert_array_equal(part["row"], part["id"])


def test_partitions_that_dask_merged_are_not_misnumbered(model, tmp_path):
    table = model.assign(parquet_files(tmp_path, columns=FEATURES))
    with pytest.raises(ValueError, match="Pick the partitions first"):
        table.partitions[1].compute()
    with dask.config.set({"optimization.tune.active": False}):
        assert_array_equal(table.partitions[1].compute()["row"], range(75, 150))


def test_a_dask_arrays_results_have_its_chunks(model):
    rows = da.from_array(POINTS, ((200, 0, 400), (2, 1)))
    filtered = rows[rows[:, 0] > 0]
    assert model.predict(rows).chunks == rows.chunks[:1]
    chosen = filtered[model.predict(filtered) == 1]
    assert_array_equal(chosen, POINTS[(POINTS[:, 0] > 0) & (model.predict(POINTS) == 1)])


@pytest.mark.parametrize("chunks", [None, {"y": 7, "x": 11}])
def test_a_rasters_results_line_up_with_its_dataset(model, chunks):
    coords = {"band": FEATURES, "y": np.arange(20) % 3, "x": np.arange(30)[::-1]}
    bands = xr.DataArray(POINTS.T.reshape(3, 20, 30), coords, list(coords))
    dataset = xr.Dataset({"bands": bands.chunk(chunks) if chunks else bands})
    turned = kmeans.read(dataset["bands"].transpose("x", "band", "y"), feature_dim="band")
    dataset["cluster"] = model.predict(turned)
    assert_array_equal(dataset["cluster"].transpose("y", "x").values.ravel(), model.predict(POINTS))
