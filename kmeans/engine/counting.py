"""Count a lazy array's rows. Blocks can be planned only once that is done."""

from __future__ import annotations

import math

import dask
import dask.array as da

from kmeans.engine.arrays import has_unknown_rows, row_count, sparse_meta
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.sparse.rows import SparseRows


def with_known_size(array: DeviceArray | da.Array, scheduler: Scheduler) -> DeviceArray | da.Array:
    """`array`, with its chunks' rows known, and about how many values a sparse row has.

    Unknown rows take a reading of every chunk. The values are estimated from three.
    """
    meta, is_unknown = sparse_meta(array), has_unknown_rows(array)
    if not is_unknown and (meta is None or not math.isnan(meta.filled)):
        return array
    if not isinstance(array, da.Array):  # it has no rows
        return SparseRows.none(array.dtype, 0, array.shape[1])
    scheduler.prepare_for(array)
    count = array.numblocks[0]
    counted = array if is_unknown else array.blocks[sorted({0, count // 2, count - 1})]
    measure = dask.delayed(_rows_and_values, name="kmeans-count")
    counts = compute(*map(measure, counted.to_delayed().flat), on=scheduler)
    sizes, n_stored = zip(*counts, strict=True)
    chunks = (sizes, *array.chunks[1:]) if is_unknown else array.chunks
    if meta is not None:
        meta = SparseRows.none(array.dtype, sum(n_stored) / max(sum(sizes), 1))
    return da.Array(array.dask, array.name, chunks, meta=array if meta is None else meta)


def _rows_and_values(chunk: DeviceArray) -> tuple[int, int]:
    return row_count(chunk), len(chunk.values) if isinstance(chunk, SparseRows) else 0
