"""Every kind of input gives the plain array's result, by every way in."""

import json
import sys
import tracemalloc
from collections import namedtuple
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import kmeans
from kmeans.command import main
from kmeans.reading.tables import arrow_frames
from tests.reading.common import no_computing, rows_of

# Whole numbers, which every dtype here holds exactly.
X = (np.random.default_rng(0).integers(0, 9, (60, 4)) + np.arange(60)[:, None] % 3 * 50.0) + 1
NAMES = ["a", "b", "c", "d"]
FRAME = pd.DataFrame(X, columns=NAMES)
TOWNS = FRAME.assign(town="Ulm")
VECTORS = pd.DataFrame({"id": np.arange(60), "emb": list(X)})
LABELS = np.arange(60) % 3


class Offers:
    """An array of an unknown library, which has one protocol and nothing else."""

    def __init__(self, array, *protocol):
        for name in protocol:
            setattr(self, name, getattr(array, name))


def dlpack(array):
    return Offers(array, "__dlpack__", "__dlpack_device__")


def objects(cells):
    return pd.Series(list(cells), dtype=object).to_numpy()


def open_hdf5():
    with h5py.File("open.h5", "a") as file:
        file.require_dataset("x", X.shape, X.dtype, data=X)
        return "open.h5"


def saved(name, write):
    write(name)
    return name


def torch():
    return pytest.importorskip("torch")


KINDS = {
    "list of lists": X.tolist,
    "list of vectors": lambda: list(X),
    "list of foreign vectors": lambda: list(map(dlpack, X)),
    "__array__": lambda: Offers(X, "__array__"),
    "__array_interface__": lambda: Offers(X, "__array_interface__"),
    "DLPack": lambda: dlpack(X),
    "bfloat16": lambda: X.astype(ml_dtypes.bfloat16),
    "bfloat16 by __array__": lambda: Offers(X.astype(ml_dtypes.bfloat16), "__array__"),
    "lazy bfloat16": lambda: da.from_array(X.astype(ml_dtypes.bfloat16), 25),
    "tensor": lambda: torch().tensor(X, requires_grad=True),
    "bfloat16 tensor": lambda: torch().tensor(X).bfloat16(),
    "Series of tensors": lambda: pd.Series(list(torch().tensor(X, requires_grad=True))),
    "objects": lambda: X.astype(object),
    "object array of vectors": lambda: objects(X),
    "object column of vectors": lambda: VECTORS[["emb"]].to_numpy(),
    "pandas array of vectors": lambda: pd.array(X.tolist(), pd.ArrowDtype(pa.list_(pa.float64()))),
    "Series of vectors": lambda: pd.Series(list(X)),
    "Series of lists": lambda: pd.Series(X.tolist(), name="emb"),
    "Series of matrices": lambda: pd.Series(list(X[:, None])),
    "Series of foreign vectors": lambda: pd.Series(objects(map(dlpack, X))),
    "Series of two dtypes": lambda: pd.Series([*X[:9].astype("f4"), *X[9:]]),
    "Series of bfloat16": lambda: pd.Series(list(X.astype(ml_dtypes.bfloat16))),
    "Series of sparse rows": lambda: pd.Series(objects(scipy.sparse.csr_matrix(X))),
    "h5py": lambda: h5py.File(open_hdf5(), "a")["x"],
    "Zarr": lambda: zarr.array(X, chunks=(25, 4)),
    "DataArray": lambda: xr.DataArray(X, dims=("row", "feature")),
    "pandas": lambda: TOWNS,
    "pandas vectors": lambda: VECTORS,
    "Dask frame": lambda: dd.from_pandas(TOWNS, 2),
    "Polars": lambda: pl.from_pandas(TOWNS),
    "Polars in chunks": lambda: pl.concat([pl.from_pandas(it) for it in (FRAME[:7], FRAME[7:])]),
    "Polars query": lambda: pl.from_pandas(FRAME).lazy(),
    "Polars lists": lambda: pl.from_pandas(VECTORS),
    "Polars arrays": lambda: pl.DataFrame({"emb": X}),
    "Polars objects": lambda: pl.Series("emb", list(map(dlpack, X)), pl.Object),
    "Polars Series": lambda: pl.Series(X),
    "Arrow": lambda: pa.table(TOWNS.set_axis(np.arange(60) ** 2)),
    "Arrow batch": lambda: pa.record_batch(FRAME),
    "Arrow stream": lambda: pa.table(FRAME).to_reader(25),
    "Arrow's C interface": lambda: Offers(pa.table(FRAME), "__arrow_c_stream__"),
    "Arrow lists": lambda: pa.chunked_array([X[:7].tolist(), X[7:].tolist()]),
    "Arrow tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    "records": lambda: TOWNS.to_dict("records"),
    "structured array": lambda: TOWNS.to_records(index=False),
    "structured vectors": lambda: np.array([(row,) for row in X], [("emb", ">f8", 4)]),
}
FILES = {
    "npy": lambda: saved("x.npy", lambda name: np.save(name, X)),
    "hdf5": open_hdf5,
    "csv": lambda: saved("x.csv", TOWNS.to_csv),
    "parquet of vectors": lambda: saved("x.parquet", VECTORS.to_parquet),
    "arrow": lambda: saved("x.arrow", pl.from_pandas(TOWNS).write_ipc),
}


