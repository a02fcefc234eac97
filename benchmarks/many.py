"""Many fits in one call: groups beside a loop of scikit-learn, and codebooks beside FAISS."""

import time
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np

import kmeans
from benchmarks.measuring import in_turns, isolated, sse, table, workers
from benchmarks.workloads import Workload, english_tokens, split

ROWS, FEW_ROWS, FEATURES, K = 500, 200, 12, 5
TOKENS = Workload(english_tokens, 256)
SHAPES = {"48 subspaces": (48, 1), "3 levels": (1, 3)}
LISTS, PROBES, NEIGHBOURS, SUBSPACES = 256, (4, 16, 64, 256), 10, 48


def _grouped(n_groups):
    """Rows around centres that differ by group, in random order, and their keys."""
    rng = np.random.default_rng(0)
    keys = rng.permutation(np.arange(n_groups).repeat(ROWS))
    centres = 2 * rng.normal(size=(n_groups, K, FEATURES))
    rows = centres[keys, rng.integers(K, size=len(keys))] + rng.normal(size=(len(keys), FEATURES))
    return rows.astype(np.float32), keys


def _by_group(rows, keys):
    return np.split(rows[np.argsort(keys, kind="stable")], keys.max() + 1)


def _ours_by_group(rows, keys):
    return [model.centroids for model in kmeans.fit_each(rows, K, keys, progress=False).values()]


def _loop_by_group(rows, keys):
    from sklearn.cluster import KMeans

    return [KMeans(K, random_state=0).fit(own).cluster_centers_ for own in _by_group(rows, keys)]


def _fitting_groups(name, n_groups):
    call = _ours_by_group if name == "dask-kmeans" else _loop_by_group
    call(*_grouped(4))
    return partial(call, *_grouped(n_groups))


def _growth(n_groups):
    """For each group: the milliseconds, and the client's traced kB at the peak and at the end."""
    n, chunk = n_groups * FEW_ROWS, 25_000
    rows = da.random.default_rng(0).normal(size=(n, FEATURES), chunks=(chunk, -1))
    keys = da.arange(n, chunks=chunk) % n_groups
    call = partial(kmeans.fit_each, k=K, effort=0, progress=False)
    with workers(2):
        call(rows[:800], by=keys[:800] % 16)
        started = time.perf_counter()
        call(rows, by=keys)
        seconds = time.perf_counter() - started
        tracemalloc.start()
        models = call(rows, by=keys)
        held, peak = tracemalloc.get_traced_memory()
    return tuple(each / len(models) for each in (1e3 * seconds, peak / 1e3, held / 1e3))


def groups(options):
    """fit_each on 1,000 groups of 500 × 12, and on ten times as many groups."""
    results = in_turns(_fitting_groups, ["dask-kmeans", "scikit-learn"], [1000])
    parts = _by_group(*_grouped(1000))
    lines = (
        (name, took, sum(map(sse, parts, found))) for name, ((took, found),) in results.items()
    )
    table("1,000 groups of 500 × 12, k=5", ["", "seconds", "inertia"], lines)
    lines = ((f"{n:,}", *isolated(_growth, n)) for n in (500, 5000))
    header = ["groups", "ms a group", "client's peak: kB a group", "kB a model"]
    table(f"Scattered lazy groups of {FEW_ROWS} × 12 on two workers, effort=0", header, lines)


def _ours(points, subspaces, levels):
    quantizer = kmeans.quantize(points, subspaces=subspaces, levels=levels, progress=False)
    return quantizer.decode, quantizer.encode(points)


def _faiss(points, subspaces, levels):
    import faiss

    if levels == 1:
        quantizer = faiss.ProductQuantizer(points.shape[1], subspaces, 8)
    else:
        quantizer = faiss.ResidualQuantizer(points.shape[1], levels, 8)
        quantizer.max_beam_size, quantizer.train_type = 1, faiss.ResidualQuantizer.Train_default
    quantizer.train(points)
    return quantizer.decode, quantizer.compute_codes(points)


def _quantized(call, shape):
    points = TOKENS.load()
    call(points[:10_000, :96], min(shape[0], 2), shape[1])
    times = []
    for _ in range(3):
        started = time.perf_counter()
        decode, codes = call(points, *shape)
        times.append(time.perf_counter() - started)
    return min(times), np.square(decode(codes) - points, dtype=float).sum(axis=1).mean()


def _recall(is_ours):
    import faiss

    base, queries = split(TOKENS.load())
    d, started = base.shape[1], time.perf_counter()
    index = faiss.IndexIVFPQ(lists := faiss.IndexFlatL2(d), d, LISTS, SUBSPACES, 8)
    if is_ours:
        model = kmeans.fit(base, LISTS, progress=False)
        quantizer = kmeans.quantize(base, subspaces=SUBSPACES, within=model, progress=False)
        lists.add(model.centroids)
        faiss.copy_array_to_vector(quantizer.codebooks.ravel(), index.pq.centroids)
        index.is_trained = True
    else:
        index.train(base)
    seconds = time.perf_counter() - started
    index.add(base)
    truth, lines = faiss.knn(queries, base, NEIGHBOURS)[1], []
    for index.nprobe in PROBES:  # uneven lists scan more rows for the same number of probes
        faiss.cvar.indexIVF_stats.reset()
        found = index.search(queries, NEIGHBOURS)[1]
        scanned = faiss.cvar.indexIVF_stats.ndis // len(queries)
        recall = (found[:, :, None] == truth[:, None]).any(axis=1).mean()
        lines.append((seconds, index.nprobe, f"{scanned:,}", f"{recall:.4f}"))
    return lines


def codebooks(options):
    """quantize beside FAISS's product and residual quantizers, and an IndexIVFPQ's recall."""

    def lines():
        for title, shape in SHAPES.items():
            for name, call in ("dask-kmeans", _ours), ("FAISS", _faiss):
                seconds, error = isolated(_quantized, call, shape)
                yield title, name, seconds, f"{error:.4f}"

    table("English tokens, trained and encoded", ["", "", "seconds", "mean squared error"], lines())
    names = "dask-kmeans", "FAISS"
    recalls = ((name, *line) for name in names for line in isolated(_recall, name != "FAISS"))
    header = ["trained by", "seconds", "probes", "rows scanned", f"recall of {NEIGHBOURS}"]
    table(f"IndexIVFPQ with {LISTS} lists and {SUBSPACES} bytes a row", header, recalls)
