"""Keep the points in blocks on the workers, whatever happens to the workers.

There is one remedy for a lost block, a newcomer and a slow worker alike: share the blocks out anew.
Rows that stay with their worker keep their memory and their hints.
"""

from __future__ import annotations

import bisect
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, Literal, Self, TypeAlias

import dask.array as da
from dask.array.utils import meta_from_array
from dask.utils import format_bytes

from kmeans.engine import layout, leases, probes
from kmeans.engine.arrays import (
    bytes_of_a_row,
    first_rows,
    fresh_name,
    is_being_persisted,
    is_computed,
    row_spans,
    sparse_meta,
    width_of,
)
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.holding import Holding
from kmeans.engine.interface import BlocksLostError, Memory, Scheduler, worker_timeout
from kmeans.engine.rebalancing import Rebalancer
from kmeans.engine.recovery import Result, despite_losses
from kmeans.engine.reduction import FAN_IN, combine
from kmeans.engine.revision import revised
from kmeans.engine.schedulers import Threads
from kmeans.engine.shares import Operation, Share, Terms
from kmeans.engine.team import Team
from kmeans.engine.timing import Load, Timing, Work
from kmeans.engine.uploads import upload_as_they_come, uploading
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.devices import Device, has_gpu, in_stream_order, this_card
from kmeans.kernels.interface import Kernels, pass_work
from kmeans.kernels.preparers import Pending

logger = logging.getLogger("kmeans")

Persist: TypeAlias = bool | Literal["auto"]

_THREAD_RATE, _GPU_RATE = 2e10, 1e13  # rough multiply-adds a second, for an adaptive cluster
_MOST_FRAGMENTS = 8  # further blocks for each thread, before all are cut afresh


