"""Upload each block as soon as it is read, while its worker's threads read the next ones."""

from __future__ import annotations

import weakref
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import fresh_name
from kmeans.engine.interface import Scheduler
from kmeans.engine.leases import Hints, Lease, lease_named
from kmeans.engine.probes import probed
from kmeans.engine.recovery import gathered
from kmeans.engine.shares import Terms, Visit
from kmeans.kernels.arrays import DeviceArray, finished
from kmeans.kernels.devices import has_gpu, kernels_for, on_card, sharing_memory


def uploading(terms: Terms, blocks: da.Array) -> da.Array:
    """The same `blocks`. On a GPU worker, the task that reads one also starts its upload."""
    start, meta = partial(_start, terms), meta_from_array(blocks)
    return da.map_blocks(start, blocks, name=fresh_name("read"), meta=meta)


def upload_as_they_come(terms: Terms, chunks: da.Array, scheduler: Scheduler) -> None:
    """The same for `chunks` that the workers are persisting. It returns once all are read."""
    (marks,) = dask.optimize(uploading(terms, chunks).map_blocks(len, meta=np.empty((0, 0))))
    gathered(scheduler, dict(marks.dask), [key for (key,) in marks.__dask_keys__()])


def _start(terms: Terms, block: DeviceArray, *, block_info: dict[Any, Any]) -> DeviceArray:
    (first_row, _), _ = block_info[0]["array-location"]
    with suppress(CancelledError):  # Dask may read a lost block again, under terms that have ended
        # A chunk of another kind than its array declares is refused by its first visit.
        if has_gpu(terms.device) and isinstance(block, np.ndarray):
            lease, key = lease_named(terms.lease), (first_row, id(block))
            pool = lease.pool("uploads", 1)
            lease.uploads[key] = pool.submit(_uploaded, lease, terms, first_row, block)
            weakref.finalize(block, lease.uploads.pop, key, None)  # if it is moved or spilled
            if lease.ended.is_set():
                lease.uploads.clear()
    return block


def _uploaded(lease: Lease, terms: Terms, first_row: int, block: DeviceArray) -> Hints:
    lease.raise_if_ended()
    hints, kernels = Hints(), kernels_for(terms.device)
    if terms.probe_stride:
        hints.probes[0] = probed(block, first_row, terms.probe_stride, None, terms.lease)
    with on_card(terms.card), sharing_memory(kernels):
        if kernels.has_room():
            _ = Visit(kernels, block, hints=hints, pending=terms.pending).rows
            finished(hints.rows)
    return hints
