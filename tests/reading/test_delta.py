"""Delta Lake tables give their live rows, under the log's names and types."""

import json
import pickle
import shutil
import struct
import sys
import uuid
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_array_equal

from kmeans.reading import read
from tests.reading.common import POINTS, rows_of, table_for, write
from tests.reading.test_folders import FRAME, fail_to_list, save


def commit(version, *actions):
    Path("lake/_delta_log").mkdir(parents=True, exist_ok=True)
    write("\n".join(map(json.dumps, actions)), f"lake/_delta_log/{version:020}.json")


def create(*features, mapping=None, keys=()):
    """Commit a table of the doubles x, y and z, and the integer `keys`."""
    fields = [
        {"name": name, "type": "long" if name in keys else "double", "nullable": True}
        for name in [*"xyz", *keys]
    ]
    for number, field in enumerate(fields, 1):
        mapped = {"id": number, "physicalName": f"col-{number}"} if mapping else {}
        field["metadata"] = {f"delta.columnMapping.{key}": mapped[key] for key in mapped}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": features, "writerFeatures": features}
    about = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": keys,
        "configuration": {"delta.columnMapping.mode": mapping} if mapping else {},
    }
    commit(0, {"protocol": protocol}, {"metaData": about})


def add(path, keys=(), **more):
    file = Path("lake", path)
    stats = json.dumps({"numRecords": pq.read_metadata(file).num_rows})
    about = {"size": file.stat().st_size, "modificationTime": 0, "dataChange": True, "stats": stats}
    url = path.replace("%", "%25").replace(" ", "%20")
    return {"add": {"path": url, "partitionValues": dict(keys), **about, **more}}


def deletion_vector(rows):
    """Write a Roaring bitmap of `rows`, and describe it as the log does."""
    bitmap = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16)
    bitmap += np.array(rows, "<u2").tobytes()
    content = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    write(content, f"lake/deletion_vector_{uuid.UUID(int=0)}.bin")
    place = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    return place | {"sizeInBytes": len(bitmap), "cardinality": len(rows)}


@pytest.fixture
def overwritten():
    """A table whose live rows are POINTS."""
    save("lake/p=1/old.parquet", np.s_[5:9]), save("lake/p=1/uncommitted.parquet", np.s_[:2])
    save("lake/p=1/a b.parquet", np.s_[:30]), save("lake/p=2/b.parquet", np.s_[30:])
    create(keys=["p"])
    commit(1, add("p=1/old.parquet", {"p": "1"}))
    removal = {"remove": {"path": "p=1/old.parquet", "dataChange": True}}
    commit(2, add("p=1/a b.parquet", {"p": "1"}), add("p=2/b.parquet", {"p": "2"}), removal)


def test_the_live_rows_by_every_way(overwritten):
    named = ["lake/p=1/a b.parquet", "lake/p=2/b.parquet"]
    folders = ["lake/p=1", "lake/p=2/"]
    for source in "lake", "lake/", ".", "lake/*/*.parquet", "**/*.parquet", folders, named:
        assert_array_equal(rows_of(source), POINTS)
    assert_array_equal(rows_of("lake", format="parquet"), POINTS)
    assert_array_equal(rows_of(shutil.make_archive("top", "zip", "lake")), POINTS)
    assert table_for(read("lake", keep="p")).compute()["p"].tolist() == [1] * 30 + [2] * 10
    assert rows_of("lake", columns="p").ravel().tolist() == [1] * 30 + [2] * 10
    with pytest.raises(ValueError, match="lists none of its files"):
        read("lake/*/o*.parquet")


def test_a_removed_file_that_is_named(overwritten):
    named = ["lake/p=1/old.parquet", "lake/p=2/b.parquet"]
    with pytest.raises(ValueError, match=r"old.parquet is no longer part of its Delta Lake table"):
        read(named)
    assert len(rows_of(named, format="parquet")) == 14


@pytest.mark.parametrize("first", ["a", "a.parquet"])
def test_live_files_without_a_suffix(first):
    save(f"lake/{first}", np.s_[:10]), save("lake/b%20c", np.s_[10:]), create()
    commit(1, add(first), add("b%20c"))
    for source in "lake", ".", "lake/*":
        assert_array_equal(rows_of(source), POINTS)


