"""A client, a scheduler and two workers on four hosts, with TLS and no disk in common."""

import threading
from contextlib import ExitStack, contextmanager

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import kmeans
from kmeans.command import main
from tests import clusters, reference
from tests.deployments import CONFIGS, running, security, tls_flags
from tests.isolated.network import network

POINTS = reference.blobs(20_000, 8, 6)
SETTINGS = {"k": 9, "init": "k-means||", "max_iter": 12, "tol": 0}
WORKER_TTL = 10

# Mounts an empty disk on the folder $1, and copies in one role's certificates.
ON_OWN_DISK = """
mount -t tmpfs disk "$1" && cd "$1" && cp "$2/ca.pem" "$2/$3".* . && TMPDIR=$1 exec "${@:4}"
"""


@pytest.fixture(scope="module")
def undisturbed():
    return kmeans.fit(POINTS, **SETTINGS)


@pytest.fixture(scope="module")
def hosts():
    with network("client", "scheduler", "worker1", "worker2") as hosts:
        yield hosts


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A path at which each host has a different folder."""
    return tmp_path_factory.mktemp("disk")


@pytest.fixture(scope="module")
def address(hosts):
    return f"tls://{hosts['scheduler'].address}:8786"


@pytest.fixture(scope="module")
def start(hosts, address, disk, certificates, undisturbed):
    """A function that runs the README's command on a host."""

    def start(name):
        role = name.rstrip("12")
        command = [
            *hosts[name].prefix,
            *("bash", "-c", ON_OWN_DISK, "-", disk, certificates, role),
            "env",
            f"KMEANS_HOST={hosts[name].address}",
            f"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL={WORKER_TTL}s",
            *(CONFIGS / "tls/with-certificates.sh", disk, CONFIGS / f"plain/{role}.sh"),
            *(("cpu", address, "--nthreads=1") if role == "worker" else ()),
        ]
        stack.enter_context(running(command))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def _cluster(start):
    for name in ("scheduler", "worker1", "worker2"):
        start(name)


@pytest.fixture
def client(_cluster, address, certificates):
    with Client(address, security=security(certificates), set_as_default=False, timeout=120) as new:
        new.wait_for_workers(2, timeout=120)
        yield new


@pytest.fixture
def flags(client, certificates):
    return ["--scheduler", client.scheduler.address, *tls_flags(certificates)]


@contextmanager
def outage(host, seconds):
    """A function that cuts `host` off for so long. It must be called, and is obeyed once."""
    restoring = threading.Timer(seconds, host.plug_in)

    def begin():
        if restoring.ident is None:
            host.cut_off()
            restoring.start()

    yield begin
    restoring.join()


def test_a_slow_link(client, hosts, undisturbed):
    with hosts["worker2"].slowed(megabits=4):
        model = kmeans.fit(POINTS, **SETTINGS, client=client)
        lazy = model.transform(da.from_array(POINTS, (5000, -1)))
        distances = client.compute(lazy).result()
    assert reference.bits(model) == reference.bits(undisturbed)
    assert np.array_equal(distances, undisturbed.transform(POINTS))
    assert set(model.profile.workers) == set(client.nthreads())


@pytest.mark.parametrize("name", ["client", "scheduler", "worker2"])
def test_a_link_that_is_soon_restored(name, client, hosts, undisturbed):
    workers = client.nthreads()
    with outage(hosts[name], 2) as begin:
        model = kmeans.fit(
            POINTS, **SETTINGS, client=client, callback=lambda e: e.index == 3 and begin()
        )
    assert reference.bits(model) == reference.bits(undisturbed)
    assert client.nthreads() == workers


def test_the_command_writes_the_labels_itself(client, flags, hosts, disk, undisturbed, capsys):
    table, out = disk / "points.parquet", disk / "out"
    pd.DataFrame(POINTS).add_prefix("x").to_parquet(table, row_group_size=2500)
    assert not any(client.run(table.exists).values())
    client.run(table.write_bytes, table.read_bytes())
    settings = "-k", "9", "--init", "k-means||", "--max-iter", "12", "--tol", "0"
    with hosts["worker2"].slowed(megabits=4):
        assert main(["fit", str(table), *settings, "--out", str(out), *flags]) == 0
    assert reference.bits(kmeans.load(out / "model.npz")) == reference.bits(undisturbed)
    labels = pd.read_parquet(out / "labels")
    assert np.array_equal(labels["cluster"], undisturbed.predict(POINTS))
    assert not any(client.run(out.exists).values())


def test_a_client_that_reaches_only_the_scheduler(client, hosts, undisturbed):
    with hosts["worker1"].ignoring(hosts["client"]), hosts["worker2"].ignoring(hosts["client"]):
        model = kmeans.fit(POINTS, **SETTINGS, client=client)
        labels = client.compute(model.predict(da.from_array(POINTS, (5000, -1)))).result()
    assert reference.bits(model) == reference.bits(undisturbed)
    assert np.array_equal(labels, undisturbed.predict(POINTS))


def test_workers_that_cannot_reach_each_other(client, hosts, undisturbed, caplog, monkeypatch):
    def connect_within(time):
        dask.config.set({"distributed.comm.timeouts.connect": time})

    monkeypatch.setattr("kmeans.engine.schedulers.links.CHECK_SECONDS", 1)
    peers = list(client.nthreads())
    # Each holds some, so the input is out of reach whichever of them is left out.
    halves = zip(np.array_split(POINTS, 2), peers, strict=True)
    held = [client.persist(da.from_array(half) + 0, workers=[peer]) for half, peer in halves]
    client.gather(client.futures_of(held))
    client.run(connect_within, "3s")
    try:
        with hosts["worker1"].ignoring(hosts["worker2"]):
            client.run(lambda dask_worker: [dask_worker.rpc.remove(w) for w in peers] and None)
            model = kmeans.fit(POINTS, **SETTINGS, client=client)
            with pytest.raises(ConnectionError, match="holds some of the input"):
                kmeans.fit(da.concatenate(held), **SETTINGS, client=client)
    finally:
        client.run(connect_within, "30s")
    assert reference.bits(model) == reference.bits(undisturbed)
    assert "Open the ports between workers" in caplog.text


def test_a_worker_that_is_given_up_and_started_again(client, hosts, start, undisturbed):
    def cut_then_restore(epoch):
        if epoch.index == 3:
            hosts["worker2"].cut_off()
        if epoch.index == 6:
            clusters.eventually(lambda: len(client.nthreads()) == 1, 120)
            hosts["worker2"].plug_in()
            # Dask ends such a worker, unless the scheduler's order to restart reaches it first.
            is_idle = hosts["worker2"].is_idle
            clusters.eventually(lambda: is_idle() or len(client.nthreads()) == 2, 120)
            if is_idle():
                start("worker2")
            client.wait_for_workers(2, timeout=120)

    model = kmeans.fit(POINTS, **SETTINGS, client=client, callback=cut_then_restore)
    assert reference.bits(model) == reference.bits(undisturbed)
