"""Run jobs while workers are killed, frozen, paused, retired and added, and compare their bits."""

import argparse
import faulthandler
import logging
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import dask
import dask.array as da
import psutil
from distributed import Status

import kmeans
from benchmarks.measuring import workers
from benchmarks.workloads import Generated

LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
POINTS = Generated(20_000, 24, 0).load()
JOB_SECONDS = 180  # a job that takes longer is taken to hang


def _bits(model):
    return model.centroids.tobytes(), model.counts.tobytes(), model.inertia, model.history


JOBS = {
    "fit": lambda points, **where: _bits(kmeans.fit(points, 60, effort=0.2, tol=0, **where)),
    "k-means||": lambda points, **where: _bits(kmeans.fit(points, 40, init="k-means||", **where)),
    "restarts": lambda points, **where: _bits(
        kmeans.fit(points, 150, init="random", n_init=2, callback=lambda epoch: None, **where)
    ),
    "sweep": lambda points, **where: kmeans.sweep(points, [3, 5, 8], **where).scores.to_csv(),
}


def _set_status(status, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume by itself
    if dask_worker.status in (Status.running, Status.paused):
        dask_worker.status = status


class Fleet:
    """Worker processes, and what can happen to one of them."""

    def __init__(self, client, seed):
        self.client, self.random, self.events = client, random.Random(seed), Counter()
        self.processes = {}  # by the worker's name

    def add(self):
        name, threads = f"worker-{len(self.processes)}", self.random.choice("12")
        command = "dask", "worker", self.client.scheduler.address, "--no-nanny", *LOOPBACK
        arguments = sys.executable, "-m", *command, "--name", name, "--nthreads", threads
        self.processes[name] = psutil.Popen(arguments, stderr=subprocess.DEVNULL)

    def kill(self, name, address):
        self.processes[name].kill()

    def freeze(self, name, address):
        self.processes[name].suspend()
        time.sleep(self.random.uniform(0.5, 3))
        self.processes[name].resume()

    def pause(self, name, address):
        for status, seconds in (Status.paused, self.random.uniform(1, 8)), (Status.running, 0):
            self.client.run(_set_status, status, workers=[address], on_error="ignore")
            time.sleep(seconds)

    def retire(self, name, address):
        self.client.retire_workers([address], close_workers=True)

    def trouble(self, is_over, mean_seconds):
        while not is_over.wait(self.random.expovariate(1 / mean_seconds)):
            known = self.client.scheduler_info(n_workers=-1)["workers"]
            if known:
                address = self.random.choice(sorted(known))
                event = self.random.choice(
                    [self.kill, self.kill, self.freeze, self.pause, self.retire]
                )
                self.events[event.__name__] += 1
                with suppress(psutil.NoSuchProcess):
                    event(known[address]["name"], address)
            n_alive = sum(process.poll() is None for process in self.processes.values())
            for _ in range(self.random.randint(1, 3) - n_alive):
                self.events["add"] += 1
                self.add()


@contextmanager
def troubled(client, seed, mean_seconds):
    fleet, is_over = Fleet(client, seed), threading.Event()
    thread = threading.Thread(target=fleet.trouble, args=(is_over, mean_seconds))
    try:
        fleet.add()
        fleet.add()
        thread.start()
        yield fleet
    finally:
        is_over.set()
        thread.join()
        for process in fleet.processes.values():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def soak(n_jobs, seed, mean_seconds):
    """The jobs that failed, and the events that all of them met."""
    expected = {name: job(POINTS) for name, job in JOBS.items()}
    choices, failures = random.Random(seed), []
    with workers(0) as client, troubled(client, seed, mean_seconds) as fleet:
        for number in range(n_jobs):
            name, is_lazy = choices.choice(list(JOBS)), choices.random() < 0.5
            fuse_below, persist = choices.choice(["250ms", "250ms", 0]), choices.random() < 0.8
            points = da.from_array(POINTS, (2500, -1)) + 0 if is_lazy else POINTS
            faulthandler.dump_traceback_later(JOB_SECONDS)
            try:
                with dask.config.set({"kmeans.fuse-below": fuse_below}):
                    is_same = JOBS[name](points, client=client, persist=persist) == expected[name]
                outcome = None if is_same else "other bits"
            except Exception as error:
                outcome = repr(error)
            faulthandler.cancel_dump_traceback_later()
            print(f"Job {number}, {name}: {outcome or 'the same bits'}", flush=True)
            failures += [(number, outcome)] * bool(outcome)
    return failures, fleet.events


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=float, default=5, help="mean seconds between two events")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    logging.getLogger("kmeans").setLevel(logging.ERROR)
    failures, events = soak(options.jobs, options.seed, options.every)
    print(f"{len(failures)} of {options.jobs} jobs failed, under {dict(events)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
