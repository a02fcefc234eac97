"""Rows that the kernels divide as they read them, so that a card keeps no prepared copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.gpu.compiler import Division, Unit, dividing, preparing, reading
from kmeans.kernels.gpu.frame import CHUNK, padded
from kmeans.kernels.gpu.launch import PARTIAL_SUMS, kernel
from kmeans.kernels.gpu.transfer import upload


@dataclass(frozen=True)
class Divisors:
    """Those of rows.cuh: one for each row under cosine, and else for each column."""

    division: Division
    values: DeviceArray  # (m, 2) float64

    @classmethod
    def of(cls, rows: DeviceArray, scale: np.ndarray | None) -> Divisors:
        """The columns' `scale` or, with none, the lengths of the adopted `rows`."""
        (n, d), unit = rows.shape, preparing(rows.dtype)
        if scale is None:
            values = cupy.empty((n, 2), np.float64)
            kernel("row_divisors", unit, n * PARTIAL_SUMS)(rows, n, d, values)
            return cls(Division.BY_ROW, values)
        sizes = upload(np.resize(scale, padded(d, CHUNK)), np.float64)
        values = cupy.empty((len(sizes), 2), np.float64)
        kernel("column_divisors", unit, len(sizes))(sizes, len(sizes), values)
        return cls(Division.BY_COLUMN, values)

    def over(self, rows: DeviceArray) -> DividedRows:
        return DividedRows(rows, self)


@dataclass(frozen=True)
class DividedRows:
    """Stands in for the array of canonical rows, as far as a `Block`'s rows are used."""

    given: DeviceArray
    divisors: Divisors

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.given.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.given), self.given.shape[1]

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, which: slice | DeviceArray) -> DeviceArray:
        """A view of consecutive rows, or an ordinary array of those at some positions."""
        divisors = self.divisors
        if divisors.division == Division.BY_ROW:
            divisors = replace(divisors, values=divisors.values[which])
        chosen = DividedRows(self.given[which], divisors)
        if isinstance(which, slice):
            return chosen
        result = cupy.empty(chosen.shape, self.dtype)
        kernel("copy_rows", unit_for(chosen), result.size)(*stored(chosen), *result.shape, result)
        return result


def unit_for(rows: DeviceArray, plain: Callable[[np.dtype], Unit] = reading) -> Unit:
    """The kernels that read these `rows`. Those for an ordinary array are in the `plain` unit."""
    if isinstance(rows, DividedRows):
        return dividing(rows.given.dtype, rows.divisors.division)
    return plain(rows.dtype)


def stored(rows: DeviceArray) -> tuple[DeviceArray, DeviceArray | None]:
    """The two arguments from which a kernel makes its `Rows`."""
    return (rows.given, rows.divisors.values) if isinstance(rows, DividedRows) else (rows, None)
