"""`metric`, `missing` and `standardize`."""

import gc
import itertools
import math
import pickle
import threading
from fractions import Fraction

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement import layout
from kmeans.engine.schedulers.interface import Memory
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels import preparation
from tests import emulator, reference
from tests.shapes import blocks_of

CLEAN = reference.blobs(900, 5, 4) * np.float32([1, 10, 0.1, 1000, 1])
HOLES = np.random.default_rng(0).random(CLEAN.shape) < 0.03
HOLES[200:300] = True
POINTS = np.where(HOLES, np.nan, CLEAN)
WHOLE = ~HOLES.any(axis=1)
WEIGHTS = np.random.default_rng(1).random(900) * (np.arange(900) % 7 > 0)
CHUNKS = (0, 200, 100, 1, 299, 300)

WAYS = [
    {"missing": "skip"},
    {"missing": "skip", "metric": "cosine"},
    {"missing": "mean", "metric": "cosine"},
    {"missing": "skip", "standardize": True, "sample_weight": WEIGHTS},
    {"missing": "mean", "standardize": True, "sample_weight": WEIGHTS},
]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: "+".join(way))


def fit(points, k=4, **keywords):
    return kmeans.fit(points, k, **{"effort": 0.001, "max_iter": 4, **keywords})


def bits(model):
    return *reference.bits(model), model.n_skipped, model.standardize and model.scale.tobytes()


@every_way
def test_chunks_slabs_and_streaming_change_no_bit(way, monkeypatch):
    expected = fit(POINTS, **way)
    monkeypatch.setattr(preparation, "_SLAB_VALUES", 333)
    chunked = da.from_array(POINTS, (CHUNKS, 3))
    unknown = chunked[da.ones(900, dtype=bool, chunks=(CHUNKS,))]
    lazy = {**way, "sample_weight": da.from_array(WEIGHTS, 250)} if "sample_weight" in way else way
    for model in (
        fit(np.ma.array(CLEAN, mask=HOLES), **lazy),
        fit(unknown, **way),
        fit(chunked, **lazy, persist=False),
    ):
        assert bits(model) == bits(expected)
    for method in (expected.predict, expected.transform):
        np.testing.assert_array_equal(method(unknown).compute(), method(POINTS))


@pytest.mark.parametrize(
    "way", [*WAYS, {"metric": "cosine"}, {"standardize": True}], ids=lambda way: "+".join(way)
)
def test_an_array_is_prepared_on_every_thread_to_the_same_bits(way, monkeypatch):
    points = POINTS if "missing" in way else CLEAN
    expected, parts, write = fit(points, **way), [], preparation.Preparation.write
    monkeypatch.setattr(
        preparation.Preparation, "write", lambda *args: parts.append(len(args[1])) or write(*args)
    )
    with blocks_of([100] * 9):  # one is all holes
        assert bits(fit(points, **way)) == bits(expected)
    assert parts == [100] * 9


def test_an_interrupt_stops_the_threads_that_prepare(monkeypatch):
    begun, has_raised = [], threading.Event()

    def write(self, rows, out):
        begun.append(len(rows))
        if np.shares_memory(rows, CLEAN[0]):
            raise KeyboardInterrupt
        has_raised.wait(60)

    monkeypatch.setattr(preparation.Preparation, "write", write)
    others = set(threading.enumerate())
    with dask.config.set(num_workers=2), blocks_of([225] * 4), pytest.raises(KeyboardInterrupt):
        fit(CLEAN, metric="cosine")
    has_raised.set()
    gc.collect()  # the threads end with their pool
    for thread in set(threading.enumerate()) - others:
        thread.join(60)
    assert len(begun) <= 3


@every_way
@pytest.mark.parametrize("max_samples", [None, 300])
@pytest.mark.parametrize("persist", [True, False])
def test_blocks_that_are_cut_anew_number_their_rows_anew(way, max_samples, persist, monkeypatch):
    def cutting(self, *arguments):
        self.require(sizes=next(cuts)[::-1] if len(self.sources[0]) == 900 else ())
        return run(self, *arguments)

    way = {**way, "init": "k-means||", "max_samples": max_samples}
    expected, run = bits(fit(POINTS, **way)), PassRunner.run
    cuts = itertools.cycle([(900,), (1, 599, 90, 210), (600, 100, 200), (450, 450)])
    monkeypatch.setattr(PassRunner, "run", cutting)
    assert bits(fit(da.from_array(POINTS, (CHUNKS, 5)) * 1, **way, persist=persist)) == expected


