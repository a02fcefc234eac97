"""Rows on a GPU are prepared there, to the CPU's bits."""

import weakref
from functools import cache, partial

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes.visits import Visit
from kmeans.kernels.arrays import to_host, working_dtype
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import preparer_for
from kmeans.preprocessing.inspection import Inspection
from tests import reference
from tests.kernels.gpu.cases import assert_same_bits, random_rows, random_weights
from tests.kernels.gpu.traffic import traffic, without_kernel

ROWS = {
    **{name: random_rows(name, 41, 19) for name in ("f4", "f8", "f2", "u1", "i4", "i8")},
    **{f"f8*{s}": random_rows("f8", 41, 19) * s for s in (1e-320, 1e-308, 1e-160, 1e160)},
    "f8 at its limit": np.clip(random_rows("f8", 41, 19), -1, 1) * np.finfo("f8").max,
    "f4*1e-42": random_rows("f4", 41, 19) * np.float32(1e-42),
    "one column": random_rows("f4", 70, 1),
    "bool": random_rows("u1", 41, 3) > 100,
    "by columns": np.asfortranarray(random_rows("f4", 41, 19)),
}
WAYS = [{"metric": "cosine"}, {"standardize": True}]
POINTS = reference.blobs(1000, 256, 3)


def holed(rows):
    rows = rows.copy("K")
    rows[7] = 0
    if rows.dtype.kind == "f":
        rows[3, -1] = rows[9] = np.nan
    return rows


def comparable(rows, kept):
    """Of a row with a defect, it matters only that it is not finite."""
    rows = to_host(rows)
    is_finite = np.isfinite(rows).all(axis=1)
    return [rows[is_finite], is_finite, kept]


