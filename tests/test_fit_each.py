"""A model for each group: the bits of a lone fit, whatever the keys, the layout and the route."""

import datetime
import pickle
import shutil
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xarray as xr

import kmeans
from kmeans.many import cell_fit, fits
from kmeans.monitoring.progress import Log
from tests import ROOT, clusters, reference

RNG = np.random.default_rng(0)
KEYS = RNG.choice(np.array(["de", "fr", "it", "lu"]), 900, p=[0.7, 0.2, 0.09, 0.01])
ROWS = RNG.normal(size=(900, 3)) * [1, 5, 20] + 10 * RNG.integers(3, size=(900, 1))
WEIGHTS = RNG.integers(0, 4, 900).astype(np.float32)
FRAME = pd.DataFrame(
    {"id": np.arange(900) + 5000, "country": KEYS, **dict(zip("xyz", ROWS.T, strict=True))}
)
QUICK = {"effort": 0}


def check_lone_fits(models, rows, keys, k, weights=None, **keywords):
    assert list(models) == sorted(set(keys.tolist()))
    for key, model in models.items():
        own = keys == key
        lone = kmeans.fit(
            rows[own], k, sample_weight=weights if weights is None else weights[own], **keywords
        )
        assert reference.bits(model) == reference.bits(lone)


def by_lone_models(models, rows, keys):
    table = pd.DataFrame({"cluster": np.int32(-1), "distance": np.nan}, range(len(keys)))
    for key, model in models.items():
        table.loc[keys == key] = model.assign(rows[keys == key]).iloc[:, -2:].to_numpy()
    return table


@pytest.fixture(scope="module")
def models():
    return kmeans.fit_each(FRAME, 3, "country", standardize=True, **QUICK)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"standardize": True, "random_state": 7, "n_init": 2, **QUICK},
        {"metric": "cosine", "init": "k-means||"},
        {"equal_sizes": True, **QUICK},
        {"fixed": ROWS[:1], "max_samples": 100},
        {"init": ROWS[:3]},
    ],
)
def test_each_model_is_a_lone_fit(keywords):
    models = kmeans.fit_each(ROWS, 3, KEYS, **keywords)
    check_lone_fits(models, ROWS, KEYS, 3, **keywords)
    expected = by_lone_models(models, ROWS, KEYS)
    for each in models, pickle.loads(pickle.dumps(models)):
        table = each.assign(ROWS, KEYS)
        assert table["group"].tolist() == KEYS.tolist()
        pd.testing.assert_frame_equal(table[["cluster", "distance"]], expected)


@pytest.mark.parametrize("route", ["side by side", "waves", "gathered", "lazily"])
def test_every_route_gives_the_same_bits(route, monkeypatch):
    room = {"waves": 100_000, "lazily": 5000}.get(route)
    if room:
        monkeypatch.setattr(fits, "wave_bytes", lambda runner: room)
    if route == "gathered":
        monkeypatch.setattr(fits, "_LARGE_ON_THREADS", 0)
        monkeypatch.setattr(fits, "_LEAST_SHARE", 0.1)
    lazy = da.from_array(ROWS, (200, 3)), da.from_array(KEYS, 350)
    for rows, keys in (ROWS, KEYS), lazy:
        models = kmeans.fit_each(rows, 3, keys, sample_weight=WEIGHTS, **QUICK)
        check_lone_fits(models, ROWS, KEYS, 3, WEIGHTS, **QUICK)


@pytest.mark.parametrize("kind", ["sparse", "masked"])
def test_chunks_of_any_kind_are_gathered_or_picked(kind, monkeypatch):
    monkeypatch.setattr(fits, "wave_bytes", lambda runner: 50_000)  # the largest group is too large
    rows, keywords = np.ma.masked_equal(ROWS.astype(np.int8), 3), {"missing": "mean", **QUICK}
    if kind == "sparse":
        rows = scipy.sparse.csr_array(rows.filled(0).astype(np.float32))
    lazy = da.from_array(rows, (200, 3), asarray=False)
    check_lone_fits(kmeans.fit_each(lazy, 3, KEYS, **keywords), rows, KEYS, 3, **keywords)


