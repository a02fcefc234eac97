"""Which files a folder, an archive or a lake's table stands for, and what its folders say."""

import json
import pickle
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from kmeans.reading import files, read, read_as, read_weighted
from tests.reading.common import POINTS, rows_of, table_for, write

FRAME = pd.DataFrame(POINTS, columns=list("xyz"))


def save(path, rows=np.s_[:]):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = FRAME[rows]
    (frame.to_csv if path.endswith(".csv") else frame.to_parquet)(path, index=False)
    return path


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
    with pytest.warns(UserWarning, match=r"Left out 'plot.png' of data, beside 1 file"):
        assert_array_equal(rows_of("data"), POINTS)
    Path("lines").mkdir()
    FRAME.to_json("lines/a.jsonl", orient="records", lines=True)
    write("{}", "lines/b.json"), write("", "lines/c.zip"), write("Part 1", "lines/LICENSE.txt")
    with pytest.warns(UserWarning, match=r"Left out 'b.json', 'c.zip' of lines, beside 1 file"):
        assert len(rows_of("lines")) == 40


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


def commit(version, *actions):
    Path("lake/_delta_log").mkdir(parents=True, exist_ok=True)
    write("\n".join(map(json.dumps, actions)), f"lake/_delta_log/{version:020}.json")


@pytest.fixture
def overwritten():
    """A Delta Lake table whose live rows are POINTS."""
    save("lake/p=1/old.parquet", np.s_[5:9]), save("lake/p=1/uncommitted.parquet", np.s_[:2])
    save("lake/p=1/a b.parquet", np.s_[:30]), save("lake/p=2/b.parquet", np.s_[30:])
    old, first, second = ({"path": f"p={p}.parquet"} for p in ("1/old", "1/a%20b", "2/b"))
    commit(0, {"protocol": {"minReaderVersion": 1}}, {"add": old})
    commit(1, {"add": first}, {"remove": old})
    commit(2, {"add": second}, {"remove": second})


def test_the_live_rows_of_a_delta_table(overwritten):
    for source in "lake", ".", "lake/*/*.parquet", "**/*.parquet", ["lake/p=1", "lake/p=2/"]:
        assert_array_equal(rows_of(source), POINTS)
    with pytest.raises(ValueError, match="lists none of its files"):
        read("lake/*/o*.parquet")
    with pytest.warns(UserWarning, match=r"old.parquet', which the Delta Lake table's log"):
        assert len(rows_of(["lake/p=1/old.parquet", "lake/p=2/b.parquet"])) == 14


def test_a_delta_table_that_gained_a_column(overwritten):
    FRAME[30:].assign(added=1.5).to_parquet("lake/p=2/b.parquet", index=False)
    with pytest.raises(ValueError, match=r"a b.parquet has no column 'added', but .*exclude="):
        read("lake")
    assert_array_equal(rows_of("lake", exclude="added"), POINTS)


def test_a_delta_log_that_starts_at_a_checkpoint(overwritten):
    for version in 0, 1:
        Path(f"lake/_delta_log/{version:020}.json").unlink()
    with pytest.raises(ValueError, match="log has gaps"):
        read("lake")
    state = {
        "add": [{"path": "p=1/a%20b.parquet"}, None],
        "protocol": [None, {"minReaderVersion": 1}],
        "metaData": [None, {"id": "t"}],
    }
    pq.write_table(pa.table(state), f"lake/_delta_log/{1:020}.checkpoint.parquet")
    assert_array_equal(rows_of("lake"), POINTS)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ({"add": {"path": "p=2/b.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vec"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        ({"protocol": {"readerFeatures": ["catalogManaged"]}}, "catalogManaged"),
        ({"add": {"path": "gone.parquet"}}, "gone.parquet, which is not there"),
    ],
)
def test_delta_tables_that_need_their_library(overwritten, action, reason):
    commit(3, action)
    with pytest.raises(ValueError, match=f"lake is a Delta Lake table .*{reason}.*own library"):
        read("lake")


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")]
)
def test_iceberg_and_hudi_are_refused(marker, kind):
    shards = [save("lake/data/a.parquet"), save("lake/data/b.parquet")]
    Path("lake", marker).parent.mkdir()
    write("{}", f"lake/{marker}")
    for source in "lake", "lake/data", "lake/data/*.parquet":
        with pytest.raises(ValueError, match=f"lake is an? {kind} table"):
            read(source)
    with pytest.warns(UserWarning, match=kind):
        assert len(rows_of(shards)) == 80


@pytest.mark.slow
def test_an_s3_folder_that_another_program_changes(s3_options):
    other = fsspec.filesystem("s3", skip_instance_cache=True, **s3_options)
    other.mkdir("bucket")
    for name, rows, n in ("a", np.s_[:5], 5), ("a", np.s_[:30], 30), ("b", np.s_[30:], 40):
        other.put(save("new.parquet", rows), f"bucket/run/{name}.parquet")
        for source in "s3://bucket/run", "s3://bucket/run/*.parquet":
            assert_array_equal(rows_of(source, storage_options=s3_options), POINTS[:n])
