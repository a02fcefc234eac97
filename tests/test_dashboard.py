import json
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from prometheus_client.parser import text_string_to_metric_families

import kmeans
from kmeans.algorithms.epoch import Epoch
from kmeans.monitoring.dashboard import Dashboard, board, record
from kmeans.monitoring.listener import FitInfo
from kmeans.monitoring.profile import Load, Phase, Profile
from tests import browser, clusters

POINTS = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32)
PROFILE = Profile({"assign": Phase(1, 0.25)}, {"worker": Load("cpu", 1, 100, 0.2)})


def job(k=3, checkpoint=None):
    return FitInfo(100, 2, k, 300, ("cpu",), "a cluster", checkpoint)


def url(client, path):
    return client.dashboard_link.removesuffix("status") + path


def get(client, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url(client, path), timeout=60) as response:
        return response.read().decode()


def figures(client, query=""):
    return json.loads(get(client, f"kmeans.json{query}"))


def gauges(client, fit):
    return {
        (sample.name.removeprefix("dask_kmeans_"), *list(labels.values())): sample.value
        for family in text_string_to_metric_families(get(client, "metrics"))
        for sample in family.samples
        if (labels := dict(sorted(sample.labels.items()))).pop("fit", None) == fit["id"]
    }


@contextmanager
def bare_client(**options):
    """A new scheduler with no workers, which listeners do not need."""
    with (
        LocalCluster(n_workers=0, **clusters.LOOPBACK, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def bare():
    with bare_client() as client:
        yield client


def report_fit(client, error=None, profile=PROFILE, **options):
    dashboard = Dashboard(client)
    dashboard.started(job(**options))
    dashboard.epoch(Epoch(1, 12.5, 1.0, 100, 0.5), np.array([0, 70, 30]), profile)
    dashboard.saved(1)
    dashboard.closed(error)


@contextmanager
def paused_fit(client, **options):
    """A real fit that waits after its third epoch until the block ends, and its later result."""
    has_paused, may_go_on = threading.Event(), threading.Event()

    def pause(epoch):
        if epoch.index == 3:
            has_paused.set()
            may_go_on.wait()

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(kmeans.fit, POINTS, 7, client=client, callback=pause, **options)
        try:
            clusters.eventually(lambda: has_paused.is_set() or fitting.done(), 120)
            assert has_paused.is_set(), fitting.result()
            yield fitting
        finally:
            may_go_on.set()


def test_a_real_fit_while_it_runs_and_after(client, tmp_path):
    def shows_epoch_3():
        fit = figures(client)["fit"]
        return fit and (fit["state"], fit["n_iter"]) == ("running", 3) and fit["saved"] is not None

    with paused_fit(client, max_iter=5, tol=0, checkpoint=tmp_path) as fitting:
        clusters.eventually(shows_epoch_3)
        running = figures(client)["fit"]
        live = gauges(client, running)
    model, ended = fitting.result(), figures(client)["fit"]

    assert live["state", "running"] == 1
    assert (live["epoch",], live["inertia",]) == (3, model.history[2].inertia)
    assert live["rows_changed",] == model.history[2].n_changed
    assert live["rows_per_second",] == len(POINTS) / model.history[2].seconds
    assert 0 < live["phase_seconds", "assign"] <= live["epoch_seconds",]
    assert sum(rows for (name, *_), rows in live.items() if name == "worker_rows") == len(POINTS)
    assert {worker["name"] for worker in running["workers"]} <= set(client.nthreads())
    assert sum(running["sizes"]) == len(POINTS)

    assert (ended["id"], ended["state"]) == (running["id"], "stopped")
    assert (ended["inertia"], ended["saved"]) == (model.inertia, 5)
    assert [e["inertia"] for e in ended["epochs"]] == [e.inertia for e in model.history]
    assert gauges(client, ended)["checkpoint_epoch",] == 5


@pytest.mark.slow
def test_the_page_draws_a_real_fit(client):
    model = kmeans.fit(POINTS, 7, max_iter=4, tol=0, client=client)
    page = browser.render(url(client, "kmeans"))
    assert page.console == []
    assert [svg["aria-label"] for svg in page.find("svg")] == [
        "Inertia",
        "Rows changed",
        "Epoch time by phase",
        "Cluster sizes",
    ]
    assert [len(line["points"].split()) for line in page.find("polyline")] == [4, 4]
    assert "NaN" not in page.html
    assert "4,000 × 4, k = 7" in page.texts
    assert f"Rows changed\n{model.history[-1].n_changed:,}\n" in page.text
    assert model.devices[0] in page.texts
    assert set(client.nthreads()) & set(page.texts)


@pytest.mark.slow
def test_users_text_stays_text(bare):
    text = '</script><img src=x onerror="console.log(1)">&amp; \\ "'
    report_fit(
        bare,
        ValueError(text),
        Profile({text: Phase(1, 0.1)}, {text: Load(text, 1, 100, 0.1)}),
        checkpoint=text,
    )
    report_fit(bare)
    page = browser.render(url(bare, "kmeans#1"))
    assert page.console == page.find("img") == []
    assert f"ValueError: {text}" in page.texts
    assert f"checkpoints in {text}" in page.text
    assert page.texts.count(text) == 3  # the phase, the worker and its device
    assert gauges(bare, figures(bare, "?fit=1")["fit"])["phase_seconds", text] == 0.1


def test_a_record_is_bounded():
    workers = {f"worker-{i}": Load("cpu", 1, 100, i / 1000) for i in range(1000)}
    profile, notes = Profile(PROFILE.phases, workers), record.Record()
    notes.started(job(k=50_000, checkpoint="x" * 10**6))
    for index in range(1, 100_000):
        notes.epoch(Epoch(index, 1 / index, 0.0, 1, 0.5), np.ones(1, int), profile)
    notes.epoch(Epoch(100_000, float("inf"), 0.0, 1, 0.5), np.arange(50_000), profile)
    report = notes.report()

    assert len(json.dumps(report, allow_nan=False)) < 60_000
    *thinned, newest = (epoch["index"] for epoch in report["epochs"])
    assert (thinned[0], newest) == (1, 100_000)
    assert len(thinned) >= record.MAX_EPOCHS / 2
    assert len(set(np.diff(thinned))) == 1
    assert (report["sizes"][0], report["sizes"][-1], report["n_empty"]) == (49_999, 0, 1)
    assert (report["workers"][0]["name"], report["n_workers"]) == ("worker-999", 1000)


@pytest.mark.cluster
def test_many_small_fits_push_out_only_ended_ones(bare):
    long_fit = Dashboard(bare)
    long_fit.started(job(k=99))
    report_fit(bare)
    clusters.eventually(lambda: len(figures(bare)["fits"]) == 2)
    for _ in range(99):
        report_fit(bare)
    first, *recent = figures(bare)["fits"]
    long_fit.closed(KeyboardInterrupt())

    assert (first["state"], first["job"]["k"]) == ("running", 99)
    assert [fit["number"] for fit in recent] == list(range(101, 102 - board.MAX_FITS, -1))
    assert figures(bare, f"?fit={first['number']}")["fit"]["state"] == "interrupted"


@pytest.mark.cluster
def test_each_k_of_a_sweep_is_a_fit(bare):
    dashboard = Dashboard(bare)
    for k in (2, 3):
        dashboard.started(job(k))
        dashboard.finished(k == 2, 1, 1.0)
    dashboard.closed(None)
    states = [(fit["job"]["k"], fit["state"]) for fit in figures(bare)["fits"]]
    assert states == [(3, "stopped"), (2, "converged")]


@pytest.mark.cluster
def test_the_page_is_below_a_dashboard_prefix_too():
    with bare_client(scheduler_kwargs={"http_prefix": "/team"}) as client:
        report_fit(client)
        assert "kmeans.js" in get(client, "team/kmeans/")
        assert json.loads(get(client, "team/kmeans.json"))["fit"]["saved"] == 1


@pytest.mark.cluster
@pytest.mark.slow
def test_a_fit_whose_client_died_is_lost(bare):
    report_fit(bare)
    program = (
        "import sys, distributed, kmeans.monitoring.dashboard as d;"
        "d.Dashboard(distributed.Client(sys.argv[1])).stage('Seeding', 1, 5); input()"
    )
    with clusters.process("-c", program, bare.scheduler.address, stdin=subprocess.PIPE):
        clusters.eventually(lambda: figures(bare)["fit"]["stage"] == "Seeding (1 of 5)", 120)
        assert figures(bare)["fit"]["state"] == "running"
    clusters.eventually(lambda: figures(bare)["fit"]["state"] == "lost")
    assert [fit["state"] for fit in figures(bare)["fits"]] == ["lost", "stopped"]


@pytest.mark.cluster
def test_a_fit_warns_and_goes_on_if_the_page_cannot_be_installed():
    forbidding = {"blocked_handlers": ["register_scheduler_plugin"]}
    with (
        clusters.local(
            1, 1, processes=False, protocol="tcp", scheduler_kwargs=forbidding
        ) as client,
        pytest.warns(UserWarning, match="goes on without the /kmeans page") as warned,
    ):
        model = kmeans.fit(POINTS, 7, max_iter=3, client=client)
    assert sum("/kmeans" in str(warning.message) for warning in warned) == 1
    assert np.array_equal(model.centroids, kmeans.fit(POINTS, 7, max_iter=3).centroids)


@pytest.mark.cluster
@pytest.mark.slow
def test_a_frozen_or_dead_scheduler_holds_nothing_up():
    with (
        clusters.scheduler(port := clusters.free_port()) as scheduler,
        Client(f"tcp://127.0.0.1:{port}", set_as_default=False, timeout=120) as client,
    ):
        report_fit(client)
        psutil.Process(scheduler.pid).suspend()
        report_fit(client)  # any call that waited for an answer would never return
        scheduler.kill()
        clusters.eventually(lambda: client.status != "running")
        report_fit(client, ConnectionError())
        assert client.status != "running"