def test_the_rows_are_read_once():
    readings = []

    def read(chunk):
        readings.append(len(chunk))
        return chunk

    rows = da.from_array(ROWS, (200, 3)).map_blocks(read, meta=ROWS[:0])
    parent = kmeans.fit(ROWS, 2, **QUICK)
    for by in KEYS, parent:
        readings.clear()
        models = kmeans.fit_each(rows, 3, by, **QUICK)
        labels = models.predict(rows, KEYS if by is KEYS else None)
        assert sum(readings) == len(ROWS)
        assert labels.compute().min() == 0


def test_tables_of_every_kind_agree(models, tmp_path):
    FRAME.to_csv(tmp_path / "all.csv", index=False, float_format="%.17g")
    (tmp_path / "parts").mkdir()
    for start in 0, 500:
        FRAME[start : start + 500].to_parquet(tmp_path / f"parts/{start}.parquet", index=False)
    expected = models.assign(FRAME)
    assert list(expected) == ["row", "country", "id", "cluster", "distance"]
    assert models["de"].columns == ("x", "y", "z")
    assert "'country' (the groups' keys)" in models["de"].summary
    sources = (
        tmp_path / "all.csv",
        tmp_path / "parts",
        dd.from_pandas(FRAME, 3),
        pl.from_pandas(FRAME),
    )
    for source in sources:
        again = kmeans.fit_each(source, 3, "country", standardize=True, **QUICK)
        assert list(map(reference.bits, again.values())) == list(
            map(reference.bits, models.values())
        )
        table, labels = models.assign(source), models.predict(source)
        if not isinstance(source, pl.DataFrame):
            table, labels = table.compute(), labels.compute()
        assert {name: list(table[name]) for name in table.columns} == expected.to_dict("list")
        assert list(labels) == expected["cluster"].tolist()


def test_unknown_groups_records_and_given_keys(models):
    new = FRAME[:5].assign(country=["de", "xx", None, "fr", "de"]).set_axis(list("abcde"))
    labels = models.predict(new)
    assert labels.index.tolist() == list("abcde")
    assert (labels == -1).tolist() == [False, True, True, False, False]
    assert models.assign(new)["distance"].isna().tolist() == (labels == -1).tolist()
    assert models.predict(new.iloc[3].to_dict()).tolist() == [labels["d"]]
    assert models.predict(ROWS[:5], by=new["country"].tolist()).tolist() == labels.tolist()
    assert len(models.predict(new[:0])) == 0


def test_keys_of_several_parts_and_types_survive_files(tmp_path):
    days = pd.to_datetime(["2024-01-01", "2024-01-02"])[RNG.integers(2, size=900)]
    frame = FRAME.assign(day=days, shop=np.where(KEYS == "de", 7, np.nan), is_new=ROWS[:, 0] > 10)
    models = kmeans.fit_each(frame, 2, ["day", "shop", "is_new"], **QUICK)
    assert (datetime.datetime(2024, 1, 1), 7, True) in models
    assert list(models)[-1] == (pd.Timestamp("2024-01-02"), None, True)
    assert models.groups["n_rows"].sum() == 900
    models.save(tmp_path / "models.npz")
    frame.to_csv(tmp_path / "new.csv", index=False)
    loaded, labels = kmeans.load(tmp_path / "models.npz"), models.predict(frame)
    assert list(loaded) == list(models)
    assert labels.min() == 0
    assert loaded.predict(tmp_path / "new.csv").compute().tolist() == labels.tolist()


@pytest.mark.parametrize(
    "values",
    [
        pd.array([2**60 + 1, 2**60 + 2, None], "Int64"),
        pd.Categorical(["b", "a", None], ["unused", "b", "a"]),
        pd.interval_range(0, 3),
        pd.period_range("2024", periods=3, freq="M"),
        pd.Index([datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), None]),
        pd.Index([b"\xff", b"a", b"\0"]),
        pd.Index([Decimal("1.5"), Decimal(2), None]),
    ],
)
def test_keys_of_any_type_find_their_groups_again(values):
    frame = FRAME.assign(country=values[np.arange(900) % 3])
    models = pickle.loads(pickle.dumps(kmeans.fit_each(frame, 1, "country")))
    assert models.groups["n_rows"].tolist() == [300] * 3
    expected = models.assign(frame)["distance"].tolist()
    assert np.isfinite(expected).all()
    assert models.assign(ROWS, frame["country"].array)["distance"].tolist() == expected


