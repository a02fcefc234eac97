"""What a cluster adds to a fit: the same job on threads, on one worker and on two."""

import atexit
import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial

import kmeans
from benchmarks.contenders import EPOCHS
from benchmarks.measuring import in_turns, isolated, persisted, table, workers
from benchmarks.workloads import WORKLOADS, Generated, start_for

JOBS = {
    "pixels": WORKLOADS["pixels"],
    "fashion-256": WORKLOADS["fashion-256"],
    "30,000 × 384, k=700": Generated(30_000, 384, 700),
}
LAYOUTS = {"2 threads": (0, 2), "1 worker of 2": (1, 2), "2 workers of 1": (2, 1)}


@cache
def _client(layout):
    """It lasts as long as this contender's process."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(workers(*LAYOUTS[layout])) if LAYOUTS[layout][0] else None


def _placed(layout, job):
    points, client = JOBS[job].load(), _client(layout)
    start = start_for(points, JOBS[job].k)
    return persisted(client, points, LAYOUTS[layout][0]) if client else points, start


def _fit(points, start, is_saved):
    with tempfile.TemporaryDirectory() as folder:
        options = {"max_iter": EPOCHS, "tol": 0, "checkpoint": folder if is_saved else None}
        return kmeans.fit(points, len(start), init=start, progress=False, **options).n_iter


def _prepare(contender, job):
    layout, is_saved = contender
    call = partial(_fit, *_placed(layout, job), is_saved)
    call()  # a new worker loads the kernels
    return call


def overhead(options):
    """A fit on workers that hold the rows, beside the same fit on threads."""
    best = in_turns(_prepare, [(layout, False) for layout in LAYOUTS], JOBS)
    threads, *others = ([seconds for seconds, _ in times] for times in best.values())
    rows = (
        (job, threads[i], *(cell for times in others for cell in (times[i], times[i] / threads[i])))
        for i, job in enumerate(JOBS)
    )
    header = ["", "2 threads, s", "1 worker of 2, s", "ratio", "2 workers of 1, s", "ratio"]
    table(f"Up to {EPOCHS} epochs from a given start", header, rows)


def checkpoints(options):
    """What a checkpoint of every epoch adds to such a fit."""

    def rows():
        for layout in LAYOUTS:
            plain, saved = in_turns(_prepare, [(layout, False), (layout, True)], JOBS).values()
            yield (
                layout,
                *(f"{s / p - 1:+.0%}" for (p, _), (s, _) in zip(plain, saved, strict=True)),
            )

    table("What checkpoint= adds", ["", *JOBS], rows())


def _seeding_share(layout, job):
    """The scheduler runs in the client's process here, so its time counts too."""
    points, start = _placed(layout, job)
    clocks = []
    for init in (start, "auto", start, "auto"):  # the first two load the kernels
        began = time.perf_counter(), time.process_time()
        kmeans.fit(points, len(start), init=init, max_iter=1, progress=False)
        clocks.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    wall, cpu = (seeded - given for given, seeded in zip(*clocks[2:], strict=True))
    return f"{cpu / wall:.0%} of {wall:.2g} s"


def seeding(options):
    """The client's CPU time, as a share of the time that the default seeding takes."""
    layouts = list(LAYOUTS)[1:]
    rows = ((name, *(isolated(_seeding_share, name, job) for job in JOBS)) for name in layouts)
    table("The client's share of seeding", ["", *JOBS], rows)
