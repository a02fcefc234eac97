"""A fit that starts from a model."""

import logging

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kmeans
from kmeans.command import main
from tests import reference

CENTRES = np.array([[9, 0, 0], [0, 9, 0], [0, 0, 9], [-9, -9, 0], [0, -9, -9]])
GROUPS = np.arange(300) % 5
ROWS = (CENTRES[GROUPS] + np.random.default_rng(0).normal(size=(300, 3)) / 3) * [1, 10, 100]
ALL = pd.DataFrame(ROWS, columns=["a", "b", "c"])
OLD = ALL[GROUPS < 3]
HOLED = ALL.mask(np.arange(900).reshape(300, 3) % 50 == 0)


def fit(points, k=3, **keywords):
    return kmeans.fit(points, k, **{"effort": 0, **keywords})


def settings(model):
    return model.metric, model.standardize, model.missing


@pytest.mark.parametrize(
    "keywords",
    [{"metric": "cosine"}, {"standardize": True, "missing": "skip"}, {"missing": "mean"}],
)
def test_the_settings_carry_over(keywords):
    old = fit(OLD, **keywords)
    new = fit(OLD, init=old)
    assert settings(new) == settings(old)
    assert (new.n_iter, new.inertia) == (1, pytest.approx(old.inertia))
    assert_allclose(new.centroids, old.centroids)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_scale_and_the_means_are_the_models(dtype):
    old, holed = fit(OLD, standardize=True, missing="mean"), HOLED.astype(dtype)
    new = fit(holed, init=old)
    by_hand = fit(HOLED.fillna(OLD.mean()) / old.scale, init=old.centroids / old.scale)
    assert_array_equal(new.scale, old.scale)
    assert_allclose(new.centroids, by_hand.centroids * old.scale, rtol=1e-4)
    blank = ALL[:1] * np.nan
    assert_allclose(new.transform(blank), new.transform(blank.fillna(OLD.mean())), rtol=1e-5)


def test_a_setting_that_is_named_is_measured_anew():
    old = fit(OLD, standardize=True, missing="mean")
    both = {"standardize": True, "missing": "mean"}
    named, alone = fit(HOLED, init=old, **both), fit(HOLED, init=old.centroids, **both)
    assert reference.bits(named) == reference.bits(alone)

    no_c = HOLED.assign(c=np.nan)
    rescaled = fit(no_c, init=old, standardize=True)
    assert_allclose(rescaled.scale, [*no_c.fillna(OLD.mean()).std(ddof=0)[:2], 1])


@pytest.mark.parametrize(
    ("before", "named", "after"),
    [
        ({"metric": "cosine"}, {"metric": "euclidean"}, ("euclidean", False, "skip")),
        ({"metric": "cosine"}, {"standardize": True}, ("euclidean", True, "skip")),
        ({"standardize": True}, {"metric": "cosine"}, ("cosine", False, "skip")),
        ({"standardize": True}, {"standardize": False}, ("euclidean", False, "skip")),
        ({"standardize": True}, {"missing": "error"}, ("euclidean", True, "error")),
    ],
)
def test_the_call_has_the_last_word_even_with_a_default(before, named, after):
    assert settings(fit(ALL, init=fit(OLD, missing="skip", **before), **named)) == after


def test_the_columns_carry_over():
    old = fit(OLD, standardize=True)
    expected, wider = fit(ALL, init=old), ALL.assign(id=GROUPS * 1e6)[["c", "id", "a", "b"]]
    for points in wider, kmeans.read(wider, keep="id"), ROWS, kmeans.read(ROWS):
        new = fit(points, init=old)
        assert (new.columns, reference.bits(new)) == (old.columns, reference.bits(expected))
    assert points.columns is None
    with pytest.raises(ValueError, match="no column 'b', which the model asks for"):
        fit(wider.drop(columns="b"), init=old)
    with pytest.raises(ValueError, match="2 columns, but the model was fitted on 3"):
        fit(ROWS[:, :2], init=old)


def test_columns_that_the_call_names_replace_the_models():
    old = fit(OLD, standardize=True)
    for options, order in ({"columns": ["c", "a"]}, [2, 0]), ({"exclude": "b"}, [0, 2]):
        new = fit(kmeans.read(OLD, **options), init=old)
        assert_array_equal(new.scale, old.scale[order])
        assert_allclose(new.centroids, old.centroids[:, order])
    renamed = OLD.rename(columns={"b": "x"})
    new = fit(kmeans.read(renamed, columns=["a", "x", "c"]), init=old)
    assert_allclose(new.centroids, old.centroids)
    with pytest.raises(ValueError, match="neither by name nor by position"):
        fit(kmeans.read(renamed, columns=["x", "a", "c"]), init=old)


