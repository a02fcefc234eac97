"""Worker processes that tests kill, halt and add, and the fit that must outlast that."""

import os

import psutil
from distributed import Status

import kmeans
from benchmarks import fleet
from tests import clusters, reference

POINTS = reference.blobs(6000, 4, 6)
SETTINGS = {"k": 8, "init": "k-means||", "max_iter": 10, "tol": 0}


class Fleet:
    """The soak's worker processes, by address, for events at exact points of a fit."""

    def __init__(self, client):
        self.client, self._processes = client, fleet.Fleet(client)

    def close(self):
        self._processes.close()

    def workers(self):
        return sorted(self.client.nthreads())

    def grow_to(self, count):
        for _ in range(count - len(self.workers())):
            self._processes.add()
        # `wait_for_workers` replaces the cluster's list of workers. If the news of a kill is still
        # on its way, Dask then fails to find that worker, and raises when the cluster closes.
        clusters.eventually(lambda: len(self.client.cluster.scheduler.running) >= count, 120)

    def process(self, worker):
        return psutil.Process(self.client.run(os.getpid, workers=[worker])[worker])

    def kill(self, workers):
        for process in list(map(self.process, workers)):
            process.kill()
        clusters.eventually(lambda: not set(workers) & set(self.workers()))

    def fit(self, points, at_epoch=None, **options):
        def callback(epoch):
            if epoch.index == 3:
                at_epoch()

        options |= {"client": self.client, "callback": at_epoch and callback}
        return kmeans.fit(points, **{**SETTINGS, **options})


def pause(is_paused, dask_worker):
    fleet.set_status(Status.paused if is_paused else Status.running, dask_worker)
