"""Sparse rows give what their dense form gives, and never take its memory."""

import json
import tracemalloc
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import normalize

import kmeans
from kmeans.algorithms.seeding import starts
from kmeans.command import main
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.exact.integer_sums import COUNTING
from kmeans.kernels.interface import Block
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.sparse.rows import SparseRows
from tests import reference, shapes, strategies

INITS = ["auto", "k-means||", "k-means++", "random"]
pytestmark = pytest.mark.filterwarnings("ignore:Only .* distinct row")


def documents(n=1500, d=300, length=12, dtype=np.float32):
    """Counts of words, from six topics that share the common ones."""
    rng = np.random.default_rng(0)
    words = rng.zipf(1.4, (n, length)) % d
    words[:, length // 2 :] += rng.integers(6, size=(n, 1)) * (d // 6)
    cells = np.repeat(np.arange(n), length), words.ravel() % d
    return scipy.sparse.csr_array((np.ones(n * length, dtype), cells), (n, d))


ROWS = documents()


def chunked(matrix, sizes):
    return da.from_array(scipy.sparse.csr_matrix(matrix), (sizes, -1), asarray=False)


@st.composite
def pairs(draw, max_rows=120):
    """Dense rows with many zeros, and the same rows in one of SciPy's untidy forms."""
    dense = draw(strategies.points(max_rows).filter(lambda rows: rows.dtype != np.float16))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dense[rng.random(dense.shape) > draw(st.sampled_from([0.03, 0.3, 1]))] = 0
    rows, columns = np.nonzero((dense != 0) | (rng.random(dense.shape) < 0.1))  # stored zeros too
    values, again = dense[rows, columns], rng.random(len(rows)) < 0.2
    rows, columns = np.append(rows, rows[again]), np.append(columns, columns[again])
    values = np.append(values, np.zeros(again.sum(), dense.dtype))
    order = np.lexsort((rng.random(len(rows)), rows))
    index = draw(st.sampled_from([np.int32, np.int64]))
    firsts = rows[order].searchsorted(np.arange(len(dense) + 1)).astype(index)
    kind = draw(st.sampled_from([scipy.sparse.csr_array, scipy.sparse.csr_matrix]))
    matrix = kind((values[order], columns[order].astype(index), firsts), dense.shape)
    return dense, matrix.asformat(draw(st.sampled_from(["csr", "csr", "csc", "coo", "lil", "bsr"])))


def assert_same_fit(found, expected):
    assert found.centroids.dtype == expected.centroids.dtype
    assert_array_equal(found.centroids, expected.centroids)
    assert_array_equal(found.counts, expected.counts)
    assert found.n_iter == expected.n_iter
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-12, abs=1e-310)


@given(st.data(), pairs())
def test_a_fit_is_that_of_the_dense_rows(data, pair):
    dense, matrix = pair
    k = data.draw(st.integers(1, min(len(dense), 20)))
    start = dense[np.random.default_rng(k).integers(len(dense), size=k)]
    options = {"init": start.astype(working_dtype(dense.dtype)), "max_iter": 4, "tol": 0}
    options["sample_weight"] = data.draw(strategies.weights(len(dense)))
    model, expected = kmeans.fit(matrix, k, **options), kmeans.fit(dense, k, **options)
    assert_same_fit(model, expected)
    assert_array_equal(model.predict(matrix), expected.predict(dense))
    assert_array_equal(model.nearest(matrix, k)[0], expected.nearest(dense, k)[0])
    assert_array_equal(matrix.toarray(), dense)


