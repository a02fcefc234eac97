"""JSON Lines: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables import blocks
from kmeans.reading.tables.blocks import TextBlock
from kmeans.reading.tables.shards import Shard, ShardedTable

# Python writes a missing number as NaN, which pyarrow's parser refuses.
_DECODER = json.JSONDecoder(parse_constant={"NaN": None}.__getitem__)
_MISFITS = (ValueError, TypeError, OverflowError)
_REMEDY = "Write an object on each line, as pandas' to_json(orient='records', lines=True) does"


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> ShardedTable:
    table = ShardedTable(list(map(_shard, found, blocks.scan(found, _look))), name)
    table.is_by_row = True
    return table


def _look(block: TextBlock) -> tuple[int, pa.Schema]:
    if (table := _by_arrow(block)) is not None and len(table) > 1:
        # It takes some text for times, and rounds integers that are too long for an int64.
        kinds = [pa.string() if pa.types.is_timestamp(it) else it for it in table.schema.types]
        floats = (cells for cells in table.columns if cells.type == pa.float64())
        is_exact = all(pc.max(pc.abs(cells)).as_py() < 2**63 for cells in floats)
        if is_exact and "timestamp[" not in str(kinds):
            return len(table), pa.schema(zip(table.column_names, kinds, strict=True))
    records = _records(block)
    if len(records) == 1 and not block.position and _is_one_table(block, records[0]):
        raise ValueError(f"{block.file.name} holds a whole table in one JSON object. {_REMEDY}.")
    keys = dict.fromkeys(key for record in records for key in record)
    return len(records), pa.schema({key: _column(block, records, key).type for key in keys})


def _is_one_table(block: TextBlock, parts: dict[str, Any]) -> bool:
    """Whether its only line has whole columns or rows as its values, as pandas' other forms do."""
    with block.source.open(skip_lines=1) as stream:
        below = stream.read(1024).strip()
    if below or not parts or not all(isinstance(part, dict | list) for part in parts.values()):
        return False
    if len(parts) == 1:  # a record may be one vector alone
        return all(isinstance(part, dict) for part in parts.values())
    return "data" in parts or len(set(map(len, parts.values()))) == 1


def _shard(file: InputFile, scans: dict[TextBlock, tuple[int, pa.Schema]]) -> Shard:
    schemas = [schema for _, schema in scans.values()]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except _MISFITS as error:
        raise _mixed_types(file, str(error)) from error
    sizes = {block: n_rows for block, (n_rows, _) in scans.items()}
    return blocks.shard(schema, sizes, partial(_table, schema))


def _table(schema: pa.Schema, block: TextBlock, columns: Sequence[str]) -> pa.Table:
    if (table := _by_arrow(block, pa.schema(map(schema.field, columns)))) is not None:
        return table
    records = _records(block)
    return pa.table({key: _column(block, records, key, schema.field(key).type) for key in columns})


def _by_arrow(block: TextBlock, schema: pa.Schema | None = None) -> pa.Table | None:
    """pyarrow is the faster, but knows neither NaN nor lines. None leaves the block to Python."""
    data = block.text().strip().encode()
    n_lines = data.count(b"\n") + 1
    if data.startswith(b"{") + data.count(b"\n{") != n_lines:
        return None
    with suppress(pa.ArrowException):
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(schema, None, "infer" if schema is None else "ignore"),
        )
        return table if len(table) == n_lines else None
    return None


def _records(block: TextBlock) -> list[Any]:
    records = [_record(line) for line in block.text().split("\n") if line.strip()]
    if None in records:
        fault = (
            f"a whole JSON object with finite numbers. {_REMEDY}, or copy a truncated file again."
        )
        block.refuse_first(lambda line: _record(line) is not None, fault)
    return records


def _record(line: str) -> dict[str, Any] | None:
    try:
        record = _DECODER.decode(line)
    except (ValueError, KeyError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _column(block: TextBlock, records: list[Any], key: str, kind: Any = None) -> pa.Array:
    values = [record.get(key) for record in records]
    with suppress(*_MISFITS):
        return pa.array(values, kind)
    if kind is None and {type(value) for value in values} <= {int, type(None)}:
        with suppress(*_MISFITS):
            return pa.array(values, pa.uint64())  # a float would round a 64-bit id
    try:  # integers that are wider still, or are too long for the floats beside them
        return pa.array(json.loads(json.dumps(values), parse_int=float), kind)
    except _MISFITS as error:
        raise _mixed_types(block.file, f"key {key!r}: {error}") from error


def _mixed_types(file: InputFile, fault: str) -> ValueError:
    return ValueError(f"{file.name} cannot be a table: {fault}. Give each key one type of value.")
