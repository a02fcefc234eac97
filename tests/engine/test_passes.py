"""The fit stays on the workers: what an epoch costs in tasks and bytes, and what its graph is."""

import copy
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import SchedulerPlugin, wait
from distributed.comm import tcp

import kmeans
from kmeans.algorithms.totals import Totals
from kmeans.engine.passes import replicas, samples
from kmeans.engine.passes.hints import HINTS
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.steering import Steering
from kmeans.engine.schedulers import leases
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.engine.schedulers.graph import FAN_IN
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import Conversion
from tests import clusters, reference, shapes

pytestmark = pytest.mark.cluster

POINTS = shapes.Shape("GroupSearch", 256, 200).points(12_000)
OPTIONS = {"k": 200, "init": POINTS[:200], "max_iter": 20, "tol": 0}
A_SET = POINTS[:200].nbytes  # of centroids

fused_or_not = pytest.mark.parametrize(
    "_fusing", ["1 hour", 0], ids=["fused", "graphs"], indirect=True
)


@pytest.fixture
def _fusing(request):
    with dask.config.set({"kmeans.fuse-below": request.param}):
        yield


@pytest.fixture(scope="module")
def on_threads():
    return reference.bits(kmeans.fit(POINTS, **OPTIONS))


class Tasks(SchedulerPlugin):
    """Each finished task's kind and worker, and those of the tasks whose results it took."""

    name = "tasks"

    def start(self, scheduler):
        self.scheduler, self.done, self.ran_on = scheduler, [], {}

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish) == ("processing", "memory"):
            self.ran_on[key] = worker
            inputs = [task.key for task in self.scheduler.tasks[key].dependencies]
            self.done.append(
                (key_split(key), worker, [(key_split(k), self.ran_on.get(k)) for k in inputs])
            )


def tasks_of(client, call):
    client.register_plugin(Tasks())
    try:
        return call(), client.cluster.scheduler.plugins["tasks"].done
    finally:
        client.unregister_scheduler_plugin("tasks")


