"""`kmeans fit`, `predict` and `sweep`, and the files that they write."""

import csv
import errno
import inspect
import json
import logging
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import kmeans
from kmeans.command import connection, flags, main, rescue, sweep
from kmeans.command.writing import tables
from kmeans.command.writing.folder import OutputFolder
from kmeans.reading import chunks
from kmeans.storage.locations import Location
from tests import clusters

QUICK = "--init", "random", "--max-iter", 2
POINTS = np.random.default_rng(0).normal(size=(120, 2)) + np.tile(
    [[0, 0], [20, 0], [0, 20]], (40, 1)
)


@pytest.fixture(autouse=True)
def _in_a_folder_with_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", POINTS)


@pytest.fixture
def offline(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def command(client, offline):
    def run(*arguments, status=0):
        result = offline(*arguments, "--scheduler", client.scheduler.address)
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def no_cluster(monkeypatch):
    monkeypatch.setattr(connection, "connect", lambda *_, **__: pytest.fail("work was begun"))


def tree(folder="."):
    return {str(p): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def entries(folder):
    return sorted(entry.name for entry in Path(folder).iterdir())


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("earlier")


def test_fit_writes_what_python_gives(command, client, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 160)  # 12 blocks, so part 10 follows part 9
    result = command("fit", "points.npy", "-k", 3, *QUICK, "--random-state", 5, "--json")
    model = kmeans.fit(POINTS, 3, init="random", max_iter=2, random_state=5)

    out, summary = Path("kmeans-out"), json.loads(result.out)
    names = {"model.npz", "centroids.npy", "summary.json", "report.html", "labels"}
    assert {entry.name for entry in out.iterdir()} == names == set(summary["outputs"])
    assert summary == json.loads((out / "summary.json").read_text())
    expected = {"n_rows": 120, "n_features": 2, "k": 3, "counts": model.counts.tolist()}
    expected |= {"inertia": model.inertia, "n_iter": model.n_iter, "converged": model.converged}
    assert expected.items() <= summary.items()
    np.testing.assert_array_equal(np.load(out / "centroids.npy"), model.centroids)
    np.testing.assert_array_equal(kmeans.load(out / "model.npz").centroids, model.centroids)
    assert len(list((out / "labels").iterdir())) == 12
    pd.testing.assert_frame_equal(pd.read_parquet(out / "labels"), model.assign(POINTS))
    for said in ("Dashboard: http://127.0.0.1:", "Using all 2 columns", "Epoch 1:", *model.devices):
        assert result.err.count(said) == 1
    clusters.eventually(lambda: clusters.holds_nothing(client))


def test_a_checkpoint_within_the_folder_outlives_overwriting(command):
    fit = "fit", "points.npy", "-k", 3, *QUICK, "--checkpoint", "kmeans-out/saved", "--overwrite"
    assert "Saved the" not in command(*fit).err
    assert "Resuming from" in command(*fit, "--labels", "none").err
    assert "labels" not in entries("kmeans-out")
    assert "--no-resume" in command(*fit, "--tol", 0, status=2).err


def test_a_table_with_weights_and_gaps_then_predict_by_name(command):
    table = pd.DataFrame({"id": range(120), "a, b": POINTS[:, 0], "c": POINTS[:, 1] * 1000})
    table["w"], table.loc[7, "c"] = np.arange(120) % 4 + 0.5, np.nan
    table.to_csv("t.csv", index=False)
    table.iloc[:30, ::-1].to_csv("new.csv", index=False, sep=";")
    chosen = "--columns", '"a, b"', "--columns", "c", "--keep", "id", "--sample-weight", "w"
    result = command("fit", "t.csv", "-k", 3, *QUICK, *chosen, "--standardize", "--missing", "skip")
    model = kmeans.fit(
        kmeans.read(table, keep="id"),
        3,
        **{"init": "random", "max_iter": 2, "sample_weight": "w"},
        **{"standardize": True, "missing": "skip"},
    )
    np.testing.assert_array_equal(np.load("kmeans-out/centroids.npy"), model.centroids)
    assert "119 rows × 2 features (1 more skipped)" in result.out
    assert f"{model.centroids[:, 1].max():,.0f}" in result.out.split("a, b")[1]
    assert np.isnan(pq.read_table("kmeans-out/labels")["distance"][7].as_py())

    result = command("predict", "kmeans-out", "new.csv", "--out", "new", "--json", "--no-progress")
    expected, summary = model.assign(table[:30]), json.loads(result.out)
    assert entries("new") == ["labels"]
    pd.testing.assert_frame_equal(pd.read_parquet("new/labels"), expected)
    assert (summary["n_rows"], summary["n_skipped"]) == (30, 1)
    assert summary["counts"] == [(expected["cluster"] == c).sum() for c in range(3)]
    assert summary["inertia"] == pytest.approx((expected["distance"] ** 2).sum())
    assert "Labelling" not in result.err


def test_kept_columns_arrive_whole_in_every_form(command, monkeypatch):
    texts = ["=1+1", "@x", "+1 555", "-5", "-a", " =1", "\tx", 'a,"b"\nc', "née", None]
    kept = {
        "=name": texts * 12,
        "id": [2**62 + 1, None, *range(118)],
        "tags": [["=a", "b"], None] * 60,
        "blob": [b"\xff\x00"] * 120,
        "cluster": [-1.5] * 120,
    }
    source = pa.table({**kept, "x": POINTS[:, 0], "y": POINTS[:, 1]})
    pq.write_table(source, "t.parquet", row_group_size=30)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 480)
    monkeypatch.setattr(tables, "GATHERED_BYTES", 10_000)
    model = kmeans.fit(POINTS, 3)
    model.save("model.npz")
    predict = "predict", "model.npz", "t.parquet", "--keep", ",".join(kept), "--overwrite"
    kept["cluster_input"] = kept.pop("cluster")
    expected = {"row": list(range(120)), **kept, "cluster": model.predict(POINTS).tolist()}

    command(*predict)
    assert pq.read_table("kmeans-out/labels", columns=list(expected)).to_pydict() == expected
    assert pd.read_parquet("kmeans-out/labels")["id"][0] == 2**62 + 1

    command(*predict, "--partition-by-cluster")
    assert entries("kmeans-out/labels") == ["cluster=0", "cluster=1", "cluster=2"]
    assert 1 < len(entries("kmeans-out/labels/cluster=0")) < 4
    assert pd.read_parquet("kmeans-out/labels/cluster=0")["row"].is_monotonic_increasing
    assert (
        pq.read_table("kmeans-out/labels", columns=list(expected)).sort_by("row").to_pydict()
        == expected
    )

    command(*predict, "--labels", "csv")
    assert entries("kmeans-out") == ["labels.csv"]
    with Path("kmeans-out/labels.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["row", "'=name", "id", "tags", "blob", "cluster_input", "cluster", "distance"]
    safe = ["'=1+1", "'@x", "'+1 555", "-5", "'-a", "' =1", "'\tx", 'a,"b"\nc', "née", ""]
    assert [row[1] for row in rows] == safe * 12
    assert rows[0][2:6] == [str(2**62 + 1), '["=a", "b"]', "ff00", "-1.5"]


def test_a_raster_in_uneven_strips_keeps_its_coordinates(command, monkeypatch):
    values = np.random.default_rng(0).integers(1, 99, (2, 3, 7, 5), np.int16)
    values[:, :, 0] = -9
    coords = {
        "time": pd.to_datetime(["2020-01-01", "2020-06-01"]),
        "y": np.arange(7.0)[::-1],
        "lat": (("y", "x"), np.arange(35.0).reshape(7, 5)),
        "spatial_ref": ((), 0, {"crs_wkt": "a system"}),
    }
    attrs = {"_FillValue": -9, "grid_mapping": "spatial_ref"}
    scene = xr.DataArray(values, coords, ("time", "band", "y", "x"), "scene", attrs)
    scene.chunk(y=4).to_zarr("scene.zarr", zarr_format=2, consolidated=False)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 90)

    result = command(
        "fit", "scene.zarr", "-k", 3, *QUICK, "--feature-dim", "band", "--missing", "skip"
    )
    assert "warning" not in result.err
    written = xr.open_zarr("kmeans-out/labels.zarr", consolidated=False, mask_and_scale=False)
    expected = kmeans.load("kmeans-out/model.npz").assign(scene)
    xr.testing.assert_equal(written, expected)
    assert (written["cluster"][:, 0] == written["cluster"].attrs["_FillValue"]).all()
    assert written[written["cluster"].attrs["grid_mapping"]].attrs == {"crs_wkt": "a system"}

    command("predict", "kmeans-out", "scene.zarr", "--labels", "csv", "--overwrite")
    assert not Path("kmeans-out/labels.zarr").exists()
    labels = pd.read_csv("kmeans-out/labels.csv")["cluster"]
    np.testing.assert_array_equal(labels, expected["cluster"].values.ravel())


def test_a_model_as_the_start_is_matched_by_name_and_its_labels_are_guarded(command):
    table = pd.DataFrame(POINTS * [1, 50], columns=["a", "b"])
    table[["b", "a"]].to_csv("t.csv", index=False)
    (start := kmeans.fit(table, 3, tol=0)).save("start.npz")
    command("fit", "t.csv", "-k", 3, "--init", "start.npz", "--max-iter", 1)
    np.testing.assert_allclose(np.load("kmeans-out/centroids.npy")[:, ::-1], start.centroids)

    refusal = command("predict", "kmeans-out", "t.csv", status=2).err
    assert refusal.index("summary.json") < refusal.index("--out") < refusal.index("--overwrite")
    assert "model comes first" in command("predict", "t.csv", "start.npz", status=2).err


def test_sweep(command):
    touch("kmeans-out/k=9/model.npz", "kmeans-out/k=8/model.npz", "kmeans-out/k=8/notes.txt")
    result = command("sweep", "points.npy", "-k", "1:3,5", "--json", "--overwrite")
    expected, summary = kmeans.sweep(POINTS, [1, 2, 3, 5]), json.loads(result.out)

    written = ["k=1", "k=2", "k=3", "k=5", "k=8", "report.html", "scores.csv"]
    assert entries("kmeans-out") == written
    scores = pd.read_csv("kmeans-out/scores.csv", index_col="k")
    pd.testing.assert_frame_equal(scores, expected.scores)
    for k, model in expected.models.items():
        saved = kmeans.load(f"kmeans-out/k={k}/model.npz")
        np.testing.assert_array_equal(saved.centroids, model.centroids)
    assert (summary["best_k"], summary["k"], summary["counts"]) == (3, 3, [40, 40, 40])
    assert (summary["evidence"], summary["scores"][0]["silhouette"]) == ("strong", None)

    result = command("sweep", "points.npy", "-k", "2:4", "--out", "text")
    assert "Suggested: k=3, on strong evidence." in result.out
    result = command("sweep", "points.npy", "-k", "1", "--out", "one")
    assert "needs a range" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gap.csv"], "--missing skip"),
        (["gap.csv", "--keep", "nme"], "which --keep asks for. Is it 'name'?"),
        (["points.npy", "--max-iter", 0], "--max-iter must be at least 1"),
        (["points.npy", "--labels", "zarr"], "--labels zarr is for rasters"),
        (["points.npy", "--init", "points.npy"], "--init has shape (120, 2)"),
        (["points.npy", "--sample-weight", "absent.npy"], "absent.npy does not exist"),
    ],
)
def test_bad_input_names_the_flag_and_leaves_nothing(command, arguments, message):
    Path("gap.csv").write_text("name,x,y\na,1.5,2\nb,,3\nc,4,5\n")
    before = tree()
    result = command("fit", *arguments, "-k", 2, "--out", "new/out", status=2)
    assert message in result.err.splitlines()[-1]
    assert (result.out, tree()) == ("", before)