def values(result):
    return np.asarray(result.compute() if hasattr(result, "compute") else result)


def fitted(points):
    return kmeans.fit(points, 3, init=X[:3], max_iter=2)


@pytest.fixture(scope="module")
def expected():
    return fitted(X)


@pytest.mark.filterwarnings("error", "ignore:X has columns that are not numbers")
@pytest.mark.parametrize("kind", [*KINDS, *FILES])
def test_every_way_in_takes_it(kind, expected):
    make = {**KINDS, **FILES}[kind]
    assert_array_equal(rows_of(make()), X)
    model, estimator = fitted(make()), kmeans.KMeans(3, init=X[:3], max_iter=2)
    distances = pytest.approx(expected.transform(X), abs=1e-4)  # some kinds are float32
    assert model.centroids == pytest.approx(expected.centroids)
    for each in model, expected:
        assert_array_equal(values(each.predict(make())), LABELS)
    assert values(model.transform(make())) == distances
    assert_array_equal(values(model.assign(make())["cluster"]), LABELS)

    assert values(estimator.fit_transform(make())) == distances
    assert_array_equal(estimator.cluster_centers_, model.centroids)
    assert_array_equal(values(estimator.predict(make())), LABELS)
    assert estimator.score(make()) == pytest.approx(-model.inertia)
    assert estimator.model_.columns == model.columns


@pytest.mark.parametrize("kind", ["DLPack", "Polars", "object array of vectors", "Zarr"])
def test_a_sweep_takes_it(kind, expected):
    assert kmeans.sweep(KINDS[kind](), [3], effort=0).models[3].inertia == expected.inertia


@pytest.mark.cluster
@pytest.mark.parametrize("kind", FILES)
def test_the_command_takes_it(kind, expected, client, tmp_path, capsys):
    np.save("start.npy", X[:3])
    path, on = str(tmp_path / FILES[kind]()), ["--scheduler", client.scheduler.address, "--json"]
    assert main(["fit", path, "-k3", "--init", "start.npy", "--out", str(tmp_path / "o"), *on]) == 0
    assert json.loads(capsys.readouterr().out)["inertia"] == expected.inertia


@pytest.mark.parametrize("kind", ["h5py", "Zarr", "Polars", "DLPack"])
def test_workers_take_it(kind, expected, client):
    model = kmeans.fit(KINDS[kind](), 3, init=X[:3], client=client)
    assert_array_equal(model.centroids, expected.centroids)


@pytest.mark.parametrize("kind", ["h5py", "Zarr", "lazy bfloat16"])
def test_it_stays_lazy(kind, expected):
    with no_computing():
        assert isinstance(expected.predict(KINDS[kind]()), da.Array)


@pytest.mark.parametrize("kind", ["__array__", "__array_interface__", "DLPack"])
def test_an_array_is_not_copied(kind):
    assert np.shares_memory(kmeans.read(KINDS[kind]()).values, X)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_a_frame_is_copied_once_and_its_vectors_not_at_all(make, monkeypatch):
    monkeypatch.setattr(arrow_frames, "_SLAB_ROWS", 1024)
    rows = np.random.default_rng(0).random((100_000, 8))
    frame = make({str(index): column.copy() for index, column in enumerate(rows.T)})
    kmeans.read(make({"x": [1.0]})).values.sum()  # which loads modules that would be counted
    tracemalloc.start()
    found, peak = kmeans.read(frame).values, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.flags.c_contiguous
    assert peak < 1.2 * rows.nbytes
    assert_array_equal(found, rows)
    vectors = make(pa.table({"emb": pa.FixedSizeListArray.from_arrays(rows.ravel(), 8)}))
    assert np.shares_memory(kmeans.read(vectors).values, rows)


