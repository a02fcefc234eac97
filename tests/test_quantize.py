"""Codebooks are lone fits of what is left, and codes are exact."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import kmeans
from kmeans.many import cell_fit, coding, fits
from tests import ROOT, clusters

RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(700, 6)) + 4 * RNG.integers(3, size=(700, 1))).astype(np.float32)
QUICK = {"effort": 0}


def nearest(rows, centroids):
    return ((rows[:, None].astype(float) - centroids) ** 2).sum(axis=2).argmin(axis=1)


def by_hand(rows, k, subspaces, levels, **keywords):
    """The codebooks and codes of a loop of fits, and what they leave."""
    left, codebooks, codes = rows.copy(), [], []
    for part in np.hsplit(left, subspaces) * levels:
        codebooks.append(kmeans.fit(part, k, **keywords).centroids)
        codes.append(nearest(part, codebooks[-1]))
        part -= codebooks[-1][codes[-1]]
    return np.reshape(codebooks, (levels, subspaces, k, -1)), np.transpose(codes), left


@pytest.mark.parametrize(("subspaces", "levels"), [(1, 1), (3, 1), (1, 3), (2, 2)])
def test_a_loop_of_fits_agrees(subspaces, levels):
    quantizer = kmeans.quantize(ROWS, 8, subspaces=subspaces, levels=levels, **QUICK)
    codebooks, codes, left = by_hand(ROWS, 8, subspaces, levels, **QUICK)
    np.testing.assert_array_equal(quantizer.codebooks, codebooks, strict=True)
    np.testing.assert_array_equal(quantizer.encode(ROWS), codes.astype(np.uint8), strict=True)
    np.testing.assert_allclose(quantizer.decode(codes), ROWS - left, atol=1e-5)
    assert quantizer.errors[-1] == pytest.approx((left**2).sum(axis=1).mean())
    assert quantizer.counts[-1, -1].tolist() == np.bincount(codes[:, -1]).tolist()


@pytest.mark.parametrize("room", [None, 100_000, 1000])
def test_lazy_rows_give_the_same_bits_by_every_route(room, monkeypatch):
    keywords = {"subspaces": 3, "levels": 2, "sample_weight": np.arange(700) % 3, **QUICK}
    codebooks, codes, _ = by_hand(ROWS, 4, **keywords)
    monkeypatch.setattr(coding, "_SLAB_VALUES", 1000)
    if room:
        monkeypatch.setattr(fits, "wave_bytes", lambda runner: room)
    quantizer = kmeans.quantize(lazy := da.from_array(ROWS, (250, 6)), 4, **keywords)
    np.testing.assert_array_equal(quantizer.codebooks, codebooks)
    encoded = quantizer.encode(lazy)
    np.testing.assert_array_equal(encoded.compute(), codes)
    np.testing.assert_array_equal(quantizer.decode(encoded).compute(), quantizer.decode(codes))


def test_a_models_centroid_is_taken_off_first(tmp_path):
    within = kmeans.fit(ROWS, 300, init="random", max_iter=1)
    labels = within.predict(ROWS)
    codebooks, codes, left = by_hand(ROWS - within.centroids[labels], 4, 2, 1, **QUICK)
    kmeans.quantize(ROWS, 4, subspaces=2, within=within, **QUICK).save(tmp_path / "it.npz")
    quantizer = pickle.loads(pickle.dumps(kmeans.load(tmp_path / "it.npz")))
    np.testing.assert_array_equal(quantizer.codebooks, codebooks)
    expected = np.column_stack([labels, codes]).astype(np.uint16)
    np.testing.assert_array_equal(quantizer.encode(ROWS), expected, strict=True)
    np.testing.assert_allclose(quantizer.decode(expected), ROWS - left, atol=1e-5)


def test_whole_rows_are_prepared():
    frame = pd.DataFrame(ROWS * np.float32([1, 10, 100, 1, 1, 1]), columns=list("abcdef"))
    unit = frame / np.linalg.norm(frame, axis=1, keepdims=True)
    for keywords, target in ({"metric": "cosine"}, unit), ({"standardize": True}, frame):
        quantizer = kmeans.quantize(frame, 8, subspaces=2, **keywords, **QUICK)
        misses = quantizer.decode(quantizer.encode(frame.iloc[:, ::-1])) - target
        misses /= frame.std(ddof=0) if "standardize" in keywords else 1
        assert (misses**2).sum(axis=1).mean() == pytest.approx(quantizer.errors[0], 1e-4)


def test_skipped_rows_have_masked_codes():
    rows = np.where(np.arange(700)[:, None] % 7 == 0, np.nan, ROWS)
    is_whole = ~np.isnan(rows[:, 0])
    quantizer = kmeans.quantize(rows, 4, subspaces=2, missing="skip", **QUICK)
    codebooks, codes, _ = by_hand(rows[is_whole], 4, 2, 1, **QUICK)
    np.testing.assert_array_equal(quantizer.codebooks, codebooks)
    for encoded in quantizer.encode(rows), quantizer.encode(da.from_array(rows, 300)).compute():
        np.testing.assert_array_equal(np.ma.compress_rows(encoded), codes)
        np.testing.assert_array_equal(np.isnan(quantizer.decode(encoded)), np.isnan(rows))


def test_sparse_rows_and_few_distinct_ones():
    rows = (ROWS > 5).astype(np.uint8)
    quantizer = kmeans.quantize(scipy.sparse.csr_array(rows), 16, subspaces=2, levels=2)
    assert quantizer.codebooks.shape == (2, 2, 16, 3)
    assert quantizer.errors.tolist() == [0, 0]
    np.testing.assert_array_equal(quantizer.decode(quantizer.encode(rows)), rows)


def test_further_levels_go_on_from_a_checkpoint(tmp_path, monkeypatch):
    keywords, fitted, fit_in = (
        {"subspaces": 2, "checkpoint": tmp_path, **QUICK},
        [],
        cell_fit.fit_in,
    )
    kmeans.quantize(ROWS, 4, **keywords)
    monkeypatch.setattr(cell_fit, "fit_in", lambda *them: fitted.append(1) or fit_in(*them))
    quantizer = kmeans.quantize(ROWS, 4, levels=2, **keywords)
    assert len(fitted) == 2
    np.testing.assert_array_equal(quantizer.codebooks, by_hand(ROWS, 4, 2, 2, **QUICK)[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kmeans.quantize(ROWS, subspaces=4), ValueError, "such as 2 or 3"),
        (lambda: kmeans.quantize(ROWS[:9]), ValueError, "k=256 is more than the 9 rows"),
        (lambda: kmeans.quantize(ROWS, within=ROWS), TypeError, "within must be one Model"),
        (lambda: kmeans.quantize(ROWS, equal_sizes=True), TypeError, "'equal_sizes'"),
        (lambda: kmeans.quantize(ROWS, 1).decode([[1]]), ValueError, "go from 0 to 0"),
        (lambda: kmeans.quantize(ROWS, 1).decode([[0, 0]]), ValueError, r"\(rows, 1\)"),
        (
            lambda: kmeans.quantize(ROWS, within=kmeans.fit(ROWS, 1), metric="cosine"),
            ValueError,
            'it has metric="euclidean"',
        ),
        (
            lambda: kmeans.quantize(np.where(ROWS[9, 4] == ROWS, np.nan, ROWS), 2, subspaces=3),
            ValueError,
            "^points has NaN at row 9, column 4",
        ),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_stored_results_open():
    fixtures, rows = ROOT / "tests" / "fixtures", [[0.0, 2], [2, 0], [100, 102], [102, 100]]
    stored = kmeans.load(fixtures / "quantizer-v4.npz")
    for quantizer in stored, pickle.loads((fixtures / "many-v4.pickle").read_bytes())[1]:
        assert quantizer.encode(rows).shape == (4, 3)
        assert quantizer.decode(quantizer.encode(rows)).tolist() == rows


@pytest.mark.cluster
def test_a_cluster_gives_the_same_bits(client):
    codebooks, codes, _ = by_hand(ROWS, 4, 3, 2, **QUICK)
    quantizer = kmeans.quantize(ROWS, 4, subspaces=3, levels=2, client=client, **QUICK)
    np.testing.assert_array_equal(quantizer.codebooks, codebooks)
    np.testing.assert_array_equal(quantizer.encode(ROWS, client=client), codes)
    clusters.eventually(lambda: clusters.holds_nothing(client))
