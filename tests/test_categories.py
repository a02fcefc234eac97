"""Categories as part of a model, from the reading of their levels to the command's outputs."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kmeans
from kmeans import read
from tests import FIXTURES, reference
from tests.reading.test_meanings import FORMS

N = 1200


def planted():
    """Four segments, two of which differ in their categories alone."""
    rng = np.random.default_rng(0)
    segments = rng.integers(4, size=N)

    def category(levels, usual):
        others = rng.integers(len(levels), size=N)
        return np.array(levels)[np.where(rng.random(N) < 0.95, np.array(usual)[segments], others)]

    table = {
        "customer_id": np.arange(N) + 1000,
        "spend": np.array([200, 200, 900, 500])[segments] + rng.normal(0, 60, N).round(),
        "visits": np.array([3, 3, 5, 14])[segments] + rng.normal(0, 1, N).round(2),
        "plan": category(["basic", "family", "pro"], [0, 1, 2, 2]),
        "channel": category(["app", "fax", "phone", "shop", "web"], [0, 3, 4, 0]),
    }
    return pd.DataFrame(table), segments


TABLE, SEGMENTS = planted()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return kmeans.fit(read(TABLE, categorical="all"), 4, standardize=True)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_source_gives_the_same_model(form, model, monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 9000)
    source = form(TABLE.astype({"plan": pd.CategoricalDtype(["pro", "unused", "basic", "family"])}))
    other = kmeans.fit(read(source, categorical="all"), 4, standardize=True)
    assert (other.columns, reference.bits(other)) == (model.columns, reference.bits(model))
    assert_array_equal(np.asarray(model.predict(source)), model.predict(TABLE))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_numbers_booleans_and_gaps_have_the_same_levels_from_any_source(form):
    frame = pd.DataFrame({"x": 0.5, "a": [2, None, 1], "b": [True, False, True]})
    points = read(form(frame), categorical=["a", "b"])
    assert points.columns == ("x", "a=(missing)", "a=1", "a=2", "b=false", "b=true")
    assert points.array.compute()[1].tolist() == [0.5, 1, 0, 0, 1, 0]


def test_text_that_is_named_is_a_category():
    assert read(TABLE, columns=["plan", "spend"]).columns[2:] == ("plan=pro", "spend")
    assert "could add 'plan', 'channel'" in read(TABLE).summary


def test_it_does_as_well_as_a_column_transformer(model):
    steps = (StandardScaler(), ["spend", "visits"]), (OneHotEncoder(), ["plan", "channel"])
    rows = make_column_transformer(*steps).fit_transform(TABLE)
    theirs = adjusted_rand_score(SEGMENTS, KMeans(4, n_init=10, random_state=0).fit_predict(rows))
    assert adjusted_rand_score(SEGMENTS, model.predict(TABLE)) >= theirs - 0.01 > 0.9


def test_a_sweep_finds_the_planted_k():
    assert kmeans.sweep(read(TABLE, categorical="all"), range(2, 10), standardize=True).best_k == 4


def test_a_category_weighs_as_one_number(model):
    variances = (read(TABLE, categorical="all").array.compute() / model.scale).var(axis=0)
    assert_allclose([variances[0], variances[2:5].sum(), variances[5:].sum()], 1)


def test_the_shares_are_those_of_the_clusters(model):
    shares = pd.crosstab(model.predict(TABLE), TABLE["plan"], normalize="index")
    assert list(model.categories) == ["plan", "channel"]
    assert list(model.categories["plan"]) == list(shares)
    assert_allclose(model.categories["plan"], shares, atol=1e-12)


def test_a_new_level_counts_as_none(model):
    record = {"spend": 200, "visits": 3, "plan": "gold", "channel": "web"}
    assert_array_equal(model.transform(record), model.transform([[200, 3, 0, 0, 0, 0, 0, 0, 0, 1]]))


def test_updates_and_later_fits_keep_the_levels(model):
    basic = TABLE[TABLE["plan"] == "basic"]
    assert model.update(basic).columns == kmeans.fit(basic, 4, init=model).columns == model.columns
    fewer = kmeans.fit(read(TABLE, exclude="plan"), 4, init=model)
    assert list(fewer.categories) == ["channel"]


def test_very_many_levels_are_refused():
    with pytest.raises(ValueError, match=r"'customer_id' .* more than 256 levels"):
        read(TABLE, categorical="customer_id")
    with pytest.raises(ValueError, match="more than 256 levels"):
        read(TABLE.assign(late=np.arange(N).clip(900)), categorical="late")


def test_only_a_model_with_categories_or_dates_has_version_2(model):
    model.save("mixed.npz")
    kmeans.fit(TABLE, 2).save("plain.npz")
    with np.load("mixed.npz") as mixed, np.load("plain.npz") as plain:
        assert (mixed["format_version"], plain["format_version"]) == (2, 1)
        assert "categories" not in json.loads(plain["schema"].item())
    assert pickle.loads(pickle.dumps(model))._schema == model._schema


def test_a_file_of_version_2_loads_whole():
    stored = kmeans.load(FIXTURES / "model-v2.npz")
    assert stored.columns == ("day", "plan=a", "plan=b")
    assert stored.categories["plan"].to_numpy().tolist() == [[1, 0], [0, 1]]
    records = [{"day": "30.01.1970", "plan": "b"}, {"day": "02.01.1970", "plan": "a"}]
    assert stored.predict(records).tolist() == [1, 0]


def test_an_update_takes_the_fits_column_of_weights():
    table = TABLE.assign(w=SEGMENTS + 1.0)
    model = pickle.loads(pickle.dumps(kmeans.fit(table, 3, sample_weight="w")))
    assert model.update(table).weights.sum() == 2 * table["w"].sum()
    with pytest.raises(ValueError, match="no column 'w'"):
        model.update(TABLE)


def command(*flags, name="fit"):
    TABLE.assign(since="2021-03-04").to_csv("t.csv", index=False)
    line = [sys.executable, "-m", "kmeans", name, "t.csv", "-k", "4", *flags]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


@pytest.mark.cluster
def test_the_command_names_a_column_that_has_nearly_all_the_variance(tmp_path):
    assert "'spend' has 99.98% of the variance" in command()
    assert "--standardize" in (tmp_path / "kmeans-out/report.html").read_text()
    assert "customer_id" in pd.read_parquet("kmeans-out/labels")


@pytest.mark.cluster
def test_a_sweep_names_it_too(tmp_path):
    assert "'spend' has 99.98% of the variance" in command(name="sweep")
    assert "spend has 99.98%" in (tmp_path / "kmeans-out/report.html").read_text()


@pytest.mark.cluster
def test_the_command_shows_centroids_in_the_tables_terms(tmp_path):
    shown = command("--standardize", "--columns", "spend,visits,plan,channel,since")
    assert "family 9" in shown
    assert shown.count("2021-03-04") == 4
    assert "variance" not in shown
    assert "2021-03-04" in (tmp_path / "kmeans-out/report.html").read_text()
