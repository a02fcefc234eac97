"""Clusters on loopback, and ways to look into them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from distributed import Client, LocalCluster

from kmeans.engine.schedulers import leases

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@contextmanager
def local(n_workers, threads, kind=LocalCluster, **options):
    """A client that is not the default one, so tests that do not ask for it run on threads."""
    options = {"silence_logs": False, **LOOPBACK, **options}
    with (
        kind(n_workers=n_workers, threads_per_worker=threads, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        eventually(lambda: len(client.nthreads()) == n_workers)
        yield client


def in_this_process(n_workers, threads, **options):
    """Workers that talk over TCP. Under a memory limit, each would count the whole process."""
    return local(
        n_workers, threads, processes=False, protocol="tcp://", memory_limit=None, **options
    )


@contextmanager
def process(*arguments, **options):
    """A Python child process that is ended on the way out."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], **options) as child:
        try:
            yield child
        finally:
            child.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """Wait for something that another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def task_count(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def holds_nothing(client):
    held = client.run(lambda dask_worker: len(dask_worker.state.tasks) + leases.count())
    return not any(held.values()) and task_count(client) == 0


def _dask(*arguments, **environment):
    loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
    quiet = {"stderr": subprocess.DEVNULL, "env": {**os.environ, **environment}}
    return process("-m", "dask", *arguments, *loopback, **quiet)


def worker(scheduler, **environment):
    """A `dask worker` with one thread and no nanny, so that killing it is final."""
    return _dask("worker", scheduler, "--nthreads", 1, "--no-nanny", **environment)


def scheduler(port):
    return _dask("scheduler", "--port", port)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
