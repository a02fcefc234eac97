"""What `duplicates` finds, for every kind of input."""

import pickle
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import kmeans
from kmeans.curation import cells, copies, recall, search
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement import layout
from kmeans.engine.schedulers.interface import THIS_PROCESS, Memory
from kmeans.engine.schedulers.threads import Threads
from tests.curation.common import assert_same_pairs, bits, by_all_pairs, near_copies

ROWS = near_copies()
RADII = {"euclidean": 0.6, "cosine": 0.02}


def model_of(rows, k=20, **settings):
    return kmeans.fit(rows, k, init="random", max_iter=2, **settings)


@pytest.mark.parametrize("metric", RADII)
def test_few_rows_are_compared_pair_by_pair(metric):
    found = kmeans.duplicates(ROWS, RADII[metric], metric=metric)
    assert list(found.table) == ["row", "duplicate_of", "distance"]
    assert_same_pairs(found.table, by_all_pairs(ROWS, RADII[metric], metric))
    assert (found.recall, found.least_recall, found.n_rows) == (1, 1, len(ROWS))
    assert "All pairs were compared" in repr(found)
    assert bits(pickle.loads(pickle.dumps(found))) == bits(found)


@pytest.mark.parametrize("metric", RADII)
def test_rows_that_share_a_probed_cluster_are_compared(metric):
    model, radius = model_of(ROWS, metric=metric), 2 * RADII[metric]
    everything, recalls = by_all_pairs(ROWS, radius, metric), []
    for probes in 1, 2, 3, 11, 50:
        found = kmeans.duplicates(ROWS, radius, model=model, probes=probes)
        clusters = model.nearest(ROWS, min(probes, 20))[0]
        assert_same_pairs(found.table, by_all_pairs(ROWS, radius, metric, clusters))
        # So few rows are all checked.
        assert found.recall == found.least_recall == len(found.table) / len(everything)
        recalls.append(found.recall)
    assert recalls[0] < recalls[1] <= recalls[2] <= recalls[3] == recalls[4] == 1


@given(
    st.lists(st.tuples(st.integers(-4, 4), st.integers(-2, 2)), min_size=1, max_size=90),
    st.sampled_from([0, 1, 2**0.5, 3, 100]),
    st.sampled_from([2, 7, 64]),
)
def test_a_tie_goes_to_the_first_row_in_tiles_of_any_size(rows, radius, tile):
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(search, "TILE_ROWS", tile)
        found = kmeans.duplicates(np.array(rows, np.int8), radius)
    assert_same_pairs(found.table, by_all_pairs(rows, radius))


def test_rows_whose_nearest_are_all_later_are_matched():
    rows = 0.9 ** np.arange(300.0)[:, None]
    rows = np.vstack([[[-1.5]], [[0.0]], rows])
    assert_same_pairs(kmeans.duplicates(rows, 2).table, by_all_pairs(rows, 2))


def test_no_pair_is_within_the_distance_by_rounding():
    exact = by_all_pairs(ROWS, 0.02, "cosine").query("distance > 0")
    for row, distance in exact[["row", "distance"]][:5].itertuples(index=False):
        for factor, is_found in (1 + 1e-11, True), (1 - 1e-11, False):
            table = kmeans.duplicates(ROWS, distance * factor, metric="cosine").table
            assert (row in table["row"].tolist()) == is_found


def test_multiples_of_a_row_are_its_copies_under_cosine():
    rows = np.arange(1.0, 40)[:, None] * [1, 2, 7, 11]
    table = kmeans.duplicates(rows, 0, metric="cosine").table
    assert table.to_dict("list") == {
        "row": list(range(1, 39)),
        "duplicate_of": [0] * 38,
        "distance": [0] * 38,
    }


def test_copies_are_found_where_hashes_collide(monkeypatch):
    monkeypatch.setattr(copies, "scrambled_positions", lambda _, n, key: np.zeros(n, np.uint64))
    rows = np.array([[0, 1], [1, 1], [0, 1], [2, 2], [1, 1], [2, 2]], np.float32)
    assert copies.first_copies(rows).tolist() == [0, 1, 0, 3, 1, 3]


@pytest.mark.parametrize("room", [30_000, 10**9])
@pytest.mark.parametrize("k", [1, 20])
def test_no_layout_changes_a_bit(monkeypatch, room, k):
    model = model_of(ROWS, k, metric="cosine")
    expected = bits(kmeans.duplicates(ROWS, 0.04, model=model))
    monkeypatch.setattr(cells, "wave_bytes", lambda runner: room * 20 / (k + 3))
    monkeypatch.setattr(search, "TILE_ROWS", 100)
    for chunks in (37, 3), (1000, 8):
        lazy = da.from_array(ROWS, chunks)
        assert bits(kmeans.duplicates(lazy, 0.04, model=model, persist=False)) == expected


