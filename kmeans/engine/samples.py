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
from kmeans.engine.graphs import PassGraphs
from kmeans.engine.interface import BlocksLostError
from kmeans.engine.leases import lease_named
from kmeans.engine.placement import Placement
from kmeans.engine.reduction import FAN_IN, Graph, combine
from kmeans.engine.replicas import SLICE_SECONDS, Order, Replica, update
from kmeans.engine.schedulers import Threads
from kmeans.engine.shares import Operation, Report, Share, this_worker
from kmeans.engine.timing import Load, Timing, Work
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.partials import Sample

OnProgress = Callable[[int], None]
SampleWork = Callable[[Sample, Threads, OnProgress], Any]


@dataclass
class HeldSample:
    """A sample on a worker. It is drawn when it is first needed, and again after a loss."""

    draw: Callable[[], Operation]  # gives the pass that picks the rows
    size: int
    name: str = field(default_factory=lambda: fresh_name("sample"))
    graphs: PassGraphs | None = None  # those that it was drawn under
    host: str = ""

    def drop(self) -> None:
        """Free its memory, for the epochs' sake."""
        if self.graphs:
            with suppress(BlocksLostError):  # it has gone with its worker
                self.graphs.scheduler.get(*Graph.of("sample", self.host, _drop, self.graphs.lease))


def work_on(
    placement: Placement, sample: Sample | HeldSample, work: SampleWork, on_progress: OnProgress
) -> Any:
    """Call `work` where the `sample` is, with all of that worker's threads."""
    if isinstance(sample, Sample):
        graphs = placement.graphs()
        host, given = _strongest(placement, graphs), sample
    else:
        if not placement.stands(sample.graphs):
            _gather(placement, sample)
        assert sample.graphs is not None
        graphs, host, given = sample.graphs, sample.host, sample.name  # type: ignore[assignment]
    scheduler, started = placement.scheduler, placement.clock()
    n_threads = scheduler.threads().get(host, 1)
    call = partial(_call, graphs.lease, placement.device, n_threads, given, work)

    if scheduler.client is None:
        report = call(on_progress)
    else:
        order = Order(graphs.lease, fresh_name("replica"), host, partial(_in_slices, call))
        while True:
            order = replace(order, number=order.number + 1)
            graph = Graph.of("refine", host, update, scheduler.argument(order, [host]), None)
            (news,), order = scheduler.get(*graph), replace(order, algorithm=None)
            if news.next_step is None:
                break
            on_progress(*news.events)
        report = news.events[0].state
    placement.on_timing(Timing("refine", placement.clock() - started, report.work))
    return report.value


def _drop(lease_name: str) -> None:
    lease_named(lease_name).values.pop("sample", None)


def _gather(placement: Placement, sample: HeldSample) -> None:
    draw, graphs, started = sample.draw(), placement.graphs(), placement.clock()
    graph = graphs.summed("seed", Share.visit, draw, FAN_IN)
    host = _strongest(placement, graphs)
    keep = partial(_keep, graphs.lease, sample.name, sample.size)
    key = graph.add(fresh_name("sample"), host, keep, *map(TaskRef, graph.keys))
    (work,) = placement.scheduler.get(*graph._replace(keys=[key]))
    placement.record(Timing("seed", placement.clock() - started, work))
    sample.graphs, sample.host = graphs, host


def _strongest(placement: Placement, graphs: PassGraphs) -> str:
    """A worker with a GPU if there is one, and of those one with the most threads."""
    threads, devices = placement.scheduler.threads(), placement.devices
    return max(graphs.team, key=lambda w: (devices.get(w, "").startswith("gpu"), threads.get(w, 0)))


def _keep(lease_name: str, name: str, size: int, *partials: Report) -> Work:
    total: Report = combine(*partials)
    lease_named(lease_name).values["sample"] = name, Sample.of(total.value, size)  # one at a time
    return total.work


def _call(
    lease_name: str,
    device: Device,
    n_threads: int,
    sample: Sample | str,
    work: SampleWork,
    on_progress: OnProgress,
    worker: str | None = None,
) -> Report:
    started, lease = time.perf_counter(), lease_named(lease_name)
    if isinstance(sample, str):
        name, found = lease.values.get("sample", ("", None))
        if name != sample:
            raise BlocksLostError("a worker has lost its sample")
        sample = found
    assert isinstance(sample, Sample)
    value = work(sample, Threads(n_threads, lease.raise_if_ended), on_progress)
    load = Load(kernels_for(device).name, 0, 0, time.perf_counter() - started)
    return Report(value, Work({worker or this_worker(): load}))


def _in_slices(call: Callable[..., Report], replica: Replica) -> Iterator[Report]:
    """Make the call as a replica, which pauses to tell its progress now and then."""
    deadline = time.monotonic() + SLICE_SECONDS

    def on_progress(done: int) -> None:
        nonlocal deadline
        if time.monotonic() > deadline:
            replica.pause(done)
            deadline = time.monotonic() + SLICE_SECONDS

    replica.pause()  # the work belongs to the task, not to making the replica
    yield call(on_progress, replica.order.lead)