@pytest.fixture
def small_slabs(gpu, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.preparation.SLAB_VALUES", 400)
    monkeypatch.setattr("kmeans.engine.labelling.PREPARED_VALUES", 500)


@pytest.mark.parametrize("name", ROWS)
def test_prepared_rows(gpu, small_slabs, name):
    rows = holed(ROWS[name])
    fill = ROWS[name][0].astype(working_dtype(rows.dtype))
    scale = np.random.default_rng(0).uniform(1, 9, rows.shape[1])
    for preparation in (
        Preparation("cosine"),
        Preparation("cosine", "skip"),
        Preparation("cosine", "mean", fill),
        Preparation("euclidean", "skip"),
        Preparation("euclidean", "mean", fill),
        Preparation("euclidean", "mean", fill, scale),
        Preparation("euclidean", "skip", None, scale),
    ):
        given, own = gpu.xp.asarray(rows), preparation.dtype(rows.dtype)
        on_gpu = preparer_for(preparation, given, "gpu")
        assert on_gpu.first_defect(given) == preparation.first_defect(rows)
        for dtype in {own, np.dtype("f8") if preparation.changes_values else own}:
            actual, expected = (
                comparable(*each.rows_and_kept(array, dtype))
                for each, array in ((on_gpu, given), (preparation, rows))
            )
            assert_same_bits(actual, expected)


@pytest.mark.parametrize("name", ROWS)
def test_moments(gpu, cpu, small_slabs, name):
    rows = holed(ROWS[name])
    for missing, weights in (("skip", None), ("mean", random_weights(len(rows)))):
        inspection = Inspection(Preparation(missing=missing), True, True)
        column = None if weights is None else weights[:, None]
        actual = inspection(Visit(gpu, gpu.xp.asarray(rows), column))
        expected = inspection(Visit(cpu, rows, column))
        assert (actual.kept, actual.has_holes) == (expected.kept, expected.has_holes)
        assert actual.moments.weight == expected.moments.weight
        assert actual.moments.sums.tolist() == expected.moments.sums.tolist()


@pytest.mark.parametrize("name", ROWS)
def test_fingerprints(gpu, cpu, name):
    rows = ROWS[name].copy()
    rows[3] *= False  # negative zeros
    on_gpu, on_cpu = (each.fingerprint(each.adopt(rows), 2**33) for each in (gpu, cpu))
    assert on_gpu == on_cpu


def test_a_checkpoint_reads_no_rows_and_goes_on_without_the_card(stand_in, tmp_path):
    fit = partial(kmeans.fit, k=2, init=POINTS[:2], max_iter=3, tol=0, metric="cosine")
    fit(stand_in.asarray(POINTS[:9]), checkpoint=tmp_path / "self-tests")
    with traffic(stand_in) as counts:
        fit(stand_in.asarray(POINTS), checkpoint=tmp_path / "run", callback=lambda epoch: True)
    assert counts.read < POINTS.nbytes / 3
    epochs = []
    model = fit(POINTS, checkpoint=tmp_path / "run", device="cpu", callback=epochs.append)
    assert epochs[0].index == 2
    assert reference.bits(model) == reference.bits(fit(POINTS, device="cpu"))


def test_the_self_test_finds_a_hash_that_does_nothing(stand_in):
    from kmeans.kernels.gpu import fingerprint

    fingerprint._self_test.cache_clear()
    with without_kernel(stand_in, "hash_rows"), pytest.raises(RuntimeError, match="hash_rows gave"):
        fingerprint.fingerprint(stand_in.asarray(ROWS["f4"]), 0)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_no_row_leaves_the_card_or_is_sent_to_it(stand_in, way, is_lazy):
    def results(rows, device):
        model = kmeans.fit(rows, 2, init=POINTS[:2], max_iter=1, device=device, **way)
        methods = model.predict, model.transform, model.assign
        *arrays, table = (da.compute(method(rows, device=device))[0] for method in methods)
        return [reference.bits(model), *map(to_host, arrays), table.to_numpy()]

    rows = stand_in.asarray(POINTS)
    results(rows[:9], "gpu")  # the self-tests
    rows = da.from_array(rows, (600, -1), name="rows", asarray=False) if is_lazy else rows
    with traffic(stand_in) as counts:
        actual = results(rows, "gpu")
    assert_same_bits(actual, results(POINTS, "cpu"))
    assert counts.read + counts.sent < POINTS.nbytes / 3


@pytest.mark.parametrize(("persist", "is_full"), [(False, False), ("auto", True), ("auto", False)])
def test_filled_rows_are_kept_only_if_they_may_be(stand_in, monkeypatch, persist, is_full):
    from kmeans.kernels.gpu import preparation

    fit = partial(kmeans.fit, k=2, init=POINTS[:2], max_iter=2, persist=persist, missing="mean")
    rows, convert = stand_in.asarray(holed(POINTS)), preparation.GpuPreparation.rows_and_kept
    alive, sizes = weakref.WeakValueDictionary(), []

    def watched(*arguments):
        result, kept = convert(*arguments)
        alive[object()] = result.data.mem.base  # which every view keeps alive
        sizes.append(sum(array.nbytes for array in list(alive.values())))
        return result, kept

    fit(rows[:9])  # the self-tests
    monkeypatch.setattr(preparation.GpuPreparation, "rows_and_kept", watched)
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_BYTES", POINTS.nbytes // 8)
    if is_full:
        monkeypatch.setattr(stand_in.cuda.runtime, "memGetInfo", lambda: (2**29 - 1, 2**31))
    with dask.config.set(num_workers=1):
        model = fit(rows)
    assert reference.bits(model) == reference.bits(fit(holed(POINTS), device="cpu"))
    if persist and not is_full:
        assert (len(sizes), sizes[-1]) == (8, POINTS.nbytes)
    else:
        assert max(sizes) <= POINTS.nbytes / 4


@pytest.mark.parametrize("way", [{"max_samples": 20}, {"sample_weight": random_weights(41)}])
@pytest.mark.parametrize("rows", [ROWS["f2"], holed(ROWS["f2"])], ids=["whole", "holed"])
def test_skipping_with_no_copy(gpu, monkeypatch, way, rows):
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_BYTES", 500)
    fit = partial(kmeans.fit, k=2, missing="skip", effort=0, max_iter=2, persist=False, **way)
    assert reference.bits(fit(gpu.xp.asarray(rows))) == reference.bits(fit(rows, device="cpu"))


@pytest.mark.parametrize("missing", ["error", "skip"])
def test_a_model_labels_slab_by_slab(gpu, small_slabs, missing):
    rows = ROWS["f4"] if missing == "error" else holed(ROWS["f4"])
    model = kmeans.fit(rows, 3, metric="cosine", missing=missing, effort=0, device="cpu")
    assert model.assign(gpu.xp.asarray(rows)).equals(model.assign(rows, device="cpu"))


@pytest.mark.parametrize(
    ("value", "message"),
    [(0, "a zero vector at row 33"), (np.nan, "NaN at row 33, column 0"), (-np.inf, "infinity")],
)
def test_a_defect_is_named(gpu, small_slabs, value, message):
    model = kmeans.fit(ROWS["f4"], 2, metric="cosine", effort=0, device="cpu")
    rows = gpu.xp.asarray(np.where(np.arange(41)[:, np.newaxis] < 33, ROWS["f4"], value))
    with pytest.raises(ValueError, match=message):
        kmeans.fit(rows, 2, metric="cosine")
    with pytest.raises(ValueError, match=message):
        model.predict(rows)


@pytest.mark.parametrize(
    "name", ["mark_rows", "prepare_float32", "prepare_float64", "measure_columns"]
)
def test_the_self_test_finds_a_kernel_that_does_nothing(stand_in, monkeypatch, name):
    from kmeans.kernels.gpu import preparation

    monkeypatch.setattr(preparation, "_self_test", cache(preparation._self_test.__wrapped__))
    fit = partial(kmeans.fit, stand_in.asarray(holed(ROWS["f4"])), 2, missing="skip", effort=0)
    with without_kernel(stand_in, name):
        with pytest.raises(RuntimeError, match=f"failed the self-test: {name} gave wrong"):
            fit()
        assert fit(device="cpu").n_skipped == 2


@pytest.mark.parametrize("device", ["gpu", "cpu"])
def test_subnormal_distances_are_not_flushed(gpu, device):
    rows = np.array([[0], [1e-45], [1e-40], [1.1754942e-38], [1.1754944e-38], [5]], "f4")
    model, given = kmeans.Model.from_centroids(rows[[0, -1]]), gpu.xp.asarray(rows)
    for method in model.transform, lambda *a, **k: model.nearest(*a, 2, **k)[1]:
        for each in rows, given, da.from_array(given, 4, name="tiny", asarray=False):
            assert_same_bits(da.compute(method(each, device=device))[0], method(rows, device="cpu"))
