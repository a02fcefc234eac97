"""Clusters started by the very files in cluster_configs/."""

import json
import os
import shlex
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dask.config
import distributed
import numpy as np
import pytest
import yaml
from distributed import Client
from distributed.cli import dask_scheduler, dask_worker

import kmeans
from kmeans.command import main
from tests import clusters, dashboards
from tests.deployments import (
    CONFIGS,
    ROOT,
    make_certificates,
    need,
    running,
    security,
    tls_flags,
    written_address,
)

ANY_PORT = "--dashboard-address", "127.0.0.1:0"


def settings(tree, prefix=""):
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


TUNED = dict(settings(yaml.safe_load((CONFIGS / "dask.yaml").read_text())))


def write_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{script}\n")
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def _activated(tmp_path, monkeypatch):
    """This environment's programs are on the path, behind any that a test puts in `bin`."""
    folders = tmp_path / "bin", Path(sys.executable).parent, os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    for name in ("KMEANS_HOST", "KMEANS_INTERFACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def certificates(tmp_path):
    return make_certificates(tmp_path / "my certificates")


def check_cluster(address, family, n_workers, security=None):
    """It is tuned, listens on loopback alone, and gives the bits that threads give."""
    points = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    expected = kmeans.fit(points, 5, init="k-means||", max_iter=3)
    with Client(address, security=security, set_as_default=False, timeout=120) as client:
        client.wait_for_workers(n_workers, timeout=120)
        assert dashboards.figures(client)["calls"] == []  # the page is there before any fit
        model = kmeans.fit(points, 5, init="k-means||", max_iter=3, client=client)

        def config(names):
            return {name: dask.config.get(name) for name in names}

        assert client.run_on_scheduler(config, list(TUNED)) == TUNED
        assert list(client.run(config, list(TUNED)).values()) == [TUNED] * n_workers
        schemes = {each.partition(":")[0] for each in (address, *client.nthreads())}
        assert schemes == {"tls" if security else "tcp"}
        assert set(client.run(os.getpid).values()) <= {member.pid for member in family()}
    assert np.array_equal(model.centroids, expected.centroids)
    assert model.inertia == expected.inertia
    # Open MPI has no setting that ties the launcher's own control port to one interface.
    members = [member for member in family() if member.name() != "mpirun"]
    sockets = [each for member in members for each in member.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def scheduler_and_worker(address, *wrapper):
    port = address.rpartition(":")[2]
    return (
        [*wrapper, CONFIGS / "plain/scheduler.sh", "--port", port, *ANY_PORT],
        [*wrapper, CONFIGS / "plain/worker.sh", "cpu", address, "--nthreads", "2"],
    )


@pytest.mark.cluster
@pytest.mark.slow
def test_plain():
    address = f"tcp://127.0.0.1:{clusters.free_port()}"
    with running(*scheduler_and_worker(address)) as family:
        check_cluster(address, family, 1)


def first_bytes(port, authority, identity=None):
    """What a TLS server says first to a client that trusts it. Dask greets those it admits."""
    context = ssl.create_default_context(cafile=authority / "ca.pem")
    context.check_hostname = False
    if identity:
        context.load_cert_chain(identity / "client.pem", identity / "client.key")
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", port), timeout=60) as plain,
        context.wrap_socket(plain) as connection,
    ):
        return connection.recv(8)
    return b""


@pytest.mark.cluster
@pytest.mark.slow
def test_tls(certificates, tmp_path, capsys):
    address = f"tls://127.0.0.1:{(port := clusters.free_port())}"
    strangers = make_certificates(tmp_path / "strangers")
    wrapper = CONFIGS / "tls/with-certificates.sh", certificates
    with running(*scheduler_and_worker(address, *wrapper)) as family:
        check_cluster(address, family, 1, security(certificates))

        assert main(["doctor", "--json", "--scheduler", address, *tls_flags(certificates)]) == 0
        [worker] = json.loads(capsys.readouterr().out)["workers"]

        for each in (port, int(worker.rpartition(":")[2])):
            assert first_bytes(each, certificates, identity=certificates)
            assert not first_bytes(each, certificates)
            assert not first_bytes(each, certificates, identity=strangers)
        with pytest.raises(OSError, match=r"closed|Timed out"):
            Client(f"tcp://127.0.0.1:{port}", timeout=10, set_as_default=False)


def test_keys_are_private_and_never_replaced(certificates):
    files = {path.name: path.read_bytes() for path in certificates.iterdir()}
    roles = "scheduler", "worker", "client"
    assert set(files) == {"ca.pem", *(role + kind for role in roles for kind in (".pem", ".key"))}
    assert not any(path.stat().st_mode & 0o077 for path in certificates.iterdir())
    with pytest.raises(subprocess.CalledProcessError):
        make_certificates(certificates)
    assert {path.name: path.read_bytes() for path in certificates.iterdir()} == files


@pytest.mark.cluster
@pytest.mark.slow
def test_mpi(tmp_path):
    """mpirun's control port listens on every interface, so it gets a network of loopback alone."""
    for program in ("mpirun", "unshare", "ip"):
        need(program)
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this user may not make a network namespace")
    code = "import sys, tests.test_deployment as tests; tests.fit_through_mpirun(sys.argv[1])"
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = [*isolated, sys.executable, "-c", code, tmp_path]
    subprocess.run(command, cwd=ROOT, env={**os.environ, **as_root}, check=True)


def fit_through_mpirun(folder):
    file = Path(folder) / "scheduler.json"
    start = [CONFIGS / "mpi/start.sh", "cpu", CONFIGS / "mpi/hostfile", file, *ANY_PORT]
    with running(start) as family:
        check_cluster(written_address(file), family, 2)


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="SLURM and the interface lo are Linux's")
def test_slurm_with_tls_and_a_stand_in_for_sbatch(certificates, tmp_path):
    """`make test-slurm` has the real one."""
    submit = '[ -f "$1" ] && cp "$1" job.part && mv job.part job.sh && echo 77 || echo 1'
    write_program(tmp_path / "bin/sbatch", submit)
    write_program(tmp_path / "bin/scancel", 'touch "cancelled-$1"')
    write_program(tmp_path / "bin/squeue", "true")
    file, job = tmp_path / "scheduler.json", tmp_path / "job.sh"
    wrapper = CONFIGS / "tls/with-certificates.sh", certificates
    start = [sys.executable, CONFIGS / "slurm/start.py", "cpu", file, "--interface", "lo"]
    with running([*wrapper, *start, "--jobs=1", "--cores=2", "--memory=2GB", *ANY_PORT]) as login:
        clusters.eventually(job.exists, 120)
        assert "#SBATCH --cpus-per-task=2\n" in job.read_text()
        with running([*wrapper, "bash", job]) as node:  # sbatch hands on the environment
            address = written_address(file)
            check_cluster(address, lambda: login() + node(), 1, security(certificates))
            login()[0].terminate()
            clusters.eventually((tmp_path / "cancelled-77").exists)