def test_a_cluster_that_does_not_fit_is_searched_in_pieces(monkeypatch):
    room, sizes, among = 40_000, [], search.RadiusSearch.among
    monkeypatch.setattr(cells, "wave_bytes", lambda runner: room)

    def measured(self, cell, *rest):
        sizes.append(cell.rows.nbytes)
        return among(self, cell, *rest)

    monkeypatch.setattr(search.RadiusSearch, "among", measured)
    rows = near_copies(3000)
    assert_same_pairs(kmeans.duplicates(rows, 0.6).table, by_all_pairs(rows, 0.6))
    assert max(sizes) < room < rows.nbytes / 2


def test_a_million_copies_are_never_compared(monkeypatch):
    searched, between = [], search.RadiusSearch.between

    def counted(self, queries, targets, *rest):
        searched.append(len(targets.numbers))
        assert sum(searched) < 100
        return between(self, queries, targets, *rest)

    monkeypatch.setattr(search.RadiusSearch, "between", counted)
    rows = np.ones((10**6, 2), np.float32)
    rows[::250_000] = [[0, 1], [5, 5], [5, 5.25], [9, 9]]
    found = kmeans.duplicates(da.from_array(rows, (100_000, 2)), 0.5)
    table = found.table.set_index("row")
    assert table.loc[500_000].tolist() == [250_000, 0.25]
    assert table.drop(500_000).value_counts().to_dict() == {(1, 0): 10**6 - 5}
    assert found.recall == 1
    assert searched
    assert len(found.model.centroids) == 1


def test_the_recall_of_a_sample_is_near_the_truth_and_so_is_the_outlook(monkeypatch):
    monkeypatch.setattr(recall, "FREE_WORK", 0)
    rows = near_copies(12_000, 12, noise=0.35)
    n_true = len(kmeans.duplicates(rows, 1.3, probes=100).table)
    first = kmeans.duplicates(rows, 1.3, probes=1)
    again = partial(kmeans.duplicates, rows, 1.3, model=first.model)
    searches = [first, *(again(probes=1, random_state=seed) for seed in range(1, 10))]
    truth, with_two = (len(found.table) / n_true for found in (first, again(probes=2)))
    assert first.n_checked < len(rows) / 5
    assert truth < 0.95
    assert sum(found.least_recall < truth for found in searches) >= 8
    recalls = np.mean([found.by_probes["recall"][:2] for found in searches], axis=0)
    assert recalls == pytest.approx([truth, with_two], abs=0.01)
    clusters = first.model.nearest(rows, 2)[0]
    one, two = (np.square(np.bincount(clusters[:, :n].ravel())).sum() for n in (1, 2))
    assert first.by_probes["cost"][2] == pytest.approx(two / one, rel=0.1)
    assert "probes=2 would find about" in repr(first)


def test_duplicates_too_rare_to_be_sampled_give_a_low_bound(monkeypatch):
    monkeypatch.setattr(recall, "FREE_WORK", 0)
    rows = np.random.default_rng(0).normal(size=(6000, 8))
    rows[-1] = rows[0]
    found = kmeans.duplicates(rows, 0.01)
    assert found.table["row"].tolist() == [5999]
    assert found.least_recall < 0.2 < found.recall