def test_a_dask_series_gives_the_keys():
    frame = dd.from_pandas(FRAME, 3)
    models = kmeans.fit_each(frame, 2, frame["country"], **QUICK)
    check_lone_fits(models, ROWS, KEYS, 2, **QUICK)
    assert models.assign(frame, frame["country"]).compute()["country"].tolist() == KEYS.tolist()


def test_text_keys_stay_apart_however_alike_they_are_spelled():
    keys = np.array(["1", "01", "1.0", "a", "a ", "True", "true"])[np.arange(900) % 7]
    models = kmeans.fit_each(ROWS, 1, keys)
    assert len(models) == 7
    assert models.predict(ROWS[:2], ["001", "01"]).tolist() == [-1, 0]


def test_a_group_with_few_distinct_rows_gets_as_many_clusters():
    rows = np.array([[1.0, 0]] * 9 + [[0, 1], [0, 2], [np.nan, 1], [1, 1]] + [[np.nan, 0]] * 2)
    keys = ["same"] * 9 + ["few"] * 4 + ["holes"] * 2
    with pytest.warns(UserWarning, match="no model for 1 group.*'holes'") as caught:
        models = kmeans.fit_each(rows, 4, keys, missing="skip", metric="cosine")
    assert len(caught) == 1
    assert {key: sorted(it.counts) for key, it in models.items()} == {"few": [1, 2], "same": [9]}
    assert (models.n_skipped, models.inertia) == (3, 0)
    assert (models.predict(rows, keys) < 0).tolist() == np.isnan(rows[:, 0]).tolist()


def test_clusters_are_split_and_split_again(models, tmp_path):
    top = kmeans.fit(ROWS, 3, metric="cosine", **QUICK)
    middle = kmeans.fit_each(ROWS, 2, top, **QUICK)
    check_lone_fits(middle, ROWS, top.predict(ROWS), 2, metric="cosine", **QUICK)
    kmeans.fit_each(ROWS, 2, middle, **QUICK).save(tmp_path / "tree.npz")
    bottom = kmeans.load(tmp_path / "tree.npz")
    table = bottom.assign(da.from_array(ROWS, (400, 3))).compute()
    assert bottom.by == ("group", "group_2")
    assert table["group"].tolist() == top.predict(ROWS).tolist()
    assert table["group_2"].tolist() == middle.predict(ROWS).tolist()
    counts = table.groupby(["group", "group_2", "cluster"]).size().tolist()
    assert counts == [count for model in bottom.values() for count in model.counts]

    split = kmeans.fit_each(dd.from_pandas(FRAME, 3), 2, models, **QUICK)
    own = FRAME[(KEYS == "fr") & (models.predict(FRAME) == 1)]
    lone = kmeans.fit(own, 2, standardize=True, **QUICK)
    assert reference.bits(split["fr", 1]) == reference.bits(lone)
    assert split.assign(own)[["group", "cluster"]].to_numpy().tolist() == [
        [1, it] for it in lone.predict(own)
    ]


