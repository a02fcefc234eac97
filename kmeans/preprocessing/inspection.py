"""One look at the rows as they are given: which are kept, the columns' moments, the first defect.

A plain fit never needs it, except to name a defect that its scan has met.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from kmeans.engine.arrays import fresh_name
from kmeans.engine.graphs import FAN_IN, Graph
from kmeans.engine.interface import Scheduler
from kmeans.engine.shares import combine
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.preparation import Defect, Preparation, slabs
from kmeans.preprocessing.moments import Moments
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
        if not isinstance(weights, da.Array):
            kept = np.concatenate(list(map(_unpacked, self.kept_bits, self.sizes)))
            return to_host(weights)[kept]
        weights, name = weights.rechunk((self.sizes,)), fresh_name("weights")
        tasks: dict[Any, Task] = {
            (name, i): Task((name, i), _sifted, TaskRef((weights.name, i)), bits)
            for i, bits in enumerate(self.kept_bits)
        }
        graph = HighLevelGraph.from_collections(name, tasks, [weights])
        return da.Array(graph, name, (self.kept_sizes,), meta=np.empty(0, weights.dtype))


@dataclass(frozen=True)
class Inspection:
    """A pass over the given rows, which may also measure the columns' `means` or `deviations`."""

    preparation: Preparation
    means: bool = False
    deviations: bool = False

    def of(self, rows: DeviceArray, weights: DeviceArray | None, scheduler: Scheduler) -> Findings:
        """`rows` are in chunks of whole rows, whose sizes must be known if there are `weights`."""
        if not isinstance(rows, da.Array):
            if isinstance(weights, da.Array):
                weights = weights.compute(scheduler=scheduler.client or "threads")
            return self.of_chunk(rows, weights)
        arrays = [rows]
        if isinstance(weights, da.Array):
            arrays.append(weights.rechunk(rows.chunks[:1]))
        elif weights is not None:
            arrays.append(da.from_array(to_host(weights), rows.chunks[:1], fresh_name("weights")))

        arrays, name = list(dask.optimize(*arrays)), fresh_name("inspect")
        graph = {key: task for array in arrays for key, task in array.dask.items()}
        keys: list[Any] = [(name, index) for index in range(rows.numblocks[0])]
        for index, key in enumerate(keys):
            chunks = [TaskRef((array.name, index, *[0] * (array.ndim - 1))) for array in arrays]
            graph[key] = Task(key, self.of_chunk, *chunks)
        keys = Graph(graph, keys, {}).summed(keys, fresh_name("reduce"), FAN_IN)
        findings: Findings = combine(*scheduler.another().get(graph, keys, {}))
        return findings

    def of_chunk(self, given: DeviceArray, weights: DeviceArray | None = None) -> Findings:
        kept, has_holes, moments, defect = np.ones(len(given), bool), False, None, None
        for slab in slabs(given):
            kept[slab.span] = keep = self.preparation.kept(slab)
            has_holes |= slab.holes is not None
            own = None if weights is None else to_host(weights[slab.span])
            defects = self.preparation.defect(slab), weight_defect(own, keep, slab.start)
            if defect := min(filter(None, defects), key=lambda found: found.row, default=None):
                break
            if (self.means or self.deviations) and keep.any():
                rows, holes = (slab.values, slab.holes) if keep.all() else (slab.values[keep], None)
                own = None if own is None else np.asarray(own[keep], np.float64)
                moments = _added(moments, Moments.of(rows, holes, own, self.deviations))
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


def _unpacked(bits: np.ndarray, n: int) -> np.ndarray:
    return np.unpackbits(bits, count=n).view(bool)


def _sifted(weights: DeviceArray, bits: np.ndarray) -> np.ndarray:
    return to_host(weights)[_unpacked(bits, len(weights))]
