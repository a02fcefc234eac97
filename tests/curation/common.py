"""Rows with near copies, and what comparing their pairs one by one finds."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from tests import reference


def near_copies(n=1500, d=8, dtype=np.float32, noise=0.15, seed=0):
    """A tenth of the rows are copies of others, and three tenths are near copies."""
    rng, rows = np.random.default_rng(seed), reference.blobs(n, d, 10, seed, np.float64)
    near, exact = np.split(rng.permutation(n)[: 4 * n // 10], [3 * n // 10])
    rows[near] = rows[rng.integers(n, size=len(near))] + noise * rng.normal(size=(len(near), d))
    rows[exact] = rows[rng.integers(n // 20, size=len(exact))]
    return rows.astype(dtype)


def by_all_pairs(rows, max_distance, metric="euclidean", clusters=None):
    """The table. With each row's `clusters`, only rows that share one are compared."""
    rows = np.asarray(rows, np.float64)
    if metric == "cosine":
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    squares = cdist(rows, rows, "sqeuclidean")
    distances = squares / 2 if metric == "cosine" else np.sqrt(squares)
    is_compared = np.tri(len(rows), k=-1, dtype=bool) & ~np.isnan(distances)
    if clusters is not None:
        members = np.eye(clusters.max() + 1)[clusters].sum(axis=1)
        is_compared &= members @ members.T > 0
    distances[~is_compared] = np.inf
    table = pd.DataFrame({"duplicate_of": distances.argmin(1), "distance": distances.min(1)})
    return table[table["distance"] <= max_distance].reset_index(names="row")


def assert_same_pairs(table, expected):
    pd.testing.assert_frame_equal(table[list(expected)], expected, rtol=1e-9, atol=1e-14)


def bits(found):
    """Everything about a search that must not depend on where it ran."""
    figures = found.recall, found.least_recall, found.n_checked, found.n_skipped
    return found.table.to_dict("list"), found.by_probes.to_dict(), figures
