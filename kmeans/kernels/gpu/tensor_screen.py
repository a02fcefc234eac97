"""The tensor-core screens: scores from float16 products, with a proven error.

The letters are those of `exact/screen.py`. Each row a and centroid b is divided by its own
unit p, which brings its norm to L, just over 2**14 (but p >= 2**-62). So nothing overflows float16,
and an outlier costs the others no precision. The quotient is rounded to float32, and that to a high
half; what is left of it is rounded to a low half. The coarse screen multiplies high by high. The
split screen first adds high by low and low by high, at three times the cost. With P for the sum of
those products, and G = 2L² p(a) p(b), which is 2|a||b| unless a unit is at its floor,

    S = key(fma(fma(P, -2p(a), -2gL² p(a)), p(b), f((1 - e)|b|² - t))) + (1 - e)|a|²

where key() overwrites the five lowest bits, and the last addition is in float64. The claim is

    S  <=  s² D  <=  S + 2gG + 2e(|a|² + |b|²) + 2t

Nearly all of the error is in gG. In many dimensions centroids are much shorter than rows, and G is
then far below |a|² + |b|². With m for d rounded up to a multiple of 32, t = (d + 2) * 2**-120, and
g and e are x / (1 - x) for

    g:  x = (3.125m + 32)u for the split screen, and 2**-10 more for the coarse one
    e:  x = (m/4 + 160)u

What is assumed of the hardware. NVIDIA does not specify how tensor cores round. Measured (Khattak
and Mikaitis, Accurate Models of NVIDIA Tensor Cores), they align a group of products and the
running sum to the largest, and truncate. We assume no more than this: products are exact, a group
has at least 4, and 24 bits survive the alignment and the final truncation. A subnormal half may
be taken for zero, or aligned as if it were 2**-14. The self-test checks the claim on each card.

Proof. The sizes of the products, times 2p(a)p(b), add up to at most G. To first order, -2a.b errs
by these multiples of G:

- Rounding. Centring and dividing are off by a factor 3u, and a high half by 2**-11 more, so the
  coarse product errs by 2**-10 + 6u. Two halves add 4u each, and leaving out low by low another
  4u: 18u when split.
- Accumulation. A group of 4 loses at most 5 + 1 times 2u of the sum of the products' sizes, and
  there are m/4 groups: 3mu. The split screen's other 2m products come first, while that sum is
  still 2**-10 times smaller, and so add less than mu/16.
- Subnormals. Each is off by at most 2**-14, or 2**-28 of the norm, which over all the values of
  both sides is below sqrt(m)u <= (m/16 + 4)u.
- The inner FMA adds u.

That is at most (3.125m + 23)u, plus 2**-10 when coarse. g's denominator covers the higher orders,
among them the error of the norms from which the units come. With N = |a|² + |b|² as before, these
multiples of N remain:

- The row's norm is summed in float32 by at least 4 threads, and stored: (m/4 + 8)u.
- The centroid's term adds u, the outer FMA 2u, and the key 31 last places of a result that is at
  most 2N + gG, so 124u. The share of gG in those is of a higher order.

The rest, underflow included, is as in the proof for float32.
"""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu.compiler import TENSOR_SCREENS
from kmeans.kernels.gpu.frame import CHUNK, GpuFrame, padded
from kmeans.kernels.gpu.launch import card, kernel, kernel_on_grid, team_size
from kmeans.kernels.gpu.slab import GpuBounds, Queue

TILE = 128  # as in tiles.cuh
PACKED_NORM = 16800  # likewise. Its square is just over a power of two, as the self-test needs
CHUNK_BYTES = TILE * CHUNK * 2
COARSE, SPLIT = 1, 2  # the halves that stand for one value
PACKED_BY_A_THREAD = 16  # features: enough reads in flight, yet the row stays in the cache


class LaunchShape(NamedTuple):
    """What one CUDA block of the kernel takes, which depends on the card."""

    n_threads: int
    shared_bytes: int
    n_centroids: int  # at once
    per_multiprocessor: int  # blocks


WARPS = LaunchShape(128, 8 * CHUNK_BYTES, TILE, 2)  # as in warp_pipeline.cuh
WARPGROUPS = LaunchShape(384, 28 * CHUNK_BYTES + 256, 2 * TILE, 1)  # as in warpgroup_pipeline.cuh


def errors(d: int, n_parts: int) -> tuple[float, float, float]:
    """The proof's g, e and t."""
    m, u = padded(d, CHUNK), 2.0**-24
    of_product, of_norms = (3.125 * m + 32) * u + (n_parts == COARSE) * 2.0**-10, (m / 4 + 160) * u
    return of_product / (1 - of_product), of_norms / (1 - of_norms), (d + 2) * 2.0**-120


class TensorScreen:
    """Centroids packed for tensor_screen.cu, and the launch that scores rows against them."""

    def __init__(
        self, centroids: DeviceArray, frame: GpuFrame, n_parts: int, like: np.dtype
    ) -> None:
        """Pack float64 `centroids`, with the kernels that are compiled for rows of dtype `like`."""
        k, d = centroids.shape
        self._launch = WARPGROUPS if card().architecture == "sm_90a" else WARPS
        self._n_chunks, self._n_parts = padded(d, CHUNK) // CHUNK, n_parts
        self._frame, self._errors = frame, errors(d, n_parts)
        self.n_scores = padded(k, self._launch.n_centroids)  # for each row
        source = (centroids, k, self.n_scores)
        self._centroids = self._pack("pack_centroids", like, self.n_scores, source)

    def apply(self, rows: DeviceArray, queue: Queue, bounds: GpuBounds, lists: DeviceArray) -> None:
        n, (n_threads, shared_bytes, _, per_multiprocessor) = len(rows), self._launch
        packed = self._pack("pack_rows", rows.dtype, padded(n, TILE), (rows, *queue))
        n_blocks = min(padded(n, TILE) // TILE, per_multiprocessor * card().n_multiprocessors)
        shape, unit = (self.n_scores // TILE, self._n_chunks), TENSOR_SCREENS[self._n_parts]
        kernel_on_grid("tensor_screen", unit, n_blocks, n_threads, shared_bytes)(
            *packed, *self._centroids, *shape, *self._errors, *queue, *bounds, lists
        )

    def _pack(self, name: str, storage: np.dtype, n: int, source: tuple) -> tuple:
        """Pack `n` vectors, in whole tiles, into the pairs of halves and the terms of tiles.cuh."""
        pairs = cupy.empty((n, self._n_parts, self._n_chunks, CHUNK // 2), np.uint32)
        packed = (pairs, cupy.empty((n, 2), np.float32))
        team = max(4, team_size(self._n_chunks * CHUNK // PACKED_BY_A_THREAD))
        kernel(name, storage, n * team)(
            *source, team, *self._frame, self._n_parts, *self._errors[1:], *packed
        )
        return packed
