import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.datasets import load_wine

import kmeans
from kmeans.algorithms.selection.tightness import tightness
from kmeans.kernels.partials import Sample
from tests import emulator, reference

POINTS = reference.blobs(700, 4, 5, dtype=np.float64)


def grid_of_blobs(k, n=1500, spread=0.15):
    rng = np.random.default_rng(k)
    centres = np.stack(np.divmod(np.arange(k), 3), axis=1) + rng.uniform(-0.1, 0.1, (k, 2))
    return centres[rng.integers(k, size=n)] + spread * rng.normal(size=(n, 2))


def bits(sweep):
    models = {k: reference.bits(model) for k, model in sweep.models.items()}
    return models, sweep.scores.to_numpy().tobytes(), sweep.best_k, sweep.rule


@pytest.mark.parametrize("standardize", [False, True])
def test_the_scores_are_scikit_learns(standardize):
    sweep = kmeans.sweep(POINTS, [9, 2, 3, 3], max_iter=2, effort=0, standardize=standardize)
    assert list(sweep.models) == sweep.scores.index.tolist() == [2, 3, 9]
    rows = POINTS / POINTS.std(axis=0) if standardize else POINTS
    for k, model in sweep.models.items():
        labels, scores = model.predict(POINTS), sweep.scores.loc[k]
        assert (len(model.centroids), scores.inertia) == (k, model.inertia)
        assert np.array_equal(np.bincount(labels), model.counts)
        for name in ("calinski_harabasz", "davies_bouldin", "silhouette"):
            expected = getattr(metrics, f"{name}_score")(rows, labels)
            assert scores[name] == pytest.approx(expected, rel=1e-7)


def test_a_sampled_silhouette_is_near_the_whole_one():
    points = grid_of_blobs(4, n=4000)
    sweep = kmeans.sweep(points, [4], effort=0)
    whole = metrics.silhouette_score(points, sweep.models[4].predict(points))
    assert sweep.scores.silhouette[4] == pytest.approx(whole, abs=0.01)


def test_weights_count_as_repeated_rows():
    weights = np.arange(700) % 3
    sweep = kmeans.sweep(POINTS, [4], sample_weight=weights, effort=0)
    rows, scores = np.repeat(POINTS, weights, axis=0), sweep.scores.loc[4]
    labels = sweep.models[4].predict(rows)
    assert scores.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(rows, labels))
    per_row = metrics.calinski_harabasz_score(rows, labels) / (len(rows) - 4)
    assert scores.calinski_harabasz == pytest.approx(per_row * (700 - 4))
    assert scores.silhouette == pytest.approx(metrics.silhouette_score(rows, labels), abs=0.01)


@pytest.mark.parametrize("k", [2, 7])
def test_it_suggests_the_true_k(k):
    points = grid_of_blobs(k)
    sweep = kmeans.sweep(points, range(1, k + 4), effort=0.5)
    assert (sweep.best_k, sweep.evidence) == (k, "strong")
    assert f"k={k} has the highest Calinski-Harabasz" in repr(sweep)
    assert sweep.scores.loc[1].isna().tolist() == [False, True, True, True, True]
    assert sweep.models[k].inertia == pytest.approx(kmeans.fit(points, k).inertia, rel=1e-3)


def test_tight_clusters_without_clear_gaps_are_weak_evidence():
    wine = load_wine().data
    sweep = kmeans.sweep(wine, range(2, 7), standardize=True)
    assert (sweep.best_k, sweep.evidence) == (3, "weak")
    assert f"is {sweep.scores.separation[3]:.2f}, and the threshold for gaps is 3." in sweep.rule

    for seed in range(3):  # the same columns, with nothing between them
        shuffled = np.random.default_rng(seed).permuted(wine, axis=0)
        sweep = kmeans.sweep(shuffled, range(2, 7), standardize=True, effort=0)
        assert (sweep.best_k, sweep.evidence) == (None, None)


