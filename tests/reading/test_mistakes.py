"""Easy mistakes with frames and rasters give the right result, or say what to do."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import kmeans
from kmeans.algorithms.selection.suggestion import Scores, suggest

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)) * [1, 9], columns=["a", "b"])


def test_a_frame_as_the_start_is_matched_by_name():
    model = kmeans.fit(FRAME, 3, init=FRAME.to_numpy()[:3], max_iter=1)
    for start in FRAME[["b", "a"]][:3], pd.DataFrame(FRAME.to_numpy()[:3]):
        assert_array_equal(kmeans.fit(FRAME, 3, init=start, max_iter=1).centroids, model.centroids)
    with pytest.raises(ValueError, match=r"lacks \['b'\], and has \['c'\]"):
        kmeans.fit(FRAME, 3, init=FRAME[:3].rename(columns={"b": "c"}))


def test_short_lists_beside_as_many_numbers_need_a_choice():
    frame = FRAME.assign(c=[[1.0, 2.0]] * 40)
    with pytest.raises(ValueError, match=r"the lists in 'c', or 'a', 'b'.*kmeans\.read"):
        kmeans.fit(frame, 1)
    assert kmeans.read(frame, exclude="c").columns == ("a", "b")


def test_a_warning_points_at_the_users_line():
    with pytest.warns(UserWarning, match="Restarts") as caught:
        kmeans.fit(FRAME, 2, init=FRAME[:2], n_init=2)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_words_codes_and_excluded_columns_go_quietly():
    frame = FRAME.assign(town="Ulm", code="007", user_id="12", flag=True)
    assert kmeans.read(frame, exclude="flag").columns == ("a", "b")


def test_weights_with_another_index_are_refused():
    with pytest.raises(ValueError, match="another index"):
        kmeans.fit(FRAME, 2, sample_weight=FRAME["a"].abs().sort_values())


@pytest.mark.parametrize("form", [np.asarray, np.ma.asarray, da.from_array])
def test_an_array_of_bands_is_a_raster(form):
    bands = np.arange(1.0, 61).reshape(3, 4, 5)
    bands[:, 0, 0] = 0
    points = kmeans.read(form(bands), feature_dim=0, nodata=0)
    assert_array_equal(points.array.compute()[1:], bands.reshape(3, -1).T[1:])
    labels = kmeans.fit(points, 2, init="random", missing="skip").predict(form(bands)).to_numpy()
    assert_array_equal(labels == -1, bands[0] == 0)
    with pytest.raises(ValueError, match="feature_dim"):
        kmeans.read(form(bands))


def test_a_dataset_of_bands_is_told_to_stack_them():
    band = ("y", "x"), np.ones((2, 2))
    with pytest.raises(ValueError, match='feature_dim="variable"'):
        kmeans.read(xr.Dataset({"red": band, "green": band}))


@pytest.mark.parametrize("cells", [np.nan, ["1"] * 39 + ["word"]])
def test_the_estimator_names_the_column(cells):
    with pytest.raises(ValueError, match="'c'"):
        kmeans.KMeans(2).fit(FRAME.assign(c=cells))


def test_a_sweep_without_a_suggestion_says_what_it_found():
    scores = {k: Scores(1, score, 1, 0, 0) for k, score in {2: 5, 3: 9, 4: 7}.items()}
    assert "peaks at k=3," in suggest(scores, lambda k: 9).rule
    assert "needs a range" in suggest({3: scores[3]}, lambda k: 9).rule
