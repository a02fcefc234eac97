from hypothesis import given
from hypothesis import strategies as st

from kmeans.engine import layout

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
