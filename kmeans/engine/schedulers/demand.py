"""Tell an adaptive cluster how much work a job has.

Such a cluster grows with the tasks that wait. A job's own never do, as it makes them for the
workers that are there. So it leaves placeholders with the scheduler, which do no work.
"""

from __future__ import annotations

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future

from kmeans.dask_internals import is_adaptive
from kmeans.engine.arrays import fresh_name

_MOST_PLACEHOLDERS = 5000


class Demand:
    """One job's placeholders."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._first: list[Future] = []
        self._more: list[Future] = []
        # A client that has only an address cannot tell whether its cluster adapts.
        self._may_adapt = client.cluster is None or is_adaptive(client.cluster)

    def ask_for_a_worker(self) -> None:
        """Leave one task that can run. Its result keeps the new worker from being retired."""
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
