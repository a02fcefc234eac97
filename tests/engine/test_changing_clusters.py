"""Which workers a job uses while they come, go and halt, and what each change costs."""

import os
import signal
import subprocess
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from dask.task_spec import Task
from distributed import Client, LocalCluster

import kmeans
from kmeans.engine.passes.hints import Hints
from kmeans.engine.placement import rebalancing
from kmeans.engine.placement.budget import Budget
from kmeans.engine.schedulers import roster, watchdog
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.recovery import despite_losses
from kmeans.reading import chunks
from tests import clusters, emulator, reference, shapes
from tests.fleets import POINTS, SETTINGS, pause

pytestmark = pytest.mark.cluster


@pytest.fixture
def _impatient(monkeypatch):
    monkeypatch.setattr(roster, "SILENT_SECONDS", 2)
    monkeypatch.setattr(roster, "PAUSE_SECONDS", 0.5)


@pytest.fixture
def sent(monkeypatch):
    """The rows in each block that the client sends."""

    def send(self, block, owner):
        sizes.append(len(block))
        return original(self, block, owner)

    sizes, original = [], Cluster.send
    monkeypatch.setattr(Cluster, "send", send)
    return sizes


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing_and_shrinks_again(undisturbed, monkeypatch):
    monkeypatch.setattr("kmeans.engine.passes.runner._THREAD_RATE", 1e3)  # as if the job were long
    shape = {"processes": False, "protocol": "tcp://", "memory_limit": None, **clusters.LOOPBACK}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **shape) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def until_grown(epoch):
            clusters.eventually(lambda: len(client.nthreads()) == 3)
            if epoch.index == 3:  # it must be replaced
                client.retire_workers(list(client.nthreads())[:1], close_workers=True)

        cluster.adapt(minimum=0, maximum=3, interval="100ms")
        model = kmeans.fit(POINTS, **SETTINGS, client=client, callback=until_grown)
        assert reference.bits(model) == undisturbed
        clusters.eventually(lambda: not client.nthreads())
        assert np.array_equal(model.predict(POINTS, client=client), model.predict(POINTS))
        clusters.eventually(lambda: clusters.task_count(client) == 0)


@pytest.mark.parametrize("call", [1, 2, 4], ids=["first", "points", "weights"])
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "retired"])
def test_a_worker_leaves_while_it_is_sent_its_block(fleet, call, is_killed, monkeypatch):
    def send(self, block, owner):
        if next(calls) == call and is_killed:
            fleet.kill([owner])
        elif next(again) == call:
            fleet.client.retire_workers([owner], close_workers=True)
        return original(self, block, owner)

    weights, original = np.arange(len(POINTS)) % 3, Cluster.send
    calls, again = iter(range(1, 99)), iter(range(100 if is_killed else 1, 999))
    expected = reference.bits(kmeans.fit(POINTS, **SETTINGS, sample_weight=weights))
    monkeypatch.setattr(Cluster, "send", send)
    assert reference.bits(fleet.fit(POINTS, sample_weight=weights)) == expected
    clusters.eventually(lambda: len(fleet.workers()) == 1)


def count_hints():
    """Make this worker count the rows that it meets without their hints."""

    def for_rows(self, n, worker):
        hints = original(self, n, worker)
        os.environ["ROWS"] = str(int(os.environ["ROWS"]) + n * (hints.labels is None))
        return hints

    original = getattr(Hints, "original", Hints.for_rows)
    Hints.original, Hints.for_rows, os.environ["ROWS"] = original, for_rows, "0"


@pytest.mark.slow
@pytest.mark.parametrize("shape", shapes.SHAPES, ids=str)
def test_only_the_rows_that_move_cost_anything(fleet, shape, sent, monkeypatch):
    def change(epoch):
        if epoch.index == 2:
            fleet.client.run(count_hints)
            fleet.kill(stayers[3:])
        if epoch.index == 5:
            unhinted.append(fleet.client.run(os.getenv, "ROWS"))
            fleet.client.run(count_hints)
            fleet.grow_to(4)
            time.sleep(5 * watchdog.CHECK_SECONDS)  # the job's list of workers is then stale

    monkeypatch.setattr(rebalancing, "_RESPITE", 0)
    monkeypatch.setattr(rebalancing, "_LEAST_COST", 1e9)  # however unevenly this machine is loaded
    fleet.grow_to(4)
    points, stayers, unhinted = shape.points(12_000), fleet.workers(), []
    options = {**SETTINGS, "k": shape.k, "init": points[: shape.k], "max_iter": 12}
    model = kmeans.fit(points, **options, client=fleet.client, callback=change)
    assert reference.bits(model) == reference.bits(kmeans.fit(points, **options))
    assert len(model.profile.workers) == 5
    assert sum(sent) == 12_000 + 3000
    assert sum(map(int, unhinted[0].values())) == 3000
    assert set(fleet.client.run(os.getenv, "ROWS", workers=stayers[:3]).values()) == {"0"}


