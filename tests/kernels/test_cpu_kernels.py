"""The CPU kernels against the reference. test_cpu_builds.py runs this file for other processors."""

import ctypes
import math
import mmap
import sys
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.cpu import assignment, cells, group_kernel
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.kernels.cpu.ball_search import BallSearch, Scratch
from kmeans.kernels.cpu.bounds import Bounds
from kmeans.kernels.cpu.full_search import FullSearch
from kmeans.kernels.cpu.group_kernel import Motion
from kmeans.kernels.cpu.group_search import GroupSearch, _Packed
from kmeans.kernels.cpu.integer_screens import HAS_ROUGH_SCREEN
from kmeans.kernels.cpu.lanes import Lanes, room_for
from kmeans.kernels.cpu.panels import Grouping
from kmeans.kernels.cpu.screens import COARSE, FINE, ROUGH, Frame
from kmeans.kernels.cpu.simd import padded
from kmeans.kernels.cpu.sums import Moves
from kmeans.kernels.cpu.target import INSTRUCTION_SET
from kmeans.kernels.exact.integer_sums import Extent, Grid
from kmeans.kernels.interface import Block
from tests import reference, strategies

kernels = CpuKernels()


def block_of(points, weights=None):
    rows = kernels.adopt(points)
    return Block(rows, kernels.extent(rows).largest, weights)


@pytest.fixture(scope="class", params=[FullSearch, BallSearch, GroupSearch])
def search(request):
    with mock.patch.object(assignment, "_kind_of_search", return_value=request.param):
        yield request.param


@given(strategies.points(max_rows=12), st.integers(1, 9))
def test_distances_follow_the_definition_to_the_bit(points, k):
    centroids = (points[np.arange(k) % len(points)] * 0.3).astype(working_dtype(points.dtype))
    expected = np.array([[reference.canonical_distance(x, c) for c in centroids] for x in points])
    labels = (np.arange(len(points)) % k).astype(np.int32)
    assert np.array_equal(kernels.all_distances(block_of(points), centroids), expected)
    own = kernels.distances(block_of(points), centroids, labels)
    assert np.array_equal(own, expected[np.arange(len(points)), labels])


@given(points=strategies.points(), k=st.integers(1, 70), seed=st.integers(0, 99))
def test_labels_stay_exact_however_the_centroids_move(search, points, k, seed):
    rng, block, hint = np.random.default_rng(seed), block_of(points), None
    dtype = working_dtype(points.dtype)
    centroids = points[rng.integers(len(points), size=k)].astype(dtype)
    for step in (0, 1e-7, 1e-3, 0.5, 1, 0.02):
        targets = points[rng.integers(len(points), size=k)].astype(np.float64)
        moves = step * (rng.random((k, 1)) < 0.5)
        centroids = (centroids + moves * (targets - centroids)).astype(dtype)
        hint = kernels.assign(block, centroids, hint)
        assert np.array_equal(hint.labels, reference.labels(points, centroids))


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        pytest.param(3001, 2, 5, id="all-of-few"),
        pytest.param(3001, 23, 98, id="all-of-many"),
        pytest.param(1501, 75, 37, id="all-for-transposed-wide-rows"),
        pytest.param(1501, 75, 9, id="all-for-wide-rows"),
        pytest.param(40000, 2, 57, id="balls-in-several-sorts"),
        pytest.param(3000, 3, 1100, id="balls-around-cells"),
        pytest.param(3000, 11, 700, id="narrow-groups"),
        pytest.param(8400, 20, 130, id="groups-with-gaps"),
        pytest.param(2000, 24, 300, id="large-groups"),
        pytest.param(1500, 300, 600, id="many-groups"),
        pytest.param(4000, 75, 51, id="coarse-with-gaps"),
        pytest.param(700, 1024, 40, id="coarse-in-several-tiles"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_labels_stay_exact_under_every_kind_of_pruning(n, d, k, dtype):
    points = reference.blobs(n, d, 20, dtype=dtype, spread=0.2)
    block, centroids, hint = block_of(points), points[:k].copy(), None
    for _ in range(6):
        hint = kernels.assign(block, centroids, hint)
        assert np.array_equal(hint.labels, kernels.all_distances(block, centroids).argmin(axis=1))
        centroids = centroids.copy()
        for cluster in np.unique(hint.labels):
            centroids[cluster] = points[hint.labels == cluster].mean(axis=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [2, 30, 300])
def test_rows_on_the_border_between_two_centroids(search, dtype, d):
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(40, d)).astype(dtype)
    nearest = reference.squared_distances(centroids, centroids).argsort(axis=1)[:, 1]
    borders = np.repeat((centroids + centroids[nearest]) / 2, 50, axis=0)
    points = (borders * (1 + np.finfo(dtype).eps * rng.normal(size=borders.shape))).astype(dtype)
    expected = kernels.all_distances(block_of(points), centroids).argmin(axis=1)
    assert np.array_equal(kernels.assign(block_of(points), centroids, None).labels, expected)


