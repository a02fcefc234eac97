"""Outputs and models behind a URL: on a mock S3 server, and in a store that has folders."""

import io
import itertools
import json
import shlex
import traceback
import uuid
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import kmeans
from kmeans.command import labelling, main
from kmeans.command.writing import sorted_pieces
from kmeans.command.writing.destination import Destination
from kmeans.command.writing.folder import OutputFolder
from kmeans.reading import chunks, files
from kmeans.storage.locations import Location
from tests import clusters, reference, scenes, stores

POINTS = np.random.default_rng(0).normal(size=(120, 2))
QUICK = "-k 3 --init random --max-iter 2"


@pytest.fixture(scope="module")
def s3():
    """The store's options. They are fsspec's default too, so that nothing can reach another."""
    with stores.mock_s3() as options, pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "s3", {**options, "anon": True})
        fsspec.filesystem("s3", **options, anon=False).mkdir("bucket")
        yield {**options, "anon": False}


@pytest.fixture(scope="module")
def client(s3):
    with clusters.local(2, 1) as client:
        yield client


@pytest.fixture(autouse=True)
def _in_a_folder_with_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 640)
    np.save("points.npy", POINTS)


@pytest.fixture(params=["s3://bucket", "memory:/"])
def root(request, s3):
    """A new folder, whose name would be a pattern."""
    return Location.of(f"{request.param}/{uuid.uuid4().hex}/run[1]", s3)


in_s3 = pytest.mark.parametrize("root", ["s3://bucket"], indirect=True)


@pytest.fixture
def command(s3, capsys):
    def run(line, status=0):
        found = main([*shlex.split(line), "--storage-options", json.dumps(s3)])
        said = capsys.readouterr()
        assert found == status, said.err
        return said

    return run


def contents(folder):
    return {name: (folder / name).read() for name in folder.files()}


def test_a_model_is_saved_and_loaded(root, s3):
    for k in 2, 3:
        (model := kmeans.fit(POINTS, k)).save(f"{root}/model.npz", s3)
        assert reference.bits(kmeans.load(f"{root}/model.npz", s3)) == reference.bits(model)
    assert root.files() == ["model.npz"]
    with pytest.raises(FileNotFoundError, match=r"://.*/absent\.npz"):
        kmeans.load(f"{root}/absent.npz", s3)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        kmeans.load(str(root), s3)


def test_a_mistyped_bucket_is_refused_before_any_work(command, s3):
    said = command(f"fit points.npy {QUICK} --out s3://buckte/out", status=2).err
    assert said.startswith("kmeans fit: --out s3://buckte/out cannot be written (The specified buc")
    with pytest.raises(FileNotFoundError, match="bucket does not exist"):
        kmeans.fit(POINTS, 2).save("s3://buckte/model.npz", s3)
    assert fsspec.filesystem("s3", **s3).ls("", refresh=True) == ["bucket"]


@in_s3
@pytest.mark.parametrize(
    "flags",
    ["", "--labels csv", "--partition-by-cluster", "--partition-by-cluster --sort-by-distance"],
)
def test_workers_that_share_no_folder_write_the_labels(command, client, root, monkeypatch, flags):
    command(f"fit points.npy {QUICK} {flags} --out local")
    (root / "points.npy").upload(Path("points.npy"))
    monkeypatch.setattr(Destination, "_with_its_folders", lambda *_: pytest.fail("it wrote here"))
    where = f"--out {root}/out --scheduler {client.scheduler.address}"
    said = command(f"fit {root}/points.npy {QUICK} {flags} {where} --json")

    written, expected = contents(root / "out"), contents(Location.of("local"))
    assert written.keys() == expected.keys()
    for name in written.keys() - {"model.npz", "report.html", "summary.json"}:  # which have times
        assert written[name] == expected[name]
    assert json.loads(written["summary.json"]) == json.loads(said.out)
    assert Location.of(".").entries() == ["local", "points.npy"]


