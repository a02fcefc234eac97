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

Rows in place. If the frame's centre is zero, a float16 row x is its own high half, with s in place
of p(a) as the first factor of P. It is not rounded, which frees a 2**-11 of g. Its unit is s/L
times the larger of two lengths, and G grows with it. |x| + 2**-14 sqrt(m) covers values that are
aligned as if they were 2**-14. For c subnormal values, sqrt(c)/8 makes that 2**-11 cover them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu.compiler import TENSOR_SCREENS, Unit, reading
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.frame import CHUNK, GpuFrame, padded
from kmeans.kernels.gpu.launch import card, kernel, kernel_on_grid, team_size
from kmeans.kernels.gpu.slab import MAX_CANDIDATES, GpuBounds, Queue

TILE = 128  # as in tiles.cuh
PACKED_NORM = 16800  # likewise. Its square is just over a power of two, as the self-test needs
CHUNK_BYTES, PIECE_BYTES = TILE * CHUNK * 2, 16
IN_PLACE, COARSE, SPLIT = 0, 1, 2  # the packed halves that stand for one value
PACKED_BY_A_THREAD = 16  # features: enough reads in flight, yet the row stays in the cache
GATHERING_COST = 256  # of copying a packed row, in coarse scores
SPLIT_COST = 3  # of a split score, likewise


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
    of_product, of_norms = (3.125 * m + 32) * u + (n_parts != SPLIT) * 2.0**-10, (m / 4 + 160) * u
    return of_product / (1 - of_product), of_norms / (1 - of_norms), (d + 2) * 2.0**-120


class Tiles(NamedTuple):
    """Vectors in whole tiles, as the pairs of halves and the terms of tiles.cuh."""

    pairs: DeviceArray
    terms: DeviceArray

    @classmethod
    def empty(cls, n: int, d: int, n_parts: int) -> Tiles:
        shape = padded(n, TILE), n_parts, padded(d, CHUNK) // CHUNK, CHUNK // 2
        return cls(cupy.empty(shape, np.uint32), cupy.empty((shape[0], 2), np.float32))

    @staticmethod
    def row_bytes(d: int, n_parts: int) -> int:
        return 2 * n_parts * padded(d, CHUNK) + 8

    @property
    def n_parts(self) -> int:
        return int(self.pairs.shape[1])

    def between(self, start: int, stop: int) -> Tiles:
        """The tiles of some vectors, of which the first begins a tile."""
        assert start % TILE == 0
        return Tiles(*(array[start : padded(stop, TILE)] for array in self))

    def fill(self, name: str, unit: Unit, frame: GpuFrame, *source: object) -> Tiles:
        """Queue the kernel `name` of pack.cu."""
        team, norm_errors = _team(frame.d), errors(frame.d, self.n_parts)[1:]
        kernel(name, unit, len(self.pairs) * team)(
            *source, team, *frame.arguments, self.n_parts, *norm_errors, *self
        )
        return self


def packed(rows: DeviceArray, frame: GpuFrame, n_parts: int, queue: Queue | None = None) -> Tiles:
    """The queued `rows`, or all of them. Those that stay `IN_PLACE` get only their terms."""
    (n, d), which = rows.shape, queue or (None, None)
    tiles = Tiles.empty(n, d, n_parts)
    if n_parts != IN_PLACE:
        return tiles.fill("pack_rows", unit_for(rows), frame, *stored(rows), n, *which)
    kernel("measure_halves", TENSOR_SCREENS[IN_PLACE], n * _team(d))(
        rows.view(np.uint32),
        n,
        *which,
        _team(d),
        d,
        frame.scale,
        *errors(d, COARSE)[1:],
        tiles.terms,
    )
    return tiles


def pack_centroids(centroids: DeviceArray, frame: GpuFrame, like: np.dtype) -> Tiles:
    """Float64 `centroids` for both screens, by the kernels for rows of dtype `like`."""
    k, d = centroids.shape
    n = padded(k, _launch_shape().n_centroids)
    return Tiles.empty(n, d, SPLIT).fill("pack_centroids", reading(like), frame, centroids, k, n)


class Shortlists(NamedTuple):
    """For each span of the centroids and each row, the likeliest few, numbered within the span."""

    n_spans: int
    span: int  # centroids
    lists: DeviceArray  # (n_spans, rows, MAX_CANDIDATES) int32, with -1 in a free place
    floors: DeviceArray  # (n_spans, rows) float32 bounds on the distances to the span's others


