"""Thousands of clusters, as for a vector index: each peer's own default call beside ours."""

import time
from functools import partial

import numpy as np
import psutil

import kmeans
from benchmarks.measuring import isolated, persisted, sse, table, timed, workers
from benchmarks.workloads import Generated, Workload, english_tokens, patches, start_for, tokens

WORKLOADS = {"tokens": Workload(tokens, 4096), "patches": Workload(patches, 4096)}
HUGE = Generated(1_000_000, 128, 65_536)
CAPPED = Workload(english_tokens, 512)
PROBES = 1, 8, 16, 32, 64


def _ours(points, k, **keywords):
    return kmeans.fit(points, k, progress=False, **keywords).centroids


def _faiss(points, k):
    import faiss

    model = faiss.Kmeans(points.shape[1], k, min_points_per_centroid=1)
    model.train(points)
    return model.centroids


def _superkmeans(points, k):
    from superkmeans import SuperKMeans

    return SuperKMeans(k, points.shape[1], hierarchical=True).train(points)


TRAINERS = {
    "FAISS": _faiss,
    "Ours": _ours,
    "SuperKMeans, hierarchical": _superkmeans,
    "Ours, `effort=0, max_iter=1`": partial(_ours, effort=0, max_iter=1),
}


def _trained(name, workload):
    points = workload.load()
    TRAINERS[name](points[:: len(points) // (3 * workload.k)].copy(), workload.k)
    return timed(partial(TRAINERS[name], points, workload.k), 8)


def index(options):
    """k=4,096 on tokens and patches: default calls beside FAISS and SuperKMeans."""
    for title, workload in WORKLOADS.items():
        runs = {name: isolated(_trained, name, workload) for name in TRAINERS}
        errors = {name: sse(workload.load(), centroids) for name, (_, centroids) in runs.items()}
        rows = ((name, runs[name][0], f"{errors[name] / errors['FAISS']:.4f}") for name in runs)
        table(f"{title}, k={workload.k:,}", ["", "seconds", "SSE over FAISS's"], rows)


def _ranking_seconds(name, workload):
    points = workload.load()
    centroids = start_for(points, workload.k)
    if name == "FAISS":
        import faiss

        rank = partial(faiss.knn, xb=centroids, k=10)
    else:
        rank = partial(kmeans.Model.from_centroids(centroids).nearest, n=10)
    rank(points[:20_000])
    return timed(partial(rank, points), 8)[0]


def nearest(options):
    """Each row's 10 nearest of 4,096 centroids, beside faiss.knn."""

    def rows():
        for title, workload in WORKLOADS.items():
            ours, theirs = (isolated(_ranking_seconds, name, workload) for name in ("", "FAISS"))
            yield title, ours, theirs, f"{theirs / ours:.1f}×"

    table("The 10 nearest: seconds", ["", "dask-kmeans", "faiss.knn", "lead"], rows())


def _peak_megabytes():
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)


def _huge():
    with workers(2) as client:
        points = persisted(client, HUGE.load(), 2)
        kmeans.fit(points[:10_000], 2048, max_iter=1, progress=False)
        started = time.perf_counter()
        model = kmeans.fit(points, HUGE.k, max_iter=1, progress=False)
        seconds, phases = time.perf_counter() - started, model.profile.phases
        epoch = model.history[0].seconds
        start = seconds - epoch - phases["score"].seconds
        own = psutil.Process().memory_info().rss // 10**6
        return start, epoch, start / epoch, max(client.run(_peak_megabytes).values()), own


def huge(options):
    """1,000,000 × 128 with k=65,536 on two workers. Nothing prunes its first epoch."""
    header = ["start, s", "first epoch, s", "ratio", "a worker's peak MB", "the client's MB"]
    table(f"{HUGE.n:,} × {HUGE.d}, k={HUGE.k:,}", header, [isolated(_huge)])


def _capped():
    points, k = CAPPED.load(), CAPPED.k
    free = kmeans.fit(points, k, progress=False)
    yield "None", free.counts.max(), free.n_iter, "1"
    for times in (3, 2, 1.5):
        cap = int(times * len(points) / k)
        model = kmeans.fit(points, k, max_cluster_size=cap, progress=False)
        ratio = f"{model.inertia / free.inertia:.4f}"
        yield f"{cap} ({times} × the mean)", model.counts.max(), model.n_iter, ratio


def cap(options):
    """What max_cluster_size costs on 30,522 token embeddings, with k=512."""
    table("Capped sizes", ["cap", "largest", "epochs", "inertia, over no cap's"], _capped())


def recall(options):
    """An IVF index on our centroids and on FAISS's own: recall and scanned rows by nprobe."""
    import faiss

    everything, k = WORKLOADS["tokens"].load(), 1024
    order = np.random.default_rng(0).permutation(len(everything))
    queries, points = everything[order[:1000]], everything[order[1000:101_000]]
    truth = faiss.knn(queries, points, 10)[1]
    capped = partial(_ours, max_cluster_size=3 * len(points) // k)

    def rows():
        for name, train in {"FAISS": _faiss, "Ours": _ours, "Ours, capped": capped}.items():
            lists = faiss.IndexFlatL2(points.shape[1])
            lists.add(isolated(train, points, k))
            ivf, cells = faiss.IndexIVFFlat(lists, points.shape[1], k), []
            ivf.add(points)
            for ivf.nprobe in PROBES:
                faiss.cvar.indexIVF_stats.reset()
                found = ivf.search(queries, 10)[1]
                share = (found[:, :, None] == truth[:, None]).any(axis=1).mean()
                cells.append(f"{share:.3f} in {faiss.cvar.indexIVF_stats.ndis // 1000:,}")
            yield name, *cells

    header = ["", *(f"nprobe={count}" for count in PROBES)]
    table("Recall of the 10 nearest rows, and the rows that a query scans", header, rows())
