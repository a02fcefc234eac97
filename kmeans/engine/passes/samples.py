"""Work on a bounded sample, which is gathered on one worker and stays there."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dask.task_spec import TaskRef

from kmeans.engine.arrays import fresh_name
from kmeans.engine.passes.graphs import PassGraphs
from kmeans.engine.passes.replicas import SLICE_SECONDS, Replica, RoundRequest, update
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.shares import PartialResult
from kmeans.engine.passes.visits import Operation
from kmeans.engine.schedulers.graph import FAN_IN, Graph, combine
from kmeans.engine.schedulers.interface import THIS_PROCESS, BlocksLostError
from kmeans.engine.schedulers.leases import Shelf, lease_named
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Load, Timing, Work
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.partials import Sample

OnProgress = Callable[[int], None]
_SAMPLES = Shelf[str, Sample]()  # by name
SampleWork = Callable[[Sample, Threads, OnProgress], Any]


@dataclass
class HeldSample:
    """A sample on a worker. It is drawn when it is first needed, and again after a loss."""

    draw: Callable[[], Operation]  # gives the pass that picks the rows
    collect: Callable[[Any], Sample]  # makes the sample of that pass's result
    name: str = field(default_factory=lambda: fresh_name("sample"))
    graphs: PassGraphs | None = None  # those that it was drawn under
    host: str = ""
    drawn: Sample | None = None  # where this process is the only worker

    def here(self, runner: PassRunner) -> Sample:
        """The sample of a job without a cluster."""
        self.drawn = self.drawn or self.collect(runner.run("seed", self.draw()))
        return self.drawn

    def drop(self) -> None:
        """Free its memory, for the epochs' sake."""
        self.drawn = None
        if self.graphs:
            with suppress(BlocksLostError):  # it has gone with its worker
                self.graphs.scheduler.get(Graph.of("sample", self.host, _drop, self.graphs.lease))


def work_on(
    runner: PassRunner, sample: Sample | HeldSample, work: SampleWork, on_progress: OnProgress
) -> Any:
    """Call `work` where the `sample` is, with all of that worker's threads."""
    if isinstance(runner.scheduler, Threads):
        found = sample if isinstance(sample, Sample) else sample.here(runner)
        started = runner.clock()
        value = work(found, runner.scheduler, on_progress)
        outcome = _outcome(value, runner.options.device, THIS_PROCESS, runner.clock() - started)
    else:
        graphs, host = _hosting(runner, sample)
        started = runner.clock()
        outcome = _on_worker(runner, graphs, host, sample, work, on_progress)
    runner.on_timing(Timing("refine", runner.clock() - started, outcome.work))
    return outcome.value


def _hosting(runner: PassRunner, sample: Sample | HeldSample) -> tuple[PassGraphs, str]:
    """The present graphs, and the worker that has the `sample` or is to get it."""
    if isinstance(sample, Sample):
        graphs = runner.graphs()
        return graphs, _strongest(runner, graphs)
    is_there = runner.stands(sample.graphs)
    graphs = sample.graphs if sample.graphs and is_there else _gather(runner, sample)
    return graphs, sample.host


def _on_worker(
    runner: PassRunner,
    graphs: PassGraphs,
    host: str,
    sample: Sample | HeldSample,
    work: SampleWork,
    on_progress: OnProgress,
) -> PartialResult:
    scheduler = runner.scheduler
    n_threads = scheduler.threads().get(host, 1)
    given = sample if isinstance(sample, Sample) else sample.name
    call = partial(_call, graphs.lease, runner.options.device, n_threads, given, work)
    request = RoundRequest(graphs.lease, fresh_name("replica"), host, partial(_in_slices, call))
    while True:
        request = replace(request, number=request.number + 1)
        graph = Graph.of("refine", host, update, scheduler.argument(request, [host]), None)
        (result,) = scheduler.get(graph)
        request = replace(request, algorithm=None)
        if result.next_step is None:
            outcome: PartialResult = result.events[0].state
            return outcome
        on_progress(*result.events)


def _drop(lease_name: str) -> None:
    lease_named(lease_name)[_SAMPLES].clear()


def _gather(runner: PassRunner, sample: HeldSample) -> PassGraphs:
    draw, graphs, started = sample.draw(), runner.graphs(), runner.clock()
    graph = graphs.summed("seed", draw, FAN_IN)
    sample.host = _strongest(runner, graphs)
    keep = partial(_keep, graphs.lease, sample.name, sample.collect)
    key = graph.add(fresh_name("sample"), sample.host, keep, *map(TaskRef, graph.keys))
    (work,) = runner.scheduler.get(graph._replace(keys=[key]))
    runner.record(Timing("seed", runner.clock() - started, work))
    sample.graphs = graphs
    return graphs


def _strongest(runner: PassRunner, graphs: PassGraphs) -> str:
    """A worker with a GPU if there is one, and of those one with the most threads."""
    threads, devices = runner.scheduler.threads(), runner.devices
    return max(graphs.team, key=lambda w: (devices.get(w, "").startswith("gpu"), threads.get(w, 0)))


def _keep(
    lease_name: str, name: str, collect: Callable[[Any], Sample], *partials: PartialResult
) -> Work:
    total: PartialResult = combine(*partials)
    _drop(lease_name)  # one at a time
    lease_named(lease_name)[_SAMPLES][name] = collect(total.value)
    return total.work


def _call(
    lease_name: str,
    device: Device,
    n_threads: int,
    sample: Sample | str,
    work: SampleWork,
    on_progress: OnProgress,
    worker: str,
) -> PartialResult:
    started, lease = time.perf_counter(), lease_named(lease_name)
    found = lease[_SAMPLES].get(sample) if isinstance(sample, str) else sample
    if found is None:
        raise BlocksLostError("a worker has lost its sample")
    value = work(found, Threads(n_threads, lease.raise_if_ended), on_progress)
    return _outcome(value, device, worker, time.perf_counter() - started)


def _outcome(value: Any, device: Device, worker: str, seconds: float) -> PartialResult:
    return PartialResult(value, Work({worker: Load(kernels_for(device).name, 0, 0, seconds)}))


def _in_slices(call: Callable[..., PartialResult], replica: Replica) -> Iterator[PartialResult]:
    """Make the call as a replica, which pauses to tell its progress now and then."""
    deadline = time.monotonic() + SLICE_SECONDS

    def on_progress(done: int) -> None:
        nonlocal deadline
        if time.monotonic() > deadline:
            replica.pause(done)
            deadline = time.monotonic() + SLICE_SECONDS

    replica.pause()  # the work belongs to the task, not to making the replica
    yield call(on_progress, replica.request.lead)
