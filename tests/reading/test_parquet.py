import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from kmeans.reading import read, read_as, read_weighted
from tests.reading.common import POINTS, no_computing, rows_of, table_for

VECTORS = POINTS.astype("f4")


def save(name="part-0.parquet", row_group_size=None, **columns):
    pq.write_table(pa.table(columns), name, row_group_size)
    return name


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)]
)
def test_embeddings_with_their_ids(kind, small_chunks):
    ids, codes = [2**63 - 1 - i for i in range(39)] + [None], [f"{i:03}" for i in range(40)]
    for shard, part in enumerate([np.s_[:30], np.s_[30:30], np.s_[30:]]):
        save(
            f"part-{shard}.parquet",
            id=pa.array(ids[part], pa.int64()),
            code=pa.array(codes[part], pa.string()).dictionary_encode(),
            e=pa.array(VECTORS[part].tolist(), kind),
        )
    with no_computing():
        points = read(".", keep=["id", "code"])
        table = table_for(points)
    assert_array_equal(points.array.compute(), VECTORS, strict=True)
    assert "lists of numbers in column 'e'" in points.summary
    assert points.locate(31, 2) == "row 1 of ./part-2.parquet, item 2 of column 'e'"
    assert table.npartitions == points.array.numblocks[0] == 3

    table.to_parquet("labels", write_index=False)
    written = pq.read_table("labels").to_pydict()
    assert list(written) == ["row", "id", "code", "cluster", "distance"]
    assert (written["row"], written["id"], written["code"]) == (list(range(40)), ids, codes)
    assert_array_equal(written["distance"], VECTORS[:, 1])


def test_a_partition_of_the_table_reads_only_its_own_shard():
    for shard in 0, 1:
        save(f"part-{shard}.parquet", title=[f"n{shard}"] * 40, e=list(VECTORS))
    points = read("*.parquet", keep="title")
    table = table_for(points)
    Path("part-0.parquet").unlink()
    assert table.partitions[1].compute()["row"].tolist() == list(range(40, 80))
    with pytest.raises(ValueError, match=r"part-0\.parquet cannot be opened"):
        table.compute()


def test_every_kind_of_column_can_be_kept():
    columns = {
        "e": list(VECTORS[:2]),
        "raw": [b"\xff", None],
        "day": pa.array([1, None], pa.date32()),
        "when": pa.array([1, None], pa.timestamp("us", "UTC")),
        "flag": [True, None],
        "tags": [["a"], []],
    }
    points = read(save(**columns), keep="all")
    table_for(points).to_parquet("labels", write_index=False)
    assert (
        pq.read_table("labels", columns=list(columns)).to_pydict() == pa.table(columns).to_pydict()
    )
    assert len(pd.read_parquet("labels", dtype_backend="pyarrow")) == 2


def test_one_large_row_group_is_cut(monkeypatch, caplog):
    monkeypatch.setattr("kmeans.reading.chunks.CHUNK_BYTES", 24)
    monkeypatch.setattr("kmeans.reading.tables.parquet.BATCH_VALUES", 9)
    with caplog.at_level(logging.WARNING, "kmeans"):
        points = read(save(e=list(VECTORS)))
    assert points.array.chunks[0] == (8,) * 5
    assert_array_equal(points.array.compute(), VECTORS)
    assert "row_group_size=2" in caplog.text


def test_ragged_embeddings_are_named():
    save("part-0.parquet", e=[[1.0, 2.0]] * 3)
    save("part-1.parquet", 2, e=[[1.0, 2.0]] * 3 + [[1.0], [1.0, 2.0, 3.0]])
    with pytest.raises(ValueError, match=r"1 numbers at row 3 of part-1\.parquet, but 2"):
        rows_of("part-*.parquet")


@pytest.mark.parametrize("kind", [pa.int8(), pa.float16(), pa.float64()])
def test_null_embeddings_are_missing(kind):
    lists = pa.array([None, [1, 2], [3, None]]).cast(pa.list_(kind))
    rows = rows_of(save(e=lists))
    assert rows.dtype == kind.to_pandas_dtype()
    assert np.ma.masked_invalid(rows).tolist() == [[None, None], [1, 2], [3, None]]


@pytest.mark.parametrize("index", [pd.Index([5, 3, 9]), pd.Index([5, 3, 9], name="key")])
def test_a_saved_index_is_not_a_feature(index):
    pd.DataFrame({"x": [1.5, 2, 3]}, index).to_parquet("table.parquet")
    points = read("table.parquet")
    assert points.columns == ("x",)
    assert "(a saved index)" in points.summary


def test_shards_are_matched_by_name_and_widened():
    save("part-0.parquet", x=[1, 2], y=pa.nulls(2), w=[1, 2])
    save("part-1.parquet", w=[3], y=[0.5], x=[2.6])
    points = read_weighted("*.parquet", "w")
    assert_array_equal(points.array.compute(), [[1, np.nan], [2, np.nan], [2.6, 0.5]])
    assert points.weights.chunks == points.array.chunks[:1]
    assert points.weights.compute().tolist() == [1, 2, 3]
    assert read_as("part-1.parquet", points.schema).array.compute().tolist() == [[2.6, 0.5]]


def test_shards_whose_types_clash():
    save("part-0.parquet", x=[1.5], y=[1.5])
    save("part-1.parquet", x=["a"], y=[1.5])
    with pytest.raises(ValueError, match=r"double in part-0\.parquet, but string in part-1"):
        read("*.parquet")
    assert read("*.parquet", exclude="x").columns == ("y",)


def test_a_stray_cell_that_made_a_column_text():
    name = save(row_group_size=2, x=[1.5] * 4, y=["1", "2", "3", "4?"])
    with pytest.raises(ValueError, match=r"'4\?' at row 3 of part-0\.parquet, column 'y'"):
        read(name)
