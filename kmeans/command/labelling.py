"""The last pass of `fit` and the only one of `predict`: label the points, and write the labels.

Each chunk of the input is one block of this pass, so that the files do not depend on the workers.
Workers that cannot see the folder return the writing, for the command to do.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count
from operator import add, methodcaller
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from kmeans.command.writing.destination import Work, destination_in
from kmeans.command.writing.tables import LabelWriter
from kmeans.engine.arrays import row_spans
from kmeans.engine.counting import with_known_size
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.kernels.devices import Device
from kmeans.model import Model
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.listeners import listening
from kmeans.preprocessing import checks
from kmeans.reading import Points, chunks
from kmeans.reading.points import result_table
from kmeans.report.row_sample import RowSample, RowSampler
from kmeans.storage.locations import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("kmeans")

# Parts that wait for the command take the workers' memory, so only this many are made at a time.
_PARTS_A_THREAD = 4


@dataclass(frozen=True)
class Tally:
    """What the command learns of consecutive labelled blocks."""

    counts: np.ndarray
    inertia: float  # unweighted
    devices: frozenset[str]
    sample: RowSample | None

    def __add__(self, later: Tally) -> Tally:
        return Tally(
            self.counts + later.counts,
            self.inertia + later.inertia,
            self.devices | later.devices,
            self.sample + later.sample if self.sample and later.sample else None,
        )


# A block's table and tally, given its kept columns.
Tabulate: TypeAlias = Callable[[Visit, pd.DataFrame | None], tuple[pd.DataFrame, Tally]]


@dataclass(frozen=True)
class _Labelling:
    """The pass: label a block, write its part, and tally it."""

    tabulate: Tabulate
    # By each block's first row: its number, and the function that reads its kept columns.
    blocks: Mapping[int, tuple[int, Callable[[], pd.DataFrame] | None]]
    writer: LabelWriter

    def __call__(self, visit: Visit) -> tuple[Work | None, Tally]:
        number, read_kept = self.blocks[visit.first_given]
        table, tally = self.tabulate(visit, read_kept and read_kept())
        return self.writer.part(number, table), tally


def _labelled(
    labeller: Labeller,
    n_nearest: int,
    sampler: RowSampler | None,
    visit: Visit,
    kept: pd.DataFrame | None,
) -> tuple[pd.DataFrame, Tally]:
    labels, distances = labeller.nearest_in(visit, n_nearest)
    table = result_table(kept, visit.first_given, labels, distances)
    power = 1 if labeller.preparation.metric == "cosine" else 2
    return table, Tally(
        np.bincount(labels[:, 0] + 1, minlength=len(labeller.centroids) + 1)[1:],
        float(np.nansum(distances[:, 0].astype(float) ** power)),
        frozenset([visit.kernels.name]),
        sampler(visit.given, table) if sampler else None,
    )


def label(
    options: argparse.Namespace,
    client: Client | None,
    model: Model,
    points: Points,
    kind: type[LabelWriter],
    stage: Location,
    runner: PassRunner | None = None,
    sampler: RowSampler | None = None,
) -> Tally:
    """Write the labels into `stage`, and tally them. A fit's `runner` has the rows already."""
    k = len(model.centroids)
    n_nearest = checks.rank_count("nearest", options.nearest, k)
    labeller = model._labeller(points, options.device or "auto", client)
    with ExitStack() as stack:
        listener = stack.enter_context(listening_to(options, client, points))
        if runner is None:
            runner = stack.enter_context(streaming(points, client, labeller.device, k, listener))
            runner.convert(labeller.conversion(points.chunked))
        tabulate = partial(_labelled, replace(labeller, scheduler=None), n_nearest, sampler)
        assemble = methodcaller("assemble", model, points, labeller.distance_dtype(points.chunked))
        return write(runner, points, kind, stage, tabulate, listener, assemble)


def write(
    runner: PassRunner,
    points: Points,
    kind: type[LabelWriter],
    stage: Location,
    tabulate: Tabulate,
    listener: Listener,
    assemble: Callable[[LabelWriter], None] = lambda writer: None,
) -> Tally:
    """Write each block's table into `stage`. Once all are there, `assemble` any raster."""
    spans = zip(row_spans(points.chunked.chunks[0]), points.kept_readers(), strict=True)
    filled = {span: reader for span, reader in spans if span}
    blocks = {span.start: (i, reader) for i, (span, reader) in enumerate(filled.items())}
    with destination_in(stage, runner.scheduler) as destination:
        writer, at_once = kind(destination, len(blocks)), len(blocks)
        if writer.name and not destination.is_shared:
            logger.info("Not every worker can write to the output folder, so this process does.")
            at_once = _PARTS_A_THREAD * sum(runner.scheduler.threads().values())
        elif writer.name and runner.scheduler.client:
            logger.info("The workers write the labels to the output folder.")

        labelling = _Labelling(tabulate, blocks, writer)
        tally = _run(runner, labelling, tuple(map(len, filled)), at_once, listener)
        assemble(writer)
        joins = (partial(destination.do_or_return, join) for join in writer.joins())
        for work in filter(None, chunks.on_workers("join", joins)):
            work()
    return tally


def listening_to(
    options: argparse.Namespace, client: Client | None, points: Points
) -> AbstractContextManager[Listener]:
    shown, source = options.progress is not False, getattr(points.source, "name", None)
    return listening("predict", shown, client, source)


def streaming(
    points: Points, client: Client | None, device: Device, k: int, listener: Listener
) -> PassRunner:
    """A runner for one pass that compares the `points` with `k` centroids, and holds no row."""
    checks.row_count(len(points.chunked), 1, None)
    scheduler = scheduler_for(client)
    rows = with_known_size(points.chunked, scheduler)
    return PassRunner([rows], scheduler, device, k, False, listener.timed, is_one_pass=True)


def _run(
    runner: PassRunner,
    labelling: _Labelling,
    sizes: tuple[int, ...],
    at_once: int,
    listener: Listener,
) -> Tally:
    done, total = count(1), list[Tally]()

    def take(result: tuple[Work | None, Tally]) -> None:
        work, tally = result
        if work:
            work()
        total[:] = [reduce(add, [*total, tally])]
        listener.stage("Labelling the rows", next(done), len(sizes))

    listener.stage("Labelling the rows", 0, len(sizes))
    runner.each("label", labelling, sizes, take, at_once)
    return total[0]