def test_sparse_rows_and_rasters():
    rows = scipy.sparse.csr_array(np.where(abs(ROWS) > 3, ROWS, 0))
    models = kmeans.fit_each(rows, 3, KEYS, **QUICK)
    check_lone_fits(models, rows, KEYS, 3, **QUICK)
    assert (
        models.predict(rows, KEYS).tolist()
        == by_lone_models(models, rows, KEYS)["cluster"].tolist()
    )

    scene = kmeans.read(
        xr.DataArray(ROWS.reshape(30, 30, 3), dims=("y", "x", "band")), feature_dim="band"
    )
    zones = xr.DataArray(np.arange(900).reshape(30, 30) // 450, dims=("y", "x"), name="zone")
    models = kmeans.fit_each(scene, 2, zones.T, **QUICK)
    check_lone_fits(models, ROWS, zones.to_numpy().ravel(), 2, **QUICK)
    np.testing.assert_array_equal(models.assign(scene, zones)["zone"], zones)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kmeans.fit_each(FRAME, 2, "contry"), ValueError, "Is it 'country'"),
        (lambda: kmeans.fit_each(ROWS, 2, "country"), ValueError, "Give an array of keys"),
        (lambda: kmeans.fit_each(ROWS, 2, KEYS[:5]), ValueError, "5 keys for 900 rows"),
        (lambda: kmeans.fit_each(ROWS, 2, None), TypeError, "by must be"),
        (lambda: kmeans.fit_each(FRAME, 2, FRAME["country"][::-1]), ValueError, "another index"),
        (lambda: kmeans.fit_each(ROWS, 2, KEYS, max_itr=3), TypeError, "'max_itr'"),
        (lambda: kmeans.fit_each(ROWS, 2, KEYS, init="best"), ValueError, "^init must be"),
        (lambda: kmeans.fit_each(ROWS, 1, KEYS).predict(ROWS), ValueError, "theirs too"),
        (
            lambda: kmeans.fit_each(FRAME.assign(y=FRAME["y"].drop(40)), 2, "country", **QUICK),
            ValueError,
            f"In the group '{KEYS[40]}': points has NaN at row 40, column 'y'",
        ),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_bad_cell_in_new_rows_is_named(models):
    with pytest.raises(ValueError, match="infinity at row 40, column 'y'"):
        models.predict(FRAME.assign(y=FRAME["y"].where(FRAME.index != 40, np.inf)))


def test_an_interrupted_call_fits_only_what_is_left(tmp_path, monkeypatch):
    keys, fitted, fit_in = np.arange(900) % 30, [], cell_fit.fit_in

    def failing(*arguments):
        if len(fitted) == most:
            raise KeyboardInterrupt
        fitted.append(1)
        return fit_in(*arguments)

    monkeypatch.setattr(cell_fit, "fit_in", failing)
    keywords = {"checkpoint": tmp_path, "random_state": None, **QUICK}
    most = 20
    with pytest.raises(KeyboardInterrupt), dask.config.set(num_workers=1):
        kmeans.fit_each(ROWS, 2, keys, **keywords)
    most = None
    models = kmeans.fit_each(ROWS, 2, keys, **keywords)
    assert 30 <= len(fitted) <= 33  # the batch that was under way is fitted again
    check_lone_fits(models, ROWS, keys, 2, random_state=models[0].random_state, **QUICK)

    for rows, others, words in (ROWS + 1, keys, "values differ"), (ROWS, keys[::-1], "keys differ"):
        with pytest.raises(ValueError, match=words):
            kmeans.fit_each(rows, 2, others, **keywords)
    with pytest.raises(ValueError, match="k was 2 and is now 3"):
        kmeans.fit_each(ROWS, 3, keys, **keywords)
    kmeans.fit_each(ROWS, 1, keys, resume=False, **keywords)
    assert len({file.stem[-12:] for file in tmp_path.iterdir()}) == 1


def test_a_large_group_keeps_its_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(fits, "wave_bytes", lambda runner: 30_000)
    with dask.config.set(num_workers=1):
        kmeans.fit_each(ROWS, 3, KEYS, checkpoint=tmp_path, **QUICK)
        assert {file.parent.name[:6] for file in tmp_path.glob("*/epoch-*.npz")} == {"fit-0-"}
        for file in tmp_path.glob("fits-*.npz"):
            file.write_bytes(file.read_bytes()[:-50])
        with pytest.warns(UserWarning, match="damaged"):
            models = kmeans.fit_each(ROWS, 3, KEYS, checkpoint=tmp_path, **QUICK)
    check_lone_fits(models, ROWS, KEYS, 3, **QUICK)


