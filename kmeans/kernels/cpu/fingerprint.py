"""A quick fingerprint of rows, which tells a checkpoint whether it is given the same points.

Each value, as float64, is added to its column's key, and the two halves are multiplied (the NH
hash). A row's sum is mixed with its number, and the rows' results are added, so blocks combine in
any order. It guards against mistakes, not forgery: a cryptographic hash would outlast the fit.
"""

from __future__ import annotations

from types import ModuleType

import numpy as np

from kmeans.kernels.arrays import DeviceArray, storage_dtype, to_host
from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.rows import Rows, read
from kmeans.kernels.exact.randomness import mixed, scrambled_positions
from kmeans.kernels.sparse.rows import SparseRows


def fingerprint(array: DeviceArray, first_row: int) -> int:
    keys, hashes = keys_and_hashes(array, first_row, np)
    if isinstance(array, SparseRows):  # that of a row of zeros, and what each value changes
        zeros, keyed = _halves_multiplied(keys), array.values.view(np.uint64) + keys[array.columns]
        hashes += zeros.sum() + array.by_row(
            np.add, _halves_multiplied(keyed) - zeros[array.columns]
        )
    else:
        rows = np.ascontiguousarray(to_host(array), storage_dtype(array.dtype))
        _add_hashes(Rows.of(rows), keys.view(np.int64), hashes.view(np.int64))
    return int(mixed(hashes).sum())


def _halves_multiplied(keyed: np.ndarray) -> np.ndarray:
    return (keyed & 0xFFFFFFFF) * (keyed >> 32)


def keys_and_hashes(
    rows: DeviceArray, first_row: int, xp: ModuleType
) -> tuple[DeviceArray, DeviceArray]:
    """The columns' keys, and what each row's hash starts as."""
    keys = scrambled_positions(0, simd.padded(rows.shape[1]), np.uint64(1), xp)
    return keys, scrambled_positions(first_row, len(rows), np.uint64(2), xp)


@kernel
def _add_hashes(rows: Rows, keys: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        sums = simd.splat(np.int64(0))
        for column in range(0, rows.d, simd.LANES):
            keyed = simd.to_bits(read(rows, row, column) + 0.0) + simd.load(keys, column)
            sums = sums + (keyed & 0xFFFFFFFF) * (keyed >> 32)
        hashes[row] += simd.lane_integer_sum(sums)
