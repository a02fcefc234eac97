"""Run passes over a placement, from the client, and again after a loss.

This is the one way through the rows: to inspect, scan, sample, assign, score or label them.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.array as da

from kmeans.engine.arrays import bytes_of_a_row, first_rows, fresh_name, sparse_meta, width_of
from kmeans.engine.passes import probes
from kmeans.engine.passes.graphs import PassGraphs
from kmeans.engine.passes.hints import Hints, keep_hints
from kmeans.engine.passes.shares import Share
from kmeans.engine.passes.team import Team
from kmeans.engine.passes.uploads import uploading
from kmeans.engine.passes.visits import Operation, PassOptions, Visit
from kmeans.engine.placement.placement import PlacedBlocks, Placement
from kmeans.engine.placement.plan import Needs, Persist, is_one_small_block
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.graph import FAN_IN, combine
from kmeans.engine.schedulers.interface import THIS_PROCESS, BlocksLostError, Result, Scheduler
from kmeans.engine.schedulers.recovery import despite_losses
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Load, Timing, Work
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.devices import Device, in_stream_order, kernels_for, this_card
from kmeans.kernels.interface import Kernels, pass_work
from kmeans.kernels.preparers import Conversion

logger = logging.getLogger("kmeans")

# Rough multiply-adds a second, by which an adaptive cluster is sized.
_THREAD_RATE = 2e10
_GPU_RATE = 1e13


class PassRunner:
    """Passes over 2-D `sources` with the same, known rows: the points, and perhaps weights.

    The first pass places the rows. They stay on the workers until the runner is closed.
    One small block in this process needs no placement: the calling thread visits it.
    """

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
    ) -> None:
        self.sources = sources
        self.scheduler = scheduler.another()
        self.on_timing = on_timing
        self.devices: dict[str, str] = {}  # by worker
        card = None if scheduler.client else this_card(device)
        stride = 0 if is_one_pass else probes.stride_for(sources)
        self.options = PassOptions("", device, card, None, stride)
        is_sent = scheduler.client is not None and not isinstance(sources[0], da.Array)
        shares_a_gpu = card is not None and sparse_meta(sources[0]) is None
        least_work = math.inf if shares_a_gpu else scheduler.least_work
        self.needs = Needs(k, persist, least_work, may_be_large=device != "cpu" and not is_sent)

        self._placement = Placement(sources, self.scheduler)
        self._lease = ""
        self._lone = self._lone_visit()
        self._leasing = ExitStack()
        self._graphs: PassGraphs | None = None
        self._n_kept: Mapping[range, int] | None = None  # of each block, if rows are left out
        self._probe: int | None = None  # of the first pass
        self._has_assigned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Free all that the workers hold, and stop their running tasks."""
        self._graphs = self._lone = None
        self.on_timing = lambda timing: None  # its owner has this runner: a cycle keeps the rows
        self.scheduler.close()
        self._placement.close()
        with suppress(OSError):  # a cluster that cannot be reached holds nothing of ours
            self._leasing.close()

    def convert(
        self, conversion: Conversion | None, n_kept: Mapping[range, int] | None = None
    ) -> None:
        """From now on, make the rows canonical by this `conversion`.

        If it leaves some out, and passes need the others' numbers, `n_kept` counts each block's.
        """
        if conversion is not None:
            self.options = replace(self.options, conversion=conversion)
            self._n_kept = n_kept
            self.require(may_be_large=self.needs.may_be_large and not conversion.has_holes)

    def require(self, **needs: Any) -> None:
        """Change the `Needs`, from the next pass on."""
        self.needs = replace(self.needs, **needs)
        self._graphs = None
        self._lone = self._lone_visit()

    def run(self, step: str, operation: Operation, most: int = FAN_IN) -> Any:
        """Visit every block once, and add up what `operation` returns: at `most` sums here."""
        if self._lone:
            return self._run_alone(step, operation, self._lone)

        def attempt() -> Any:
            graphs, started = self.graphs(), self.clock()
            total = combine(*self.scheduler.get(graphs.summed(step, operation, most)))
            self.record(Timing(step, self.clock() - started, total.work))
            return total.value

        return self.despite_losses(attempt)

    def each(
        self,
        step: str,
        operation: Operation,
        sizes: tuple[int, ...],
        take: Callable[[Any], None],
        at_once: int,
    ) -> None:
        """Visit blocks of these `sizes`, so many `at_once`, and `take` each one's result in turn.

        A block may be visited twice, but its result is taken once. Rows have no canonical numbers.
        """
        self._n_kept = None
        self.require(sizes=sizes)
        started, works = self.clock(), list[Work]()

        def attempt() -> None:
            while len(works) < len(sizes):
                which = slice(len(works), len(works) + at_once)
                graph = self.graphs().map_blocks(step, Share.visit, operation, which)
                with closing(self.scheduler.results(graph)) as results:
                    for result in results:
                        take(result.value)
                        works.append(result.work)

        self.despite_losses(attempt, works)
        self.record(Timing(step, self.clock() - started, combine(*works)))

    def team(self, kernels: Kernels) -> Team:
        """This process, where it is the only worker."""
        assert isinstance(self.scheduler, Threads)
        return Team(kernels, self.scheduler)

    def despite_losses(self, attempt: Callable[[], Result], done: Sized = ()) -> Result:
        """Call `attempt` again after each loss. Its next `graphs` shares the blocks out anew."""

        def noting_losses() -> Result:
            try:
                return attempt()
            except BlocksLostError:
                self._graphs = None
                raise

        with in_stream_order(self.options.card):
            return despite_losses(self.scheduler, noting_losses, done)

    def stands(self, graphs: PassGraphs | None) -> bool:
        """Whether the blocks are where `graphs` have them, with no reason to move."""
        rebalancer = self._placement.rebalancer
        if self._graphs and (reason := rebalancer.reason_to_move(self.scheduler.threads())):
            logger.info("Sharing the blocks out anew, as %s", reason)
            self._graphs = None
        return graphs is not None and graphs is self._graphs

    def graphs(self) -> PassGraphs:
        """The graphs over the blocks, which are placed first if need be."""
        if not self.stands(self._graphs):
            started = self.clock()
            self._graphs = self._numbered(self._place())
            self.on_timing(Timing("load", self.clock() - started))
        assert self._graphs is not None
        return self._graphs

    def record(self, timing: Timing) -> None:
        """Take note of a pass over all the blocks, or with no loads, of other work on them."""
        work = timing.work
        if not work.loads:
            owners = self._graphs.team if self._graphs else [THIS_PROCESS]
            busy = (worker for worker in owners if worker in self.devices)
            loads = {worker: Load(self.devices[worker], 0, 0, timing.seconds) for worker in busy}
            self.on_timing(replace(timing, work=Work(loads)))
            return
        self.devices.update((worker, load.device) for worker, load in work.loads.items())
        if self._probe is None:
            self._probe = work.probe
            self._ask_for_workers()
        if (work.probe - self._probe) % probes.MODULUS:
            raise probes.changed()
        if timing.step == "assign":
            if work.n_uploaded and not self._has_assigned:
                logger.info(
                    "%d blocks have no room on their GPU: each pass uploads them", work.n_uploaded
                )
            self._has_assigned = True
            self._placement.rebalancer.passed(work.loads)
        self.on_timing(timing)

    @property
    def has_gpu(self) -> bool:
        """Whether any worker has used one."""
        return any(device.startswith("gpu") for device in self.devices.values())

    @property
    def n_blocks(self) -> int:
        return len(self._placement.plan.sizes) if self._placement.plan else 1

    @property
    def row_bytes(self) -> int:
        """The memory that a mean canonical row takes."""
        conversion = self.options.conversion
        return bytes_of_a_row(self.sources[0], conversion.dtype if conversion else None)

    def _lone_visit(self) -> Visit | None:
        """The visit of every pass, if the rows are one block for this thread's CPU."""
        threads, options, (rows, *weights) = self.scheduler, self.options, self.sources
        if not isinstance(threads, Threads) or options.card is not None or options.probe_stride:
            return None
        n_threads = threads.threads()[THIS_PROCESS]
        if not all(is_one_small_block(each, self.needs, n_threads) for each in self.sources):
            return None
        return Visit(
            kernels_for(options.device, rows),
            rows,
            given_weights=weights[0] if weights else None,
            conversion=options.conversion,
            raise_if_cancelled=threads.raise_if_cancelled,
        )

    def _run_alone(self, step: str, operation: Operation, visit: Visit) -> Any:
        if not self.devices:
            self.on_timing(Timing("load", 0.0))
        started = self.clock()
        visit.raise_if_cancelled()
        try:
            value = operation(visit)
        except BaseException:
            visit.hints = Hints()  # they may be half updated
            raise
        seconds = self.clock() - started
        load = Load(visit.kernels.name, 1, len(visit.given), seconds)
        self.devices[THIS_PROCESS] = load.device
        self.on_timing(Timing(step, seconds, Work({THIS_PROCESS: load})))
        return value

    def _ask_for_workers(self) -> None:
        unpruned = pass_work(len(self.sources[0]), self.needs.k, width_of(self.sources[0]))
        self.scheduler.expect(unpruned / (_GPU_RATE if self.has_gpu else _THREAD_RATE))

    def _place(self) -> PlacedBlocks:
        """Share the blocks out under a new sublease. Those that stay keep their hints."""
        if self.options.lease:
            self.scheduler.tell(leases.end, self.options.lease)
        else:
            self._lease = fresh_name("lease")
            self._leasing.enter_context(self.scheduler.leasing(self._lease))
        self.options = replace(self.options, lease=f"{self._lease}/{fresh_name('cut')}")
        old = self._placement.plan
        copy_bytes = self.row_bytes if self.options.conversion else 0
        mapped = partial(uploading, self.scheduler, self.options)
        placed = self._placement.place(self.needs, copy_bytes, mapped)
        if old:
            new = placed.plan
            has_room = new.budget.hint_bytes >= old.budget.hint_bytes
            staying = dict(zip(first_rows(new.sizes), new.owners, strict=True)) if has_room else {}
            self.scheduler.tell(keep_hints, self._lease, staying)
        return placed

    def _numbered(self, placed: PlacedBlocks) -> PassGraphs:
        """The graphs, once each block's canonical rows are counted. New blocks need a pass."""
        graphs_from = partial(PassGraphs, self.scheduler, self.options, placed)
        graphs = graphs_from(first_rows(placed.plan.sizes))
        if self._n_kept is None:
            return graphs
        if not self._n_kept.keys() >= set(placed.plan.spans):
            (counts,) = self.scheduler.get(graphs.summed("count", _count_kept))
            self._n_kept = dict(counts.value)
        return graphs_from(first_rows([self._n_kept[span] for span in placed.plan.spans]))


def _count_kept(visit: Visit) -> list[tuple[range, int]]:
    return [(range(visit.first_given, visit.first_given + len(visit.given)), len(visit.rows))]
