"""cluster_configs/slurm on a real SLURM, which has a login host and one node."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import pytest
from distributed import Client

import kmeans
from kmeans.command import main
from tests import clusters, reference
from tests.deployments import CONFIGS, need, running, security, tls_flags, written_address
from tests.isolated.network import network

POINTS = reference.blobs(20_000, 8, 6)
SETTINGS = {"k": 9, "init": "k-means||", "max_iter": 12, "tol": 0}

# The node claims more than this machine may have, and touches none of its control groups.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=login({login})
NodeName=node NodeAddr={node} CPUs=4 RealMemory=8192
PartitionName=compute Nodes=node Default=YES
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
AuthInfo=socket=/run/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}
"""


def slurm(*command):
    """The words that one of SLURM's commands prints."""
    return subprocess.check_output(command, text=True).split()


def jobs(states="pending,running"):
    return slurm("squeue", "--noheader", "--format=%i", f"--states={states}")


@pytest.fixture(scope="module", autouse=True)
def _daemons(tmp_path_factory):
    for program in ("munged", "slurmctld", "slurmd", "sbatch"):
        need(program)
    if Path("/proc/self/setgroups").read_text() == "deny\n":
        pytest.fail("only root may run slurmd")
    folder = tmp_path_factory.mktemp("slurm")
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/key"], check=True)
    munged = ["munged", "--foreground", "--force", "--socket=/run/munge.socket"]
    munged += [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    socket.sethostname("login")
    with network("login", "node") as hosts, pytest.MonkeyPatch.context() as patch, running(munged):
        addresses = {name: host.address for name, host in hosts.items()}
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, **addresses))
        # No job is put in a group, but slurmd must load a plugin, and this one needs no systemd.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        clusters.eventually(Path("/run/munge.socket").exists)
        with running(["slurmctld", "-D"], [*hosts["node"].prefix, "slurmd", "-D", "-N", "node"]):
            clusters.eventually(lambda: slurm("sinfo", "--noheader", "--format=%t") == ["idle"])
            yield


@pytest.fixture(scope="module")
def undisturbed():
    return reference.bits(kmeans.fit(POINTS, **SETTINGS))


@pytest.fixture
def start(certificates, tmp_path, monkeypatch):
    """The README's command."""
    monkeypatch.chdir(tmp_path)  # for the jobs' logs
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "2s")
    script = sys.executable, CONFIGS / "slurm/start.py", "cpu", "scheduler.json"
    size = "--cores=1", "--memory=2GB"
    return CONFIGS / "tls/with-certificates.sh", certificates, *script, "--interface=eth0", *size


@pytest.fixture
def started(start, certificates):
    @contextmanager
    def started(*flags):
        """A client of the cluster, which must leave no job behind when it is terminated."""
        with running([*start, *flags]) as family:
            address = written_address(Path("scheduler.json"))
            with Client(address, security=security(certificates), set_as_default=False) as client:
                yield client
            family()[0].terminate()
            assert family()[0].wait(60) == 0
        assert jobs() == []

    return started


@contextmanager
def partition(state):
    """Jobs wait while it is "down", and are refused in "drain"."""
    slurm("scontrol", "update", "partition=compute", f"state={state}")
    try:
        yield
    finally:
        slurm("scontrol", "update", "partition=compute", "state=up")


def test_a_cancelled_job_is_replaced(started, certificates, undisturbed):
    def cancel(epoch):
        if epoch.index == 3:
            slurm("scancel", first[0])

    with started("--jobs=2", "--queue=compute") as client:
        doctor = "doctor", "--scheduler-file=scheduler.json", "--workers=2"
        assert main([*doctor, *tls_flags(certificates)]) == 0
        first = jobs("running")
        assert set(client.run(os.getenv, "SLURM_JOB_ID").values()) == set(first)
        model = kmeans.fit(POINTS, **SETTINGS, client=client, callback=cancel)
        clusters.eventually(lambda: len({*jobs(), *first}) == 3, 60)
        client.wait_for_workers(2, timeout=120)
    assert reference.bits(model) == undisturbed


def test_it_scales_from_zero_and_back(started, undisturbed):
    with started("--min-jobs=0", "--jobs=2", "--idle=3") as client:
        for _ in range(2):
            assert jobs() == []
            assert reference.bits(kmeans.fit(POINTS, **SETTINGS, client=client)) == undisturbed
            clusters.eventually(lambda: not jobs() and not client.nthreads(), 60)


@pytest.mark.parametrize("fewest", [0, 1])
def test_it_grows_with_a_long_fit(fewest, started, undisturbed):
    def wait(epoch):
        if epoch.index == 3:
            client.wait_for_workers(2, timeout=120)

    # By this measure, the small fit is as much work as dozens of tasks.
    long = {"distributed.scheduler.unknown-task-duration": "20us"}
    with started(f"--min-jobs={fewest}", "--jobs=2", "--idle=3") as client, dask.config.set(long):
        if fewest:
            client.wait_for_workers(fewest, timeout=120)
        model = kmeans.fit(POINTS, **SETTINGS, client=client, callback=wait)
        clusters.eventually(lambda: len(jobs()) == fewest, 60)
    assert reference.bits(model) == undisturbed


def test_a_job_that_ends_in_the_queue_is_replaced(started):
    with ExitStack() as cluster:
        with partition("down"):
            client = cluster.enter_context(started("--jobs=1"))
            clusters.eventually(lambda: slurm("squeue", "-h", "-o%r") == ["PartitionDown"], 60)
            slurm("scancel", *jobs("pending"))
        client.wait_for_workers(1, timeout=120)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_no_job_is_left_in_the_queue(ending, start):
    with partition("down"), running(start) as family:
        clusters.eventually(lambda: len(jobs("pending")) == 2, 60)
        family()[0].send_signal(ending)
        assert family()[0].wait(60) == 0
        assert jobs() == []


@pytest.mark.parametrize(
    ("flag", "reason"),
    [("--queue=missing", "invalid partition"), ("--memory=1TB", "Memory specification")],
)
def test_a_job_that_slurm_refuses(flag, reason, start):
    run = subprocess.run([*start, flag], capture_output=True, text=True, timeout=120)
    assert run.returncode == 1
    assert reason in run.stderr
    assert "accepted no job" in run.stderr
    assert "Traceback" not in run.stderr


def test_a_refused_job_is_submitted_again(started, capfd):
    with started("--jobs=1") as client:
        client.wait_for_workers(1, timeout=120)
        with partition("drain"):
            slurm("scancel", *jobs())
            clusters.eventually(lambda: "submission failed" in capfd.readouterr().err, 60)
        clusters.eventually(jobs, 60)


def test_a_worker_that_cannot_start(start, certificates, tmp_path):
    incomplete = shutil.copytree(certificates, tmp_path / "c", ignore=lambda *_: ["worker.key"])
    command = [incomplete if word == certificates else word for word in start]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert run.returncode == 1
    log = re.search(r"See (slurm-\d+\.out)", run.stderr)[1]
    assert "No such file" in Path(log).read_text()
    assert jobs() == []