def gpu_users(scheduler: Scheduler, device: Device) -> list[bool]:
    """Whether each of the present workers would use a GPU."""
    return [False] if device == "cpu" else list(scheduler.everywhere(has_gpu, device).values())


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
        is_one_pass: bool = False,
        pending: Pending | None = None,
    ) -> None:
        self.sources, self.scheduler, self.device = sources, scheduler.another(), device
        self.k, self.on_timing, self._persist = k, on_timing, persist
        self._pending = pending
        self._card = None if scheduler.client else this_card(device)
        self.devices: dict[str, str] = {}  # by worker
        self.sizes: tuple[int, ...] = ()  # of the blocks
        self._owners: list[str] = []
        self._holdings = [Holding(source, self.scheduler) for source in sources]
        self._graphs: PassGraphs | None = None
        self._terms: Terms | None = None
        self._lease, self._leasing = fresh_name("lease"), ExitStack()
        self._rebalancer = Rebalancer()
        self._row_bytes = bytes_of_a_row(sources[0])
        self._stride = 0 if is_one_pass else probes.stride_for(sources)
        self._memory: dict[str, Memory] = {}
        self._probe: int | None = None
        self._is_streamed = self._has_assigned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free all that the workers hold, and stop their running tasks."""
        self._graphs = None
        self.on_timing = lambda timing: None  # its owner has this placement: a cycle keeps the rows
        self.scheduler.close()
        self._drop_blocks()
        with suppress(OSError):  # a cluster that cannot be reached holds nothing of ours
            self._leasing.close()

    def run(self, step: str, operation: Operation, most: int = FAN_IN) -> Any:
        """Visit every block once, and add up what `operation` returns: at `most` sums here."""

        def attempt() -> Any:
            graphs, started = self.graphs(), self.clock()
            report = combine(
                *self.scheduler.get(*graphs.summed(step, Share.visit, operation, most))
            )
            self.record(Timing(step, self.clock() - started, report.work))
            return report.value

        with in_stream_order(self._card):
            return self.despite_losses(attempt)

    def team(self, kernels: Kernels) -> Team:
        """This process, where it is the only worker."""
        assert isinstance(self.scheduler, Threads)
        return Team(kernels, self.scheduler)

    def despite_losses(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` again after each loss. Its next `graphs` shares the blocks out anew."""

        def noting_losses() -> Result:
            try:
                return attempt()
            except BlocksLostError:
                self._graphs = None
                raise

        return despite_losses(self.scheduler, noting_losses)

    def stands(self, graphs: PassGraphs | None) -> bool:
        """Whether the blocks are where `graphs` have them, with no reason to move."""
        if self._graphs and (reason := self._rebalancer.reason_to_move(self.scheduler.threads())):
            logger.info("Sharing the blocks out anew, as %s", reason)
            self._graphs = None
        return graphs is not None and graphs is self._graphs

    def graphs(self) -> PassGraphs:
        """The graphs over the blocks, which are placed first if need be."""
        if not self.stands(self._graphs):
            self._graphs = self._place(*self._once_there_is_room())
        assert self._graphs is not None
        return self._graphs

    def record(self, timing: Timing) -> None:
        """Take note of a pass over all the blocks."""
        work = timing.work
        if not work.loads:  # a replica's
            self.waited(timing)
            return
        self.devices.update((worker, load.device) for worker, load in work.loads.items())
        if self._probe is None:
            self._probe = work.probe
            on_gpu = any(device.startswith("gpu") for device in self.devices.values())
            unpruned = pass_work(len(self.sources[0]), self.k, width_of(self.sources[0]))
            self.scheduler.expect(unpruned / (_GPU_RATE if on_gpu else _THREAD_RATE))
        if (work.probe - self._probe) % probes.MODULUS:
            raise probes.changed()
        if timing.step == "assign":
            if work.n_uploaded and not self._has_assigned:
                logger.info(
                    "%d blocks have no room on their GPU: each pass uploads them", work.n_uploaded
                )
            self._has_assigned = True
            self._rebalancer.passed(work.loads)
        self.on_timing(timing)

    def _once_there_is_room(self) -> tuple[Mapping[str, int], layout.Budget]:
        """The workers and their budget. A job that has begun waits for lost ones to come back."""
        deadline, has_warned = time.monotonic() + (worker_timeout() if self._terms else 0), False
        while True:
            threads = self.scheduler.threads()
            try:
                return threads, self._budget(threads)
            except MemoryError:
                if time.monotonic() >= deadline:
                    raise
            if not has_warned:
                has_warned = True
                logger.warning("The workers that are left have no room for the points. Waiting.")
            time.sleep(1)

    def waited(self, timing: Timing) -> None:
        """Take note of time outside a pass, in which the workers were busy."""
        workers = self.devices.keys() & self._owners
        loads = {w: Load(self.devices[w], 0, 0, timing.seconds) for w in workers}
        self.on_timing(replace(timing, work=Work(loads)))

    def _place(self, threads: Mapping[str, int], budget: layout.Budget) -> PassGraphs:
        started, points, scheduler = self.clock(), self.sources[0], self.scheduler
        row_bytes, earlier = self._row_bytes, self._terms
        if earlier:
            scheduler.tell(leases.end, earlier.lease)
        else:
            self._leasing.enter_context(scheduler.leasing(self._lease))
        is_decided = self._cut(threads, budget)
        sizes, spans = self.sizes, row_spans(self.sizes)
        n_held = bisect.bisect([span.stop for span in spans], budget.held_share * len(points))
        if n_held < len(sizes):
            size, held = format_bytes(len(points) * row_bytes), f"{n_held} of {len(sizes)} blocks"
            logger.info("Holding %s in memory; the rest of the %s is read in each pass", held, size)
        sublease, held_rows = f"{self._lease}/{fresh_name('cut')}", sum(sizes[:n_held])
        lasting = self._stride, self._pending, self._card
        self._terms = Terms(sublease, self.device, held_rows, budget.hint_bytes, *lasting)

        sources = self._hold(n_held, threads, is_decided)
        if earlier:
            has_room = budget.hint_bytes >= earlier.hint_bytes
            staying = dict(zip(first_rows(sizes), self._owners, strict=True)) if has_room else {}
            scheduler.tell(leases.keep_hints, self._lease, staying)
        pooled = threads if n_held == len(sizes) and self._fit_at_once() else None
        graphs = PassGraphs(scheduler, self._terms, spans, self._owners, pooled, sources)
        seconds = self.clock() - started
        self._rebalancer.placed(threads, seconds)
        self.on_timing(Timing("load", seconds))
        return graphs

    def _cut(self, threads: Mapping[str, int], budget: layout.Budget) -> bool:
        """Settle the blocks' sizes, and return whether that has settled their owners too."""
        was_streamed, self._is_streamed = self._is_streamed, budget.held_share < 1
        fresh, n_threads = self._fresh_sizes(threads, budget), sum(threads.values())
        largest = max(self.sizes, default=math.inf) * self._row_bytes
        is_small_enough = largest < 2 * budget.block_bytes
        if is_small_enough and self._owners and not self._is_streamed:
            capacities, least = self._rebalancer.capacities(threads), layout.least_rows(self.k)
            sizes, owners = revised(self.sizes, self._owners, capacities, threads, least)
            if len(sizes) <= len(fresh) + _MOST_FRAGMENTS * n_threads:
                self.sizes, self._owners = sizes, owners
                return True
        elif is_small_enough and was_streamed == self._is_streamed and len(self.sizes) >= n_threads:
            return False  # these still share out well, and new ones would all be read again
        self.sizes, self._owners = fresh, []
        return False

    def _fresh_sizes(self, threads: Mapping[str, int], budget: layout.Budget) -> tuple[int, ...]:
        points, n_slots = self.sources[0], sum(threads.values())
        if self._card is not None and sparse_meta(points) is None:
            n_slots = 1  # the threads would only share one GPU
        elif least := self.scheduler.least_work:
            n_slots = max(
                1, min(n_slots, pass_work(len(points), self.k, width_of(points)) // least)
            )
        if isinstance(points, da.Array):
            chunks, on_gpu = points.chunks[0], is_cupy(meta_from_array(points))
        else:  # blocks that are sent to workers must stay small
            chunks, on_gpu = [len(points)], is_cupy(points) and self.scheduler.client is None
        limits = self._is_streamed, on_gpu and self.device != "cpu", budget.block_bytes
        return layout.block_sizes(chunks, self._row_bytes, n_slots, self.k, *limits)

    def _budget(self, threads: Mapping[str, int]) -> layout.Budget:
        points, row_bytes = self.sources[0], self._row_bytes
        is_cluster = self.scheduler.client is not None
        is_free = self._persist is True or is_computed(points)
        if is_cluster or not is_free:
            # A worker's first figure stands, as later ones would count these very blocks.
            self._memory = {**self.scheduler.memory(), **self._memory}
        if is_cluster and not isinstance(points, da.Array):
            return layout.Budget.of_sent(len(points), row_bytes, self._memory, threads)
        if is_free:
            return layout.Budget()
        spare = sum(max(self._memory[w].spare, 0) for w in threads if w in self._memory)
        budget = layout.Budget.of(len(points), row_bytes, spare, sum(threads.values()))
        return budget if self._persist else replace(budget, held_share=0)

    def _fit_at_once(self) -> bool:
        """Whether one task may take all of a worker's blocks. None of them can then be spilled."""
        if self.scheduler.client is None:
            return True
        on_gpu = is_cupy(meta_from_array(self.sources[0]))
        room = {w: layout.share_bytes(memory.limit, on_gpu) for w, memory in self._memory.items()}
        for owner, size in zip(self._owners, self.sizes, strict=True):
            room[owner] = room.get(owner, 0) - size * self._row_bytes
        return min(room.values()) >= 0

    def _hold(
        self, n_held: int, threads: Mapping[str, int], is_decided: bool
    ) -> list[tuple[list[Any], da.Array | None]]:
        """Each source's held blocks, on their owners, and the array with its others."""
        if self.scheduler.is_stranded():
            self._drop_blocks()
        points = self.sources[0]
        is_uncut = is_being_persisted(points) and points.chunks == (self.sizes, points.shape[1:])
        if is_uncut and self._terms and not self.devices and self._is_uploaded():
            upload_as_they_come(self._terms, points, self.scheduler)
        for holding in self._holdings:
            holding.cut(self.sizes, n_held)
        holders = self._holdings[0].read(self._uploading)
        for weights in self._holdings[1:]:
            weights.read()
        if not is_decided:  # the points decide, and weights follow
            sizes, capacities = self.sizes, self._rebalancer.capacities(threads)
            hinted: Sequence[str | None] = self._owners[n_held:] or [None] * (len(sizes) - n_held)
            self._owners = [
                *layout.owners(sizes[:n_held], holders, capacities),
                *layout.owners(sizes[n_held:], hinted, capacities),
            ]
        return [(each.bring(self._owners, threads), each.streamed()) for each in self._holdings]

    def _uploading(self, blocks: da.Array) -> da.Array:
        assert self._terms is not None
        return uploading(self._terms, blocks) if self._is_uploaded() else blocks

    def _is_uploaded(self) -> bool:
        """Whether the points are dense host rows, of which some go to a GPU."""
        points = self.sources[0]
        is_plain = not is_cupy(meta_from_array(points)) and sparse_meta(points) is None
        return is_plain and any(gpu_users(self.scheduler, self.device))

    def _drop_blocks(self) -> None:
        for holding in self._holdings:
            holding.close()
