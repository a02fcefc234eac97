"""Upload each block as soon as it is read, while its worker's threads read the next ones."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial

import dask.array as da
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import first_rows, fresh_name
from kmeans.engine.leases import Hints, Lease, lease_named, outer
from kmeans.engine.probes import probed
from kmeans.engine.shares import Terms
from kmeans.kernels.arrays import DeviceArray, finished
from kmeans.kernels.devices import has_gpu, kernels_for, on_card, sharing_memory


def uploading(terms: Terms, blocks: da.Array) -> da.Array:
    """The same `blocks`. On a GPU worker, the task that reads one also starts its upload."""
    start = partial(_start, terms, first_rows(blocks.chunks[0]))
    return da.map_blocks(start, blocks, name=fresh_name("read"), meta=meta_from_array(blocks))


def _start(
    terms: Terms, starts: Sequence[int], block: DeviceArray, *, block_id: tuple[int, int]
) -> DeviceArray:
    first_row = starts[block_id[0]]
    with suppress(CancelledError):
        # A chunk of another kind than its array declares is refused by its first visit.
        if has_gpu(terms.device) and hasattr(block, "__array_interface__"):
            lease, key = lease_named(outer(terms.lease)), (first_row, id(block))
            pool = lease.pool("uploads", 1)
            lease.uploads[key] = pool.submit(_uploaded, lease, terms, first_row, block)
            weakref.finalize(block, lease.uploads.pop, key, None)  # if it is moved or spilled
    return block


def _uploaded(lease: Lease, terms: Terms, first_row: int, block: DeviceArray) -> Hints:
    lease.raise_if_ended()
    hints, kernels = Hints(), kernels_for(terms.device)
    if terms.probe_stride:
        hints.probes[0] = probed(block, first_row, terms.probe_stride, None, terms.lease)
    with on_card(terms.card), sharing_memory(kernels):
        if kernels.has_room():
            hints.rows = finished(kernels.adopt(block))
    return hints
