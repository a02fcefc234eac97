"""The Dask graphs over placed blocks. An epoch is `PassGraphs.round`: map, reduce, update.

Each graph is a fresh one over the same blocks, so the lineage stays flat.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from dask.task_spec import DataNode, List, Task
from toolz import groupby

from kmeans.engine.arrays import fresh_name
from kmeans.engine.passes import replicas
from kmeans.engine.passes.hints import Caching
from kmeans.engine.passes.replicas import RoundRequest
from kmeans.engine.passes.shares import Position, Share
from kmeans.engine.passes.team import SWAP, EmptyShare
from kmeans.engine.passes.visits import Operation, PassOptions
from kmeans.engine.placement.placement import PlacedBlocks
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.interface import Node, Scheduler


class PassGraphs:
    """Builds the graphs over one plan's blocks, whose canonical rows begin at `first_rows`."""

    def __init__(
        self,
        scheduler: Scheduler,
        options: PassOptions,
        placed: PlacedBlocks,
        first_rows: Sequence[int],
    ) -> None:
        plan, is_together = placed.plan, placed.is_one_task_a_worker
        self.scheduler = scheduler
        self.lease = options.lease
        self.rows = Counter[str]()  # of each owner
        for owner, size in zip(plan.owners, plan.sizes, strict=True):
            self.rows[owner] += size
        self.team = list(self.rows)
        self._upstream = placed.upstream
        self._name = cache(fresh_name)

        positions, caching = list(map(Position, plan.spans, first_rows)), Caching.of(plan)
        by_share = [[i] for i in range(len(positions))]
        if is_together:
            by_share = list(groupby(plan.owners.__getitem__, range(len(positions))).values())
        self.shares: list[tuple[str, Node]] = []  # each with its owner
        for blocks in by_share:
            owner = plan.owners[blocks[0]]
            n_threads = placed.threads[owner] if is_together else 1
            make = partial(Share, options, caching, n_threads, [positions[i] for i in blocks])
            share = Task(None, make, List(*(placed.nodes[i] for i in blocks)))
            is_at_hand = is_together and not scheduler.client  # then no pass need make it again
            self.shares.append((owner, DataNode(None, share({})) if is_at_hand else share))

    def map_blocks(
        self, step: str, kernel: Callable[..., Any], argument: object, which: slice = slice(None)
    ) -> Graph:
        """A task ``kernel(share, argument)`` for each share of the blocks, on its owner.

        `dask.array.map_blocks` would give each block a task, and each pass a group of tasks that
        the scheduler never forgets.
        """
        return self._mapped(step, kernel, argument, self.shares[which], self._upstream)

    def summed(self, step: str, operation: Operation, most: int = 1) -> Graph:
        """A pass, with its results added up until at `most` so many are left."""
        return self.map_blocks(step, Share.visit, operation).reduced(self._name("reduce"), most)

    def round(self, step: str, request: RoundRequest) -> Graph:
        """Map the replicas' pass over the blocks, reduce, and update every replica."""
        mapping = self._map_workers if step == SWAP else self.map_blocks
        graph, request = mapping(step, replicas.map_share, request), request.bare()
        graph = graph.reduced(self._name("sum"), len(self.team))  # within each worker
        if len(self.team) > 1:
            graph = graph.followed_by(self._name("reduce"), replicas.reduce, request)
        return graph.followed_by(self._name("update"), replicas.update, request)

    def fused_rounds(self, step: str, request: RoundRequest) -> Graph:
        """Several rounds as one task a worker. Unless they only swap, each must have one share."""
        if step == SWAP:
            return self._map_workers(step, replicas.fused_rounds, request)
        return self.map_blocks("assign-reduce-update", replicas.fused_rounds, request)

    def _map_workers(self, step: str, kernel: Callable[..., Any], argument: object) -> Graph:
        """Like `map_blocks`, for a step that reads no block."""
        return self._mapped(step, kernel, argument, [(w, EmptyShare()) for w in self.team], {})

    def _mapped(
        self,
        step: str,
        kernel: Callable[..., Any],
        argument: object,
        shares: Sequence[tuple[str, Node]],
        upstream: dict[Any, Any],
    ) -> Graph:
        graph, name = Graph(dict(upstream), [], {}), self._name(step)
        owners = [owner for owner, _ in shares]
        nodes = graph.passed_on(
            self._name("centroids"), self.scheduler.argument(argument, owners), owners
        )
        graph.keys.extend(graph.add(name, w, kernel, share, nodes[w]) for w, share in shares)
        return graph