@pytest.mark.parametrize(("copies", "conversions"), [(4, 1), (1.6, 0)])
def test_converted_rows_stay_only_where_there_is_room(copies, conversions, monkeypatch):
    expected, parts, write = fit(CLEAN, metric="cosine"), [], preparation.Preparation.write
    monkeypatch.setattr(layout, "STREAMED_BLOCK_BYTES", 100)
    spare = Memory((copies + 0.6) * CLEAN.nbytes, math.inf)  # and 12 bytes a row for the hints
    monkeypatch.setattr(Threads, "memory", lambda self: {"this process": spare})
    monkeypatch.setattr(
        preparation.Preparation, "write", lambda *args: parts.append(len(args[1])) or write(*args)
    )
    model = fit(da.from_array(CLEAN) * 1, metric="cosine")
    assert bits(model) == bits(expected)
    assert (parts == [900]) if conversions else (len(parts) > model.n_iter)


def test_threads_name_the_first_defect(monkeypatch):
    points = CLEAN.copy()
    points[[450, 800], [2, 1]] = np.inf
    with blocks_of([100] * 9), pytest.raises(ValueError, match="row 450, column 2"):
        fit(points, standardize=True)


@pytest.mark.parametrize("way", [WAYS[1], WAYS[3]])
def test_workers_change_no_bit(way, client):
    assert bits(fit(da.from_array(POINTS, (CHUNKS, 5)), **way, client=client)) == bits(
        fit(POINTS, **way)
    )


@pytest.mark.parametrize("way", [WAYS[1], WAYS[4]])
def test_an_emulated_gpu_changes_no_bit(way):
    if reason := emulator.missing():
        pytest.skip(reason)
    way = {**way, "effort": 0, "max_iter": 2}
    expected = fit(POINTS, **way, device="cpu")
    table = expected.assign(POINTS, device="cpu")
    with emulator.emulated_gpu() as cupy:
        assert bits(fit(cupy.asarray(POINTS), **way, device="gpu")) == bits(expected)
        assert expected.assign(cupy.asarray(POINTS), device="gpu").equals(table)


@every_way
def test_a_stored_model_labels_its_training_rows_as_it_counted_them(way):
    fitted = fit(POINTS, **way)
    model = pickle.loads(pickle.dumps(fitted))
    assert bits(model) == bits(fitted)
    labels, distances, table = model.predict(POINTS), model.transform(POINTS), model.assign(POINTS)
    kept = WHOLE if way["missing"] == "skip" else np.ones(900, bool)
    assert np.bincount(labels + 1).tolist() == [model.n_skipped, *model.counts]
    assert np.array_equal(labels >= 0, kept)
    assert np.isnan(distances[~kept]).all()
    assert np.array_equal(table.cluster, labels)
    np.testing.assert_array_equal(table.distance, distances.min(axis=1))
    errors = table.distance.to_numpy(float) ** (1 if "metric" in way else 2)
    assert np.nansum(errors * way.get("sample_weight", 1)) == pytest.approx(model.inertia)


@every_way
def test_a_fit_resumes(way, tmp_path):
    way = {**way, "init": "random"}
    fit(POINTS, **way, checkpoint=tmp_path, callback=lambda epoch: True)
    seen = []
    assert bits(fit(POINTS, **way, checkpoint=tmp_path, callback=seen.append)) == bits(
        fit(POINTS, **way)
    )
    assert seen[0].index == 2


def test_checkpoints_of_another_metric_are_refused(tmp_path):
    fit(CLEAN, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="metric was 'euclidean' and is now 'cosine'"):
        fit(CLEAN, checkpoint=tmp_path, metric="cosine")


@pytest.mark.parametrize("way", [{"metric": "cosine"}, {"missing": "skip"}, WAYS[3], WAYS[4]])
def test_a_lazy_source_is_read_once(way):
    seen = []

    def spy(chunk):
        seen.append(len(chunk))
        return chunk

    points = da.from_array(POINTS if "missing" in way else CLEAN, (300, 5))
    fit(points.map_blocks(spy, meta=CLEAN[:0]), **way)
    assert sum(seen) == 900


def test_skipping_is_a_fit_on_the_cleaned_rows():
    weights = np.where(WHOLE, WEIGHTS, np.nan)
    model = fit(POINTS, missing="skip", standardize=True, sample_weight=weights, max_samples=0.5)
    cleaned = fit(CLEAN[WHOLE], standardize=True, sample_weight=WEIGHTS[WHOLE], max_samples=0.5)
    assert reference.bits(model) == reference.bits(cleaned)
    assert (model.n_skipped, cleaned.n_skipped) == ((~WHOLE).sum(), 0)


