"""A share: the blocks that one task visits on its worker's threads, and adds up there."""

from __future__ import annotations

import math
import operator
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeAlias, cast

import dask.threaded
from dask.task_spec import Task

from kmeans.engine.arrays import row_count
from kmeans.engine.interface import THIS_PROCESS
from kmeans.engine.leases import Hints, Lease, lease_named, outer
from kmeans.engine.probes import probed
from kmeans.engine.reduction import FAN_IN, Graph
from kmeans.engine.timing import Load, Work
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.devices import Device, kernels_for, on_card, sharing_memory
from kmeans.kernels.interface import Block, Kernels
from kmeans.kernels.preparers import Pending


@dataclass
class Visit:
    """One block on one worker's device, for the length of one pass."""

    kernels: Kernels
    given: DeviceArray
    weights: DeviceArray | None = None  # (n, 1), as given
    first_row: int = 0
    hints: Hints = field(default_factory=Hints)
    raise_if_cancelled: Callable[[], None] = lambda: None
    hint_bytes: float = math.inf
    pending: Pending | None = None

    @property
    def rows(self) -> DeviceArray:
        """The canonical rows, on the device."""
        hints, kernels, given, pending = self.hints, self.kernels, self.given, self.pending
        is_copied = pending and pending.is_copied(kernels, given)
        if hints.rows is None:
            hints.rows = kernels.adopt(
                pending.copy(kernels, given) if pending and is_copied else given
            )
        if not pending or is_copied:
            return hints.rows
        hints.divisors = hints.divisors or pending.divisors(hints.rows)
        return hints.divisors.over(hints.rows)

    def block(self, magnitude: float, weights: DeviceArray | None = None) -> Block:
        limits = self.raise_if_cancelled, self.hint_bytes
        return Block(self.rows, magnitude, weights, self.first_row, *limits)


Operation: TypeAlias = Callable[[Visit], Any]  # a pass, for one block; its results add up


@dataclass(frozen=True)
class Report:
    """Some blocks' partial result, and the work that went into it."""

    value: Any
    work: Work

    def __add__(self, other: Report) -> Report:
        return Report(self.value + other.value, self.work + other.work)


@dataclass(frozen=True)
class Terms:
    """What holds for all the blocks until they are next shared out."""

    lease: str  # a sublease
    device: Device
    held_rows: int  # the first so many stay in memory
    hint_bytes: float  # for each row
    probe_stride: int  # every so many rows are hashed, if they could change; else 0
    pending: Pending | None  # what is still to be done to the rows
    card: int | None  # the caller's GPU, if its own threads do the work


@dataclass(frozen=True)
class Share:
    terms: Terms
    n_threads: int
    spans: Sequence[range]  # each block's rows, among all the points
    blocks: Sequence[Sequence[DeviceArray]]  # each block's rows, and perhaps their weights

    def visit(self, operation: Operation) -> Report:
        """Apply `operation` to every block, and add up their results in row order."""
        lease, worker = lease_named(self.terms.lease), this_worker()
        lasting, card = lease_named(outer(self.terms.lease)), self.terms.card

        def in_turn(span: range, block: Sequence[Any]) -> Report:
            # When the workers change, a visit that has begun goes on, to hand its hints over.
            with lasting.get_or_make((worker, span.start), threading.Lock), on_card(card):
                lease.raise_if_ended()
                upload = lease.uploads.pop((span.start, id(block[0])), None)
                return self._visit_block(lasting, worker, operation, span, block, upload)

        visits: list[Callable[[], Report]]
        visits = [partial(in_turn, *each) for each in zip(self.spans, self.blocks, strict=True)]
        if self.n_threads == 1 or len(visits) == 1:
            return reduce(operator.add, map(operator.call, visits))
        pool = lease.pool(worker, self.n_threads)
        if len(visits) <= min(self.n_threads, FAN_IN):  # a thread that sleeps is slow to wake
            others = pool.map(operator.call, visits[1:])
            return reduce(operator.add, others, visits[0]())
        if len(visits) <= FAN_IN:  # Dask's loop would be a sixth of a small fit
            return reduce(operator.add, pool.map(operator.call, visits))
        tasks = {("visit", i): Task(("visit", i), visit) for i, visit in enumerate(visits)}
        (total,) = Graph(tasks, [], {}).summed(list(tasks), "sum")  # the threads share the adding
        return cast(Report, dask.threaded.get(tasks, total, pool=pool, callbacks=()))

    def _visit_block(
        self,
        lease: Lease,
        worker: str,
        operation: Operation,
        span: range,
        block: Sequence[Any],
        upload: Future[Hints] | None,
    ) -> Report:
        started, terms, (given, *weights) = time.perf_counter(), self.terms, block
        if row_count(given) != len(span):
            raise ValueError(
                f"A block of points has {len(given)} rows, but its Dask chunks say {len(span)}. "
                "Give the array its true chunks, or unknown (NaN) ones."
            )
        # Hints go back only on success, so a task that runs twice finds whole ones or none.
        hints = lease.hints.pop(span.start, Hints()).for_rows(len(span), worker)
        kernels, is_held = kernels_for(terms.device, given), span.start < terms.held_rows
        copy = terms.lease if is_held else object()  # a new placement may have read it again

        def probe() -> int:
            for i, array in enumerate(block if terms.probe_stride else ()):
                earlier = hints.probes.get(i)
                hints.probes[i] = probed(array, span.start, terms.probe_stride, earlier, copy)
            return sum(each.value for each in hints.probes.values())

        was_resident = hints.rows is not None
        if upload:
            early = upload.result()
            hints.probes = early.probes | hints.probes
            if not was_resident:
                hints.rows, hints.divisors = early.rows, early.divisors
        probe()
        own_weights = weights[0] if weights else None
        limits = lease.raise_if_ended, terms.hint_bytes, terms.pending
        with sharing_memory(kernels):
            value = operation(Visit(kernels, given, own_weights, span.start, hints, *limits))
        hashed = probe()  # a mapped file may have been written meanwhile

        # Holding on to Dask's own array would stop the worker from spilling it.
        may_stay = is_held and hints.rows is not given
        lacks_room = may_stay and not (was_resident or kernels.has_room())
        if lacks_room or not may_stay:
            hints.rows = None
        if lacks_room or not is_held:
            hints.divisors = None
        if lacks_room or not is_held or terms.hint_bytes < math.inf:
            hints.weights = None
        if terms.hint_bytes == 0:
            hints.labels = None
        lease.hints[span.start] = hints

        load = Load(kernels.name, 1, len(given), time.perf_counter() - started)
        return Report(value, Work({worker: load}, int(lacks_room), hashed))


def this_worker() -> str:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().address)
    return THIS_PROCESS
