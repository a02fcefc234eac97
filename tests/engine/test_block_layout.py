from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmeans.engine.arrays import row_spans
from kmeans.engine.placement import budget, layout
from kmeans.engine.placement.revision import revised
from kmeans.engine.schedulers.interface import Memory

MB = 2**20


@given(
    st.lists(st.integers(0, 10**7), min_size=1, max_size=20).filter(any),
    st.sampled_from([1, 12, 3072, 2**20]),
    st.integers(1, 64),
)
def test_blocks_cover_the_rows_within_the_limits(chunks, row_bytes, n_threads):
    sizes = layout.block_sizes(chunks, row_bytes, n_threads, k=10)
    assert sum(sizes) == sum(chunks)
    assert min(sizes) > 0
    assert max(sizes) <= min(layout.MAX_BLOCK_ROWS, layout.MAX_BLOCK_BYTES // row_bytes)


def test_small_chunks_are_merged_large_ones_kept_and_a_lone_one_split():
    assert layout.block_sizes([100] * 64, 12, 2, k=10) == (3200, 3200)
    assert layout.block_sizes([MB, 0, MB, MB // 2], 100, 2, k=10) == (MB, MB, MB // 2)
    assert layout.block_sizes([4000], 12, 4, k=10) == (1000,) * 4


def test_blocks_stay_where_they_are_unless_a_worker_has_too_many():
    workers = {"a": 1, "b": 1, "c": 2}
    assert layout.owners([5] * 4, list("cbca"), workers) == list("cbca")
    assert sorted(layout.owners([5] * 4, ["a"] * 4, workers)) == list("abcc")
    assert layout.owners([5] * 8, [None] * 8, workers) == list("aabbcccc")
    assert layout.owners([5] * 4, list("aabb"), {"a": 1, "b": 0.01}) == list("aaaa")
    assert layout.owners([5], ["b"], {"a": 1, "b": 1, "c": 1}) == ["b"]


def test_rows_on_a_gpu_stay_in_large_blocks_unless_they_would_be_copied():
    assert layout.block_sizes([10 * MB], 512, 1, k=10, on_gpu=True) == (10 * MB,)
    assert len(layout.block_sizes([10 * MB], 512, 1, k=10)) == 20
    assert len(layout.block_sizes([MB // 64] * 640, 512, 1, k=10, on_gpu=True)) == 20


WORKERS = st.sampled_from("abcdefgh")


@given(
    st.lists(st.tuples(st.integers(1, 10**6), WORKERS), min_size=1, max_size=20),
    st.dictionaries(WORKERS, st.integers(1, 8), min_size=1),
    st.sampled_from([1, 256, 5000]),
)
def test_a_revision_covers_the_rows_with_the_workers_that_are_there(blocks, threads, least):
    sizes, owners = revised(*zip(*blocks, strict=True), threads, threads, least)
    assert sum(sizes) == sum(size for size, _ in blocks)
    assert min(sizes) > 0
    assert len(owners) == len(sizes)
    assert set(owners) <= set(threads)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 4), st.integers(10**5, 10**7))
def test_a_revision_evens_the_load_and_moves_only_what_it_must(before, after, n_threads, size):
    owners = [str(worker) for worker in range(before) for _ in range(n_threads)]
    threads, n = dict.fromkeys(map(str, range(after)), n_threads), size * len(owners)
    sizes, new_owners = revised([size] * len(owners), owners, threads, threads, 256)
    loads, kept = Counter(), 0
    for span, owner in zip(row_spans(sizes), new_owners, strict=True):
        loads[owner] += len(span)
        kept += len(span) * (span.start % size == 0 and owner == owners[span.start // size])
    assert max(loads.values()) < 1.15 * n / after
    assert kept >= 0.9 * n * min(before, after) / max(before, after)


def test_an_array_from_the_client_is_cut_to_the_workers_memory_or_refused():
    threads = {"a": 1, "b": 1}
    small, large = ({w: Memory(0, limit * MB, 150 * MB) for w in threads} for limit in (700, 8000))
    assert budget.Budget.of_sent(3 * MB, 512, large, threads).block_bytes > layout.MAX_BLOCK_BYTES
    assert budget.Budget.of_sent(MB // 2, 512, small, threads).block_bytes < 32 * MB
    with pytest.raises(MemoryError, match="pass the path, which is streamed"):
        budget.Budget.of_sent(3 * MB, 512, small, threads)
    assert budget.wave_bytes(small, threads) < 40 * MB < budget.wave_bytes(large, threads)
