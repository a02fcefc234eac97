"""Worker processes on loopback, and what can happen to one of them."""

import asyncio
import logging
import multiprocessing
import threading
from contextlib import suppress

import psutil
from distributed import Status, Worker

# Forked from a process that has its imports, a worker is up in a fraction of a second.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "kmeans.sweeping", "kmeans.command.labelling"])


def _work(scheduler, name, threads):
    async def until_closed():
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with Worker(scheduler, name=name, nthreads=threads, **loopback) as worker:
            await worker.finished()

    logging.disable()
    asyncio.run(until_closed())


def set_status(status, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume by itself
    if dask_worker.status in (Status.running, Status.paused):
        dask_worker.status = status


class Fleet:
    """Workers without a nanny, which stay dead once they are killed. They go by name."""

    def __init__(self, client):
        self.client, self._processes, self._troubled = client, {}, set()
        self.relief = threading.Event()  # it ends every freeze and pause early

    def close(self):
        for process in self._processes.values():
            process.kill()

    def addresses(self):
        """Those of the workers that have joined and are well."""
        known = self.client.scheduler.identity
        workers = self.client.sync(known, n_workers=-1)["workers"]
        return {w["name"]: at for at, w in workers.items() if w["name"] not in self._troubled}

    def count(self):
        """The workers that are well, or still starting."""
        well = self._processes.keys() - self._troubled
        return sum(self._processes[name].is_alive() for name in well)

    def add(self, threads=1):
        name = f"worker-{len(self._processes)}"
        arguments = self.client.scheduler.address, name, threads
        process = _forks.Process(target=_work, args=arguments, daemon=True)
        process.start()
        self._processes[name] = process

    def befall(self, event, name, address, seconds):
        """Begin `event`, and return its thread. A worker that is halted stays so for `seconds`."""

        def happen():
            with suppress(psutil.NoSuchProcess, OSError):  # it has gone in another way
                event(self, name, address, seconds)

        self._troubled.add(name)
        (thread := threading.Thread(target=happen)).start()
        return thread

    def kill(self, name, address, seconds):
        self._processes[name].kill()

    def retire(self, name, address, seconds):
        if not self.client.retire_workers([address], close_workers=True):
            self._troubled.discard(name)  # no other worker could take its data

    def freeze(self, name, address, seconds):
        (process := psutil.Process(self._processes[name].pid)).suspend()
        self.relief.wait(seconds)
        process.resume()
        self._troubled.discard(name)

    def pause(self, name, address, seconds):
        self.client.run(set_status, Status.paused, workers=[address], on_error="ignore")
        self.relief.wait(seconds)
        self.client.run(set_status, Status.running, workers=[address], on_error="ignore")
        self._troubled.discard(name)
