"""Delta Lake tables. `deltalake` says which files and rows are live, and what the columns are.

Its own scan has no fixed order and cannot be cut, so the files are read as Parquet shards.
"""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from kmeans.reading import files, lakes
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.tables import parquet
from kmeans.reading.tables.shards import Batches, Shard, ShardedTable
from kmeans.wording import mention


@dataclass(frozen=True)
class _LiveFile:
    """What the log says of one file."""

    schema: pa.Schema
    physical: pa.Schema  # the same columns, under the names that the files have for them
    partition: dict[str, Any]
    deleted: np.ndarray  # the numbers of rows


def open_table(found: Sequence[InputFile], name: str) -> ShardedTable:
    """`found` are tables' folders, or files and folders within them."""
    require("deltalake", "delta", f"The Delta Lake table at {found[0].name}")
    fs, chosen = found[0].fs, {}
    roots = lakes.delta_roots(fs, [posixpath.join(each.path, lakes.LOG) for each in found])
    logs = {root: _live_files(fs, root) for root in set(roots.values())}
    for each in found:
        folder = posixpath.join(each.path, "")
        if (root := roots.get(folder + lakes.LOG)) is None:
            raise ValueError(f"{each.name} is in no Delta Lake table: there is no {lakes.LOG}.")
        log, paths = logs[root], [each.path]
        if each.path not in log:
            if each.is_named:
                raise ValueError(
                    f"{each.name} is no longer part of its Delta Lake table. Give the table's "
                    + mention("folder, or {format='parquet'} to read such files as they are.")
                )
            paths = [path for path in log if path.startswith(folder) or folder == f"{root}/"]
        for path in sorted(paths, key=files.natural_key):
            shown = path.replace(each.path, each.name.rstrip("/"), 1)
            chosen[InputFile(fs, path, shown, "parquet")] = log[path]
    if not chosen:
        raise ValueError(f"{name} has no rows: its Delta Lake table's log lists none of its files.")
    table = ShardedTable(files.each(lambda file: _shard(file, chosen[file]), list(chosen)), name)
    table.aside |= {key: "a folder's key" for live in chosen.values() for key in live.partition}
    return table


def _live_files(fs: AbstractFileSystem, root: str) -> dict[str, _LiveFile]:
    import deltalake

    failure = deltalake.exceptions.DeltaError
    with TemporaryDirectory() as copy, readable(f"The Delta Lake table {root}", failure):
        table = deltalake.DeltaTable(_local_log(fs, root, copy))
        deleted = {
            unquote(path.as_py()): np.flatnonzero(~np.asarray(is_live.values))
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
            for path, is_live in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }
        adds = pa.table(table.get_add_actions())
        base = unquote(table.table_uri)
    schema = pa.schema(table.schema().to_arrow())
    renamed = json.dumps(json.loads(table.schema().to_json(), object_hook=_physically_named))
    physical = pa.schema(deltalake.Schema.from_json(renamed).to_arrow())
    live = {}
    for add in adds.select({"path", "partition"} & set(adds.column_names)).to_pylist():
        path = unquote(add["path"])
        is_absolute = ":/" in path  # as in a shallow clone
        gone = deleted.pop(path if is_absolute else posixpath.join(base, path), np.empty(0, int))
        path = fs._strip_protocol(path) if is_absolute else posixpath.join(root, path)
        live[path] = _LiveFile(schema, physical, add.get("partition") or {}, gone)
    for path in deleted:
        raise ValueError(f"{root} has deleted rows of {path}, which is none of its files.")
    return live


def _local_log(fs: AbstractFileSystem, root: str, copy: str) -> str:
    """The table's folder, or a `copy` without its rows: `deltalake` cannot read through fsspec."""
    if isinstance(fs, LocalFileSystem):
        return root
    paths = files.below(fs, root)
    log = [path for path in paths if path.startswith(f"{lakes.LOG}/")]
    if (hint := f"{lakes.LOG}/_last_checkpoint") in log:
        start = json.loads(fs.cat_file(posixpath.join(root, hint)))["version"]
        log = [path for path in log if path >= f"{lakes.LOG}/{start:020}"]
    needed = log + [path for path in paths if PurePosixPath(path).match("deletion_vector_*.bin")]
    needed = [path for path in needed if ".." not in path.split("/")]
    sources = [posixpath.join(root, path) for path in needed]
    for folder in {Path(copy, path).parent for path in needed}:
        folder.mkdir(parents=True, exist_ok=True)
    fs.get(sources, [str(Path(copy, path)) for path in needed])
    return copy


def _physically_named(node: dict[str, Any]) -> dict[str, Any]:
    name = node.get("metadata", {}).get("delta.columnMapping.physicalName")
    return node | {"name": name} if name else node


def _shard(file: InputFile, live: _LiveFile) -> Shard:
    own_schema, sizes = parquet.footer(file)
    starts = np.cumsum([0, *sizes])
    n_deleted = np.diff(np.searchsorted(live.deleted, starts))
    # A column is found by its id if the files have ids, and else by its name.
    by_id = {(field.metadata or {}).get(b"PARQUET:field_id"): field.name for field in own_schema}
    stored = {}
    for field, physical in zip(live.schema, live.physical, strict=True):
        number = (field.metadata or {}).get(b"delta.columnMapping.id", b"")
        if (own := by_id.get(number, physical.name)) in own_schema.names:
            stored[field.name] = own

    def reader(groups: range) -> Batches:
        whole = partial(parquet.batches, file, groups)
        return partial(_batches, whole, starts[groups[0]], live, stored)

    return Shard(file, live.schema, (sizes - n_deleted).tolist(), reader)


def _batches(
    batches: Batches,
    first_row: int,
    live: _LiveFile,
    stored: dict[str, str],
    columns: Sequence[str],
    n_rows: int,
) -> Iterator[pa.RecordBatch]:
    for batch in batches([stored[name] for name in columns if name in stored], n_rows):
        cells = {}
        for name in columns:
            place = live.schema.get_field_index(name)
            kind = live.schema[place].type
            if name in stored and name not in live.partition:
                cells[name] = batch[stored[name]].cast(live.physical[place].type).view(kind)
            else:  # a partition's key, or a column that was added after this file
                cells[name] = pa.repeat(pa.scalar(live.partition.get(name), kind), len(batch))
        rows = np.arange(first_row, first_row + len(batch))
        first_row += len(batch)
        yield pa.record_batch(cells).filter(~np.isin(rows, live.deleted))
