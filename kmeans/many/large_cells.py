"""The rows of a cell that no one worker should gather, as an array of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import dask
import dask.array as da
import numpy as np

from kmeans.engine.arrays import first_rows, fresh_name
from kmeans.engine.deal import Deal
from kmeans.engine.dealers import Dealer
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.recovery import compute
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.preparers import Conversion
from kmeans.many.routing import along
from kmeans.reading import chunks


@dataclass(frozen=True)
class _Picker:
    dealer: Dealer
    device: Device
    conversion: Conversion | None

    def pick(
        self, cell: int, first: int, given: DeviceArray, extras: DeviceArray | None
    ) -> tuple[DeviceArray, DeviceArray | None]:
        """A chunk's rows of the `cell`, and their extras."""
        kernels = kernels_for(self.device, given)
        visit = Visit(kernels, given, extras, first, conversion=self.conversion)
        positions, ranks = np.nonzero(self.dealer.cells(visit) == cell)
        rows = to_host(self.dealer.rows(visit, positions, ranks))
        return rows, None if extras is None else to_host(extras)[positions]


def lazy_cells(
    deal: Deal, runner: PassRunner, cells: np.ndarray, like: DeviceArray
) -> Iterator[tuple[int, DeviceArray, DeviceArray | None]]:
    """Each cell, with rows `like` these and any extras. They rest on the chunks that have any.

    They do not rest on the placed blocks, which a lost worker would take with it.
    """
    if len(cells) == 0:
        return
    source, *others = runner.sources
    rows = source if isinstance(source, da.Array) else chunks.from_views(source)
    blocks, firsts = chunks.blocks_of(rows), first_rows(rows.chunks[0])
    extras = chunks.blocks_of(along(rows, others[0])) if others else [None] * len(blocks)
    is_sent = runner.scheduler.client is not None and rows is not source
    picker = _Picker(deal.dealer, runner.options.device, runner.options.conversion)
    shared = dask.delayed(picker, name=fresh_name("dealer"), traverse=False)
    pick = dask.delayed(_Picker.pick, name="kmeans-deal")
    metas = [like, *(np.empty((0, other.shape[1]), other.dtype) for other in others)]

    for cell, sizes in zip(cells.tolist(), deal.sizes_by_chunk(cells, rows.chunks[0]), strict=True):
        filled = np.flatnonzero(sizes)
        parts = [pick(shared, cell, firsts[i], blocks[i], extras[i]) for i in filled]
        arrays = []
        for place, meta in enumerate(metas):
            calls = [itemgetter(place)] * len(parts)
            layout = [sizes[filled].tolist(), meta.shape[1:]]
            arrays.append(chunks.from_calls("cell", calls, layout, meta, parts))
        if is_sent:  # a graph must not carry this process's rows
            arrays = list(compute(*arrays, on=Threads()))
        yield cell, arrays[0], arrays[1] if others else None
