"""Sums between many workers: right for any number, with traffic that does not grow with it."""

import threading
import traceback
from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, reduce
from operator import add

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import get_worker
from distributed.comm.tcp import TCP

import kmeans
from kmeans.algorithms.totals import Totals
from kmeans.engine.passes import exchange, replicas
from kmeans.engine.passes.exchange import Contribution, all_reduce
from kmeans.engine.passes.team import SWAP, FoundRows
from kmeans.engine.schedulers import leases, links, messages
from kmeans.engine.schedulers.cluster import Cluster
from kmeans.engine.schedulers.interface import BlocksLostError
from kmeans.kernels.arrays import is_cupy
from kmeans.kernels.partials import Changes
from tests import clusters, emulator, reference

K, D = 128, 96
POINTS = np.random.default_rng(0).normal(size=(8192, D)).astype("f4")  # all rows keep moving
A_BLOCK = 256  # the fewest rows that get a worker of their own
GIVEN = {"init": POINTS[:K], "max_iter": 2, "tol": 0}


def among_threads(values, splits=True):
    """Each thread's total of the `values`, and what it has sent and received."""
    n, posts, lock = len(values), defaultdict(Future), threading.Lock()

    def post(place, number):
        with lock:
            return posts[place, number]

    def member(place):
        def swap(value, source):
            post(place, len(sent)).set_result(exchange._taken_apart(value))
            sent.append(value)
            received.append(exchange._put_together(*post(source, len(received)).result(30)))
            return received[-1]

        sent, received = [], []
        own = Contribution(values[place], is_late=place == n // 2)
        return all_reduce(own, place, n, swap, splits), sent, received

    with ThreadPoolExecutor(n) as pool:
        return list(pool.map(member, range(n)))


def random_changes(seed, k, share):
    random = np.random.default_rng(seed)
    numbers = np.flatnonzero(random.random(k) < share)
    shapes = (len(numbers),), (len(numbers), 1, 1), (len(numbers), 2, 3)
    return Changes(seed, numbers, *(random.integers(-(4**seed % 2**40), 9, s) for s in shapes))


@pytest.mark.parametrize("splits", [True, False])
@pytest.mark.parametrize("n", [*range(1, 14), 31, 33])
def test_every_worker_counts_every_value_once(n, splits):
    lists = [None if place % 4 == 1 else [place] for place in range(n)]
    for total, _, _ in among_threads(lists, splits):
        assert (sorted(total.value), total.is_late) == ([p for p in range(n) if p % 4 != 1], True)

    changes = [None if p % 4 == 1 else random_changes(p, 40, p % 3 / 2) for p in range(n)]
    expected = reduce(add, filter(None, changes))
    for total, _, _ in among_threads(changes, splits):
        np.testing.assert_equal(vars(total.value), vars(expected))


@pytest.mark.parametrize("k", [8, 1000])
@pytest.mark.parametrize("n", [2, 3, 4, 5, 9, 32, 47, 64])
def test_a_worker_moves_each_cluster_about_twice(n, k):
    def n_clusters(values):
        changes = (getattr(value, "value", value) for value in values)
        return sum(len(each.clusters) for each in changes if each)

    results = among_threads([random_changes(place, k, 1) for place in range(n)])
    most = max(n_clusters(values) for _, *traffic in results for values in traffic)
    assert k <= most <= (2.1 if k > n else 3) * k


@pytest.fixture(
    scope="module", params=[2, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 32))]
)
def team(request):
    with clusters.in_this_process(request.param, 1) as client:
        yield client


@pytest.fixture
def _untimed(monkeypatch):
    """However slow this machine is, rounds are short, and every step is shared."""
    monkeypatch.setattr(replicas, "SLICE_SECONDS", 1e9)
    monkeypatch.setattr("kmeans.engine.passes.steering.FETCH_SECONDS", 1e9)
    monkeypatch.setattr("kmeans.engine.passes.team._LEAST_SHARED", 0)
    monkeypatch.setattr("kmeans.engine.placement.rebalancing._SLOW", 1e9)
    with dask.config.set({"kmeans.fuse-below": "1 hour"}):
        yield


