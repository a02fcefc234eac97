import functools
import gzip
import http.server
import sys
import threading
import zipfile
from pathlib import Path

import dask
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from kmeans.reading import read, read_as
from tests.reading.common import POINTS, no_computing, rows_of, table_for, write

BYTES = np.abs(POINTS % 256).astype("u1")


def save_vecs(name, rows):
    write(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows), name)


def save_hdf5(name, rows):
    with h5py.File(name, "w") as file:
        file["group/points"], file["ids"] = rows, np.arange(len(rows))


def save_frame(method, **options):
    def save(name, rows):
        getattr(pd.DataFrame(rows, columns=list("xyz")[: rows.shape[1]]), method)(name, **options)

    return save


FORMATS = {
    "npy": (np.save, POINTS.astype("f2")),
    "zarr": (zarr.save_array, POINTS.astype("f4")),
    "h5": (save_hdf5, POINTS.astype("i2")),
    "fvecs": (save_vecs, POINTS.astype("f4")),
    "bvecs": (save_vecs, BYTES),
    "parquet": (save_frame("to_parquet", row_group_size=9), POINTS.astype("f4")),
    "csv": (save_frame("to_csv", index=False), POINTS),
}
SINGLE_FILES = [suffix for suffix in FORMATS if suffix != "zarr"]


def saved(suffix, stem="points", part=np.s_[:]):
    save, rows = FORMATS[suffix]
    save(f"{stem}.{suffix}", rows[part])
    return f"{stem}.{suffix}"


@pytest.mark.parametrize("suffix", FORMATS)
def test_one_file_comes_in_moderate_chunks_of_its_own_dtype(suffix, monkeypatch):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 100)
    points, expected = read(Path(saved(suffix))), FORMATS[suffix][1]
    assert points.values is None
    assert points.array.shape == (40, 3)
    assert points.array.numblocks[0] > 1
    assert max(points.array.chunks[0]) * expected[0].nbytes <= 100
    assert_array_equal(points.array.compute(), expected, strict=True)


@pytest.mark.parametrize("suffix", [suffix for suffix in FORMATS if suffix != "csv"])
def test_opening_reads_no_rows(suffix):
    name = saved(suffix)
    with no_computing():
        assert len(read(name).array) == 40


@pytest.mark.parametrize("suffix", FORMATS)
def test_shards_come_in_natural_order(suffix):
    Path("shards").mkdir()
    write("", "shards/_SUCCESS")
    write("", f"shards/.part-1.{suffix}")
    parts = {1: np.s_[:5], 2: np.s_[5:30], 10: np.s_[30:]}
    names = [saved(suffix, f"shards/part-{number}", part) for number, part in parts.items()]
    for source in [f"shards/*.{suffix}", names] + ["shards"] * (suffix != "zarr"):
        points = read(source)
        assert_array_equal(points.array.compute(), FORMATS[suffix][1])
        assert points.locate(32).startswith("row 2 ")
        assert points.locate(32).endswith(f"of shards/part-10.{suffix}")
    assert_array_equal(rows_of(names[::-1])[:10], FORMATS[suffix][1][30:])


@pytest.mark.parametrize("suffix", FORMATS)
def test_shards_of_different_widths(suffix):
    saved(suffix, "part-1"), saved(suffix, "part-2", np.s_[:, :2])
    with pytest.raises(ValueError, match=f"part-2.{suffix} has (2|no|the 2) column"):
        read(f"part-*.{suffix}")


@pytest.mark.parametrize("suffix", SINGLE_FILES)
@pytest.mark.parametrize("cut", [0, -13], ids=["empty", "truncated"])
def test_a_damaged_file_is_named(suffix, cut):
    name = saved(suffix)
    write(Path(name).read_bytes()[:cut], name)
    with pytest.raises(ValueError, match=rf"{name}.*(truncated|empty)"):
        read(name)


@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv", "h5"])
def test_a_file_without_rows(suffix):
    with pytest.raises(ValueError, match=f"points.{suffix} has no rows"):
        read(saved(suffix, part=np.s_[:0]))


@pytest.mark.parametrize("suffix", ["npy", "fvecs", "parquet", "csv"])
def test_a_file_that_changes_after_opening(suffix):
    points = read(saved(suffix))
    saved(suffix, part=np.s_[:38])
    with pytest.raises(ValueError, match=f"points.{suffix}.* since it was opened"):
        points.array.compute()


def test_a_damaged_zarr_chunk():
    write(b"junk", saved("zarr") + "/c/0/0")
    with pytest.raises(ValueError, match=r"points\.zarr cannot be read"):
        rows_of("points.zarr")


def test_a_ragged_vector_is_named():
    save_vecs("ragged.bvecs", [BYTES[0], BYTES[1], BYTES[2, :2], BYTES.ravel()[:4]])
    with pytest.raises(ValueError, match=r"row 2 of ragged\.bvecs has length 2"):
        rows_of("ragged.bvecs")


