"""Run a scheduler here, and keep a number of SLURM jobs working for it until interrupted."""

import argparse
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask.config
import yaml
from dask.utils import parse_timedelta
from dask_jobqueue import SLURMCluster
from dask_jobqueue.slurm import SLURMJob
from distributed import SchedulerPlugin, Status

CONFIG = Path(__file__).resolve().parents[1] / "dask.yaml"
ENDED = "boot_fail,cancelled,completed,deadline,failed,node_fail,out_of_memory,preempted,timeout"


class Job(SLURMJob):
    """A job that has no `job_id` if SLURM refuses it."""

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as refusal:  # its text ends with that of sbatch
            print(str(refusal).rpartition("stderr:")[2].strip(), file=sys.stderr)
            self.status = Status.running  # or Dask would submit it whenever it looks


class Arrivals(SchedulerPlugin):
    """How many workers have ever joined."""

    count = 0

    def add_worker(self, scheduler: object, worker: str) -> None:
        self.count += 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("device", choices=["cpu", "gpu"], help="a gpu job takes one GPU")
    parser.add_argument("scheduler_file", help="where to write the scheduler's address")
    parser.add_argument("--interface", required=True, help="the network to listen on, such as ib0")
    parser.add_argument("--jobs", type=int, default=2, help="jobs, of one worker each")
    parser.add_argument("--min-jobs", type=int, help="scale between so many and --jobs, by demand")
    parser.add_argument("--idle", type=int, default=60, help="seconds before scaling down")
    parser.add_argument("--cores", type=int, default=8, help="of each job")
    parser.add_argument("--memory", default="32GB", help="of each job")
    parser.add_argument("--walltime", default="04:00:00", help="of each job")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--account", help="the account to charge")
    parser.add_argument("--dashboard-address", default="127.0.0.1:8787", help="it has no password")
    parser.add_argument("--dry-run", action="store_true", help="print a job's script, and stop")
    options = parser.parse_args()
    if options.min_jobs is None:
        options.min_jobs = options.jobs
    if not 0 <= options.min_jobs <= options.jobs:
        parser.error("--min-jobs must be between 0 and --jobs")
    return options


def make_cluster(options: argparse.Namespace) -> SLURMCluster:
    on_gpu = options.device == "gpu"
    return SLURMCluster(
        job_cls=Job,
        worker_command="dask cuda worker" if on_gpu else "dask worker",
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
        processes=1,
        cores=1 if on_gpu else options.cores,  # the worker's threads
        job_cpu=options.cores,
        job_extra_directives=["--gres=gpu:1"] if on_gpu else [],
        job_script_prologue=[f"export DASK_CONFIG={shlex.quote(str(CONFIG))}"],
        memory=options.memory,
        walltime=options.walltime,
        queue=options.queue,
        account=options.account,
        interface=options.interface,
        scheduler_options={
            "scheduler_file": options.scheduler_file,
            "dashboard_address": options.dashboard_address,
        },
    )


def ended_jobs() -> dict[str, str]:
    """The states of this user's recent jobs that are over. Empty while SLURM does not answer."""
    command = "squeue", "--me", "--all", "--noheader", "--format=%i %T", f"--states={ENDED}"
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    return dict(line.split() for line in listing.splitlines())


def watch(cluster: SLURMCluster) -> None:
    """Replace the jobs that are refused, or end before their worker joins: Dask waits for ever.

    Stop instead if no worker has ever joined, since the next job would fail too.
    """
    arrivals, joined = Arrivals(), set()
    cluster.scheduler.add_plugin(arrivals)
    while True:
        time.sleep(parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout")))
        jobs = {name: job.job_id for name, job in cluster.workers.copy().items()}
        joined |= {job for name, job in jobs.items() if name in cluster.observed}
        if not arrivals.count and set(jobs.values()) == {None}:
            sys.exit("SLURM accepted no job. --dry-run shows what they ask for.")
        awaited = {name: job for name, job in jobs.items() if job not in joined}
        ended = ended_jobs() if awaited else {}
        for name, job in awaited.items():
            if job in ended:
                print(f"Job {job} ended as {ended[job]} before its worker joined.", file=sys.stderr)
                if not arrivals.count and ended[job] == "FAILED":
                    sys.exit(f"No worker has started. See slurm-{job}.out.")
            if job is None or job in ended:
                cluster.sync(cluster.scale_down, [name])


def main() -> None:
    options = parse_arguments()
    dask.config.update(dask.config.config, yaml.safe_load(CONFIG.read_text()))
    # Being terminated or logged out must cancel the jobs too.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), make_cluster(options) as cluster:
        if options.dry_run:
            print(cluster.job_script())
            return
        # It prints when a job would start, or why not. Nodes may be down for a while, so go on.
        subprocess.run(["sbatch", "--test-only"], input=cluster.job_script(), text=True)
        # Unlike `scale`, this replaces a job that is pre-empted or runs out of time.
        cluster.adapt(
            minimum_jobs=options.min_jobs,
            maximum_jobs=options.jobs,
            interval="1s",
            wait_count=options.idle,
        )
        print(f"Scheduler: {cluster.scheduler_address}. Ctrl-C cancels the jobs.", flush=True)
        watch(cluster)


if __name__ == "__main__":
    main()
