"""Try again after a loss, for as long as that can be put down to bad luck."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

import dask
import dask.threaded
from dask.task_spec import List, Task, TaskRef

from kmeans.dask_internals import is_inherited, nested_like
from kmeans.engine.arrays import fresh_name
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.interface import BlocksLostError, Result, Scheduler

logger = logging.getLogger("kmeans")

MAX_LOSSES = 8  # with no progress between; more means that the work itself kills the workers
_WORKERS_FOR_ONE_MORE = 4  # a large cluster loses more


def despite_losses(scheduler: Scheduler, attempt: Callable[[], Result], done: Sized = ()) -> Result:
    """The result of `attempt`, called again after each loss. It progresses if `done` grows."""
    losses = n_workers = 0
    while True:
        n_workers = max(n_workers, len(scheduler.threads()))
        n_done = len(done)
        try:
            return attempt()
        except BlocksLostError as error:
            scheduler.release()
            losses = error.n_losses + (losses if len(done) == n_done else 0)
            if losses >= MAX_LOSSES + n_workers // _WORKERS_FOR_ONE_MORE:
                raise RuntimeError(
                    f"Blocks were lost {losses} times in one pass ({error}). Either workers "
                    "keep dying, often for lack of memory, or the points rest on scattered "
                    "or persisted data that is gone: load them again."
                ) from error
            logger.warning("Blocks were lost (%s). Placing them again.", error)


def compute(*collections: Any, on: Scheduler | None = None) -> tuple[Any, ...]:
    """`dask.compute` that survives lost workers. It runs `on` Dask's choice by default."""
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        # Unless it is given a function, Dask takes the time to import that, and look for a client.
        return tuple(dask.compute(*collections, scheduler=dask.threaded.get))
    client: Any = on.client if on else getattr(dask.base.get_scheduler(), "__self__", None)
    get: Any = "threads" if on else None
    if hasattr(client, "scheduler_info"):
        get = "threads" if is_inherited(client) else partial(_get, on or scheduler_for(client))
    return tuple(dask.compute(*collections, scheduler=get))


def _get(scheduler: Scheduler, expression: Any, keys: list[Any]) -> Any:
    flat, name = list(dask.core.flatten(keys)), fresh_name("gather")
    tasks = {**expression.__dask_graph__(), name: Task(name, list, List(*map(TaskRef, flat)))}
    graph, scheduler = Graph(tasks, [name], {}), scheduler.another()
    (values,) = despite_losses(scheduler, lambda: list(scheduler.results(graph)))
    return nested_like(keys, dict(zip(flat, values, strict=True)))
