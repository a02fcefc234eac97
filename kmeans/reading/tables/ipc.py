"""Arrow IPC files, which Feather is, and streams, which Hugging Face's datasets are."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from kmeans.reading import chunks
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.shards import Shard, ShardedTable


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> ShardedTable:
    scans = chunks.on_workers("open", (partial(_scan, file) for file in found))
    shards = [
        Shard(file, schema, sizes, partial(_reader, file, starts))
        for file, (schema, sizes, starts) in zip(found, scans, strict=True)
    ]
    return ShardedTable(shards, name, "max_chunksize")


def _scan(file: InputFile) -> tuple[pa.Schema, list[int], list[int]]:
    """The schema, the rows in each batch, and the byte at which each begins, where that helps."""
    with _open(file) as (reader, _):
        schema = reader.schema
    # A file has an index. A stream's dictionaries may be anywhere above the batches that use them.
    seeks = isinstance(reader, pa.RecordBatchStreamReader) and "dictionary<" not in str(schema)
    with _open(file, schema.names[:1]) as (reader, stream):
        sizes, starts = [], [stream.tell()]
        for batch in _from(reader, 0):
            sizes.append(len(batch))
            starts.append(stream.tell())
    return schema, sizes, starts if seeks else [0] * len(starts)


def _reader(file: InputFile, starts: list[int], groups: range) -> Any:
    return partial(_batches, file, groups[0], starts[groups[0]])


def _batches(
    file: InputFile, first: int, start: int, columns: Sequence[str], n_rows: int
) -> Iterator[pa.RecordBatch]:
    with _open(file, columns) as (reader, stream):
        if start:
            stream.seek(start)
        for batch in _from(reader, 0 if start else first):
            batch.validate(full=True)  # offsets that are damaged would crash the worker
            yield batch


def _from(reader: Any, first: int) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchStreamReader):
        return itertools.islice(reader, first, None)
    return map(reader.get_batch, range(first, reader.num_record_batches))


@contextmanager
def _open(file: InputFile, columns: Sequence[str] = ()) -> Iterator[tuple[Any, Any]]:
    """A reader of `columns`, or of all, and the stream below it."""
    with readable(file.name), file.open() as stream:
        open_reader = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
        stream.seek(0)
        fields = list(map(open_reader(stream).schema.get_field_index, columns))
        stream.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        yield open_reader(stream, options=options), stream