def test_sifted_integers_stay_narrow():
    rows = np.ma.masked_equal(np.uint8([[1, 2], [3, 0], [5, 6]]), 0)
    sifter = preparation.Preparation(missing="skip")
    sifted = sifter.rows(rows, sifter.dtype(rows.dtype))
    assert (sifted.dtype, sifted.tolist()) == (np.uint8, [[1, 2], [5, 6]])
    assert fit(rows, 1, missing="skip").centroids.tolist() == [[3, 4]]
    assert fit(rows, 1, missing="mean").centroids.tolist() == [[3, 4]]


def test_filling_is_a_fit_on_the_filled_rows():
    there = [~HOLES[:, column] for column in range(5)]
    means = [reference.mean(CLEAN[rows, j, None], WEIGHTS[rows])[0] for j, rows in enumerate(there)]
    filled, way = np.where(HOLES, np.float32(means), CLEAN), WAYS[4]
    assert bits(fit(POINTS, **way)) == bits(fit(filled, **{**way, "missing": "error"}))


def test_new_rows_are_filled_with_the_training_means():
    model = fit([[0.0, 0.0], [2.0, 8.0]], 1, missing="mean")
    assert model.transform([[np.nan, 7.0], [9.0, np.nan]]).tolist() == [[3], [8]]


@pytest.mark.parametrize("weights", [None, WEIGHTS * 1e-30])
def test_deviations_are_exact_at_any_offset_and_magnitude(weights):
    column = np.random.default_rng(2).normal(size=900)
    points = np.stack([column + 1e15, column * 2.0**800, column * 2.0**-800, 0 * column + 0.1], 1)
    shares = [Fraction(w) for w in (np.ones(900) if weights is None else weights).tolist()]

    def deviation(values):
        pairs = list(zip(shares, map(Fraction, values.tolist()), strict=True))
        mean = sum(w * x for w, x in pairs) / sum(shares)
        return math.sqrt(sum(w * (x - mean) ** 2 for w, x in pairs) / sum(shares))

    model = fit(da.from_array(points, (250, 4)), standardize=True, sample_weight=weights)
    plain = deviation(column)
    assert model.scale.tolist() == [deviation(points[:, 0]), plain * 2.0**800, plain * 2.0**-800, 1]


def test_standardizing_reports_centroids_in_the_original_units():
    points, seen = CLEAN.astype(float), []
    model = fit(points, init=points[:4], standardize=True, callback=seen.append)
    scaled = fit(points / model.scale, init=points[:4] / model.scale)
    assert (model.history, model.inertia) == (scaled.history, scaled.inertia)
    assert np.array_equal(model.centroids, scaled.centroids * model.scale)
    assert np.array_equal(seen[-1].centroids, model.centroids)


def test_cosine_is_spherical_k_means():
    points = reference.blobs(900, 5, 4, dtype=np.float64)
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    centroids, inertias = units[:4], []
    for _ in range(4):
        cosines = units @ centroids.T
        inertias.append(WEIGHTS @ (1 - cosines.max(axis=1)))
        sums = (np.eye(4)[cosines.argmax(axis=1)].T * WEIGHTS) @ units
        centroids = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    model = fit(points, init=points[:4], metric="cosine", sample_weight=WEIGHTS, tol=0)
    np.testing.assert_allclose(model.centroids, centroids)
    np.testing.assert_allclose([epoch.inertia for epoch in model.history], inertias)
    np.testing.assert_allclose(model.transform(points), 1 - units @ centroids.T)


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 100), (np.float64, 990)])
def test_cosine_ignores_the_lengths_of_huge_and_tiny_rows(dtype, most):
    points, exponents = CLEAN.astype(dtype), np.random.default_rng(0).integers(-most, most, 900)
    stretched = np.ldexp(points, exponents[:, None].astype(np.int32))
    assert bits(fit(stretched, metric="cosine")) == bits(fit(points, metric="cosine"))


def test_rows_that_cancel_leave_their_centroid_where_it_was():
    model = fit([[1, 0], [-1, 0]], 1, init=[[0, 2]], metric="cosine")
    assert (model.centroids.tolist(), model.inertia, model.converged) == ([[0, 1]], 2, True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cosine_ends_with_too_few_directions(dtype):
    points = np.repeat(reference.blobs(30, 3, 2, dtype=dtype), 3, axis=0)
    with pytest.warns(UserWarning, match="Only 30 distinct"):
        model = fit(points, 32, metric="cosine")
    assert (model.inertia, model.converged) == (0, True)
