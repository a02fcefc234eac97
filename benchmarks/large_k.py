"""Thousands of clusters, as for a vector index."""

import time
from functools import partial

import numpy as np
import psutil

import kmeans
from benchmarks import race
from benchmarks.measuring import isolated, persisted, sse, table, timed, workers
from benchmarks.scale import peak_memory
from benchmarks.workloads import Generated, Workload, english_tokens, split, start_for

WORKLOADS = {name: race.WORKLOADS[name] for name in ("tokens", "patches")}
HUGE, MILLION = Generated(1_052_631, 128, 65_536), Generated(2_000_000, 32, 1_000_000)
CAPPED = Workload(english_tokens, 512)
PROBES = 1, 8, 16, 32, 64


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
        start = start_for(rows := split(HUGE.load())[0], HUGE.k)
        points = persisted(client, rows, 2)
        kmeans.fit(points[:10_000], 2048, max_iter=1, progress=False)
        seconds, centroids = timed(partial(race.ours, points, HUGE.k, 0))
        peak = max(client.run(_peak_megabytes).values())
        (epoch,) = kmeans.fit(points, HUGE.k, init=start, max_iter=1, progress=False).history
        return seconds, centroids, epoch.seconds, peak


def _huge_by_e_means():
    return timed(partial(race.e_means, split(HUGE.load())[0], HUGE.k, 0))


def huge(options):
    """1,000,000 × 128 with k=65,536: the default call on two workers, beside e-means."""
    seconds, centroids, epoch, peak = isolated(_huge)
    print(f"\nAn unpruned epoch takes {epoch:.1f} s. A worker's peak is {peak:,} MB.", flush=True)
    runs = {"dask-kmeans": (seconds, centroids), "e-means": isolated(_huge_by_e_means)}
    points, held = split(HUGE.load())
    rows = (
        (name, f"{seconds:.0f}", seconds / epoch, *(f"{sse(each, found):.6g}" for each in parts))
        for parts in [(points[::20], held)]
        for name, (seconds, found) in runs.items()
    )
    header = ["", "seconds", "unpruned epochs", "SSE of each 20th row", "held out"]
    table(f"{len(points):,} × {HUGE.d}, k={HUGE.k:,}", header, rows)


def _million():
    points = MILLION.load()
    kmeans.fit(points[:10_000], 4096, effort=0, progress=False)
    before = psutil.Process().memory_info().rss / 1e6
    with peak_memory() as peak:
        started = time.perf_counter()
        model = kmeans.fit(points, MILLION.k, effort=0, progress=False)
        seconds = time.perf_counter() - started
    given, added = (points.nbytes + model.centroids.nbytes) / 1e6, peak[0] - before
    return round(seconds), model.n_iter, round(given), round(added), added / given


def million(options):
    """2,000,000 × 32 with k=1,000,000 at an effort of 0: time and memory."""
    header = ["seconds", "epochs", "rows and centroids, MB", "MB added", "ratio"]
    table(f"{MILLION.n:,} × {MILLION.d}, k={MILLION.k:,}", header, [isolated(_million)])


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
    capped = partial(race.ours, max_cluster_size=3 * len(points) // k)
    trainers = {"FAISS": race.faiss, "Ours": race.ours, "Ours, capped": capped}

    def rows():
        for name, train in trainers.items():
            lists = faiss.IndexFlatL2(points.shape[1])
            lists.add(isolated(train, points, k, 0))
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
