"""Each call has one entry and one display, from its first read to its last label."""

import io
import logging
from unittest import mock

import numpy as np
import pytest
from rich.console import Console

import kmeans
from kmeans.algorithms.seeding import starts, steps
from kmeans.command import main
from kmeans.command.writing.tables import LabelWriter
from kmeans.monitoring import progress
from kmeans.monitoring.dashboard import record
from kmeans.monitoring.listeners import listening
from tests import clusters, reference
from tests.dashboards import POINTS, figures, gauges, shows

QUICK = {"max_iter": 2, "effort": 0}


@pytest.fixture(scope="module")
def _cluster():
    with clusters.in_this_process(2, 1) as client:
        kmeans.fit(POINTS, 1, init="random", client=client)
        yield client


@pytest.fixture
def client(_cluster):
    """A client whose `new_calls` gives the entries made since the test began, the newest first."""

    def new_calls():
        return [call for call in figures(_cluster)["calls"] if call["number"] > last]

    last = max(call["number"] for call in figures(_cluster)["calls"])
    _cluster.new_calls = new_calls
    return _cluster


def at_stage(monkeypatch, text, action):
    """Call `action` whenever a call reaches this stage."""

    def stage(self, name, *details):
        if name == text:
            action()

    monkeypatch.setattr(progress.Log, "stage", stage)


@pytest.mark.cluster
def test_a_sweep_is_one_call_that_runs_between_its_fits(client, monkeypatch):
    def look():
        part = {"noun": "k", "done": len(seen), "total": 3}
        seen.append(gauges(client, shows(client, part=part)))

    seen = []
    at_stage(monkeypatch, "Scoring the clusters", look)
    sweep = kmeans.sweep(POINTS, [2, 3, 5], client=client, **QUICK)

    for done, live in enumerate(seen):
        assert live["state", "running"] == live["call", "sweep"] == 1
        assert (live["parts_done",], live["parts",]) == (done, 3)
        assert ("age_seconds",) in live
    assert (len(seen), len(client.new_calls())) == (3, 1)
    ended = figures(client)["call"]
    assert (ended["name"], ended["state"], ended["job"]["k"]) == ("sweep", "done", 5)
    assert {each["k"]: each["inertia"] for each in ended["models"]} == {
        k: model.inertia for k, model in sweep.models.items()
    }
    assert sum(ended["stages"].values()) == pytest.approx(ended["seconds"])


@pytest.mark.cluster
def test_ctrl_c_between_two_fits_interrupts_the_sweep_at_the_next_k(client, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    at_stage(monkeypatch, "Seeding: adding centroids", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kmeans.sweep(POINTS, [2, 3, 5], client=client, **QUICK)
    (call,) = client.new_calls()
    assert (call["state"], call["part"]["done"]) == ("interrupted", 1)


@pytest.mark.cluster
def test_an_update_shows_the_returned_model(client, monkeypatch):
    monkeypatch.setattr("kmeans.model.is_small", lambda rows, k: False)
    model = kmeans.fit(POINTS, 3, **QUICK).update(POINTS[:1000], client=client)
    call = figures(client)["call"]
    assert (call["name"], call["state"], len(client.new_calls())) == ("update", "done", 1)
    assert (call["sizes"], call["n_counted"]) == (sorted(model.counts, reverse=True), 5000)
    assert (call["inertia"], call["job"]["n"]) == (model.inertia, 1000)


@pytest.mark.cluster
def test_an_input_that_cannot_be_opened_is_a_failed_call(client, tmp_path):
    with pytest.raises((OSError, ValueError)):
        kmeans.fit(tmp_path / "absent.npy", 2, client=client)
    assert "absent.npy" in shows(client, state="failed")["error"]


@pytest.mark.cluster
def test_the_commands_call_runs_until_its_labels_are_written(client, monkeypatch, tmp_path):
    def newest():
        clusters.eventually(lambda: len(client.new_calls()) > len(states))
        return figures(client)["call"]

    def assemble(*arguments):
        clusters.eventually(lambda: newest()["stage"]["text"] == "Labelling the rows")
        states.append(newest()["state"])

    states = []
    monkeypatch.setattr(LabelWriter, "assemble", assemble)
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", POINTS)
    flags = ["points.npy", "--labels", "none", "--scheduler", client.scheduler.address]
    assert main(["fit", *flags, "-k", "2", "--init", "random", "--max-iter", "1"]) == 0
    assert main(["predict", "kmeans-out", *flags, "--out", "new"]) == 0
    assert states == ["running"] * 2
    calls = [(call["name"], call["state"], call["source"]) for call in client.new_calls()]
    assert calls == [("predict", "done", "points.npy"), ("fit", "stopped", "points.npy")]
    assert sum(worker["rows"] for worker in figures(client)["call"]["workers"]) == len(POINTS)


@pytest.mark.cluster
def test_inner_fits_belong_to_the_outer_call_but_a_callbacks_do_not(client):
    def callback(epoch):
        kmeans.fit(POINTS, 4, init="random", max_iter=1, client=client)

    with listening("quantize", False, None) as listener:
        for done, each in enumerate([None, callback]):
            listener.part("codebook", done, 2)
            kmeans.fit(POINTS, 2, init="random", max_iter=1, client=client, callback=each)
    calls = {(call["name"], call["state"], call["job"]["k"]) for call in client.new_calls()}
    assert calls == {("quantize", "done", 2), ("fit", "stopped", 4)}


@pytest.mark.parametrize("way", ["breaths", "steps"])
@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"sample_weight": np.linspace(100, 900, 4000)}],
    ids=["plain", "cosine", "weights"],
)
def test_a_start_estimates_the_inertia_in_the_epochs_units(way, options, monkeypatch):
    def stage(self, text, done=0, total=None, inertia=None):
        estimates.extend(filter(None, [inertia]))

    estimates, points = [], np.random.default_rng(0).normal(0, 50, (4000, 32))
    monkeypatch.setattr(progress.Log, "stage", stage)
    monkeypatch.setattr(starts, "_SMALL_JOB", 2**40 if way == "breaths" else 0)
    monkeypatch.setattr(steps, "_LEAST_STRETCH", 0)
    model = kmeans.fit(points, 20, max_iter=1, **options)
    assert len(estimates) > 1
    assert estimates[-1] == pytest.approx(model.history[0].inertia, rel=0.05)


