"""Rows as they are given, on the host, and those among them that are exact copies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import DeviceArray, picked, storage_dtype, to_host
from kmeans.kernels.exact.randomness import scrambled_positions
from kmeans.kernels.sparse.rows import SparseRows

_SLAB_VALUES = 2**20


class NumberedRows(NamedTuple):
    """Some of the given rows, in order."""

    numbers: np.ndarray  # ascending
    rows: DeviceArray  # as `plain` gives them

    def at(self, positions: np.ndarray) -> NumberedRows:
        """The rows at ascending `positions`."""
        if len(positions) == len(self.numbers):
            return self
        return NumberedRows(self.numbers[positions], picked(self.rows, positions))


def plain(given: DeviceArray) -> DeviceArray:
    """Rows of any kind as a contiguous NumPy array with NaN for a masked value, or sparse."""
    if isinstance(given, SparseRows):
        return given
    rows = to_host(given)
    if np.ma.is_masked(rows):
        rows = np.ma.filled(rows.astype(np.float64), np.nan)
    return np.ascontiguousarray(rows, storage_dtype(rows.dtype))


def first_copies(rows: DeviceArray) -> np.ndarray:
    """For each of the `plain` rows, the position of the first that has the same bits."""
    if isinstance(rows, SparseRows):
        return _first_sparse_copies(rows)
    return _first_equal(rows.view(f"u{min(rows.itemsize, 4)}"), seed=1)


def _first_equal(words: np.ndarray, seed: int) -> np.ndarray:
    """By a hash of each row. Rows that it pairs wrongly are hashed again, by other keys."""
    keys = scrambled_positions(0, words.shape[1], np.uint64(seed))
    hashes = np.einsum("ij,j->i", words, keys, dtype=np.uint64)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    firsts = firsts[groups]
    later = np.flatnonzero(firsts != np.arange(len(words)))
    slabs = np.array_split(later, len(later) * words.shape[1] // _SLAB_VALUES + 1)
    wrong = np.concatenate([it[(words[it] != words[firsts[it]]).any(axis=1)] for it in slabs])
    if len(wrong):
        firsts[wrong] = wrong[_first_equal(words[wrong], seed + 1)]
    return firsts


def _first_sparse_copies(rows: SparseRows) -> np.ndarray:
    seen: dict[bytes, int] = {}
    spans = map(slice, rows.starts[:-1].tolist(), rows.starts[1:].tolist())
    texts = (rows.columns[span].tobytes() + rows.values[span].tobytes() for span in spans)
    return np.array([seen.setdefault(text, row) for row, text in enumerate(texts)], np.int64)