@pytest.mark.parametrize("status", ["paused", "closing_gracefully"])
def test_a_worker_that_is_unfit_at_the_start_is_left_out(fleet, status, undisturbed):
    def halt(dask_worker):
        pause(True, dask_worker)
        dask_worker.status = type(dask_worker.status)[status]

    unfit, other = fleet.workers()
    fleet.client.run(halt, workers=[unfit])
    clusters.eventually(lambda: fleet.client.cluster.scheduler.workers[unfit].status.name == status)
    for points in POINTS, da.from_array(POINTS, 500) + 0:
        model = fleet.fit(points)
        assert (reference.bits(model), set(model.profile.workers)) == (undisturbed, {other})
    assert np.array_equal(model.predict(POINTS, client=fleet.client), model.predict(POINTS))
    fleet.kill([unfit])


@pytest.mark.slow
@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_frozen_worker_is_left_out_and_lives(fleet, is_lazy, undisturbed, caplog):
    frozen, _ = fleet.workers()
    process, points = fleet.process(frozen), da.from_array(POINTS, 500) + 0 if is_lazy else POINTS
    try:
        assert reference.bits(fleet.fit(points, process.suspend)) == undisturbed
        with fleet.client.as_current(), dask.config.set(scheduler=fleet.client):
            assert chunks.on_workers("read", [os.getpid] * 8).count(process.pid) == 0
    finally:
        process.resume()
    assert f"{frozen} does not answer" in caplog.text
    clusters.eventually(lambda: clusters.holds_nothing(fleet.client))
    clusters.eventually(lambda: frozen in fleet.fit(POINTS).profile.workers)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_frozen_worker(fleet, monkeypatch):
    def freeze_and_interrupt():
        process.suspend()
        threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()

    monkeypatch.setattr(roster, "SILENT_SECONDS", 1e9)
    process = fleet.process(fleet.workers()[0])
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fleet.fit(POINTS, freeze_and_interrupt)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
        process.resume()
    clusters.eventually(lambda: clusters.holds_nothing(fleet.client))


def test_a_fit_that_has_begun_waits_for_room(fleet, undisturbed, monkeypatch, caplog):
    def of_sent(n, row_bytes, memory, threads):
        if len(threads) > 1:
            return Budget()
        if "no room for the points" in caplog.text:
            fleet.grow_to(2)
        raise MemoryError

    monkeypatch.setattr(Budget, "of_sent", of_sent)
    model = fleet.fit(POINTS, lambda: fleet.kill(fleet.workers()[:1]))
    assert (reference.bits(model), len(model.profile.workers)) == (undisturbed, 3)


def test_files_are_opened_on_the_scheduler_that_dask_is_set_to(fleet):
    with fleet.client.as_current(), dask.config.set(scheduler="sync"):
        assert chunks.on_workers("read", [os.getpid]) == [os.getpid()]


def test_annotations_choose_the_workers(fleet, undisturbed):
    async def offer_gpu(dask_worker):
        await dask_worker.set_resources(GPU=1)

    first, second = fleet.workers()
    fleet.client.run(offer_gpu, workers=[second])
    for annotation, worker in ({"workers": [first]}, first), ({"resources": {"GPU": 1}}, second):
        pid = fleet.process(worker).pid

        def only_there(rows, pid=pid):
            assert os.getpid() == pid
            return rows

        lazy = da.from_array(POINTS, 500).map_blocks(only_there, meta=POINTS[:0])
        for points in POINTS, lazy:
            with dask.annotate(**annotation):
                model = fleet.fit(points)
            assert (reference.bits(model), set(model.profile.workers)) == (undisturbed, {worker})
    with (
        dask.config.set({"kmeans.worker-timeout": "0.5s"}),
        dask.annotate(workers="absent"),
        pytest.raises(TimeoutError, match=r"ruled out by dask\.annotate"),
    ):
        fleet.fit(POINTS)


def test_a_task_that_dask_knows_already_is_confined_too(fleet):
    (first, second), client = fleet.workers(), fleet.client
    graph = {"known": Task("known", os.getpid)}
    held = client.get(graph, "known", sync=False, workers=[first])
    points = client.persist(da.from_array(POINTS, 3000) + 0, workers=[first])
    assert held.result() == fleet.process(first).pid
    with dask.annotate(workers=[second]):
        scheduler = scheduler_for(client)
        pids = despite_losses(scheduler, lambda: scheduler.get(Graph(graph, ["known"], {})))
        assert pids == [fleet.process(second).pid]
        for persist in True, False:
            assert set(fleet.fit(points * 1, persist=persist).profile.workers) == {second}


