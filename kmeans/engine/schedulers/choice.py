"""Choose where graphs run: on a Dask cluster, or on this process's threads."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import dask.array as da

from kmeans.dask_internals import is_inherited
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.threads import Threads

if TYPE_CHECKING:
    from distributed import Client


def scheduler_for(client: Client | None) -> Scheduler:
    """`client`'s cluster, else the current client's, else threads."""
    if client is None and "distributed" not in sys.modules:  # importing it takes a while
        return Threads()
    import distributed

    from kmeans.engine.schedulers.cluster import Cluster

    if client is None:
        with suppress(ValueError):
            distributed.get_worker()
            return Threads()  # a task that waited for more tasks could deadlock the cluster
        try:
            client = distributed.default_client()
        except ValueError:
            return Threads()
        if is_inherited(client):
            return Threads()
    if not isinstance(client, distributed.Client):
        raise TypeError(
            f"client must be a distributed.Client, not {type(client).__name__}. "
            "Pass Client(address) or Client(cluster)."
        )
    if is_inherited(client):
        raise ValueError(
            "client belongs to the process that this one was forked from, and cannot work here. "
            "Make a new Client(address), or pass none to use this process's threads."
        )
    return Cluster(client)


@contextmanager
def following(scheduler: Scheduler, *arrays: object) -> Iterator[Scheduler]:
    """`scheduler` or, if that is only threads, the cluster on which the `arrays` are persisted."""
    distributed = None if scheduler.client else sys.modules.get("distributed")
    layers = (
        layer
        for array in arrays
        if distributed and isinstance(array, da.Array) and not da.array_expr_enabled()
        for layer in array.dask.layers.values()
    )
    futures = distributed and distributed.futures_of(
        [dict(layer) for layer in layers if layer.is_materialized()]
    )
    if not (distributed and futures):
        yield scheduler
    elif futures[0].client:
        yield scheduler_for(futures[0].client)
    else:  # they have come as a task's argument; the task gives up its thread while it waits
        with distributed.worker_client() as client:
            yield scheduler_for(client)
