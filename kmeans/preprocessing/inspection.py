"""A pass over the rows as they are given: which are kept, the columns' moments, the first defect.

A plain fit never needs it, except to name a defect that its scan has met.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmeans.engine.passes.visits import Visit
from kmeans.kernels.arrays import to_host
from kmeans.kernels.preparation import Defect, Preparation
from kmeans.kernels.preparers import preparer_for
from kmeans.preprocessing.moments import Moments
from kmeans.wording import mention


class KeptRows(NamedTuple):
    """Those of one block that are not left out."""

    span: range  # the block's given rows
    n_kept: int
    bits: np.ndarray | None = None  # one for each given row, packed


@dataclass(frozen=True)
class Findings:
    """What an inspection found in some blocks."""

    kept: tuple[KeptRows, ...]  # in no order
    has_holes: bool
    moments: Moments | None
    defect: Defect | None

    def __add__(self, other: Findings) -> Findings:
        return Findings(
            self.kept + other.kept,
            self.has_holes or other.has_holes,
            _added(self.moments, other.moments),
            _first(self.defect, other.defect),
        )


@dataclass(frozen=True)
class Inspection:
    """The pass, which may also measure the columns' `means` or `deviations`."""

    preparation: Preparation
    means: bool = False
    deviations: bool = False
    marks_rows: bool = False  # whether to tell which rows are kept, and not only how many

    def __call__(self, visit: Visit) -> Findings:
        given, weights = visit.given, visit.given_weights
        preparer = preparer_for(self.preparation, given, "cpu" if visit.kernels.xp is np else "gpu")
        kept, has_holes, moments, defect = np.ones(len(given), bool), False, None, None
        for slab in preparer.slabs(given):
            visit.raise_if_cancelled()
            kept[slab.span] = keep = preparer.kept(slab)
            has_holes |= slab.holes is not None
            own = None if weights is None else to_host(weights[slab.span, 0])
            if defect := _first(preparer.defect(slab), weight_defect(own, keep, slab.start)):
                defect = replace(defect, row=visit.first_given + defect.row)
                break
            if (self.means or self.deviations) and keep.any():
                rows, holes = (slab.values, slab.holes) if keep.all() else (slab.values[keep], None)
                own = None if own is None else np.asarray(own[keep], np.float64)
                moments = _added(moments, Moments.of(preparer, rows, holes, own, self.deviations))
        span = range(visit.first_given, visit.first_given + len(given))
        bits = np.packbits(kept) if self.marks_rows and not kept.all() else None
        return Findings((KeptRows(span, int(kept.sum()), bits),), has_holes, moments, defect)


def weight_defect(weights: np.ndarray | None, keep: np.ndarray, start: int) -> Defect | None:
    """The first bad weight. That of a row which is left out does not matter."""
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


def _first(*defects: Defect | None) -> Defect | None:
    return min(filter(None, defects), key=lambda defect: defect.row, default=None)
