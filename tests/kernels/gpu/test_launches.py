"""How work is cut into launches, and who else is running, changes no result."""

import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from kmeans.kernels.exact.integer_sums import COUNTING
from tests.kernels.gpu.cases import CASES, assert_same_bits, block_on, grid_for, random_rows

ROWS, CENTROIDS = CASES["float32 near ties"]
METHODS = ["assign", "distances", "all_distances", "changes"]


def run(kernels, cpu, method, **fields):
    block, n, k = block_on(kernels, ROWS, **fields), len(ROWS), len(CENTROIDS)
    labels = kernels.xp.asarray(np.arange(n, dtype=np.int32) % k)
    match method:
        case "assign":
            return kernels.assign(block, CENTROIDS, None).labels
        case "distances":
            return kernels.distances(block, CENTROIDS, labels)
        case "all_distances":
            return kernels.all_distances(block, CENTROIDS)
        case "changes":
            return kernels.changes(block, labels // 2, labels, k, grid_for(cpu, n, ROWS), COUNTING)


@pytest.fixture
def small_slabs(gpu, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.search.SCRATCH_BYTES", 1)
    monkeypatch.setattr("kmeans.kernels.gpu.search.SCRATCH_SHARE", 0)
    monkeypatch.setattr("kmeans.kernels.gpu.launch.SLAB_VALUES", 700)


@pytest.mark.parametrize("method", METHODS)
def test_many_slabs(gpu, cpu, small_slabs, method):
    check = mock.Mock()
    assert_same_bits(run(gpu, cpu, method, raise_if_cancelled=check), run(cpu, cpu, method))
    assert check.call_count > 1


@pytest.mark.parametrize("method", METHODS)
def test_a_cancel_stops_the_work_between_slabs(gpu, cpu, small_slabs, method):
    check = mock.Mock(side_effect=[None, CancelledError])
    with pytest.raises(CancelledError):
        run(gpu, cpu, method, raise_if_cancelled=check)


def test_a_grid_with_fewer_threads_than_items(gpu, cpu, monkeypatch):
    monkeypatch.setattr("kmeans.kernels.gpu.launch.MAX_BLOCKS", 3)
    for method in METHODS:
        assert_same_bits(run(gpu, cpu, method), run(cpu, cpu, method))
    values = np.arange(2000.0)
    assert gpu.total(gpu.adopt(values)) == cpu.total(values)
    assert gpu.extent(gpu.adopt(values[:, np.newaxis])).largest == 1999


def test_threads_share_the_kernels(gpu, cpu):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda method: run(gpu, cpu, method), METHODS * 4))
    assert_same_bits(results, [run(cpu, cpu, method) for method in METHODS] * 4)


@pytest.mark.parametrize(("d", "k"), [(2, 500), (70, 2), (70, 50)])
def test_scratch_does_not_grow_with_the_rows(gpu, small_slabs, d, k):
    def largest_allocation(n):
        block, centroids = (
            block_on(gpu, random_rows("f4", n, d), hint_bytes=0),
            random_rows("f4", k, d),
        )
        with mock.patch.object(gpu.xp, "empty", wraps=gpu.xp.empty) as empty:
            gpu.assign(block, centroids, None)
        return max(np.empty(*call.args).nbytes for call in empty.call_args_list)

    largest_allocation(1)  # the first call also runs the self-test
    assert largest_allocation(256) == largest_allocation(768)


def test_blocks_share_the_centroids_until_their_hints_are_gone(gpu):
    centroids = CENTROIDS / 3  # which no other test's hint holds
    first, second = (gpu.assign(block_on(gpu, ROWS), centroids, None) for _ in range(2))
    assert first.targets is second.targets
    centroids[:] = CENTROIDS[::-1]
    assert gpu.assign(block_on(gpu, ROWS), centroids, None).targets is not first.targets
    targets = weakref.ref(first.targets)
    del first, second
    assert targets() is None
