"""A card whose memory runs out, by its size, by CuPy's limit, or because RMM's pool has it."""

import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import numpy as np
import pytest

import kmeans
from tests import clusters, reference

ROWS = reference.blobs(4000, 15, 4, dtype=np.float64)
SIZE = ROWS.nbytes
STREAMED = "each pass uploads them"

fit = partial(kmeans.fit, k=2, init=ROWS[:2], max_iter=2, tol=0)


@pytest.fixture
def is_streamed(stand_in, monkeypatch, caplog):
    """A function that fits the rows in 20 blocks, and tells whether any found no room."""
    fit(ROWS[:9], device="gpu")  # the self-tests need a larger card
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 200)
    monkeypatch.setattr("kmeans.kernels.gpu.sums.MAX_COPIES", 1)

    def run():
        with caplog.at_level(logging.INFO, "kmeans"), dask.config.set(num_workers=1):
            model = fit(ROWS, device="gpu")
        assert reference.bits(model) == reference.bits(fit(ROWS, device="cpu"))
        return STREAMED in caplog.text

    return run


@pytest.fixture
def rmm_pool(stand_in, monkeypatch):
    """A function that gives the process an RMM pool, as dask-cuda does."""
    import rmm

    def make(size, maximum=None, upstream=rmm.mr.CudaMemoryResource):
        pool = rmm.mr.PoolMemoryResource(upstream(), size, maximum)
        monkeypatch.setattr(rmm.mr, "_current", rmm.mr.TrackingResourceAdaptor(pool))
        return pool

    monkeypatch.setattr(rmm, "_logged_errors", [])
    yield make
    assert rmm._logged_errors == []
    assert rmm.get_logging_level() == rmm.level_enum.info


@pytest.mark.parametrize(
    ("card", "limit", "expected"), [(9, 0, False), (0.9, 0, True), (9, 0.1, True), (9, 0.2, False)]
)
def test_blocks_stay_only_within_the_card_and_cupys_limit(
    is_streamed, small_card, card, limit, expected
):
    small_card(card * SIZE).set_limit(fraction=limit)
    assert is_streamed() == expected


def test_the_stand_in_enforces_both(stand_in, small_card):
    pool = small_card(100)
    with pytest.raises(MemoryError):
        stand_in.zeros(50, "u1") + stand_in.zeros(50, "u1")
    gc.collect()
    pool.set_limit(60)
    assert stand_in.zeros(60, "u1")[1:].size == 59
    with pytest.raises(MemoryError):
        stand_in.zeros(61, "u1")


@pytest.mark.parametrize(
    ("card", "size", "maximum", "expected"),
    [
        pytest.param(4, 3.5, None, False, id="has most of the card"),
        pytest.param(2, 1, None, False, id="doubles to the whole card"),
        pytest.param(1, 0.5, None, True, id="doubles, and is too small"),
        pytest.param(4, 0.1, 0.2, False, id="leaves the rest to CuPy"),
    ],
)
def test_a_fit_uses_the_pool_of_rmm(
    is_streamed, small_card, rmm_pool, card, size, maximum, expected
):
    small_card(card * SIZE)
    pool = rmm_pool(size * SIZE, maximum and maximum * SIZE)
    assert is_streamed() == expected
    assert pool._account.most_used > 0.9 * min(size, 1) * SIZE


def test_a_managed_pool_is_not_taken_for_room(is_streamed, small_card, rmm_pool):
    from rmm import mr

    small_card(SIZE)
    rmm_pool(9 * SIZE, upstream=mr.ManagedMemoryResource)
    assert is_streamed()


def test_all_threads_can_allocate_when_the_pool_has_the_whole_card(stand_in, small_card, rmm_pool):
    small_card(2**28)
    rmm_pool(2**28)
    models = (kmeans.fit(ROWS[:99], 3, effort=0, device=device) for device in ("gpu", "cpu"))
    assert reference.bits(next(models)) == reference.bits(next(models))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(stand_in.ones, 9).result().sum() == 9


def test_the_users_own_allocator_stays(stand_in, small_card, rmm_pool):
    small_card(2**28)
    rmm_pool(2**20)
    stand_in.cuda.set_allocator(own := stand_in.cuda.memory.MemoryPool().malloc)
    fit(ROWS[:9], device="gpu")
    assert stand_in.cuda.get_allocator() == own


@pytest.mark.cluster
@pytest.mark.parametrize("free", [0.5, 0.1], ids=["ample", "short"])
def test_a_worker_gives_freed_memory_back(stand_in, monkeypatch, free):
    from kmeans.kernels.gpu import backend

    monkeypatch.setattr(stand_in.cuda.runtime, "memGetInfo", lambda: (free * 2**31, 2**31))
    uploads, held_at_each_call, upload = [], [], backend.upload

    def noting(*arguments):
        uploads.append(weakref.ref(array := upload(*arguments)))
        return array

    def give_back(pool):
        held_at_each_call.append(sum(ref() is not None for ref in uploads))

    monkeypatch.setattr(backend, "upload", noting)
    monkeypatch.setattr(stand_in.cuda.memory.MemoryPool, "free_all_blocks", give_back)
    gc.collect()
    with clusters.in_this_process(1, 1) as client:
        fit(ROWS[:300], client=client, device="gpu")
        clusters.eventually(lambda: held_at_each_call[-1:] == [0])
    assert uploads
    assert len(held_at_each_call) > 3 if free < 0.125 else len(held_at_each_call) == 1