class Wires:
    """The most bytes that any of this process's workers sends to the others, or receives."""

    def __init__(self, client, monkeypatch):
        self.workers = list(client.cluster.workers.values())
        self.by_step = defaultdict(list)  # for each round
        self._written = Counter()
        write, exchange = TCP.write, replicas.Replica.exchange
        barrier = threading.Barrier(len(self.workers), timeout=60)

        async def writing(comm, *arguments, **options):
            size = await write(comm, *arguments, **options)
            self._written[comm.local_address, comm.peer_address] += size
            return size

        def exchanging(replica, own):
            if barrier.wait() == 0:
                self.by_step["between"].append(self.most())
            barrier.wait()
            total = exchange(replica, own)
            if barrier.wait() == 0:
                self.by_step[replica.step].append(self.most())
            return total

        monkeypatch.setattr(TCP, "write", writing)
        monkeypatch.setattr(replicas.Replica, "exchange", exchanging)

    def most(self):
        """Since the last call."""
        owners = {worker.address: worker for worker in self.workers}
        for worker in self.workers:
            for comms in [*worker.rpc.available.values(), *worker.rpc.occupied.values()]:
                owners |= {comm.local_address: worker for comm in list(comms)}
        written, self._written, totals = self._written, Counter(), Counter()
        for (sender, receiver), size in list(written.items()):
            if sender in owners and receiver in owners:
                totals.update({("sent", owners[sender]): size, ("got", owners[receiver]): size})
        return max(totals.values(), default=0)


def a_set_of_sums(monkeypatch, **options):
    """A fit on threads, and the bytes that all its clusters' sums take on the wire."""
    sizes, apply = [], Totals.apply

    def measuring(self, changes, *rest):
        sizes.append(sum(array.nbytes for array in exchange._taken_apart(changes)[1]))
        return apply(self, changes, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Totals, "apply", measuring)
        return kmeans.fit(POINTS, K, **options), max(sizes)


@pytest.mark.cluster
@pytest.mark.usefixtures("_untimed")
@pytest.mark.parametrize("fuse_below", ["1 hour", 0], ids=["short", "long"])
def test_no_worker_moves_more_than_three_sets_of_sums_in_an_epoch(team, fuse_below, monkeypatch):
    expected, a_set = a_set_of_sums(monkeypatch, **GIVEN)
    wires = Wires(team, monkeypatch)
    with dask.config.set({"kmeans.fuse-below": fuse_below}):
        model = kmeans.fit(POINTS, K, **GIVEN, client=team)
    assert reference.bits(model) == reference.bits(expected)
    assert len(model.profile.workers) == len(wires.workers)
    assert len(wires.by_step["assign"]) == 2
    assert a_set / 2 < wires.by_step["assign"][0]
    assert max(map(max, wires.by_step.values())) <= 3 * a_set  # the first centroids too


@pytest.mark.cluster
@pytest.mark.usefixtures("_untimed")
def test_nor_in_a_step_and_the_trips_are_as_few_for_any_team(team, monkeypatch):
    def starting(self, graph):
        trips.append(graph)
        return start(self, graph)

    options, trips, start = {"effort": 0, "max_iter": 2}, [], Cluster.start
    expected, a_set = a_set_of_sums(monkeypatch, **options)
    wires = Wires(team, monkeypatch)
    monkeypatch.setattr(Cluster, "start", starting)
    assert reference.bits(kmeans.fit(POINTS, K, **options, client=team)) == reference.bits(expected)
    assert len(wires.by_step[SWAP]) > 30
    assert 0 < max(wires.by_step[SWAP]) <= 3 * a_set
    assert len(trips) == 3  # the scan, the start and the epochs


@pytest.mark.cluster
@pytest.mark.usefixtures("_untimed")
def test_sparse_sums_are_split_too(team):
    n = len(team.nthreads())
    points = scipy.sparse.csr_array(POINTS[: A_BLOCK * n] * (POINTS[: A_BLOCK * n] > 1.5))
    fit = partial(kmeans.fit, points, 20, init=points[:20].toarray(), max_iter=3)
    model = fit(client=team)
    assert (reference.bits(model), len(model.profile.workers)) == (reference.bits(fit()), n)


