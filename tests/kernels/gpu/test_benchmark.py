"""The command for a GPU machine goes on after a failure, and its benchmark counts wrong labels."""

import json
import re
import sys
from dataclasses import replace

import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu.__main__ import Part
from benchmarks.gpu.contenders import CONTENDERS, dask_kmeans
from benchmarks.gpu.workloads import Windows, Workload

TOYS = [Workload(200, 3, 5, "float32"), Workload(100, 16, 3, "float16")]


@pytest.fixture
def timing(stand_in, monkeypatch):
    """The module, on the stand-in for CuPy, which it must not keep for other tests."""
    monkeypatch.setattr("benchmarks.measuring.REPEATS", 1)
    __import__(name := "benchmarks.gpu.timing")
    return sys.modules.pop(name)


def test_every_part_is_reported_whatever_the_others_do(capfd):
    parts = [
        Part("hangs", ["-c", "import time; time.sleep(600)"], 0.2),
        Part("raises", ["-c", "raise ValueError"], 60),
        Part("is killed", ["-c", "import os; os.kill(os.getpid(), 9)"], 60),
        Part("is absent", ["-c", "raise ValueError"], 60, "no_such_package"),
        Part("works", ["-c", "print('its output')"], 60),
    ]
    assert not command.run(parts)
    output, summary = capfd.readouterr().out.split("== summary")
    assert "== works\nits output" in output
    assert re.findall(r"\d s  (.+)", summary) == [
        *("FAILED: out of time", "FAILED: exit status 1", "FAILED: exit status -9"),
        *("not installed", "passed"),
    ]
    assert command.run(parts[3:])


def test_the_limits_add_up_to_less_than_8_minutes(tmp_path):
    assert sum(part.seconds for part in command.parts_for(tmp_path)) < 8 * 60


@pytest.mark.parametrize("name", ["dask-kmeans", "cuBLAS"])
def test_a_contender_is_measured_after_a_failure(timing, capsys, name):
    impossible = Workload(2, 3, 0, "float32")
    assert not timing.run(name, [impossible, *TOYS], timing.Card.measured(16))
    title, _, failed, *measured = capsys.readouterr().out.splitlines()
    assert "emulated on the CPU" in title
    assert "failed: ValueError" in failed
    assert [line[:38].strip() for line in measured] == list(map(str, TOYS))
    if name == "dask-kmeans":
        assert all(re.search(r" 0\.000% .+ \d+%$", line) for line in measured)


def test_peers_are_compared_on_the_workloads_that_they_finished(timing, capsys, tmp_path):
    timing.run("cuBLAS", TOYS[:1], timing.Card.measured(16), tmp_path)
    (seconds,) = json.loads((tmp_path / "cuBLAS").read_text()).values()
    (tmp_path / "dask-kmeans").write_text(json.dumps({str(toy): seconds / 4 for toy in TOYS}))
    command.compare(tmp_path)
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()[-2:]] == ["4", "nan"]


def test_the_baseline_runs_the_same_algorithm(stand_in):
    points, start = TOYS[0].generate()
    ours, plain = (CONTENDERS[name][1](points, start, 3) for name in ("dask-kmeans", "cuBLAS"))
    assert plain.centroids.get() == pytest.approx(ours.centroids.get(), abs=1e-4)


def test_whole_calls_are_timed(timing):
    from benchmarks.gpu.calls import HEADER, measure

    name, *figures = measure(TOYS[0])
    assert (name, len(figures)) == (str(TOYS[0]), len(HEADER) - 1)
    assert min(figures) > 0


def test_photo_windows_are_repeated_to_any_length(stand_in):
    points, start = Windows(535_942, 36, 4, "float32").generate()
    assert (points.shape, start.shape) == ((535_942, 36), (4, 36))
    assert points[-2:].get().tolist() == points[:2].get().tolist()


def test_wrong_labels_are_counted(timing):
    points, start = TOYS[0].generate()
    fit = dask_kmeans(points, start, 2)
    labels = fit.predict(points)
    labels[:10] = (labels[:10] + 1) % len(start)
    assert timing.wrong_share(points, replace(fit, predict=lambda rows: labels)) == 10 / len(points)