def test_tightness_ignores_units_and_redundant_columns():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    rows = rng.normal(size=(300, 3)) + 3 * labels[:, np.newaxis]

    def of(rows):
        return tightness(Sample(rows, np.ones(300)), labels)

    assert of(rows) > 3
    mixed = rows @ rng.normal(size=(3, 5)) * [1e-9, 1, 1e9, 1, 1]
    assert of(np.column_stack([mixed, np.full(300, 7)])) == pytest.approx(of(rows))
    assert np.isnan(of(np.column_stack([rows, labels])))
    assert np.isnan(of(rng.normal(size=(300, 100))))


@pytest.mark.parametrize("shape", [(1000, 1), (1000, 2), (80, 400), (30, 2), (178, 13)])
@pytest.mark.parametrize("kind", ["uniform", "normal", "exponential", "lognormal"])
def test_one_cloud_gets_no_suggestion(kind, shape):
    points = getattr(np.random.default_rng(0), kind)(size=shape)
    sweep = kmeans.sweep(points, range(2, 7), effort=0)
    assert sweep.best_k is None
    assert "none of those tried" in sweep.rule


def one_hot(levels):
    """Scaled together, to the variance of one standardized column."""
    dummies = np.eye(levels.max() + 1)[levels]
    return dummies / np.sqrt(dummies.var(axis=0).sum())


FEW_VALUES = {
    "answers": lambda rng, n: 1 + rng.choice(5, (n, 3), p=[0.05, 0.2, 0.5, 0.2, 0.05]),
    "uneven steps": lambda rng, n: rng.choice([0, 1, 5, 20], (n, 3)),
    "nine values": lambda rng, n: rng.binomial(8, 0.5, (n, 1)),
    "counts": lambda rng, n: rng.poisson(1.5, (n, 2)),
    "flags": lambda rng, n: rng.random((n, 2)) < 0.5,
    "rare flags": lambda rng, n: rng.random((n, 6)) < 0.1,
    "categories": lambda rng, n: np.hstack([one_hot(rng.integers(m, size=n)) for m in (3, 4)]),
    "a flag and a cloud": lambda rng, n: np.c_[
        rng.normal(size=(n, 2)), 9 * rng.integers(2, size=n)
    ],
}


@pytest.mark.filterwarnings("ignore:Only 4 distinct")
@pytest.mark.parametrize("kind", FEW_VALUES)
def test_gaps_between_few_values_are_no_evidence(kind):
    sweep = kmeans.sweep(FEW_VALUES[kind](np.random.default_rng(0), 3000), range(2, 9), effort=0)
    assert (sweep.best_k, sweep.evidence) == (None, None)


@pytest.mark.parametrize("kind", ["a flag", "categories", "telling categories", "only flags"])
def test_true_clusters_are_found_among_discrete_columns(kind):
    rng, n = np.random.default_rng(0), 1000
    labels = rng.integers(4, size=n)
    corners = np.array([[0, 0, 0], [2, 2, 0], [2, 0, 2], [0, 2, 2]])
    numbers = corners[labels] + 0.3 * rng.normal(size=(n, 3))
    telling = np.where(rng.random(n) < 0.8, labels, rng.integers(4, size=n))
    columns = {
        "a flag": [numbers, 2 * rng.integers(2, size=n)],
        "categories": [numbers, *(one_hot(rng.integers(m, size=n)) for m in (3, 5, 12))],
        "telling categories": [numbers, one_hot(telling), one_hot(labels)],
        "only flags": [
            rng.random((n, 20)) < np.where(np.arange(20) % 4 == labels[:, None], 0.9, 0.1)
        ],
    }
    sweep = kmeans.sweep(np.column_stack(columns[kind]), range(2, 10), effort=0.25)
    assert (sweep.best_k, sweep.evidence) == (4, "strong")
    assert (
        metrics.adjusted_rand_score(labels, sweep.models[4].predict(np.column_stack(columns[kind])))
        > 0.95
    )


def test_a_flags_rows_from_two_clusters_are_no_cluster():
    rng, labels = np.random.default_rng(0), np.arange(1500) % 3
    numbers = np.array([0, 1.5, 9])[labels] + 0.15 * rng.normal(size=1500)
    flag = 3.0 * ((rng.random(1500) < 0.12) & (labels < 2))
    sweep = kmeans.sweep(np.c_[numbers, flag], [4])
    assert np.sort(sweep.models[4].centroids[:, 1])[-2:] == pytest.approx([0, 3])
    assert np.isnan(sweep.scores.separation[4])


