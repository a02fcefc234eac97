"""What the command reads, who writes its labels, and what reaches its own process."""

import os
import signal
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed.comm import tcp

import kmeans
from kmeans.command import labelling, main
from kmeans.command.writing import tables
from kmeans.command.writing.destination import Destination
from kmeans.engine.placement import layout
from kmeans.kernels.cpu.backend import CpuKernels
from kmeans.reading import chunks
from kmeans.reading.tables.matrix import Matrix
from kmeans.storage.locations import Location
from tests import clusters

pytestmark = pytest.mark.cluster

N, N_BLOCKS = 2000, 20
FIT = "fit", "t.parquet", "-k", 3, "--init", "random", "--max-iter", 3, "--tol", 0, "--keep", "blob"
# This path leads each process to its own working folder, so only the command's leads here.
UNSEEN = "/proc/self/cwd/unseen"
needs_proc = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 2, (N, 3)), columns=["x", "y", "w"])
    table["blob"] = [rng.bytes(8) for _ in range(N)]
    table.to_parquet("t.parquet", row_group_size=N // N_BLOCKS)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 24 * N // N_BLOCKS)
    return table


@pytest.fixture
def rows_read(monkeypatch):
    """By the first of the columns that were read together. Only this process's workers count."""
    counts, build, lock = Counter(), Matrix.build, threading.Lock()

    def counted(self, *arguments):
        rows = build(self, *arguments)
        with lock:
            counts[self.names[0]] += len(rows)
        return rows

    monkeypatch.setattr(Matrix, "build", counted)
    return counts


def run(client, *arguments):
    assert main([*map(str, arguments), "--scheduler", client.scheduler.address]) == 0


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def workers_in_this_process(**options):
    return clusters.local(2, 1, processes=False, protocol="tcp://", **options)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"x": N}),
        (["--metric", "cosine", "--persist"], {"x": N}),
        (["--standardize", "--missing", "skip", "--sample-weight", "w"], {"x": N, "w": N}),
        (["--max-samples", 500, "--partition-by-cluster"], {"x": 2 * N}),  # and once to sample
    ],
)
def test_features_that_fit_in_memory_are_read_once(rows_read, flags, expected):
    with workers_in_this_process(memory_limit=None) as client:
        run(client, *FIT, *flags)
        clusters.eventually(lambda: clusters.holds_nothing(client))
    assert rows_read.pop("") <= 3 * 1001  # a row of totals is told by the first cells and the last
    assert rows_read == expected


def test_no_persist_holds_nothing_and_labelling_is_one_more_reading(rows_read):
    with workers_in_this_process(memory_limit=None) as client:
        run(client, *FIT, "--no-persist")
        in_all = rows_read["x"]
        run(client, "predict", "kmeans-out", "t.parquet", "--out", "new")
    assert in_all >= (3 + 1) * N
    assert rows_read["x"] == in_all + N


def test_the_fit_leaves_its_labels_to_the_labelling(monkeypatch):
    def searching(self, block, *arguments):
        searches.append(bool(labelled))
        return assign(self, block, *arguments)

    assign, label, searches, labelled = CpuKernels.assign, labelling.label, [], []
    monkeypatch.setattr(CpuKernels, "assign", searching)
    monkeypatch.setattr(labelling, "label", lambda *args: labelled.append(1) or label(*args))
    monkeypatch.setattr(layout, "SMALL_CHUNK_BYTES", 0)  # as if they were large
    with workers_in_this_process(memory_limit=None) as client:
        run(client, *FIT, "--metric", "cosine")
    assert (labelled, set(searches)) == ([1], {False})


