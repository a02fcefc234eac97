"""What only a cluster can get wrong."""

import gc
import os
import pickle
import signal
import subprocess
import weakref

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from dask.task_spec import Task
from distributed import Client, get_task_stream

import kmeans
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.graph import Graph
from tests import clusters, reference

pytestmark = pytest.mark.cluster

POINTS = reference.blobs(4000, 6, 5)


def workers_that_assigned(client, points):
    with get_task_stream(client) as stream:
        kmeans.fit(points, 5, init=POINTS[:5], max_iter=3, client=client)
    return {task["worker"] for task in stream.data if "kmeans-assign" in str(task["key"])}


def test_a_scheduler_and_worker_from_the_command_line_and_a_model_that_outlives_them(tmp_path):
    address = f"tcp://127.0.0.1:{(port := clusters.free_port())}"
    with clusters.scheduler(port), clusters.worker(address), Client(address) as client:
        with get_task_stream(client) as stream:
            model = kmeans.fit(da.from_array(POINTS, 1000), 5)
        assert stream.data, "the current client is used without being named"
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, 5))

    model.save(tmp_path / "model.npz")
    for copy in (model, pickle.loads(pickle.dumps(model)), kmeans.load(tmp_path / "model.npz")):
        assert np.array_equal(copy.predict(POINTS), reference.labels(POINTS, model.centroids))
    with pytest.raises(ValueError, match="client is closed"):
        model.predict(POINTS, client=client)


def test_all_of_eight_workers_work():
    with clusters.in_this_process(8, 1) as client:
        for points in (POINTS, da.from_array(POINTS, 100), da.from_array(POINTS, -1)):
            assert len(workers_that_assigned(client, points)) == 8
        model = kmeans.fit(POINTS, 5, client=client)
    assert reference.bits(model) == reference.bits(kmeans.fit(POINTS, 5))


@pytest.mark.parametrize("is_annotated", [False, True])
def test_a_pin_is_a_strict_restriction_whatever_the_caller_annotates(client, is_annotated):
    def restrictions(dask_scheduler):
        task = dask_scheduler.tasks[key]
        return list(task.worker_restrictions), task.loose_restrictions

    (first, second), cluster, key = client.nthreads(), Cluster(client), f"pinned-{is_annotated}"
    with dask.annotate(**({"workers": [first]} if is_annotated else {})):
        cluster.get(Graph({key: Task(key, int)}, [key], {key: second}))
    assert client.run_on_scheduler(restrictions) == ([second], False)
    cluster.release()


def test_chunks_that_start_on_one_worker_are_spread_and_left_intact(client):
    first = next(iter(client.nthreads()))
    points = client.persist(da.from_array(POINTS, (2000, 6)), workers=[first])
    client.gather(client.futures_of(points))
    assert len(workers_that_assigned(client, points)) == 2
    assert np.array_equal(points.compute(scheduler=client), POINTS)


def test_no_rows_or_labels_reach_the_client(client, monkeypatch):
    sizes, start = [], Cluster.start

    def measuring(self, *args):
        results = start(self, *args)()
        sizes.append(len(pickle.dumps(results)))
        return lambda: results

    monkeypatch.setattr(Cluster, "start", measuring)
    points = da.random.default_rng(0).random((100_000, 2), chunks=10_000)
    kmeans.fit(points, 5, init="k-means||", max_iter=3, client=client)
    assert 0 < max(sizes) < 5000


def test_an_error_in_the_users_graph_comes_through(client):
    def fail(block):
        raise LookupError("no such shard")

    with pytest.raises(LookupError, match="no such shard"):
        kmeans.fit(da.from_array(POINTS).map_blocks(fail, meta=POINTS[:0]), 5, client=client)


def test_narrow_masked_blocks_travel_between_workers(client):
    pixels = np.ma.masked_equal((POINTS * 9).astype(np.int8), 0)
    expected = reference.bits(kmeans.fit(pixels, 5, missing="mean", max_iter=2))
    lazy = da.ma.masked_equal(da.from_array(pixels.data, 500), 0)
    lopsided = client.persist(lazy, workers=list(client.nthreads())[:1])
    for points in (pixels, lopsided):
        with pytest.raises(ValueError, match="masked value"):
            kmeans.fit(points, 5, client=client)
        model = kmeans.fit(points, 5, missing="mean", max_iter=2, client=client)
        assert reference.bits(model) == expected


def test_fits_inside_tasks_do_not_wait_for_each_other(client):
    models = client.gather([client.submit(kmeans.fit, POINTS, k, max_iter=2) for k in (2, 3)])
    assert reference.bits(models[1]) == reference.bits(kmeans.fit(POINTS, 3, max_iter=2))


def test_gpu_on_workers_without_one():
    with (
        clusters.local(1, 1, env={"CUDA_VISIBLE_DEVICES": ""}) as client,
        pytest.raises(ValueError, match=r"tcp://127.0.0.1:\d+ has no GPU"),
    ):
        kmeans.fit(POINTS, 5, device="gpu", client=client)


def worker_memory(client):
    def measure():
        gc.collect()
        return psutil.Process().memory_info().rss

    return sum(client.run(measure).values())


@pytest.mark.slow
def test_100_fits_leave_nothing_behind(client):
    points, memory = reference.blobs(100_000, 20, 5), []
    for done in range(100):
        kmeans.fit(points, 5, init=points[:5], max_iter=1, client=client)
        if done in (19, 99):
            clusters.eventually(lambda: clusters.holds_nothing(client))
            memory.append(worker_memory(client))
    assert memory[1] - memory[0] < 60e6  # hints alone would come to 320 MB