@pytest.mark.parametrize(
    ("script", "program", "expected"),
    [
        (["plain/worker.sh", "gpu", "ADDRESS"], "dask", "cuda worker --host 127.0.0.1 "),
        (["mpi/start.sh", "gpu", "hosts", "file"], "mpirun", "--worker-class dask_cuda.CUDAWorker"),
    ],
)
def test_gpu_forms_start_dask_cuda(script, program, expected, tmp_path):
    write_program(tmp_path / "bin" / program, 'echo "$@"')
    assert expected in subprocess.check_output([CONFIGS / script[0], *script[1:]], text=True)


@pytest.mark.parametrize(
    "script",
    ["plain/worker.sh", "mpi/start.sh", "tls/make-certificates.sh", "tls/with-certificates.sh"],
)
def test_scripts_explain_their_usage(script):
    run = subprocess.run([CONFIGS / script], capture_output=True, text=True)
    assert run.returncode != 0
    assert "Usage:" in run.stderr


def test_every_tuned_setting_is_one_of_dasks_and_differs_from_its_default():
    defaults = Path(distributed.__file__).with_name("distributed.yaml").read_text()
    defaults = dict(settings(yaml.safe_load(defaults)))
    assert all(defaults[name] != value for name, value in TUNED.items())


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_kubernetes_manifests_hang_together(device):
    cluster = yaml.safe_load((CONFIGS / f"kubernetes/{device}.yaml").read_text())
    policy = yaml.safe_load((CONFIGS / "kubernetes/network-policy.yaml").read_text())
    service = cluster["spec"]["scheduler"]["service"]
    [scheduler] = cluster["spec"]["scheduler"]["spec"]["containers"]
    [worker] = cluster["spec"]["worker"]["spec"]["containers"]

    for labels in (service["selector"], policy["spec"]["podSelector"]["matchLabels"]):
        assert labels["dask.org/cluster-name"] == cluster["metadata"]["name"]
    assert service["type"] == "ClusterIP"
    ports = {port["name"]: port["containerPort"] for port in scheduler["ports"]}
    assert {port["targetPort"]: port["port"] for port in service["ports"]} == ports
    assert scheduler["image"] == worker["image"]
    assert ("nvidia.com/gpu" in worker["resources"]["limits"]) == (device == "gpu")

    # dask-cuda's worker takes the same flags as the plain one, as far as they are used here.
    command = ["dask", "cuda", "worker"] if device == "gpu" else ["dask", "worker"]
    for container, words, parser in (
        (scheduler, ["dask", "scheduler"], dask_scheduler.main),
        (worker, command, dask_worker.main),
    ):
        assert container["args"][: len(words)] == words
        parsed = parser.make_context("dask", container["args"][len(words) :])
        assert not parsed.params["preload_argv"]  # where Dask puts flags that it does not know


def test_the_dockerfile_copies_what_exists():
    lines = (CONFIGS / "kubernetes/Dockerfile").read_text().splitlines()
    sources = [
        each for line in lines if line.startswith("COPY") for each in shlex.split(line)[1:-1]
    ]
    assert {"kmeans", "pyproject.toml", "cluster_configs/dask.yaml"} <= set(sources)
    assert all((ROOT / source).exists() for source in sources)