def test_labels_stay_exact_over_several_slabs(search, monkeypatch):
    monkeypatch.setattr(sys.modules[search.__module__], "SLAB_WORK", 2**14)
    points = reference.blobs(2501, 5, 9)
    block, hint = block_of(points), None
    for step in range(4):
        centroids = points[:13] + np.float32(0.1 * step) * points[13:26]
        hint = kernels.assign(block, centroids, hint)
        assert np.array_equal(hint.labels, reference.labels(points, centroids))


@pytest.mark.parametrize("d", [1, 2, 4])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e11])
@pytest.mark.parametrize("layout", ["heavy-tailed", "all-equal", "flat", "far-off"])
def test_a_first_search_is_exact_wherever_the_grid_lies(layout, scale, d):
    points = np.random.default_rng(0).standard_cauchy((2000, d)).clip(-1e4, 1e4) * 1e-3
    centroids = {
        "heavy-tailed": points[:130],
        "all-equal": points[[0] * 130],
        "flat": points[:130] * np.eye(d)[0],
        "far-off": points[:130] * 1e-3 + 10,
    }[layout]
    points, centroids = (np.float32(array * scale) for array in (points, centroids))
    result = kernels.assign(block_of(points), centroids, None)
    assert isinstance(result.search, BallSearch)
    assert np.array_equal(result.labels, reference.labels(points, centroids))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(("n", "d"), [(32, 1), (33, 2), (1001, 3), (1023, 4)])
def test_a_row_is_within_its_bound_of_its_cell(n, d, dtype):
    points = np.random.default_rng(0).uniform(100, 200, (n, d)).astype(dtype)
    centroids = points[:20].astype(working_dtype(points.dtype))
    frame, bounds = Frame.of(centroids, block_of(points), fine_only=True), Bounds.unknown(n, 1)
    lanes = Lanes.of(points, centroids, frame, room_for(20, d))
    grid = cells.Cells.around(lanes.framed[:, :d], 300)
    cells.place(grid, bounds, lanes)
    true = np.linalg.norm(frame.centred(points)[:, np.newaxis] - grid.centres[:, :d], axis=2)
    assert (bounds.upper > true[np.arange(n), bounds.labels]).all()
    assert np.allclose(bounds.upper, true.min(axis=1), rtol=1e-3, atol=1e-3 * grid.width)


def test_the_same_centroids_get_a_grid_for_each_frame():
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
    centroids = points[:130].copy()
    centroids.flags.writeable = False
    for rows in points, points.astype(np.float64), points * np.float32(1e13), points:
        labels = kernels.assign(block_of(rows), centroids, None).labels
        assert np.array_equal(labels, reference.labels(rows, centroids))


@pytest.mark.parametrize("n", [1, 15, 16, 700])
def test_a_search_goes_on_with_its_first_rows(search, n):
    points = reference.blobs(2000, 3, 9).astype(np.float64)
    block = block_of(points)
    hint = kernels.assign(block, points[:17], None).head(n)
    result = kernels.assign(replace(block, rows=points[:n].copy()), points[1:18], hint)
    assert np.array_equal(result.labels, reference.labels(points[:n], points[1:18]))


@pytest.mark.parametrize(("core", "n_anchors"), [(50, range(200, 400)), (0.01, [125])])
def test_centroids_are_the_anchors_where_a_dense_core_crowds_the_grid(core, n_anchors):
    rng = np.random.default_rng(0)
    points = np.float32(rng.uniform(-1, 1, (3000, 2)) * rng.choice([core, 50], (3000, 1)))
    with mock.patch.object(Scratch, "of", wraps=Scratch.of) as scratch:
        labels = kernels.assign(block_of(points), points[:1000], None).labels
    assert len(scratch.call_args.args[1]) in n_anchors
    assert np.array_equal(labels, reference.labels(points, points[:1000]))


