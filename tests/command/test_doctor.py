import argparse
import asyncio
import io
import json
import os
import socket
import subprocess
from contextlib import contextmanager, redirect_stdout

import psutil
import pytest
from distributed import Client, Event, LocalCluster

import kmeans
from kmeans.command import connection, local_cluster, main
from kmeans.command.doctor.examination import rounds
from tests import clusters


def doctor(*arguments):
    with redirect_stdout(io.StringIO()) as output:
        status = main(["doctor", "--json", *map(str, arguments)])
    findings = json.loads(output.getvalue())
    assert status == (0 if findings["ok"] else 1)
    return findings


def problems(findings, kind="problems"):
    return {(each["step"], each["where"]): each["text"] for each in findings[kind]}


def on_scheduler(client):
    def state(dask_scheduler):
        return [set(getattr(dask_scheduler, name)) for name in ("plugins", "handlers", "clients")]

    return client.run_on_scheduler(state)


@pytest.fixture(scope="module")
def healthy(client):
    """Also loads the kernels, so that later tests can do with short limits."""
    before = on_scheduler(client)
    findings = doctor("--scheduler", client.scheduler.address)
    clusters.eventually(lambda: on_scheduler(client) == before and clusters.holds_nothing(client))
    return findings


def test_a_healthy_cluster(client, healthy):
    first, second = workers = sorted(client.nthreads())
    assert healthy["problems"] == healthy["warnings"] == []
    assert set(healthy["versions"]) == {"client", "scheduler", *workers}
    assert {each["dask-kmeans"] for each in healthy["versions"].values()} == {kmeans.__version__}
    assert set(healthy["bits"]) == {"client", *workers}
    assert len(set(healthy["bits"].values())) == 1
    limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    for worker in workers:
        hardware = healthy["workers"][worker]
        assert (hardware["threads"], hardware["memory_limit"]) == (1, limits[worker])
        assert (
            hardware["device"].startswith("gpu")
            or hardware["instruction_set"] in hardware["device"]
        )
    for pair in ((first, second), (second, first)):
        timings = [t for t in healthy["ping_pong"] if (t["source"], t["target"]) == pair]
        assert (timings[0]["n_bytes"], timings[-1]["n_bytes"]) == (0, 16 * 2**20)
        assert timings[-1]["bytes_per_second"] == 16 * 2**20 / timings[-1]["latency_seconds"]


@contextmanager
def miscomputing_and_outdated(client, worker):
    def spoil(dask_worker):
        fit, versions = dask_worker.unspoilt = kmeans.fit, dask_worker.handlers["versions"]

        def outdated(packages):
            answer = versions(packages=packages)
            answer["packages"].update({"dask-kmeans": "0.0.1", "numpy": "1.0"})
            return answer

        kmeans.fit = lambda points, k, **options: fit(points * 1.0000001, k, **options)
        dask_worker.handlers["versions"] = outdated

    def restore(dask_worker):
        kmeans.fit, dask_worker.handlers["versions"] = vars(dask_worker).pop("unspoilt")

    client.run(spoil, workers=[worker])
    try:
        yield
    finally:
        client.run(restore, workers=[worker])


@pytest.mark.usefixtures("healthy")
def test_the_odd_worker_is_named(client, tmp_path, capsys):
    odd, sound = sorted(client.nthreads())
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    with miscomputing_and_outdated(client, odd):
        assert main(["doctor", "--scheduler-file", str(tmp_path / "scheduler.json")]) == 1
    text = capsys.readouterr().out
    assert f"PROBLEM in versions, {odd}: dask-kmeans is 0.0.1, but the client has" in text
    assert f"Warning in versions, {odd}: numpy is 1.0" in text
    assert f"PROBLEM in tiny fit, {odd}: its bits are" in text
    assert f"{sound}:" not in text
    assert "16.00 MiB" in text
    assert text.endswith("The cluster is not ready.\n")


@pytest.mark.slow
@pytest.mark.usefixtures("healthy")
def test_a_frozen_worker_is_named_once(client):
    frozen, pid = min(client.run(os.getpid).items())
    psutil.Process(pid).suspend()
    try:
        findings = doctor("--scheduler", client.scheduler.address, "--timeout", 3)
    finally:
        psutil.Process(pid).resume()
    assert "no answer within 3 s" in problems(findings)["versions", frozen]
    assert [where for _, where in problems(findings)].count(frozen) == 1
    assert set(findings["versions"]) == {"client", "scheduler", *client.nthreads()} - {frozen}


@pytest.mark.slow
@pytest.mark.usefixtures("healthy")
def test_a_fit_that_cannot_start_is_named_and_withdrawn(client):
    busy, gate = min(client.nthreads()), Event(client=client)
    blocker = client.submit(gate.wait, workers=[busy], pure=False)
    try:
        findings = doctor("--scheduler", client.scheduler.address, "--timeout", 3)
        clusters.eventually(lambda: clusters.task_count(client) == 1)
    finally:
        gate.set()
        blocker.result()
        blocker.release()
    assert "no answer within 3 s" in problems(findings)["tiny fit", busy]


