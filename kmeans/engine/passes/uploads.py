"""Upload each block as soon as it is read, while its worker's threads read the next ones."""

from __future__ import annotations

import weakref
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import fresh_name, sparse_meta
from kmeans.engine.passes.hints import Hints
from kmeans.engine.passes.probes import probed
from kmeans.engine.passes.visits import PassOptions, Visit
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.leases import Lease, Shelf, lease_named
from kmeans.kernels.arrays import DeviceArray, finished, is_cupy
from kmeans.kernels.devices import await_chunk, has_gpu, kernels_for, on_card, sharing_memory

UPLOADS = Shelf[tuple[int, int], Future[Hints]]()  # by a block's first row and id


def uploading(scheduler: Scheduler, options: PassOptions, blocks: da.Array) -> da.Array:
    """The same `blocks`. On a GPU worker, the task that reads one also starts its upload."""
    meta = meta_from_array(blocks)
    if options.device == "cpu" or is_cupy(meta) or sparse_meta(blocks) is not None:
        return blocks
    if not any(scheduler.everywhere(has_gpu, options.device).values()):
        return blocks
    return da.map_blocks(partial(_start, options), blocks, name=fresh_name("read"), meta=meta)


def take_upload(lease: Lease, first_row: int, block: DeviceArray, hints: Hints) -> None:
    """Wait for the work that brings the `block` onto a GPU, and add any upload to the `hints`."""
    await_chunk(block)
    if upload := lease[UPLOADS].pop((first_row, id(block)), None):
        early = upload.result()
        hints.probes = early.probes | hints.probes
        if hints.rows is None and early.rows is not None:
            hints.rows = early.rows
            hints.is_converted = early.is_converted
            hints.kept = early.kept
            hints.divisors = early.divisors


def _start(options: PassOptions, block: DeviceArray, *, block_info: dict[Any, Any]) -> DeviceArray:
    (first_row, _), _ = block_info[0]["array-location"]
    with suppress(CancelledError):  # Dask may read a lost block again after the lease has ended
        # A chunk of another kind than its array declares is refused by its first visit.
        if has_gpu(options.device) and isinstance(block, np.ndarray):
            lease = lease_named(options.lease)
            uploads, key = lease[UPLOADS], (first_row, id(block))
            pool = lease.pool("uploads", 1)
            uploads[key] = pool.submit(_uploaded, lease, options, first_row, block)
            weakref.finalize(block, uploads.pop, key, None)  # if it is moved or spilled
            if lease.ended.is_set():
                uploads.clear()
    return block


def _uploaded(lease: Lease, options: PassOptions, first_row: int, block: DeviceArray) -> Hints:
    lease.raise_if_ended()
    hints, kernels = Hints(), kernels_for(options.device)
    probed([block], first_row, options.probe_stride, hints.probes, options.lease)
    with on_card(options.card), sharing_memory(kernels):
        if kernels.has_room():
            _ = Visit(kernels, block, conversion=options.conversion, hints=hints).rows
            finished(hints.rows)
    return hints
