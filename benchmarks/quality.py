"""How good the default clusters are, and how long they take."""

import time
from functools import partial

import numpy as np

import kmeans
from benchmarks.measuring import isolated, sse, table
from benchmarks.workloads import WORKLOADS

# k, and the SSE of Lloyd's algorithm run from the means of the authors' own clusters.
SIPU = {
    "s1": (15, 8.917650e12),
    "s2": (15, 1.327919e13),
    "s3": (15, 1.688960e13),
    "a1": (20, 1.214626e10),
    "a3": (50, 2.893742e10),
    "unbalance": (8, 2.144921e11),
    "birch1": (100, 9.277286e13),
}


def _ours(points, k, seed):
    return kmeans.fit(points, k, random_state=seed, progress=False).centroids


def _scikit_learn(points, k, seed):
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=seed).fit(points).cluster_centers_


def _bkmeans(points, k, seed):
    from bkmeans import BKMeans

    return BKMeans(n_clusters=k, random_state=seed).fit(points).cluster_centers_


def _runs(contender, jobs, n_seeds):
    """For each job (a loader and k): the mean seconds, and each seed's SSE."""
    results = []
    for load, k in jobs:
        points, seconds, errors = load(), 0.0, []
        contender(points[:: len(points) // 500 + 1], 10, 0)
        for seed in range(n_seeds):
            started = time.perf_counter()
            centroids = contender(points, k, seed)
            seconds += time.perf_counter() - started
            errors.append(sse(points, centroids))
        results.append((seconds / len(errors), np.array(errors)))
    return results


def _dataset(name):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")().data


def optima(options):
    """Runs that find the best known clustering. The benchmark sets need --sipu."""
    if options.sipu:
        jobs = [
            (partial(np.loadtxt, options.sipu / f"{n}.data.gz"), k) for n, (k, _) in SIPU.items()
        ]
        results = [isolated(_runs, contender, jobs, 10) for contender in (_ours, _scikit_learn)]
        rows = (
            (name, *(f"{(e <= 1.001 * best).sum()} of 10, {s:.2f} s" for s, e in runs))
            for (name, (_, best)), *runs in zip(SIPU.items(), *results, strict=True)
        )
        table(
            "Seeds that end within 0.1% of the optimum", ["", "dask-kmeans", "scikit-learn"], rows
        )

    cases = [(name, k) for name in ("digits", "breast_cancer") for k in (25, 50)]
    jobs = [(partial(_dataset, name), k) for name, k in cases]
    results = [
        isolated(_runs, contender, jobs, 10) for contender in (_bkmeans, _ours, _scikit_learn)
    ]
    rows = (
        (f"{name}, k={k}", *(f"{e.mean() / best.mean() - 1:+.2%}" for _, e in others))
        for (name, k), (_, best), *others in zip(cases, *results, strict=True)
    )
    table("Mean SSE of 10 seeds, beside bkmeans", ["", "dask-kmeans", "scikit-learn"], rows)


def _sweep_seconds():
    points, ks = WORKLOADS["pixels"].load(), range(2, 31)
    kmeans.sweep(points[::100], ks[:3], progress=False)
    started = time.perf_counter()
    swept = kmeans.sweep(points, ks, progress=False).models
    middle = time.perf_counter()
    alone = {k: kmeans.fit(points, k, progress=False) for k in ks}
    together, apart = middle - started, time.perf_counter() - middle
    excess = np.mean([swept[k].inertia / alone[k].inertia - 1 for k in ks])
    return together, apart, together / apart, f"{excess:+.2%}"


def sweep(options):
    """A sweep over k = 2 to 30 on the pixels, beside separate fits."""
    header = ["sweep, s", "separate fits, s", "time ratio", "mean SSE beside theirs"]
    table("Sweeping k from 2 to 30", header, [isolated(_sweep_seconds)])
