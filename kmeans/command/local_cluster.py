"""A Dask cluster on this machine that no other machine can reach."""

from __future__ import annotations

import logging
import warnings
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.deploy.utils import nprocesses_nthreads
from distributed.system import MEMORY_LIMIT

from kmeans.kernels import gpu

# Dask's dashboards listen on every interface unless they are told otherwise.
LOOPBACK_ONLY: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:8787",
    "worker_dashboard_address": "127.0.0.1:0",
}

# A worker's libraries and kernels take about 350 MB, and Dask pauses it at 80% of its limit.
LEAST_MEGABYTES = 500
MEGABYTES_A_WORKER = 1000
# A block that is being read, and what is made of it.
THREAD_MEGABYTES = 200


def local_cluster(
    memory_limit: int | None = None, timeout: float | None = None, in_process: bool = False
) -> LocalCluster:
    """Start a worker for each GPU, or workers for all the cores if there is none.

    They share `memory_limit` bytes equally, and have `timeout` seconds to start. With
    `in_process`, the cores go to one worker in this process: it starts at once, and the libraries
    are in memory only once.
    """
    settings: dict[str, Any] = {"silence_logs": logging.ERROR}
    if gpu.unavailable_reason() is None:
        from dask_cuda import LocalCUDACluster as kind
        from dask_cuda.utils import get_n_gpus

        n_workers, n_threads = get_n_gpus(), 1
    elif in_process:
        kind, n_workers = LocalCluster, 1
        room = (memory_limit or MEMORY_LIMIT) // 10**6 - LEAST_MEGABYTES
        n_threads = max(1, min(CPU_COUNT, room // THREAD_MEGABYTES))
        settings = {
            "processes": False,
            "protocol": "tcp://",
            "silence_logs": logging.CRITICAL,  # a task's error reaches the caller anyway
        }
    else:
        kind = LocalCluster
        n_workers, n_threads = nprocesses_nthreads()

    if memory_limit is not None:
        if memory_limit < LEAST_MEGABYTES * 10**6:
            raise ValueError(f"--memory-limit must be at least {LEAST_MEGABYTES}MB.")
        # Threads run the kernels as well as processes do, and share one copy of the libraries.
        affordable = max(memory_limit // (MEGABYTES_A_WORKER * 10**6), 1)
        if affordable < n_workers:
            n_threads = n_workers * n_threads // affordable if kind is LocalCluster else 1
            n_workers = affordable

    # With no nanny to restart the worker, a pause might never end.
    config = {"distributed.worker.memory.pause": False} if "processes" in settings else {}
    with warnings.catch_warnings(), dask.config.set(config):
        warnings.filterwarnings("ignore", "Port .* is already in use")  # the link shows the port
        return kind(
            n_workers=n_workers,
            threads_per_worker=n_threads,
            memory_limit=memory_limit // n_workers if memory_limit else "auto",
            death_timeout=timeout,
            **settings,
            **LOOPBACK_ONLY,
        )
