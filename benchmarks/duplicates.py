"""Near duplicates among token embeddings, at a cosine distance of 0.2. The fit is included.

python -m benchmarks.duplicates truth     # once: all pairs by NumPy, which `race` then reads
python -m benchmarks.duplicates race      # beside faiss.knn and FAISS's IVF search
python -m benchmarks.duplicates growth    # ten times the rows, under --memory-limit
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
from dask.utils import parse_bytes

import kmeans
from benchmarks.measuring import isolated, table
from benchmarks.streaming import measured
from benchmarks.workloads import CACHE, Workload, tokens

TOKENS, DISTANCE = Workload(tokens, 0), 0.2
QUERY_STEP = 20  # faiss.knn is timed on each 20th row as a query, and scaled
PROBES = 1, 2, 4, 8, 16
TILE_ROWS, TIMES = 4096, 10


def unit(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def true_rows(points):
    """The rows with an earlier match. Products in float32 list the pairs, and float64 decides."""
    file = CACHE / f"tokens-{len(points)}-duplicates.npy"
    if not file.exists():
        rows, found = unit(points), []
        for start in range(0, len(rows), TILE_ROWS):
            for first in range(0, start + 1, TILE_ROWS):
                products = rows[start : start + TILE_ROWS] @ rows[first : first + TILE_ROWS].T
                near = np.flatnonzero(products >= 1 - DISTANCE - 1e-4)
                later, earlier = np.add(np.divmod(near, products.shape[1]), [[start], [first]])
                own, theirs = (unit(points[each].astype(float)) for each in (later, earlier))
                found.append(later[(earlier < later) & (1 - (own * theirs).sum(1) <= DISTANCE)])
        np.save(file, np.unique(np.concatenate(found)))
    return np.load(file)


def _ours(n):
    points = TOKENS.load()[:n]
    kmeans.duplicates(points[:10_000], DISTANCE, metric="cosine", progress=False)
    started = time.perf_counter()
    found = kmeans.duplicates(points, DISTANCE, metric="cosine", progress=False)
    return time.perf_counter() - started, found.table["row"].to_numpy(), found.recall


def _all_pairs_seconds(n):
    import faiss

    rows = unit(TOKENS.load()[:n])
    queries, started = rows[::QUERY_STEP].copy(), time.perf_counter()
    faiss.knn(queries, rows, 2, faiss.METRIC_INNER_PRODUCT)
    return (time.perf_counter() - started) * len(rows) / len(queries)


def _by_ivf(n, truth, wanted):
    """The seconds and the recall for more and more probes, until that is as high as `wanted`."""
    import faiss

    rows, started = TOKENS.load()[:n], time.perf_counter()
    faiss.normalize_L2(rows)
    lists = f"IVF{math.isqrt(len(rows))},Flat"
    index = faiss.index_factory(rows.shape[1], lists, faiss.METRIC_INNER_PRODUCT)
    index.train(rows)
    index.add(rows)
    building, runs = time.perf_counter() - started, []
    for index.nprobe in PROBES:
        started = time.perf_counter()
        edges, _, others = index.range_search(rows, 1 - DISTANCE)
        own = np.repeat(np.arange(len(rows)), np.diff(edges).astype(int))
        found = np.maximum(own, others)[own != others]  # either row may find the pair
        seconds = building + time.perf_counter() - started
        runs.append((index.nprobe, seconds, np.isin(truth, found).mean()))
        if runs[-1][2] >= wanted:
            break
    return runs


def truth(options):
    points = TOKENS.load()[: options.rows]
    print(f"{len(true_rows(points)):,} of {len(points):,} rows have an earlier match")


def race(options):
    n = len(points := TOKENS.load()[: options.rows])
    expected = true_rows(points)
    ours, found, reported = isolated(_ours, n)
    assert np.isin(found, expected).all()
    recall = len(found) / len(expected)

    def rows():
        yield "dask-kmeans", ours, "1", f"{recall:.1%} (it reports {reported:.1%})"
        for probes, seconds, share in isolated(_by_ivf, n, expected, recall):
            yield f"FAISS IVF, nprobe={probes}", seconds, seconds / ours, f"{share:.1%}"
        seconds = isolated(_all_pairs_seconds, n)
        yield f"faiss.knn, scaled from 1/{QUERY_STEP} of the queries", seconds, seconds / ours, ""

    title = f"{len(expected):,} of {n:,} tokens have an earlier match"
    table(title, ["", "seconds", "over ours", "recall"], rows())


def _write_turned(file, points, times):
    """The `points` and rotations of them, each of which has the same duplicates within itself."""
    (n, d), random = points.shape, np.random.default_rng(0)
    with file.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (times * n, d)}
        np.lib.format.write_array_header_1_0(stream, header)
        points.tofile(stream)
        for _ in range(times - 1):
            (points @ np.linalg.qr(random.normal(size=(d, d)))[0].astype("f4")).tofile(stream)


def growth(options):
    points = TOKENS.load()[: options.rows]
    flags = "--metric", "cosine", "--max-distance", DISTANCE, "--memory-limit", options.memory_limit

    def run(times):
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            _write_turned(file := Path(name) / "points.npy", points, times)
            summary, peak = measured("duplicates", file, Path(name) / "out", *flags)
        figures = f"{summary['n_duplicates']:,}", f"{summary['recall']:.1%}"
        sizes = times * points.nbytes / 1e9, peak / 1e9
        return f"{summary['n_rows']:,}", *sizes, *figures, summary["seconds"]

    header = ["rows", "GB", "peak private GB", "found", "reported recall", "seconds"]
    title = f"kmeans duplicates with a limit of {options.memory_limit / 1e9:g} GB"
    small, large = table(title, header, map(run, (1, TIMES)))
    print(f"\nTime grows as n^{math.log(large[-1] / small[-1], TIMES):.2f}")


def main():
    parts = {part.__name__: part for part in (truth, race, growth)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, help="take only the first so many tokens")
    parser.add_argument("--memory-limit", type=parse_bytes, default="2GB")
    parser.add_argument("--folder", help="for growth's files (default: a temporary one)")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
