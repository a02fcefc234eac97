"""The screen: fast float32 scores with a proven error, which only ever rule centroids out.

Labels are defined by the canonical distance D: float64, with feature j's squared difference
added by FMA to partial sum j % 8, and the eight then added as ((0+4) + (2+6)) + ((1+5) + (3+7)).
That is slow, so each device first scores the centroids in low precision. The frame and the form of
the bound below are common to all; each screen's own file derives its e from this one.

The *frame* centres rows and centroids on the centroids' median m and scales them by a power of two
s, in float64: a = s*x - s*m and b = s*c - s*m. Centring keeps the norms, and so the error, small.
The scale brings the largest value to about 2**40, so no score can overflow, and float64 input can
share the float32 screen. With f() for rounding to float32, the score is

    S = (f(a) . f(-2b) + f((1 - e)|b|² - t)) + f((1 - e)|a|²)

where the norms are summed in float64 and the dot product in float32, in any order. Then

    S  <=  s² D  <=  S + 2e(|a|² + |b|²) + 2t

with e = nu / (1 - nu), n = d + 16, u = 2**-24 and t = (d + 2) * 2**-123. Each centroid's error
depends on its own norm only, so an outlier does not blur the others. A centroid whose score is
above another's upper limit cannot be nearest; the rest are settled by D.

Proof. Let N = |a|² + |b|², so that the true scaled distance is T = N - 2a.b, and 2|a||b| <= N.
Rounding the inputs and summing d products errs by at most (d + 3)uN, to first order. An input
that underflows is off by at most h = 2**-126, and h|y| <= uy²/2 + h²/2u turns that into 2uN
more. Rounding the two norms adds 2uN, and the two additions, whose results are at most 2N, add
4uN. That is (d + 11)uN, and e's denominator covers the higher orders. D differs from the true
distance by a factor of at most 1 + 2**-35, well inside the 5uN that is left. Products and sums
that underflow add at most 2(d + 2)h, and underflow within D at most d * 2**-1074 * s², which is
below dh since s <= 2**470; together they are under t/2. So S + eN + t is within eN + t/2 of both
T and s² D, which is the claim.
"""

from __future__ import annotations

import math

import numpy as np

MAX_FEATURES = 2**20  # keeps the relative error far below 1
_MEDIAN_SAMPLE = 63  # any centre is correct, and a few centroids give a good one


def frame_for(centroids: np.ndarray, largest: float) -> tuple[float, np.ndarray]:
    """The scale s and the centre s*m, where no row or centroid has a value beyond ±`largest`."""
    scale, sample = scale_for(largest), np.sort(some_of(centroids), axis=0)
    return scale, np.multiply(sample[len(sample) // 2], scale, dtype=np.float64)


def scale_for(largest: float) -> float:
    return math.ldexp(1.0, min(40 - math.frexp(largest)[1], 470))


def some_of(values: np.ndarray) -> np.ndarray:
    """Enough of the centroids' `values` to take a median of."""
    return values[:: math.ceil(len(values) / _MEDIAN_SAMPLE)]


def underflow_allowance(d: int) -> float:
    """The proof's t: the error that a score is allowed for underflow."""
    return (d + 2) * 2.0**-123
