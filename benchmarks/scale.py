"""How time and memory grow."""

import statistics
import threading
import time
from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import psutil

import kmeans
from benchmarks.contenders import dask_kmeans
from benchmarks.measuring import isolated, table, workers
from benchmarks.workloads import WORKLOADS, Generated, start_for
from kmeans.engine.placement import layout


@contextmanager
def peak_memory():
    """Yield a list whose one item follows this process's highest resident size, in MB."""
    peak, done, process = [0.0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], process.memory_info().rss / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def _measured(workload, copies=1, epochs=20):
    """Seconds, peak MB and the input's MB. Copies of the rows take the same path to the end."""
    points = workload.load()
    start = start_for(points, workload.k)
    dask_kmeans(points[:20_000], start[:256])  # enough of both to load the same kernels
    points = np.tile(points, (copies, 1))
    with peak_memory() as peak:
        started = time.perf_counter()
        kmeans.fit(points, workload.k, init=start, max_iter=epochs, tol=0)
        return time.perf_counter() - started, peak[0], points.nbytes / 1e6


def memory(options):
    """Peak memory, and time, at one and ten times the rows."""

    def rows():
        for name, workload in WORKLOADS.items():
            runs = [isolated(_measured, workload, copies) for copies in (1, 10)]
            peaks = (f"{peak:.0f} of {1.5 * size + 400:.0f}" for _, peak, size in runs)
            yield name, *peaks, runs[1][0] / runs[0][0]

    header = ["", "peak MB, of 1.5 × input + 400", "the same at 10 × the rows", "time ratio"]
    table("Memory of the whole process, and growth in n", header, rows())


def _client_memory(n):
    points = da.random.default_rng(0).random((n, 32), np.float32, chunks=(250_000, 32))
    with workers(2), peak_memory() as peak:
        kmeans.fit(points, 64, max_iter=3, effort=0)
    return peak[0]


def _many_blocks():
    points = da.linspace(0, 1, 50_000, chunks=50)[:, None]
    blocks = mock.patch.object(layout, "block_sizes", lambda chunks, *_: tuple(chunks))
    with workers(2) as client, blocks:
        counts = []

        def count(epoch):
            counts.append(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))

        start = np.linspace(0, 0.01, 20)[:, None]
        model = kmeans.fit(points, 20, init=start, max_iter=100, tol=0, callback=count)
    return [
        (
            f"{first + 1} to {first + 20}",
            statistics.median(epoch.seconds for epoch in model.history[first : first + 20]),
            max(counts[first : first + 20]),
        )
        for first in (0, 40, 80)
    ]


def growth(options):
    """Growth in d and k, a very large k, the client's memory, and 1,000 blocks."""

    def rows():
        for n, d, k in ((200_000, 64, 200), (200_000, 640, 200), (200_000, 64, 2000)):
            yield f"{n:,} × {d}, k={k:,}", 20, *isolated(_measured, Generated(n, d, k))
        yield (
            "1,000,000 × 128, k=20,000",
            2,
            *isolated(_measured, Generated(10**6, 128, 20_000), 1, 2),
        )

    rounded = (
        (name, epochs, seconds, *map(round, sizes)) for name, epochs, seconds, *sizes in rows()
    )
    table("Growth in d and k", ["", "epochs", "seconds", "peak MB", "input MB"], rounded)
    peaks = ((f"{n:,} × 32", round(isolated(_client_memory, n))) for n in (10**6, 10**7))
    table("The client's memory, with two workers", ["", "peak MB"], peaks)
    table(
        "1,000 blocks on two workers",
        ["epochs", "seconds each", "most tasks"],
        isolated(_many_blocks),
    )