def test_predict_leaves_nothing_stale_in_a_fits_folder(command):
    np.save("new.npy", POINTS[:7])
    command("fit", "points.npy", "-k", 3, *QUICK)
    before = tree()
    command("predict", "kmeans-out", "new.npy", "--labels", "none", "--overwrite")
    assert tree() == before

    command("predict", "kmeans-out", "new.npy", "--labels", "csv", "--overwrite")
    assert entries("kmeans-out") == ["centroids.npy", "labels.csv", "model.npz"]
    touch("kmeans-out/summary.json", "kmeans-out/report.html")  # not a fit's
    command("predict", "kmeans-out", "new.npy", "--overwrite")
    assert {"summary.json", "report.html"} < set(entries("kmeans-out"))


@pytest.mark.parametrize("labels", ["parquet", "none"])
def test_predict_into_another_fits_folder_keeps_its_model(command, labels):
    (other := kmeans.fit(POINTS, 2)).save("other.npz")
    command("fit", "points.npy", "-k", 3, *QUICK, "--labels", labels)
    before = Path("kmeans-out/model.npz").read_bytes()
    overwrites = labels != "none"
    result = command("predict", "other.npz", "points.npy", *["--overwrite"] * overwrites)
    assert "kmeans-out/model.npz stays, but it is another model" in result.err
    assert pd.read_parquet("kmeans-out/labels")["cluster"].tolist() == list(other.predict(POINTS))
    assert Path("kmeans-out/model.npz").read_bytes() == before
    assert ("summary.json" in entries("kmeans-out")) != overwrites
    assert "another" not in command("predict", "kmeans-out", "points.npy", "--overwrite").err


