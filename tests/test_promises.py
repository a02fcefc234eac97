"""Exact, and the same bits anywhere: properties over awkward points."""

import pickle
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmeans
from kmeans.engine.passes.hints import Hints
from kmeans.engine.passes.shares import Share
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.partials import Changes
from tests import reference, shapes, strategies

INITS = ["auto", "k-means||", "k-means++", "random"]


def fit(*args, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* distinct row")
        return kmeans.fit(*args, effort=0.03, **options)


@shapes.every
def test_each_shape_reaches_its_search_in_several_blocks(shape, monkeypatch):
    searches, assign = [], CpuKernels.assign

    def watched(self, block, *args):
        result = assign(self, block, *args)
        searches.append((block.first_row, type(result.search).__name__))
        return result

    monkeypatch.setattr(CpuKernels, "assign", watched)
    with shapes.several_blocks():
        fit(shape.points(1200), shape.k, init="random", max_iter=2)
    assert set(searches) == {(first_row, shape.search) for first_row in (0, 400, 800)}


@given(st.data(), strategies.points(max_rows=60))
def test_every_epoch_is_the_references(data, points):
    compare_with_reference(data, points, data.draw(st.integers(1, min(len(points), 20))), 4)


@pytest.mark.parametrize(("shape", "n"), [(shapes.BALLS, 400), (shapes.GROUPS, 170)], ids=str)
@settings(max_examples=6)
@given(st.data())
def test_every_epoch_of_a_pruned_search_is_the_references(shape, n, data):
    compare_with_reference(data, data.draw(strategies.points(n, [shape.d], n)), shape.k, 2)


def compare_with_reference(data, points, k, max_iter):
    n, weights = len(points), data.draw(strategies.weights(len(points)))
    if np.abs(points.astype(float)).max() < 1e-200:
        weights = None  # a product's last bits would lie below every float64
    start = points[np.random.default_rng(n).integers(n, size=k)].astype(working_dtype(points.dtype))
    epochs = []
    with shapes.blocks_of(data.draw(strategies.chunks(n))):
        options = {"max_iter": max_iter, "tol": 0, "sample_weight": weights}
        model = fit(points, k, init=start, **options, callback=epochs.append)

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
    compare_layouts(data, points, data.draw(st.integers(1, min(len(points), 12))), init, seed)


@pytest.mark.parametrize("shape", [shapes.BALLS, shapes.GROUPS], ids=str)
@settings(max_examples=20)
@given(st.data(), st.sampled_from(INITS), st.integers(0, 2**64 - 1))
def test_chunks_and_blocks_change_no_bit_of_a_pruned_search(shape, data, init, seed):
    compare_layouts(data, data.draw(strategies.points(900, [shape.d], 400)), shape.k, init, seed)


def compare_layouts(data, points, k, init, seed):
    n, d = points.shape
    weights = data.draw(strategies.weights(n))
    options = {"init": init, "max_iter": 5, "sample_weight": weights, "random_state": seed}
    expected = fit(points, k, **options)
    chunked = da.from_array(points, (data.draw(strategies.chunks(n)), d // 2 + 1))
    with shapes.blocks_of(data.draw(strategies.chunks(n))):
        assert reference.bits(fit(chunked, k, **options)) == reference.bits(expected)


@shapes.every
@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("mishap", ["hints lost", "hints stale", "run twice"])
def test_what_a_worker_remembers_changes_no_bit(shape, init, mishap, monkeypatch):
    points, rng = shape.points(2000), np.random.default_rng(0)
    expected = fit(points, shape.k, init=init, max_iter=12)
    visit_block, mishaps = Share._visit_block, []

    def troubled(self, operation, position, block, hints, *leases):
        visit = partial(visit_block, self, operation, position, block)
        if rng.random() < 0.4 and hints.labels:
            mishaps.append(position)
            if mishap == "run twice":
                visit(hints, *leases)
            elif mishap == "hints stale":  # another worker ran this pass
                hints = Hints(hints.n_rows, hints.worker)
            else:
                hints.labels = None
        return visit(hints, *leases)

    monkeypatch.setattr(Share, "_visit_block", troubled)
    with shapes.several_blocks():
        model = fit(points, shape.k, init=init, max_iter=12)
    assert reference.bits(model) == reference.bits(expected)
    assert mishaps


@shapes.every
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weighted_equals_repeated(shape, dtype):
    points, k = shape.points(1000, dtype), shape.k
    weights = np.random.default_rng(0).integers(4, size=1000)
    weights[:k] = 1  # no cluster starts empty
    with shapes.several_blocks():
        weighted = fit(points, k, init=points[:k], sample_weight=weights)
        repeated = fit(np.repeat(points, weights, axis=0), k, init=points[:k])
    assert np.array_equal(weighted.centroids, repeated.centroids)
    assert weighted.n_iter == repeated.n_iter
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-14)


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
def test_the_scale_of_the_weights_changes_only_the_inertia(factor):
    points, weights = reference.blobs(500, 4, 5), np.random.default_rng(0).random(500)
    plain, scaled = (fit(points, 8, sample_weight=weights * f) for f in (1, factor))
    assert np.array_equal(plain.centroids, scaled.centroids)
    assert scaled.inertia == plain.inertia * factor


@shapes.every
@pytest.mark.parametrize("init", INITS)
def test_dtype_and_memory_order_change_no_bit(shape, init):
    pixels = np.random.default_rng(0).integers(256, size=(900, shape.d), dtype=np.uint8)
    expected = reference.bits(fit(pixels.astype(np.float32), shape.k, init=init))
    strided = np.repeat(pixels, 2, axis=1)[:, ::2]
    for same in (pixels, pixels.astype(">u2"), np.asfortranarray(pixels, np.float16), strided):
        with shapes.several_blocks():
            assert reference.bits(fit(same, shape.k, init=init)) == expected


@pytest.mark.parametrize("largest", [0, 127, 128, -128, -129, 2**31, -(2**62)])
def test_changes_travel_narrow_and_arrive_whole(largest):
    sums = np.zeros((3, 2, 500), np.int64)
    sums[1, 0, 7] = largest
    counts = np.arange(3)
    sent = pickle.dumps(Changes(1, counts, counts, counts.reshape(3, 1, 1), sums))
    assert np.array_equal(pickle.loads(sent).sums, sums)
    assert len(sent) < 0.6 * sums.nbytes