@pytest.mark.cluster
@pytest.mark.usefixtures("_untimed")
@pytest.mark.parametrize("fuse_below", ["1 hour", 0], ids=["short", "long"])
def test_only_distributed_takes_sums_off_a_gpu(team, fuse_below, monkeypatch):
    def getting(array, *arguments, **options):
        if array.dtype.kind == "i" and array.nbytes and not array.size % d:
            ours.append(array.shape)
        if any(
            "distributed/protocol/cupy" in frame.filename for frame in traceback.extract_stack()
        ):
            theirs.append(array.nbytes)
        return get(array, *arguments, **options)

    def applying(self, changes, *rest):
        totals.append(changes.sums)
        return apply(self, changes, *rest)

    if reason := emulator.missing():
        pytest.skip(reason)
    d, ours, theirs, totals, apply = 67, [], [], [], Totals.apply  # no other size is a multiple
    n = len(team.nthreads())
    points = POINTS[: A_BLOCK * n, :d]
    options = {"k": 20, "init": points[:20], "max_iter": 2, "tol": 0}
    expected = kmeans.fit(points, **options, device="cpu")
    with emulator.emulated_gpu() as cupy, monkeypatch.context() as patch:
        get = cupy.ndarray.get
        patch.setattr("kmeans.algorithms.totals.MOST_FOR_THE_HOST", 0)
        patch.setattr("kmeans.kernels.gpu.sums.MOST_FOR_THE_HOST", 0)
        patch.setattr(cupy.ndarray, "get", getting)
        patch.setattr(Totals, "apply", applying)
        with dask.config.set({"kmeans.fuse-below": fuse_below}):
            model = kmeans.fit(points, **options, device="gpu", client=team)
    assert reference.bits(model) == reference.bits(expected)
    assert (len(totals), all(map(is_cupy, totals))) == (2 * n, True)
    assert sum(theirs) > n * 20 * d
    assert [shape[0] for shape in ours] == [1] * n  # the sum of all the rows, for their mean


@pytest.mark.cluster
@pytest.mark.usefixtures("_untimed")
def test_a_steps_labels_stay_on_the_gpus_too(monkeypatch):
    def exchanging(replica, own):
        total = exchange_of(replica, own)
        if isinstance(total.value, FoundRows):
            found.extend(*total.value.arrays.values())
        return total

    if reason := emulator.missing():
        pytest.skip(reason)
    found, exchange_of = [], replicas.Replica.exchange
    monkeypatch.setattr("kmeans.algorithms.seeding.starts._SMALL_JOB", 0)
    monkeypatch.setattr(replicas.Replica, "exchange", exchanging)
    fit = partial(kmeans.fit, POINTS[: 3 * A_BLOCK], 4, effort=0, max_iter=1)
    with emulator.emulated_gpu(), clusters.in_this_process(3, 1) as client:
        model = fit(device="gpu", client=client)
    assert reference.bits(model) == reference.bits(fit(device="cpu"))
    assert set(map(is_cupy, found)) == {True}


@pytest.mark.cluster
def test_a_start_may_run_under_a_resource():
    gpu, options = {"resources": {"GPU": 1}}, {"effort": 0, "max_iter": 2}
    points = da.from_array(POINTS, (1024, -1)) + 0
    expected = reference.bits(kmeans.fit(POINTS, K, **options))

    def fit(persist):
        with dask.annotate(**gpu):
            return reference.bits(kmeans.fit(points, K, **options, persist=persist, client=client))

    with clusters.in_this_process(2, 1, **gpu) as client, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fit, [True, False])) == [expected] * 2


@pytest.mark.cluster
@pytest.mark.parametrize("fuse_below", ["1 hour", 0], ids=["short", "long"])
def test_a_worker_that_another_cannot_reach_is_left_out(fuse_below, monkeypatch, caplog):
    async def refusing(connect, address, **options):
        if address == unreachable.address:
            raise ConnectionRefusedError
        return await connect(address, **options)

    fit = partial(kmeans.fit, POINTS[: 3 * A_BLOCK], 5, init=POINTS[:5], max_iter=3)
    with clusters.in_this_process(3, 1) as client, monkeypatch.context() as patch:
        *others, unreachable = client.cluster.workers.values()
        for owner in links, *(worker.rpc for worker in others):
            patch.setattr(owner, "connect", partial(refusing, owner.connect))
        patch.setattr(links, "CHECK_SECONDS", 0.1)
        with dask.config.set({"kmeans.fuse-below": fuse_below}):
            model = fit(client=client)
    assert reference.bits(model) == reference.bits(fit())
    assert f"{unreachable.address} is left out" in caplog.text


def _swapped(topic, source):
    return messages.swap("swaps", topic, {"from": get_worker().address}, source)["from"]


@pytest.mark.cluster
def test_a_worker_that_comes_for_a_message_again_is_not_left_waiting(monkeypatch):
    monkeypatch.setattr(messages, "_ASKING_SECONDS", 0.01)
    with clusters.in_this_process(3, 1) as client:
        client.run(messages.listen)
        (a, b, restarted), workers = client.nthreads(), client.cluster.workers.values()
        try:
            first = client.submit(_swapped, "topic", b, workers=[a])
            clusters.eventually(lambda: {b} in map(messages.awaited_by, workers))
            assert client.submit(_swapped, "topic", a, workers=[b]).result() == a
            assert first.result() == b
            with pytest.raises(BlocksLostError, match="out of step"):
                client.submit(_swapped, "topic", a, workers=[restarted], pure=False).result()
        finally:
            leases.end("swaps")
