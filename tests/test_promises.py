"""Exact, and the same bits anywhere: properties over awkward points."""

import pickle
import warnings
from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmeans
from kmeans.engine import hints, layout, tasks
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.partials import Changes
from tests import reference, strategies

INITS = ["auto", "k-means||", "k-means++", "random"]


def fit(*args, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* distinct row")
        return kmeans.fit(*args, effort=0.03, **options)


@contextmanager
def blocks_of(sizes):
    """Cut the points into just these blocks, which would normally be merged."""
    n = sum(sizes)

    def block_sizes(chunks, *_):
        return tuple(filter(None, sizes)) if sum(chunks) == n else (sum(chunks),)

    with mock.patch.object(layout, "block_sizes", block_sizes):
        yield


@given(st.data(), strategies.points(max_rows=60))
def test_every_epoch_is_the_references(data, points):
    n = len(points)
    k, weights = data.draw(st.integers(1, min(n, 20))), data.draw(strategies.weights(n))
    if np.abs(points.astype(float)).max() < 1e-200:
        weights = None  # a product's last bits would lie below every float64
    start = points[np.random.default_rng(n).integers(n, size=k)].astype(working_dtype(points.dtype))
    epochs = []
    with blocks_of(data.draw(strategies.chunks(n))):
        model = fit(
            points, k, init=start, max_iter=4, tol=0, sample_weight=weights, callback=epochs.append
        )

    weights = np.ones(n) if weights is None else weights
    centroids, labels = start, np.full(n, -1)
    for epoch in epochs:
        inertia = weights @ reference.squared_distances(points, centroids).min(axis=1)
        before, (labels, centroids) = labels, reference.epoch(points, weights, centroids)
        assert np.array_equal(epoch.centroids, centroids)
        assert epoch.n_changed == (labels != before).sum()
        assert epoch.inertia == pytest.approx(inertia, rel=1e-9, abs=1e-315)

    labels = reference.labels(points, model.centroids)
    inertia = weights @ reference.squared_distances(points, model.centroids).min(axis=1)
    assert np.array_equal(model.centroids, centroids)
    assert np.array_equal(model.predict(points), labels)
    assert np.array_equal(model.counts, np.bincount(labels, minlength=k))
    assert model.inertia == pytest.approx(inertia, rel=1e-13, abs=1e-315)


@given(st.data(), strategies.points(), st.sampled_from(INITS), st.integers(0, 2**64 - 1))
def test_chunks_and_blocks_change_no_bit(data, points, init, seed):
    n, d = points.shape
    k, weights = data.draw(st.integers(1, min(n, 12))), data.draw(strategies.weights(n))
    options = {"init": init, "max_iter": 5, "sample_weight": weights, "random_state": seed}
    expected = fit(points, k, **options)
    chunked = da.from_array(points, (data.draw(strategies.chunks(n)), d // 2 + 1))
    with blocks_of(data.draw(strategies.chunks(n))):
        assert reference.bits(fit(chunked, k, **options)) == reference.bits(expected)


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("mishap", ["hints lost", "hints stale", "run twice"])
def test_what_a_worker_remembers_changes_no_bit(init, mishap, monkeypatch):
    points, rng = reference.blobs(4000, 20, 10), np.random.default_rng(0)
    expected = fit(points, 30, init=init, max_iter=12)
    run_block = tasks.run_block

    def troubled(request, *arrays, block_id):
        if rng.random() < 0.4:
            if mishap == "run twice":
                run_block(request, *arrays, block_id=block_id)
            elif mishap == "hints stale":  # another worker ran this pass
                with hints.borrowed(request.placement, block_id[0]):
                    return run_block(request, *arrays, block_id=block_id)
            else:
                with hints.borrowed(request.placement, block_id[0]) as kept:
                    kept.labels = None
        return run_block(request, *arrays, block_id=block_id)

    monkeypatch.setattr(tasks, "run_block", troubled)
    assert reference.bits(fit(points, 30, init=init, max_iter=12)) == reference.bits(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weighted_equals_repeated(dtype):
    points = reference.blobs(500, 4, 5, dtype=dtype)
    weights = np.random.default_rng(0).integers(4, size=500)
    weighted = fit(points, 8, init=points[:8], sample_weight=weights)
    repeated = fit(np.repeat(points, weights, axis=0), 8, init=points[:8])
    assert np.array_equal(weighted.centroids, repeated.centroids)
    assert weighted.n_iter == repeated.n_iter
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-14)


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
def test_the_scale_of_the_weights_changes_only_the_inertia(factor):
    points, weights = reference.blobs(500, 4, 5), np.random.default_rng(0).random(500)
    plain, scaled = (fit(points, 8, sample_weight=weights * f) for f in (1, factor))
    assert np.array_equal(plain.centroids, scaled.centroids)
    assert scaled.inertia == plain.inertia * factor


@pytest.mark.parametrize("init", INITS)
def test_dtype_and_memory_order_change_no_bit(init):
    pixels = np.random.default_rng(0).integers(256, size=(900, 5), dtype=np.uint8)
    expected = reference.bits(fit(pixels.astype(np.float32), 6, init=init))
    strided = np.repeat(pixels, 2, axis=1)[:, ::2]
    for same in (pixels, pixels.astype(">u2"), np.asfortranarray(pixels, np.float16), strided):
        assert reference.bits(fit(same, 6, init=init)) == expected


@pytest.mark.parametrize("largest", [0, 127, 128, -128, -129, 2**31, -(2**62)])
def test_changes_travel_narrow_and_arrive_whole(largest):
    sums = np.zeros((3, 2, 500), np.int64)
    sums[1, 0, 7] = largest
    counts = np.arange(3)
    sent = pickle.dumps(Changes(1, counts, counts, counts.reshape(3, 1, 1), sums))
    assert np.array_equal(pickle.loads(sent).sums, sums)
    assert len(sent) < 0.6 * sums.nbytes
