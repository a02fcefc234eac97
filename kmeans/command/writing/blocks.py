"""One pass that labels the points, and brings back what is made of each block, in row order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.core
import numpy as np
import pandas as pd
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from kmeans.engine import watchdog
from kmeans.engine.arrays import first_rows, fresh_name
from kmeans.reading import Points

if TYPE_CHECKING:
    from distributed import Client, Future


@dataclass(frozen=True)
class Labelled:
    """A block of rows, and its part of `Model.assign`'s table."""

    rows: np.ndarray
    table: pd.DataFrame


Jobs = Sequence[Callable[[Labelled], Any]]


def visit(
    client: Client, points: Points, assigned: Any, jobs: Jobs
) -> Generator[list[Any], None, None]:
    """What `jobs` return for each block. `assigned` is `Model.assign` of the lazy `points`.

    The jobs and the labels share one reading of a block. Only a few blocks are under way at a
    time, so a slow disk holds the workers back rather than filling their memory.
    """
    graph = dict(points.array.dask)
    tables = _tables(points, assigned, graph)
    name, shared = fresh_name("label"), fresh_name("centroids")
    # The centroids and the jobs travel once, not with every block.
    constants = {key: node for key, node in graph.items() if isinstance(node, DataNode)}
    sent = client.get({shared: DataNode(shared, (constants, jobs))}, shared, sync=False)
    most, under_way = 2 * sum(client.nthreads().values()), deque["Future"]()

    def next_result() -> list[Any]:
        result: list[Any] = watchdog.wait(client, partial(client.gather, under_way[0]))
        under_way.popleft().release()
        return result

    try:
        for index, (rows, table) in enumerate(zip(_keys(points.array), tables, strict=True)):
            graph[name] = Task(name, Labelled, TaskRef(rows), table)
            own = {key: task for key, task in cull(graph, name)[0].items() if key not in constants}
            run = partial(_run, own, name)
            under_way.append(client.submit(run, sent, key=(name, index)))
            if len(under_way) >= most:
                yield next_result()
        while under_way:
            yield next_result()
    finally:
        for future in (*under_way, sent):
            future.release()


def _tables(points: Points, assigned: Any, graph: dict[Any, Any]) -> list[Task | TaskRef]:
    """Each block's table. What they rest on is added to `graph`, unfused."""
    if not hasattr(assigned, "data_vars"):
        partitions = assigned.to_delayed(optimize_graph=False)
        graph.update(partitions[0].dask)
        return [TaskRef(partition.key) for partition in partitions]
    labels, distances = assigned["cluster"].data, assigned["distance"].data
    graph.update({**labels.dask, **distances.dask})
    strips = zip(first_rows(points.array.chunks[0]), _keys(labels), _keys(distances), strict=True)
    return [Task(None, _pixel_table, first, *map(TaskRef, keys)) for first, *keys in strips]


def _keys(array: Any) -> Iterator[Any]:
    return iter(dask.core.flatten(array.__dask_keys__()))


def _pixel_table(first_row: int, labels: np.ndarray, distances: np.ndarray) -> pd.DataFrame:
    rows = np.arange(first_row, first_row + labels.size)
    columns = {"row": rows, "cluster": labels.ravel(), "distance": distances.ravel()}
    return pd.DataFrame(columns, copy=False)


def _run(graph: dict[Any, Any], key: str, shared: tuple[dict[Any, Any], Jobs]) -> list[Any]:
    """A block's whole graph runs as one task, so that its rows are neither stored nor moved."""
    constants, jobs = shared
    block = dask.core.get({**graph, **constants}, key)
    return [job(block) for job in jobs]
