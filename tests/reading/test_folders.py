"""Which files a folder, an archive or a lake's table stands for, and what its folders say."""

import pickle
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_array_equal

from kmeans.reading import files, read, read_as, read_weighted
from tests.reading.common import POINTS, rows_of, table_for, write

FRAME = pd.DataFrame(POINTS, columns=list("xyz"))


def save(path, rows=np.s_[:]):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = FRAME[rows]
    (frame.to_csv if path.endswith(".csv") else frame.to_parquet)(path, index=False)
    return path


def fail_to_list(monkeypatch, folder):
    """The next listing of `folder` fails."""
    ls, failures = LocalFileSystem.ls, [OSError("SlowDown")]

    def flaky(fs, path, *args, **kwargs):
        if path.rstrip("/").endswith(folder) and failures:
            raise failures.pop()
        return ls(fs, path, *args, **kwargs)

    monkeypatch.setattr(LocalFileSystem, "ls", flaky)


def zipped(name, **members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


@pytest.mark.parametrize("name", ["all/a.csv.zip", "all/a.zip"])
def test_every_member_of_an_archive(name, small_chunks):
    Path("all").mkdir()
    first, second = FRAME[:25].to_csv(index=False), FRAME[25:].to_csv(index=False)
    members = {"d/10.csv": second, "d/2.csv": first, "__MACOSX/._2.csv": "\0", "README.txt": "Hi"}
    zipped(name, **members)
    for source in [name, "all/*.zip"] + ["all"] * name.endswith(".csv.zip"):
        points = read(source)
        assert_array_equal(pickle.loads(pickle.dumps(points.array)).compute(), POINTS)
        assert points.locate(26) == f"row 1 (line 3) of {name}/d/10.csv"


def test_archives_of_other_kinds():
    text = FRAME.to_csv(index=False)
    assert_array_equal(rows_of(zipped("one.csv.zip", export=text)), POINTS)
    assert len(rows_of(zipped("two.csv.zip", a=text, b=text))) == 80
    with pytest.raises(ValueError, match=r"odd.zip/b.csv has the 1 columns"):
        read(zipped("odd.zip", **{"a.csv": text, "b.csv": "w\n1.5\n"}))
    with pytest.raises(ValueError, match=r"cut.csv.zip cannot be read"):
        read(write(Path("two.csv.zip").read_bytes()[:99], "cut.csv.zip"))
    for name, top in ("a.zarr.zip", ""), ("a.zip", ""), ("b.zip", "b.zarr/"):
        (store,) = files.find(
            [zipped(name, **{f"{top}zarr.json": "{}", f"{top}c": ""})], None, None
        )
        assert (store.name, store.format) == (name, "zarr")


def test_zstandard_in_parts_and_frames(small_chunks):
    text = FRAME.to_csv(index=False).encode()
    frames = (pa.compress(part, "zstd", asbytes=True) for part in (text[:500], text[500:]))
    points = read(write(b"".join(frames), "table.csv.zst"))
    assert points.array.numblocks[0] > 1
    assert_array_equal(points.array.compute(), POINTS)
    with pytest.raises(ValueError, match=r"plain.csv.zst cannot be read"):
        read(write(text, "plain.csv.zst"))


def test_what_lies_beside_the_shards():
    save("data/a.parquet"), write("{}", "data/info.json"), write("", "data/plot.png")
    assert_array_equal(rows_of("data"), POINTS)
    FRAME.to_feather("data/b.feather")
    with pytest.raises(ValueError, match=r"a.parquet and data/b.feather are of different formats"):
        read("data")
    assert_array_equal(rows_of("data", format="parquet"), POINTS)
    Path("lines").mkdir()
    FRAME.to_json("lines/a.jsonl", orient="records", lines=True)
    write("{}", "lines/b.json"), write("", "lines/c.zip"), write("Part 1", "lines/LICENSE.txt")
    with pytest.raises(ValueError, match=r"lines has 'b.json', 'c.zip' beside 'a.jsonl'"):
        read("lines")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_hive_keys_are_columns(suffix):
    save(f"t/year=2023/site=a%2Fb/part.{suffix}", np.s_[:10])
    save(f"t/year=2024/site=007/part.{suffix}", np.s_[10:30])
    save(f"t/year=2024/site=__HIVE_DEFAULT_PARTITION__/part.{suffix}", np.s_[30:])
    years = [2023] * 10 + [2024] * 30
    assert "Left out: 'year', 'site' (a folder's key)" in read("t").summary
    points = read("t", keep="all")
    assert_array_equal(points.array.compute(), POINTS)
    table = table_for(points).compute()
    assert table["year"].tolist() == years
    assert table["site"].fillna("").tolist() == ["a/b"] * 10 + ["007"] * 20 + [""] * 10
    with_years = FRAME.assign(year=years)[["year", "y"]]
    assert_array_equal(read_as("t", read(with_years).schema).array.compute(), with_years)
    assert_array_equal(read_weighted("t", "year").weights.compute(), years)
    assert rows_of("t/year=2023", columns="year").tolist() == [[2023]] * 10
    sites = rows_of("t", columns="x", categorical="site")[:, 1:]
    assert sites.sum(axis=0).tolist() == [10, 20, 10]


def test_a_wrong_page_checksum():
    table = pa.table({"x": POINTS[:, 0]})
    pq.write_table(
        table, "a.parquet", compression="none", use_dictionary=False, write_page_checksum=True
    )
    data, value = Path("a.parquet").read_bytes(), POINTS[20, 0]
    write(data.replace(value.tobytes(), (value + 1).tobytes(), 1), "a.parquet")
    with pytest.raises(ValueError, match=r"a.parquet cannot be read.*checksum"):
        rows_of("a.parquet")


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")]
)
def test_iceberg_and_hudi_are_refused(marker, kind):
    shards = [save("lake/data/a.parquet"), save("lake/data/b.parquet")]
    Path("lake", marker).parent.mkdir()
    write("{}", f"lake/{marker}")
    for source in "lake", "lake/data", "lake/data/*.parquet", shards:
        with pytest.raises(ValueError, match=f"lake is an? {kind} table"):
            read(source)
    assert len(rows_of(shards, format="parquet")) == 80


