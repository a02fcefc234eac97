"""The last pass of `fit` and the only one of `predict`: label the points, and write the labels.

It is one Dask graph, in which a task labels, tallies and writes a block. Workers that cannot see
the folder return the writing instead, for the command to do.
"""

from __future__ import annotations

import argparse
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, call, getitem
from pathlib import Path
from typing import Any

import dask.core
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, Future
from toolz import merge, partition_all

from kmeans.command import flags
from kmeans.command.writing.destination import Work, destination_in
from kmeans.command.writing.tables import LabelWriter
from kmeans.engine.arrays import first_rows, fresh_name
from kmeans.engine.interface import Scheduler
from kmeans.engine.recovery import gathered
from kmeans.engine.schedulers import scheduler_for
from kmeans.kernels.devices import Device, kernels_for
from kmeans.model import Model
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.progress import progress_display
from kmeans.reading import Points
from kmeans.report.row_sample import RowSample, RowSampler

logger = logging.getLogger("kmeans")

Graph = dict[Any, Any]

_FAN_IN = 8
# Parts that wait for the command take the workers' memory, so only this many are made at a time.
_PARTS_A_THREAD = 4


@dataclass(frozen=True)
class Tally:
    """What the command learns of consecutive labelled blocks."""

    counts: np.ndarray
    inertias: tuple[float, ...]  # each block's, unweighted, so that the tree's shape moves no bit
    devices: frozenset[str]
    sample: RowSample | None

    def __add__(self, later: Tally) -> Tally:
        counts, inertias = self.counts + later.counts, self.inertias + later.inertias
        sample = self.sample + later.sample if self.sample and later.sample else None
        return Tally(counts, inertias, self.devices | later.devices, sample)

    @property
    def inertia(self) -> float:
        return reduce(add, self.inertias)


def label(
    options: argparse.Namespace,
    client: Client,
    model: Model,
    points: Points,
    kind: type[LabelWriter],
    stage: Path,
    sampler: RowSampler | None = None,
) -> Tally:
    """Write the labels into `stage`, and tally them, with the sample that `sampler` takes."""
    assigned = model.assign(points, client=client, **flags.given(options, ["device", "nearest"]))
    tally = partial(_tally, len(model.counts), model.metric, options.device or "auto", sampler)
    n_blocks, n_rounds, scheduler = points.chunked.npartitions, 1, scheduler_for(client)
    n_threads = sum(scheduler.threads().values())
    with destination_in(stage, scheduler) as destination:
        writer = kind(destination, n_blocks)
        if writer.name and destination.is_shared:
            logger.info("The workers write the labels to the output folder.")
        elif writer.name:
            logger.info("Not every worker can write to the output folder, so this process does.")
            n_rounds = math.ceil(n_blocks / (_PARTS_A_THREAD * n_threads))

        graph = dict(points.chunked.dask)
        blocks = _add(graph, "label", _block_tasks(graph, points, assigned, writer, tally))
        parts = _add(graph, "part", (Task(None, getitem, each, 0) for each in blocks))
        tallies = _add(graph, "tally", (Task(None, getitem, each, 1) for each in blocks))
        writes = _add(graph, "write", writer.writes(parts, assigned, graph))
        progress = progress_display(options.progress is not False)
        try:
            rounds = _in_rounds(scheduler, graph, writes, tallies, n_rounds, progress)
            total: Tally = reduce(add, rounds)
        finally:
            progress.closed(None)
        writer.assemble(assigned, model, points)
        joins = (Task(None, destination.do_or_return, join) for join in writer.joins())
        _compute(scheduler, graph, _add(graph, "join", joins), _finish)
    return total


def _block_tasks(
    graph: Graph, points: Points, assigned: Any, writer: LabelWriter, tally: Callable[..., Tally]
) -> Iterator[Task]:
    """For each block, one task that gives its part and its tally.

    Its steps are fused, so that rows which are read for it are never stored, spilled or moved.
    """
    (shared,) = _add(graph, "sampler", [DataNode(None, tally)])
    tables = _tables(points, assigned, graph)
    for index, (rows, table) in enumerate(zip(_chunks(points.chunked), tables, strict=True)):
        results = Task(None, writer.part, index, table), Task(None, call, shared, rows, table)
        steps = cull(graph, [shared.key, rows.key, table.key])[0]
        inputs = [key for key, step in steps.items() if isinstance(step, DataNode | Future)]
        own = {key: step for key, step in steps.items() if key not in inputs}
        yield Task(None, partial(_fused, own, List(*results), inputs), *map(TaskRef, inputs))