def test_a_sweeps_starts_tell_their_progress(monkeypatch):
    stages = []
    monkeypatch.setattr(progress.Log, "stage", lambda self, *stage: stages.append(stage))
    kmeans.sweep(reference.blobs(500, 2, 9), [2, 9], max_iter=1)
    percents = [stage[1] for stage in stages if "adding" in stage[0]]
    assert 0 == percents[0] < percents[-1] <= 100
    assert percents == sorted(percents)


def test_lines_name_their_part(capsys):
    kmeans.sweep(POINTS, [2, 3], progress=True, **QUICK)
    lines = capsys.readouterr().err.splitlines()
    assert (lines[0], lines[-1]) == ("Reading the points", "Comparing the scores")
    assert "k 2 of 2: Seeding: adding centroids" in lines


def test_many_parts_have_a_line_for_each_percent_and_no_more(capsys, caplog):
    with caplog.at_level(logging.INFO, "kmeans"), listening("fit_each", True, None) as listener:
        for done in range(1000):
            listener.part("group", done, 1000)
            if done == 16:
                kmeans.fit(POINTS, 2, init="random", max_iter=1, progress=True)
        listener.part("group", 1000, 1000)
        listener.stage("Labelling the rows")
    groups = [f"group {number:,} of 1,000" for number in range(1, 1000, 10)]
    assert capsys.readouterr().err.splitlines() == [*groups, "Labelling the rows"]
    assert not [text for text in caplog.messages if "Compiling" not in text]


def test_a_terminal_has_one_bar_however_many_fits_run(monkeypatch):
    def console(stderr):
        consoles.append(Console(file=io.StringIO(), force_terminal=True, width=200))
        return consoles[-1]

    consoles = []
    monkeypatch.setattr(progress, "Console", console)
    with listening("quantize", "auto", None) as listener:
        for done in range(2):
            listener.part("codebook", done, 2)
            kmeans.fit(POINTS, 2, init="random", max_iter=1)
    (only,) = consoles
    assert "codebook 2 of 2: Stopped at epoch 1" in only.file.getvalue()


def test_the_time_left_is_that_of_the_longest_stretch_that_can_be_foreseen(monkeypatch):
    def left_at(now):
        clock[0] = now
        return notes.report()["seconds_left"], notes.report()["left_of"]

    clock = [0]
    monkeypatch.setattr(record, "time", mock.Mock(monotonic=lambda: clock[0], time=lambda: 0))
    notes = record.Record("fit_each")
    notes.part("group", 0, 50)
    notes.stage("Seeding: refining", 0, 100)
    assert left_at(12) == (None, "stage")
    notes.stage("Seeding: refining", 24, 100)
    assert left_at(12) == (38, "stage")
    left_at(200)
    notes.part("group", 10, 50)
    assert left_at(200) == (800, "parts")
