import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import kmeans
from tests import clusters, reference

POINTS = reference.blobs(400, 3, 4, dtype=np.float64)
FRAME = pd.DataFrame(POINTS, columns=["a", "b", "c"])
WEIGHTS = np.arange(400) % 4

# scikit-learn excuses its own KMeans from this: a random start depends on the rows' order.
EXCUSED = {
    f"check_sample_weight_equivalence_on_{form}_data": "the start is drawn by row"
    for form in ("dense", "sparse")
}


def quick(k=4, **keywords):
    return kmeans.KMeans(k, **{"effort": 0, "random_state": 0, **keywords})


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("kind", [kmeans.KMeans, kmeans.MiniBatchKMeans])
def test_scikit_learns_checks(kind):
    estimator = kind(2, effort=0)
    estimator_checks.check_estimator(estimator, expected_failed_checks=EXCUSED, on_skip=None)
    estimator_checks.check_dataframe_column_names_consistency("KMeans", estimator)
    estimator_checks.check_set_output_transform_pandas("KMeans", estimator)


@pytest.mark.parametrize("weights", [None, WEIGHTS, 2.5])
def test_it_agrees_with_scikit_learn_from_the_same_start(weights):
    ours, theirs = (
        module.KMeans(4, init=POINTS[:4], tol=0).fit(FRAME, sample_weight=weights)
        for module in (kmeans, sklearn.cluster)
    )
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    np.testing.assert_allclose(ours.transform(FRAME), theirs.transform(FRAME))
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert type(ours.predict(FRAME)) is np.ndarray
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(FRAME, sample_weight=weights) == pytest.approx(-ours.inertia_, rel=1e-13)
    assert ours.feature_names_in_.tolist() == list(ours.model_.columns) == ["a", "b", "c"]


def test_the_other_estimators_arguments_are_taken():
    of_dask_ml = {
        "oversampling_factor": 3,
        "precompute_distances": "auto",
        "n_jobs": -1,
        "algorithm": "full",
        "init_max_iter": 2,
    }
    arguments = sklearn.cluster.KMeans(4, random_state=3).get_params() | of_dask_ml
    expected = kmeans.fit(POINTS, 4, init="k-means++", random_state=3)
    assert reference.bits(kmeans.KMeans(**arguments).fit(POINTS).model_) == reference.bits(expected)


def test_restarts_and_random_states():
    expected = kmeans.fit(POINTS, 4, init="random", n_init=10)
    assert quick(init="random").fit(POINTS).inertia_ == expected.inertia
    for make in (np.random.RandomState, np.random.default_rng):
        seeds = [quick(random_state=make(s)).fit(POINTS).model_.random_state for s in (1, 1, 2)]
        assert seeds[0] == seeds[1] != seeds[2]


def test_a_callable_init_is_asked_for_each_restart():
    starts = []

    def init(X, n_clusters, random_state):
        starts.append(X[random_state.choice(len(X), n_clusters, replace=False)])
        return starts[-1]

    inertia = quick(init=init, n_init=3, max_iter=1).fit(POINTS).inertia_
    inertias = {kmeans.fit(POINTS, 4, init=start, max_iter=1).inertia for start in starts}
    assert (len(inertias), inertia) == (3, min(inertias))


def test_lazy_input_and_files(tmp_path):
    FRAME.to_parquet(tmp_path / "points.parquet")
    expected = quick().fit(POINTS)
    for X in da.from_array(POINTS, 150), dd.from_pandas(FRAME, 3), tmp_path / "points.parquet":
        fitted = quick().fit(X)
        assert np.array_equal(fitted.labels_.compute(), expected.labels_)
        assert np.array_equal(fitted.predict(X).compute(), expected.labels_)
        assert np.array_equal(fitted.fit_transform(X).compute(), expected.transform(POINTS))
        assert fitted.score(X, sample_weight=WEIGHTS) == expected.score(POINTS, None, WEIGHTS)
        assert quick().fit(X, sample_weight=2).inertia_ == 2 * expected.inertia_
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]


def test_a_column_of_weights_and_skipped_rows():
    frame = FRAME.assign(w=WEIGHTS).mask(FRAME.a > 2)
    fitted = quick(missing="skip", metric="cosine").fit(frame, sample_weight="w")
    assert np.array_equal(fitted.labels_ == -1, FRAME.a > 2)
    assert fitted.score(frame, sample_weight="w") == pytest.approx(-fitted.inertia_, rel=1e-13)