def test_a_sweep_that_fills_the_disk_keeps_its_models(command, monkeypatch):
    def fill_up(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_up)
    result = command("sweep", "points.npy", "-k", "2:3", status=1)
    kept = sorted(Path("kmeans-out").iterdir())
    assert [len(kmeans.load(file).centroids) for file in kept] == [2, 3]
    assert all(f"kmeans predict {file} " in result.err for file in kept)


def test_a_model_is_kept_elsewhere_if_its_folder_has_no_room(monkeypatch, capsys):
    model, save = kmeans.fit(POINTS, 3), kmeans.Model.save

    def save_unless_full(self, path):
        if path.parent.name == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        save(self, path)

    def interrupt():
        with rescue.keeping(Location.of("full")) as finished:
            finished.append(model)
            raise KeyboardInterrupt

    monkeypatch.setattr(kmeans.Model, "save", save_unless_full)
    monkeypatch.setattr(rescue.tempfile, "tempdir", "elsewhere")
    with pytest.raises(KeyboardInterrupt):
        interrupt()
    (kept,) = Path("elsewhere").iterdir()
    assert f"kmeans predict {kept} " in capsys.readouterr().err
    np.testing.assert_array_equal(kmeans.load(kept).centroids, model.centroids)


def test_a_full_disk_leaves_the_earlier_outputs_and_the_model(command, monkeypatch):
    def fill_up(self):
        assert (self.destination.scratch / "0").is_file()  # the first block's piece
        raise OSError(errno.ENOSPC, "No space left on device")

    touch("kmeans-out/model.npz", "kmeans-out/labels/part-00000.parquet")
    pd.DataFrame({"e": POINTS.tolist(), "x": POINTS[:, 0]}).to_csv("t.csv", index=False)
    monkeypatch.setattr(tables.Csv, "joins", fill_up)
    np.save("start.npy", POINTS[:2])
    before = tree()
    flags = "--init", "start.npy", "--n-init", 2, "--labels", "csv", "--overwrite"
    result = command("fit", "t.csv", "-k", 2, *flags, status=1)
    assert "kmeans-out cannot grow (No space left on device)" in result.err.splitlines()[-1]
    (kept,) = Path("kmeans-out").glob("kept-model-*.npz")
    assert f"kmeans predict {kept} " in result.err
    assert kmeans.load(kept).counts.sum() == 120
    kept.unlink()
    assert tree() == before
    (warning,) = (line for line in result.err.splitlines() if "warning" in line)
    assert warning.startswith("kmeans fit: warning: Restarts from the centroids of --init ")


