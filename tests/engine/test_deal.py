"""Dealing rows to cells, and working on each cell."""

import dask.array as da
import numpy as np
import pytest

from kmeans.engine import deal as dealing
from kmeans.engine.deal import Deal
from kmeans.engine.dealers import Dealer
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement import layout
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.engine.schedulers.interface import THIS_PROCESS, Memory
from kmeans.engine.schedulers.threads import Threads

ROWS = np.random.default_rng(0).integers(-1, 40, (3000, 3)).astype(np.float32)


class ByFirstColumns(Dealer):
    def cells(self, visit):
        return visit.given[:, :2].astype(np.int32)


def whole(cell, dealt, thread):
    return dealt


def check_the_cells(client, wanted=None):
    sources = [da.from_array(ROWS, (700, 3)), 2.0 * np.arange(len(ROWS))[:, None]]
    taken = []
    with PassRunner(sources, scheduler_for(client), "cpu") as runner:
        deal = Deal.counted(runner, ByFirstColumns(), 42)
        deal.each("test", whole, lambda *pair: taken.append(pair), wanted)
    assert sorted(cell for cell, _ in taken) == list(range(40) if wanted is None else wanted)
    for cell, dealt in taken:
        numbers, ranks = np.nonzero(ROWS[:, :2] == cell)
        assert deal.sizes[cell] == len(numbers)
        np.testing.assert_array_equal(dealt.numbers, numbers)
        np.testing.assert_array_equal(dealt.ranks, ranks)
        np.testing.assert_array_equal(dealt.rows, ROWS[numbers])
        np.testing.assert_array_equal(dealt.extras[:, 0], 2 * numbers)


@pytest.mark.parametrize("room", [1, 50_000, 10**9])
def test_each_cell_gets_its_rows_in_order_in_waves_of_any_size(monkeypatch, room):
    monkeypatch.setattr(dealing, "wave_bytes", lambda runner: room)
    check_the_cells(None)
    check_the_cells(None, np.array([3, 17]))


@pytest.mark.parametrize(("spare", "readings"), [(10**6, 1), (60_000, 1 + 20)])
def test_rows_that_leave_no_room_for_a_wave_are_not_held(monkeypatch, spare, readings):
    monkeypatch.setattr(layout, "STREAMED_BLOCK_BYTES", 12_000)
    monkeypatch.setattr(layout, "SMALL_CHUNK_BYTES", 0)
    monkeypatch.setattr(Threads, "memory", lambda self: {THIS_PROCESS: Memory(spare, np.inf)})
    read, gathered = [], {}
    rows = da.from_array(ROWS, (1000, 3)).map_blocks(lambda it: read.append(1) or it, meta=ROWS[:0])
    with PassRunner([rows], Threads(1), "cpu") as runner:
        Deal.counted(runner, ByFirstColumns(), 40).each("test", whole, gathered.__setitem__)
    assert len(gathered) == 40
    assert len(read) == 3 * readings  # two cells of about 150 rows fill a third of 60 kB


@pytest.mark.cluster
def test_cells_are_gathered_across_workers(client, monkeypatch):
    check_the_cells(client)
    monkeypatch.setattr(dealing, "wave_bytes", lambda runner: 100_000)
    check_the_cells(client)