@settings(max_examples=25)
@given(st.data(), pairs(), st.sampled_from(INITS))
def test_every_start_gives_the_same_bits_on_any_layout(data, pair, init):
    dense, matrix = pair
    k = data.draw(st.integers(1, min(len(dense), 8)))
    options = {"init": init, "max_iter": 2, "effort": 0.1}
    options["sample_weight"] = data.draw(strategies.weights(len(dense)))
    expected = reference.bits(kmeans.fit(matrix, k, **options))
    lazy = chunked(scipy.sparse.csr_array(dense), data.draw(strategies.chunks(len(dense))))
    with shapes.several_blocks():
        for points in matrix, lazy:
            assert reference.bits(kmeans.fit(points, k, **options)) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine", "missing": "skip"},
        {"standardize": True, "missing": "skip"},
        {"missing": "mean"},
        {"missing": "mean", "standardize": True, "sample_weight": np.arange(1500) % 3},
        {"missing": "skip", "max_samples": 0.5},
    ],
    ids=lambda options: ",".join(options),
)
def test_prepared_rows_and_a_models_methods_match_the_dense_ones(options, dtype):
    dense = ROWS.toarray().astype(dtype)
    dense[20::97, 5], dense[30] = np.nan, 0
    matrix, options = scipy.sparse.csr_array(dense), {"init": dense[:6], "max_iter": 5, **options}
    model, expected = kmeans.fit(matrix, 6, **options), kmeans.fit(dense, 6, **options)
    assert_same_fit(model, expected)
    assert model.n_skipped == expected.n_skipped
    tolerance = 1e-6 if dtype == np.float32 else 1e-12
    assert_allclose(model.transform(matrix), model.transform(dense), tolerance)
    found, table = model.assign(chunked(matrix, 400), nearest=2), model.assign(dense, nearest=2)
    pd.testing.assert_frame_equal(found.compute().reset_index(drop=True), table, rtol=tolerance)
    ones = {"sample_weight": np.ones(700)} if "sample_weight" in options else {}
    assert_same_fit(model.update(matrix[:700], **ones), expected.update(dense[:700], **ones))


@pytest.mark.parametrize("n", [3, 40, 299, 300])
def test_many_ranks_with_near_ties_are_those_of_the_dense_rows(n):
    rng = np.random.default_rng(0)
    rows, centroids = (0.1 * rng.integers(-9, 3, (size, 12)).clip(0) for size in (50, 300))
    model = kmeans.Model.from_centroids(centroids)
    assert_array_equal(model.nearest(scipy.sparse.csr_array(rows), n)[0], model.nearest(rows, n)[0])


def test_repeated_cells_add_up_and_the_matrix_is_left_alone():
    matrix = scipy.sparse.csr_array(([1.0, 2, 4, 8], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 3))
    assert kmeans.fit(matrix, 1).centroids.tolist() == [[2 / 3, 8 / 3, 5 / 3]]
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 0, 2, 1], [1, 2, 4, 8])


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"max_cluster_size": 60}])
def test_steps_and_a_cap_take_sparse_rows(monkeypatch, options):
    monkeypatch.setattr(starts, "_SMALL_JOB", 0)
    model = kmeans.fit(ROWS, 64, effort=0.1, **options)
    assert model.counts.min() > 0
    assert model.counts.max() <= options.get("max_cluster_size", 1500)
    assert model.inertia < 1.1 * kmeans.fit(ROWS.toarray(), 64, effort=0.1, **options).inertia


@pytest.mark.parametrize("init", INITS)
def test_workers_streaming_and_resuming_change_no_bit(client, tmp_path, init):
    options = {"init": init, "max_iter": 4, "tol": 0, "effort": 0, "metric": "cosine"}
    expected = kmeans.fit(ROWS, 9, **options)
    lazy, options = chunked(ROWS, 400), {"client": client, **options}
    kmeans.fit(ROWS, 9, checkpoint=tmp_path, callback=lambda epoch: True, **options)
    seen = []
    resumed = kmeans.fit(lazy, 9, checkpoint=tmp_path, callback=seen.append, **options)
    assert seen[0].index == 2
    for model in resumed, kmeans.fit(lazy, 9, persist=False, **options):
        assert reference.bits(model) == reference.bits(expected)
    assert_array_equal(expected.predict(lazy).compute(), expected.predict(ROWS, client=client))


@pytest.mark.cluster
@pytest.mark.slow
def test_a_lost_worker_changes_no_bit(fleet):
    rows = documents(6000)
    expected = reference.bits(fleet.fit(rows))
    assert reference.bits(fleet.fit(rows, lambda: fleet.kill(fleet.workers()[:1]))) == expected


