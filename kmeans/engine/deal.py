"""Deal rows to cells, gather each cell on one worker, and run a function on it there.

Cells are gathered in waves, each of as many as fit in the workers' memory. A wave is one pass.
Its cells are worked on side by side, in batches of one task each.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
from dask.task_spec import List, TaskRef
from toolz import concat, groupby, interleave

from kmeans.engine.arrays import bytes_of_a_row, fresh_name, is_computed
from kmeans.engine.dealers import (
    Dealer,
    DealtRows,
    cell_sizes,
    cut_out,
    remembered_cells,
    sizes_in_chunks,
)
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.shares import PartialResult, Share
from kmeans.engine.passes.visits import Operation, Visit
from kmeans.engine.placement import layout
from kmeans.engine.schedulers.graph import combine
from kmeans.engine.schedulers.interface import THIS_PROCESS, Memory
from kmeans.engine.schedulers.leases import lease_named, outer
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Timing
from kmeans.kernels.devices import on_card

_ENTRY_BYTES = 40  # beside a dealt row: its cell, number, rank and extras
_COPIES = 3  # of a wave's rows: as they are cut out, received and worked on
_LEAST_SPARE = 0.2  # of a worker's limit: what lies between Dask's spilling and its pausing
_BATCHES_A_THREAD = 8
_MOST_CELLS_A_BATCH = 64  # results come a batch at a time


# Takes a cell's index, its rows, and the thread that it has. The arrays must not be changed.
CellWork: TypeAlias = Callable[[int, DealtRows, Threads], Any]


class _CellBatch(NamedTuple):
    places: range  # in the wave
    cells: list[int]
    cost: float


class Deal:
    """The rows of a `runner` in cells of known `sizes`.

    A dealt row takes `row_bytes`; by default, as much as a canonical one. Make the deal before the
    runner's first pass, or give it the `room` that `wave_bytes` found then.
    """

    def __init__(
        self,
        runner: PassRunner,
        dealer: Dealer,
        sizes: np.ndarray,
        row_bytes: int | None = None,
        room: float | None = None,
    ) -> None:
        self.sizes = sizes
        self._runner = runner
        self.dealer = dealer
        self._name = fresh_name("deal")
        entry_bytes = (row_bytes or runner.row_bytes) + _ENTRY_BYTES
        self._room = room or wave_bytes(runner)
        self._wave_rows = max(1, int(self._room // entry_bytes))

    @classmethod
    def counted(
        cls, runner: PassRunner, dealer: Dealer, n_cells: int, room: float | None = None
    ) -> Deal:
        """A deal whose sizes take a pass. The workers remember where the rows go."""
        deal = cls(runner, dealer, np.zeros(n_cells, np.int64), room=room)
        deal.sizes = runner.run("deal", partial(cell_sizes, deal.cells_of(), n_cells))
        return deal

    @property
    def most_rows(self) -> int:
        """The rows of the largest cell that is sure to fit, with one on every thread."""
        return self._wave_rows // sum(self._runner.scheduler.threads().values())

    def sizes_by_chunk(self, cells: np.ndarray, chunks: Sequence[int]) -> np.ndarray:
        """For each of a few `cells`, its rows in each of the `chunks` of the given rows."""
        if (self.sizes[cells] == sum(chunks)).all():
            return np.tile(chunks, (len(cells), 1))
        count = partial(sizes_in_chunks, self.cells_of(), cells, np.cumsum(chunks))
        return np.asarray(self._runner.run("deal", count))

    def each(
        self,
        step: str,
        work: CellWork,
        take: Callable[[int, Any], None],
        cells: np.ndarray | None = None,
        costs: np.ndarray | None = None,
        holds_gil: bool = False,
    ) -> None:
        """Do the `work` on each of these `cells`, or on all, and `take` its index and result.

        Empty cells are passed over. Work may be done twice, but each result is taken once, in any
        order. `costs`, one for each of all the cells, share the work out; by default, `sizes` do.
        Work that mostly `holds_gil` gets one of this process's threads, as more would only contend.
        """
        is_due = self.sizes > 0
        if cells is not None:
            is_due &= np.isin(np.arange(len(is_due)), cells)
        costs, done = self.sizes if costs is None else costs, list[int]()

        def attempt() -> None:
            for wave in self._waves(np.flatnonzero(is_due)):
                results = self._wave(step, work, wave, costs, holds_gil)
                with closing(results):
                    for cell, result in concat(results):
                        take(cell, result)
                        is_due[cell] = False
                        done.append(cell)

        self._runner.despite_losses(attempt, done)

    def _waves(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        if self.sizes[cells].sum() > self._wave_rows:
            # Neighbouring cells may lie on one worker, which would have to cut out the whole wave.
            cells = np.random.default_rng(0).permutation(cells)
        return (cells[run.start : run.stop] for run in _runs(self.sizes[cells], self._wave_rows))

    def _wave(
        self, step: str, work: CellWork, wave: np.ndarray, costs: np.ndarray, holds_gil: bool
    ) -> Generator[Any]:
        """Yield each batch's cells and results."""
        runner, scheduler = self._runner, self._runner.scheduler
        threads, costs = scheduler.threads(), costs[wave]
        most_cost = costs.sum() / (_BATCHES_A_THREAD * sum(threads.values()))
        batches = [
            _CellBatch(run, wave[run.start : run.stop].tolist(), costs[run.start : run.stop].sum())
            for run in _runs(costs, most_cost, _MOST_CELLS_A_BATCH)
        ]
        places = np.full(len(self.sizes) + 1, -1, _index_type(wave))  # the last is for cell -1
        places[wave] = np.arange(len(wave))
        cut = partial(cut_out, self.dealer, self.cells_of(), places)

        if scheduler.client:
            yield from self._on_workers(step, work, cut, batches)
            return
        parts = runner.run("deal", cut)
        run = partial(_run, runner.options.lease, runner.options.card, work, [parts])
        n_threads = 1 if holds_gil else threads[THIS_PROCESS]
        pool = lease_named(runner.options.lease).pool(f"{step}-{n_threads}", n_threads)
        yield from pool.map(run, _costliest_first(batches))

    def _on_workers(
        self, step: str, work: CellWork, cut: Operation, batches: list[_CellBatch]
    ) -> Generator[Any]:
        runner, scheduler = self._runner, self._runner.scheduler
        graphs, started = runner.graphs(), runner.clock()
        graph, name = graphs.map_blocks("deal", Share.visit, cut), fresh_name("exchange")
        by_holder = groupby(graph.pins.get, graph.keys)
        cuts = {holder: TaskRef(graph.summed(keys, name)) for holder, keys in by_holder.items()}
        works = [graph.add(name, holder, attrgetter("work"), it) for holder, it in cuts.items()]

        costs, nowhere = [batch.cost for batch in batches], [None] * len(batches)
        owners = layout.owners(costs, nowhere, scheduler.threads())  # type: ignore[arg-type]
        by_owner = groupby(0, zip(owners, batches, strict=True))
        shared, step_name, keys = scheduler.argument(work, list(by_owner)), fresh_name(step), []
        for owner, pairs in by_owner.items():
            own = [batch for _, batch in pairs]
            places = range(own[0].places.start, own[-1].places.stop)
            sent = (graph.add(name, holder, _sent, it, places) for holder, it in cuts.items())
            run = partial(graph.add, step_name, owner, _run, graphs.lease, None, shared)
            parts = List(*map(TaskRef, sent))
            keys.append([run(parts, batch) for batch in _costliest_first(own)])

        graph = graph._replace(keys=[*works, *interleave(keys)])
        with closing(scheduler.results(graph)) as results:
            total = combine(*itertools.islice(results, len(works)))
            runner.record(Timing("deal", runner.clock() - started, total))
            yield from results

    def cells_of(self) -> Callable[[Visit], np.ndarray]:
        """The dealer's `cells`, for any pass of the runner. The workers remember them."""
        lease = outer(self._runner.despite_losses(self._runner.graphs).lease)
        # Finding the cells again in every wave would cost far more than a wave's memory does.
        least_bytes = self._room / max(len(self._runner.sources[0]), 1)
        return partial(remembered_cells, lease, self._name, self.dealer, least_bytes)