@pytest.mark.parametrize("folder", ["t", "t/b"])
def test_a_listing_that_fails_loses_no_shard(folder, monkeypatch):
    save("t/a/1.csv"), save("t/b/2.csv")
    fail_to_list(monkeypatch, folder)
    with pytest.raises(OSError, match=f"listing of .*{folder} failed"):
        read("t")


@pytest.mark.parametrize("pattern", ["t/*/*/*.csv", "t/**/*.csv", "t/[ab]/c/?.csv", "t/*/**"])
def test_a_listing_that_fails_below_a_wildcard_loses_no_shard(pattern, monkeypatch):
    save("t/a/c/1.csv", np.s_[:10]), save("t/b/c/2.csv", np.s_[10:]), save("t/_tmp/c/3.csv")
    assert_array_equal(rows_of(pattern), POINTS)
    with pytest.raises(ValueError, match="No file matches"):
        read(f"absent/{pattern}")
    fail_to_list(monkeypatch, "t/b/c")
    with pytest.raises(OSError, match="SlowDown"):
        read(pattern)


@pytest.mark.slow
def test_an_s3_folder_that_another_program_changes(s3_options):
    other = fsspec.filesystem("s3", skip_instance_cache=True, **s3_options)
    other.mkdir("bucket")
    for name, rows, n in ("a", np.s_[:5], 5), ("a", np.s_[:30], 30), ("b", np.s_[30:], 40):
        other.put(save("new.parquet", rows), f"bucket/run/{name}.parquet")
        for source in "s3://bucket/run", "s3://bucket/run/*.parquet":
            assert_array_equal(rows_of(source, storage_options=s3_options), POINTS[:n])