@pytest.mark.usefixtures("no_cluster")
@pytest.mark.parametrize(
    ("existing", "line", "message"),
    [
        ("o/summary.json", "fit points.npy -k 2", "--overwrite"),
        ("o/labels/part-00000.parquet", "fit points.npy -k 2 --labels none", "--overwrite"),
        ("o/k=7/model.npz", "sweep points.npy -k 2:3", "--overwrite"),
        ("o/labels/mine.txt", "fit points.npy -k 2 --labels parquet --overwrite", "mine.txt"),
        ("o/labels.csv", "fit o/*.csv -k 2 --labels csv --overwrite", "this command uses"),
        ("o/centroids.npy", "fit o -k 2 --overwrite", "this command uses"),
        ("o/x", "fit points.npy -k 2 --labels parquet --checkpoint o/labels/c", "command uses"),
        ("o", "fit points.npy -k 2", "--out o cannot be written"),
        ("x", "fit absent.csv -k 2", "does not exist"),
        ("x", "fit points.npy -k 0", "k must be at least 1"),
        ("x", "fit points.npy -k 2 --labels csv --partition-by-cluster", "writes Parquet"),
        ("x", "fit points.npy -k 2 --storage-options key=secret", "give a JSON object"),
        ("x", "predict absent.npz points.npy", "absent.npz cannot be opened"),
        ("x", "predict x points.npy", "x "),
        ("x", "sweep points.npy -k 5:2", "end no lower"),
        ("x", "sweep points.npy -k 2-5", "2:20 or 2,4,8"),
    ],
)
def test_refusals_come_before_any_work(offline, existing, line, message):
    touch(existing)
    before = tree()
    result = offline(*line.split(), "--out", "o")
    assert result.status == 2
    assert message in result.err
    assert "secret" not in result.err
    assert tree() == before


