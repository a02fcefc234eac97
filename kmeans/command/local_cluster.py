"""A Dask cluster on this machine that no other machine can reach, unless its dashboard is moved."""

from __future__ import annotations

import logging
import re
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.deploy.utils import nprocesses_nthreads
from distributed.system import MEMORY_LIMIT

from kmeans.kernels import gpu
from kmeans.monitoring.dashboard import Board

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
# Some read while another uploads and computes. More would cut small input into needless blocks.
THREADS_A_GPU = 4


@contextmanager
def local_cluster(
    memory_limit: int | None = None,
    timeout: float | None = None,
    in_process: bool = False,
    dashboard_address: str | None = None,
) -> Iterator[LocalCluster]:
    """Start a worker for each GPU, or workers for all the cores if there is none.

    They share `memory_limit` bytes equally, and have `timeout` seconds to start. With
    `in_process`, the cores go to one worker in this process: it starts at once, and the libraries
    are in memory only once. Without dask-cuda, such a worker takes the first GPU.
    """
    addresses, link = LOOPBACK_ONLY, dask.config.get("distributed.dashboard.link")
    if dashboard_address is not None:
        host, port = _free_address(dashboard_address)
        addresses = {**addresses, "dashboard_address": f"{host}:{port}"}
        if host != "0.0.0.0":  # Dask's link would name the scheduler's host
            link = link.replace("{host}", host)

    settings: dict[str, Any] = {"silence_logs": logging.ERROR}
    has_gpu = gpu.unavailable_reason() is None
    if has_gpu and find_spec("dask_cuda"):
        from dask_cuda import LocalCUDACluster as kind
        from dask_cuda.utils import get_n_gpus

        n_workers = get_n_gpus()
        n_threads = min(THREADS_A_GPU, _threads_for(n_workers, memory_limit))
    elif in_process or has_gpu:
        kind, n_workers = LocalCluster, 1
        n_threads = min(THREADS_A_GPU if has_gpu else CPU_COUNT, _threads_for(1, memory_limit))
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
        cluster = kind(
            n_workers=n_workers,
            threads_per_worker=n_threads,
            memory_limit=memory_limit // n_workers if memory_limit else "auto",
            death_timeout=timeout,
            scheduler_kwargs={"plugins": [Board()]},
            **settings,
            **addresses,
        )
    with cluster, dask.config.set({"distributed.dashboard.link": link}):
        yield cluster


def _threads_for(n_workers: int, memory_limit: int | None) -> int:
    """As many as each of the workers has cores and memory for."""
    room = (memory_limit or MEMORY_LIMIT) // n_workers // 10**6 - LEAST_MEGABYTES
    return int(max(1, min(CPU_COUNT // n_workers, room // THREAD_MEGABYTES)))


def _free_address(given: str) -> tuple[str, int]:
    """The host and port of `--dashboard-address`. Dask would quietly leave a port that is taken."""
    match = re.fullmatch(r"(?:([\w.-]*):)?(\d{1,5})", given, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise ValueError(
            f"--dashboard-address must be a port or a host and port, such as 8790 or "
            f"127.0.0.1:8790, not {given!r}."
        )
    address = match[1] or LOOPBACK_ONLY["host"], int(match[2])
    try:
        socket.create_server(address).close()
    except (OSError, TypeError) as error:  # the second for a name that cannot be encoded
        raise ValueError(
            f"The dashboard cannot listen on --dashboard-address {given}: {error}. "
            "Give an address of this machine with a free port, or the port 0 for any."
        ) from error
    return address
