"""The doctor's functions that run on the workers."""

from __future__ import annotations

import asyncio
import hashlib
import os
import statistics
import time

import numpy as np
from dask.system import CPU_COUNT
from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import send_recv
from distributed.protocol.serialize import Serialize, ToPickle

import kmeans
from kmeans.command.doctor.diagnosis import Hardware, PingPong
from kmeans.kernels.devices import Device, kernels_for

MESSAGE_BYTES = (0, 2**10, 2**14, 2**18, 2**20, 2**22, 2**24)


async def hardware(dask_worker: Worker) -> Hardware:
    # A driver that hangs must not take the worker's event loop with it.
    return await asyncio.to_thread(_hardware, dask_worker)


def _hardware(worker: Worker) -> Hardware:
    from kmeans.kernels.cpu.target import INSTRUCTION_SET

    kernels = kernels_for("auto")
    return Hardware(
        device=kernels.name,
        instruction_set=INSTRUCTION_SET,
        threads=worker.state.nthreads,
        cores=CPU_COUNT,
        memory_limit=worker.memory_manager.memory_limit,
        gpu_memory=None if kernels.xp is np else int(kernels.xp.cuda.runtime.memGetInfo()[1]),
    )


def tiny_fit(device: Device) -> str:
    """Seed, fit and label in this process, and return a digest of all the results."""
    # NumPy keeps the raw stream the same between versions. Far from the origin, many rows are too
    # close to call in float32, so the exact arithmetic runs too.
    raw = np.random.PCG64(0).random_raw((2000, 12))
    points = (100 + (raw >> 40) / 2**24).astype(np.float32)
    model = kmeans.fit(points, 20, init="k-means||", max_iter=5, device=device, progress=False)
    labels = model.predict(points, device=device)
    digest = hashlib.sha256()
    for result in (model.centroids, model.counts, np.float64(model.inertia), labels):
        digest.update(result.tobytes())
    return digest.hexdigest()[:16]


async def ping_pong(target: str, timeout: float, dask_worker: Worker) -> list[PingPong]:
    """Bounce messages off `target`, over a connection that is closed however this ends."""
    async with asyncio.timeout(timeout):
        comm = await connect(target, **dask_worker.connection_args)
        try:
            latencies = {size: await _latency(comm, size) for size in MESSAGE_BYTES}
        finally:
            comm.abort()
    return [
        PingPong(dask_worker.address, target, size, seconds, size / seconds)
        for size, seconds in latencies.items()
    ]


async def _latency(comm: Comm, n_bytes: int) -> float:
    message = np.frombuffer(os.urandom(n_bytes), np.uint8)  # which no compression can shrink
    # An array marked with `Serialize` travels as blocks do, without copies. The pickle keeps the
    # mark on it for the way back.
    marked = ToPickle(Serialize(message))
    round_trips = []
    for _ in range(5 if n_bytes > 2**20 else 15):
        began = time.perf_counter()
        reply = await send_recv(comm, op="echo", data=marked)
        round_trips.append(time.perf_counter() - began)
        if not np.array_equal(reply, message):
            raise OSError(f"a message of {n_bytes:,} bytes came back changed")
    return statistics.median(round_trips) / 2
