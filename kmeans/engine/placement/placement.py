"""Keep the rows in blocks on the workers, whatever happens to the workers.

There is one remedy for a lost block, a newcomer and a slow worker alike: share the blocks out anew.
Rows that stay with their worker keep their memory and their hints.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
from dask.task_spec import List
from dask.typing import Key
from dask.utils import format_bytes

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import bytes_of_a_row, is_computed
from kmeans.engine.placement import layout
from kmeans.engine.placement.budget import Budget
from kmeans.engine.placement.holding import Holding
from kmeans.engine.placement.plan import Needs, Persist, Plan, planned
from kmeans.engine.placement.rebalancing import Rebalancer
from kmeans.engine.schedulers.interface import Memory, Scheduler, worker_timeout
from kmeans.kernels.arrays import DeviceArray, is_cupy

logger = logging.getLogger("kmeans")

_WEIGHT_BYTES = 16  # as it is given, and as the kernels take it


class PlacedBlocks(NamedTuple):
    """The blocks of one plan, as tasks take them."""

    plan: Plan
    nodes: list[List]  # for each block: its rows, and perhaps their weights
    upstream: dict[Key, Any]  # the tasks that streamed blocks rest on
    threads: Mapping[str, int]  # the owners'
    is_one_task_a_worker: bool  # or else one a block


class Placement:
    """The blocks of 2-D `sources` with the same, known rows: the points, and perhaps weights."""

    def __init__(self, sources: Sequence[DeviceArray | da.Array], scheduler: Scheduler) -> None:
        self.points = sources[0]
        self.plan: Plan | None = None
        self.rebalancer = Rebalancer()
        self._scheduler = scheduler
        self._holdings = [Holding(source, scheduler) for source in sources]
        self._memory: dict[str, Memory] = {}

    def place(
        self, needs: Needs, copy_bytes: int, mapped: Callable[[da.Array], da.Array]
    ) -> PlacedBlocks:
        """Share the blocks out among the present workers, and bring each to its owner.

        A converted copy of a row takes `copy_bytes`. Lazy points are `mapped` as they are read.
        """
        threads, budget = self._once_there_is_room(needs.persist, copy_bytes)
        started, capacities = time.perf_counter(), self.rebalancer.capacities(threads)
        self.plan = plan = planned(self.points, needs, budget, threads, capacities, self.plan)
        if needs.persist and plan.n_held < len(plan.sizes):
            held = f"{plan.n_held} of {len(plan.sizes)} blocks"
            size = format_bytes(len(self.points) * bytes_of_a_row(self.points))
            logger.info("Holding %s in memory; the rest of the %s is read in each pass", held, size)

        if self._scheduler.is_stranded():
            self.close()
        for holding in self._holdings:
            holding.cut(plan.sizes, plan.n_held)
        holders = self._holdings[0].read(mapped)  # the points decide, and weights follow
        for weights in self._holdings[1:]:
            weights.read()
        self.plan = plan = plan.settled(holders)
        upstream: dict[Key, Any] = {}
        nodes = [h.bring(plan.owners, threads) + h.readers(upstream) for h in self._holdings]
        self.rebalancer.placed(threads, time.perf_counter() - started)
        blocks = [List(*arrays) for arrays in zip(*nodes, strict=True)]
        return PlacedBlocks(plan, blocks, upstream, threads, self._fit_at_once(plan))

    def close(self) -> None:
        """Drop all the blocks."""
        for holding in self._holdings:
            holding.close()

    def _once_there_is_room(
        self, persist: Persist, copy_bytes: int
    ) -> tuple[Mapping[str, int], Budget]:
        """The workers and their budget. A job that has begun waits for lost ones to come back."""
        deadline = time.monotonic() + (worker_timeout() if self.plan else 0)
        has_warned = False
        while True:
            threads = self._scheduler.threads()
            try:
                return threads, self._budget(threads, persist, copy_bytes)
            except MemoryError:
                if time.monotonic() >= deadline:
                    raise
            if not has_warned:
                has_warned = True
                logger.warning("The workers that are left have no room for the points. Waiting.")
            time.sleep(1)

    def _budget(self, threads: Mapping[str, int], persist: Persist, copy_bytes: int) -> Budget:
        n, row_bytes = len(self.points), bytes_of_a_row(self.points)
        row_bytes += _WEIGHT_BYTES * (len(self._holdings) - 1)
        is_cluster = self._scheduler.client is not None
        is_sent = is_cluster and not isinstance(self.points, da.Array)
        is_free = is_computed(self.points) and not is_sent
        weighs_rows = persist is not True and not is_free
        weighs_copies = persist == "auto" and n * copy_bytes > layout.STREAMED_BLOCK_BYTES
        if is_cluster or weighs_rows or weighs_copies:
            # A worker's first figure stands, as later ones would count these very blocks.
            self._memory = {**self._scheduler.memory(), **self._memory}
        spare = sum(max(self._memory[w].spare, 0) for w in threads if w in self._memory)

        budget = Budget()
        if is_sent:
            budget = Budget.of_sent(n, row_bytes, self._memory, threads)
        elif weighs_rows:
            budget = Budget.of(n, row_bytes, spare, sum(threads.values()))
            budget = budget if persist else replace(budget, held_share=0)
        if weighs_copies:
            held_bytes = 0 if is_free else budget.held_share * row_bytes
            return budget.with_copies(copy_bytes, spare / n - held_bytes)
        return budget if persist else replace(budget, converted_share=0)

    def _fit_at_once(self, plan: Plan) -> bool:
        """Whether one task may take all of a worker's blocks. None of them can then be spilled."""
        if plan.needs.sizes or plan.n_held < len(plan.sizes):
            return False
        if self._scheduler.client is None:
            return True
        on_gpu, row_bytes = is_cupy(meta_of(self.points)), bytes_of_a_row(self.points)
        room = {w: layout.share_bytes(memory.limit, on_gpu) for w, memory in self._memory.items()}
        for owner, size in zip(plan.owners, plan.sizes, strict=True):
            room[owner] = room.get(owner, 0) - size * row_bytes
        return min(room.values()) >= 0