@pytest.mark.parametrize("make", [pl.from_pandas, pa.table])
def test_frames_are_matched_by_name_and_get_their_own_kind_back(make, expected):
    model, shuffled = fitted(FRAME), TOWNS[["d", "town", "b", "a", "c"]].assign(cluster=7)
    frame = make(shuffled)
    labels, distances = model.predict(frame), model.transform(frame)
    table = model.assign(kmeans.read(frame, keep=["town", "cluster"]))
    assert (type(labels), type(distances), type(table)) == (type(frame["a"]), *[type(frame)] * 2)
    assert values(labels).dtype == np.int32
    assert_array_equal(labels, LABELS)
    same = model.assign(kmeans.read(shuffled, keep=["town", "cluster"]))
    pd.testing.assert_frame_equal(table.to_pandas(), same, check_dtype=False)
    assert len(model.predict(frame[:0])) == len(model.assign(frame[:0])) == 0
    start = kmeans.fit(FRAME, 3, init=make(FRAME[:3][NAMES[::-1]]), max_iter=2)
    assert_array_equal(start.centroids, expected.centroids)
    with pytest.raises(ValueError, match="no column 'c', which the model asks for"):
        model.predict(make(FRAME.drop(columns="c")))


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", [int, float])
def test_a_null_is_missing(make, kind):
    cells = [*map(kind, range(0, 140_000, 2)[::-1]), None]
    frame = make({"a": [kind(1)] * len(cells), "b": cells, "w": [2] * len(cells)})
    with pytest.raises(ValueError, match="at row 70000, column 'b'"):
        kmeans.fit(frame, 1, init="random", sample_weight="w")
    model = kmeans.fit(frame, 1, init="random", missing="skip", sample_weight=frame["w"])
    assert model.centroids.tolist() == [[1, 69999, 2]]
    assert values(model.predict(frame))[-2:].tolist() == [0, -1]


def test_polars_own_types():
    frame = pl.DataFrame({"a": [1, 2], "b": ["0.5", "1.5"], "c": ["x", "y"], "d": ["x", "y"]})
    types = {"a": pl.Int128, "b": pl.Decimal(5, 2), "c": pl.Categorical, "d": pl.Enum(["x", "y"])}
    points = kmeans.read(frame.cast(types), keep="all")
    assert points.values.tolist() == [[1, 0.5], [2, 1.5]]
    assert kmeans.fit(points, 1).assign(points).select(*types).schema == frame.cast(types).schema


@pytest.mark.parametrize(
    "points",
    [
        [[1, None], [3, 4]],
        np.array([[1, pd.NA], [3, 4]]),
        [np.ma.array([1, 9], mask=[0, 1]), np.array([3, 4])],
        objects([None, [3, 4]]),
        pd.Series([np.ma.array([[1, 9]], mask=[[0, 1]]), np.array([[3, 4]])]),
        [{"a": 1}, {"b": 4, "a": 3}],
        SimpleNamespace(__array__=lambda *_, **__: np.ma.masked_equal([[1, 9], [3, 4]], 9)),
    ],
)
def test_a_gap_is_missing(points):
    assert kmeans.fit(points, 1, missing="skip").centroids.tolist() == [[3, 4]]


ROW = namedtuple("Row", TOWNS.columns)(*TOWNS.iloc[1])


@pytest.mark.parametrize(
    ("training", "record"),
    [
        (FRAME, FRAME.iloc[1]),
        (FRAME, TOWNS.iloc[1][::-1]),
        (FRAME, dict(TOWNS.iloc[1][::-1])),
        (FRAME, ROW),
        (FRAME, TOWNS.to_records()[1]),
        (pd.DataFrame(X), pd.DataFrame(X).iloc[1][::-1]),
        (X, FRAME.iloc[1]),
        (X, TOWNS.iloc[1]),
        (VECTORS, VECTORS.iloc[1]),
        (VECTORS, VECTORS[["emb"]].iloc[1]),
        (VECTORS, {"emb": X[1].tolist()}),
    ],
)
def test_one_record_gives_an_array(training, record, expected):
    model, estimator = fitted(training), kmeans.KMeans(3, init=X[:3]).fit(training)
    for labels in model.predict(record), estimator.predict(record):
        assert (type(labels), labels.tolist()) == (np.ndarray, [1])
    assert_array_equal(model.transform(record), expected.transform(X[1:2]))


