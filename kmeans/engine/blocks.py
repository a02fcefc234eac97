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
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Self, TypeAlias

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.task_spec import Task
from dask.utils import format_bytes

from kmeans.engine import hints, layout, tasks
from kmeans.engine.arrays import first_rows, fresh_name, is_computed
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.rebalancing import Pace
from kmeans.engine.schedulers import BlocksLostError, Scheduler, Threads
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.interface import pass_work
from kmeans.monitoring.profile import Phase, Profile

logger = logging.getLogger("kmeans")

Persist: TypeAlias = bool | Literal["auto"]

MAX_LOSSES = 5  # in one pass; more means that the pass itself kills the workers
_PROBED_ROWS = 32


class Blocks:
    """2-D `sources` with the same, known rows: the points, and perhaps their weights."""

    def __init__(
        self,
        sources: Sequence[DeviceArray | da.Array],
        scheduler: Scheduler,
        device: Device,
        k: int = 1,
        persist: Persist = "auto",
    ) -> None:
        self.sources, self.scheduler, self.device = sources, scheduler.another(), device
        self.profile = self.recent = Profile()  # whoever reads `recent` may reset it
        self.k, self._persist, self._pace = k, persist, Pace()
        self._spare: dict[str, float] = {}
        self._graphs: PassGraphs | None = None
        self._placement: str | None = None
        self._owners: list[str] = []
        self._sizes: tuple[int, ...] = ()
        self._probe: int | None = None

    @property
    def count(self) -> int:
        return len(self._sizes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._graphs = None
        self.scheduler.release()
        with suppress(OSError):  # a cluster that cannot be reached holds nothing of ours
            self._end_placement()

    def run(self, step: str, operation: Callable[[tasks.Visit], Any]) -> Any:
        """Visit every block once, and add up what `operation` returns, in row order."""
        return self._despite_losses(self._run, step, operation)

    def run_once(self, step: str, function: Callable[[Threads, Device], Any]) -> Any:
        """Call `function` on one worker, with that worker's threads; on a GPU's if there is one."""
        return self._despite_losses(self._run_once, step, function)

    def record(self, profile: Profile) -> None:
        self.profile += profile
        self.recent += profile

    def _despite_losses(self, attempt: Callable[..., Any], *args: Any) -> Any:
        losses = 0
        while True:
            try:
                return attempt(*args)
            except BlocksLostError as error:
                self._graphs = None
                self.scheduler.release()
                if (losses := losses + 1) == MAX_LOSSES:
                    raise RuntimeError(
                        f"Blocks were lost {losses} times in one pass ({error}). Either workers "
                        "keep dying, often for lack of memory, or the points rest on scattered "
                        "or persisted data that is gone: load them again."
                    ) from error
                logger.warning("Blocks were lost with a worker. Placing them again.")

    def _run_once(self, step: str, function: Callable[[Threads, Device], Any]) -> Any:
        started, threads, known = (
            time.perf_counter(),
            self.scheduler.threads(),
            self.profile.workers,
        )
        worker = max(
            threads, key=lambda w: (w in known and known[w].device.startswith("gpu"), threads[w])
        )
        key = fresh_name(step)
        arguments = self._request.placement, self.device, threads[worker], function
        (report,) = self.scheduler.get(
            {key: Task(key, tasks.run_once, *arguments)}, [key], {key: worker}
        )
        return self._recorded(step, started, report)

    def _recorded(self, step: str, started: float, report: tasks.Report) -> Any:
        loads = report.profile.workers
        busy = sum(load.seconds for load in loads.values())
        self.record(Profile({step: Phase(1, time.perf_counter() - started, busy)}, loads))
        return report.value

    def _run(self, step: str, operation: Callable[[tasks.Visit], Any]) -> Any:
        threads = self.scheduler.threads()
        if self._graphs and (reason := self._pace.reason_to_move(threads)):
            logger.info("Placing the blocks afresh, as %s", reason)
            self._graphs = None
        graphs = self._graphs = self._graphs or self._place(threads)

        started = time.perf_counter()
        graph, mapped, keys = graphs.build(step, replace(self._request, operation=operation))
        pins = dict(zip(mapped, self._owners, strict=True))
        report = tasks.combine(*self.scheduler.get(graph, keys, pins))
        loads = report.profile.workers
        self._probe = report.probe if self._probe is None else self._probe
        if report.probe != self._probe:
            raise ValueError(
                "The points changed between two readings. A lazy source must give the same rows in "
                "the same order every time: save it to files first, or persist it."
            )
        if step == "assign":
            if report.n_uploaded and step not in self.profile.phases:
                logger.info(
                    "%d blocks have no room on their GPU: each pass uploads them", report.n_uploaded
                )
            self._pace.passed(loads)
        return self._recorded(step, started, report)

    def _place(self, threads: Mapping[str, int]) -> PassGraphs:
        started, points = time.perf_counter(), self.sources[0]
        row_bytes = points.shape[1] * points.dtype.itemsize
        budget = self._budget(threads, row_bytes)
        sizes = self._block_sizes(threads, row_bytes, streamed=budget.held_share < 1)
        n_held = bisect.bisect(list(itertools.accumulate(sizes)), budget.held_share * len(points))
        if n_held < len(sizes):
            size, held = format_bytes(len(points) * row_bytes), f"{n_held} of {len(sizes)} blocks"
            logger.info("Holding %s in memory; the rest of the %s is read in each pass", held, size)

        # Blocks that stay as they are, Dask need not compute again: release them only afterwards.
        self._end_placement()
        earlier, self.scheduler = self.scheduler, self.scheduler.another()
        if sizes != self._sizes:
            earlier.release()
        self._sizes = sizes
        try:
            graphs = self._hold(sizes, n_held, self._pace.capacities(threads))
        finally:
            earlier.release()

        self._placement = fresh_name("placement")
        self._request = tasks.Request(
            placement=self._placement,
            device=self.device,
            edges=(*first_rows(sizes), len(points)),
            probe_stride=len(points) // _PROBED_ROWS + 1 if isinstance(points, da.Array) else 0,
            n_held=n_held,
            hint_bytes=budget.hint_bytes,
            operation=id,
        )
        seconds = time.perf_counter() - started
        self._pace.placed(threads, seconds)
        self.record(Profile({"load": Phase(1, seconds)}))
        return graphs

    def _block_sizes(
        self, threads: Mapping[str, int], row_bytes: int, streamed: bool
    ) -> tuple[int, ...]:
        points = self.sources[0]
        # Unequal shares take smaller blocks.
        n_slots = sum(threads.values()) * (4 if self._pace.is_uneven else 1)
        if self.scheduler.client is None and kernels_for(self.device).xp is not np:
            n_slots = 1  # the threads would only share one GPU
        elif least := self.scheduler.least_work:
            n_slots = max(1, min(n_slots, pass_work(len(points), self.k, points.shape[1]) // least))
        if self.count and (self.count % n_slots == 0 or self.count >= 3 * n_slots):
            return self._sizes  # these still share out well, and new ones would all be read again
        if isinstance(points, da.Array):
            chunks, on_gpu = points.chunks[0], is_cupy(meta_from_array(points))
        else:  # blocks that are sent to workers must stay small
            chunks, on_gpu = [len(points)], is_cupy(points) and self.scheduler.client is None
        on_gpu &= self.device != "cpu"
        return layout.block_sizes(chunks, row_bytes, n_slots, self.k, streamed, on_gpu)

    def _budget(self, threads: Mapping[str, int], row_bytes: int) -> layout.Budget:
        if self._persist is True or is_computed(self.sources[0]):
            return layout.Budget()
        # A worker's first figure stands, as later ones would count these very blocks.
        self._spare = {**self.scheduler.spare_memory(), **self._spare}
        spare = sum(max(self._spare.get(worker, 0), 0) for worker in threads)
        budget = layout.Budget.of(len(self.sources[0]), row_bytes, spare, sum(threads.values()))
        return budget if self._persist else replace(budget, held_share=0)

    def _hold(
        self, sizes: tuple[int, ...], n_held: int, capacities: dict[str, float]
    ) -> PassGraphs:
        scheduler, held = self.scheduler, []
        streamed: list[da.Array | None] = []
        self._owners = []

        def owners(holders: list[str | None]) -> list[str]:
            # The points decide, and weights follow. Held blocks and others are shared out apart.
            self._owners = self._owners or [
                *layout.owners(sizes[:n_held], holders, capacities),
                *layout.owners(sizes[n_held:], [None] * (len(sizes) - n_held), capacities),
            ]
            return self._owners

        for source in self.sources:
            if not isinstance(source, da.Array):
                held.append(scheduler.send(source, sizes, owners([None] * n_held)))
                streamed.append(None)
                continue
            source, is_whole = source.rechunk((sizes, -1)), n_held == len(sizes)
            blocks = (
                scheduler.hold(source if is_whole else source.blocks[:n_held]) if n_held else []
            )
            held.append(scheduler.move(blocks, owners(scheduler.holders(blocks))[:n_held]))
            streamed.append(None if is_whole else source)
        return PassGraphs(streamed, held, len(sizes))

    def _end_placement(self) -> None:
        placement, self._placement = self._placement, None
        if placement:
            self.scheduler.everywhere(hints.end, placement)
