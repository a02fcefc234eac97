"""Worker processes on loopback, and what can happen to one of them."""

import asyncio
import logging
import multiprocessing
import threading
import time
from contextlib import suppress

import psutil
from distributed import Status, Worker, secede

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


def _is_moving(dask_scheduler):
    tasks = dask_scheduler.tasks.values()
    return any(task.prefix.name == "kmeans-block" and task.state == "processing" for task in tasks)


def _linger(seconds, secedes):
    if secedes:
        secede()
    time.sleep(seconds)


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

    def kill_in_a_move(self, name, address, seconds):
        """Kill the worker once blocks are on their way, which a newcomer may bring about."""
        while not self.client.run_on_scheduler(_is_moving):
            if self.relief.wait(0.005):
                break
        self.kill(name, address, seconds)

    def crowd(self, name, address, seconds):
        """Give the worker two tasks of another user. One gives up its thread."""
        options = {"workers": [address], "pure": False}
        tasks = [self.client.submit(_linger, min(seconds, 8), s, **options) for s in (True, False)]
        self._troubled.discard(name)  # it may meanwhile pause, or die
        self.relief.wait(seconds)
        self.client.cancel(tasks)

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