@pytest.mark.cluster
def test_a_scheduler_without_workers():
    with LocalCluster(n_workers=0, **clusters.LOOPBACK) as cluster:
        findings = doctor("--scheduler", cluster.scheduler_address, "--timeout", 2)
    assert "no worker joined within 2 s" in problems(findings)["workers", "scheduler"]


@pytest.mark.usefixtures("healthy")
def test_too_few_workers_fail_and_are_still_examined(client):
    findings = doctor("--scheduler", client.scheduler.address, "--workers", 3, "--timeout", 3)
    assert "only 2 of 3 workers joined within 3 s" in problems(findings)["workers", "scheduler"]
    assert set(findings["workers"]) == set(client.nthreads())


@pytest.mark.cluster
@pytest.mark.usefixtures("healthy")
def test_a_late_worker_is_waited_for(monkeypatch):
    nthreads = Client.nthreads

    async def count_then_grow(self):
        counted = await nthreads(self)
        await asyncio.to_thread(client.cluster.scale, 2)
        return counted

    with clusters.in_this_process(1, 1) as client:
        monkeypatch.setattr(Client, "nthreads", count_then_grow)
        findings = doctor("--scheduler", client.scheduler.address, "--workers", 2)
    assert (findings["ok"], len(findings["workers"])) == (True, 2)


def test_a_scheduler_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        findings = doctor("--scheduler", address, "--timeout", 0.5)
    assert address in problems(findings)["connection", "scheduler"]


@pytest.mark.cluster
@pytest.mark.slow
def test_with_no_address_it_checks_a_local_cluster(tmp_path):
    command = "-m", "kmeans", "doctor", "--json", "--memory-limit", "900MB"
    with clusters.process(*command, cwd=tmp_path, stdout=subprocess.PIPE) as child:
        findings = json.loads(child.communicate()[0])
    assert child.returncode == 0
    assert findings["scheduler"].startswith("tcp://127.0.0.1:")
    assert [worker["memory_limit"] for worker in findings["workers"].values()] == [900_000_000]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("limit", "shape"), [("8GB", (4, 4, 2 * 10**9)), ("2.4GB", (2, 8, 12 * 10**8))]
)
def test_the_memory_limit_is_for_the_whole_cluster(limit, shape, monkeypatch):
    class Started(Exception):
        def __init__(self, n_workers, threads_per_worker, memory_limit, **_):
            self.shape = n_workers, threads_per_worker, memory_limit
            raise self

    monkeypatch.setattr(local_cluster, "LocalCluster", Started)
    monkeypatch.setattr(local_cluster, "nprocesses_nthreads", lambda: (4, 4))
    monkeypatch.setattr(local_cluster.gpu, "unavailable_reason", lambda: "none here")
    connection.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args(["--memory-limit", limit])
    with pytest.raises(Started) as started, connection.connect(options):
        pass
    assert started.value.shape == shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timeout", "0"], "--timeout must be a positive number"),
        (["--timeout", "nan"], "--timeout must be a positive number"),
        (["--workers", "0"], "--workers must be at least 1"),
        (["--memory-limit", "lots"], "must be a size such as 8GB, not 'lots'"),
        (["--memory-limit", "8"], "must be at least 500MB"),
        (["--scheduler", ""], "--scheduler is empty"),
        (["--scheduler-file", "absent.json"], "absent.json gives no address"),
        (["--scheduler-file", "junk"], "junk gives no address"),
        (["--scheduler", "TLS"], "Give --tls-ca-file, --tls-cert and --tls-key"),
        (["--scheduler", "TLS", "--tls-key", "absent"], "--tls-key absent is not a file"),
        (["--scheduler", "TLS", "--tls-ca-file", "junk", "--tls-cert", "junk"], "cannot be loaded"),
        (["--tls-cert", "junk"], "starts with tls://"),
    ],
)
def test_bad_flags(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk").write_text("junk")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tls://127.0.0.1:{mute.getsockname()[1]}"
        assert main(["doctor", *(address if each == "TLS" else each for each in arguments)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("n", [2, 3, 4, 7, 1000])
def test_every_worker_pings_and_is_pinged_once(n):
    workers = sorted(f"tcp://host-{index % 2}:{index}" for index in range(n))
    pairs = [pair for each in rounds(workers) for pair in each]
    assert sorted(source for source, _ in pairs) == sorted(target for _, target in pairs) == workers
    for each in rounds(workers):
        assert len({worker for pair in each for worker in pair}) == 2 * len(each)
    on_one_host = [pair for pair in pairs if len({worker.split(":")[1] for worker in pair}) == 1]
    assert len(on_one_host) == n % 2