@pytest.mark.parametrize("source", ["lake", "lake/p=1", "lake/p=1/*.parquet"])
def test_a_failed_listing_of_the_log(overwritten, source, monkeypatch):
    fail_to_list(monkeypatch, "lake/_delta_log")
    with pytest.raises(OSError, match=r"SlowDown|listing of .*_delta_log failed"):
        read(source)


def test_a_live_file_that_is_gone(overwritten):
    Path("lake/p=2/b.parquet").unlink()
    with pytest.raises(ValueError, match=r"b.parquet cannot be opened"):
        read("lake")


def test_a_table_that_gained_a_column_and_lost_its_first_commits():
    write_deltalake("lake", FRAME[:5])
    write_deltalake("lake", FRAME[:30], mode="overwrite")
    write_deltalake("lake", FRAME[30:].assign(w=1.5), mode="append", schema_mode="merge")
    DeltaTable("lake").create_checkpoint()
    Path(f"lake/_delta_log/{0:020}.json").unlink()
    expected = np.column_stack([POINTS, [np.nan] * 30 + [1.5] * 10])
    for source in "lake", f"dir://lake::file://{Path.cwd()}":
        rows = rows_of(source)
        assert_array_equal(rows[rows[:, 2].argsort()], expected[expected[:, 2].argsort()])


DELETED = [0, 7, 8, 9, 10, 11, 12, 13, 30]  # with all of the second row group


@pytest.fixture
def thinned():
    Path("lake").mkdir()
    FRAME.to_parquet("lake/a b.parquet", index=False, row_group_size=7)
    create("deletionVectors")
    commit(1, add("a b.parquet", deletionVector=deletion_vector(DELETED)))


def test_deletion_vectors(thinned, small_chunks):
    for source in "lake", f"dir://lake::file://{Path.cwd()}":
        rows = pickle.loads(pickle.dumps(read(source).array))
        assert rows.numblocks[0] > 1
        assert_array_equal(rows.compute(), np.delete(POINTS, DELETED, 0))


@pytest.mark.slow
def test_a_table_on_s3_needs_only_fsspecs_options(thinned, s3_options):
    store = fsspec.filesystem("s3", skip_instance_cache=True, **s3_options)
    store.mkdir("bucket")
    store.put("lake", "bucket/lake", recursive=True)
    rows = rows_of("s3://bucket/lake", storage_options=s3_options)
    assert_array_equal(rows, np.delete(POINTS, DELETED, 0))


@pytest.mark.parametrize(("mode", "prefix"), [("name", "col-"), ("id", "other-")])
def test_column_mapping(mode, prefix):
    create("columnMapping", mapping=mode, keys=["p"])
    ids = {n: {"PARQUET:field_id": str(n)} if mode == "id" else None for n in (3, 1, 2)}
    schema = pa.schema(pa.field(f"{prefix}{n}", pa.float64(), metadata=ids[n]) for n in ids)
    pq.write_table(pa.table(list(POINTS.T[[2, 0, 1]]), schema=schema), "lake/a.parquet")
    commit(1, add("a.parquet", {"col-4": "7"}))
    assert read("lake").columns == ("x", "y", "z")
    assert_array_equal(rows_of("lake"), POINTS)
    assert rows_of("lake", columns=["p", "x"])[:, 0].tolist() == [7] * 40


def test_a_feature_that_the_library_does_not_know():
    save("lake/a.parquet"), create("fromTheFuture"), commit(1, add("a.parquet"))
    with pytest.raises(ValueError, match=r"Delta Lake table .*lake cannot be read.*fromTheFuture"):
        read("lake")


def test_the_missing_extra_is_named(overwritten, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ImportError, match=r"needs deltalake.*\[delta\]"):
        read("lake")


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_vectors_beside_columns_of_other_types(mapping):
    others = {"when": pa.array(np.arange(40).astype("M8[us]")), "name": ["a", None] * 20}
    others["place"] = [{"town": "b"}] * 40
    table = pa.table({"vector": POINTS.tolist(), **others})
    write_deltalake("lake", table, configuration={"delta.columnMapping.mode": mapping})
    points = read("lake", keep=list(others))
    assert_array_equal(points.array.compute(), POINTS)
    kept = pa.table(table_for(points).compute()[list(others)])
    assert kept.to_pydict() == table.select(list(others)).to_pydict()
