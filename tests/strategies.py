"""Hypothesis strategies for points that make k-means go wrong."""

import numpy as np
from hypothesis import strategies as st

SCALES = {
    np.float32: [1, 1, 1e-42, 1e-30, 1e-19, 1e19, 1e34],
    np.float64: [1, 1, 1e-300, 1e-160, 1e-150, 1e-40, 1e40, 1e145],
}
NARROW = [np.float16, np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.int64, bool]


@st.composite
def points(draw, max_rows=200, widths=(1, 2, 3, 7, 8, 9, 20, 37, 49, 70), min_rows=1):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(min_rows, max_rows)), draw(st.sampled_from(widths))
    dtype = draw(st.sampled_from([np.float32, np.float64] * 8 + NARROW))
    if dtype not in SCALES:
        if dtype in (np.float16, bool):
            return (rng.normal(size=shape) * (rng.random(shape) < 0.6)).astype(dtype)
        limits = np.iinfo(np.int32 if dtype is np.int64 else dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    values = rng.normal(size=shape)
    kind = draw(st.sampled_from(["smooth", "ties", "near ties", "offset", "tight", "outliers"]))
    if kind == "ties":
        values = values.round()
    elif kind == "near ties":
        values = values.round() + np.finfo(dtype).eps * rng.integers(-2, 3, shape)
    elif kind == "offset":
        values = 100 + values * 1000 * np.finfo(dtype).eps
    elif kind == "tight":
        values = 1e-6 * values + rng.integers(3, size=(shape[0], 1))
    elif kind == "outliers":
        values *= 1e-20
        values[rng.integers(shape[0], size=2)] *= 1e20
    return (values * draw(st.sampled_from(SCALES[dtype]))).astype(dtype)


@st.composite
def weights(draw, n):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kind = draw(st.sampled_from(["none", "none", "counts", "smooth", "wide"]))
    if kind == "none":
        return None
    if kind == "counts":
        return np.append(rng.integers(4, size=n - 1), 1)
    return rng.random(n) if kind == "smooth" else 10.0 ** rng.uniform(-30, 0, n)


@st.composite
def chunks(draw, n):
    """Any cut of n into chunks, empty ones included."""
    cuts = sorted(draw(st.lists(st.integers(0, n), max_size=6)))
    return tuple(np.diff([0, *cuts, n]).tolist())
