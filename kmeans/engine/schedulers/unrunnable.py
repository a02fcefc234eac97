"""Ask the scheduler whether results rest on a task that no worker may run. Dask would wait."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from dask.utils import key_split
from distributed import Scheduler
from distributed.scheduler import TaskState


class Unrunnable(NamedTuple):
    """A task whose restrictions no worker meets."""

    name: str
    needs: str
    is_orphaned: bool  # its workers have left, and none will come back under the same address


def unrunnable(keys: Collection[Any], dask_scheduler: Scheduler) -> Unrunnable | None:
    """One such task that any of the `keys` waits for. An orphaned one comes first."""
    wanted, seen = set(keys), set[TaskState]()
    orphans = [task for task in dask_scheduler.unrunnable if _is_orphaned(task, dask_scheduler)]
    # A worker that is paused or retiring meets no restriction, but the roster sees to those.
    are_all_running = len(dask_scheduler.running) == len(dask_scheduler.workers)
    for task in [*orphans, *(dask_scheduler.unrunnable if are_all_running else ())]:
        if _holds_up(task, wanted, seen):
            places = sorted({*(task.worker_restrictions or ()), *(task.host_restrictions or ())})
            needs = ", ".join(map(str, [*places, *(task.resource_restrictions or ())]))
            return Unrunnable(key_split(task.key), needs, task in orphans)
    return None


def _is_orphaned(task: TaskState, scheduler: Scheduler) -> bool:
    if task.loose_restrictions or task.host_restrictions or not task.worker_restrictions:
        return False
    return all("://" in str(w) and w not in scheduler.workers for w in task.worker_restrictions)


def _holds_up(task: TaskState, wanted: set[Any], seen: set[TaskState]) -> bool:
    """Whether a `wanted` key waits for the `task`. Those `seen` before lead to none."""
    waiting = [task]
    while waiting:
        if (task := waiting.pop()) in seen:
            continue
        if task.key in wanted:
            return True
        seen.add(task)
        waiting.extend(task.waiters or ())
    return False