class TensorScreen:
    """The launch of tensor_screen.cu that scores rows against packed centroids."""

    def __init__(self, centroids: Tiles, frame: GpuFrame, n_parts: int) -> None:
        self._centroids, self._frame, self.n_parts = centroids, frame, n_parts
        self.n_scores, _, self._n_chunks, _ = centroids.pairs.shape  # for each row

    def parts_for(self, rows: DeviceArray) -> int:
        """The halves that this screen needs packed for each of these values."""
        is_as_packed = self.n_parts == COARSE and self._frame.is_for_halves
        return IN_PLACE if is_as_packed and rows.data.ptr % PIECE_BYTES == 0 else self.n_parts

    def apply(self, rows: DeviceArray, queue: Queue, bounds: GpuBounds, lists: DeviceArray) -> None:
        """Pack the queued rows if need be, and score them."""
        tiles = packed(rows, self._frame, self.parts_for(rows), queue)
        self._score(rows, tiles, tiles, -1, queue, bounds, lists)

    def shortlists(self, rows: DeviceArray, queue: Queue, most_spans: int) -> Shortlists:
        """Those of the queued rows, which get no labels."""
        span = padded(math.ceil(self.n_scores / most_spans), _launch_shape().n_centroids)
        shape = math.ceil(self.n_scores / span), len(rows)
        lists = cupy.empty((*shape, MAX_CANDIDATES), np.int32)
        floors = cupy.empty(shape, np.float32)
        tiles = packed(rows, self._frame, self.parts_for(rows), queue)
        for i in range(len(lists)):
            centroids = self._centroids.between(i * span, (i + 1) * span)
            screen = TensorScreen(centroids, self._frame, self.n_parts)
            screen._score(rows, tiles, tiles, -1, queue, GpuBounds(None, None, floors[i]), lists[i])
        return Shortlists(len(lists), span, lists, floors)

    def apply_kept(
        self,
        rows: DeviceArray,
        kept: Tiles,
        queue: Queue,
        n_screened: DeviceArray,
        bounds: GpuBounds,
        lists: DeviceArray,
    ) -> None:
        """Score the queued rows from their `kept` packing; or all, if that spares copying most."""
        if kept.n_parts == IN_PLACE:
            self._score(rows, kept, kept, -1, queue, bounds, lists)
            return
        (n, d), team = rows.shape, _team(self._frame.d)
        n_kept, many = -1, n + 1  # the kernel cannot step over low halves that it does not need
        if kept.n_parts == self.n_parts:
            scoring = self.n_scores * (SPLIT_COST if self.n_parts == SPLIT else 1)
            n_kept, many = n, math.ceil(n * scoring / (scoring + GATHERING_COST * self.n_parts))
        copy = Tiles.empty(min(many, n), d, self.n_parts)
        kernel("gather_rows", rows.dtype, len(copy.pairs) * team)(
            *kept,
            kept.n_parts,
            n,
            many,
            *queue,
            n_screened,
            team,
            self._n_chunks,
            self.n_parts,
            *copy,
        )
        self._score(rows, copy, kept, n_kept, Queue(queue.rows, n_screened), bounds, lists)

    def _score(
        self,
        rows: DeviceArray,
        copy: Tiles,
        kept: Tiles,
        n_kept: int,
        queue: Queue,
        bounds: GpuBounds,
        lists: DeviceArray,
    ) -> None:
        n_threads, shared_bytes, _, per_multiprocessor = _launch_shape()
        n_blocks = min(len(kept.pairs) // TILE, per_multiprocessor * card().n_multiprocessors)
        shape, unit = (self.n_scores // TILE, self._n_chunks), TENSOR_SCREENS[copy.n_parts]
        if copy.n_parts == IN_PLACE:
            copy = kept = Tiles(rows.view(np.uint32), kept.terms)
        scoring = *self._centroids, *shape, *errors(self._frame.d, self.n_parts)
        kernel_on_grid("tensor_screen", unit, n_blocks, n_threads, shared_bytes)(
            *copy, *kept, n_kept, *scoring, self._frame.scale, *queue, *bounds, lists
        )


def _launch_shape() -> LaunchShape:
    return WARPGROUPS if card().architecture == "sm_90a" else WARPS


def _team(d: int) -> int:
    """The threads that pack or copy one vector."""
    return max(4, team_size(padded(d, CHUNK) // PACKED_BY_A_THREAD))