def test_workers_that_cannot_reach_the_store_hand_the_labels_back(command, client):
    out = Location.of(f"memory://{uuid.uuid4().hex}")  # each process has its own
    said = command(f"fit points.npy {QUICK} --out {out} --scheduler {client.scheduler.address}")
    assert "Not every worker can write" in said.err
    parts = [pd.read_parquet(io.BytesIO(part)) for part in contents(out / "labels").values()]
    expected = kmeans.load(f"{out}/model.npz").assign(POINTS)
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected)


@pytest.mark.parametrize("form", ["geotiff", "zarr"])
def test_a_rasters_labels_are_the_same_files(command, root, form):
    kmeans.fit(scenes.geotiff(scenes.bands(20, 17)), 3, missing="skip").save("model.npz")
    for out in "local", root:
        command(f"predict model.npz scene.tif --labels {form} --out {out}")
    written = contents(root)
    assert json.loads(written.pop("summary.json"))["n_rows"] == 20 * 17
    assert written == contents(Location.of("local")) != {}


def test_every_command_takes_models_from_a_url_and_ends_with_a_summary(command, root):
    command(f"fit points.npy {QUICK} --out {root}/fit")
    model = kmeans.load(root / "fit/model.npz")
    lines = {
        "predict": f"predict {root}/fit points.npy",
        "update": f"update {root}/fit/model.npz points.npy",
        "sweep": "sweep points.npy -k 2,3",
        "model": f"fit points.npy -k 3 --init {root}/fit --labels none",
        "array": f"fit points.npy -k 3 --init {root}/fit/centroids.npy --labels none",
    }
    summaries = {}
    for name, line in lines.items():
        command(f"{line} --out {root}/{name}")
        summaries[name] = json.loads((root / name / "summary.json").read())
        assert summaries[name]["outputs"][-1] == "summary.json"
        assert sorted(summaries[name]["outputs"]) == (root / name).entries()
    assert summaries["predict"]["counts"] == model.counts.tolist()
    assert summaries["update"]["inertia"] == model.update(POINTS).inertia
    expected = kmeans.fit(POINTS, 3, init=model).inertia
    assert summaries["model"]["inertia"] == summaries["array"]["inertia"] == expected


def test_overwriting_is_as_careful_as_on_a_disk(command, root):
    fit, lookalike = f"fit points.npy {QUICK} --out {root}", root.parent / "run1/labels"
    (lookalike / "part-00000.parquet").write(b"another run's")
    command(f"{fit} --partition-by-cluster")
    before = contents(root)
    assert "--overwrite would delete" in command(fit, status=2).err
    for line in f"fit {root}/centroids.npy -k 2", f"update {root} points.npy":
        assert "this command uses" in command(f"{line} --out {root} --overwrite", status=2).err
    (root / "labels/notes.txt").write(b"mine")
    assert "holds notes.txt" in command(f"{fit} --overwrite --labels parquet", status=2).err
    (root / "labels/notes.txt").remove_file()
    assert contents(root) == before

    command(f"{fit} --overwrite --labels csv")
    names = ["centroids.npy", "labels.csv", "model.npz", "report.html", "summary.json"]
    assert root.entries() == root.files() == names
    assert lookalike.files() == ["part-00000.parquet"]


@pytest.mark.parametrize("failing", [1, 4, 7, None])
def test_the_summary_is_only_ever_beside_one_whole_run(root, monkeypatch, failing):
    names = "labels/part-0.parquet", "labels/part-1.parquet", "model.npz", "summary.json"
    runs = [dict.fromkeys(names, content) for content in (b"old", b"new")]
    move, calls, seen = Location._move_file, iter(range(99)), []

    def write(run, folder):
        for name, content in run.items():
            (folder / name).write(content)

    def watched(source, target):
        move(source, target)
        seen.append({name: (root / name).read() for name in names if (root / name).exists()})
        if next(calls) == failing:
            raise ConnectionError

    write(runs[0], root)
    monkeypatch.setattr(Location, "each", lambda _, call, items: list(map(call, items)))
    folder = OutputFolder(root, ["labels", "model.npz"], None, True)
    with suppress(ConnectionError), folder.staged() as stage:
        write(runs[1], stage)
        monkeypatch.setattr(Location, "_move_file", watched)
    assert contents(root) == runs[failing is None]
    assert len(seen) > 2
    assert all(state in runs for state in seen if "summary.json" in state)


