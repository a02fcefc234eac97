"""A share: the blocks that one task visits on its worker's threads, and adds up there."""

from __future__ import annotations

import operator
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import dask.threaded
from dask.task_spec import Task
from dask.typing import Key

from kmeans.engine.arrays import row_count
from kmeans.engine.passes.hints import HINTS, Caching, Hints
from kmeans.engine.passes.probes import probed
from kmeans.engine.passes.uploads import take_upload
from kmeans.engine.passes.visits import Operation, PassOptions, Visit
from kmeans.engine.schedulers.graph import FAN_IN, Graph
from kmeans.engine.schedulers.interface import THIS_PROCESS
from kmeans.engine.schedulers.leases import Lease, Shelf, lease_named, outer
from kmeans.engine.timing import Load, Work
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.devices import kernels_for, on_card, sharing_memory

_LOCKS = Shelf[tuple[str, int], threading.Lock]()  # by worker and a block's first row


@dataclass(frozen=True)
class PartialResult:
    """Some blocks' result, and the work that went into it."""

    value: Any
    work: Work

    def __add__(self, other: PartialResult) -> PartialResult:
        if self.value is None or other.value is None:
            value = other.value if self.value is None else self.value
        else:
            value = self.value + other.value
        return PartialResult(value, self.work + other.work)


class Position(NamedTuple):
    """Where a block lies."""

    span: range  # among the given rows
    first_row: int  # among the canonical ones, which may be fewer


@dataclass(frozen=True)
class Share:
    """Some of one worker's blocks."""

    options: PassOptions
    caching: Caching
    n_threads: int
    positions: Sequence[Position]
    blocks: Sequence[Sequence[DeviceArray]]  # each block's rows, and perhaps their weights

    def visit(self, operation: Operation) -> PartialResult:
        """Apply `operation` to every block, and add up their results in row order."""
        sublease, worker = lease_named(self.options.lease), this_worker()
        lease = lease_named(outer(self.options.lease))

        def with_hints(position: Position, block: Sequence[DeviceArray]) -> PartialResult:
            start, n = position.span.start, len(position.span)
            # When the workers change, a visit that has begun goes on, to hand its hints over.
            with lease.get_or_make(_LOCKS, (worker, start), threading.Lock):
                sublease.raise_if_ended()
                # Hints go back only on success, so a task that runs twice finds whole ones or none.
                hints = lease[HINTS].pop(start, Hints()).for_rows(n, worker)
                with on_card(self.options.card):
                    result = self._visit_block(operation, position, block, hints, lease, sublease)
                lease[HINTS][start] = hints
            return result

        pairs = zip(self.positions, self.blocks, strict=True)
        visits = [partial(with_hints, *pair) for pair in pairs]
        if self.n_threads == 1 or len(visits) == 1:
            return reduce(operator.add, map(operator.call, visits))
        return _added_up(visits, sublease.pool(worker, self.n_threads), self.n_threads)

    def _visit_block(
        self,
        operation: Operation,
        position: Position,
        block: Sequence[DeviceArray],
        hints: Hints,
        lease: Lease,
        sublease: Lease,
    ) -> PartialResult:
        started, span, given = time.perf_counter(), position.span, block[0]
        if row_count(given) != len(span):
            raise ValueError(
                f"A block of points has {len(given)} rows, but its Dask chunks say {len(span)}. "
                "Give the array its true chunks, or unknown (NaN) ones."
            )
        kernels, resident = kernels_for(self.options.device, given), hints.rows
        take_upload(sublease, span.start, given, hints)
        visit = Visit(
            kernels,
            given,
            given_weights=block[1] if len(block) > 1 else None,
            first_given=span.start,
            first_row=position.first_row,
            conversion=self.options.conversion,
            hints=hints,
            hint_bytes=self.caching.hint_bytes,
            raise_if_cancelled=lease.raise_if_ended,
        )
        # A new plan may have read a held block again. A streamed one is new in every pass.
        reading = self.options.lease if span.start < self.caching.held_rows else object()
        probe = partial(probed, block, span.start, self.options.probe_stride, hints.probes, reading)
        probe()
        with sharing_memory(kernels):
            value = operation(visit)
        hashed = probe()  # a mapped file may have been written meanwhile

        lacks_room = self.caching.trim(hints, span, given, kernels, hints.rows is not resident)
        load = Load(kernels.name, 1, len(given), time.perf_counter() - started)
        return PartialResult(value, Work({hints.worker: load}, int(lacks_room), hashed))


def _added_up(
    visits: Sequence[Callable[[], PartialResult]], pool: Executor, n_threads: int
) -> PartialResult:
    if len(visits) <= min(n_threads, FAN_IN):  # this thread takes one, as others are slow to wake
        others = pool.map(operator.call, visits[1:])
        return reduce(operator.add, others, visits[0]())
    if len(visits) <= FAN_IN:  # Dask's loop would be a sixth of a small fit
        return reduce(operator.add, pool.map(operator.call, visits))
    tasks: dict[Key, Task] = {("visit", i): Task(("visit", i), v) for i, v in enumerate(visits)}
    graph = Graph(tasks, list(tasks), dict.fromkeys(tasks, THIS_PROCESS))
    total = graph.summed(graph.keys, "sum")  # the threads share the adding too
    return cast(PartialResult, dask.threaded.get(tasks, total, pool=pool, callbacks=()))


def this_worker() -> str:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().address)
    return THIS_PROCESS