def test_a_column_is_not_taken_for_a_record():
    numbered = fitted(pd.DataFrame(X))
    with pytest.raises(ValueError, match="1 columns, but the model was fitted on 4"):
        numbered.predict(pd.Series(X[:, 0]))
    assert numbered.predict(pd.Series(list(X[:4]))).tolist() == [0, 1, 2, 0]
    words = pd.Series(list(X[:3]), ["the", "emb", "of"])
    assert fitted(VECTORS).predict(words).to_dict() == {"the": 0, "emb": 1, "of": 2}
    assert_array_equal(fitted(pd.Series(list(X))).predict(VECTORS), LABELS)
    single = kmeans.fit(FRAME["a"], 3, init=X[:3, :1])
    assert single.predict(pd.Series(X[:3, 0], ["c", "b", "a"], name="a")).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="the record has no column 'd'"):
        fitted(FRAME).predict(FRAME.iloc[0][:3])
    with pytest.raises(TypeError, match=r"If these are columns, make a pandas\.DataFrame"):
        fitted(FRAME).predict(FRAME.to_dict("list"))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (FRAME.to_dict("list"), r"dict of 'a', 'b', 'c', 'd'.*pandas\.DataFrame"),
        (VECTORS.assign(emb=[dict(enumerate(row)) for row in X]), "'emb' looks like vectors"),
        (VECTORS.assign(emb=[list(enumerate(row)) for row in X]), "'emb' looks like vectors"),
        (pd.Series(objects(scipy.sparse.eye(2, 20_000, format="csr"))), "sparse rows of 20,000"),
        (objects([X[0], X[1, :3]]), "3 numbers at row 1"),
        (objects(X[0]), "2-D"),
        (pa.table([X[0], X[1]], ["a", "a"]), "more than one column named 'a'"),
    ],
)
def test_every_way_in_refuses_it(points, message):
    for way in kmeans.read, fitted, kmeans.KMeans(3).fit:
        with pytest.raises((TypeError, ValueError), match=message):
            way(points)


def test_a_model_says_which_columns_it_used():
    said = "Using columns 'a', 'b', 'c', 'd' of the Polars frame. Left out: '<town>' (text)."
    frame = pl.from_pandas(FRAME.assign(**{"<town>": "Ulm"}))
    fitted(frame).save("model.npz")
    assert kmeans.load("model.npz").summary == said
    assert kmeans.sweep(frame, [3], effort=0).models[3].summary == said
    assert "&lt;town&gt;" in kmeans.load("model.npz")._repr_html_()
    assert "in column 'emb'" in kmeans.KMeans(3, init=X[:3]).fit(VECTORS).model_.summary


def test_a_foreign_raster():
    image = dlpack(X.reshape(6, 10, 4))
    labels = fitted(kmeans.read(image, feature_dim=-1)).predict(image)
    assert_array_equal(labels, LABELS.reshape(6, 10))


def test_an_array_on_a_gpu_asks_for_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"GPU needs cupy.*pip install.*cuda12"):
        kmeans.read(SimpleNamespace(__cuda_array_interface__={}))


def test_the_estimator_uses_every_column_that_it_can():
    for make in pd.DataFrame, pl.from_pandas, pa.table:
        assert kmeans.KMeans(3).fit(make(FRAME.assign(flag=True, text="1.5"))).n_features_in_ == 6
        with pytest.warns(UserWarning, match=r"Left out: 'town' \(text\)"):
            assert kmeans.KMeans(3).fit(make(TOWNS)).feature_names_in_.tolist() == NAMES


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_centres_that_are_set_need_no_fit(metric):
    model, estimator = kmeans.fit(X, 3, init=X[:3], metric=metric), kmeans.KMeans(3, metric=metric)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    named = pd.DataFrame(model.centroids, columns=NAMES)[NAMES[::-1]]
    for centres, points in (model.centroids, X), (model.centroids.tolist(), FRAME), (named, FRAME):
        estimator.cluster_centers_ = centres
        assert_array_equal(estimator.predict(points), model.predict(X))
        assert estimator.transform(points) == pytest.approx(model.transform(X))
        assert estimator.score(points) == pytest.approx(-model.inertia)
    assert estimator.get_feature_names_out().tolist() == ["kmeans0", "kmeans1", "kmeans2"]
    with pytest.raises(ValueError, match="3 columns"):
        estimator.predict(X[:, :3])


@pytest.mark.parametrize(
    ("keywords", "centres", "message"),
    [
        ({"standardize": True}, X[:3], "come from a fit"),
        ({"missing": "mean"}, X[:3], "come from a fit"),
        ({"metric": "cosine"}, X[:3] * 0, "Row 0 of cluster_centers_ is a zero vector"),
        ({}, X[:3] * np.nan, "cluster_centers_ has nan at row 0"),
        ({}, X[0], r"shape \(4,\)"),
    ],
)
def test_centres_that_are_not_enough(keywords, centres, message):
    estimator = kmeans.KMeans(3, **keywords)
    estimator.cluster_centers_ = centres
    with pytest.raises(ValueError, match=message):
        estimator.predict(X)