@in_s3
def test_a_failure_leaves_only_the_finished_model(command, root, monkeypatch):
    def label_and_fail(*arguments):
        label(*arguments)
        raise KeyboardInterrupt

    label = labelling.label
    monkeypatch.setattr(labelling, "label", label_and_fail)
    said = command(f"fit points.npy {QUICK} --out {root}", status=1).err
    (kept,) = root.files()
    assert f"kmeans predict '{root}/{kept}' " in said
    assert kmeans.load(root / kept).counts.sum() == len(POINTS)


class Refusing(MemoryFileSystem):
    """A store whose errors are of its own kind, and quote the whole URL."""

    protocol = "refusing"
    URL = "refusing://user:se@cret@host/out?token=secret"

    def _open(self, *arguments, **keywords):
        raise RuntimeError(f"403 for {self.URL}")

    cat_file = mkdir = _open


@pytest.mark.parametrize(
    "line",
    [
        f"fit points.npy {QUICK} --out URL",
        f"fit points.npy {QUICK} --checkpoint URL",
        "fit points.npy -k 3 --init URL",
        "predict URL points.npy",
    ],
)
def test_no_message_has_credentials(command, line):
    fsspec.register_implementation("refusing", Refusing)
    said = command(f"{line.replace('URL', Refusing.URL)} --traceback", status=2).err
    assert "403 for refusing://host/out" in said.splitlines()[-1]
    assert "cret" not in said
    for call in kmeans.load, kmeans.Model.from_centroids(POINTS).save:
        with pytest.raises(OSError, match="403 for refusing://host/out") as error:
            call(Refusing.URL)
        assert "cret" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://secret@host/a.csv?secret", "https://host/a.csv"),
        ("sftp://user:se@cret@host/a@b.csv", "sftp://host/a@b.csv"),
        ("abfss://container@account/part-?.csv?sig=secret", "abfss://container@account/part-?.csv"),
    ],
)
def test_an_input_is_named_without_credentials(url, expected):
    assert files.shown(url) == expected


def test_a_sorted_piece_gives_any_clusters(monkeypatch):
    monkeypatch.setattr(sorted_pieces, "BATCH_ROWS", 4)
    clusters = np.random.default_rng(0).choice([-1, 0, 2, 3, 5], 30).astype(np.int32)
    table = pd.DataFrame({"cluster": clusters, "kind": pd.Categorical([*"abc"] * 10)})
    piece = Location.of("piece")
    piece.write(sorted_pieces.encode(pa.Table.from_pandas(table.reset_index())))
    for first, stop in itertools.combinations(range(-2, 8), 2):
        expected = table.query(f"{first} <= cluster < {stop}").sort_values("cluster", kind="stable")
        rows = sorted_pieces.rows_of((first, stop), piece).to_pydict()
        assert rows == expected.reset_index().to_dict("list")
    sizes = pd.Series(sorted_pieces.bytes_by_cluster(piece))
    shares = table["cluster"].value_counts(normalize=True).sort_index()
    assert sizes.to_dict() == pytest.approx((shares * piece.size()).to_dict(), abs=1)


def test_a_folder_at_the_root_of_a_store_lists_its_files():
    with Location.of("memory://").temporary_folder("folder-") as folder:
        (folder / "file").write(b"")
        assert folder.files() == ["file"]
    assert not folder.exists()