@pytest.mark.parametrize("limit", [2.0**-20, 2.0**40])
@pytest.mark.parametrize("d", [3, 30])
def test_a_hint_crosses_the_limits_of_unscaled_rows(search, limit, d):
    rng = np.random.default_rng(0)
    points = (rng.uniform(-0.9, 0.9, (500, d)) * limit).astype(np.float32)
    block, centroids, hint = block_of(points), points[:20], None
    for outlier in (0.95, 0.99, 1.01, 1.05, 0.99):
        centroids = centroids * np.float32(0.9)
        centroids[0, 0] = outlier * limit
        hint = kernels.assign(block, centroids, hint)
        assert np.array_equal(hint.labels, reference.labels(points, centroids))


@pytest.mark.parametrize("d", [3, 20, 64])
def test_a_centroid_that_lands_on_another_takes_its_rows_if_its_index_is_lower(search, d):
    rng = np.random.default_rng(0)
    centroids = 10 * rng.standard_normal((32, d), np.float32)
    block = block_of(np.repeat(centroids, 128, axis=0) + 0.1 * reference.blobs(4096, d, 1))
    for jumper, target in rng.integers(32, size=(20, 2)):
        moved = centroids.copy()
        moved[jumper] = moved[target]
        labels = kernels.assign(block, moved, kernels.assign(block, centroids, None)).labels
        assert np.array_equal(labels, kernels.all_distances(block, moved).argmin(axis=1))


@pytest.mark.parametrize(("d", "k"), [(3, 33), (30, 33), (64, 33), (150, 333)])
def test_bounds_hold_the_true_distances_between_them(search, d, k):
    """Labels alone would not show a bound that is a little too tight."""
    rng = np.random.default_rng(0)
    points = reference.blobs(3000, d, 9) * rng.lognormal(0, 2, (3000, 1)).astype(np.float32)
    block, centroids, hint = block_of(points), points[:k], None
    for step in (0, 0.3, 1e-3, 0):
        centroids = centroids + np.float32(step) * rng.standard_normal((k, d), np.float32)
        hint = kernels.assign(block, centroids, hint)
        true = np.sqrt(kernels.all_distances(block, centroids)) * hint.frame.scale
        own = np.arange(len(points)), hint.labels
        nearest, true[own] = true[own], np.inf
        if search is FullSearch:
            leads = hint.search.leads[: len(points)]
            assert (leads < true.min(axis=1) - nearest).all()
            assert np.mean(leads > 0) > 0.9
            continue
        assert (hint.search.bounds.upper > nearest).all()
        groups = hint.search.grouping.group_of if search is GroupSearch else np.zeros(k, int)
        assert (hint.search.bounds.lower[:, groups] <= true).all()


