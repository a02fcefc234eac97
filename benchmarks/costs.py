"""What the parts cost: starting up, the kernels' rates, Dask, checkpoints and a killed worker."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil

import kmeans
from benchmarks.contenders import EPOCHS, dask_kmeans
from benchmarks.measuring import REPEATS, isolated, persisted, table, timed, workers
from benchmarks.workloads import WORKLOADS, Generated, start_for
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.interface import Block

FIRST_FIT = """
import kmeans, numpy
points = numpy.random.default_rng(0).random((5000, {d}))
kmeans.fit(points, 15, init=points[:15])
"""
SCRIPT = """
import pandas, sklearn.cluster
table = pandas.read_csv("table.csv")
table["cluster"] = sklearn.cluster.KMeans(5, random_state=0).fit_predict(table)
table.to_csv("labels.csv")
"""


def _new_process(d, cache):
    started = time.perf_counter()
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", FIRST_FIT.format(d=d)], env=environment, check=True)
    return time.perf_counter() - started


def _small_fit():
    points = Generated(5000, 2, 15).load()
    return timed(lambda: kmeans.fit(points, 15, init=points[:15]))[0]


def startup(options):
    """Compiling, importing, and a small fit."""

    def rows():
        for d in (2, 100):
            with tempfile.TemporaryDirectory() as cache:
                cold, warm = _new_process(d, cache), timed(lambda: _new_process(d, cache))[0]
            yield f"A new process imports and fits 5,000 × {d}: nothing compiled yet", cold
            yield "The same, with the kernels cached", warm
        yield "A warm fit of 5,000 × 2, k=15, from a given start", isolated(_small_fit)

    table("Starting up", ["", "seconds"], rows())


def command(options):
    """`kmeans fit` on a small file, beside a scikit-learn script."""
    fit = "-m", "kmeans", "fit", "table.csv", "-k", "5", "--overwrite"
    contenders = {"A pandas and scikit-learn script": ("-c", SCRIPT), "`kmeans fit`": fit}
    contenders["The same, with a dashboard"] = (*fit, "--dashboard-address", "0")
    best = dict.fromkeys(contenders, math.inf)
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame(Generated(2000, 6, 5).load(), columns=list("abcdef"))
        rows.to_csv(Path(folder, "table.csv"), index=False)
        for name, arguments in REPEATS * list(contenders.items()):
            line, started = [sys.executable, *arguments], time.perf_counter()
            subprocess.run(line, cwd=folder, capture_output=True, check=True)
            best[name] = min(best[name], time.perf_counter() - started)
    script = next(iter(best.values()))
    lines = ((name, seconds, seconds / script) for name, seconds in best.items())
    table("A new process on a CSV file of 2,000 × 6, k=5", ["", "seconds", "ratio"], lines)


def _on_every_core(function, points):
    parts = np.array_split(points, os.cpu_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        return timed(lambda: list(pool.map(function, parts)))[0]


def _rates():
    rng, kernels = np.random.default_rng(0), kernels_for("cpu")
    square = rng.random((3000, 3000), np.float32)
    sgemm = 2 * 3000**3 / timed(lambda: square @ square)[0] / 1e9
    memory = np.ones(2**27, np.float32)
    bandwidth = memory.nbytes / _on_every_core(np.max, memory) / 1e9
    rows = [("SGEMM, 3000³", f"{sgemm:.0f} GFLOP/s", ""), ("Reading", f"{bandwidth:.1f} GB/s", "")]
    for d, k in ((64, 256), (128, 1024), (768, 1024), (3, 8), (64, 8), (768, 8)):
        # Uniform rows: in many dimensions no gap between centroids prunes anything.
        points = rng.random(((2**24 if k > 8 else 2**26) // d, d), np.float32)
        start = points[:k]
        seconds = _on_every_core(lambda part: kernels.assign(Block(part, 1), start, None), points)
        work, unit, peak = (2 * k, "GFLOP/s", sgemm) if k > 8 else (4, "GB/s", bandwidth)
        rate = work * points.size / seconds / 1e9
        rows.append((f"A pass at d={d}, k={k}", f"{rate:.3g} {unit}", f"{rate / peak:.0%}"))
    return rows


def rates(options):
    """An unpruned pass, beside the machine's own matrix rate and bandwidth."""
    table("Unpruned passes", ["", "rate", "of the machine's"], isolated(_rates))


