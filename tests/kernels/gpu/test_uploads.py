"""A lazy block goes to the card while the next one is read."""

import gc
import threading
import weakref
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.engine.passes.uploads import UPLOADS
from kmeans.engine.schedulers import leases
from tests import clusters, reference

POINTS = reference.blobs(900, 5, 3)
_uploaded = [threading.Event() for _ in range(3)]
_order = []

fit = partial(kmeans.fit, k=3, init=POINTS[:3], max_iter=2)


def _read(block, block_id):
    """It takes until the block before is on the card. Nothing else can run on one thread."""
    if _order:
        assert _uploaded[_order[-1]].wait(30)
    _order.append(block_id[0])
    return block.copy()


@pytest.fixture
def uploads(stand_in, monkeypatch):
    """Weak references to the blocks that have been uploaded, of which there are three."""
    from kmeans.kernels.gpu import backend

    found, upload = [], backend.upload

    def noting(array, dtype):
        result = upload(array, dtype)
        for index in range(3):
            if np.array_equal(array, POINTS[300 * index : 300 * (index + 1)]):
                found.append(weakref.ref(result))
                _uploaded[index].set()
        return result

    for each in (*_uploaded, _order):
        each.clear()
    monkeypatch.setattr(backend, "upload", noting)
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 300)
    return found


def lazy(read=_read):
    return da.from_array(POINTS, (300, -1)).map_blocks(read, meta=POINTS[:0])


def test_with_no_cluster(uploads):
    with dask.config.set(num_workers=1):
        model = fit(lazy())
    assert reference.bits(model) == reference.bits(fit(POINTS, device="cpu"))
    gc.collect()
    assert [each() for each in uploads] == [None] * 3


@pytest.mark.cluster
def test_on_a_worker_with_one_thread(uploads):
    with clusters.in_this_process(1, 1) as client:
        model = fit(lazy(), client=client, metric="cosine")
    assert reference.bits(model) == reference.bits(fit(POINTS, device="cpu", metric="cosine"))
    assert len(uploads) == 3


def test_a_read_that_fails_leaves_nothing_on_the_card(uploads):
    def failing(block, block_id):
        block = _read(block, block_id)
        if len(_order) == 3:
            raise OSError("no such shard")
        return block

    with dask.config.set(num_workers=1), pytest.raises(OSError, match="no such shard") as caught:
        fit(lazy(failing))
    gc.collect()
    assert caught.traceback  # which has the blocks that were read
    assert [each() for each in uploads] == [None] * 2


def test_a_full_card_takes_blocks_only_when_it_visits_them(stand_in, uploads, monkeypatch):
    monkeypatch.setattr(stand_in.cuda.runtime, "memGetInfo", lambda: (2**29 - 1, 2**31))
    model = fit(lazy(np.copy))
    passes = sum(phase.calls for phase in model.profile.phases.values() if phase.block_seconds)
    assert len(uploads) == 3 * (passes - model.profile.phases["wait"].calls)
    assert reference.bits(model) == reference.bits(fit(POINTS, device="cpu"))


@pytest.mark.cluster
def test_a_block_that_is_read_again_after_a_loss_leaves_no_spare_upload(stand_in):
    def n_spare():
        return sum(len(lease[UPLOADS]) for lease in list(leases._leases.values()))

    def lose_a_worker(epoch):
        if epoch.index == 1:
            client.sync(next(iter(client.cluster.workers.values())).close)
            clusters.eventually(n_spare)  # Dask reads its block again, which is then cut in two
        else:
            clusters.eventually(lambda: not n_spare())

    rows = da.from_array(np.tile(POINTS, (4, 1)), (1200, -1)) * 1
    with clusters.in_this_process(3, 1) as client:
        model = fit(rows, init=POINTS[:3] / 9, tol=0, client=client, callback=lose_a_worker)
    assert model.n_iter == 2