def held(client, points, n_chunks=2):
    """`points` as a persisted array, with a chunk on each of the first workers."""
    chunks = []
    for part, worker in zip(np.split(points, n_chunks), client.nthreads(), strict=False):
        future = client.scatter(part, workers=[worker], hash=False)
        chunks.append(da.from_delayed(dask.delayed(future), part.shape, meta=part[:0]))
    array = client.persist(da.concatenate(chunks))
    with client.as_current():
        wait(array)
    return array


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of the messages to and from this process, the client's and scheduler's."""
    sizes, to_frames, from_frames = [], tcp.to_frames, tcp.from_frames

    def count(message, frames):
        # Heartbeats and lists of the workers go by the clock, and so by this machine's load.
        words = str(type(message) is dict and (message.get("op"), *message))
        if not any(word in words for word in ("heartbeat", "identity", "n_workers")):
            sizes.append(sum(memoryview(frame).nbytes for frame in frames))

    async def sending(message, **options):
        frames = await to_frames(message, **options)
        count(message, frames)
        return frames

    async def receiving(frames, **options):
        message = await from_frames(frames, **options)
        count(message, frames)
        return message

    monkeypatch.setattr(tcp, "to_frames", sending)
    monkeypatch.setattr(tcp, "from_frames", receiving)
    # However slow this machine is.
    monkeypatch.setattr("kmeans.engine.passes.steering.FETCH_SECONDS", 1e9)
    return sizes


@fused_or_not
@pytest.mark.usefixtures("_fusing")
def test_no_centroids_pass_through_the_client_or_scheduler(client, traffic):
    points = held(client, np.tile(POINTS, 4))
    options = {**OPTIONS, "init": np.tile(POINTS[:200], 4)}
    traffic.clear()
    assert kmeans.fit(points, **options, client=client).n_iter == 20
    assert 2 < sum(traffic) / options["init"].nbytes < 0.25 * 20  # the start and the end are two


@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_seeding_brings_no_sample_to_the_client(client, init, traffic):
    points = held(client, POINTS)
    traffic.clear()
    kmeans.fit(points, 10, init=init, effort=0.1, max_iter=1, client=client)
    assert 0 < sum(traffic) < POINTS.nbytes / 20  # the sample is all of these rows


@pytest.mark.parametrize("_fusing", [0], indirect=True)
@pytest.mark.usefixtures("_fusing")
def test_an_epoch_on_two_workers_of_eight_threads_is_a_map_a_reduction_and_an_update(on_threads):
    with clusters.in_this_process(2, 8) as client:
        points = held(client, POINTS)
        model, done = tasks_of(client, lambda: kmeans.fit(points, **OPTIONS, client=client))
    assert reference.bits(model) == on_threads
    assert len(done) <= 7 * model.n_iter
    assert {load.blocks for load in model.profile.workers.values()} == {
        8 * 23
    }  # with 3 other passes
    shapes_of_tasks = Counter((kind, *(source for source, _ in inputs)) for kind, _, inputs in done)
    assert shapes_of_tasks["kmeans-reduce", "kmeans-assign"] == 2 * 20
    assert shapes_of_tasks["kmeans-update", "kmeans-reduce"] == 2 * 22


@pytest.mark.parametrize("n_workers", [1, 2])
def test_short_epochs_share_a_task(n_workers, on_threads):
    with clusters.in_this_process(n_workers, 2) as client:
        with (
            dask.config.set({"kmeans.fuse-below": "1 hour"}),
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr(replicas, "SLICE_SECONDS", 1e9)
            model, done = tasks_of(client, lambda: kmeans.fit(POINTS, **OPTIONS, client=client))
        assert reference.bits(model) == on_threads
    fused = {"kmeans-scan": n_workers, "kmeans-assign-reduce-update": n_workers}
    assert Counter(kind for kind, _, _ in done) == fused


@pytest.mark.slow
@pytest.mark.parametrize("persist", [True, False])
def test_none_of_32_workers_receives_more_than_four_partial_scans(persist):
    points = shapes.FULL.points(64 * 256)
    lazy, options = da.from_array(points, (256, -1)) + 0, {"init": points[:5], "max_iter": 1}
    with clusters.in_this_process(32, 1) as client:
        model, done = tasks_of(
            client, lambda: kmeans.fit(lazy, 5, **options, persist=persist, client=client)
        )
    assert reference.bits(model) == reference.bits(kmeans.fit(points, 5, **options))
    assert len(model.profile.workers) == 32
    received = Counter(
        worker
        for kind, worker, inputs in done
        for _, source in inputs
        if kind == "kmeans-reduce" and source != worker
    )
    assert sum(received.values()) == 31  # of the scan; the replicas' passes have no tree
    assert max(received.values()) == FAN_IN


def test_persisted_chunks_are_shared_among_threads_without_a_copy():
    with clusters.in_this_process(1, 4) as client:
        points = held(client, POINTS, 1)
        model, done = tasks_of(
            client, lambda: kmeans.fit(points, 5, init=POINTS[:5], client=client)
        )
    assert {kind for kind, _, _ in done} == {"kmeans-scan", "kmeans-assign-reduce-update"}
    assert next(iter(model.profile.workers.values())).blocks % 4 == 0


def test_rows_that_dask_may_have_to_spill_get_a_task_a_block(client, on_threads, monkeypatch):
    monkeypatch.setattr("kmeans.engine.placement.layout.share_bytes", lambda *_: POINTS.nbytes / 3)
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_BYTES", POINTS.nbytes // 4)
    model, done = tasks_of(client, lambda: kmeans.fit(POINTS, **OPTIONS, client=client))
    assert reference.bits(model) == on_threads
    assert sum(kind == "kmeans-assign" for kind, _, _ in done) == 4 * 20


@fused_or_not
@pytest.mark.usefixtures("_fusing")
def test_a_callback_sees_each_epoch_before_the_next_and_can_stop_the_fit(client):
    def stop_at_4(epoch):
        seen.append(epoch)
        return epoch.index == 4

    results = []
    for where in (None, client):
        seen = []
        model = kmeans.fit(POINTS, **OPTIONS, callback=stop_at_4, client=where)
        results.append((reference.bits(model), [epoch.centroids.tobytes() for epoch in seen]))
        assert model.profile.phases["assign"].calls == len(seen) == 4
        assert not seen[0].centroids.flags.writeable
    assert results[0] == results[1]


@fused_or_not
@pytest.mark.usefixtures("_fusing")
def test_every_epoch_is_checkpointed_from_the_workers(client, tmp_path, on_threads):
    model = kmeans.fit(POINTS, **OPTIONS, checkpoint=tmp_path, client=client)
    assert reference.bits(model) == on_threads
    assert model.profile.phases["checkpoint"].calls == 21
    max(tmp_path.iterdir()).unlink()
    again = kmeans.fit(POINTS, **OPTIONS, checkpoint=tmp_path)
    assert (reference.bits(again), again.profile.phases["assign"].calls) == (on_threads, 2)


@fused_or_not
@pytest.mark.usefixtures("_fusing")
@pytest.mark.parametrize(("n_losers", "fetch_seconds"), [(1, 1e9), (2, 1e9), (2, 0)])
def test_lost_centroids_come_from_a_survivor_or_the_clients_last_copy(
    client, n_losers, fetch_seconds, on_threads, monkeypatch, caplog
):
    def forget():
        for lease in leases._leases.values():
            lease[replicas.REPLICAS].clear()

    def losing(self, timing):
        record(self, timing)
        steps.append(timing.step)
        if steps.count("assign") == 10 and timing.step == "assign":
            client.run(forget, workers=list(client.nthreads())[:n_losers])

    record, steps = PassRunner.record, []
    monkeypatch.setattr(PassRunner, "record", losing)
    monkeypatch.setattr("kmeans.engine.passes.steering.FETCH_SECONDS", fetch_seconds)
    monkeypatch.setattr("kmeans.engine.passes.steering._FETCH_SHARE", 1e9)
    # One epoch a task, so that the loss comes in the middle.
    client.run(setattr, replicas, "SLICE_SECONDS", -1)
    try:
        with caplog.at_level("INFO", "kmeans"):
            model = kmeans.fit(POINTS, **OPTIONS, client=client)
    finally:
        client.run(setattr, replicas, "SLICE_SECONDS", replicas.SLICE_SECONDS)
    assert reference.bits(model) == on_threads
    assert "a worker has lost its centroids" in caplog.text
    told = [int(line.split()[1][:-1]) for line in caplog.messages if line.startswith("Epoch ")]
    assert told == list(range(1, 21))
    is_replayed = n_losers == 2 and fetch_seconds > 0
    assert (steps.count("assign") >= 30) if is_replayed else (steps.count("assign") <= 23)


def test_a_task_that_runs_again_is_refused_rather_than_counted_twice(client):
    def twice():
        def algorithm(replica):
            replica.pause()
            yield replica.pause()

        request = replicas.RoundRequest("twice", "replica", "", algorithm, number=1)
        try:
            replicas.update(request, None)
            replicas.update(request, None)
        finally:
            leases.end("twice")

    future = client.submit(twice)
    with pytest.raises(BlocksLostError, match="out of step"):
        future.result()
    future.release()


@pytest.mark.parametrize("_fusing", ["1 hour"], indirect=True)
@pytest.mark.usefixtures("_fusing")
def test_fits_at_once_share_one_thread_workers_and_change_no_setting(client, on_threads):
    def fit(_):
        return reference.bits(kmeans.fit(POINTS, **OPTIONS, client=client))

    def refuse(*args, **options):
        raise AssertionError("a fit has set Dask's configuration")

    before = copy.deepcopy(dask.config.config)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(dask.config.set, "__init__", refuse)
        assert list(pool.map(fit, range(4))) == [on_threads] * 4
    assert dask.config.config == before


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_centroids_draw_no_warning_from_dask(client):
    points = reference.blobs(800, 8000, 3)
    model = kmeans.fit(points, 400, init=points[:400], max_iter=2, client=client)  # 13 MB
    assert np.array_equal(model.predict(points, client=client), model.predict(points))


@pytest.mark.parametrize("_fusing", ["1 hour"], indirect=True)
@pytest.mark.usefixtures("_fusing")
def test_tasks_that_hold_a_resource_never_wait_for_each_other(on_threads):
    gpu = {"resources": {"GPU": 1}}
    with clusters.in_this_process(2, 1, **gpu) as client, dask.annotate(**gpu):
        model, done = tasks_of(client, lambda: kmeans.fit(POINTS, **OPTIONS, client=client))
    assert reference.bits(model) == on_threads
    assert "kmeans-assign-reduce-update" not in {kind for kind, _, _ in done}


@fused_or_not
@pytest.mark.usefixtures("_fusing")
@pytest.mark.parametrize("retries", [0, 2])
def test_an_error_on_one_worker_comes_through_and_stops_the_others(retries, monkeypatch):
    def failing(self, *arguments):
        if next(calls) == 8:
            raise MemoryError("the real cause")
        return apply(self, *arguments)

    apply, calls = Totals.apply, itertools.count()
    monkeypatch.setattr(Totals, "apply", failing)
    with clusters.in_this_process(2, 1) as client:
        with dask.annotate(retries=retries), pytest.raises(MemoryError, match="the real cause"):
            kmeans.fit(POINTS, **OPTIONS, client=client)
        clusters.eventually(lambda: clusters.holds_nothing(client))
        clusters.eventually(lambda: "kmeans" not in {t.name for t in threading.enumerate()})


def test_a_loss_while_requesting_ahead_drops_no_epoch(client, tmp_path, on_threads, monkeypatch):
    def losing(self):
        if self._events and next(calls) == 0:
            raise BlocksLostError("a worker has gone")
        return send_request(self)

    send_request, calls = Steering._send_request, itertools.count()
    monkeypatch.setattr(Steering, "_send_request", losing)
    model = kmeans.fit(POINTS, **OPTIONS, checkpoint=tmp_path, client=client)
    assert reference.bits(model) == on_threads
    assert (model.profile.phases["load"].calls, model.profile.phases["checkpoint"].calls) == (2, 21)


def test_the_sample_is_freed_before_the_epochs(client):
    def has_sample():
        return any(lease[samples._SAMPLES] for lease in leases._leases.values())

    def look(epoch):
        seen.extend(client.run(has_sample).values())

    seen = []
    for init in ("auto", "k-means++"):
        kmeans.fit(POINTS, 3, init=init, effort=0, max_iter=1, callback=look, client=client)
    assert seen == [False] * 4


def _first_given(ballast, visit):
    return visit.first_given


def _held_centroids(dask_worker):
    return sum("centroids" in str(key) for key in dask_worker.data)


def test_each_wave_of_results_frees_its_argument(client):
    rows, taken = np.zeros((600, 2)), []

    def take(first_row):
        taken.append(first_row)
        clusters.eventually(lambda: max(client.run(_held_centroids).values()) <= 1)

    with PassRunner([rows], scheduler_for(client), "cpu") as runner:
        runner.each("label", partial(_first_given, np.ones(2**19)), (100,) * 6, take, 1)
    assert taken == list(range(0, 600, 100))


def _converted_bytes(visit):
    return visit.rows.nbytes


def test_the_last_visit_keeps_no_converted_copy():
    rows = np.ones((600, 2))
    with PassRunner([da.from_array(rows, -1)], Threads(1), "cpu") as runner:
        runner.convert(Conversion.of(Preparation("cosine"), rows.dtype, rows.dtype, False))
        assert runner.run("scan", _converted_bytes) == rows.nbytes
        hints = leases.existing(runner.options.lease.partition("/")[0])[HINTS]
        assert hints[0].rows is not None
        runner.each("label", _converted_bytes, (200,) * 3, lambda _: None, 3)
        assert [each.rows for each in hints.values()] == [None] * 3


def test_no_two_passes_share_a_key(client):
    chunks = da.ones((60, 2), chunks=(30, 2))
    streamed = chunks + chunks[::-1]  # each reads another task's result
    began = time.time()
    kmeans.fit(streamed, 1, init=np.zeros((1, 2)), persist=False, client=client)
    log = list(client.cluster.scheduler.transition_log)
    computed = [it.key for it in log if it.timestamp > began and it.finish == "processing"]
    reads = [key for key in computed if "ones" in str(key)]
    assert len(reads) > 2
    assert len(reads) == len(set(reads))
