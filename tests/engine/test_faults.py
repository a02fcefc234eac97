"""Real processes are killed, join and leave. Every fit ends in the bits of an undisturbed one."""

import logging
import subprocess
import threading
import time

import dask
import dask.array as da
import psutil
import pytest
from distributed import Client, get_worker

import kmeans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement.rebalancing import Rebalancer
from kmeans.engine.points import PointSet
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.engine.timing import Load
from tests import clusters, reference, shapes
from tests.fleets import POINTS, SETTINGS, Fleet, pause


@pytest.fixture(
    params=[
        (shapes.FULL, False, 0),
        (shapes.BALLS, True, "1 hour"),
        (shapes.GROUPS, False, "1 hour"),
        (shapes.GROUPS, True, 0),
    ],
    ids=["full-numpy-graphs", "balls-dask-fused", "groups-numpy-fused", "groups-dask-graphs"],
)
def job(request):
    """Points, k, and the bits of an undisturbed fit."""
    shape, is_lazy, fuse_below = request.param
    points = shape.points(6000)
    bits = reference.bits(kmeans.fit(points, **{**SETTINGS, "k": shape.k}))
    with dask.config.set({"kmeans.fuse-below": fuse_below}):
        yield da.from_array(points, (500, -1)) * 1 if is_lazy else points, shape.k, bits


def die_within(method, call):
    """Make this worker kill itself in the middle of a task."""
    from kmeans.kernels.cpu.backend import CpuKernels

    original, calls = getattr(CpuKernels, method), iter(range(call, -1, -1))

    def dying(*args):
        if next(calls) == 1:
            psutil.Process().kill()
        return original(*args)

    setattr(CpuKernels, method, dying)


@pytest.mark.cluster
@pytest.mark.parametrize("when", [("assign", 2), ("move_sums", 4)], ids=["seeding", "epoch"])
def test_a_worker_is_killed_inside_a_task(fleet, job, when):
    (points, k, undisturbed), victim = job, fleet.workers()[0]
    fleet.client.run(die_within, *when, workers=[victim])
    assert reference.bits(fleet.fit(points, k=k, device="cpu")) == undisturbed
    assert victim not in fleet.workers()


@pytest.mark.cluster
def test_the_worker_that_holds_the_sample_is_killed(fleet):
    options = {"init": "auto", "effort": 0.05, "device": "cpu"}
    victim = next(iter(fleet.client.nthreads()))  # of equal workers, the first is chosen
    fleet.client.run(die_within, "all_distances", 3, workers=[victim])
    expected = kmeans.fit(POINTS, **{**SETTINGS, **options})
    assert reference.bits(fleet.fit(POINTS, **options)) == reference.bits(expected)
    assert victim not in fleet.workers()


@pytest.mark.cluster
@pytest.mark.slow
def test_a_paused_worker_is_left_out(fleet, undisturbed, monkeypatch):
    monkeypatch.setattr("kmeans.engine.schedulers.roster.PAUSE_SECONDS", 0.5)
    paused, other = fleet.workers()
    try:
        model = fleet.fit(POINTS, lambda: fleet.client.run(pause, True, workers=[paused]))
        assert reference.bits(model) == undisturbed
        assert set(fleet.fit(POINTS).profile.workers) == {other}
    finally:
        fleet.client.run(pause, False)


@pytest.mark.cluster
@pytest.mark.slow
def test_every_worker_is_replaced(fleet, job, caplog):
    points, k, undisturbed = job

    def replace_once_the_fit_waits():
        clusters.eventually(lambda: "has no workers. Waiting up to 600 s" in caplog.text)
        fleet.grow_to(1)

    replacing = threading.Thread(target=replace_once_the_fit_waits)
    replacing.start()
    model = fleet.fit(points, k=k, at_epoch=lambda: fleet.kill(fleet.workers()))
    replacing.join()
    assert reference.bits(model) == undisturbed


@pytest.mark.cluster
@pytest.mark.slow
def test_one_worker_joins_and_another_retires(fleet, job, monkeypatch):
    # The respite may outlast four epochs.
    monkeypatch.setattr("kmeans.engine.placement.rebalancing._RESPITE", 0)
    (points, k, undisturbed), old, loads = job, fleet.workers(), []

    def callback(epoch):
        if epoch.index == 2:
            fleet.grow_to(3)
            time.sleep(1.1)  # a fit's list of the workers may be a second old
        if epoch.index == 6:
            loads.append(fleet.client.run(leases.count))
            fleet.client.retire_workers(old[:1], close_workers=True)

    model = kmeans.fit(points, **{**SETTINGS, "k": k}, client=fleet.client, callback=callback)
    assert reference.bits(model) == undisturbed
    assert list(loads[0].values()) == [1, 1, 1]
    assert old[0] not in fleet.workers()


def pause_while_reading(rows, block_id):
    """As a worker does whose memory is full until the task ends."""
    if block_id[0] == 0:
        worker = get_worker()
        worker.loop.add_callback(pause, True, worker)
        time.sleep(4)
        worker.loop.add_callback(pause, False, worker)
    return rows


@pytest.mark.cluster
@pytest.mark.slow
def test_a_worker_that_pauses_within_its_task_may_finish_it(fleet, monkeypatch):
    monkeypatch.setattr("kmeans.engine.schedulers.roster.PAUSE_SECONDS", 2)
    lazy = da.from_array(POINTS, 3000).map_blocks(pause_while_reading, meta=POINTS[:0])
    with PassRunner([lazy], scheduler_for(fleet.client), "cpu", persist=False) as runner:
        graphs = runner.graphs()
        assert PointSet.of(runner, False).n == len(POINTS)
        assert runner.stands(graphs)