def _fused(steps: Graph, last: List, keys: list[Any], *values: Any) -> Any:
    inputs = {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}
    return dask.core.get({**steps, **inputs, "last": last}, "last")


def _in_rounds(
    scheduler: Scheduler,
    graph: Graph,
    writes: Sequence[TaskRef],
    tallies: Sequence[TaskRef],
    n_rounds: int,
    progress: Listener,
) -> Iterator[Tally]:
    """Compute a share of the `writes` at a time, and yield the sum of that share of `tallies`."""
    done = itertools.count(1)

    def finish(result: Work | Tally | None) -> Tally | None:
        if isinstance(result, Tally):
            return result
        _finish(result)
        progress.stage("Labelling the rows", next(done), len(writes))
        return None

    progress.stage("Labelling the rows", 0, len(writes))
    for turn in range(n_rounds):
        own_writes, level = (
            refs[len(refs) * turn // n_rounds : len(refs) * (turn + 1) // n_rounds]
            for refs in (writes, tallies)
        )
        while len(level) > 1:
            groups = partition_all(_FAN_IN, level)
            level = _add(graph, "sum", (Task(None, _total, *group) for group in groups))
        yield _compute(scheduler, graph, [*own_writes, *level], finish)[-1]


def _add(graph: Graph, step: str, tasks: Iterable[Any]) -> list[TaskRef]:
    name = fresh_name(step)
    graph.update(layer := {(name, index): task for index, task in enumerate(tasks)})
    return list(map(TaskRef, layer))


def _compute(
    scheduler: Scheduler, graph: Graph, wanted: Sequence[TaskRef], take: Callable[[Any], Any]
) -> list[Any]:
    keys = [reference.key for reference in wanted]
    with dask.annotate(priority=_priority):
        needed = HighLevelGraph.from_collections(fresh_name("label"), cull(graph, keys)[0])
    return gathered(scheduler, needed, keys, take)


def _priority(key: Any) -> int:
    """Blocks go in row order, so that the bar moves, and a bad row near the top is met early."""
    return -int(key[1]) if key[0].startswith("kmeans-label") else 0


def _finish(work: Work | None) -> None:
    """Do the writing that a task could not."""
    if work:
        work()


def _tables(points: Points, assigned: Any, graph: Graph) -> list[TaskRef]:
    """Each block's part of `assigned`, as a table. What they rest on is added to `graph`."""
    if not hasattr(assigned, "data_vars"):
        partitions = assigned.to_delayed(optimize_graph=False)  # fusing would read the rows twice
        graph.update(partitions[0].dask)
        return [TaskRef(partition.key) for partition in partitions]
    arrays = [array.data for array in assigned.data_vars.values()]
    graph.update(merge(array.dask for array in arrays))
    strips = zip(first_rows(points.chunked.chunks[0]), *map(_chunks, arrays), strict=True)
    build = partial(_pixel_table, list(assigned.data_vars))
    return _add(graph, "table", (Task(None, build, *strip) for strip in strips))


def _chunks(array: Any) -> Iterator[TaskRef]:
    return map(TaskRef, dask.core.flatten(array.__dask_keys__()))


def _pixel_table(names: list[str], first_row: int, *strips: np.ndarray) -> pd.DataFrame:
    rows = np.arange(first_row, first_row + strips[0].size)
    columns = {"row": rows, **dict(zip(names, map(np.ravel, strips), strict=True))}
    return pd.DataFrame(columns, copy=False)


def _tally(
    k: int, metric: str, device: Device, sampler: RowSampler | None, rows: Any, table: pd.DataFrame
) -> Tally:
    labels, distances = table["cluster"].to_numpy(), table["distance"].to_numpy(float)
    return Tally(
        np.bincount(labels + 1, minlength=k + 1)[1:],
        (float(np.nansum(distances if metric == "cosine" else distances**2)),),
        frozenset([kernels_for(device).name]),
        sampler(rows, table) if sampler else None,
    )


def _total(*tallies: Tally) -> Tally:
    return reduce(add, tallies)
