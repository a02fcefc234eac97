"""Duplicates and samples on clusters, through losses, and on a GPU."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import kmeans
from kmeans.curation import cells
from kmeans.monitoring.progress import Log
from tests import clusters, emulator
from tests.curation.common import bits, near_copies

ROWS = near_copies(5000, 6)


@pytest.fixture(scope="module")
def expected():
    return kmeans.duplicates(ROWS, 0.01, metric="cosine", device="cpu")


def test_workers_give_the_threads_results(client, expected, monkeypatch):
    monkeypatch.setattr(cells, "wave_bytes", lambda runner: 120_000)  # some clusters do not fit
    for points in ROWS, da.from_array(ROWS, (900, 6)):
        found = kmeans.duplicates(points, 0.01, metric="cosine", client=client)
        assert bits(found) == bits(expected)
    sample = expected.model.sample(points, 0.3, without=expected.table["row"], client=client)
    on_threads = expected.model.sample(ROWS, 0.3, without=expected.table["row"])
    pd.testing.assert_frame_equal(sample.compute(), on_threads)
    clusters.eventually(lambda: clusters.holds_nothing(client))


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("stage", ["Comparing", "Measuring"])
def test_a_lost_worker_changes_nothing(fleet, expected, monkeypatch, stage):
    monkeypatch.setattr(cells, "wave_bytes", lambda runner: 200_000)
    doomed = fleet.workers()[:1]

    def kill(self, text, *figures, **more):
        if text.startswith(stage) and doomed:
            fleet.kill([doomed.pop()])

    monkeypatch.setattr(Log, "stage", kill)
    lazy = da.from_array(ROWS, (900, 6))
    found = kmeans.duplicates(lazy, 0.01, model=expected.model, client=fleet.client)
    assert not doomed
    assert bits(found) == bits(expected)


@pytest.mark.cluster
@pytest.mark.slow
def test_a_sample_outlasts_a_worker_that_dies_while_it_reads(fleet, expected, tmp_path):
    def die_once(chunk, block_id):
        import os

        if block_id[0] == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return chunk

    lazy = da.from_array(ROWS, (900, 6)).map_blocks(die_once, meta=ROWS[:0])
    sample = expected.model.sample(lazy, 500, client=fleet.client)
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(sample.compute(), expected.model.sample(ROWS, 500))


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 0.9), ("cosine", 0.04)])
def test_an_emulated_gpu_gives_the_cpus_bits(metric, radius):
    if reason := emulator.missing():
        pytest.skip(reason)
    rows = near_copies(300, 6)
    model = kmeans.fit(rows, 5, metric=metric, device="cpu")
    on_cpu = kmeans.duplicates(rows, radius, model=model, device="cpu")
    with emulator.emulated_gpu() as cupy:
        for points in rows, cupy.asarray(rows):
            found = kmeans.duplicates(points, radius, model=model, device="gpu")
            assert bits(found) == bits(on_cpu)
            assert [device[:3] for device in found.devices] == ["gpu"]
        sample = model.sample(points, 40, pick="nearest", device="gpu")
    np.testing.assert_array_equal(sample, model.sample(rows, 40, pick="nearest", device="cpu"))
