"""bfloat16 rows stay narrow, and give the bits of the same values as float32."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import kmeans
from tests import emulator, reference, shapes
from tests.reference import BFLOAT16, bits

ROWS = reference.blobs(300, 20, 4).astype(BFLOAT16)
HOLED = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.01, np.nan, ROWS).astype(BFLOAT16)
WAYS = {
    "plain": (ROWS, {}),
    "k-means||": (ROWS, {"init": "k-means||"}),
    "cosine": (ROWS, {"metric": "cosine"}),
    "standardize": (ROWS, {"standardize": True, "sample_weight": np.arange(300).astype(BFLOAT16)}),
    "skip": (HOLED, {"missing": "skip"}),
    "mean": (HOLED, {"missing": "mean"}),
}
every_way = pytest.mark.parametrize(("rows", "way"), WAYS.values(), ids=WAYS)


def fit(rows, k=4, **keywords):
    return kmeans.fit(rows, k, **{"effort": 0.001, "max_iter": 4, **keywords})


def test_an_array_is_not_copied():
    assert kmeans.read(ROWS).data is ROWS
    assert kmeans.read(da.from_array(ROWS, 100)).data.dtype == BFLOAT16


def test_a_tensor_is_not_copied():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(ROWS.astype("f4"), requires_grad=True).bfloat16()
    rows = kmeans.read(tensor).data
    assert (rows.ctypes.data, rows.tobytes()) == (tensor.data_ptr(), ROWS.tobytes())


@every_way
def test_a_model_is_that_of_float32_rows(rows, way):
    wide = rows.astype("f4")
    expected = fit(wide, **way)
    for given in rows, np.asfortranarray(rows), da.from_array(rows, 70):
        assert bits(fit(given, **way)) == bits(expected)
        for method in expected.predict, expected.transform, lambda it: expected.nearest(it, 2)[1]:
            assert_array_equal(np.asarray(method(given)), method(wide), strict=True)
    weights = {"sample_weight": way.get("sample_weight")}
    assert bits(expected.update(rows, **weights)) == bits(expected.update(wide, **weights))


@shapes.every
def test_every_search_reads_them(shape):
    rows = shape.points(1200, BFLOAT16)
    with shapes.several_blocks():
        assert bits(fit(rows, shape.k)) == bits(fit(rows.astype("f4"), shape.k))


@every_way
def test_an_emulated_gpu_keeps_them_narrow(rows, way):
    expected = fit(rows.astype("f4"), **way)
    with emulator.emulated_gpu() as cupy:
        on_card = cupy.asarray(rows)
        assert kmeans.read(on_card).data is on_card
        assert bits(fit(on_card, device="gpu", **way)) == bits(expected)


def test_subnormal_numbers_survive_on_an_emulated_gpu():
    rows = (ROWS.astype("f4") * 1e-39).astype(BFLOAT16)
    with emulator.emulated_gpu() as cupy:
        lazy = kmeans.read(da.from_array(cupy.asarray(rows), 100, "rows", asarray=False)).data
        assert_array_equal(lazy.compute().get(), rows.astype("f4"), strict=True)
        found = kmeans.sweep(cupy.asarray(rows), [2], effort=0, device="gpu").scores
    assert found.equals(kmeans.sweep(rows.astype("f4"), [2], effort=0, device="cpu").scores)


def test_they_reach_workers_and_resume_as_float32(client, tmp_path):
    fit(ROWS, client=client, max_iter=1, tol=0, checkpoint=tmp_path)
    lazy = client.persist(da.from_array(ROWS, 100))
    expected = fit(ROWS.astype("f4"), tol=0)
    assert bits(fit(lazy, client=client, tol=0, checkpoint=tmp_path)) == bits(expected)


def test_other_users_of_rows_take_them():
    wide, repeated = ROWS.astype("f4"), ROWS[np.arange(300) % 5]
    for kind in kmeans.KMeans, kmeans.MiniBatchKMeans:
        found, expected = (kind(4, random_state=0).fit(rows) for rows in (ROWS, wide))
        assert_array_equal(found.cluster_centers_, expected.cluster_centers_, strict=True)
        assert found.score(ROWS) == expected.score(wide)
    assert kmeans.sweep(ROWS, [2, 3]).scores.equals(kmeans.sweep(wide, [2, 3]).scores)
    assert bits(fit(ROWS, max_cluster_size=90)) == bits(fit(wide, max_cluster_size=90))
    start = np.zeros((4, 20))  # so that empty clusters are refilled
    assert bits(fit(repeated, init=start)) == bits(fit(repeated.astype("f4"), init=start))
    zeroed = kmeans.read(np.concatenate([ROWS, ROWS[:2] * 0]).astype(BFLOAT16), nodata=0)
    assert fit(zeroed, missing="skip").n_skipped == 2


def test_a_defect_is_named():
    row, column = np.argwhere(np.isnan(HOLED))[0]
    with pytest.raises(ValueError, match=f"NaN at row {row}, column {column}"):
        fit(HOLED)


@pytest.mark.parametrize("columns", ["abcd", "cad"])
def test_a_data_frame_gives_the_same_centroids(columns):
    rows = reference.blobs(50, 4, 2).astype(BFLOAT16)
    points = kmeans.read(pd.DataFrame(rows, columns=[*"abcd"]), columns=[*columns], keep="all")
    chosen = rows[:, [*map("abcd".index, columns)]]
    assert_array_equal(kmeans.fit(points, 2).centroids, kmeans.fit(chosen, 2).centroids)
