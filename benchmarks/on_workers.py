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


TURNS, CALLS = 3, 3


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


def overhead(options):
    """A fit on workers that hold the rows, beside the same on threads; what checkpoints add."""
    turns = [[isolated(_turn, layout) for layout in LAYOUTS] for _ in range(TURNS)]
    plain, saved = np.min(turns, axis=0).T
    rows = (
        (job, threads, *(f"{seconds:.3g} ({seconds / threads:.2f}×)" for seconds in others))
        for job, (threads, *others) in zip(JOBS, plain, strict=True)
    )
    table(f"Seconds for up to {EPOCHS} epochs from a given start", ["", *LAYOUTS], rows)
    extras = zip(JOBS, saved / plain - 1, strict=True)
    rows = ((job, *(f"{share:+.0%}" for share in shares)) for job, shares in extras)
    table("What `checkpoint=` adds", ["", *LAYOUTS], rows)


def _seeding_share(points, start):
    """The scheduler runs in the client's process here, so its time counts too."""
    for _ in range(2):  # the first loads the kernels
        began = time.perf_counter(), time.process_time()
        kmeans.fit(points, len(start), progress=False)
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    return f"{cpu / wall:.0%} of {wall:.2g} s"


def _seeding_shares(layout):
    with _placed(layout) as jobs:
        return [_seeding_share(*job) for job in jobs]


def seeding(options):
    """The client's CPU time, as a share of the time that the default call takes."""
    rows = ((layout, *isolated(_seeding_shares, layout)) for layout in list(LAYOUTS)[1:])
    table("The client's share of the default call", ["", *JOBS], rows)
