"""The start by steps: its quality, its cost, its checkpoints, and its bits on any layout."""

import shutil
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import kmeans
from kmeans.algorithms.seeding import sampling, starts, steps
from kmeans.algorithms.seeding.batches import Batches
from kmeans.engine.passes.steering import Steering
from kmeans.engine.placement import layout
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.interface import Memory
from kmeans.kernels.arrays import picked
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.exact.randomness import Stream
from kmeans.monitoring.progress import Log
from tests import FIXTURES, clusters, reference, shapes

POINTS, K = reference.blobs(8000, 96, 40, spread=0.3), 400  # enough for workers to share a step
WEIGHTS = np.random.default_rng(0).integers(4, size=8000) / 3
QUICK = {"effort": 0.3, "max_iter": 2}
JOBS = {
    "dense": (POINTS, K, {}),
    "weights": (POINTS, K, {"sample_weight": WEIGHTS}),
    "cosine": (POINTS, K, {"metric": "cosine"}),
    "sparse": (scipy.sparse.csr_matrix(POINTS * (POINTS > 0)), K, {}),
    "cells": (reference.blobs(40_000, 4, 300), 20_000, {}),
    "sampled": (reference.blobs(300_000, 20, 9), 9, {"sample_weight": np.arange(300_000) % 5}),
}


class Crash(Exception):
    pass


@pytest.fixture
def _for_small_jobs(monkeypatch):
    """Only the client decides that."""
    monkeypatch.setattr(starts, "_SMALL_JOB", 0)
    monkeypatch.setattr(starts, "_SMALL_JOB_OF_SINGLE_ROWS", 0)


def set_stretch(work):
    steps._LEAST_STRETCH = work


def at_half_time(monkeypatch, action):
    """Call `action` once, when the start says that it is half done."""
    actions = [action]

    def stage(self, name, done=0, total=0, inertia=None):
        if "refining" in name and done >= 50 and actions:
            actions.pop()()

    monkeypatch.setattr(steps, "_LEAST_STRETCH", 0)
    monkeypatch.setattr(Log, "stage", stage)
    return actions


def crash():
    raise Crash


