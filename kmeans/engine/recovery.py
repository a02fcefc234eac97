"""Try again after a loss, for as long as that can be put down to bad luck."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sized
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import dask
from dask.local import nested_get
from dask.task_spec import List, Task, TaskRef

from kmeans.engine.arrays import fresh_name
from kmeans.engine.interface import BlocksLostError, Scheduler
from kmeans.engine.schedulers import is_inherited, scheduler_for

logger = logging.getLogger("kmeans")

Result = TypeVar("Result")

MAX_LOSSES = 8  # with no progress between; more means that the work itself kills the workers
_WORKERS_FOR_ONE_MORE = 4  # a large cluster loses more


def despite_losses(scheduler: Scheduler, attempt: Callable[[], Result], done: Sized = ()) -> Result:
    """The result of `attempt`, called again after each loss. It progresses if `done` grows."""
    losses = n_workers = 0
    while True:
        n_workers, n_done = max(n_workers, len(scheduler.threads())), len(done)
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


def gathered(
    scheduler: Scheduler,
    graph: Mapping[Any, Any],
    keys: list[Any],
    take: Callable[[Any], Any] = lambda value: value,
) -> list[Any]:
    """`take` of each key's value, computed on any workers. None is taken twice."""
    scheduler, taken = scheduler.another(), list[Any]()

    def attempt() -> list[Any]:
        with closing(scheduler.results(graph, keys[len(taken) :])) as values:
            for value in values:
                taken.append(take(value))
        return taken

    return despite_losses(scheduler, attempt, taken)


def compute(*collections: Any, on: Scheduler | None = None) -> tuple[Any, ...]:
    """`dask.compute`, which never waits for a cluster in vain. By default it is Dask's choice."""
    client: Any = on.client if on else getattr(dask.base.get_scheduler(), "__self__", None)
    get: Any = "threads" if on else None
    if hasattr(client, "scheduler_info"):
        get = "threads" if is_inherited(client) else partial(_get, on or scheduler_for(client))
    return tuple(dask.compute(*collections, scheduler=get))


def _get(scheduler: Scheduler, expression: Any, keys: list[Any]) -> Any:
    flat, name = list(dask.core.flatten(keys)), fresh_name("gather")
    graph = {**expression.__dask_graph__(), name: Task(name, list, List(*map(TaskRef, flat)))}
    (values,) = gathered(scheduler, graph, [name])
    return nested_get(keys, dict(zip(flat, values, strict=True)))