def _epoch_seconds(points, start):
    """What one more epoch adds to the whole call."""
    (short, few), (long, many) = (
        timed(lambda: kmeans.fit(points, len(start), init=start, max_iter=count, tol=0).n_iter)
        for count in (5, 65)
    )
    return (long - short) / (many - few)


def _overheads():
    points = np.linspace(0, 1, 6400).reshape(-1, 1)
    with workers(2) as client:
        two = persisted(client, points, 2)
        plain = statistics.median(
            timed(lambda: two.map_blocks(np.add, i, meta=points[:0]).sum().compute())[0]
            for i in range(10)
        )
        rows = [("`map_blocks(...).sum().compute()`, 2 blocks", 1e3 * plain, 1.0)]
        for kind, fuse_below in ("as a graph", 0), ("among others in one task", "1 hour"):
            with dask.config.set({"kmeans.fuse-below": fuse_below}):
                seconds = _epoch_seconds(two, points[:20])
            rows.append((f"An epoch {kind}", 1e3 * seconds, seconds / plain))
    return rows


def _on_workers(count):
    workload = WORKLOADS["fashion-256"]
    points = workload.load()
    start = start_for(points, workload.k)
    with workers(count) as client:
        chunks = persisted(client, points, count)
        kmeans.fit(chunks, workload.k, init=start, max_iter=2)
        return timed(lambda: dask_kmeans(chunks, start))[0]


def scheduling(options):
    """An epoch's fixed cost, and two workers against one."""
    table("Fixed cost on two worker processes", ["", "ms", "ratio"], isolated(_overheads))
    one, two = (isolated(_on_workers, count) for count in (1, 2))
    table(
        "fashion-256, 20 epochs", ["1 worker, s", "2 workers, s", "ratio"], [(one, two, one / two)]
    )


def _checkpointed(points, start, epochs):
    with tempfile.TemporaryDirectory() as folder:
        kmeans.fit(points, len(start), init=start, max_iter=epochs, tol=0, checkpoint=folder)


def _survival():
    points = WORKLOADS["fashion-256"].load()
    start, small = start_for(points, 256), Generated(10_000, 2, 100).load()
    with workers(2) as client:
        seconds = timed(lambda: _checkpointed(small, small[:100], 10))[0]
        yield "10,000 × 2, k=100, 2 workers, 10 checkpointed epochs", seconds, ""
        for kind, given in (("NumPy", points), ("a file", WORKLOADS["fashion-256"].points())):
            client.wait_for_workers(2)
            kmeans.fit(given, 256, init=start, max_iter=2)  # a new worker loads the kernels
            calm = timed(lambda: dask_kmeans(given, start))[0]
            victim = psutil.Process(next(iter(client.run(os.getpid).values())))
            started = time.perf_counter()
            kmeans.fit(
                given,
                256,
                init=start,
                max_iter=EPOCHS,
                tol=0,
                callback=lambda epoch: epoch.index == 10 and victim.kill(),
            )
            hurt = time.perf_counter() - started
            yield f"fashion-256 from {kind}, 2 workers", calm, ""
            yield "The same, a worker killed after epoch 10", hurt, f"{hurt - calm:+.1f} s"


def _listed(generator):
    return list(generator())


def survival(options):
    """A small checkpointed fit on workers, and what a killed worker costs."""
    table("Checkpoints and faults", ["", "seconds", "extra"], isolated(_listed, _survival))