@pytest.mark.parametrize("name", JOBS)
def test_the_same_bits_on_any_layout(client, name):
    points, k, options = JOBS[name]
    expected = reference.bits(kmeans.fit(points, k, **QUICK, **options))
    assert reference.bits(kmeans.fit(points, k, client=client, **QUICK, **options)) == expected
    chunked = da.from_array(points, (points.shape[0] // 11, -1), asarray=False)
    with shapes.several_blocks():
        assert reference.bits(kmeans.fit(chunked, k, persist=False, **QUICK, **options)) == expected


@pytest.mark.parametrize("fuse_below", ["0s", "1h"])
def test_every_worker_searches_a_part_of_each_batch(monkeypatch, fuse_below):
    searched, nearest = [], CpuKernels.nearest
    monkeypatch.setattr("kmeans.engine.placement.layout.SMALL_ROWS", 0)
    monkeypatch.setattr("kmeans.engine.passes.team._LEAST_SHARED", 0)
    monkeypatch.setattr(
        CpuKernels,
        "nearest",
        lambda self, block, *rest: searched.append(len(block.rows)) or nearest(block, *rest),
    )
    expected, alone = reference.bits(kmeans.fit(POINTS, 60, effort=0, max_iter=1)), searched.copy()
    searched.clear()
    with (
        dask.config.set({"kmeans.fuse-below": fuse_below}),
        clusters.in_this_process(3, 1) as client,
    ):
        model = kmeans.fit(POINTS, 60, effort=0, max_iter=1, client=client)
    assert reference.bits(model) == expected
    assert sum(searched) == sum(alone)
    assert max(searched) < max(alone) / 2


@pytest.mark.cluster
def test_a_worker_may_die_during_the_start(fleet, monkeypatch):
    expected = reference.bits(kmeans.fit(POINTS, K, effort=10, max_iter=1))
    fleet.client.run(set_stretch, 0)
    left = at_half_time(monkeypatch, lambda: fleet.kill(fleet.workers()[:1]))
    model = kmeans.fit(POINTS, K, effort=10, max_iter=1, client=fleet.client, progress=True)
    assert not left
    assert reference.bits(model) == expected


@pytest.mark.parametrize("name", ["dense", "cosine", "sparse", "cells", "sampled"])
def test_an_interrupted_start_goes_on_to_the_same_bits(name, tmp_path, monkeypatch, client):
    points, k, options = JOBS[name]
    options, taken = {**QUICK, **options}, []
    monkeypatch.setattr(
        Batches, "at", lambda *args, at=Batches.at: taken.append(args[2]) or at(*args)
    )
    expected, whole = reference.bits(kmeans.fit(points, k, **options)), sum(taken)
    at_half_time(monkeypatch, crash)
    with pytest.raises(Crash):
        kmeans.fit(points, k, checkpoint=tmp_path / "a", progress=True, **options)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    taken.clear()
    assert reference.bits(kmeans.fit(points, k, checkpoint=tmp_path / "a", **options)) == expected
    assert 0 < sum(taken) < 0.8 * whole
    on_workers = kmeans.fit(points, k, checkpoint=tmp_path / "b", client=client, **options)
    assert reference.bits(on_workers) == expected


@pytest.mark.parametrize(("name", "k"), [("cells", 2048), ("stepping", 300)])
def test_a_stored_start_goes_on(name, k, tmp_path, caplog):
    points = Stream(0, 0).uniform(0, 40_000).reshape(-1, 2)
    shutil.copytree(FIXTURES / f"checkpoints-v1-{name}", tmp_path / "run")
    with caplog.at_level("INFO", "kmeans"):
        model = kmeans.fit(points, k, checkpoint=tmp_path / "run")
    assert "Resuming from" in caplog.text
    assert model.converged
    assert model.inertia < 1.01 * kmeans.fit(points, k).inertia


def test_more_effort_gives_less_error():
    inertias = [kmeans.fit(POINTS, K, effort=effort).inertia for effort in (0, 1, 10)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[1] < kmeans.fit(POINTS, K, init="k-means++").inertia


@pytest.mark.parametrize("seed", range(3))
def test_few_clusters_are_as_good_as_the_best_of_many_restarts(seed):
    points = reference.blobs(100_000, 8, 40, spread=0.3)
    best = kmeans.fit(points, 20, init="k-means++", n_init=10).inertia
    assert kmeans.fit(points, 20, random_state=seed).inertia < 1.01 * best


def test_columns_that_no_row_has_change_nothing():
    rows = JOBS["sparse"][0]
    wide = scipy.sparse.csr_matrix((rows.data, rows.indices * 512, rows.indptr), (8000, 2**16))
    narrow, spread = (kmeans.fit(each, 30, max_iter=1) for each in (rows, wide))
    assert np.array_equal(spread.centroids[:, : 96 * 512 : 512], narrow.centroids)


def test_centroids_move_until_every_true_cluster_has_one():
    points = reference.blobs(40_000, 16, 2048, spread=0.05)
    assert kmeans.fit(points, 2048).inertia < 16 * 0.05**2 * 40_000


@pytest.mark.parametrize("seed", range(2))
def test_a_few_far_rows_get_their_own_cluster(seed):
    points = np.random.default_rng(0).standard_normal((200_005, 16), np.float32)
    points[1000:1005] += 300
    assert 5 in kmeans.fit(points, 100, random_state=seed, max_iter=2).counts


@pytest.mark.parametrize("n", [60_000, 200_000])
def test_single_far_rows_keep_their_centroids_among_few_clusters(n):
    points = np.random.default_rng(0).standard_normal((n, 16), np.float32)
    points[:10] *= 1000
    assert np.count_nonzero(kmeans.fit(points, 20).counts == 1) == 10


def test_cosine_among_rows_that_hardly_cluster():
    """Their means are far shorter than 1, as those of embeddings are."""
    points, options = reference.blobs(6000, 200, 300, spread=0.3), {"metric": "cosine"}
    model = kmeans.fit(points, 200, **options)
    assert model.history[0].inertia < 1.02 * model.inertia  # the start leaves the epochs little
    assert model.inertia < 1.005 * kmeans.fit(points, 200, init="k-means++", **options).inertia


@pytest.mark.parametrize("k", [2400, 2990])
def test_nearly_as_many_clusters_as_rows(k):
    points = POINTS[:3000, :16]
    assert kmeans.fit(points, k).inertia < 1.02 * kmeans.fit(points, k, init="k-means++").inertia


def test_a_lone_worker_reports_while_it_steps(monkeypatch, tmp_path):
    heard, take = [], Steering._take
    monkeypatch.setattr("kmeans.engine.placement.layout.SMALL_ROWS", 0)
    monkeypatch.setattr("kmeans.engine.passes.replicas.SLICE_SECONDS", 0)
    monkeypatch.setattr(steps, "_LEAST_STRETCH", 0)
    monkeypatch.setattr(Steering, "_take", lambda *args: heard.append(args[1]) or take(*args))
    with clusters.in_this_process(1, 1) as client:
        kmeans.fit(POINTS, K, client=client, checkpoint=tmp_path, max_iter=1)
    assert sum(news.next_step == "refine" for news in heard) >= 8


def test_a_sample_that_no_worker_could_hold_is_refused(client, monkeypatch):
    monkeypatch.setattr(Cluster, "memory", lambda self: {"one": Memory(1e9, 1.5 * POINTS.nbytes)})
    with pytest.raises(MemoryError, match=r"gathers 2\.93 MiB of the rows on every worker"):
        kmeans.fit(da.from_array(POINTS, (4000, -1)), K, client=client)


@pytest.mark.parametrize("far", [1e6, 1e30])
def test_one_huge_row_costs_the_others_only_its_centroid(far):
    points = np.concatenate([POINTS, np.full((1, 96), far, "f4")])
    assert kmeans.fit(points, 101).inertia < 1.01 * kmeans.fit(POINTS, 100).inertia


def test_a_huge_constant_column_changes_nothing():
    fits = (kmeans.fit(np.c_[POINTS, np.full(8000, value)], 100) for value in (0, 1.7e18))
    assert np.array_equal(next(fits).centroids[:, :-1], next(fits).centroids[:, :-1])


@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_the_scale_changes_nothing(scale):
    points = POINTS.astype(np.float64)
    scaled, plain = (kmeans.fit(each, 50, **QUICK) for each in (points * scale, points))
    assert np.array_equal(scaled.centroids, plain.centroids * scale)


@pytest.mark.usefixtures("_for_small_jobs")
@pytest.mark.parametrize("n_distinct", [1, 30, 100, 103])
def test_few_distinct_rows_all_get_a_centroid(n_distinct, recwarn):
    points = np.tile(POINTS[:n_distinct, :6], (300 // n_distinct, 1))
    model = kmeans.fit(points, 100)
    assert np.count_nonzero(model.counts) == min(n_distinct, 100)
    assert (model.inertia == 0) == (n_distinct <= 100)
    assert len(recwarn) == (n_distinct < 100)


@pytest.mark.usefixtures("_for_small_jobs")
@pytest.mark.parametrize("k", [1, 2, 7])
def test_rows_without_weight_count_for_nothing(k):
    weights = np.arange(8000) % 1000 == 0
    model = kmeans.fit(POINTS, k, sample_weight=weights)
    assert model.inertia <= 1.1 * kmeans.fit(POINTS[weights], k, n_init=5).inertia


def test_very_many_centroids_cost_less_than_a_pass(monkeypatch):
    (points, k, _), distances, nearest = JOBS["cells"], [], CpuKernels.nearest

    def counted(self, block, centroids, n):
        distances.append(len(block.rows) * len(centroids))
        return nearest(block, centroids, n)

    monkeypatch.setattr(CpuKernels, "nearest", counted)
    assert kmeans.fit(points, k, effort=0).counts.all()
    assert sum(distances) < len(points) * k


@pytest.mark.parametrize("is_sorted", [False, True])
def test_streamed_points_are_read_six_times_at_most(monkeypatch, is_sorted):
    points, k, reads = reference.blobs(600_000, 20, 30, spread=0.4), 24, []
    if is_sorted:
        points = points[np.argsort(kmeans.fit(points, k, effort=0).predict(points), kind="stable")]
    monkeypatch.setattr(layout, "STREAMED_BLOCK_BYTES", points.nbytes // 8)
    lazy = da.from_array(points, (75_000, 20), name=False)
    lazy = lazy.map_blocks(lambda rows: reads.append(len(rows)) or rows, meta=points[:0])
    model = kmeans.fit(lazy, k, persist=False)
    assert len(points) > sampling.NEARLY_ALL * sampling.steps_size(k, 20)
    assert sum(reads) <= 6 * len(points)
    assert model.inertia < 1.005 * kmeans.fit(points, k, init="k-means++").inertia


def test_auto_stops_only_large_fits_from_the_default_start():
    points = reference.blobs(30_000, 200, 10)
    early, late = (kmeans.fit(points, 128, tol=tol) for tol in ("auto", 1e-4))
    assert early.converged
    assert early.n_iter <= 2 < late.n_iter
    assert early.inertia < 1.005 * late.inertia
    assert np.array_equal(early.counts, np.bincount(reference.labels(points, early.centroids)))
    for rows, options in (points[:1200], {}), (points, {"init": "random", "max_iter": 9}):
        fits = (kmeans.fit(rows, 128, tol=tol, **options) for tol in ("auto", 1e-4))
        assert reference.bits(next(fits)) == reference.bits(next(fits))


def test_picking_a_batch_copies_no_other_rows():
    unaligned = np.frombuffer(b" " + POINTS.tobytes(), POINTS.dtype, offset=1).reshape(8000, -1)
    tracemalloc.start()
    rows = picked(unaligned, np.array([7, 3], np.int32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(rows, POINTS[[7, 3]])
    assert peak < POINTS.nbytes / 10


def test_a_cycle_has_each_row_as_often_as_its_mass_says():
    masses = np.resize([0.5, 1.5, 0.0001, 1.9999], 1000)
    batches = Batches(np.ones(1000), masses, Stream(0, 0))
    cycle = [batches.at(position, 100) for position in range(0, 1000, 100)]
    numbers, weights = map(np.concatenate, zip(*cycle, strict=True))
    assert np.abs(np.bincount(numbers, minlength=1000) - masses).max() < 1
    assert np.histogram(numbers[:100], 10, (0, 1000))[0].min() >= 8  # however the rows are sorted
    assert np.allclose(weights * masses[numbers], 10)
