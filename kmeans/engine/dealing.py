"""Deal rows out by cell, so that each worker gets whole cells' samples, and work on those there."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from dask.task_spec import TaskRef

from kmeans.engine.arrays import fresh_name
from kmeans.engine.leases import lease_named
from kmeans.engine.placement import Placement
from kmeans.engine.reduction import combine
from kmeans.engine.schedulers import Threads
from kmeans.engine.shares import Operation, Report, Share, this_worker
from kmeans.engine.timing import Load, Timing, Work
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.partials import Hands, Sample

MOST_DEALT = 2**25  # values that a worker gets at a time, unless one cell has more
# Progress and checkpoints come between deals, so many cells take several even if there is room.
_STEPS, _LEAST_CELLS, _CELLS_A_THREAD = 8, 32, 4

CellWork = Callable[[int, Sample, Threads], Any]


def in_deals(
    placement: Placement,
    sizes: Mapping[int, float],
    deal: Callable[[Collection[int]], Operation],
    work: CellWork,
) -> Iterator[dict[int, Any]]:
    """`work`'s result for each cell that has rows, a few cells at a time and in their order.

    `sizes` are the values expected in each cell's sample, and `deal` gives a pass to draw some.
    """
    left = dict(sizes)
    while left:
        n_threads = sum(placement.scheduler.threads().values())
        most = max(len(sizes) // _STEPS, _LEAST_CELLS, _CELLS_A_THREAD * n_threads)
        some = dict(itertools.islice(left.items(), most))
        results = placement.despite_losses(partial(_next_deal, placement, some, deal, work))
        left = {cell: size for cell, size in left.items() if cell not in results}
        yield results


def _next_deal(
    placement: Placement,
    sizes: Mapping[int, float],
    deal: Callable[[Collection[int]], Operation],
    work: CellWork,
) -> dict[int, Any]:
    graphs, started = placement.graphs(), placement.clock()
    threads = placement.scheduler.threads()
    hands = _hands(sizes, {worker: threads.get(worker, 1) for worker in graphs.team})
    cells = [cell for hand in hands.values() for cell in hand]
    graph = graphs.mapped("seed", Share.visit, deal(cells)).within_workers(fresh_name("reduce"))

    dealing, working, keys = fresh_name("deal"), fresh_name("cells"), []
    for worker, hand in hands.items():
        # They are picked out where they lie, so that only this worker's rows travel to it.
        parts = [
            graph.add(dealing, graph.pins[key], partial(_picked, hand), TaskRef(key))
            for key in graph.keys
        ]
        call = partial(_work, graphs.lease, placement.device, threads.get(worker, 1), work)
        keys.append(graph.add(working, worker, call, *map(TaskRef, parts)))
    reports = placement.scheduler.get(*graph._replace(keys=keys))
    total = combine(*(report.work for report in reports))
    placement.on_timing(Timing("refine", placement.clock() - started, total))
    return dict.fromkeys(sorted(cells)) | dict(pair for each in reports for pair in each.value)


def _hands(sizes: Mapping[int, float], threads: Mapping[str, int]) -> dict[str, list[int]]:
    """The first cells, as many as there is room for. Each goes to the least busy worker."""
    hands: dict[str, list[int]] = {}
    loads = dict.fromkeys(threads, 0.0)
    for cell, size in sizes.items():
        with_room = [w for w in threads if w not in hands or loads[w] + size <= MOST_DEALT]
        if not with_room:
            break
        worker = min(with_room, key=lambda worker: loads[worker] / threads[worker])
        hands.setdefault(worker, []).append(cell)
        loads[worker] += size
    return hands


def _picked(cells: Sequence[int], report: Report) -> Hands:
    parts = report.value.parts
    return Hands({cell: parts[cell] for cell in cells if cell in parts})


def _work(lease_name: str, device: Device, n_threads: int, work: CellWork, *dealt: Hands) -> Report:
    started, lease, worker = time.perf_counter(), lease_named(lease_name), this_worker()
    hands: Hands = combine(*dealt)

    def on_cell(cell: int) -> tuple[int, Any]:
        return cell, work(cell, hands.sample(cell), Threads(1, lease.raise_if_ended))

    largest_first = sorted(hands.parts, key=hands.size, reverse=True)
    results = list(lease.pool(worker, n_threads).map(on_cell, largest_first))
    load = Load(kernels_for(device).name, 0, 0, time.perf_counter() - started)
    return Report(results, Work({worker: load}))
