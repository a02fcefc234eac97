"""Run jobs while workers are killed, halted, crowded, retired and added, and compare their bits."""

import argparse
import faulthandler
import io
import logging
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from pprint import pprint

import dask
import dask.array as da
import numpy as np
import pandas as pd

import kmeans
from benchmarks.fleet import Fleet
from benchmarks.measuring import workers
from benchmarks.workloads import Generated
from kmeans.command import main as command

JOB_SECONDS = 300  # a job that takes longer is taken to hang
EVENTS = (
    *(Fleet.kill, Fleet.kill_in_a_move, Fleet.freeze, Fleet.pause),
    *(Fleet.retire, Fleet.add, Fleet.crowd),
)
HALTS = 0.5, 2, 8, 40  # seconds; the longest outlasts the engine's patience
MOST_WORKERS = 4


class Jobs:
    """Each call that users make. A job takes the points and a client, and returns its bits."""

    NAMES = (
        *("fit", "seeding", "restarts", "lazy_arguments", "sweep"),
        *("predict", "transform", "assign", "command"),
    )

    def __init__(self, folder):
        self.points = points = Generated(20_000, 24, 0).load()
        self.weights = np.arange(len(points)) % 3 + 0.5
        self.model, self.folder = kmeans.fit(points, 100, init="random", max_iter=2), folder
        (folder / "in").mkdir()
        for number, part in enumerate(np.split(points, 8)):
            pd.DataFrame(part).add_prefix("x").to_parquet(folder / "in" / f"{number}.parquet")

    def fit(self, points, **where):
        return _bits(kmeans.fit(points, 60, effort=0.2, tol=0, **where))

    def seeding(self, points, **where):
        return _bits(kmeans.fit(points, 40, init="k-means||", sample_weight=self.weights, **where))

    def restarts(self, points, **where):
        options = {"init": "random", "n_init": 2, "max_iter": 15, "callback": lambda epoch: None}
        return _bits(kmeans.fit(points, 150, **options, **where))

    def lazy_arguments(self, points, **where):
        weights, start = da.from_array(self.weights, 1500) + 0, da.from_array(self.points[:30]) + 0
        options = {"sample_weight": weights, "init": start, "standardize": True, "max_iter": 10}
        return _bits(kmeans.fit(points, 30, **options, **where))

    def sweep(self, points, **where):
        return kmeans.sweep(points, [3, 5, 8], **where).scores.to_csv()

    def predict(self, points, client=None, persist=None):
        return np.asarray(self.model.predict(points, client=client)).tobytes()

    def transform(self, points, client=None, persist=None):
        return np.asarray(self.model.transform(points, client=client)).tobytes()

    def assign(self, points, client=None, persist=None):
        (table,) = dask.compute(self.model.assign(points, client=client))
        return table["cluster"].to_numpy().tobytes(), table["distance"].to_numpy().tobytes()

    def command(self, points, client=None, persist=True):
        out = self.folder / "out"
        if client is None:  # it would start a cluster
            model = kmeans.fit(self.folder / "in", 20, max_iter=10)
            return _bits(model)[:3], model.predict(self.points).tobytes()
        arguments = ["fit", self.folder / "in", "-k", 20, "--max-iter", 10, "--out", out]
        arguments += ["--overwrite", "--scheduler", client.scheduler.address]
        with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
            status = command([*map(str, arguments), *["--no-persist"] * (not persist)])
        if status:
            raise subprocess.CalledProcessError(status, said.getvalue())
        labels = pd.read_parquet(next(out.glob("labels*")))["cluster"].to_numpy(np.int32)
        return _bits(kmeans.load(out / "model.npz"))[:3], labels.tobytes()


def _bits(model):
    return model.centroids.tobytes(), model.counts.tobytes(), model.inertia, model.history


def _trouble(fleet, choices, seconds, is_over, events):
    """One to three events at random moments of a job that takes `seconds` when left alone."""
    threads = []
    for moment in np.diff([0, *sorted(choices.random() for _ in range(choices.randint(1, 3)))]):
        if is_over.wait(moment * seconds):
            break
        event, well = choices.choice(EVENTS), sorted(fleet.addresses().items())
        if event is not Fleet.add and well:
            threads.append(fleet.befall(event, *choices.choice(well), choices.choice(HALTS)))
            events[event.__name__] += 1
        brings_one = event in (Fleet.add, Fleet.kill_in_a_move)
        if not fleet.count() or (brings_one and fleet.count() < MOST_WORKERS):
            fleet.add(choices.randint(1, 2))
            events["add"] += 1
    is_over.wait()
    fleet.relief.set()
    for thread in threads:
        thread.join()
    fleet.relief.clear()


def _describe(client):
    """Print where a job that has stalled stands."""
    scheduler = client.cluster.scheduler
    for worker in list(scheduler.workers.values()):
        print(worker, flush=True)
    for task in list(scheduler.tasks.values()):
        if task.state not in ("memory", "released"):
            print(task, task.processing_on, task.worker_restrictions, task.waiting_on, flush=True)
    pprint(client.call_stack())
    sys.stdout.flush()


def _outcome(job, points, expected, **where):
    """What went wrong, if anything did."""
    faulthandler.dump_traceback_later(JOB_SECONDS, exit=True, file=sys.__stderr__)
    (alarm := threading.Timer(JOB_SECONDS - 30, _describe, [where["client"]])).start()
    try:
        return None if job(points, **where) == expected else "other bits"
    except Exception as error:
        return repr(error)
    finally:
        alarm.cancel()
        faulthandler.cancel_dump_traceback_later()


def soak(n_jobs, seed):
    """The jobs that failed, and the events that all of them met."""
    failures, events, seconds = [], Counter(), {}
    with tempfile.TemporaryDirectory() as folder:
        jobs = Jobs(Path(folder))
        expected = {name: getattr(jobs, name)(jobs.points) for name in Jobs.NAMES}
        with workers(0) as client, closing(Fleet(client)) as fleet:
            for number in range(n_jobs):
                choices = random.Random(f"{seed}/{number}")
                name = Jobs.NAMES[number % len(Jobs.NAMES)]
                for _ in range(choices.randint(1, 3) - fleet.count()):
                    fleet.add(choices.randint(1, 2))
                is_lazy, persist = choices.random() < 0.5, choices.random() < 0.8
                points = da.from_array(jobs.points, (2500, -1)) + 0 if is_lazy else jobs.points
                fusing = {"kmeans.fuse-below": choices.choice(["250ms", "250ms", 0])}
                kind, is_over, began = (name, is_lazy), threading.Event(), time.monotonic()
                arguments = fleet, choices, seconds.get(kind, 1), is_over, events
                (trouble := threading.Thread(target=_trouble, args=arguments, daemon=True)).start()
                with dask.config.set(fusing):
                    where = {"client": client, "persist": persist}
                    outcome = _outcome(getattr(jobs, name), points, expected[name], **where)
                taken = time.monotonic() - began
                seconds[kind] = min(seconds.get(kind, taken), taken)
                is_over.set()
                trouble.join()
                print(
                    f"Job {number}, {name}, {taken:.1f} s: {outcome or 'the same bits'}", flush=True
                )
                failures += [(number, outcome)] * bool(outcome)
    return failures, events


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    logging.getLogger("kmeans").setLevel(logging.ERROR)
    failures, events = soak(options.jobs, options.seed)
    print(f"{len(failures)} of {options.jobs} jobs failed, under {dict(events)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