@needs_proc
def test_labels_reach_the_command_only_if_they_must_and_then_a_few_at_a_time(
    client, table, monkeypatch
):
    blobs = np.random.default_rng(0).bytes(n_bytes := 2**14 * N)
    table["blob"] = np.frombuffer(blobs, f"V{n_bytes // N}").tolist()
    table.to_parquet("t.parquet", row_group_size=N // N_BLOCKS)
    received, waiting, from_frames, finish = [], [], tcp.from_frames, Destination.write

    def counted(frames, **options):  # the scheduler is in this process too
        received.append(sum(memoryview(frame).nbytes for frame in frames))
        return from_frames(frames, **options)

    def watched(*arguments):
        keys = client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))
        waiting.append(sum("kmeans-label" in key for key in keys))
        finish(*arguments)

    monkeypatch.setattr(tcp, "from_frames", counted)
    run(client, *FIT)
    assert 0 < sum(received) < n_bytes / 10

    received.clear()
    monkeypatch.setattr(Destination, "write", watched)
    run(client, *FIT, "--out", UNSEEN)
    assert sum(received) > n_bytes
    assert max(received) < 2 * n_bytes / N_BLOCKS
    assert 0 < max(waiting) <= N_BLOCKS / 2


@needs_proc
@pytest.mark.parametrize("form", ["parquet", "csv", "by cluster", "zarr"])
def test_workers_that_cannot_see_the_folder_give_the_same_files(client, monkeypatch, capsys, form):
    kmeans.fit(pd.read_parquet("t.parquet"), 3).save("model.npz")
    flags = ["--partition-by-cluster"] if form == "by cluster" else ["--labels", form]
    arguments = "predict", "model.npz", "t.parquet", "--keep", "blob", *flags
    monkeypatch.setattr(tables, "GATHERED_BYTES", 20_000)
    if form == "zarr":  # uneven strips, which the store's regular chunks straddle
        values = np.random.default_rng(0).uniform(1, 2, (3, 59, 25))
        scene = xr.DataArray(values, {"band": ["x", "y", "w"]}, ("band", "row", "column"), "scene")
        scene.to_zarr("scene.zarr", zarr_format=2, consolidated=False)
        arguments = "predict", "model.npz", "scene.zarr", "--feature-dim", "band"

    run(client, *arguments, "--out", "seen")
    assert "The workers write the labels" in capsys.readouterr().err
    run(client, *arguments, "--out", UNSEEN)
    assert "Not every worker can write" in capsys.readouterr().err
    assert files("unseen") == files("seen") != {}
    if form == "zarr":
        written = xr.open_zarr("unseen/labels.zarr", consolidated=False, mask_and_scale=False)
        xr.testing.assert_equal(
            written, kmeans.load("model.npz").assign(kmeans.read(scene, feature_dim="band"))
        )


def test_a_worker_that_lacks_the_folder_hands_its_work_back():
    work = Destination(gone := Location.of("gone"), gone / "scratch", True).write_or_return(
        {"a/b": b"part"}
    )
    with pytest.raises(FileNotFoundError):  # nor does a late task bring a removed folder back
        work()
    Path("gone/scratch").mkdir(parents=True)
    work()
    assert files("gone") == {"a/b": b"part"}


@pytest.mark.parametrize("flags", [[], ["--labels", "csv"], ["--partition-by-cluster"]])
def test_tasks_that_run_twice_write_nothing_twice(monkeypatch, flags):
    once = Destination.do_or_return

    def do_or_return(self, work):
        once(self, work)
        return once(self, work)

    with workers_in_this_process() as client:
        run(client, *FIT, *flags, "--out", "once")
        monkeypatch.setattr(Destination, "do_or_return", do_or_return)
        run(client, "predict", "once", "t.parquet", "--keep", "blob", *flags, "--out", "twice")
    assert files("twice") == {n: c for n, c in files("once").items() if n.startswith("labels")}


@pytest.mark.slow
def test_a_worker_that_dies_with_held_rows_loses_no_label(monkeypatch, table):
    label = labelling.label

    def kill_before_labelling(*arguments):
        os.kill(victim, signal.SIGKILL)
        return label(*arguments)

    with clusters.local(2, 1) as client:
        victim = min(client.run(os.getpid).values())
        monkeypatch.setattr(labelling, "label", kill_before_labelling)
        run(client, *FIT)
    expected = kmeans.load("kmeans-out/model.npz").assign(kmeans.read(table, keep="blob"))
    written = pd.read_parquet("kmeans-out/labels")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
