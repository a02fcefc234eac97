"""The CPU's frame, in which its screens see rows and centroids, and the fine screen's error.

`integer_screens` has the other two screens. As in `kmeans.kernels.exact.screen`, a framed row is a
and a framed centroid b. Their true distance is r = |a - b|. With u = 2**-24:

**The fine screen** sums the squared differences of f(a) and f(b) in float32. Rounding the inputs
moves the two points by at most u(|a| + |b|) <= u(2|a| + r) in all; the arithmetic changes the
root of the sum by a factor within 1 ± (d/2 + 2)u; and every underflow, the canonical distance's
too, changes it by less than sqrt(d) * 2**-62. So for the score S,

    sqrt(S) * down - blur  <  r  <  sqrt(S) * up + blur

where up and down are 1 ± ((d + 8)u + SLACK), and blur = 4u|a| + sqrt(d) * 2**-61. The error is
linear in the distance, so it stays small beside tight clusters that lie far from the centre. Inputs
that are float32 already need no centre and no rounding, and then the blur has no first term.

Every term above is twice what is needed, or has SLACK beside it. That margin far exceeds the
canonical distance's own error, so bounds that do not overlap order canonical distances too.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.compiling import inlined
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.distance import pad_columns
from kmeans.kernels.cpu.rows import FLOAT32, Rows, address_of, read, read_floats, tail_start
from kmeans.kernels.cpu.simd import load
from kmeans.kernels.exact.screen import frame_for, scale_for, underflow_allowance
from kmeans.kernels.interface import Block

SLACK = 2.0**-18  # covers a few float32 roundings, and the lane kept in a score's lowest bits
FINE, COARSE, ROUGH = 1, 2, 4  # the screens, by the features that share a 32-bit word
COARSE_LENGTH = 32000
FAR_AWAY = 2.0**50  # a coordinate for the places that hold no centroid

_BLUR_PER_LENGTH = np.float32(2.0**-22)
_SMALL = 2.0**-20  # unscaled, smaller values would come near the least blur
_LARGE = 2.0**40  # and larger ones near `FAR_AWAY`


class Frame(NamedTuple):
    """How rows and centroids are centred and scaled, and the screens' error terms there."""

    scale: float
    centre: np.ndarray  # (d,), padded to whole vectors
    is_identity: bool  # whether framing leaves the rows and centroids exactly as they are
    fits_float32: bool  # whether the next two are exact, so that float32 rows need no widening
    scales: np.ndarray  # the scale for each feature, and zero for the padding
    offsets: np.ndarray  # minus the centre
    up: np.float32
    down: np.float32
    least_blur: np.float32
    coarse_radius: np.float32  # the coarse screen's r for a vector of length 1
    error: float  # the integer screens' e
    least_margin: float  # t

    @classmethod
    def of(
        cls, centroids: np.ndarray, block: Block, fine_only: bool = False, kept: Frame | None = None
    ) -> Frame:
        """A block's frame. The fine screen alone takes float32 of any usual size as it is.

        A `kept` frame serves again, if its scale is still the right one.
        """
        largest = max(block.magnitude, largest_of(centroids))
        is_float32 = centroids.dtype == working_dtype(block.rows.dtype) == np.float32
        if fine_only and is_float32 and _SMALL < largest < _LARGE:
            return _identity(centroids.shape[1])
        if kept and not kept.is_identity and kept.scale == scale_for(largest):
            return kept
        return cls.around(*frame_for(centroids, largest))

    @classmethod
    def around(cls, scale: float, centre: np.ndarray, is_identity: bool = False) -> Frame:
        d = len(centre)
        relative, rounding = (d + 8) * 2.0**-24 + SLACK, math.sqrt(d) / (2 * COARSE_LENGTH)
        centre = pad_columns(centre[np.newaxis])[0]
        scales, offsets = np.zeros(len(centre), np.float32), -centre.astype(np.float32)
        if fits_float32 := 2.0**-126 <= scale <= 2.0**127 and not (offsets + centre).any():
            scales[:d] = scale
        return cls(
            scale=scale,
            centre=centre,
            is_identity=is_identity,
            fits_float32=fits_float32,
            scales=scales,
            offsets=offsets,
            up=np.float32(1 + relative),
            down=np.float32(1 - relative),
            least_blur=np.float32(math.sqrt(d) * 2.0**-61),
            coarse_radius=np.float32(math.sqrt(2 * rounding * (1 + rounding))),
            error=(d / 4 + 64) * 2.0**-24,
            least_margin=underflow_allowance(d),
        )

    def centred(self, vectors: np.ndarray) -> np.ndarray:
        """`vectors` centred and scaled, but still in float64."""
        return np.multiply(vectors, self.scale, dtype=np.float64) - self.centre[: vectors.shape[1]]


def largest_of(values: np.ndarray) -> float:
    return max(float(values.max()), -float(values.min()))


@lru_cache(8)
def _identity(d: int) -> Frame:
    return Frame.around(1.0, np.zeros(d), is_identity=True)


@inlined
def is_direct(rows: Rows, row: int, frame: Frame) -> Any:
    """Whether a row can be framed in float32, with its last vector reaching into the next row."""
    has_next = address_of(rows, row, rows.d) <= tail_start(rows)
    return frame.fits_float32 & (rows.code == FLOAT32) & has_next


@inlined
def framed(rows: Rows, row: int, column: int, frame: Frame, directly: bool) -> Any:
    """A vector of a row: centred, scaled, rounded to float32, and filled up with zeros."""
    if directly:
        floats = read_floats(address_of(rows, row, 0) + 4 * column)
        return simd.multiply_add(floats, load(frame.scales, column), load(frame.offsets, column))
    doubles, centre = read(rows, row, column), load(frame.centre, column)
    return simd.to_float32(simd.multiply_add(doubles, frame.scale, centre * -1.0))


@inlined
def blur_of(length: Any, frame: Frame) -> Any:
    """The fine screen's absolute error for a row of that `length`, or for a vector of rows."""
    return length * _BLUR_PER_LENGTH + frame.least_blur
