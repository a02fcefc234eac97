"""Parquet files. Their footers give the types and the row counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans.reading import files
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.shards import Shard, ShardedTable

BATCH_VALUES = 2**20


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> ShardedTable:
    return ShardedTable(files.each(_shard, found), name, "row_group_size")


def footer(file: InputFile) -> tuple[pa.Schema, list[int]]:
    """The columns, and the rows in each group."""
    with _open(file) as reader:
        groups = map(reader.metadata.row_group, range(reader.num_row_groups))
        return reader.schema_arrow, [group.num_rows for group in groups]


def _shard(file: InputFile) -> Shard:
    return Shard(file, *footer(file), lambda groups: partial(batches, file, groups))


def batches(
    file: InputFile, groups: range, columns: Sequence[str], n_rows: int
) -> Iterator[pa.RecordBatch]:
    with _open(file) as reader:
        group = reader.metadata.row_group(groups[0])
        n_values = sum(group.column(index).num_values for index in range(group.num_columns))
        size = max(1, min(n_rows, BATCH_VALUES * group.num_rows // max(1, n_values)))
        yield from reader.iter_batches(size, groups, list(columns), use_threads=False)


@contextmanager
def _open(file: InputFile) -> Iterator[pq.ParquetFile]:
    with readable(file.name), file.open() as stream:
        # Without a buffer size, pyarrow reads a row group's whole column at once.
        yield pq.ParquetFile(
            stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        )