@pytest.mark.slow
@pytest.mark.skipif(bool(emulator.missing()), reason=str(emulator.missing()))
def test_cupy_chunks_and_a_worker_without_cupy(fleet, undisturbed, caplog):
    with_gpu, without = fleet.workers()
    fleet.client.run(emulator.install, workers=[with_gpu])
    with emulator.emulated_gpu() as cupy:
        points = da.from_array(POINTS, 1500).map_blocks(cupy.asarray, meta=cupy.asarray(POINTS[:0]))
        model = fleet.fit(points)
    fleet.kill([with_gpu])
    assert (reference.bits(model), set(model.profile.workers)) == (undisturbed, {with_gpu})
    assert f"{without} is left out, as it cannot hold the input's CuPy chunks" in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(bool(emulator.missing()), reason=str(emulator.missing()))
def test_a_worker_without_a_gpu_joins_a_fit_that_needs_one(fleet, undisturbed, caplog):
    with_gpus = fleet.workers()
    fleet.client.run(emulator.install)

    def replace_one():
        fleet.kill(with_gpus[:1])
        fleet.grow_to(2)

    model = fleet.fit(POINTS, replace_one, device="gpu")
    fleet.kill(with_gpus[1:])
    assert (reference.bits(model), set(model.profile.workers)) == (undisturbed, set(with_gpus))
    assert "is left out, as it has no GPU to use" in caplog.text


def test_a_persisted_array_is_fitted_where_it_lies(fleet, undisturbed):
    def in_a_task(arrays):
        return kmeans.fit(arrays[0], **SETTINGS)

    points = fleet.client.persist(da.from_array(POINTS, 1500) + 0)
    tasks = [fleet.client.submit(in_a_task, [points], pure=False) for _ in fleet.workers()]
    for model in (*fleet.client.gather(tasks), kmeans.fit(points, **SETTINGS)):
        assert reference.bits(model) == undisturbed
        assert set(model.profile.workers) <= set(fleet.workers())


FORKED = """
import multiprocessing, sys, distributed, numpy, kmeans
from tests.fleets import POINTS
client = distributed.Client(sys.argv[1])
model = kmeans.fit(POINTS, 3)
numpy.savetxt(sys.argv[2], POINTS, delimiter=",")
labels = model.predict(POINTS)
def child():
    assert (model.predict(POINTS) == labels).all()
    assert kmeans.fit(sys.argv[2], 3).counts.sum() == len(POINTS)
    try:
        model.predict(POINTS, client=client)
    except ValueError as error:
        print(error)
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(60)
"""


@pytest.mark.slow
def test_a_forked_child_predicts_without_its_parents_client(fleet, tmp_path):
    arguments = "-c", FORKED, fleet.client.scheduler.address, tmp_path / "points.csv"
    with clusters.process(*arguments, stdout=subprocess.PIPE, text=True) as parent:
        assert "belongs to the process that this one was forked" in parent.communicate()[0]


def test_the_scheduler_remembers_no_more_of_a_long_fit_than_of_a_short_one(fleet, monkeypatch):
    def remembered(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return np.array([len(spans), sum(len(span.groups) for span in spans)])

    # A fetch of the centroids has a group of its own, and goes by the clock.
    monkeypatch.setattr("kmeans.engine.passes.steering.FETCH_SECONDS", 1e9)
    points, counts = np.linspace(0, 1, 5000).reshape(-1, 1), []
    for epochs in 1, 5, 40:
        with dask.config.set({"kmeans.fuse-below": 0}):
            model = fleet.fit(points, k=50, init=points[:50], max_iter=epochs)
        assert model.n_iter == epochs
        counts.append(fleet.client.run_on_scheduler(remembered))
    assert (counts[2] - counts[1] <= counts[1] - counts[0]).all()


def test_after_a_stall_of_all_the_last_to_be_heard_is_not_struck_off():
    def update(now, **last_seen):
        well = {"nthreads": 1, "status": "running", "metrics": {}, "resources": {}, "host": ""}
        listed.update({w: {**well, "name": w, "last_seen": t} for w, t in last_seen.items()}, now)
        return "".join(listed.threads)

    listed = roster.Roster()
    assert [update(now, a=0, b=0) for now in (0, 20, 60)] == ["ab"] * 3
    assert update(61, a=61, b=0) == "ab"
    assert update(66, a=66, b=0) == "a"
    assert update(67, a=67, b=67) == "ab"