def test_reordered_centres_are_the_ones_used():
    fitted = quick(standardize=True).fit(POINTS * [1, 10, 100])
    fitted.cluster_centers_ = fitted.cluster_centers_[::-1]
    assert np.array_equal(fitted.predict(POINTS * [1, 10, 100]), 3 - fitted.labels_)


GIVEN = [[0.0], [10.0], [20.0]]


@pytest.mark.parametrize("kind", [kmeans.KMeans, kmeans.MiniBatchKMeans])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "init", [GIVEN, lambda X, k, random_state: GIVEN, kmeans.Model.from_centroids(GIVEN)]
)
def test_given_centres_stay_through_a_batch_that_has_no_row_for_them(kind, standardize, init):
    estimator = kind(3, init=init, standardize=standardize).partial_fit([[-1.0], [2.0]])
    assert estimator.cluster_centers_.tolist() == [[0.5], [10], [20]]
    assert estimator.inertia_ == pytest.approx(2 if standardize else 4.5)
    estimator.partial_fit([[2.0], [19.0]])
    np.testing.assert_allclose(estimator.cluster_centers_, [[1], [10], [19]])
    assert (estimator.model_.weights.tolist(), estimator.n_steps_) == ([3, 0, 1], 2)


def test_a_first_batch_moves_given_centres_as_in_scikit_learn():
    ours, theirs = (
        module.MiniBatchKMeans(4, init=POINTS[:4], reassignment_ratio=0).partial_fit(
            FRAME, sample_weight=WEIGHTS
        )
        for module in (kmeans, sklearn.cluster)
    )
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.feature_names_in_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("centres", "expected", "weights"),
    [
        ([20, 0, 10], [20.5, 0.1, 10.25], [2, 10, 4]),
        ([10, 0], [12.4, 0.1], [5, 10]),
        ([19, 10, 0], [21, 10.25, 0.1], [1, 4, 10]),
    ],
)
def test_weights_follow_their_centres_and_a_new_one_has_none(centres, expected, weights):
    estimator = quick(3, init=GIVEN).fit(np.repeat(GIVEN, [9, 3, 1], axis=0))
    estimator.cluster_centers_ = np.array(centres, float)[:, np.newaxis]
    estimator.partial_fit([[1.0], [11.0], [21.0]])
    np.testing.assert_allclose(estimator.cluster_centers_[:, 0], expected)
    assert estimator.model_.weights.tolist() == estimator.model_.counts.tolist() == weights


def test_every_column_but_the_weights_is_a_feature():
    frame = FRAME.assign(id=np.arange(400), flag=WEIGHTS > 1, w=WEIGHTS)
    fitted = quick().fit(frame, sample_weight="w")
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c", "id", "flag"]
    with pytest.warns(UserWarning, match="'town'"):
        quick().fit(FRAME.assign(town="Ulm", w=WEIGHTS), sample_weight="w")


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), quick()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 5]}, cv=2).fit(FRAME)
    assert search.transform(FRAME).columns.tolist() == [f"kmeans{i}" for i in range(5)]


def test_refusals():
    for bad in ({"algorithm": "fast"}, {"n_init": 0}, {"n_clusters": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            quick().set_params(**bad).fit(POINTS)
    with pytest.raises(ValueError, match="sample_weight has -1 at row 0"):
        quick().fit(POINTS).score(POINTS, sample_weight=WEIGHTS - 1)


@pytest.mark.cluster
def test_it_pickles_after_its_cluster_has_closed():
    with (
        clusters.local(1, 1, processes=False, protocol="tcp://") as client,
        dask.config.set(scheduler=client),
    ):
        (worker,) = client.nthreads()
        with client.as_current():
            fitted = quick().fit(client.persist(da.from_array(POINTS, 150)))
    assert list(fitted.model_.profile.workers) == [worker]
    copy = pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(copy.labels_.compute(), copy.predict(POINTS))


def test_it_reports_and_warns_as_scikit_learn_does(capsys):
    with pytest.warns(RuntimeWarning, match="only one init, not n_init=3"):
        estimator = quick(init=POINTS[:4], n_init=3, tol=0, verbose=1).fit(POINTS)
    _, first, *_, last = capsys.readouterr().out.splitlines()
    assert first == f"Iteration 0, inertia {estimator.model_.history[0].inertia}."
    assert last == f"Converged at iteration {estimator.n_iter_ - 1}: strict convergence."
