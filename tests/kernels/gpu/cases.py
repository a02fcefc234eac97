"""Rows and centroids that are hard to get right, and the means to compare two devices on them."""

import dataclasses

import numpy as np

from kmeans.kernels.arrays import is_float, to_host, working_dtype
from kmeans.kernels.exact.integer_sums import Grid
from kmeans.kernels.interface import Block
from kmeans.kernels.partials import fetched
from tests.reference import STORAGE_DTYPES


def random_rows(dtype, n, d, seed=0):
    """Integers fill their whole range, and floats span several exponents."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if is_float(dtype):
        return (rng.normal(size=(n, d)) * 4.0 ** rng.integers(-3, 3, (n, d))).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (n, d), dtype, endpoint=True)


def random_weights(n):
    weights = np.random.default_rng(1).uniform(0, 2, n)
    weights[1::5] = 0
    weights[2::7] *= 1e-30
    return weights


def _random(dtype, n=131, d=11, k=13):
    return random_rows(dtype, n, d), random_rows(dtype, k, d, seed=1).astype(working_dtype(dtype))


def _shaped(n, d, k):
    return _random(np.dtype("f4"), n, d, k)


def _scaled(dtype, scale):
    return tuple((array * scale).astype(dtype) for array in _cloud())


def _cloud():
    rng = np.random.default_rng(2)
    return rng.uniform(-3, 3, (150, 10)), rng.uniform(-3, 3, (20, 10))


def _lattice(k):
    """Exact ties, and with a large k many equal centroids."""
    rng = np.random.default_rng(3)
    return rng.integers(0, 5, (200, 3)).astype("f4"), 2 * rng.integers(0, 3, (k, 3)).astype("f4")


def _near_ties(dtype, d, k):
    """Each row is half-way between two centroids, so rounding alone decides its label."""
    rng = np.random.default_rng(4)
    centroids = rng.normal(size=(k, d)).astype(dtype)
    return centroids[rng.integers(0, k, (2, 200))].mean(axis=0), centroids


def _far_near_ties():
    """Near ties again, but the rows' own norms make nearly all of the screen's error."""
    rng = np.random.default_rng(8)
    centroids = rng.normal(size=(2, 3))
    axis = centroids[1] - centroids[0]
    return centroids.mean(axis=0) + np.cross(axis, 10 * rng.normal(size=(1000, 3))), centroids


def _outliers(dtype, size):
    rows, centroids = _scaled(dtype, 1.0)
    rows[7, 2] = centroids[3, 2] = size
    rows[90] = centroids[11, 0] = -size
    return rows, centroids


CASES = {
    **{dtype.name: _random(dtype) for dtype in STORAGE_DTYPES},
    **{
        f"n={n},d={d},k={k}": _shaped(n, d, k)
        for n, d, k in [
            *((1, 1, 1), (300, 1, 2), (257, 2, 7), (33, 3, 9), (65, 8, 256), (31, 9, 257)),
            *((40, 33, 300), (9, 301, 5), (2, 9001, 3), (3, 2, 50_000)),
        ]
    },
    **{f"float64*{s}": _scaled("f8", s) for s in (1e-300, 1e-162, 1e-155, 1e-40, 1e40, 1e150)},
    **{f"float32*{s}": _scaled("f4", s) for s in (1e-44, 1e-40, 1e-20, 1e20, 1e38)},
    "ties": _lattice(12),
    "equal centroids": _lattice(290),
    "all zero": (np.zeros((20, 3), "f4"), np.zeros((4, 3), "f4")),
    "float32 near ties": _near_ties("f4", 40, 6),
    "float64 near ties": _near_ties("f8", 19, 6),
    "near ties of many": _near_ties("f8", 64, 270),
    "far near ties": _far_near_ties(),
    "float32 outliers": _outliers("f4", 1e30),
    "float64 outliers": _outliers("f8", 1e140),
    "far from zero": tuple((array + 1e5).astype("f4") for array in _cloud()),
    "float64 centroids": (_cloud()[0].astype("f4"), _cloud()[1]),
    "float32 centroids": (_cloud()[0], _cloud()[1].astype("f4")),
}


def block_on(kernels, rows, weights=None, **fields):
    weights = None if weights is None else kernels.adopt(weights)
    return Block(kernels.adopt(rows), float(np.abs(rows.astype("f8")).max()), weights, **fields)


def grid_for(cpu, n_rows, *factors):
    """A grid that holds exact sums of products of one value from each of `factors`."""
    extents = [cpu.extent(factor.reshape(-1, 1)) for factor in factors if factor is not None]
    return Grid.covering(sum(e.low for e in extents), sum(e.high for e in extents), n_rows)


def assert_same_bits(actual, expected):
    """Compare arrays on any device, numbers, or lists or dataclasses of them."""
    actual = fetched(actual)
    if dataclasses.is_dataclass(expected):
        actual, expected = list(vars(actual).values()), list(vars(expected).values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_bits(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(to_host(actual), expected, strict=True)
        assert to_host(actual).tobytes() == expected.tobytes()
    else:
        assert actual == expected
