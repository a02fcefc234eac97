"""What a cluster adds to a fit: the same job on threads, on one worker and on two."""

import tempfile
import time
from contextlib import contextmanager, nullcontext

import numpy as np

import kmeans
from benchmarks.contenders import EPOCHS
from benchmarks.measuring import isolated, persisted, table, workers
from benchmarks.workloads import WORKLOADS, Generated, start_for

JOBS = {
    "pixels": WORKLOADS["pixels"],
    "fashion-256": WORKLOADS["fashion-256"],
    "30,000 × 384, k=700": Generated(30_000, 384, 700),
}
LAYOUTS = {"2 threads": (0, 2), "1 worker of 2": (1, 2), "2 workers of 1": (2, 1)}


TURNS, DEFAULT_TURNS, CALLS = 3, 2, 3


@contextmanager
def _placed(layout):
    """Yield each job's points and start. Even an idle cluster would slow another's turn down."""

    def jobs():
        for workload in JOBS.values():
            points = workload.load()
            start = start_for(points, workload.k)
            yield persisted(client, points, n_workers) if n_workers else points, start

    n_workers, threads = LAYOUTS[layout]
    with workers(n_workers, threads) if n_workers else nullcontext() as client:
        yield jobs()


def _seconds(points, start, is_saved):
    with tempfile.TemporaryDirectory() as folder:
        options = {"max_iter": EPOCHS, "tol": 0, "checkpoint": folder if is_saved else None}
        began = time.perf_counter()
        kmeans.fit(points, len(start), init=start, progress=False, **options)
        return time.perf_counter() - began


def _turn(layout):
    """For each job, the best times without and with checkpoints."""
    with _placed(layout) as jobs:
        calls = range(1 + CALLS)  # the first loads the kernels
        times = [[[_seconds(*job, saved) for saved in (0, 1)] for _ in calls] for job in jobs]
    return np.min(times, axis=1)


def _compare(title, seconds):
    rows = (
        (job, threads, *(f"{each:.3g} ({each / threads:.2f}×)" for each in others))
        for job, (threads, *others) in zip(JOBS, seconds, strict=True)
    )
    table(title, ["", *LAYOUTS], rows)


def overhead(options):
    """A fit on workers that hold the rows, beside the same on threads; what checkpoints add."""
    turns = [[isolated(_turn, layout) for layout in LAYOUTS] for _ in range(TURNS)]
    plain, saved = np.min(turns, axis=0).T
    _compare(f"Seconds for up to {EPOCHS} epochs from a given start", plain)
    extras = zip(JOBS, saved / plain - 1, strict=True)
    rows = ((job, *(f"{share:+.0%}" for share in shares)) for job, shares in extras)
    table("What `checkpoint=` adds", ["", *LAYOUTS], rows)


def _default_call(points, start):
    """Its seconds, and this process's CPU time. The scheduler runs here, so its time counts too."""
    began = time.perf_counter(), time.process_time()
    kmeans.fit(points, len(start), progress=False)
    return time.perf_counter() - began[0], time.process_time() - began[1]


def _default_turn(layout):
    with _placed(layout) as jobs:
        return [min(_default_call(*job) for _ in range(CALLS)) for job in jobs]


def seeding(options):
    """The default call on workers, beside the same on threads; the client's share of it."""
    turns = [[isolated(_default_turn, layout) for layout in LAYOUTS] for _ in range(DEFAULT_TURNS)]
    wall, cpu = np.min(turns, axis=0).T
    _compare("Seconds for the default call", wall)
    shares = zip(JOBS, (cpu / wall)[:, 1:], strict=True)
    rows = ((job, *(f"{share:.0%}" for share in own)) for job, own in shares)
    table("The client's CPU time, as a share of that", ["", *list(LAYOUTS)[1:]], rows)