def slow_down(seconds_per_row):
    from kmeans.kernels.passes import BlockPasses

    labels = BlockPasses.labels

    def slowly(self, centroids):
        time.sleep(seconds_per_row * len(self.block.rows))
        return labels(self, centroids)

    BlockPasses.labels = slowly


@pytest.mark.cluster
@pytest.mark.slow
def test_blocks_move_off_a_slow_worker(fleet, caplog):
    fast, slow = fleet.workers()
    options = {"init": POINTS[:8], "max_iter": 25}
    fleet.fit(POINTS, init=POINTS[:8], max_iter=1)  # loads the kernels
    fleet.client.run(slow_down, 1e-4, workers=[slow])
    with caplog.at_level(logging.INFO, "kmeans"):
        model = fleet.fit(POINTS, **options)
    fleet.kill([slow])
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, **{**SETTINGS, **options}))
    assert f"{slow} is slow" in caplog.text
    assert model.profile.workers[slow].rows < model.profile.workers[fast].rows / 2


@pytest.mark.parametrize(
    ("seconds", "moves"), [([1.4] * 50, False), ([1, 1, 60, 1, 1], False), ([9] * 3, True)]
)
def test_only_lasting_slowness_moves_blocks(seconds, moves):
    pace, threads = Rebalancer(), {"a": 1, "b": 1}
    pace.placed(threads, 1.0)
    for taken in seconds:
        pace.passed({"a": Load("cpu", 1, 100, 1.0), "b": Load("cpu", 1, 100, taken)})
    assert pace.reason_to_move(threads) == ("b is slow" if moves else None)


@pytest.mark.cluster
def test_with_no_workers_the_fit_says_so_and_gives_up(caplog):
    with (
        clusters.local(0, 1) as client,
        dask.config.set({"kmeans.worker-timeout": "0.5s"}),
        pytest.raises(TimeoutError, match=r"No Dask worker joined in 0\.5 s"),
    ):
        kmeans.fit(POINTS, 2, client=client)
    assert "has no workers. Waiting up to 0.5 s" in caplog.text


@pytest.mark.cluster
@pytest.mark.slow
def test_points_that_cannot_be_rebuilt_get_an_error(fleet):
    doomed = fleet.workers()
    future = fleet.client.scatter(POINTS, workers=doomed[:1])
    points = da.from_delayed(dask.delayed(future), POINTS.shape, POINTS.dtype)
    with pytest.raises(RuntimeError, match="scattered or persisted data that is gone"):
        fleet.fit(points, at_epoch=lambda: (fleet.grow_to(3), fleet.kill(doomed)))


KILLED_CLIENT = """
import sys, time, distributed, kmeans
from tests.fleets import POINTS, SETTINGS
kmeans.engine.schedulers.leases.LEASE_SECONDS = 4
def hang(epoch):
    if epoch.index == 5:
        print(flush=True)
        time.sleep(300)
client = distributed.Client(sys.argv[1])
kmeans.fit(POINTS, **SETTINGS, checkpoint=sys.argv[2], callback=hang)
"""


@pytest.mark.cluster
@pytest.mark.slow
def test_the_client_is_killed_and_the_fit_resumed(fleet, tmp_path, undisturbed, monkeypatch):
    fleet.client.run(lambda: setattr(leases, "LEASE_SECONDS", 4))
    monkeypatch.setattr(leases, "LEASE_SECONDS", 4)
    arguments = "-c", KILLED_CLIENT, fleet.client.scheduler.address, tmp_path
    with clusters.process(*arguments, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
    model = fleet.fit(POINTS, checkpoint=tmp_path)
    assert reference.bits(model) == undisturbed
    assert "seed" not in model.profile.phases
    clusters.eventually(lambda: clusters.holds_nothing(fleet.client))

    # A client that is alive keeps its lease, however long its callback takes.
    model = fleet.fit(POINTS, at_epoch=lambda: time.sleep(6))
    fleet.kill(fleet.workers())  # their leases are short
    assert (reference.bits(model), model.profile.phases["load"].calls) == (undisturbed, 1)


@pytest.mark.cluster
@pytest.mark.slow
def test_the_scheduler_is_killed(tmp_path, undisturbed):
    address = f"tcp://127.0.0.1:{(port := clusters.free_port())}"
    with clusters.scheduler(port) as scheduler, clusters.worker(address):
        # The client would keep trying to reconnect for longer than this test may take.
        client = Client(address, set_as_default=False, timeout="1 hour")
        with pytest.raises(ConnectionError, match=r"scheduler is lost.*checkpoint="):
            Fleet(client).fit(POINTS, at_epoch=scheduler.kill, checkpoint=tmp_path)
        client.close(timeout=5)
    model = kmeans.fit(POINTS, **SETTINGS, checkpoint=tmp_path)
    assert reference.bits(model) == undisturbed
    assert "seed" not in model.profile.phases


@pytest.mark.cluster
def test_the_profile_spans_and_task_names(client):
    model = kmeans.fit(POINTS, **SETTINGS, client=client)
    phases = model.profile.phases
    assert phases["assign"].calls == 10
    assert 0 < phases["assign"].block_seconds < 2 * phases["assign"].seconds
    assert set(model.profile.workers) == set(client.nthreads())
    assert all(word in str(model.profile) for word in ("assign", "busy s", *client.nthreads()))

    def tasks_by_span(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return {(span.name, group.prefix.name) for span in spans for group in span.groups}

    assert client.run_on_scheduler(tasks_by_span) >= {
        (("kmeans", "seed"), "kmeans-seed"),
        (("kmeans", "epochs"), "kmeans-assign-reduce-update"),
    }
