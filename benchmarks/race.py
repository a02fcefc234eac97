"""The time to a given error: our efforts, and each peer's own default call."""

import time
from contextlib import ExitStack
from functools import partial
from importlib import import_module

import dask.array as da
import numpy as np

import kmeans
from benchmarks.measuring import SETTLING_SECONDS, geometric_mean, isolated, process, sse, table
from benchmarks.workloads import Generated, Workload, fashion, gpt2, patches, split, tokens

WORKLOADS = {
    "tokens": Workload(tokens, 4096),
    "patches": Workload(patches, 4096),
    "fashion-256": Workload(fashion, 256),
    "gpt2": Workload(gpt2, 1024),
}
STREAMED = {"patches, k=64": Workload(patches, 64), "generated": Generated(3_000_000, 32, 256)}
EFFORTS = 0, 0.25, 0.5, 1, 4
SEEDS, PATIENCE = 3, 50  # a contender gets no further seed after so many seconds
MOST_K_FOR_SKLEARN = 1024  # with more, its k-means++ alone takes minutes


def ours(points, k, seed, **keywords):
    return kmeans.fit(points, k, random_state=seed, progress=False, **keywords).centroids


def e_means(points, k, seed, **keywords):
    from faiss.contrib.e_means import NumpyEmeans

    return NumpyEmeans(points.shape[1], k, seed=seed, **keywords).train(points)[0]


def qgkmeans(points, k, seed):
    from rabitqlib import QGKMeans

    model = QGKMeans(points.shape[1], k, seed=seed, min_points_per_centroid=1)
    model.train(points)
    return np.array(model.centroids)


def superkmeans(points, k, seed):
    from superkmeans import SuperKMeans

    return SuperKMeans(k, points.shape[1], hierarchical=True, seed=seed).train(points)


def faiss(points, k, seed):
    from faiss import Kmeans

    model = Kmeans(points.shape[1], k, seed=seed, min_points_per_centroid=1)
    model.train(points)
    return model.centroids


def _estimator(module, name, points, k, seed):
    return getattr(import_module(module), name)(k, random_state=seed).fit(points).cluster_centers_


OURS = {f"effort={effort}": partial(ours, effort=effort) for effort in EFFORTS}
PEERS = {
    "e-means": e_means,
    "e-means, 2 passes": partial(e_means, nepochs=2),
    "QGKMeans": qgkmeans,
    "SuperKMeans, hierarchical": superkmeans,
    "FAISS": faiss,
    "scikit-learn": partial(_estimator, "sklearn.cluster", "KMeans"),
    "scikit-learn, mini-batch": partial(_estimator, "sklearn.cluster", "MiniBatchKMeans"),
    "scikit-learn-intelex": partial(_estimator, "sklearnex.cluster", "KMeans"),
}


def _takes(name, k, d):
    return d >= 64 if name == "QGKMeans" else k <= MOST_K_FOR_SKLEARN or "scikit" not in name


def _timed(name, workload, seed):
    train, (points, _) = (OURS | PEERS)[name], split(workload.load())
    if seed == 0:
        train(points[:: len(points) // 8000].copy(), 256, 0)
    time.sleep(SETTLING_SECONDS)
    started = time.perf_counter()
    centroids = train(points, workload.k, seed)
    return time.perf_counter() - started, centroids


def _results(workload):
    """For each contender: its best seconds, and its mean errors over those of e-means."""
    parts = split(workload.load())
    runs = {name: [] for name in OURS | PEERS if _takes(name, workload.k, parts[0].shape[1])}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(process()) for name in runs}
        for seed in range(SEEDS):  # in turns, so that a shared machine's slow spells hit all
            for name, own in runs.items():
                if sum(seconds for seconds, _ in own) < PATIENCE:
                    own.append(pools[name].submit(_timed, name, workload, seed).result())
    errors = {
        name: np.mean([[sse(part, centroids) for part in parts] for _, centroids in own], axis=0)
        for name, own in runs.items()
    }
    return {
        name: (min(seconds for seconds, _ in own), *(errors[name] / errors["e-means"] - 1))
        for name, own in runs.items()
    }


def race(options):
    """Error against time, beside every peer, on the training rows and on held-out ones."""
    results = {title: _results(workload) for title, workload in WORKLOADS.items()}

    def cell(result):
        return "{:.2f}, {:+.2%}, {:+.2%}".format(*result) if result else ""

    table(
        "Seconds, then the training and the held-out error beside those of e-means",
        ["", *results],
        ((name, *(cell(own.get(name)) for own in results.values())) for name in OURS | PEERS),
    )
    leads = [own["e-means"][0] / own["effort=1"][0] for own in results.values()]
    print(f"\nThe default call's lead over e-means: {', '.join(f'{x:.1f}×' for x in leads)}")
    print(f"Geometric mean: {geometric_mean(leads):.1f}×")
    if options.chart:
        from benchmarks.chart import draw

        titles = (f"{name.split('-')[0]}, k={each.k:,}" for name, each in WORKLOADS.items())
        draw(dict(zip(titles, results.values(), strict=True)), list(OURS), options.chart)


def _streamed(points, k, seed):
    read, lazy = [], da.from_array(points, (len(points) // 16, -1), name=False)
    lazy = lazy.map_blocks(lambda rows: read.append(len(rows)) or rows, meta=points[:0])
    return ours(lazy, k, seed, persist=False), sum(read) / len(points)


def _reads(workload):
    (points, held), k = split(workload.load()), workload.k

    def errors(runs):
        return np.mean([[sse(part, each) for part in (points, held)] for each in runs], axis=0)

    theirs, rows = errors([e_means(points, k, seed) for seed in range(SEEDS)]), []
    labels = kmeans.fit(points, k, effort=0, progress=False).predict(points)
    for order, given in {"as given": points, "by cluster": points[labels.argsort()]}.items():
        runs, counts = zip(*(_streamed(given, k, seed) for seed in range(SEEDS)), strict=True)
        rows.append((order, max(counts), *(f"{ratio - 1:+.2%}" for ratio in errors(runs) / theirs)))
    return rows


def reads(options):
    """How often the default call reads points that it may not keep, and its error."""
    rows = ((name, *row) for name, each in STREAMED.items() for row in isolated(_reads, each))
    header = ["", "order", "most reads", "error beside e-means in memory", "held out"]
    table("Streamed points", header, rows)
