"""Sparse rows: TF-IDF of WordNet's glosses, beside scikit-learn."""

import time
from functools import partial

import numpy as np
import psutil
import scipy.sparse
from sklearn.cluster import KMeans

import kmeans
from benchmarks.contenders import EPOCHS
from benchmarks.measuring import isolated, table, timed
from benchmarks.scale import peak_memory
from benchmarks.workloads import glosses

SEEDS = {20: 5, 500: 1}  # for each k


def _ours(rows, k, **keywords):
    model = kmeans.fit(rows, k, progress=False, **keywords)
    return model.centroids, model.n_iter


def _theirs(rows, k, **keywords):
    estimator = KMeans(k, n_init=1, **keywords).fit(rows)
    return estimator.cluster_centers_, estimator.n_iter_


def _start(rows, k):
    """The means of k random parts. From single rows, whose words few share, most rows would tie."""
    parts = np.random.default_rng(0).integers(rows.shape[0], size=(k, 20))
    return np.stack([rows[part].mean(axis=0).A1 for part in parts]).astype(rows.dtype)


def _sse(rows, centroids):
    rows, centroids = rows.astype(np.float64), centroids.astype(np.float64)
    scores = (centroids**2).sum(axis=1) - 2 * (rows @ centroids.T)
    return scores.min(axis=1).sum() + (rows.data**2).sum()


def _epoch_seconds(fit, rows, k):
    fit(rows[:2000], 5, max_iter=2)
    seconds, (_, epochs) = timed(
        partial(fit, rows, k, init=_start(rows, k), max_iter=EPOCHS, tol=0)
    )
    return seconds / epochs


def _default(fit, rows, k):
    """The mean seconds and SSE."""
    fit(rows[:2000], 5, max_iter=2)
    runs = [timed(partial(fit, rows, k, random_state=seed), 1e-9) for seed in range(SEEDS[k])]
    return np.mean([(seconds, _sse(rows, centroids)) for seconds, (centroids, _) in runs], axis=0)


def _grown(rows, copies):
    _ours(rows[:2000], 5, max_iter=2)
    start, rows = _start(rows, 20), scipy.sparse.vstack([rows] * copies)
    before = psutil.Process().memory_info().rss / 1e6
    with peak_memory() as peak:
        started = time.perf_counter()
        _, epochs = _ours(rows, 20, init=start, max_iter=EPOCHS, tol=0)
        seconds = (time.perf_counter() - started) / epochs
    return (
        f"{rows.nnz / 1e6:.2f}",
        f"{start.size / 1e6:.2f}",
        1e3 * seconds,
        round(peak[0] - before),
    )


def sparse(options):
    """TF-IDF rows beside scikit-learn: an epoch, the default call, and growth."""
    rows = glosses()

    def epochs():
        for k in SEEDS:
            ours, theirs = (isolated(_epoch_seconds, fit, rows, k) for fit in (_ours, _theirs))
            yield f"k={k}", 1e3 * ours, round(1e3 * theirs), f"{theirs / ours:.1f}×"

    def defaults():
        for k in SEEDS:
            ours, theirs = (isolated(_default, fit, rows, k) for fit in (_ours, _theirs))
            lead, error = theirs[0] / ours[0], ours[1] / theirs[1] - 1
            yield f"k={k}", ours[0], theirs[0], f"{lead:.1f}×", f"{error:+.2%}"

    header = ["", "dask-kmeans", "scikit-learn", "lead"]
    table("Milliseconds an epoch", header, epochs())
    table("The default call: seconds", [*header, "SSE beside theirs"], defaults())
    cases = {"TF-IDF": (rows, 1), "Ten copies": (rows, 10), "Hashed": (glosses(hashed=True), 1)}
    header = ["", "stored values, millions", "k × d, millions", "ms an epoch", "MB added"]
    table("Growth, at k=20", header, ((name, *isolated(_grown, *cases[name])) for name in cases))
