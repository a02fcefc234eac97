"""Each kernel gives the CPU's bits."""

import math
import pickle
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from kmeans.kernels.arrays import is_cupy, working_dtype
from kmeans.kernels.exact.integer_sums import COUNTING, Extent, Grid
from kmeans.kernels.exact.quotients import pairs
from kmeans.kernels.interface import Block
from tests.kernels.gpu.cases import (
    CASES,
    assert_same_bits,
    block_on,
    grid_for,
    random_rows,
    random_weights,
)
from tests.reference import BFLOAT16

every_case = pytest.mark.parametrize(("rows", "centroids"), CASES.values(), ids=CASES)
every_rows = pytest.mark.parametrize("rows", [rows for rows, _ in CASES.values()], ids=CASES)


@every_case
def test_labels_and_distances(gpu, cpu, rows, centroids):
    def results(kernels):
        block = block_on(kernels, rows)
        labels = kernels.assign(block, centroids, None).labels
        distances = kernels.distances(block, centroids, labels)
        return [labels, distances, kernels.total(distances)]

    assert_same_bits(results(gpu), results(cpu))


@every_case
def test_all_distances(gpu, cpu, rows, centroids):
    rows, centroids = rows[:45], centroids[:21]
    assert_same_bits(
        gpu.all_distances(block_on(gpu, rows), centroids),
        cpu.all_distances(block_on(cpu, rows), centroids),
    )


@every_rows
@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
def test_changes(gpu, cpu, rows, weighted):
    n, k, rng = len(rows), 7, np.random.default_rng(0)
    weights = random_weights(n) if weighted else None
    old, new = rng.integers(1, k - 1, (2, n), np.int32)
    grids = grid_for(cpu, n, rows, weights), grid_for(cpu, n, weights)

    def changes(kernels):
        block, before, after = (
            block_on(kernels, rows, weights),
            *map(kernels.xp.asarray, (old, new)),
        )
        return [kernels.changes(block, start, after, k, *grids) for start in (None, before, after)]

    assert_same_bits(changes(gpu), changes(cpu))


def test_many_sums_stay_on_the_device_until_they_are_sent(gpu, cpu):
    rows = random_rows("f4", 60, 900)
    grids = grid_for(cpu, len(rows), rows), COUNTING

    def changes(kernels, part, labels):
        labels = kernels.xp.asarray(np.resize(labels, 30).astype(np.int32))
        return kernels.changes(block_on(kernels, rows[part::2]), None, labels, 20, *grids)

    for labels in (range(20), [3, 7]):
        first, second = changes(gpu, 0, labels), changes(gpu, 1, range(20))
        expected = changes(cpu, 0, labels) + changes(cpu, 1, range(20))
        assert is_cupy((first + second).sums)
        sent = pickle.loads(pickle.dumps(first))
        assert isinstance(sent.sums, np.ndarray)
        assert_same_bits([first + second, sent + second, second + sent], [expected] * 3)


@every_rows
def test_means(gpu, cpu, rows):
    (n, d), k, rng = rows.shape, 7, np.random.default_rng(0)
    block, dtype = block_on(cpu, rows, random_weights(n)), working_dtype(rows.dtype)
    grid, weight_grid = grid_for(cpu, n, rows, block.weights), grid_for(cpu, n, block.weights)
    labels = [None, *rng.integers(0, k, (2, n), np.int32)]

    def results(kernels):
        means, found = kernels.means(k, d, grid, block.magnitude), []
        weights = np.zeros((k, weight_grid.n_limbs, 1), np.int64)
        for old, new in pairwise(labels):
            changes = cpu.changes(block, old, new, k, grid, weight_grid)
            weights[changes.clusters] += changes.weights
            means.add(changes.clusters, changes.sums, pairs(weights[changes.clusters], weight_grid))
            found.append(means.rounded(dtype))
        gaps = [(None, found[0]), (None, found[0][:1]), found]
        return [*found, means.sums, means.values, *(means.distances(*pair) for pair in gaps)]

    assert_same_bits(results(gpu), results(cpu))


def test_rows_past_two_billion_values_are_reached(gpu, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.launch.SLAB_VALUES", 2**40)
    n, d = 2**16 + 1, 2**15
    rows = gpu.xp.zeros((n, d), np.uint8)  # on the host, pages never touched cost nothing
    old, new = (gpu.xp.zeros(n, np.int32) for _ in range(2))
    rows[-1], new[-1] = 7, 1
    changes = gpu.changes(Block(rows, 7.0), old, new, 2, Grid(0, 39, 1), COUNTING)
    assert_same_bits(changes.sums, np.repeat([-7, 7], d).reshape(2, 1, d))


@every_rows
def test_extent_is_exact(gpu, cpu, rows):
    rows = rows[:, :100]
    sizes = [abs(Fraction(value)) for value in np.unique(rows).tolist() if value]
    lowest_bits = [(size.numerator & -size.numerator) / size.denominator for size in sizes]
    extent = gpu.extent(gpu.adopt(rows))
    assert extent == Extent(max(sizes, default=0), min(lowest_bits, default=math.inf))
    assert extent == cpu.extent(cpu.adopt(rows))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("flaw", [np.nan, np.inf, -np.inf])
def test_extent_is_infinite_for_a_flaw_in_the_last_place(gpu, dtype, flaw):
    rows = np.ones((301, 3), dtype)
    rows[-1, -1] = flaw
    assert gpu.extent(gpu.adopt(rows)).largest == math.inf


def test_extent_at_the_ends_of_float64(gpu):
    largest, smallest = np.finfo("f8").max, 2.0**-1074
    assert gpu.extent(gpu.adopt(np.array([[-largest, smallest]]))) == Extent(largest, smallest)
    assert gpu.extent(gpu.adopt(np.array([[2.0**1023]]))) == Extent(2.0**1023, 2.0**1023)
    assert gpu.extent(gpu.adopt(np.array([[-0.0]]))) == Extent()
    assert gpu.extent(gpu.adopt(np.empty((0, 3)))) == Extent()


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_every_finite_16_bit_float_is_read_exactly(gpu, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    rows = values[np.isfinite(values.astype("f4"))].reshape(1, -1)
    block, centroid = block_on(gpu, rows), rows.astype(np.float32)
    assert gpu.all_distances(block, centroid).get() == 0


def test_total_is_exact(gpu):
    bits = np.random.default_rng(0).integers(0, 0x7FF << 52, 5000)
    values = np.concatenate([bits.view("f8"), [0.0, 2.0**-1074, np.finfo("f8").max], [0.1] * 999])
    assert gpu.total(gpu.adopt(values)) == sum(map(Fraction, values.tolist())) * 2**1074
    assert gpu.total(gpu.adopt(values[:0])) == 0


def test_a_hint_keeps_its_labels_and_changes_no_result(gpu):
    rows, centroids = CASES["float32"]
    block, reversed_centroids = block_on(gpu, rows), centroids[::-1]
    hint = gpu.assign(block, centroids, None)
    labels = hint.labels.get()
    assert_same_bits(
        gpu.assign(block, reversed_centroids, hint).labels, len(centroids) - 1 - labels
    )
    assert_same_bits(hint.labels, labels)