def test_a_sweep_finds_the_topics():
    rng, topics = np.random.default_rng(0), np.arange(900) % 3
    dense = (rng.random((900, 90)) < 0.7) * (np.arange(90) // 30 == topics[:, np.newaxis]) * 1.0
    found, expected = (kmeans.sweep(x, range(2, 7)) for x in (scipy.sparse.csr_array(dense), dense))
    assert found.best_k == expected.best_k == 3
    assert_allclose(found.scores.loc[3], expected.scores.loc[3], 1e-9)


@pytest.mark.parametrize(
    "options",
    [{"init": init} for init in INITS] + [{"metric": "cosine"}, {"standardize": True}],
    ids=str,
)
def test_nothing_is_as_large_as_the_dense_rows(options):
    rows = documents(6000, 2**17)  # 3 GB if it were dense
    kmeans.fit(ROWS, 4, max_iter=2, **options)
    tracemalloc.start()
    model = kmeans.fit(rows, 4, max_iter=2, effort=0.1, **options)
    model.assign(rows), model.transform(rows), model.update(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6


def test_centroids_that_cannot_fit_are_refused_with_their_size():
    rows = scipy.sparse.eye_array(5000, 2**30, dtype=np.float32, format="csr")
    with pytest.raises(MemoryError, match=r"k=4,096 of 1,073,741,824 features take 16\.00 TiB"):
        kmeans.fit(rows, 4096)


def test_bad_rows_are_named():
    rows = ROWS.tolil()
    rows[700, 41] = np.inf
    with pytest.raises(ValueError, match="infinity at row 700, column 41"):
        kmeans.fit(rows, 3)
    rows[700] = 0
    with pytest.raises(ValueError, match="zero vector at row 700"):
        kmeans.fit(rows, 3, metric="cosine")
    broken = ROWS.copy()
    broken.indices[5] = 300
    with pytest.raises(ValueError, match="not a sound sparse array"):
        kmeans.fit(broken, 3)
    with pytest.raises(TypeError, match="must hold real numbers"):
        kmeans.fit(ROWS.astype(complex), 3)
    with pytest.raises(ValueError, match="300"):
        kmeans.fit(ROWS, 3).predict(ROWS[:, :200])


@pytest.mark.parametrize("name", ["rows.npz", "rows.libsvm"])
def test_the_command_reads_files_and_reports_the_heaviest_features(
    client, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    rows = documents(600, 10**6, dtype=np.float64).tolil()
    rows[0, -1] = rows[0, 0] = 1
    rows = scipy.sparse.csr_matrix(rows)
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    scipy.sparse.save_npz("rows.npz", rows)
    dump_svmlight_file(rows, np.zeros(600), "rows.libsvm")
    Path("words.txt").write_text("".join(f"<w{i}>\n" for i in range(10**6)))
    flags = "-k", "3", "--init", "random", "--feature-names", "words.txt"
    assert main(["fit", name, *flags, "--scheduler", client.scheduler.address]) == 0

    model, expected = kmeans.load("kmeans-out/model.npz"), kmeans.fit(rows, 3, init="random")
    assert reference.bits(model) == reference.bits(expected)
    assert_array_equal(pd.read_parquet("kmeans-out/labels")["cluster"], model.predict(rows))
    report = Path("kmeans-out/report.html").read_text()
    assert len(report) < 300_000
    assert all(f"&lt;w{column}&gt;" in report for column in model.centroids.argmax(axis=1))
    assert json.loads(Path("kmeans-out/summary.json").read_text())["n_features"] == 10**6


def test_seeding_candidates_are_covered_alike_with_and_without_a_hint():
    """Rows of unit length that share no word with any candidate are nearly as far from all."""
    counts = np.random.default_rng(0).random((400, 2000))
    rows = SparseRows.of(normalize(counts * (counts < 0.002)))
    passes = partial(BlockPasses, kernels_for("cpu", rows), Block(rows, 1.0))
    hinted = passes()
    hinted.weigh(rows[:10], COUNTING)
    covers = [each.weigh(rows[:30], COUNTING) for each in (hinted, passes())]
    assert_array_equal(covers[0].weights, covers[1].weights)
    assert covers[0].inertia == covers[1].inertia


def test_another_vocabulary_is_refused():
    names = [f"word{i}" for i in range(300)]
    model = kmeans.fit(kmeans.read(ROWS, feature_names=names), 3, effort=0)
    assert_array_equal(model.predict(kmeans.read(ROWS, feature_names=names)), model.predict(ROWS))
    for method in model.predict, model.update:
        with pytest.raises(ValueError, match="has 'word299' where the model has 'word0'"):
            method(kmeans.read(ROWS, feature_names=names[::-1]))


@pytest.mark.parametrize("k", [1, 8, 9, 24, 32, 33])
def test_any_number_of_centroids_gives_the_dense_labels(k):
    rows = ROWS.toarray()
    centroids = np.concatenate([rows[: k // 2], rows[: k - k // 2] * np.float32(1 + 2**-23)])
    labels = kmeans.Model.from_centroids(centroids).predict(scipy.sparse.vstack([ROWS] * 3))
    assert_array_equal(labels, np.tile(reference.labels(rows, centroids), 3))