@pytest.mark.parametrize("rows", [np.asfortranarray(POINTS), POINTS.astype(">f4"), POINTS > 0])
def test_npy_layouts(rows, small_chunks):
    np.save("points.npy", rows)
    write(gzip.compress(Path("points.npy").read_bytes()), "points.npy.gz")
    assert_array_equal(rows_of("points.npy"), rows)
    assert_array_equal(rows_of("points.npy.gz"), rows)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [(np.ones(3), ValueError, r"shape \(3,\)"), (np.array([[{}]]), TypeError, "dtype object")],
)
def test_npy_that_is_not_points(content, error, message):
    np.save("odd.npy", content)
    with pytest.raises(error, match=f"odd.npy has {message}"):
        read("odd.npy")


def test_variables_and_fill_values():
    rows = np.array([[0, 0], [-9, -9], [-9, 1]])
    group = zarr.open_group("store.zarr")
    with h5py.File("store.h5", "w") as file:
        for name, fill in ("plain", 0), ("holed", -9):
            file.create_dataset(name, data=rows, fillvalue=fill)
            group.create_array(name, data=rows, fill_value=fill)
    for store in "store.zarr", "store.h5":
        with pytest.raises(ValueError, match=r"several arrays: 'holed', 'plain'.*variable=.holed"):
            read(store)
        with pytest.raises(ValueError, match="Is it 'plain'"):
            read(store, variable="plains")
        assert rows_of(store, variable="plain").tolist() == rows.tolist()
        again = read_as(store, read(store, variable="holed").schema)
        assert again.array.compute().tolist() == [[0, 0], [None, None], [None, 1]]


def test_paths_that_lead_nowhere():
    Path("empty").mkdir()
    for source, message in {
        "part-*.npy": r"No file matches 'part-\*\.npy'",
        "absent.csv": "'absent.csv' does not exist",
        "": "does not exist",
        "empty": "empty has no file",
        write("1,2", "points.bin"): "points.bin does not tell its format",
        (saved("npy"), saved("csv")): "different formats",
    }.items():
        with pytest.raises(ValueError, match=message):
            read(source)
    assert rows_of("points.bin", format="csv").tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="decimal does not apply to points"):
        read("points.npy", decimal=",")


def test_brackets_in_a_name_are_not_a_glob():
    assert len(read(saved("npy", "run[1]")).array) == 40


@pytest.mark.parametrize(
    ("source", "module", "extra"),
    [("a.zarr", "zarr", "zarr"), ("a.h5", "h5py", "hdf5"), ("s3://b/a.npy", "s3fs", "s3")],
)
def test_a_missing_library_names_its_extra(source, module, extra, monkeypatch):
    saved("zarr", "a"), saved("h5", "a")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"{module}.*pip install 'dask-kmeans\[{extra}\]'$"):
        read(source)


@pytest.mark.parametrize("suffix", FORMATS)
def test_through_fsspec(suffix, small_chunks, tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(saved(suffix), f"{folder}/points.{suffix}", recursive=True)
    try:
        assert_array_equal(rows_of(f"{folder}/p*.{suffix}"), FORMATS[suffix][1])
    finally:
        memory.rm(folder, recursive=True)


def test_a_file_within_an_archive():
    with zipfile.ZipFile("both.zip", "w") as archive:
        archive.write(saved("npy")), archive.write(saved("csv"))
    assert_array_equal(rows_of("zip://points.csv::both.zip"), POINTS)


def test_a_signed_url_is_read_but_not_shown(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            points = read(f"http://127.0.0.1:{server.server_port}/{saved('csv')}?token=secret")
            assert_array_equal(points.array.compute(), POINTS)
        finally:
            server.shutdown()
    assert "points.csv" in points.summary
    assert "secret" not in points.summary


@pytest.mark.slow
def test_s3(s3_options, small_chunks):
    s3 = fsspec.filesystem("s3", **s3_options)
    s3.mkdir("bucket")
    for suffix, (_, expected) in FORMATS.items():
        s3.put(saved(suffix), url := f"s3://bucket/run/points.{suffix}", recursive=True)
        assert_array_equal(rows_of(url, storage_options=s3_options), expected)
    for source in "s3://bucket/run/*.npy", "s3://bucket/run":
        assert len(read(source, format="npy", storage_options=s3_options).array) == 40


def test_workers_read_their_own_parts(client, small_chunks):
    """They have another working folder, and chunks of another size."""
    for suffix, (_, expected) in FORMATS.items():
        with dask.config.set(scheduler=client):
            points = read(saved(suffix))
        assert_array_equal(client.compute(points.array).result(), expected)
    points = read("points.parquet", keep="z")
    table = client.compute(table_for(points)).result()
    assert_array_equal(table["z"], FORMATS["parquet"][1][:, 2])
