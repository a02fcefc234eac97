"""Tell an adaptive cluster how much work a job has.

Such a cluster grows with the tasks that wait. A job's own never do, as it makes them for the
workers that are there. So it leaves placeholders with the scheduler, which do no work.
"""

from __future__ import annotations

from typing import Any

import dask
from dask.utils import parse_timedelta

from kmeans.engine.arrays import fresh_name

_MOST_PLACEHOLDERS = 5000


class Demand:
    """One job's placeholders."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._first: list[Any] = []
        self._more: list[Any] = []
        # A client that knows only an address cannot tell.
        self._may_adapt = client.cluster is None or bool(getattr(client.cluster, "_adaptive", None))

    def ask_for_a_worker(self) -> None:
        """The task's result then keeps that worker, which would be retired if it held nothing."""
        if not self._first:
            self._first.append(self._client.submit(int, key=fresh_name("wanted")))

    def expect(self, seconds: float) -> None:
        """Raise the demand to what Dask would make of tasks that take so long in all."""
        if not self._may_adapt:
            return
        each = parse_timedelta(dask.config.get("distributed.scheduler.unknown-task-duration"))
        count = min(int(seconds / each), _MOST_PLACEHOLDERS)
        if count > len(self._more):
            name, numbers = fresh_name("more-wanted"), range(count - len(self._more))
            with dask.annotate(resources={name: 1}):  # no worker has it, so they go on waiting
                self._more += self._client.map(int, numbers, key=[(name, i) for i in numbers])

    def withdraw(self) -> None:
        for futures in self._first, self._more:
            while futures:
                futures.pop().release()
