import logging
import subprocess
import sys
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from sklearn.cluster import KMeans

import kmeans
from kmeans.algorithms.seeding import starts as seeding
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.exact.randomness import Stream
from tests import reference

POINTS = reference.blobs(3000, 5, 8, dtype=np.float64)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_it_agrees_with_scikit_learn_from_the_same_start(tol):
    ours = kmeans.fit(POINTS, 8, init=POINTS[:8], tol=tol)
    theirs = KMeans(8, init=POINTS[:8], n_init=1, tol=tol).fit(POINTS)
    assert (ours.n_iter, ours.converged) == (theirs.n_iter_, True)
    np.testing.assert_allclose(ours.centroids, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize(
    ("given", "working"),
    [
        *((dtype, "f4") for dtype in ("f4", "f2", "u1", "i1", "u2", "i2", "?")),
        *((dtype, "f8") for dtype in ("f8", "g", "i4", "u4", "i8", "u8")),
    ],
)
def test_the_dtype_of_the_centroids(given, working):
    model = kmeans.fit(np.array([[0], [1]], given), 1)
    assert (model.centroids.dtype, model.centroids.item()) == (working, 0.5)


def test_the_callback_gets_every_epoch_and_can_stop_the_fit():
    epochs = []
    options = {"k": 8, "init": "random"}
    model = kmeans.fit(POINTS, callback=lambda e: epochs.append(e) or e.index == 3, **options)
    assert model.history == tuple(epochs)
    assert [epoch.index for epoch in epochs] == [1, 2, 3]
    assert np.array_equal(epochs[-1].centroids, model.centroids)
    assert epochs[2].shift == pytest.approx(((model.centroids - epochs[1].centroids) ** 2).sum())
    assert model.history[0].centroids is None
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, max_iter=3, **options))


def test_an_error_in_the_callback_frees_the_hints():
    def fail(epoch):
        assert leases.count() > 0
        raise LookupError

    with pytest.raises(LookupError):
        kmeans.fit(da.from_array(POINTS, (500, -1)), 8, callback=fail)  # a lone block has no lease
    assert leases.count() == 0


def test_a_drawn_seed_is_recorded_and_repeats_the_fit():
    first, second = (kmeans.fit(POINTS, 8, random_state=None, max_iter=2) for _ in range(2))
    assert not np.array_equal(first.centroids, second.centroids)
    again = kmeans.fit(POINTS, 8, random_state=first.random_state, max_iter=2)
    assert reference.bits(again) == reference.bits(first)


@pytest.mark.parametrize("init", ["k-means||", "k-means++"])
@pytest.mark.parametrize("k", [20, 600])
def test_seeding_finds_separate_clusters(init, k):
    centres = np.stack(np.divmod(np.arange(k), 25), axis=1)
    points = np.repeat(centres, 60, axis=0) + 1e-3 * reference.blobs(60 * k, 2, 1)
    assert (kmeans.fit(points, k, init=init, max_iter=1).counts == 60).all()


@pytest.mark.parametrize("init", ["k-means||", "auto"])
def test_seeding_finds_a_few_distant_rows(init):
    points = reference.blobs(200_000, 2, 1)
    points[77_777:77_780] += 1e4
    assert 3 in kmeans.fit(points, 3, init=init, max_iter=1).counts


@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random"])
def test_seeding_never_starts_on_a_row_of_no_weight(init, monkeypatch):
    monkeypatch.setattr(seeding, "sample_size", lambda k, d: 100)
    points = np.concatenate([POINTS, POINTS + 1000])
    model = kmeans.fit(points, 8, init=init, sample_weight=points[:, 0] < 500, max_iter=1)
    assert model.centroids.max() < 500
    assert model.history[0].shift < 500


def test_random_numbers_belong_to_positions_and_are_uniform():
    numbers = Stream(7, 1).uniform(0, 100_000)
    assert np.array_equal(Stream(7, 1).uniform(500, 10), numbers[500:510])
    assert np.abs(np.sort(numbers) - np.linspace(0, 1, len(numbers))).max() < 0.006
    for other in (Stream(7, 2), Stream(8, 1)):
        assert abs(np.corrcoef(numbers, other.uniform(0, 100_000))[0, 1]) < 0.01


def test_the_device_is_on_the_model_and_in_the_log(caplog):
    with caplog.at_level(logging.INFO, "kmeans"):
        model = kmeans.fit(POINTS, 3, device="cpu", max_iter=1)
    (device,) = model.devices
    assert device.startswith("cpu (")
    assert f"{device}, threads in this process" in caplog.text


@pytest.mark.parametrize(
    ("progress", "terminal", "shown"),
    [("auto", "0", False), ("auto", "1", True), (True, "0", True), (False, "1", False)],
)
def test_progress(progress, terminal, shown, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    kmeans.fit(POINTS, 3, progress=progress, max_iter=2, tol=0, callback=lambda _: print("mine"))
    output = capsys.readouterr()
    assert output.out == "mine\nmine\n"
    assert "Stopped at epoch 2" in output.err if shown else output.err == ""


def test_threads_compute_lazy_points_under_the_callers_error_state():
    lazy = da.log(da.from_array(np.maximum(POINTS, 0), (750, 5))).clip(-9, 9)
    blocks = mock.patch.object(Threads, "least_work", 0)
    with blocks, np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        kmeans.fit(lazy, 2, persist=False)


FIT_AND_LIST_MODULES = """
import sys, numpy, kmeans
points = numpy.arange(40.0).reshape(20, 2)
kmeans.fit(points, 2).predict(points)
print(*sys.modules)
"""


def test_a_fit_on_threads_loads_nothing_heavy_that_it_does_not_need():
    loaded = subprocess.check_output(
        [sys.executable, "-c", FIT_AND_LIST_MODULES], text=True
    ).split()
    assert {"numba", "dask.array"} <= set(loaded)
    heavy = {"cupy", "sklearn", "bokeh", "distributed", "tornado", "PIL", "h5py", "zarr"}
    assert heavy & set(loaded) == set()


@pytest.mark.parametrize("sizes", [{"equal_sizes": True}, {"min_cluster_size": 1}])
def test_equal_fixed_centroids_are_named_where_each_needs_rows(sizes):
    rows = np.arange(40.0).reshape(20, 2)
    with pytest.raises(ValueError, match="Centroids 0 and 2 of fixed are equal"):
        kmeans.fit(rows, 4, fixed=rows[[0, 9, 0]], **sizes)