def test_a_model_without_names_goes_by_position():
    rows = OLD.to_numpy()
    for source in rows, pd.DataFrame(rows), pd.DataFrame({"vector": list(rows)}):
        new = fit(OLD, init=(old := fit(source)))
        assert new.columns == ("a", "b", "c")
        assert_allclose(new.centroids, old.centroids)


def test_the_no_data_value_carries_over():
    rows = np.vstack([ROWS, np.full((7, 3), -9999)])
    assert fit(rows, init=fit(kmeans.read(rows, nodata=-9999), missing="skip")).n_skipped == 7


@pytest.mark.parametrize("keywords", [{"standardize": True}, {"metric": "cosine"}])
def test_fewer_centroids_keep_their_numbers_and_the_rest_are_seeded(keywords):
    old = fit(OLD / [1, 10, 100], **keywords)
    labels = fit(ALL / [1, 10, 100], 5, init=old).predict(ALL / [1, 10, 100])
    assert_array_equal(labels[GROUPS < 3], old.predict(OLD / [1, 10, 100]))
    assert {tuple(set(labels[group == GROUPS])) for group in (3, 4)} == {(3,), (4,)}


def test_seeding_the_rest_gives_the_same_bits_anywhere(client):
    rows = np.random.default_rng(0).normal(size=(34_000, 2))  # more than a sample holds
    keywords = {"init": fit(rows[:99], 11, standardize=True), "max_iter": 2}
    on_workers = fit(da.from_array(rows, 7000), 14, client=client, **keywords)
    assert reference.bits(on_workers) == reference.bits(fit(rows, 14, **keywords))


def test_restarts_seed_the_rest_anew():
    old = fit(OLD)
    assert fit(ALL, 20, init=old, n_init=8).inertia < fit(ALL, 20, init=old).inertia
    with pytest.warns(UserWarning, match="running one"):
        fit(ALL, init=old, n_init=2)


def test_too_many_centroids_or_too_few_rows():
    old = fit(OLD)
    with pytest.raises(ValueError, match=r"3 centroids, more than k=2\. Choose k of at least 3"):
        fit(ALL, 2, init=old)
    with pytest.warns(UserWarning, match="Only 3 distinct"):
        new = fit(np.repeat(old.centroids, 2, axis=0), 4, init=old)
    assert_array_equal(new.centroids[:3], old.centroids)


@pytest.mark.parametrize("k", [3, 12])
def test_it_resumes(tmp_path, k):
    old = fit(OLD, standardize=True, missing="mean")
    keywords, seen = {"init": old, "tol": 0, "checkpoint": tmp_path}, []
    fit(HOLED, k, max_iter=1, **keywords)
    resumed = fit(HOLED, k, callback=seen.append, **keywords)
    assert seen[0].index == 2
    assert reference.bits(resumed) == reference.bits(fit(HOLED, k, init=old, tol=0))
    with pytest.raises(ValueError, match="standardize was True and is now False"):
        fit(HOLED, k, standardize=False, **keywords)


def test_the_log_says_what_was_carried_over(caplog):
    with caplog.at_level(logging.INFO, "kmeans"):
        fit(ALL, 5, init=fit(OLD, standardize=True), missing="skip")
    assert (
        "Starting from the model's 3 centroids, and seeding 2 more. "
        'Settings carried over: metric="euclidean", standardize=True (its scale).'
    ) in caplog.messages


@pytest.mark.parametrize("start", ["old", "old/model.npz"])
def test_the_command_does_the_same(tmp_path, monkeypatch, capsys, client, start):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    (old := fit(OLD[["c", "a"]], standardize=True, missing="mean")).save("old/model.npz")
    HOLED.to_parquet("new.parquet")
    arguments = f"fit new.parquet -k 5 --init {start} --scheduler {client.scheduler.address}"

    assert main(arguments.split()) == 0
    new, said = kmeans.load("kmeans-out/model.npz"), capsys.readouterr().err
    assert (new.columns, reference.bits(new)) == (
        old.columns,
        reference.bits(fit(HOLED, 5, init=old)),
    )
    assert "--standardize (its scale), --missing mean (its means)." in said
    assert main([*arguments.split(), "--out", "old", "--overwrite"]) == 2
    assert reference.bits(kmeans.load("old/model.npz")) == reference.bits(old)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_supplies_one_seed(make):
    generator = make(1)
    first, second = (fit(ALL, init="random", random_state=generator) for _ in range(2))
    assert first.random_state != second.random_state
    by_number = fit(ALL, init="random", random_state=first.random_state)
    assert reference.bits(by_number) == reference.bits(first)
    sweep = kmeans.sweep(ALL, [2, 3], effort=0, random_state=make(1))
    assert {model.random_state for model in sweep.models.values()} == {first.random_state}
