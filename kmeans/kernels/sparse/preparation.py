"""`Preparation` for sparse rows. No step of it moves a zero, as scaling does not centre."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmeans.kernels.arrays import storage_dtype
from kmeans.kernels.norms import exponents_along
from kmeans.kernels.preparation import Defect, Preparation, Slab
from kmeans.kernels.sparse.distance import distances
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.kernels.sparse.table import Transposed

_SLAB_VALUES = 2**19


@dataclass(frozen=True)
class SparseSlab(Slab):
    @cached_property
    def holes(self) -> np.ndarray | None:
        """Which of the stored values are NaN; None if none is."""
        holes = np.isnan(self.values.values)
        return holes if holes.any() else None


class SparsePreparation(Preparation):
    def slabs(self, given: SparseRows) -> Iterator[Slab]:
        size = max(1, int(_SLAB_VALUES / (given.filled + 1))) if len(given) else 1
        for start in range(0, len(given), size):
            yield SparseSlab(start, given[start : start + size])

    def rows_and_kept(self, given: SparseRows, dtype: np.dtype) -> tuple[SparseRows, np.ndarray]:
        parts, kept = (
            [SparseRows.none(dtype, given.filled, given.shape[1])],
            np.empty(len(given), bool),
        )
        for slab in self.slabs(given):
            kept[slab.span] = keep = self.kept(slab)
            parts.append(
                self._converted(self._filled(slab) if keep.all() else slab.values[keep], dtype)
            )
        return np.concatenate(parts), kept  # type: ignore[return-value]

    def kept(self, slab: Slab) -> np.ndarray:
        keep = np.ones(len(slab.values), bool)
        if self.missing == "skip" and slab.holes is not None:
            keep &= ~slab.values.by_row(np.logical_or, slab.holes)
        if self.missing == "skip" and self.metric == "cosine":
            keep &= slab.values.lengths > 0
        return keep

    def defect(self, slab: Slab) -> Defect | None:
        """The first row that has one is made dense, and so gets the same words."""
        rows = slab.values
        is_bad = ~np.isfinite(rows.values) if self.missing == "error" else np.isinf(rows.values)
        bad = rows.by_row(np.logical_or, is_bad)
        if self.metric == "cosine" and self.missing != "skip":
            bad |= self._filled(slab).lengths == 0
        for row in np.flatnonzero(bad)[:1].tolist():
            values = rows[row : row + 1].toarray().astype(storage_dtype(rows.dtype))
            return Preparation(**vars(self)).defect(Slab(slab.start + row, values))
        return None

    def _filled(self, slab: Slab) -> SparseRows:
        rows: SparseRows = slab.values
        if slab.holes is None or self.fill is None:
            return rows
        values = np.where(slab.holes, self.fill[rows.columns], rows.values)
        return rows.with_values(values, np.result_type(self.fill, rows.dtype))

    def _converted(self, rows: SparseRows, dtype: np.dtype) -> SparseRows:
        with np.errstate(all="ignore"):
            if self.metric == "cosine":
                return _unit_rows(rows, dtype)
            scale = 1.0 if self.scale is None else self.scale[rows.columns]
            return rows.with_values(rows.values / scale, dtype)


def _unit_rows(rows: SparseRows, dtype: np.dtype) -> SparseRows:
    """The steps of `norms.unit_rows`. An empty row gets a NaN."""
    if (is_empty := rows.lengths == 0).any():
        places, starts = rows.starts[:-1][is_empty], rows.starts + np.cumsum([0, *is_empty])
        parts = np.insert(rows.columns, places, 0), np.insert(rows.values, places, np.nan)
        rows = SparseRows(starts, *parts, rows.shape[1], np.result_type(rows.dtype, np.float32))
    if storage_dtype(rows.dtype) == np.float64:
        exponents = exponents_along(rows.by_row(np.maximum, np.abs(rows.values))[:, np.newaxis], 1)
        rows = rows.with_values(rows.values * rows.by_value(np.ldexp(1.0, -exponents)), np.float64)
    origin = Transposed.of(SparseRows.of(np.zeros((1, 1))))  # whose lines are not looked at
    lengths = np.sqrt(distances(rows.stored, origin, np.zeros(len(rows), np.int32), exact=True))
    return rows.with_values(rows.values / rows.by_value(lengths), dtype)
