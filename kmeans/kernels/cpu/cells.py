"""A grid over a few dimensions, which gives rows with no label yet a nearby point to start from.

Any cell would be safe for any row, since the distance to its centre is measured.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.bounds import Bounds
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import Frame, blur_of, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, load

_OUTLYING = 50  # one centroid in so many, at each end of each axis, does not stretch the grid
_MARGIN = 0.1  # of an axis, at each end, for the rows beyond the centroids


class Cells(NamedTuple):
    """A grid of equal cubes, in the frame. The outermost take in all that lies beyond them."""

    centres: np.ndarray  # (cells, LANES)
    corner: np.ndarray  # (LANES,) where the first cell begins
    last: np.ndarray  # (LANES,) the last place along each axis
    strides: np.ndarray  # (LANES,)
    density: np.float32  # cells to a unit of length
    reach: np.float32  # at least each centre's length

    @classmethod
    def around(cls, centroids: np.ndarray, most: int) -> Cells:
        """A grid of at `most` so many cells that covers the framed `centroids`."""
        k, d = centroids.shape
        low, high = np.sort(centroids, axis=0)[[k // _OUTLYING, -1 - k // _OUTLYING]]
        spans = np.maximum(high - low, 2.0**-60) * (1 + 2 * _MARGIN)
        widths = spans.max() / np.logspace(0, np.log10(most), 200)
        width = widths[np.ceil(spans / widths[:, np.newaxis]).prod(axis=1) <= most][-1]
        shape = np.ceil(spans / width).astype(int)

        centres, (corner, last) = np.zeros((*shape, LANES), np.float32), np.zeros((2, LANES), "f4")
        corner[:d], last[:d] = (low + high - shape * width) / 2, shape - 1
        for axis, places in enumerate(np.indices(shape, sparse=True)):
            centres[..., axis] = corner[axis] + (places + 0.5) * width
        strides = np.zeros(LANES, np.int32)
        strides[:d] = shape.prod() // shape.cumprod()
        density = np.float32(1 / width)
        reach = np.float32(np.linalg.norm(np.abs(corner[:d]) + shape * width))
        return cls(centres.reshape(-1, LANES), corner, last, strides, density, reach)

    def crowding(self, centroids: np.ndarray) -> float:
        """How many of the framed `centroids` share a cell, on average over them."""
        d = centroids.shape[1]
        places = np.clip((centroids - self.corner[:d]) * self.density, 0, self.last[:d])
        counts = np.bincount(places.astype(int) @ self.strides[:d])
        return float(counts @ counts / len(centroids))


@kernel
def place(rows: Rows, frame: Frame, cells: Cells, bounds: Bounds) -> None:
    """Label each row with its cell, and bound the distance to that cell's centre."""
    corner, last, strides = load(cells.corner, 0), load(cells.last, 0), load(cells.strides, 0)
    blur = blur_of(cells.reach, frame)
    for row in range(np.uint64(len(bounds.labels))):
        values = framed(rows, row, 0, frame, is_direct(rows, row, frame))
        places = simd.minimum(simd.maximum((values - corner) * cells.density, 0), last)
        bounds.labels[row] = cell = simd.lane_integer_sum(simd.to_int32(places) * strides)
        gaps = values - load(cells.centres, (cell, 0))
        bounds.upper[row] = np.sqrt(simd.lane_sum(gaps * gaps)) * frame.up + blur
