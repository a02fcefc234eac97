"""Two screens that round framed vectors to integers, whose dot products are exact and cheap.

Each vector v has a unit of its own, and rounding to that moves it by some δv. That changes a.b by
at most |δa||b| + |a||δb| + |δa||δb|. By Cauchy and Schwarz this is at most r(a)r(b), where
r(v)² = p|v|² + (1 + 1/p)|δv|² for any p > 0. So, with the letters of `kmeans.kernels.exact.screen`,

    S = -2 a'.b' - 2r(a)r(b) + (1 - e)|a|² + (1 - e)|b|² - t
    S  <=  s² D  <=  S + 4r(a)r(b) + 2e(|a|² + |b|²) + 2t

for the rounded vectors a' and b'. Here e = (d/4 + 64)u: squared lengths are summed in eight float32
lanes, which errs by a factor within 1 ± (d/8 + 6)u, and the rest covers the other float32 steps.
The lengths that set a unit or an r have t added, which makes up for underflow.

**The coarse screen** scales a vector to the length 32000 and rounds it to 16 bits, which takes
half the instructions of float32. |δv| <= p|v| for p = sqrt(d) / 64000, so r(v)² <= 2p(1 + p)|v|².

**The rough screen** takes half of those again, as it multiplies bytes. The instructions want one
side unsigned, so rows are raised by `LARGEST_BYTE` and the sums start that much lower. They may
wrap on the way, but end in range:

- VNNI adds in 32 bits, and no vector is scaled past the coarse screen's length. Rounding adds at
  most sqrt(d)/2 <= 512 to that, so a length's square stays below 2**31.
- AVX2 adds in 16 bits, for `RUN` vectors at a time. No byte is beyond ±90, so no pair of products
  saturates, and no stretch that meets in one sum is longer than 176 + sqrt(2 RUN)/2 < 181.

|δv| is measured, and p is its usual share of |v|. That can rule out most centroids but seldom picks
one, so another screen follows it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kmeans.kernels.compiling import called, inlined
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.screens import COARSE, COARSE_LENGTH, Frame
from kmeans.kernels.cpu.simd import LANES, from_bits, load, multiply_add, splat, store, to_bits
from kmeans.kernels.cpu.target import HAS_VNNI, INSTRUCTION_SET

# Without VNNI, AVX-512 is left to the coarse screen.
HAS_ROUGH_SCREEN = HAS_VNNI or (INSTRUCTION_SET == "avx2" and simd.WIDE == LANES)
RUN = 32
LARGEST_BYTE = 127 if HAS_VNNI else 90

_STRETCH_LENGTH = 176
_ROUGH_P = 0.008 if HAS_VNNI else 0.015
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits


@inlined
def quantise(
    line: np.ndarray, norm: Any, frame: Frame, screen: int, words: np.ndarray, raised: Any
) -> Any:
    """Round a framed `line` of squared length `norm`. Return its unit, and its r.

    Word j holds the values j, j + n and so on, where n is the number of `words`. Both arrays are
    used in whole vectors, and `line` goes on with zeros. Bytes are `raised` by that much.
    """
    norm = np.float32(norm + frame.least_margin)
    if screen == COARSE:
        unit = np.sqrt(norm) * np.float32(1 / COARSE_LENGTH)
        _to_halves(line, np.float32(1) / unit, words)
        return unit, np.sqrt(norm) * frame.coarse_radius
    if HAS_VNNI:
        unit = _vnni_unit(line, len(words), norm, np.float32(frame.least_margin))
    else:
        unit = _avx2_unit(line, len(words), np.float32(frame.least_margin))
    moved = np.float64(_to_bytes(line, np.float32(1) / unit, raised, words)) * unit * unit
    # 3 in place of 1 covers the roundings on the way.
    return unit, np.float32(np.sqrt(_ROUGH_P * norm + (3 + 1 / _ROUGH_P) * moved))


@inlined
def _to_halves(line: np.ndarray, factor: float, words: np.ndarray) -> None:
    for word in range(0, len(words), LANES):
        low = to_bits(multiply_add(load(line, word), factor, _ROUNDER))
        high = to_bits(multiply_add(load(line, word + len(words)), factor, _ROUNDER))
        store(words, word, from_bits((low & 0xFFFF) + high * 0x10000))


@called
def _vnni_unit(line: np.ndarray, n: int, norm: float, least_norm: float) -> Any:
    largest = simd.splat_wide(np.float32(0))
    for column in range(0, 4 * n, simd.WIDE):
        largest = simd.maximum(simd.absolute(simd.load_wide(line, column)), largest)
    highest = simd.lane_maximum(largest) ** 2 + least_norm
    return np.float32(np.sqrt(max(norm / COARSE_LENGTH**2, highest / LARGEST_BYTE**2)))


@called
def _avx2_unit(line: np.ndarray, n: int, least_norm: float) -> Any:
    longest, largest = least_norm, splat(np.float32(0))
    for half in (0, 2 * n):  # a word's low two bytes meet in one sum, and its high two in another
        for first in range(half, half + n, RUN * LANES):
            squares = splat(np.float32(0))
            for column in range(first, min(first + RUN * LANES, half + n), LANES):
                a, b = load(line, column), load(line, column + n)
                a, b = a * a, b * b
                squares, largest = squares + (a + b), simd.maximum(simd.maximum(a, b), largest)
            longest = max(longest, simd.lane_maximum(squares) + least_norm)
    highest = simd.lane_maximum(largest) + least_norm
    return np.float32(np.sqrt(max(longest / _STRETCH_LENGTH**2, highest / LARGEST_BYTE**2)))


@called
def _to_bytes(line: np.ndarray, factor: float, raised: Any, words: np.ndarray) -> Any:
    """Round `line` to bytes. Return at least |δv|², in units, as a few values may count twice."""
    n, rounder, moved = len(words), _ROUNDER + raised, splat(np.float32(0))
    for word in range(0, n, LANES):
        so_far = splat(np.int32(0)), splat(np.float32(0))
        so_far = _add_byte(so_far, load(line, word) * factor, rounder)
        so_far = _add_byte(so_far, load(line, word + n) * factor, rounder)
        so_far = _add_byte(so_far, load(line, word + 2 * n) * factor, rounder)
        packed, squares = _add_byte(so_far, load(line, word + 3 * n) * factor, rounder)
        store(words, word, from_bits(packed))
        moved = moved + squares
    return simd.lane_sum(moved)


@inlined
def _add_byte(so_far: Any, values: Any, rounder: float) -> Any:
    (packed, squares), rounded = so_far, values + rounder
    gaps = values - (rounded - rounder)
    return (packed >> 8) + to_bits(rounded) * 0x1000000, multiply_add(gaps, gaps, squares)
