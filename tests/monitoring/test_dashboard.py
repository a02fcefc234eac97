"""What the scheduler knows of a fit, as JSON and for Prometheus. `test_page` has the browser."""

import json
import logging
import re
import subprocess
import time
from unittest import mock
from urllib.parse import urljoin

import dask.config
import numpy as np
import psutil
import pytest
from distributed import Client, Status
from sklearn.datasets import make_blobs

import kmeans
from kmeans.algorithms.epoch import Epoch
from kmeans.engine.timing import Timing, Work
from kmeans.monitoring.dashboard import Dashboard, board, fit_record, page_link, record
from kmeans.monitoring.dashboard.forecast import Countdown, Forecast
from kmeans.monitoring.profile import Load, Profile
from tests import clusters
from tests.dashboards import (
    COUNTS,
    PATHS,
    POINTS,
    bare_client,
    epoch,
    figures,
    gauges,
    job,
    passed,
    paused_fit,
    proxy,
    read,
    report_fit,
    reporting,
    shows,
    url,
)


@pytest.fixture
def bare():
    with bare_client() as client:
        yield client


def test_a_real_fit_while_it_runs_and_after(client, tmp_path):
    def shows_epoch_3():
        fit = figures(client)["call"]
        return fit and (fit["state"], fit["n_iter"]) == ("running", 3) and fit["saved"] is not None

    with paused_fit(client, max_iter=5, tol=0, checkpoint=tmp_path) as fitting:
        clusters.eventually(shows_epoch_3)
        running = figures(client)["call"]
        live = gauges(client, running)
    model, ended = fitting.result(), figures(client)["call"]

    assert live["state", "running"] == 1
    assert (live["epoch",], live["inertia",]) == (3, model.history[2].inertia)
    assert live["rows_changed",] == model.history[2].n_changed
    assert live["rows_per_second",] == len(POINTS) / model.history[2].seconds
    assert 0 < live["phase_seconds", "assign"] <= live["epoch_seconds",]
    assert sum(rows for (name, *_), rows in live.items() if name == "worker_rows") == len(POINTS)
    names = client.run(lambda dask_worker: str(dask_worker.name))
    assert {worker["address"]: worker["name"] for worker in running["workers"]} == names
    assert all(worker["memory"] > 0 and worker["cpu"] >= 0 for worker in running["workers"])
    assert sum(running["sizes"]) == len(POINTS)

    assert (ended["id"], ended["state"]) == (running["id"], "stopped")
    assert (ended["inertia"], ended["saved"]) == (model.inertia, 5)
    assert [e["inertia"] for e in ended["epochs"]] == [e.inertia for e in model.history]
    assert gauges(client, ended)["checkpoint_epoch",] == 5


@pytest.mark.parametrize("max_samples", [None, 3000])
def test_the_end_shows_the_returned_model(client, max_samples):
    points = make_blobs(6000, 16, centers=6, random_state=0)[0]
    options = {"init": "random", "n_init": 3, "random_state": 1, "max_samples": max_samples}
    model = kmeans.fit(points, 6, client=client, **options)
    fit, last = figures(client)["call"], model.history[-1]

    assert fit["epochs"][-1]["inertia"] > 1.1 * last.inertia  # the last restart has lost
    assert fit["sizes"] == sorted(model.counts, reverse=True)
    assert (fit["n_iter"], fit["n_changed"]) == (last.index, last.n_changed)
    assert (fit["inertia"], fit["has_model"], fit["seconds_left"]) == (model.inertia, True, None)
    assert gauges(client, fit)["cluster_rows", "largest"] == model.counts.max()
    assert (fit["job"]["n"], fit["job"]["n_all"]) == (max_samples or 6000, 6000)
    assert sum(worker["rows"] for worker in fit["workers"]) == fit["job"]["n"]


def test_an_epoch_of_several_passes_counts_each_row_once(client):
    kmeans.fit(POINTS, 7, max_iter=1, client=client)
    fit = figures(client)["call"]
    assert set(fit["epochs"][0]["phases"]) >= {"assign", "score"}
    assert sum(worker["rows"] for worker in fit["workers"]) == len(POINTS)


def test_a_lost_workers_rows_count_for_the_one_that_took_them():
    first = Profile({}, {"lost": Load("cpu", 1, 50, 1.0), "left": Load("cpu", 1, 50, 1.0)})
    again = Profile({}, {"left": Load("cpu", 2, 100, 2.0)})
    assert first.followed_by(again).followed_by(Profile()).workers == {
        "left": Load("cpu", 2, 100, 3.0)
    }


