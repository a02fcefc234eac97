"""Graphs of pinned tasks, and the trees that add up their results."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key
from toolz import groupby, identity, partition_all, unique

from kmeans.dask_internals import is_shuffle_barrier, nodes_of
from kmeans.engine.arrays import fresh_key, fresh_name

FAN_IN = 4  # the most partial results that a process receives in a reduction


class Graph(NamedTuple):
    """Tasks, and the keys whose values are wanted.

    A pinned task runs on its worker alone. If that is lost, so is the graph.
    """

    tasks: dict[Key, Any]
    keys: list[Key]
    pins: dict[Key, str]

    @classmethod
    def of(cls, step: str, worker: str, function: Callable[..., Any], *args: Any) -> Graph:
        """A graph of one task."""
        graph = cls({}, [], {})
        return graph._replace(keys=[graph.add(fresh_name(step), worker, function, *args)])

    def add(self, name: str, worker: str, function: Callable[..., Any], *args: Any) -> Key:
        """Add a task, and return its key."""
        key = fresh_key(name)
        self.tasks[key] = Task(key, unless_cancelled, function, *args)
        self.pins[key] = worker
        return key

    def followed_by(self, name: str, function: Callable[..., Any], *args: Any) -> Graph:
        """This graph with ``function(*args, result)`` for each result, where that is."""
        keys = [self.add(name, self.pins[key], function, *args, TaskRef(key)) for key in self.keys]
        return self._replace(keys=keys)

    def passed_on(self, name: str, argument: Any, workers: Sequence[str]) -> dict[str, Any]:
        """Each worker's node for an `argument`. One that the first holds goes down a tree.

        Worker i hands it to workers 4i + 1 to 4i + 4, so none sends more as the cluster grows.
        """
        workers = list(unique(workers))
        nodes = [argument] * len(workers)
        for i in range(1, len(workers)) if isinstance(argument, Alias) else ():
            nodes[i] = nodes[(i - 1) // FAN_IN]
            if FAN_IN * i + 1 < len(workers):
                nodes[i] = TaskRef(self.add(name, workers[i], identity, nodes[i]))
        return dict(zip(workers, nodes, strict=True))

    def summed(self, keys: Sequence[Key], name: str) -> Key:
        """Add a tree that combines `keys` in order, where they are, and return its root."""
        while len(keys) > 1:
            keys = [self._sum(group, name) for group in partition_all(FAN_IN, keys)]
        return keys[0]

    def reduced(self, name: str, most: int = 1) -> Graph:
        """This graph with its results added up within each worker, and then across them.

        Worker i takes the sums of workers 4i + 1 to 4i + 4, so none gets more as the cluster grows.
        """
        if len(self.keys) == 1:
            return self
        sums = [self.summed(keys, name) for keys in groupby(self.pins.get, self.keys).values()]
        if len(sums) <= most:
            return self._replace(keys=sums)
        for i in reversed(range(len(sums))):
            sums[i] = self._sum([sums[i], *sums[FAN_IN * i + 1 : FAN_IN * (i + 1) + 1]], name)
        return self._replace(keys=sums[:1])

    def _sum(self, keys: Sequence[Key], name: str) -> Key:
        if len(keys) == 1:
            return keys[0]
        return self.add(name, self.pins[keys[0]], combine, *map(TaskRef, keys))


def renamed(graph: Graph) -> Graph:
    """The graph with new keys for the tasks that are not pinned, in their old task groups.

    Dask would not confine a task that it knows already, and would wait for a frozen worker's.
    Its late order to free one pass's chunk can hit the next pass's, which then waits for ever.
    And two live graphs of one source may fuse a key differently, which stalls the later one.

    A graph with a peer-to-peer shuffle keeps its keys, as Dask finds the shuffle by them.
    """
    nodes, mark = nodes_of(graph.tasks), uuid.uuid4().hex
    if any(map(is_shuffle_barrier, nodes)):
        return graph
    names = {
        key: (*key, mark) if isinstance(key, tuple) else f"{key}-{mark}"
        for key in nodes
        if key not in graph.pins
    }
    tasks = {
        names.get(key, key): node.substitute(
            {needed: names[needed] for needed in node.dependencies if needed in names},
            names.get(key, key),
        )
        for key, node in nodes.items()
    }
    return Graph(tasks, [names.get(key, key) for key in graph.keys], graph.pins)


def combine(*partials: Any) -> Any:
    return reduce(operator.add, partials)


def unless_cancelled(function: Callable[..., Any], *args: Any) -> Any:
    """A task's body. Nobody waits for a cancelled one, and its error would only fill the log."""
    with suppress(CancelledError):
        return function(*args)
