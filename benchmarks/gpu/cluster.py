"""Time our fits on a dask-cuda worker that has the points: ``python -m benchmarks.gpu.cluster``."""

from __future__ import annotations

import cupy
import dask
import dask.array as da
from dask_cuda import LocalCUDACluster
from distributed import Client, wait

import kmeans
from benchmarks.gpu.workloads import EPOCHS, WORKLOADS, Workload
from benchmarks.measuring import table, timed


def measure(client: Client, workload: Workload) -> tuple[str, float, str]:
    generated = dask.delayed(lambda: workload.generate()[0], pure=False)()
    meta = cupy.empty((0, 0), workload.dtype)
    points = client.persist(da.from_delayed(generated, (workload.n, workload.d), meta=meta))
    wait(points)
    start = client.submit(lambda: workload.generate()[1].get(), pure=False)
    options = {"init": start.result(), "tol": 0, "device": "gpu", "progress": False}
    kmeans.fit(points, workload.k, max_iter=2, **options)  # compiling is not timed
    seconds, model = timed(lambda: kmeans.fit(points, workload.k, max_iter=EPOCHS, **options))
    busy = sum(phase.block_seconds for phase in model.profile.phases.values())
    return str(workload), seconds, f"{1 - busy / seconds:.0%}"


if __name__ == "__main__":
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCUDACluster(n_workers=1, host="127.0.0.1", **loopback) as cluster,
        Client(cluster) as client,
    ):
        rows = (measure(client, each) for each in WORKLOADS if each.dtype == "float32")
        table("On a dask-cuda worker", ["workload", "seconds", "outside the worker's tasks"], rows)