@pytest.mark.parametrize("metric", RADII)
def test_sparse_rows_give_the_dense_ones_table(monkeypatch, metric):
    rows = np.where(np.abs(ROWS) < 0.5, 0, ROWS)[:600]
    model = model_of(rows, metric=metric)
    expected = kmeans.duplicates(rows, RADII[metric], model=model)
    monkeypatch.setattr(search, "TILE_ROWS", 50)
    found = kmeans.duplicates(sparse.csr_array(rows), RADII[metric], model=model)
    assert bits(found) == bits(expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", ">f4", "int64", "bool"])
def test_rows_of_any_type(dtype):
    pytest.importorskip("ml_dtypes")
    rows = (3 * ROWS[:400] * (ROWS[:400] > 0)).astype(dtype)
    assert_same_pairs(kmeans.duplicates(rows, 2).table, by_all_pairs(rows, 2))


@pytest.mark.parametrize("is_masked", [False, True])
def test_missing_values_are_skipped_filled_in_or_refused(is_masked):
    whole = np.rint(4 * ROWS).astype(np.int16)
    holes = np.random.default_rng(0).random(whole.shape) < 0.02
    holes[:3] = True
    gappy = np.where(holes, np.nan, whole)
    rows = da.from_array(np.ma.array(whole, mask=holes) if is_masked else gappy, (400, 8))

    model = model_of(rows, missing="skip")
    found = kmeans.duplicates(rows, 3, model=model, probes=1)
    clusters = model.predict(rows).compute()[:, None]
    assert_same_pairs(found.table, by_all_pairs(gappy, 3, clusters=clusters))
    assert found.recall == len(found.table) / len(by_all_pairs(gappy, 3))
    assert found.n_skipped == holes.any(axis=1).sum()

    found = kmeans.duplicates(rows, 0.6, missing="mean", standardize=True)
    prepared = np.where(holes, found.model._preparation.fill, whole) / found.model.scale
    expected = by_all_pairs(prepared, 0.6)
    assert_same_pairs(found.table, expected[["row", "distance"]])
    with pytest.raises(ValueError, match="at row 0, column 0"):
        kmeans.duplicates(rows, 3)


def test_too_few_rows_may_be_left_for_the_usual_clusters():
    rows = np.column_stack([np.arange(5000), np.full(5000, np.nan)])
    rows[[7, 70, 700]] = [[1, 1], [2, 2], [1, 1]]
    found = kmeans.duplicates(rows, 0, missing="skip")
    assert found.table.to_numpy().tolist() == [[700, 7, 0]]


@pytest.mark.parametrize("kind", ["pandas", "dask", "arrow", "polars", "files"])
@pytest.mark.parametrize("radius", [0.6, None])
def test_both_rows_carry_their_kept_columns(tmp_path, kind, radius):
    rows = ROWS[:500] if radius else np.unique(ROWS[:500], axis=0)
    frame = pd.DataFrame(rows, np.arange(len(rows)) % 7, list("abcdefgh"))
    frame = frame.assign(id=2**60 + np.arange(len(rows)), distance=frame["a"].astype(str))
    frame[:200].to_parquet(tmp_path / "0.parquet", index=False)
    frame[200:].to_parquet(tmp_path / "1.parquet", index=False)
    source = {
        "pandas": lambda: frame,
        "dask": lambda: dd.from_pandas(frame, 3, sort=False),
        "arrow": lambda: pa.Table.from_pandas(frame, preserve_index=False),
        "polars": lambda: pytest.importorskip("polars").from_pandas(frame),
        "files": lambda: tmp_path,
    }[kind]()
    table = kmeans.duplicates(kmeans.read(source, keep=["id", "distance"]), radius or 0).table
    assert list(table) == [
        *("row", "id", "distance_input"),
        *("duplicate_of", "duplicate_of_id", "duplicate_of_distance", "distance"),
    ]
    assert_same_pairs(table, by_all_pairs(rows, radius or 0))
    for number, name in ("row", "id"), ("duplicate_of", "duplicate_of_id"):
        assert table[name].tolist() == (2**60 + table[number]).tolist()
    assert table["distance_input"].tolist() == frame["distance"].iloc[table["row"]].tolist()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"max_distance": -1}, ValueError, "max_distance must be"),
        ({"max_distance": np.nan}, ValueError, "max_distance must be"),
        ({"max_distance": "0.1"}, TypeError, "max_distance must be a number"),
        ({"probes": 0}, ValueError, "probes must be at least 1"),
        ({"metric": "jaccard"}, ValueError, "metric must be one of"),
        ({"model": ROWS[:3]}, TypeError, "model must be a Model"),
        ({"points": ROWS[:0]}, ValueError, "points has no rows"),
        (
            {"model": kmeans.Model.from_centroids(ROWS[:3]), "metric": "cosine"},
            ValueError,
            'fitted with metric="euclidean", not metric="cosine"',
        ),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        kmeans.duplicates(**{"points": ROWS, "max_distance": 1, **arguments})


def test_a_worker_with_nothing_to_spare_has_few_waves_and_labels_once(monkeypatch):
    model, labelled, ranked = model_of(ROWS), [], cells.ranked
    rows = da.from_array(np.tile(ROWS, (3, 1)), (500, 8)) + 0
    monkeypatch.setattr(Threads, "memory", lambda self: {THIS_PROCESS: Memory(0, 10**9)})
    monkeypatch.setattr(layout, "STREAMED_BLOCK_BYTES", 20_000)
    with PassRunner([rows], Threads(1), "cpu") as runner:
        assert cells.wave_bytes(runner) > 10**9 / 20

    def counted(labeller, n, visit):
        labelled.append(len(visit.given))
        return ranked(labeller, n, visit)

    monkeypatch.setattr(cells, "ranked", counted)
    monkeypatch.setattr(cells, "wave_bytes", lambda runner: 100_000)
    kmeans.duplicates(rows, 0.6, model=model)
    assert sum(labelled) == len(rows)
