"""Compile every CPU kernel into the cache, so that no later process has to."""

from __future__ import annotations

import argparse
from typing import Any

import kmeans


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it when an image is built. NUMBA_CACHE_DIR chooses the cache's folder."


def run(options: argparse.Namespace) -> int:
    from kmeans.kernels import compiling
    from kmeans.kernels.devices import kernels_for

    use_every_kernel()
    if compiling.unsaved:
        raise OSError("The cache cannot be written. Set NUMBA_CACHE_DIR to a folder that can.")
    print(f"The kernels for {kernels_for('cpu').name} are in {compiling.cache_folder()}")
    return 0


def use_every_kernel() -> None:
    """Small jobs of every shape that has a search, or a type of argument, of its own."""
    import dask
    import dask.array as da
    import numpy as np
    import scipy.sparse

    rng = np.random.default_rng(0)
    here: dict[str, Any] = {"device": "cpu", "progress": False}
    for d, k, dtype in (2, 5, "f8"), (2, 200, "f4"), (16, 20, "u1"), (200, 200, "f4"):
        rows = (rng.random((5000, d)) * 99).astype(dtype)
        for points in rows, scipy.sparse.csr_array(rows[:500] * (rows[:500] > 40)):
            model = kmeans.fit(points, min(k, points.shape[0] // 99), max_iter=3, **here)
            model = kmeans.fit(points, k, init=rows[:k], max_iter=3, standardize=True, **here)
            weights = rng.random(points.shape[0])
            model = model.update(points, sample_weight=weights, **here)
            for some in points, points[:1]:
                model.predict(some, device="cpu")
                model.nearest(some, 2, device="cpu")
                model.transform(some, device="cpu")
    # Larger jobs start by steps, and many ranks are sorted.
    for points in rows, scipy.sparse.csr_array(rows * (rows > 40)):
        kmeans.fit(points, 100, effort=0, max_iter=1, **here).nearest(points[:9], 99, device="cpu")
    # Lazy rows are fingerprinted, and the sums of several blocks are merged.
    for points in rows, scipy.sparse.csr_matrix(rows):
        with dask.config.set(num_workers=2):
            kmeans.fit(da.from_array(points, asarray=False), k, init=rows[:k], max_iter=2, **here)
    kmeans.fit(rows[:200], 20, equal_sizes=True, **here)
    kmeans.sweep(rows[:200], [2, 3], metric="cosine", **here)