def test_one_display_covers_all_the_groups(capsys, caplog):
    with caplog.at_level("INFO", "kmeans"):
        kmeans.fit_each(ROWS, 1, np.arange(900) % 300, progress=True, missing="skip")
    lines = capsys.readouterr().err.splitlines()
    assert "group 298 of 300" in lines
    assert len(lines) < 110
    assert caplog.messages == []


def test_stored_results_open():
    fixtures = ROOT / "tests" / "fixtures"
    frame = pd.DataFrame({"country": ["de", "de", "de", "fr", "xx"], "x": [0.0, 1, 11, 5, 5]})
    stored = kmeans.load(fixtures / "models-v4.npz")
    for models in stored, pickle.loads((fixtures / "many-v4.pickle").read_bytes())[0]:
        assert models.by == ("country", "group")
        labels, parents = models.predict(frame), models.parent.predict(frame)
        found = zip(frame["country"][:4], parents, labels, strict=False)
        assert [models[a, b].centroids[c, 0] for a, b, c in found] == [0, 1, 11, 5]
        assert labels[4] == -1


def test_a_stored_checkpoint_is_resumed(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "fixtures" / "checkpoints-many-v1", tmp_path / "saved")
    monkeypatch.delattr(cell_fit, "fit_in")
    rows = np.array([[0.0], [1], [11], [5]])
    models = kmeans.fit_each(rows, 2, [7, 7, 7, 8], checkpoint=tmp_path / "saved")
    assert [sorted(model.centroids[:, 0]) for model in models.values()] == [[0.5, 11], [5]]


@pytest.mark.cluster
def test_a_cluster_gives_the_same_bits(client, monkeypatch):
    top = kmeans.fit(ROWS, 2, **QUICK)
    models = kmeans.fit_each(da.from_array(ROWS, (200, 3)), 3, top, client=client, **QUICK)
    check_lone_fits(models, ROWS, top.predict(ROWS), 3, **QUICK)
    monkeypatch.setattr(fits, "wave_bytes", lambda runner: 50_000)  # the largest group is too large
    for points in FRAME.assign(w=WEIGHTS), dd.from_pandas(FRAME.assign(w=WEIGHTS), 3):
        models = kmeans.fit_each(points, 3, "country", sample_weight="w", client=client, **QUICK)
        check_lone_fits(models, ROWS, KEYS, 3, WEIGHTS, **QUICK)
    assert len(models["de"].profile.workers) == 2
    assert models.predict(FRAME, client=client).tolist() == models.predict(FRAME).tolist()
    clusters.eventually(lambda: clusters.holds_nothing(client))


@pytest.mark.cluster
@pytest.mark.slow
def test_a_lost_worker_costs_no_group(fleet, monkeypatch, caplog):
    keys, part = np.arange(900) % 40, Log.part

    def killing(self, noun, done, total):
        if done == 1:
            fleet.kill(fleet.workers()[:1])
        part(self, noun, done, total)

    monkeypatch.setattr(Log, "part", killing)
    models = kmeans.fit_each(da.from_array(ROWS, (200, 3)), 3, keys, client=fleet.client)
    assert "Blocks were lost" in caplog.text
    check_lone_fits(models, ROWS, keys, 3)


def test_a_model_is_found_by_its_key_as_pandas_holds_it():
    frame = FRAME.assign(
        band=pd.cut(FRAME["x"], 2),
        month=pd.PeriodIndex(np.where(KEYS == "de", "2024-01", "2024-02"), freq="M"),
        k=np.where(WEIGHTS > 1, 7, np.nan),
    )
    by = ["band", "month", "k"]
    models = kmeans.fit_each(frame, 2, by, **QUICK)
    for key, rows in frame.groupby(by, dropna=False, observed=True):
        assert models[key].counts.sum() == len(rows)
    assert pd.Period("2024-03") not in models
    assert list(models.groups)[:5] == ["band", "month", "k_input", "n_rows", "k"]


def test_a_group_with_fewer_rows_than_fixed_centroids_is_named():
    with pytest.raises(ValueError, match="group 1: fixed has 2 centroids, but only 1 row can"):
        kmeans.fit_each(ROWS[:21], 3, np.arange(21) // 20, fixed=ROWS[:2], **QUICK)
