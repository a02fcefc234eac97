"""Plain, slow k-means to hold the library against."""

from fractions import Fraction

import ml_dtypes
import numpy as np

from kmeans.kernels.arrays import STORAGE_TYPES

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STORAGE_DTYPES = tuple(map(np.dtype, STORAGE_TYPES))


def _fma_square(difference, partial_sum):
    return float(Fraction(difference) ** 2 + Fraction(partial_sum))


def canonical_distance(row, centroid):
    """The definition itself, with each fused step done in exact rationals."""
    sums = [0.0] * 8
    for j, (x, c) in enumerate(zip(row.tolist(), centroid.tolist(), strict=True)):
        sums[j % 8] = _fma_square(float(x) - c, sums[j % 8])
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))


def squared_distances(points, centroids):
    points = points.astype(np.float64)
    return np.stack([((points - centroid) ** 2).sum(axis=1) for centroid in centroids], axis=1)


def labels(points, centroids):
    """By float64 differences. Where the order of their sum could matter, by the definition."""
    distances = squared_distances(points, centroids)
    close = distances <= distances.min(axis=1, keepdims=True) * (1 + 1e-12) + 1e-320
    result, known = distances.argmin(axis=1), {}
    for i in np.flatnonzero(close.sum(axis=1) > 1):
        if (key := points[i].tobytes()) not in known:
            # Of equal centroids, only the first can win.
            rivals = sorted(
                {centroids[j].tobytes(): j for j in np.flatnonzero(close[i])[::-1]}.values()
            )
            known[key] = min(rivals, key=lambda j: canonical_distance(points[i], centroids[j]))
        result[i] = known[key]
    return result


def mean(rows, weights):
    """The float64 nearest the true weighted mean."""
    weights = [Fraction(weight) for weight in weights.tolist()]
    return [
        float(sum(w * Fraction(x) for w, x in zip(weights, column, strict=True)) / sum(weights))
        for column in rows.T.tolist()
    ]


def epoch(points, weights, centroids):
    """The labels, and the next centroids."""
    assigned, updated, empty = labels(points, centroids), centroids.copy(), []
    for cluster in range(len(centroids)):
        members = assigned == cluster
        if weights[members].any():
            updated[cluster] = mean(points[members], weights[members])
        else:
            empty.append(cluster)
    if empty:
        far = [canonical_distance(x, c) for x, c in zip(points, centroids[assigned], strict=True)]
        order = np.argsort(-np.array(far), kind="stable")
        rows = dict.fromkeys(tuple(points[i]) for i in order if far[i] > 0 and weights[i] > 0)
        for cluster, row in zip(empty, rows, strict=False):
            updated[cluster] = row
    return assigned, updated


def blobs(n, d, k, seed=0, dtype=np.float32, spread=1.0):
    """Overlapping clusters, so that labels keep changing for many epochs."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * 3 / np.sqrt(d)
    return (centres[rng.integers(k, size=n)] + spread * rng.normal(size=(n, d))).astype(dtype)


def bits(model):
    """Everything about a model that must not depend on where it was fitted."""
    arrays = model.centroids.dtype, model.centroids.tobytes(), model.counts.tolist()
    return *arrays, model.inertia, model.converged, model.random_state, model.history
