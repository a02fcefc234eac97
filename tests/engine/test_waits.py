"""No call waits for a cluster for ever, whichever worker it waits for."""

import re
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, Event, get_worker, secede

import kmeans
from kmeans.engine.placement.holding import Holding
from kmeans.engine.schedulers import roster
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.interface import BlocksLostError
from tests import clusters, reference
from tests.fleets import POINTS, pause

pytestmark = pytest.mark.cluster


def test_a_move_from_a_worker_that_has_died_is_a_loss(fleet):
    fleet.grow_to(3)
    holding = Holding(da.from_array(POINTS, -1) + 0, scheduler := Cluster(fleet.client))
    holding.cut((len(POINTS),), 1)
    (first,) = holding.read()
    second, third = (worker for worker in fleet.workers() if worker != first)
    holding.bring([second], scheduler.threads())
    clusters.eventually(lambda: not fleet.client.has_what()[first])
    fleet.kill([second])
    with pytest.raises(BlocksLostError, match=f"only on {second}, which has gone"):
        holding.bring([third], [first, third])
    holding.cut((len(POINTS),), 1)
    holding.read()
    (block,) = holding.bring([third], [first, third])
    assert np.array_equal(block.result(), POINTS)
    holding.close()


def test_points_that_only_a_dead_worker_may_compute(fleet, monkeypatch):
    monkeypatch.setattr("kmeans.engine.schedulers.recovery.MAX_LOSSES", 2)
    victim = fleet.workers()[0]
    points = fleet.client.persist(da.from_array(POINTS, (3000, -1)) + 1, workers=[victim])
    fleet.kill([victim])
    with pytest.raises(RuntimeError, match=f"only on {victim}.* load them again"):
        fleet.fit(points)


def test_points_that_need_a_resource_which_no_worker_has(client, caplog):
    points = client.persist(da.from_array(POINTS, (3000, -1)) + 2, resources={"tape": 1})
    with (
        dask.config.set({"kmeans.worker-timeout": 1.5}),
        pytest.raises(TimeoutError, match="needs tape, which no worker offers"),
    ):
        kmeans.fit(points, 3, client=client)
    assert "Waiting up to 1.5 s" in caplog.text


def freezing(weights, victim):
    if get_worker().address == victim:
        psutil.Process().suspend()
    return weights


def test_a_worker_freezes_while_it_computes_lazy_weights(fleet, monkeypatch):
    monkeypatch.setattr(roster, "SILENT_SECONDS", 2)
    monkeypatch.setattr(roster, "PAUSE_SECONDS", 0.5)
    victim, weights = fleet.workers()[0], np.arange(len(POINTS)) % 3 + 1.0
    process, options = fleet.process(victim), {"k": 3, "standardize": True}
    lazy = da.from_array(weights, 500).map_blocks(freezing, victim, meta=weights[:0])
    try:
        model = kmeans.fit(POINTS, sample_weight=lazy, client=fleet.client, **options)
        assert process.status() == "stopped"
    finally:
        process.kill()
        clusters.eventually(lambda: victim not in fleet.workers())
    expected = kmeans.fit(POINTS, sample_weight=weights, **options)
    assert reference.bits(model) == reference.bits(expected)


def test_a_lazy_start_and_no_worker():
    with (
        clusters.local(0, 1) as other,
        Client(other.scheduler.address),
        dask.config.set({"kmeans.worker-timeout": 0.5}),
        pytest.raises(TimeoutError, match="No Dask worker joined"),
    ):
        kmeans.fit(POINTS, 3, init=da.from_array(POINTS[:3]) + 0, device="cpu")


def lingering(name):
    secede()
    Event(name).wait()


def test_paused_workers_with_other_users_tasks(fleet, caplog):
    client, done = fleet.client, Event("done", fleet.client)
    tasks = [client.submit(lingering, "done", workers=[w], pure=False) for w in fleet.workers()]

    def are_lingering():
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        return all(each["metrics"]["task_counts"].get("long-running") for each in workers)

    clusters.eventually(are_lingering)
    try:
        with (
            dask.config.set({"kmeans.worker-timeout": 1}),
            pytest.raises(TimeoutError, match="has paused for lack of memory"),
        ):
            fleet.fit(POINTS, lambda: client.run(pause, True))
    finally:
        done.set()
        client.run(pause, False)
        client.gather(tasks)
    assert "has no workers that can work" in caplog.text


def span_names(dask_scheduler):
    return [span.name for span in dask_scheduler.extensions["spans"].spans.values()]


def test_more_fits_leave_no_more_spans_or_metrics(client):
    def left():
        for _ in range(3):
            kmeans.fit(POINTS, 3, init=POINTS[:3], max_iter=2, client=client)
        spans = client.run_on_scheduler(span_names)
        metrics = client.run(lambda dask_worker: list(dask_worker.digests_total))
        keys = (key for own in metrics.values() for key in own if key[0] == "execute")
        ours = {key[1] for key in keys if str(key[2]).startswith("kmeans-assign")}
        return sum(name[0] == "kmeans" for name in spans), len(ours)

    assert left() == left()


def test_the_source_leaves_no_compute_to_dasks_own_wait():
    files = Path(kmeans.__file__).parent.rglob("*.py")
    lines = (line for file in files for line in file.read_text().splitlines())
    calls = [line for line in lines if ".compute(" in line]
    assert [call for call in calls if not re.search(r"scheduler=|query\.compute", call)] == []