def test_a_fit_has_its_start_its_input_and_a_link_in_the_log(client, tmp_path, caplog):
    np.save(file := tmp_path / "points.npy", POINTS)
    before = time.time()
    with caplog.at_level(logging.INFO, "kmeans"):
        kmeans.fit(file, 2, max_iter=1, client=client)
    fit = figures(client)["call"]
    assert before <= fit["started"] <= time.time()
    assert fit["source"] == str(file)
    assert f"Live page: {url(client, 'kmeans')}" in caplog.messages


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("/user/name/proxy/{port}/status", "/user/name/proxy/{port}/kmeans"),
        ("https://{host}/dask/?token=a", "https://127.0.0.1/dask/kmeans?token=a"),
    ],
)
def test_the_link_follows_dasks_setting(client, setting, expected):
    port = client.scheduler_info()["services"]["dashboard"]
    with dask.config.set({"distributed.dashboard.link": setting}):
        assert page_link(client) == expected.format(port=port)


@pytest.mark.parametrize("secret", ["user:secret@", "secret@", "user:a@secret@"])
def test_no_credentials_are_shown(secret):
    address = f"https://{secret}host/a.csv?X-Signature=secret&b=secret"
    notes = record.Record("fit")
    notes.reading(f"{address} and 2 more files")
    notes.started(job(checkpoint=address))
    notes.closed(OSError(f"403, url='{address}'"))
    report = notes.report()
    assert report["source"] == "https://host/a.csv and 2 more files"
    assert report["error"] == "OSError: 403, url='https://host/a.csv'"
    assert "secret" not in json.dumps(report)


def test_the_time_left_counts_every_epoch_and_restart_that_may_come():
    forecast = Forecast(max_iter=10, n_init=2)
    forecast.restarted(1, now=0)
    assert forecast.seconds is None
    forecast.epoch(epoch(1, seconds=2), now=32)  # after 30 s of seeding
    assert forecast.seconds == 19 * 2 + 30
    forecast.epoch(epoch(2, seconds=2), now=37)  # a callback took 3 s
    assert forecast.seconds == 18 * 5 + 30
    forecast.restarted(2, now=37)
    assert forecast.seconds == 10 * 5 + 30
    for index in (1, 2, 3):
        forecast.epoch(epoch(index, seconds=1), now=60)  # they arrive together
    assert forecast.seconds == 7 * 1


@pytest.mark.parametrize("lengths", [(80, 1, 1, 1), (1, 1, 80, 1), (1, 1, 1, 80)])
def test_one_epoch_that_compiled_or_stalled_does_not_set_the_pace(lengths):
    forecast = Forecast(max_iter=10, n_init=1)
    for index, seconds in enumerate(lengths, 1):
        forecast.epoch(epoch(index, seconds), now=sum(lengths[:index]))
    assert forecast.seconds == 6


def test_steps_that_are_counted_give_the_time_left():
    countdown = Countdown(20, 100, now=0)  # resumed
    assert countdown.seconds(now=5) is None
    countdown.advance(30, now=20)
    assert (countdown.seconds(now=20), countdown.seconds(now=20.5)) == (140, 139.5)
    assert countdown.seconds(now=1000) == 139  # a step that hangs brings the end no nearer
    countdown.advance(100, now=1001)
    assert countdown.seconds(now=1001) is None


def test_an_epoch_that_was_held_up_says_for_how_long(monkeypatch):
    monkeypatch.setattr(fit_record, "time", clock := mock.Mock(**{"monotonic.return_value": 0}))
    notes = fit_record.FitRecord(job())
    for index, clock.monotonic.return_value in enumerate([1, 1, 21.25, 21.5], 1):
        notes.epoch(epoch(index, 0.25), COUNTS, Profile())
    assert [each["delay"] for each in notes.report()["epochs"]] == [0, 0, 20, 0]


@pytest.mark.cluster
def test_only_the_calls_own_workers_hold_it_up_and_their_troubles_stay():
    def troubles(call):
        return {(each["name"], each["state"], each["is_over"]) for each in call["troubles"]}

    def set_status(status, dask_worker):
        dask_worker.status = status

    with clusters.in_this_process(3, 1) as client:
        first, second, third = (client.cluster.workers[name].address for name in range(3))
        with reporting(client) as dashboard:
            dashboard.timed(passed([first, second]))
            well = shows(client, waiting_for=None, n_iter=1)
            assert gauges(client, well)["seconds_left",] == well["seconds_left"] == 299 * 0.5

            client.run(set_status, Status.paused, workers=[first])
            held = shows(client, waiting_for="answer", seconds_left=None)
            assert troubles(held) == {("0", "paused", False)}
            assert gauges(client, held)["waiting", "answer"] == 1

            dashboard.timed(passed([second, third]))
            assert troubles(shows(client, waiting_for=None)) == {("0", "paused", False)}
            clusters.eventually(lambda: figures(client)["call"]["troubles"][0]["seconds"] > 0.5)
            client.run(set_status, Status.running, workers=[first])
            clusters.eventually(lambda: figures(client)["call"]["troubles"][0]["is_over"])

            client.retire_workers([second])
            shows(client, waiting_for="placement")
            dashboard.timed(Timing("load", 0.1))  # a start may go on for long with no pass
            shows(client, waiting_for=None)

        ended = shows(client, state="done")
        assert troubles(ended) == {("0", "paused", True), ("1", "retired", True)}
        assert gauges(client, ended)["troubles", "paused"] == 1
        with reporting(client):
            assert shows(client, number=2)["troubles"] == []
            client.run(set_status, Status.paused)
            shows(client, waiting_for="workers")