def test_overwriting_spares_what_is_not_ours():
    others = ["o/notes.txt", "o/labels.csv", "o/labels.zarr/truth/zarr.json", "o/saved/epoch.npz"]
    others += ["o/labels/part-00000.parquet", "o/labels-old/part-00000.parquet"]
    touch("o/model.npz", *others)
    Path("link").symlink_to("o/labels/part-00000.parquet")
    with OutputFolder(
        Location.of("o"), ["model.npz"], "labels*", True, [Location.of("link")]
    ).staged() as stage:
        (stage / "model.npz").write_text("new")
    files = {name: content for name, content in tree("o").items() if content}
    assert files == {"o/model.npz": b"new", **dict.fromkeys(others, b"earlier")}


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupted_swap_is_undone(monkeypatch, failing):
    touch("o/a", "o/b")
    before, calls, rename = tree(), iter(range(99)), Location.move_to

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Location, "move_to", interrupted)
    with (
        pytest.raises(KeyboardInterrupt),
        OutputFolder(Location.of("o"), "ab", None, True).staged() as stage,
    ):
        [(stage / name).write_text("new") for name in "ab"]
    assert tree() == before


def test_an_output_that_appears_meanwhile_is_not_overwritten():
    with (
        pytest.raises(ValueError, match="--overwrite"),
        OutputFolder(Location.of("o"), "a", None, False).staged() as stage,
    ):
        touch((stage / "a").path, "o/a")
    assert entries("o") == ["a"]


def test_every_keyword_is_a_flag():
    def keywords(function):
        parameters = inspect.signature(function).parameters.values()
        return {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} - {"client", "callback"}

    assert keywords(kmeans.read) == set(flags.READING)
    assert keywords(kmeans.fit) == {*flags.FITTING, *flags.RUNNING}
    assert keywords(kmeans.sweep) == keywords(kmeans.fit) - set(sweep._NOT_FOR_A_SWEEP)


