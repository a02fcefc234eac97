"""One look at the rows as they are given: which are kept, the columns' moments, the first defect.

A plain fit never needs it, except to name a defect that its scan has met.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import cast

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import TaskRef

from kmeans.engine.arrays import fresh_name, row_count, views
from kmeans.engine.interface import Scheduler
from kmeans.engine.recovery import compute, gathered
from kmeans.engine.reduction import FAN_IN, Graph, combine
from kmeans.engine.schedulers import threads_here
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Defect, Preparation
from kmeans.kernels.preparers import preparer_for
from kmeans.preprocessing.moments import Moments
from kmeans.reading.chunks import blocks_of, from_calls
from kmeans.wording import mention


@dataclass(frozen=True)
class Findings:
    """What an inspection found in some consecutive chunks. These combine in row order."""

    sizes: tuple[int, ...]
    kept_sizes: tuple[int, ...]
    kept_bits: tuple[np.ndarray, ...]  # one for each row, packed; only if there are weights to sift
    has_holes: bool
    moments: Moments | None
    defect: Defect | None

    def __add__(self, other: Findings) -> Findings:
        later = other.defect and replace(other.defect, row=sum(self.sizes) + other.defect.row)
        return Findings(
            self.sizes + other.sizes,
            self.kept_sizes + other.kept_sizes,
            self.kept_bits + other.kept_bits,
            self.has_holes or other.has_holes,
            _added(self.moments, other.moments),
            self.defect or later,
        )

    def kept_weights(self, weights: DeviceArray) -> DeviceArray:
        """Those of the rows that are kept, without reading the points again."""
        sieves = [partial(_sifted, bits) for bits in self.kept_bits]
        if not isinstance(weights, da.Array):
            return np.concatenate(list(map(call, sieves, views(weights, self.sizes))))
        blocks, meta = blocks_of(weights.rechunk((self.sizes,))), np.empty(0, weights.dtype)
        return from_calls("weights", sieves, [self.kept_sizes], meta, blocks)


@dataclass(frozen=True)
class Inspection:
    """A pass over the given rows, which may also measure the columns' `means` or `deviations`."""

    preparation: Preparation
    device: Device
    means: bool = False
    deviations: bool = False

    def of(self, rows: DeviceArray, weights: DeviceArray | None, scheduler: Scheduler) -> Findings:
        """`rows` are in chunks of whole rows, whose sizes must be known if there are `weights`."""
        if not isinstance(rows, da.Array):
            if isinstance(weights, da.Array):
                (weights,) = compute(weights, on=scheduler)
            if not isinstance(rows, np.ndarray):
                return self.of_chunk(rows, weights)

            def of_part(part: slice) -> Findings:
                return self.of_chunk(rows[part], None if weights is None else weights[part])

            threads = threads_here(scheduler)
            return cast(Findings, combine(*threads.map(of_part, threads.parts_of(rows))))
        arrays = [rows]
        if isinstance(weights, da.Array):
            arrays.append(weights.rechunk(rows.chunks[:1]))
        elif weights is not None:
            arrays.append(da.from_array(to_host(weights), rows.chunks[:1], fresh_name("weights")))

        arrays, name = list(dask.optimize(*arrays)), fresh_name("inspect")
        graph = Graph({key: task for array in arrays for key, task in array.dask.items()}, [], {})
        chunks = zip(*(flatten(array.__dask_keys__()) for array in arrays), strict=True)
        keys = [graph.add(name, None, self.of_chunk, *map(TaskRef, own)) for own in chunks]
        keys = graph.summed(keys, fresh_name("reduce"), FAN_IN)
        scheduler.prepare_for(rows)
        findings: Findings = combine(*gathered(scheduler, graph.tasks, keys))
        return findings

    def of_chunk(self, given: DeviceArray, weights: DeviceArray | None = None) -> Findings:
        kept, has_holes, moments, defect = np.ones(row_count(given), bool), False, None, None
        preparer = preparer_for(self.preparation, given, self.device)
        for slab in preparer.slabs(given):
            kept[slab.span] = keep = preparer.kept(slab)
            has_holes |= slab.holes is not None
            own = None if weights is None else to_host(weights[slab.span])
            defects = preparer.defect(slab), weight_defect(own, keep, slab.start)
            if defect := min(filter(None, defects), key=lambda found: found.row, default=None):
                break
            if (self.means or self.deviations) and keep.any():
                rows, holes = (slab.values, slab.holes) if keep.all() else (slab.values[keep], None)
                own = None if own is None else np.asarray(own[keep], np.float64)
                moments = _added(moments, Moments.of(preparer, rows, holes, own, self.deviations))
        sifts_weights = weights is not None and self.preparation.missing == "skip"
        bits = (np.packbits(kept),) if sifts_weights else ()
        return Findings((len(given),), (int(kept.sum()),), bits, has_holes, moments, defect)


def weight_defect(weights: np.ndarray | None, keep: np.ndarray, start: int) -> Defect | None:
    """The weight of a row that is left out does not matter."""
    if weights is None:
        return None
    values, masked = np.asarray(weights, np.float64), np.ma.getmaskarray(weights)
    for row in np.flatnonzero(keep & (masked | ~np.isfinite(values) | (values < 0)))[:1].tolist():
        value = "a masked value" if masked[row] else f"{values[row]:g}"
        value = {"nan": "NaN", "inf": "infinity"}.get(value, value)
        remedy = "Every weight must be a finite number, 0 or more."
        return Defect(mention("{sample_weight} has {}", value), start + row, None, remedy)
    return None


def _added(left: Moments | None, right: Moments | None) -> Moments | None:
    return left + right if left and right else left or right


def _sifted(bits: np.ndarray, weights: DeviceArray) -> np.ndarray:
    return to_host(weights)[np.unpackbits(bits, count=len(weights)).view(bool)]
