"""Bounds on the clusters' sizes, and the offsets that meet them."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment

import kmeans
from kmeans.algorithms.sizes import balancing, sizing
from kmeans.kernels.cpu.transport import TransportProblem, transport
from tests import FIXTURES, reference

RNG = np.random.default_rng(0)
# A dense core, a wide halo and a small far group.
POINTS = np.concatenate(
    [RNG.normal(size=(900, 3)) / 30, RNG.normal(size=(570, 3)), RNG.normal(size=(33, 3)) + 40]
)
GRID = np.indices((8, 5)).reshape(2, -1).T * 1.0


def squares(points, model):
    return ((points[:, np.newaxis].astype(float) - model.centroids) ** 2).sum(axis=2)


def checked(points, k, least, most, **options):
    model = kmeans.fit(points, k, **options)
    labels = np.asarray(model.predict(points))
    assert np.array_equal(np.bincount(labels[labels >= 0], minlength=k), model.counts)
    assert least <= model.counts.min() <= model.counts.max() <= most
    return model


def bits(model):
    return reference.bits(model), model.offsets.tobytes()


@pytest.fixture
def in_small_pieces(monkeypatch):
    """A small job takes the way of a large one: samples, few candidates and several rounds."""
    monkeypatch.setattr(sizing, "_LEAST_ROWS", 0)
    monkeypatch.setattr(sizing, "_ROWS_A_CLUSTER", 16)
    for name, value in {"_BORDER_ROWS": 0, "_LEAST_ROWS": 16, "_USUAL_ENTRIES": 0}.items():
        monkeypatch.setattr(balancing, name, value)


@pytest.mark.parametrize("seed", range(12))
def test_the_auction_finds_the_cheapest_labels(seed):
    rng = np.random.default_rng(seed)
    k, copies = rng.integers(2, 7), rng.integers(1, 4, 20)
    costs, n = rng.random((20, k)) + 3 * rng.random(k), copies.sum()
    least, most = rng.integers(0, n // k + 1), rng.integers(-(-n // k), n // 2 + 2)
    labels, bounds = np.tile(np.arange(k), (20, 1)), (np.full(k, least), np.full(k, most))
    found = transport(
        TransportProblem(labels, costs, copies, *bounds, rng.random(k), 99.0), 0.01, 1e-12
    )

    seats = np.repeat(np.repeat(costs, copies, 0), most, 1)
    best = linear_sum_assignment(seats - 1000 * (np.arange(k * most) % most < least))
    assert (found.flows * costs).sum() == pytest.approx(seats[best].sum(), abs=1e-9)
    assert np.array_equal(found.flows.sum(axis=1), copies)
    assert least <= found.flows.sum(axis=0).min() <= found.flows.sum(axis=0).max() <= most
    assert not found.is_cut_short


@pytest.mark.parametrize(
    ("limits", "least", "most"),
    [
        ({"equal_sizes": True}, 62, 63),
        ({"min_cluster_size": 50}, 50, 1503),
        ({"max_cluster_size": 64}, 0, 64),
        ({"min_cluster_size": 55, "max_cluster_size": 90}, 55, 90),
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_sizes_hold_and_labels_follow_the_offsets(limits, least, most, is_large, request):
    if is_large:
        request.getfixturevalue("in_small_pieces")
    model = checked(POINTS, 24, least, most, **limits)
    distances = squares(POINTS, model)
    ranks = np.argsort(distances + model.offsets, axis=1)[:, :3]
    labels, lengths = model.nearest(POINTS, 3)
    assert np.array_equal(labels, ranks)
    assert np.allclose(lengths**2, np.take_along_axis(distances, ranks, 1))
    assert np.allclose(model.transform(POINTS) ** 2, distances)
    assert np.array_equal(model.assign(POINTS)["cluster"], ranks[:, 0])
    assert model.inertia == pytest.approx((lengths[:, 0] ** 2).sum())


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine"},
        {"standardize": True},
        {"sample_weight": RNG.integers(0, 5, len(POINTS)) ** 3},
        {"max_samples": 200},
        {"max_samples": 300, "sample_weight": RNG.pareto(1, len(POINTS))},
        {"init": "random", "n_init": 3},
        {"init": POINTS[:9], "max_iter": 1},
        {"callback": lambda epoch: True},
        {"fixed": POINTS[-2:] * 3},
        {"fixed": POINTS[:9]},
    ],
)
def test_sizes_hold_with_every_option(options):
    model = checked(POINTS.astype("f4"), 9, 167, 167, equal_sizes=True, **options)
    weights = options.get("sample_weight", np.ones(len(POINTS)))
    assert np.allclose(model.weights, np.bincount(model.predict(POINTS.astype("f4")), weights))


def test_the_centroids_are_not_only_a_samples_means(in_small_pieces):
    weights = np.where(np.arange(len(POINTS)) == 1000, 1e6, 1)
    model = checked(POINTS, 9, 167, 167, equal_sizes=True, sample_weight=weights)
    assert np.linalg.norm(model.centroids - POINTS[1000], axis=1).min() < 0.01


def test_sizes_count_the_rows_that_are_not_skipped():
    points = POINTS.copy()
    points[::3, 0] = np.nan
    checked(points, 6, 167, 167, equal_sizes=True, missing="skip")


def test_sizes_hold_for_sparse_rows():
    rows = scipy.sparse.random_array((600, 50), density=0.2, rng=0).tocsr()
    assert checked(rows, 20, 30, 30, equal_sizes=True).offsets is not None


@pytest.mark.parametrize("points", [GRID, np.arange(40.0)[:, np.newaxis], GRID.astype("u1")])
@pytest.mark.parametrize(("k", "cap"), [(10, 5), (10, 4), (3, 14), (20, 2), (40, 1)])
def test_distinct_rows_that_tie_are_parted(points, k, cap):
    checked(points, k, 0, cap, max_cluster_size=cap)


def test_sizes_hold_beside_rows_that_are_a_million_times_as_far():
    points = np.concatenate([POINTS[:-3], 1e6 * np.eye(3)])
    checked(points, 20, 0, 90, max_cluster_size=90)
    checked(points, 9, 167, 167, equal_sizes=True)


@pytest.mark.parametrize(
    ("points", "fixed", "cause"),
    [
        (np.concatenate([POINTS[-300:], [[1e12, 0, 0]]]), None, "from so far away"),
        (POINTS[-300:], [[1e12, 0, 0]], "from so far away"),
        (GRID, GRID[:35:5], "Rows that tie"),
    ],
)
def test_far_rows_that_stand_in_the_way_are_told_from_ties(points, fixed, cause):
    with pytest.raises(ValueError, match=cause):
        kmeans.fit(points, 7, equal_sizes=True, fixed=fixed)


def test_balancing_ends_where_the_squared_distances_underflow():
    points = np.random.default_rng(0).normal(size=(300, 3)) ** 3 * 1e-162
    with pytest.raises(ValueError, match="cannot be parted"):
        kmeans.fit(points, 7, equal_sizes=True)


def test_equal_rows_go_together_where_there_is_room():
    points = np.round(np.random.default_rng(0).normal(size=(6000, 2)) * 5)
    checked(points, 12, 450, 550, min_cluster_size=450, max_cluster_size=550)
    checked(np.concatenate([POINTS, POINTS[:297]]), 12, 150, 150, equal_sizes=True)


def test_bounds_that_the_free_fit_meets_change_nothing():
    model, free = kmeans.fit(POINTS, 5, min_cluster_size=2), kmeans.fit(POINTS, 5)
    assert model.offsets is None
    assert reference.bits(model) == reference.bits(free)


def test_centroids_move_into_the_dense_core():
    model = kmeans.fit(POINTS, 24, equal_sizes=True)
    assert (np.linalg.norm(model.centroids, axis=1) < 0.15).sum() in (14, 15)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (
            {"max_cluster_size": 100},
            "hold only 1,000 of the 1,503 rows. Raise it to 151, or k to 16",
        ),
        (
            {"min_cluster_size": 200},
            "need 2,000 rows, and there are 1,503. Lower it to 150, or k to 7",
        ),
        ({"equal_sizes": True, "min_cluster_size": 151}, "min_cluster_size=151 cannot be met"),
        ({"min_cluster_size": 9, "max_cluster_size": 8}, "9 is more than max_cluster_size=8"),
        ({"max_cluster_size": 0}, "max_cluster_size must be at least 1"),
        ({"equal_sizes": "yes"}, "equal_sizes must be one of"),
    ],
)
def test_impossible_bounds_are_refused_before_any_epoch(limits, message):
    with pytest.raises(ValueError, match=message):
        kmeans.fit(POINTS, 10, callback=pytest.fail, **limits)


@pytest.mark.parametrize(
    ("points", "k", "limits", "message"),
    [
        (np.concatenate([POINTS, np.ones((400, 3))]), 9, {"max_cluster_size": 300}, "400 rows are"),
        (
            np.ones((50, 2)),
            2,
            {"equal_sizes": True},
            "50 rows are equal, and a cluster may have 25",
        ),
        (np.repeat(GRID[:3], 10, 0), 2, {"equal_sizes": True}, "10 equal rows .* 10 to 20 rows"),
        (np.repeat(GRID[:3], 10, 0), 4, {"min_cluster_size": 1}, "10 equal rows"),
    ],
)
def test_equal_rows_that_stand_in_the_way_are_named(points, k, limits, message):
    with pytest.raises(ValueError, match=message):
        kmeans.fit(points, k, **limits)


def test_the_bits_are_the_same_on_any_layout(client, in_small_pieces):
    expected = bits(kmeans.fit(POINTS, 24, equal_sizes=True))
    lazy = da.from_array(POINTS, (211, -1)) + 0
    assert bits(kmeans.fit(lazy, 24, equal_sizes=True, persist=False)) == expected
    assert bits(kmeans.fit(lazy, 24, equal_sizes=True, client=client)) == expected


def test_a_fit_resumes_to_the_same_bits(tmp_path):
    options = {"equal_sizes": True, "init": "random", "n_init": 2}
    expected, seen = bits(kmeans.fit(POINTS, 9, **options)), []

    def stop_in_the_second_run(epoch):
        seen.append(epoch.index)
        return seen.count(1) == 2

    kmeans.fit(POINTS, 9, checkpoint=tmp_path, callback=stop_in_the_second_run, **options)
    assert np.load(max(tmp_path.glob("restart-1*")))["format_version"] == 2
    assert bits(kmeans.fit(POINTS, 9, checkpoint=tmp_path, **options)) == expected
    with pytest.raises(ValueError, match="equal_sizes was True"):
        kmeans.fit(POINTS, 9, checkpoint=tmp_path, init="random", n_init=2)


def test_an_update_labels_by_the_offsets_and_keeps_them():
    model = kmeans.fit(POINTS, 9, equal_sizes=True)
    new = model.update(POINTS)
    assert np.array_equal(new.counts, 2 * model.counts)
    assert np.array_equal(new.offsets, model.offsets)


def test_a_file_keeps_offsets_and_fixed_centroids(tmp_path):
    model = kmeans.fit(POINTS, 9, equal_sizes=True, fixed=POINTS[:2])
    model.save(tmp_path / "model.npz")
    assert np.load(tmp_path / "model.npz")["format_version"] == 3
    for copy in kmeans.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert (bits(copy), copy.n_fixed) == (bits(model), 2)


def test_stored_files_with_offsets_open(tmp_path):
    model = kmeans.load(FIXTURES / "model-v3.npz")
    assert (model.n_fixed, np.bincount(model.predict(GRID**2)).tolist()) == (1, [10] * 4)
    for file in (FIXTURES / "checkpoints-v2").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    options = {"init": "random", "n_init": 2, "checkpoint": tmp_path, "callback": pytest.fail}
    assert kmeans.fit(GRID**2, 4, equal_sizes=True, **options).counts.tolist() == [10] * 4


@pytest.mark.parametrize("kind", [kmeans.KMeans, kmeans.MiniBatchKMeans])
def test_the_estimators_take_sizes(kind):
    estimator = kind(9, equal_sizes=True, random_state=0).fit(POINTS)
    assert np.bincount(estimator.labels_).tolist() == [167] * 9
    assert np.array_equal(estimator.predict(POINTS), estimator.labels_)
    assert estimator.score(POINTS) == pytest.approx(-estimator.inertia_)
