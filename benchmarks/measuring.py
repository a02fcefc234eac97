"""What every benchmark shares: processes of their own, clocks, clusters and tables."""

import logging
import math
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

REPEATS, REPEAT_SECONDS = 5, 3
TURNS, TURN_SECONDS, PATIENCE = 4, 0.5, 6
SETTLING_SECONDS = 0.25  # OpenMP's threads spin for up to 0.2 s after their work

_prepared = []  # in a contender's process: the call that it times


def isolated(function, *args):
    """Call `function` in a new process, so that no thread pool or setting outlives it."""
    with process() as pool:
        return pool.submit(function, *args).result()


def in_turns(prepare, names, workloads):
    """For each contender and workload, the best time of `prepare(name, workload)()`, and a result.

    Each contender has a process. They take turns, so that a shared machine's slow spells hit all.
    """
    best = {name: [] for name in names}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(process()) for name in names}
        for workload in workloads:
            turns = {name: [] for name in names}
            for name, pool in pools.items():
                pool.submit(_prepare, prepare, name, workload).result()
            for name in TURNS * list(names):
                if sum(seconds for seconds, _ in turns[name]) < PATIENCE:
                    time.sleep(SETTLING_SECONDS)
                    turns[name].append(pools[name].submit(_take_turn).result())
            for name in names:
                best[name].append(min(turns[name], key=lambda turn: turn[0]))
    return best


def _prepare(prepare, name, workload):
    _prepared[:] = [prepare(name, workload)]


def _take_turn():
    return timed(_prepared[0], TURN_SECONDS)


def process():
    """A pool of one new process."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _quieten)


def _quieten():
    warnings.simplefilter("ignore")


def timed(call, seconds=REPEAT_SECONDS):
    """The best time of up to `REPEATS` calls, as many as begin within so many `seconds`."""
    times = []
    while len(times) < REPEATS and sum(times) < seconds:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def sse(points, centroids):
    """Recomputed in float64, whatever the contender says of itself."""
    centre = centroids.mean(axis=0, dtype=np.float64)
    centroids, total = centroids - centre, 0.0
    norms = (centroids**2).sum(axis=1)
    for start in range(0, len(points), 2048):
        rows = points[start : start + 2048] - centre
        total += ((rows - centroids[(norms - 2 * rows @ centroids.T).argmin(axis=1)]) ** 2).sum()
    return total


@contextmanager
def workers(count, threads=1):
    """A current client with `count` worker processes."""
    from distributed import Client

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    shape = {"n_workers": count, "threads_per_worker": threads, "silence_logs": logging.CRITICAL}
    with Client(host="127.0.0.1", **loopback, **shape) as client:
        yield client


def persisted(client, points, n_chunks):
    """`points` as a Dask array whose chunks lie on the workers in turn."""
    import dask
    import dask.array as da

    addresses, chunks = sorted(client.nthreads()), []
    for index, part in enumerate(np.array_split(points, n_chunks)):
        owner = addresses[index * len(addresses) // n_chunks]
        future = client.scatter(part, workers=[owner], hash=False)
        chunks.append(da.from_delayed(dask.delayed(future), part.shape, meta=part[:0]))
    array = client.persist(da.concatenate(chunks))
    array[:, 0].sum().compute()
    return array


def geometric_mean(values):
    return math.exp(np.mean(np.log(list(values))))


def table(title, header, rows):
    """Print a Markdown table, each row as soon as it is measured. Return the rows."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    kept = []
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
        kept.append(row)
    return kept
