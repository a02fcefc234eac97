"""Turn rows as they are given into the canonical rows that the kernels cluster.

A canonical row is filled in, then scaled or normalised, then rounded to the working dtype. It
depends on its own values alone, so every chunking agrees. A GPU takes the same steps: see
`preparers.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_float, storage_dtype, to_host, working_dtype
from kmeans.kernels.norms import unit_rows
from kmeans.wording import mention

Metric: TypeAlias = Literal["euclidean", "cosine"]
Missing: TypeAlias = Literal["error", "skip", "mean"]
Locate: TypeAlias = Callable[[int, int | None], str]  # names a row, or a cell in it

_SLAB_VALUES = 2**19  # bounds the float64 scratch
_SKIP = mention("Leave such rows out with {missing='skip'}")


@dataclass(frozen=True)
class Defect:
    """A cell or a row that cannot be clustered, before it is known what users call its place."""

    finding: str
    row: int
    column: int | None
    remedy: str

    def error(self, locate: Locate) -> ValueError:
        return ValueError(self.finding + f" at {locate(self.row, self.column)}. " + self.remedy)


@dataclass(frozen=True)
class Slab:
    """A few consecutive rows on the host."""

    start: int
    values: DeviceArray
    mask: np.ndarray | np.bool_ = np.ma.nomask

    @cached_property
    def holes(self) -> DeviceArray | None:
        """Where a value is NaN or masked; None if there is no such place."""
        holes = self.mask
        if is_float(self.values.dtype):
            holes = (
                np.isnan(self.values) if holes is np.ma.nomask else np.isnan(self.values) | holes
            )
        return np.asarray(holes) if holes.any() else None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.values))


@dataclass(frozen=True, eq=False)
class Preparation:
    """What is done to a row before it is clustered or labelled."""

    xp: ClassVar[ModuleType] = np

    metric: Metric = "euclidean"
    missing: Missing = "error"
    fill: np.ndarray | None = None  # (d,), in the working dtype
    scale: np.ndarray | None = None  # (d,) float64 divisors

    def __post_init__(self) -> None:
        for array in (self.fill, self.scale):
            if array is not None:
                array.flags.writeable = False

    @property
    def changes_space(self) -> bool:
        return self.metric == "cosine" or self.scale is not None

    @property
    def changes_values(self) -> bool:
        return self.changes_space or self.fill is not None

    def dtype(self, given: np.dtype) -> np.dtype:
        """The canonical rows' dtype. Rows that are only kept or skipped stay as narrow as given."""
        return working_dtype(given) if self.changes_values else storage_dtype(given)

    def slabs(self, given: DeviceArray) -> Iterator[Slab]:
        size = max(1, _SLAB_VALUES // given.shape[1])
        for start in range(0, len(given), size):
            rows = to_host(given[start : start + size])
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(rows, storage_dtype(rows.dtype))
            yield Slab(start, values, np.ma.getmask(rows))

    def rows(self, given: DeviceArray, dtype: np.dtype) -> DeviceArray:
        return self.rows_and_kept(given, dtype)[0]

    def rows_and_kept(self, given: DeviceArray, dtype: np.dtype) -> tuple[DeviceArray, np.ndarray]:
        """The canonical rows, and which of the given ones they are. A defect stays not finite."""
        rows = self.xp.empty(given.shape, dtype)
        n = np.count_nonzero(kept := self.write(given, rows))
        return (rows if 2 * n > len(rows) else rows[:n].copy())[:n], kept

    def write(self, given: DeviceArray, out: DeviceArray) -> np.ndarray:
        """Put the canonical rows at the start of `out`. Return which of the given ones they are."""
        kept, n = np.empty(len(given), bool), 0
        for slab in self.slabs(given):
            kept[slab.span] = keep = self.kept(slab)
            values = self._filled(slab) if keep.all() else slab.values[keep]
            if len(values):
                self.convert(values, out[n : n + len(values)])
                n += len(values)
        return kept

    def convert(self, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write `values`, in the original units, to `out` in the space that is clustered."""
        if self.metric == "cosine":
            return unit_rows(values, out)
        if self.scale is None:
            out[:] = values
        else:
            with np.errstate(over="ignore"):
                np.divide(values, self.scale, out=out, casting="same_kind")
        return out

    def widened(
        self, values: DeviceArray, holes: DeviceArray | None
    ) -> tuple[DeviceArray, np.ndarray]:
        """A float64 copy of `values`, with zeros in its `holes`, and each column's largest size."""
        wide = np.array(values if holes is None else np.where(holes, 0, values), np.float64)
        return wide, np.maximum(wide.max(axis=0), -wide.min(axis=0))

    def restored(self, centroids: np.ndarray) -> np.ndarray:
        """`centroids` in the original units, read-only."""
        if self.scale is not None:
            most = np.finfo(centroids.dtype).max  # which rounding twice could pass
            centroids = np.clip(centroids * self.scale, -most, most).astype(centroids.dtype)
        centroids.flags.writeable = False
        return centroids

    def kept(self, slab: Slab) -> np.ndarray:
        keep = np.ones(len(slab.values), bool)
        if self.missing == "skip" and slab.holes is not None:
            keep &= ~slab.holes.any(axis=1)
        if self.missing == "skip" and self.metric == "cosine":
            keep &= slab.values.any(axis=1)
        return keep

    def first_defect(self, given: DeviceArray) -> Defect | None:
        return next(filter(None, map(self.defect, self.slabs(given))), None)

    def defect(self, slab: Slab) -> Defect | None:
        """The first defect in `slab`, with its row counted among all that are given."""
        infinite = np.isinf(slab.values)
        bad = infinite
        if slab.holes is not None:
            infinite &= ~slab.holes
            bad = infinite | slab.holes if self.missing == "error" else infinite
        row, column = divmod(int(bad.argmax()), bad.shape[1]) if bad.any() else (len(bad), 0)

        if self.metric == "cosine" and self.missing != "skip":
            for zero in np.flatnonzero(~self._filled(slab)[:row].any(axis=1))[:1].tolist():
                remedy: str = "It has no direction, and so no cosine distance. " + _SKIP + "."
                return Defect("points has a zero vector", slab.start + zero, None, remedy)
        if row == len(bad):
            return None
        if infinite[row, column]:
            finding, remedy = "infinity", "Drop such rows, or make the values finite."
        else:
            finding = "NaN" if np.isnan(slab.values[row, column]) else "a masked value"
            remedy = _SKIP + mention(", or fill them in with {missing='mean'}.")
        return Defect(f"points has {finding}", slab.start + row, column, remedy)

    def _filled(self, slab: Slab) -> DeviceArray:
        if slab.holes is None:
            return slab.values
        return np.where(slab.holes, np.nan if self.fill is None else self.fill, slab.values)
