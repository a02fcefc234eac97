"""Clusters of equal or bounded sizes, beside balanced e-means and k-means-constrained."""

import time
from functools import partial

import numpy as np

import kmeans
from benchmarks.measuring import in_turns, table, workers
from benchmarks.workloads import Generated, Workload, english_tokens, patches

LARGE_K = 1024


def _free(points, k):
    model = kmeans.fit(points, k, progress=False)
    return model.centroids, model.predict(points)


def _ours(points, k):
    model = kmeans.fit(points, k, equal_sizes=True, progress=False)
    return model.centroids, model.predict(points)


def _e_means(points, k):
    from faiss.contrib.e_means import NumpyEmeansBalanced

    peer = NumpyEmeansBalanced(points.shape[1], k)
    peer.train(points)
    return peer.centroids, peer.assign(points)[1]


def _constrained(points, k):
    from k_means_constrained import KMeansConstrained

    least, most = len(points) // k, -(-len(points) // k)
    peer = KMeansConstrained(k, least, most, n_init=3, random_state=0).fit(points)
    return peer.cluster_centers_, peer.labels_


CONTENDERS = {
    "Ours, free": _free,
    "Ours": _ours,
    "Balanced e-means": _e_means,
    "k-means-constrained": _constrained,
}


def _prepared(name, workload):
    return partial(CONTENDERS[name], *workload[1:])


def _compared(title, peer, workloads):
    results = in_turns(_prepared, ["Ours, free", "Ours", peer], workloads)

    def rows():
        for place, (shown, points, k) in enumerate(workloads):
            errors = []
            for name, turns in results.items():
                seconds, (centroids, labels) = turns[place]
                errors.append(((points - centroids[labels].astype(float)) ** 2).sum())
                sizes = np.bincount(labels, minlength=k)
                span, ratio = f"{sizes.min():,} to {sizes.max():,}", errors[-1] / errors[0]
                yield f"{shown}, k={k}", name, seconds, span, f"{ratio:.4f}"

    table(title, ["", "", "seconds", "sizes", "inertia, over the free fit's"], rows())


def equal(options):
    """Equal sizes on the English tokens and, with --sipu, on a3 and unbalance."""
    tokens = Workload(english_tokens, 0).load()
    _compared("Equal sizes", "Balanced e-means", [("tokens", tokens, k) for k in (16, 256)])
    if options.sipu:
        maps = {"a3": 30, "unbalance": 20}
        maps = [(name, np.loadtxt(options.sipu / f"{name}.data.gz"), k) for name, k in maps.items()]
        _compared("Equal sizes on maps", "k-means-constrained", maps)


def _distinct_patches():
    """The photos' patches twice over, each with noise of less than one grey level."""
    rows = np.resize(Workload(patches, 0).load(), (1_000_000, 36))
    return rows + np.random.default_rng(0).random(rows.shape, np.float32)


def _bounded():
    inputs = {"Gaussian clusters": Generated(1_000_000, 36, 0).load, "Patches": _distinct_patches}
    with workers(2):
        kmeans.fit(Generated(20_000, 36, 0).load(), 128, equal_sizes=True, progress=False)
        for name, load in inputs.items():
            points, seconds, models = load(), [], []
            mean = len(points) / LARGE_K
            limits = {
                "min_cluster_size": int(0.95 * mean) + 1,
                "max_cluster_size": int(1.05 * mean),
            }
            for keywords in {}, limits:
                started = time.perf_counter()
                models.append(kmeans.fit(points, LARGE_K, progress=False, **keywords))
                seconds.append(time.perf_counter() - started)
            spans = (f"{it.counts.min():,} to {it.counts.max():,}" for it in models)
            ratios = seconds[1] / seconds[0], f"{models[1].inertia / models[0].inertia:.3f}"
            yield name, *spans, *seconds, *ratios


def bounded(options):
    """1,000,000 × 36 with k=1,024, within 5% of the mean size, on two workers."""
    header = ["", "free sizes", "bounded", "free, s", "bounded, s", "time ratio", "inertia ratio"]
    table("Sizes within 5% of the mean", header, _bounded())