def test_categories_that_no_cluster_follows_do_not_favour_a_small_k():
    rng, labels = np.random.default_rng(0), np.arange(1500) % 3
    numbers = np.array([0, 1.5, 5])[labels] + 0.15 * rng.normal(size=1500)
    noise = [one_hot(rng.integers(10, size=1500)) for _ in range(2)]
    sweep = kmeans.sweep(np.column_stack([numbers, *noise]), range(2, 7), effort=0.25)
    assert (sweep.scores.calinski_harabasz.idxmax(), sweep.best_k) == (2, 3)
    assert "that the clusters do not follow" in sweep.rule


def test_discrete_columns_give_the_same_bits_sparse_and_on_workers(client):
    points = np.random.default_rng(0).poisson(0.6, (600, 12)).astype(float)
    keywords = {"ks": [2, 3], "effort": 0, "sample_weight": np.arange(600) / 7}
    expected = kmeans.sweep(points, **keywords)
    assert bits(kmeans.sweep(da.from_array(points, 170), client=client, **keywords)) == bits(
        expected
    )
    separations = kmeans.sweep(csr_array(points), **keywords).scores.separation
    np.testing.assert_allclose(separations, expected.scores.separation)


@pytest.mark.parametrize(("ks", "advice"), [([5, 6, 7], "larger"), ([7, 8, 9], "smaller")])
def test_a_best_score_at_the_edge_asks_for_a_wider_range(ks, advice):
    sweep = kmeans.sweep(grid_of_blobs(7), ks, effort=0.5)
    assert sweep.best_k is None
    assert f"Try {advice}" in sweep.rule


def test_more_clusters_than_distinct_rows():
    with pytest.warns(UserWarning, match="Only 3 distinct"):
        sweep = kmeans.sweep(np.repeat([[0], [1], [5]], 20, axis=0), [1, 2, 3, 5])
    assert (sweep.best_k, sweep.scores.inertia[5], len(sweep.models[5].centroids)) == (None, 0, 5)


def test_the_points_are_read_once_and_chunks_change_no_bit():
    seen = []

    def spy(chunk):
        seen.append(len(chunk))
        return chunk

    lazy = da.from_array(POINTS, (90, 4)).map_blocks(spy, meta=POINTS[:0])
    keywords = {"ks": [2, 3, 6], "metric": "cosine", "effort": 0.2}
    expected = bits(kmeans.sweep(POINTS, **keywords))
    assert (bits(kmeans.sweep(lazy, **keywords)), sum(seen)) == (expected, 700)


def test_workers_change_no_bit(client):
    keywords = {"ks": [2, 3], "max_iter": 2, "effort": 0.01, "sample_weight": np.arange(700) / 7}
    on_workers = kmeans.sweep(da.from_array(POINTS, 200), client=client, **keywords)
    assert bits(on_workers) == bits(kmeans.sweep(POINTS, **keywords))


def test_an_emulated_gpu_changes_no_bit():
    if reason := emulator.missing():
        pytest.skip(reason)
    keywords = {"ks": [2, 3], "max_iter": 2, "effort": 0, "sample_weight": np.arange(200) / 7}
    expected = bits(kmeans.sweep(POINTS[:200], device="cpu", **keywords))
    with emulator.emulated_gpu():
        assert bits(kmeans.sweep(POINTS[:200], device="gpu", **keywords)) == expected


@pytest.mark.parametrize(
    ("ks", "error", "message"),
    [
        (range(5, 2), ValueError, r"range\(5, 2\) is empty"),
        ([0, 1], ValueError, "k must be at least 1"),
        ([2, 701], ValueError, "k=701 .* 700 rows"),
        (range(2, 10**12), ValueError, "k=999999999999 .* 700 rows"),
        ([2.5], TypeError, "k must be an int"),
        (5, TypeError, "several ints"),
        ("2:5", TypeError, "several ints"),
    ],
)
def test_impossible_ranges_are_refused_before_any_work(ks, error, message):
    def fail(chunk):
        raise AssertionError("computed")

    with pytest.raises(error, match=message):
        kmeans.sweep(da.from_array(POINTS).map_blocks(fail, meta=POINTS[:0]), ks, standardize=True)