def wave_bytes(runner: PassRunner) -> float:
    """The room for a wave. Lazy rows that would leave too little are not held, but read by each."""
    source, scheduler = runner.sources[0], runner.scheduler
    size, threads = len(source) * bytes_of_a_row(source), scheduler.threads()
    ample = layout.MAX_BLOCK_BYTES * sum(threads.values())  # if a further pass reads nothing
    if scheduler.client is None and size <= layout.STREAMED_BLOCK_BYTES:
        return ample
    memory = scheduler.memory()
    each = min(
        _spare(memory[worker]) / threads[worker] for worker in threads.keys() & memory.keys()
    )
    spare = max(each, layout.SMALL_CHUNK_BYTES) * sum(threads.values())
    is_lazy = not is_computed(source)
    if is_lazy and runner.needs.persist == "auto" and size > spare / 2:
        runner.require(persist=False)
    if is_lazy and runner.needs.persist is False:
        return spare / _COPIES
    is_sent = scheduler.client is not None and not isinstance(source, da.Array)
    return min(max(spare - size * (is_lazy or is_sent), spare / 4) / _COPIES, ample)


def _spare(memory: Memory) -> float:
    """A worker's own figure counts mapped files as used, and so may leave nothing for a wave."""
    if math.isinf(memory.limit):
        return memory.spare
    return max(memory.spare, _LEAST_SPARE * memory.limit)


def _runs(sizes: np.ndarray, most: float, most_items: float = math.inf) -> Iterator[range]:
    """Consecutive places whose `sizes` add up to at `most` so much, or else a lone one."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = int(ends.searchsorted(ends[start] - sizes[start] + most, "right"))
        stop = int(min(max(stop, start + 1), start + most_items))
        yield range(start, stop)
        start = stop


def _index_type(wave: np.ndarray) -> type[np.signedinteger[Any]]:
    return np.int16 if len(wave) < 2**15 else np.int32  # NumPy sorts short integers by radix


def _costliest_first(batches: list[_CellBatch]) -> list[_CellBatch]:
    return sorted(batches, key=attrgetter("cost"), reverse=True)


def _sent(cut: PartialResult, places: range) -> list[DealtRows]:
    return _within(cut.value, places)


def _within(parts: Any, places: range) -> list[DealtRows]:
    return [cut for part in parts if len((cut := part.within(places)).cells)]


def _run(
    lease_name: str,
    card: int | None,
    work: CellWork,
    parts: list[list[DealtRows]],
    batch: _CellBatch,
) -> list[tuple[int, Any]]:
    lease = lease_named(lease_name)
    rows = DealtRows.joined(_within(concat(parts), batch.places))
    thread, results = Threads(1, lease.raise_if_ended), []
    with on_card(card):
        for place, cell in zip(batch.places, batch.cells, strict=True):
            lease.raise_if_ended()
            results.append((cell, work(cell, rows.within(range(place, place + 1)), thread)))
    return results