@pytest.mark.slow
def test_300_epochs_stay_flat(client, monkeypatch):
    # However quick the epochs are.
    monkeypatch.setattr("kmeans.engine.schedulers.cluster._TIDY_SECONDS", 1e9)
    points, tasks, memory = np.linspace(0, 1, 50_000).reshape(-1, 1), [], []

    def watch(epoch):
        if epoch.index % 50 == 0:
            tasks.append(clusters.task_count(client))
            memory.append(worker_memory(client))

    model = kmeans.fit(points, 50, init=points[:50], tol=0, callback=watch, client=client)
    assert model.n_iter == 300
    assert max(tasks) < 30  # one more for each epoch would come to hundreds
    assert memory[-1] - memory[0] < 20e6


def test_an_interrupted_fit_frees_the_workers_even_if_its_traceback_is_kept(client):
    def interrupt(epoch):
        assert all(client.run(leases.count).values())
        raise KeyboardInterrupt

    for points in (POINTS, da.from_array(POINTS, 500)):
        with pytest.raises(KeyboardInterrupt) as kept:
            kmeans.fit(points, 5, callback=interrupt, client=client)
        clusters.eventually(lambda: clusters.holds_nothing(client))
        assert kept.traceback


# One pass of this takes minutes, so it ends in time only if running tasks are stopped.
ENDLESS_FIT = """
import signal, sys, numpy, distributed, kmeans
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
from kmeans.engine.points import PointSet
client = distributed.Client(sys.argv[1]) if sys.argv[1:] else None
points = numpy.random.default_rng(0).integers(256, size=(2_000_000, 64), dtype="u1")
on_workers = PointSet.on_workers
PointSet.on_workers = lambda *args: print(flush=True) or on_workers(*args)
kmeans.fit(points, 200_000, init=points[:200_000], device="cpu")
"""


@pytest.mark.slow
@pytest.mark.parametrize("on_cluster", [False, True])
def test_ctrl_c_stops_a_pass_under_way(on_cluster, client):
    address = [client.scheduler.address] if on_cluster else []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with clusters.process("-c", ENDLESS_FIT, *address, **pipes) as child:
        child.stdout.readline()
        pids = client.run(lambda: psutil.Process().pid).values() if on_cluster else [child.pid]
        busy = psutil.Process(next(iter(pids)))
        started = busy.cpu_times().user
        clusters.eventually(lambda: busy.cpu_times().user > started + 2)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
    clusters.eventually(lambda: clusters.holds_nothing(client))


def test_a_worker_with_another_version_is_named_before_it_is_sent_a_task(client, monkeypatch):
    def version(name, home=os.getpid()):  # noqa: B008
        return "2.0" if os.getpid() == home else "1.0"

    monkeypatch.setattr("kmeans.engine.schedulers.admission.version", version)
    monkeypatch.setattr("kmeans.engine.schedulers.admission._checked", {})
    with pytest.raises(RuntimeError, match=r"has dask-kmeans 1\.0, and this process 2\.0"):
        kmeans.fit(POINTS, 5, client=client)


@pytest.mark.parametrize("value", [None, "abc", ""])
def test_a_bad_setting_is_named(client, value):
    with (
        dask.config.set({"kmeans.fuse-below": value}),
        pytest.raises(ValueError, match="fuse-below"),
    ):
        kmeans.fit(POINTS, 5, init="random", client=client)


@pytest.mark.parametrize("init", ["auto", "k-means||"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_fit_lets_go_of_the_points_without_waiting_for_a_collection(on_cluster, init, client):
    points = client.persist(da.from_array(POINTS, 2000) + 1) if on_cluster else POINTS.copy()
    watched = weakref.ref(client.futures_of(points)[0] if on_cluster else points)
    gc.disable()
    try:
        kmeans.fit(points, 5, init=init, effort=0.05, client=client if on_cluster else None)
        del points
        clusters.eventually(lambda: watched() is None, 5)
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_result_larger_than_the_workers_memory_kills_none_of_them():
    points = reference.blobs(250_000, 16, 5)
    model = kmeans.fit(points[:2000], 1000, init=points[:1000], max_iter=1)
    with clusters.local(2, 1, memory_limit="500MB") as client:
        pids = client.run(os.getpid)
        distances = model.transform(points, client=client)  # 1 GB
        assert np.array_equal(distances[::100], model.transform(points[::100]))
        with pytest.raises(MemoryError, match="pass the path"):
            kmeans.fit(distances, 5, client=client)
        assert client.run(os.getpid) == pids


QUERY_PLANNING = """
import sys, dask.array, distributed, numpy, kmeans
points = numpy.arange(4000.0).reshape(-1, 2)
print(kmeans.fit(points, 2, client=distributed.Client(sys.argv[1])).counts)
kmeans.fit(dask.array.from_array(points), 2)
"""


@pytest.mark.slow
def test_query_planning_fits_an_array_and_is_named_for_lazy_input(client):
    arguments, pipes = ("-c", QUERY_PLANNING, client.scheduler.address), subprocess.PIPE
    setting = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    with clusters.process(*arguments, env=setting, stdout=pipes, stderr=pipes, text=True) as child:
        out, error = child.communicate()
    assert out.startswith("[")
    assert "array.query-planning. Turn it off" in error