@pytest.mark.skipif(sys.platform == "win32", reason="it takes mprotect")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (35, 1), (64, 3), (33, 21), (64, 25), (47, 201)])
def test_nothing_is_read_beyond_the_rows(search, dtype, n, d):
    size = n * d * np.dtype(dtype).itemsize
    end = padded(size, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(*fence, 0) == 0
    points = memory[end - size : end].view(dtype).reshape(n, d)
    points[:] = np.random.default_rng(0).integers(200, size=(n, d))
    centroids = (
        np.random.default_rng(1).uniform(0, 200, (70, d)).astype(working_dtype(points.dtype))
    )
    labels = kernels.assign(block_of(points), centroids, None).labels
    assert np.array_equal(labels, reference.labels(points, centroids))


@pytest.mark.parametrize("d", [20, 64])
def test_a_guess_prunes_the_first_search_where_gaps_are_wide(d):
    rng = np.random.default_rng(0)
    points = (rng.uniform(0, 300, (13000, 1)) + rng.normal(size=(13000, d))).astype(np.float32)
    result = kernels.assign(block_of(points), points[:200], None)
    assert result.search.screened < 0.4
    expected = kernels.all_distances(block_of(points), points[:200]).argmin(axis=1)
    assert np.array_equal(result.labels, expected)


@given(st.integers(1, 40), st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_changes_name_just_the_clusters_that_gain_or_lose(n, k, is_first, seed):
    rng, grid = np.random.default_rng(seed), Grid.covering(0, 8, n)
    old, others = rng.integers(k, size=(2, n), dtype=np.int32)
    new, points = np.where(rng.random(n) < 0.3, others, old), np.arange(n, dtype="f4")[:, None]
    changes = kernels.changes(block_of(points), None if is_first else old, new, k, grid, grid)
    gains = np.eye(k, dtype=int)[new] - (0 if is_first else np.eye(k, dtype=int)[old])
    assert changes.n_changed == gains.any(axis=1).sum()
    assert np.array_equal(changes.clusters, np.flatnonzero(gains.any(axis=0)))
    assert np.array_equal(changes.counts, gains.sum(axis=0)[changes.clusters])
    assert np.array_equal(changes.sums[:, 0], (gains.T @ points)[changes.clusters])


def test_the_coarse_screen_gives_way_where_it_decides_too_little():
    spread = reference.blobs(3000, 64, 9)
    tight = spread * np.float32(1e-3) + 5 * (np.arange(3000, dtype=np.float32) % 3)[:, None]
    found = [kernels.assign(block_of(x), x[:90], None) for x in (spread, tight)]
    assert found[0].search.screens == (COARSE if INSTRUCTION_SET.startswith("avx") else FINE,)
    assert found[1].search.screens == (FINE,)
    assert np.array_equal(found[1].labels, reference.labels(tight, tight[:90]))


needs_bytes = pytest.mark.skipif(not HAS_ROUGH_SCREEN, reason="this build has no rough screen")


@needs_bytes
def test_the_rough_screen_leaves_its_doubts_to_the_coarse_one():
    points = np.random.default_rng(0).standard_normal((2000, 150), np.float32)
    points += 6 * (np.arange(2000, dtype=np.float32) % 2)[:, None]
    result = kernels.assign(block_of(points), points[:90], None)
    assert result.search.screens == (ROUGH, COARSE)
    assert np.array_equal(result.labels, reference.labels(points, points[:90]))


@needs_bytes
def test_the_rough_screen_gives_way_once_bounds_leave_it_little_to_score():
    points = np.random.default_rng(0).standard_normal((2000, 150), np.float32)
    block, hint = block_of(points), None
    for nudge, screens in ((0, (ROUGH, COARSE)), (3e-3, (COARSE,))):
        centroids = points[:90] + np.float32(nudge)
        hint = kernels.assign(block, centroids, hint)
        assert hint.search.screens == screens
        assert np.array_equal(hint.labels, reference.labels(points, centroids))


@needs_bytes
@pytest.mark.parametrize("d", [128, 161, 700, 1100])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e-33])
def test_rough_bounds_hold_for_vectors_that_fill_the_integers(d, scale):
    """Equal and opposite vectors give the largest sums, and spikes the largest bytes."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (40, d))
    spikes = signs * (rng.random((40, d)) < rng.random((40, 1)) * 0.1)
    pairs = np.eye(40, d) + np.eye(40, d, padded(d, 32) // 4)  # these share an instruction's pair
    vectors = np.concatenate([signs, spikes, pairs, np.ones((1, d)), rng.normal(size=(39, d))])
    vectors *= scale * rng.lognormal(0, 1, (len(vectors), 1))
    points = np.concatenate([vectors, -vectors, np.zeros((330, d))]).astype(np.float32)
    block = Block(points, max(1, float(np.abs(points).max())))
    result = kernels.assign(block, points, None)
    squares = kernels.all_distances(block, points)
    assert np.array_equal(result.labels, squares.argmin(axis=1))
    true = np.sqrt(squares) * result.frame.scale
    true[np.arange(len(points)), result.labels] = np.inf
    assert (result.search.bounds.lower[:, result.search.grouping.group_of] <= true).all()


@needs_bytes
def test_rough_sums_end_in_range_on_the_widest_rows():
    """Were these rows scaled to full bytes, a row's product with itself would pass 2³¹."""
    centroids = np.repeat(np.float32([[1], [-1]]), 2**20, axis=1)
    frame, bounds = Frame.of(centroids, Block(centroids, 1)), Bounds.unknown(2, 8)
    grouping = Grouping.of(centroids, frame, 8)
    packed = _Packed(centroids, frame, grouping, Motion.of(np.zeros(2, np.float32), grouping))
    packed.search(centroids, bounds, ROUGH)
    assert bounds.labels.tolist() == [0, 1]
    assert bounds.lower[:, 0] / frame.scale == pytest.approx([2**11] * 2, rel=0.1)


