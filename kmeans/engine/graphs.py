"""The Dask graphs of one placement. An epoch is `PassGraphs.round`: map, reduce, update.

Each graph is a fresh one over the same blocks, so the lineage stays flat.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef
from toolz import groupby

from kmeans.engine import replicas
from kmeans.engine.arrays import fresh_key, fresh_name, shared
from kmeans.engine.interface import Scheduler
from kmeans.engine.reduction import Graph, unless_cancelled
from kmeans.engine.shares import Share, Terms
from kmeans.engine.team import SWAP, Seat

_OBJECTS = np.empty(0, object)


class PassGraphs:
    """Builds the graphs over blocks that have their owners."""

    def __init__(
        self,
        scheduler: Scheduler,
        terms: Terms,
        spans: Sequence[range],
        owners: Sequence[str],
        threads: Mapping[str, int] | None,
        sources: Sequence[tuple[list[Any], da.Array | None]],
    ) -> None:
        """Each source is its held blocks, and the array that the others are streamed from.

        With the workers' `threads`, all of a worker's blocks are one share. Else each is its own.
        """
        self.scheduler, self.lease, self.team = scheduler, terms.lease, [*dict.fromkeys(owners)]
        self.rows = Counter[str]()  # that each worker has
        for owner, span in zip(owners, spans, strict=True):
            self.rows[owner] += len(span)
        self._name = cache(fresh_name)
        self._upstream: dict[Any, Any] = {}
        nodes = [held + self._readers(array, len(held)) for held, array in sources]
        blocks = [List(*arrays) for arrays in zip(*nodes, strict=True)]
        shares = groupby(owners.__getitem__ if threads else int, range(len(spans))).values()
        self.owners = [owners[share[0]] for share in shares]
        self._shares: list[GraphNode] = [
            Task(
                None,
                partial(Share, terms, threads[owner] if threads else 1, [spans[i] for i in share]),
                List(*(blocks[i] for i in share)),
            )
            for owner, share in zip(self.owners, shares, strict=True)
        ]
        if threads and scheduler.client is None:  # the blocks are at hand, so no pass need do this
            self._shares = [DataNode(None, share({})) for share in self._shares]

    def round(self, step: str, order: replicas.Order) -> Graph:
        """Map the replicas' pass over the shares, reduce, and update every replica."""
        graph = self._over(step, step, replicas.map_share, order).reduced(self._name("reduce"))
        name, inputs = self._name("update"), (replace(order, algorithm=None), TaskRef(*graph.keys))
        updates = [graph.add(name, worker, replicas.update, *inputs) for worker in self.team]
        return graph._replace(keys=updates)

    def fused_rounds(self, step: str, order: replicas.Order) -> Graph:
        """Several rounds as one task a worker. Unless they only swap, each must have one share."""
        name = step if step == SWAP else "assign-reduce-update"
        return self._over(step, name, partial(replicas.fused_rounds, self.team), order)

    def summed(
        self, step: str, function: Callable[[Share, Any], Any], argument: Any, most: int = 1
    ) -> Graph:
        """`mapped`, with the results added up until at `most` so many are left."""
        return self.mapped(step, function, argument).reduced(self._name("reduce"), most)

    def mapped(self, step: str, function: Callable[[Share, Any], Any], argument: Any) -> Graph:
        """``function(share, argument)`` for each share, on its owner."""
        name, function = self._name(step), partial(unless_cancelled, function)
        node = self.scheduler.argument(argument, self.owners)
        keys = [fresh_key(name) for _ in self._shares]
        # For one share, building a Dask array would take as long as a small fit's epoch.
        if len(keys) == 1 or da.array_expr_enabled():
            pairs = zip(keys, self._shares, strict=True)
            tasks = [Task(key, function, share, node) for key, share in pairs]
        else:
            inputs = self._array, shared(fresh_name("centroids"), node)
            tasks = _with_inputs(da.map_blocks(function, *inputs, name=name, meta=_OBJECTS), keys)
        graph = {**self._upstream, **dict(zip(keys, tasks, strict=True))}
        return Graph(graph, keys, dict(zip(keys, self.owners, strict=True)))

    def _over(self, step: str, name: str, function: Callable[..., Any], order: Any) -> Graph:
        """`mapped` or, for a `step` that needs no block, the same with a seat for each worker."""
        if step != SWAP:
            return self.mapped(name, function, order)
        graph, node = Graph({}, [], {}), self.scheduler.argument(order, self.team)
        keys = [graph.add(self._name(name), worker, function, Seat(), node) for worker in self.team]
        return graph._replace(keys=keys)

    @cached_property
    def _array(self) -> da.Array:
        """The points, with a chunk for each share."""
        name = fresh_name("share")
        chunks = {(name, index): share for index, share in enumerate(self._shares)}
        return da.Array(chunks, name, ((1,) * len(chunks),), meta=_OBJECTS)

    def _readers(self, source: da.Array | None, first: int) -> list[Any]:
        """Tasks that read the streamed blocks. They run inside a pass's own."""
        if source is None:
            return []
        graph, readers = dict(dask.optimize(source)[0].dask), []
        for index in range(first, source.numblocks[0]):
            key = source.name, index, 0
            while isinstance(graph[key], Alias) and key != graph[key].target in graph:
                key = graph[key].target
            readers.append(graph[key] if isinstance(graph[key], Task) else Alias(key))
        needed = [key for reader in readers for key in reader.dependencies if key in graph]
        self._upstream.update(cull(graph, needed)[0])
        return readers


def _with_inputs(mapped: da.Array, keys: Sequence[Any]) -> list[Task]:
    """The tasks of a `map_blocks`, with their inputs inlined so that no worker stores a share."""
    graph = dict(mapped.dask)
    tasks = (graph[key] for key in mapped.__dask_keys__())
    return [
        task.substitute({needed: graph[needed] for needed in task.dependencies}, key)
        for task, key in zip(tasks, keys, strict=True)
    ]