def test_a_short_job_needs_no_cluster_and_gives_the_same_bits(command):
    command("fit", "points.npy", "-k", 3, "--out", "cluster")
    arguments = sys.executable, "-X", "importtime", "-m", "kmeans", "fit", "points.npy", "-k", "3"
    run = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "numba" in loaded
    assert not loaded & {"distributed", "sklearn", "xarray", "dask.dataframe"}
    for name in "centroids.npy", "labels/part-00000.parquet":
        assert Path("kmeans-out", name).read_bytes() == Path("cluster", name).read_bytes()


@pytest.mark.parametrize(
    ("line", "is_long"),
    [
        ("fit points.npy -k 3", False),
        ("fit points.npy -k 3 --memory-limit 1GB", True),
        ("fit points.npy -k 3 --n-init 1000000", True),
        ("fit vectors.npy -k 3", False),
        ("fit vectors.npy -k 5000", True),
        ("sweep vectors.npy -k 2:100", True),
        ("predict model.npz vectors.npy", False),
        ("predict model.npz many.npy", True),
    ],
)
def test_a_cluster_is_started_for_a_long_job_or_on_request(offline, monkeypatch, line, is_long):
    def connect(*arguments, **keywords):
        raise RuntimeError("a cluster was started")

    for name, n in ("vectors.npy", 5000), ("many.npy", 200_000):
        np.lib.format.open_memmap(name, "w+", "f4", (n, 512))[:3] = np.eye(3, 512)  # with holes
    kmeans.Model.from_centroids(np.eye(3, 512)).save("model.npz")
    monkeypatch.setattr(connection, "connect", connect)
    result = offline(*line.split())
    assert ("a cluster was started" in result.err, result.status) == (is_long, is_long)


@pytest.mark.parametrize(
    ("flags", "without"), [([], ""), (["--no-resume"], " without --no-resume")]
)
def test_after_ctrl_c_it_says_how_to_resume(offline, monkeypatch, flags, without):
    def interrupt(self, epoch, *more):
        if epoch.index == 2:
            raise KeyboardInterrupt

    fit = "fit", "points.npy", "-k", 9, "--init", "random", "--tol", 0, "--checkpoint", "saved"
    with monkeypatch.context() as patch:
        patch.setattr("kmeans.monitoring.progress.Log.epoch", interrupt)
        patch.setattr(logging.getLogger("asyncio"), "disabled", False)
        result = offline(*fit, *flags)
    assert result.status == 1
    assert f"The checkpoint is in saved: the same command{without} resumes" in result.err
    assert "Resuming from saved/epoch-000002" in offline(*fit).err


def test_help_loads_no_heavy_library():
    arguments = sys.executable, "-X", "importtime", "-m", "kmeans", "fit", "--help"
    run = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--partition-by-cluster" in run.stdout
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"numpy", "dask", "pandas"}


@pytest.mark.cluster
@pytest.mark.slow
def test_on_a_terminal_it_starts_a_cluster_shows_a_bar_and_cleans_up_when_terminated():
    np.save("noise.npy", np.random.default_rng(0).normal(size=(5000, 8)))
    before, seen = tree(), b""
    screen, terminal = pty.openpty()
    arguments = "-m", "kmeans", "fit", "noise.npy", "-k", 20, "--init", "random", "--n-init", 10**6
    environment = {**os.environ, "TERM": "xterm"}
    with clusters.process(*arguments, stderr=terminal, env=environment) as child:
        os.close(terminal)
        while b"Epoch" not in seen:
            seen += os.read(screen, 4096)
        child.send_signal(signal.SIGTERM)
        with suppress(OSError):  # how a terminal says that its last writer has gone
            while more := os.read(screen, 4096):
                seen += more
        assert child.wait() == 1
    os.close(screen)
    assert "Dashboard: http://127.0.0.1:" in seen.decode()
    assert "━" in seen.decode()
    assert seen.decode().partition("kmeans fit: ")[2] == "interrupted\r\n"
    assert b"Traceback" not in seen
    assert tree() == before