def test_a_poor_screen_is_dropped_before_it_meets_a_whole_slab(monkeypatch):
    points = reference.blobs(3000, 24, 9) * np.float32(1e-3)
    points += 5 * (np.arange(3000, dtype=np.float32) % 3)[:, None]
    rows_met, search = Counter(), group_kernel.search

    def counting(rows, panels, motion, bounds, tile):
        rows_met[panels.screen] += len(bounds.labels)
        return search(rows, panels, motion, bounds, tile)

    monkeypatch.setattr(group_kernel, "search", counting)
    result = kernels.assign(block_of(points), points[:130], None)
    assert np.array_equal(result.labels, reference.labels(points, points[:130]))
    assert rows_met[COARSE] < 500
    assert rows_met[FINE] >= 3000


def test_centroids_are_regrouped_where_nearness_prunes_nothing():
    points = np.random.default_rng(0).standard_normal((800, 200), np.float32)
    block, hint = block_of(points), None
    for step, by_length in enumerate([False, True, True]):
        centroids = points[:83] * np.float32(0.5**step)
        hint = kernels.assign(block, centroids, hint)
        assert hint.search.grouping.by_length == by_length
        assert np.array_equal(hint.labels, reference.labels(points, centroids))


@pytest.mark.parametrize("d", [11, 64, 200])
def test_hints_stay_small_if_memory_is_short(d):
    points = reference.blobs(500, d, 9)
    block = replace(block_of(points), hint_bytes=12)
    result = kernels.assign(block, points[:130], kernels.assign(block, points[130:260], None))
    assert sum(array.nbytes for array in result.search.bounds) <= 12 * 500
    assert np.array_equal(result.labels, reference.labels(points, points[:130]))


def test_only_the_first_of_many_narrow_rows_get_bounds_for_groups():
    points = reference.blobs(500, 8, 9)
    blocks = (replace(block_of(points), first_row=first) for first in (0, 10**8))
    searches = [kernels.assign(block, points[:130], None).search for block in blocks]
    assert [search.bounds.lower.shape[1] for search in searches] == [8, 1]


@given(st.data(), strategies.points(max_rows=30))
def test_sums_are_exact(data, points):
    n = len(points)
    weights = data.draw(st.sampled_from([None, np.random.default_rng(n).random(n) + 1]))
    extent = kernels.extent(kernels.adopt(points))
    if weights is not None and extent.low < -1000:
        weights = None  # a product's last bits would lie below every float64
    grid = Grid.covering(extent.low - (0 if weights is None else 52), extent.high + 1, n)
    targets, sources = np.zeros(n, np.int32), np.where(np.arange(n) % 2, 1, -1).astype(np.int32)
    moves = Moves(np.arange(n, dtype=np.int32), sources, targets, 2)
    sums = kernels.move_sums(block_of(points, weights), moves, grid)

    exact = np.vectorize(Fraction)(points.astype(object))
    if weights is not None:
        exact *= np.vectorize(Fraction)(weights.astype(object))[:, None]
    found = (sums.astype(object) * np.vectorize(Fraction)(grid.units)[:, None]).sum(axis=1)
    assert found.tolist() == [exact.sum(axis=0).tolist(), (-exact[1::2].sum(axis=0)).tolist()]


@given(st.lists(st.floats(0, allow_infinity=False).map(abs), max_size=30))
def test_a_total_is_exact(values):
    assert kernels.total(np.array(values)) == sum(map(Fraction, values)) * 2**1074


@pytest.mark.parametrize("dtype", reference.STORAGE_DTYPES)
def test_extent_and_that_storage_dtypes_are_not_copied(dtype):
    rows = np.array([[0, 12, 64], [96, 8, 0], [0, 0, 20]], dtype)
    assert kernels.adopt(rows) is rows
    assert kernels.extent(rows) == Extent(96, 4)
    assert kernels.extent(rows[:1, 2:]) == Extent(64, 64)


@pytest.mark.parametrize("dtype", [np.float16, reference.BFLOAT16, np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_extent_sees_a_bad_value_anywhere(dtype, value):
    for position in range(19):
        rows = np.ones((19, 1), dtype)
        rows[position] = value
        assert kernels.extent(rows).largest == math.inf


@pytest.mark.parametrize("dtype", [np.float16, reference.BFLOAT16])
@pytest.mark.parametrize("centre", [0.0, 1.0])
def test_every_finite_16_bit_float_is_read_exactly(dtype, centre):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    halves = halves[np.isfinite(halves.astype("f4"))].reshape(-1, 1)
    found = kernels.all_distances(block_of(halves), np.array([[centre]]))
    assert np.array_equal(found, (halves.astype(np.float64) - centre) ** 2)
