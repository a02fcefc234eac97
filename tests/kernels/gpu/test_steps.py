"""A start by steps, and the ranks that it needs, have the CPU's bits on a GPU."""

import numpy as np
import pytest

import kmeans
from kmeans.algorithms.seeding import schedule, search, starts, steps
from kmeans.kernels.interface import Block
from tests import reference
from tests.kernels.gpu.traffic import traffic, without_kernel

POINTS = reference.blobs(400, 18, 8, spread=0.3)


@pytest.fixture(autouse=True)
def _steps_for_small_jobs(monkeypatch):
    monkeypatch.setattr(starts, "_SMALL_JOB", 0)
    monkeypatch.setattr(schedule, "_LEAST_WORK", 0)
    monkeypatch.setattr(schedule, "_LEAST_BATCH", 64)


def assert_same_bits(gpu, points, k, **options):
    options = {"effort": 0.5, "max_iter": 1, **options}
    model = kmeans.fit(gpu.xp.asarray(points), k, device="gpu", **options)
    assert model.devices == (gpu.name,)
    assert reference.bits(model) == reference.bits(kmeans.fit(points, k, device="cpu", **options))


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"standardize": True, "sample_weight": np.arange(400) % 3}],
)
def test_a_fit(gpu, options):
    assert_same_bits(gpu, POINTS, 9, **options)


def test_far_clusters_of_narrow_values(gpu):
    """Their stale means and axes are dropped."""
    points = (POINTS + 3000 * (np.arange(400) % 3)[:, np.newaxis]).astype(np.int16)
    assert_same_bits(gpu, points, 5)


def test_a_search_in_cells(gpu, monkeypatch):
    searches, among_lists = [], search.BatchSearch.among_lists
    monkeypatch.setattr(schedule.Schedule, "n_probes", 2)
    monkeypatch.setattr(steps, "_LEAST_LISTED", 8)
    monkeypatch.setattr(
        search.BatchSearch, "among_lists", lambda *args: searches.append(1) or among_lists(*args)
    )
    assert_same_bits(gpu, POINTS[:, :3].copy(), 40, effort=0.1)
    assert searches


def test_a_step_waits_less_than_once_and_reads_no_centroid(stand_in):
    points = stand_in.asarray(np.tile(POINTS, 4))

    def counted(effort):
        with traffic(stand_in) as counts:
            kmeans.fit(points, 64, effort=effort, max_iter=1, device="gpu")
        return np.array([counts.launches.count("step_clusters"), counts.waits, counts.read]), counts

    counted(0)  # the self-tests
    (few, _), (many, counts) = counted(0), counted(0.5)
    n_steps, waits, read = many - few
    assert n_steps >= 8
    assert waits <= n_steps / 2
    assert read < n_steps * 64 * points.shape[1]
    assert counts.launches.count("tensor_screen") >= n_steps
    assert "all_distances" not in counts.launches


@pytest.mark.parametrize(
    ("d", "k", "n", "dtype"),
    [
        (3, 300, 2, "f8"),
        (40, 70, 2, "f4"),
        (32, 130, 1, "f2"),
        (20, 600, 7, "u1"),
        (5, 70, 5, "f4"),
        (5, 70, 66, "f4"),
    ],
)
def test_ranks(gpu, cpu, d, k, n, dtype):
    rng = np.random.default_rng(0)
    rows, centroids = rng.integers(0, 9, (140, d)).astype(dtype), 9 * rng.random((k, d))
    centroids[-20:] = rows[0]  # more ties than a shortlist holds
    centroids[:30] = centroids[:30].round()
    found = gpu.nearest(Block(gpu.adopt(rows), 9.0), centroids, n)
    for array, expected in zip(found, cpu.nearest(Block(rows, 9.0), centroids, n), strict=True):
        assert np.array_equal(array.get(), expected)


@pytest.mark.parametrize(("k", "n"), [(300, 2), (2048, 8)])
def test_the_screens_finish_nearly_all_ranks(stand_in, monkeypatch, k, n):
    from kmeans.kernels.gpu import ranking

    rng, queues, make = np.random.default_rng(0), [], ranking.Queue
    monkeypatch.setattr(ranking, "Queue", lambda *args: queues.append(make(*args)) or queues[-1])
    block = Block(stand_in.asarray(rng.normal(size=(100, 20)).astype("f4")), 9.0)
    ranking.nearest(block, rng.normal(size=(k, 20)), n)
    assert int(queues[-2].size.get()[0]) <= 15  # the rows that need every distance


@pytest.mark.parametrize("name", ["order_places", "step_clusters", "rank_listed"])
def test_a_broken_kernel_fails_its_self_test(stand_in, name):
    from kmeans.kernels.gpu import ranking, steps

    def check():
        steps.require_sound_steps.__wrapped__(0, POINTS.dtype)
        ranking._check.__wrapped__(0, POINTS.dtype, True)

    with without_kernel(stand_in, name), pytest.raises(RuntimeError, match="failed the self-test"):
        check()