def test_a_record_is_bounded():
    workers = {f"worker-{i}": Load("cpu", 1, 100, i / 1000) for i in range(1000)}
    notes = record.Record("fit")
    notes.started(job(k=50_000, checkpoint="x" * 10**6))
    for index in range(1, 20_000):
        notes.epoch(Epoch(index, 1 / index, 0.0, 1, 0.5), np.ones(1, int))
        notes.stage(f"Stage {index}", 1, 2, 1 / index)
    notes.timed(Timing("assign", 0.25, Work(workers)))
    notes.epoch(Epoch(20_000, float("inf"), 0.0, 1, 0.5), np.arange(50_000))
    report = notes.report()

    assert len(json.dumps(report, allow_nan=False)) < 80_000
    *thinned, newest = (epoch["index"] for epoch in report["epochs"])
    assert (thinned[0], newest) == (1, 20_000)
    assert len(thinned) >= fit_record.MAX_POINTS / 2
    assert len(set(np.diff(thinned))) == 1
    assert (report["sizes"][0], report["sizes"][-1], report["n_empty"]) == (49_999, 0, 1)
    assert (report["workers"][0]["address"], report["n_workers"]) == ("worker-999", 1000)


@pytest.mark.cluster
def test_many_small_fits_push_out_only_ended_ones(bare):
    long_fit = Dashboard(bare, "fit")
    long_fit.started(job(k=99))
    report_fit(bare)
    clusters.eventually(lambda: len(figures(bare)["calls"]) == 2)
    for _ in range(99):
        report_fit(bare)
    first, *recent = figures(bare)["calls"]
    long_fit.closed(KeyboardInterrupt())

    assert (first["state"], first["job"]["k"]) == ("running", 99)
    assert [fit["number"] for fit in recent] == list(range(101, 102 - board.MAX_CALLS, -1))
    assert figures(bare, f"?call={first['number']}")["call"]["state"] == "interrupted"


@pytest.mark.cluster
@pytest.mark.parametrize(("added", "prefix"), PATHS.values(), ids=PATHS)
def test_the_page_and_all_that_it_loads_are_below_a_path(added, prefix):
    with (
        bare_client(scheduler_kwargs={"http_prefix": prefix}) as client,
        proxy(client, added) as origin,
    ):
        report_fit(client)
        page = f"{origin}{added}{prefix}/kmeans"
        html = read(page)
        assert read(f"{origin}{added}/kmeans/") == html  # a client's link lacks the prefix
        links = re.findall(r'(?:href|src)="(?!data:)(.+?)"', html)
        loaded = {link: read(urljoin(page, link)) for link in links}
        modules = re.findall(r'from "(.+)"', loaded["kmeans.js"])
        assert {"export" in read(urljoin(page, module)) for module in modules} == {True}
        assert 'href="kmeans"' in loaded["status"]
        assert "dask_kmeans_inertia{" in loaded["metrics"]
        assert json.loads(read(f"{page}.json"))["call"]["saved"] == 1


@pytest.mark.cluster
@pytest.mark.slow
def test_a_fit_whose_client_freezes_waits_and_one_whose_client_died_is_lost(bare):
    report_fit(bare)
    program = (
        "import sys, distributed, kmeans.monitoring.dashboard as d;"
        "d.Dashboard(distributed.Client(sys.argv[1]), 'fit').stage('Seeding', 1, 5); input()"
    )
    with clusters.process("-c", program, bare.scheduler.address, stdin=subprocess.PIPE) as child:
        shows(
            bare,
            stage={"text": "Seeding", "done": 1, "total": 5},
            state="running",
            waiting_for="workers",
        )
        psutil.Process(child.pid).suspend()
        frozen = shows(bare, state="running", waiting_for="client")
    assert shows(bare, state="lost", waiting_for=None)["age"] > frozen["age"] > 5
    assert [fit["state"] for fit in figures(bare)["calls"]] == ["lost", "done"]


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
