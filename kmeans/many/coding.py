"""From canonical rows to a quantizer's codes, and back.

Centroids are subtracted on the host, one level at a time, so codes are the same anywhere.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kmeans.engine.labelling import Labeller
from kmeans.kernels.arrays import DeviceArray, picked
from kmeans.kernels.devices import Device
from kmeans.kernels.interface import Kernels
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.sparse.rows import SparseRows, dense
from kmeans.many.models import by_position

_SLAB_VALUES = 2**23


@dataclass(frozen=True)
class Coder:
    """A `coarse` labeller whose centroid is taken off first, if any, and the levels so far."""

    coarse: Labeller | None
    codebooks: np.ndarray  # (levels, subspaces, k, width)
    device: Device

    @property
    def n_codes(self) -> int:
        levels, subspaces, *_ = self.codebooks.shape
        return int(levels * subspaces + (self.coarse is not None))

    def slabs(self, kernels: Kernels, rows: DeviceArray) -> Iterator[tuple[slice, np.ndarray]]:
        """A block's canonical `rows`, a few at a time, dense and on the host."""
        size = max(1, _SLAB_VALUES // rows.shape[1])
        for start in range(0, len(rows), size):
            span = slice(start, min(start + size, len(rows)))
            is_plain = isinstance(rows, np.ndarray | SparseRows)
            yield span, dense(rows[span if is_plain else kernels.xp.arange(start, span.stop)])

    def coded(
        self, rows: np.ndarray, subspaces: Sequence[int]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The codes of `rows` in some of the `subspaces`, and what they leave in each of those."""
        levels, count, _, width = self.codebooks.shape
        rows = rows.astype(np.result_type(rows.dtype, self.codebooks.dtype), copy=False)
        codes = np.zeros((self.n_codes, len(rows)), np.int32)
        first = 1 if self.coarse else 0
        if self.coarse:
            codes[0] = replace(self.coarse, preparation=Preparation()).predict(rows)
            rows = rows - picked(self.coarse.centroids, codes[0])
        residuals = []
        for subspace in subspaces:
            left = np.ascontiguousarray(rows[:, subspace * width : (subspace + 1) * width])
            for level in range(levels):
                codebook = self.codebooks[level, subspace]
                labeller = Labeller(codebook, Preparation(), by_position, None, self.device)
                labels = labeller.predict(left)
                codes[first + level * count + subspace] = labels
                left = left - picked(codebook, labels)
            residuals.append(left)
        return codes.T, residuals

    def decoded(self, codes: np.ndarray) -> np.ndarray:
        """The canonical rows that `codes` stand for."""
        levels, count, _, width = self.codebooks.shape
        rows = np.zeros((len(codes), count * width), self.codebooks.dtype)
        if self.coarse:
            rows += picked(self.coarse.centroids, codes[:, 0])
        by_level = codes[:, self.n_codes - levels * count :].reshape(len(codes), levels, count)
        for level in range(levels):
            rows += self.codebooks[level, np.arange(count), by_level[:, level]].reshape(rows.shape)
        return rows


@dataclass(frozen=True, kw_only=True)
class Encoder(Labeller):
    """A labeller whose result for a row is its codes. Its `centroids` only stand for the work."""

    coder: Coder

    def codes(self, points: DeviceArray, dtype: np.dtype) -> DeviceArray:
        """For rows of which none is skipped."""
        compute, shape = partial(_codes, self.coder, False), (self.coder.n_codes,)
        return self._apply("encode", points, self._query(compute, dtype, shape, 0))

    def codes_and_errors(self, points: DeviceArray) -> DeviceArray:
        """The codes and, last, the squared distance to what they stand for. NaN if skipped."""
        compute, shape = partial(_codes, self.coder, True), (self.coder.n_codes + 1,)
        return self._apply("encode", points, self._query(compute, np.dtype(float), shape, np.nan))


def _codes(coder: Coder, with_errors: bool, passes: BlockPasses, query: Any) -> DeviceArray:
    block = passes.block
    result = np.empty((len(block.rows), *query.row_shape), query.dtype)
    for span, rows in coder.slabs(passes.kernels, block.rows):
        block.raise_if_cancelled()
        codes, residuals = coder.coded(rows, range(coder.codebooks.shape[1]))
        result[span, : coder.n_codes] = codes
        if with_errors:
            result[span, -1] = sum(np.square(it, dtype=float).sum(axis=1) for it in residuals)
    return passes.kernels.xp.asarray(result)
