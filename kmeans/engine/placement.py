"""Keep the points in blocks on the workers, whatever happens to the workers.

There is one remedy for a lost block, a newcomer and a slow worker alike: place the blocks afresh
from their sources. Lazy blocks that keep their size are reused where Dask still has them; an array
in the client's memory is sent again.
"""

from __future__ import annotations

import bisect
import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, Literal, Self, TypeAlias, TypeVar

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.task_spec import Task
from dask.utils import format_bytes

from kmeans.engine import layout
from kmeans.engine.arrays import first_rows, fresh_name, is_computed, row_spans
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.interface import BlocksLostError, Memory, Scheduler
from kmeans.engine.rebalancing import Rebalancer
from kmeans.engine.reduction import FAN_IN, combine
from kmeans.engine.shares import Operation, Share, Terms
from kmeans.engine.timing import Timing
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.interface import pass_work

logger = logging.getLogger("kmeans")

Persist: TypeAlias = bool | Literal["auto"]
Result = TypeVar("Result")

MAX_LOSSES = 5  # in one pass; more means that the pass itself kills the workers
_PROBED_ROWS = 32


class Placement:
    """The blocks of 2-D `sources` with the same, known rows: the points, and perhaps weights."""

    clock = staticmethod(time.perf_counter)

    def __init__(
        self,
        sources: Sequence[DeviceArray | da.Array],
        scheduler: Scheduler,
        device: Device,
        k: int = 1,
        persist: Persist = "auto",
        on_timing: Callable[[Timing], None] = lambda timing: None,
    ) -> None:
        self.sources, self.scheduler, self.device = sources, scheduler.another(), device
        self.k, self.on_timing, self._persist = k, on_timing, persist
        self.devices: dict[str, str] = {}  # by worker
        self.sizes: tuple[int, ...] = ()  # of the blocks
        self._graphs: PassGraphs | None = None
        self._lease, self._rebalancer = ExitStack(), Rebalancer()
        self._memory: dict[str, Memory] = {}
        self._probe: int | None = None
        self._has_assigned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free all that the workers hold, and stop their running tasks."""
        self._graphs = None
        self.on_timing = lambda timing: None  # its owner has this placement: a cycle keeps the rows
        self.scheduler.release()
        with suppress(OSError):  # a cluster that cannot be reached holds nothing of ours
            self._lease.close()

    def run(self, step: str, operation: Operation) -> Any:
        """Visit every block once, and add up what `operation` returns."""

        def attempt() -> Any:
            graphs, started = self.graphs(), self.clock()
            graph = graphs.mapped(step, Share.visit, operation).reduced(FAN_IN)
            report = combine(*self.scheduler.get(*graph))
            self.record(Timing(step, self.clock() - started, report.work))
            return report.value

        return self.despite_losses(attempt)

    def despite_losses(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` again after each loss. Its next `graphs` places the blocks afresh."""
        losses = 0
        while True:
            try:
                return attempt()
            except BlocksLostError as error:
                self._graphs = None
                self.scheduler.release()
                if (losses := losses + 1) == MAX_LOSSES:
                    raise RuntimeError(
                        f"Blocks were lost {losses} times in one pass ({error}). Either workers "
                        "keep dying, often for lack of memory, or the points rest on scattered "
                        "or persisted data that is gone: load them again."
                    ) from error
                logger.warning("Blocks were lost (%s). Placing them again.", error)

    def stands(self, graphs: PassGraphs | None) -> bool:
        """Whether the blocks are where `graphs` have them, with no reason to move."""
        if self._graphs and (reason := self._rebalancer.reason_to_move(self.scheduler.threads())):
            logger.info("Placing the blocks afresh, as %s", reason)
            self._graphs = None
        return graphs is not None and graphs is self._graphs

    def graphs(self) -> PassGraphs:
        """The graphs over the blocks, which are placed first if need be."""
        if not self.stands(self._graphs):
            self._graphs = self._place(self.scheduler.threads())
        assert self._graphs is not None
        return self._graphs

    def record(self, timing: Timing) -> None:
        """Take note of a pass over all the blocks."""
        work = timing.work
        self._probe = work.probe if self._probe is None else self._probe
        if work.probe != self._probe:
            raise ValueError(
                "The points changed between two readings. A lazy source must give the same rows in "
                "the same order every time: save it to files first, or persist it."
            )
        if timing.step == "assign":
            if work.n_uploaded and not self._has_assigned:
                logger.info(
                    "%d blocks have no room on their GPU: each pass uploads them", work.n_uploaded
                )
            self._has_assigned = True
            self._rebalancer.passed(work.loads)
        self.devices.update((worker, load.device) for worker, load in work.loads.items())
        self.on_timing(timing)

    def _place(self, threads: Mapping[str, int]) -> PassGraphs:
        started, points = self.clock(), self.sources[0]
        row_bytes = points.shape[1] * points.dtype.itemsize
        budget = self._budget(threads, row_bytes)
        sizes = self._block_sizes(threads, row_bytes, streamed=budget.held_share < 1)
        n_held = bisect.bisect(list(itertools.accumulate(sizes)), budget.held_share * len(points))
        if n_held < len(sizes):
            size, held = format_bytes(len(points) * row_bytes), f"{n_held} of {len(sizes)} blocks"
            logger.info("Holding %s in memory; the rest of the %s is read in each pass", held, size)

        # Blocks that stay as they are, Dask need not compute again: release them only afterwards.
        self._lease.close()
        earlier, self.scheduler = self.scheduler, self.scheduler.another()
        if sizes != self.sizes:
            earlier.release()
        self.sizes = sizes
        try:
            owners, sources = self._hold(n_held, self._rebalancer.capacities(threads))
        finally:
            earlier.release()

        stride = len(points) // _PROBED_ROWS + 1 if isinstance(points, da.Array) else 0
        lease, held_rows = fresh_name("lease"), sum(sizes[:n_held])
        terms = Terms(lease, self.device, held_rows, budget.hint_bytes, stride)
        self._lease.enter_context(self.scheduler.leasing(lease))
        pooled = threads if n_held == len(sizes) and self._fit_at_once(owners, row_bytes) else None
        graphs = PassGraphs(self.scheduler, terms, row_spans(sizes), owners, pooled, sources)
        seconds = self.clock() - started
        self._rebalancer.placed(threads, seconds)
        self.on_timing(Timing("load", seconds))
        return graphs

    def _block_sizes(
        self, threads: Mapping[str, int], row_bytes: int, streamed: bool
    ) -> tuple[int, ...]:
        points, count = self.sources[0], len(self.sizes)
        # Unequal shares take smaller blocks.
        n_slots = sum(threads.values()) * (4 if self._rebalancer.is_uneven else 1)
        if self.scheduler.client is None and kernels_for(self.device).xp is not np:
            n_slots = 1  # the threads would only share one GPU
        elif least := self.scheduler.least_work:
            n_slots = max(1, min(n_slots, pass_work(len(points), self.k, points.shape[1]) // least))
        if count and (count % n_slots == 0 or count >= 3 * n_slots):
            return self.sizes  # these still share out well, and new ones would all be read again
        if isinstance(points, da.Array):
            chunks, on_gpu = points.chunks[0], is_cupy(meta_from_array(points))
        else:  # blocks that are sent to workers must stay small
            chunks, on_gpu = [len(points)], is_cupy(points) and self.scheduler.client is None
        on_gpu &= self.device != "cpu"
        return layout.block_sizes(chunks, row_bytes, n_slots, self.k, streamed, on_gpu)

    def _budget(self, threads: Mapping[str, int], row_bytes: int) -> layout.Budget:
        is_free = self._persist is True or is_computed(self.sources[0])
        if self.scheduler.client or not is_free:
            # A worker's first figure stands, as later ones would count these very blocks.
            self._memory = {**self.scheduler.memory(), **self._memory}
        if is_free:
            return layout.Budget()
        spare = sum(max(self._memory[w].spare, 0) for w in threads if w in self._memory)
        budget = layout.Budget.of(len(self.sources[0]), row_bytes, spare, sum(threads.values()))
        return budget if self._persist else replace(budget, held_share=0)

    def _fit_at_once(self, owners: Sequence[str], row_bytes: int) -> bool:
        """Whether one task may take all of a worker's blocks. None of them can then be spilled."""
        if self.scheduler.client is None:
            return True
        on_gpu = is_cupy(meta_from_array(self.sources[0]))
        room = {w: layout.share_bytes(memory.limit, on_gpu) for w, memory in self._memory.items()}
        for owner, size in zip(owners, self.sizes, strict=True):
            room[owner] = room.get(owner, 0) - size * row_bytes
        return min(room.values()) >= 0

    def _hold(
        self, n_held: int, capacities: Mapping[str, float]
    ) -> tuple[list[str], list[tuple[list[Any], da.Array | None]]]:
        """Each block's owner; and each source's held blocks, and the array with its others."""
        scheduler, sizes = self.scheduler, self.sizes
        owners: list[str] = []
        sources: list[tuple[list[Any], da.Array | None]] = []

        def owners_for(holders: Sequence[str | None]) -> list[str]:
            # The points decide, and weights follow. Held blocks and others are shared out apart.
            return owners or [
                *layout.owners(sizes[:n_held], holders, capacities),
                *layout.owners(sizes[n_held:], [None] * (len(sizes) - n_held), capacities),
            ]

        for source in self.sources:
            if not isinstance(source, da.Array):
                owners = owners_for([None] * n_held)
                sources.append((scheduler.send(source, sizes, owners), None))
                continue
            views, places = self._views(source) if n_held == len(sizes) else ([], [])
            if views and owners_for(places) == places:
                owners = owners_for(places)
                sources.append((views, None))
                continue
            source, is_whole = source.rechunk((sizes, -1)), n_held == len(sizes)
            blocks = (
                scheduler.hold(source if is_whole else source.blocks[:n_held]) if n_held else []
            )
            owners = owners_for(scheduler.holders(blocks))
            sources.append((scheduler.move(blocks, owners[:n_held]), None if is_whole else source))
        return owners, sources

    def _views(self, source: da.Array) -> tuple[list[Task], list[str | None]]:
        """The blocks as slices of persisted chunks, and their holders; none if that cannot be."""
        starts = first_rows(source.chunks[0])
        is_nested = source.numblocks[1] == 1 and set(starts) <= set(first_rows(self.sizes))
        if not is_nested or (chunks := self.scheduler.held(source)) is None:
            return [], []
        holders, views, places = self.scheduler.holders(chunks), [], []
        for span in row_spans(self.sizes):
            index = bisect.bisect(starts, span.start) - 1
            cut = span.start - starts[index], span.stop - starts[index], source.chunks[0][index]
            views.append(Task(None, _cut, chunks[index], *cut))
            places.append(holders[index])
        return views, places


def _cut(chunk: DeviceArray, start: int, stop: int, n_claimed: int) -> DeviceArray:
    """The last block takes all that is left, so that a chunk's wrong size shows."""
    return chunk[start : None if stop == n_claimed else stop]
