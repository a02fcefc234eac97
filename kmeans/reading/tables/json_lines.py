"""JSON Lines: an object on each line, whose keys are the columns."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables import blocks
from kmeans.reading.tables.shards import Shard, ShardedTable

# Python writes NaN, which JSON and pyarrow do not have. The first group passes over strings.
_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN')
_REMEDY = "Write an object on each line, as pandas' to_json(orient='records', lines=True) does"


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> ShardedTable:
    scans = blocks.scan(found, (partial(_look, file) for file in found))
    return ShardedTable(list(map(_shard, found, scans)), name)


def _look(file: InputFile, span: range) -> tuple[int, pa.Schema]:
    if not span.start and _is_one_table(file):
        raise ValueError(f"{file.name} holds a whole table in one JSON object. {_REMEDY}.")
    table = _parse(file, span)
    types = {field.name: field.type for field in table.schema}
    # Undo the guesses that would rewrite a kept date, or round a kept 64-bit id.
    for name, kind in types.items():
        if pa.types.is_timestamp(kind):
            types[name] = pa.string()
        elif pa.types.is_floating(kind) and pc.max(table[name]).as_py() >= 2**63:
            with suppress(ValueError):
                types[name] = _parse(file, span, pa.schema({name: pa.uint64()}))[name].type
    return len(table), pa.schema(types)


def _is_one_table(file: InputFile) -> bool:
    """Whether its only line has whole columns or rows as its values, as pandas' other forms do."""
    with readable(file.name), file.open() as stream:
        line, below = stream.readline(), stream.read(1024)
    if below.strip() or not _is_object(line):
        return False
    parts = json.loads(line)
    if not parts or not all(isinstance(part, dict | list) for part in parts.values()):
        return False
    if len(parts) == 1:  # a record may be one vector alone
        return all(isinstance(part, dict) for part in parts.values())
    return "data" in parts or len(set(map(len, parts.values()))) == 1


def _shard(file: InputFile, scans: dict[range, tuple[int, pa.Schema]]) -> Shard:
    schemas = [pa.schema({}), *(schema for _, schema in scans.values())]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise _mixed_types(file, error) from error
    sizes = {span: n_rows for span, (n_rows, _) in scans.items()}
    return blocks.shard(file, schema, sizes, partial(_columns, file, schema))


def _columns(file: InputFile, schema: pa.Schema, span: range, columns: Sequence[str]) -> pa.Table:
    return _parse(file, span, pa.schema(map(schema.field, columns)))


def _parse(file: InputFile, span: range, schema: pa.Schema | None = None) -> pa.Table:
    if not (data := blocks.read(file, span).strip()):
        return pa.table({})
    if b"NaN" in data:
        data = _NAN.sub(lambda match: match[1] or b"null", data)
    try:
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(schema, False, "infer" if schema is None else "ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid as error:
        fault = (
            f"a whole JSON object, in UTF-8 and with finite numbers. {_REMEDY}, or copy a "
            "truncated file again."
        )
        blocks.refuse_first(file, span, _is_object, fault)
        raise _mixed_types(file, error) from error
    return table


def _is_object(line: bytes) -> bool:
    with suppress(ValueError, KeyError):
        return isinstance(json.loads(line.decode(), parse_constant={"NaN": None}.__getitem__), dict)
    return False


def _mixed_types(file: InputFile, error: Exception) -> ValueError:
    fault = str(error).partition(" in row ")[0]  # which counts from the top of a block
    return ValueError(f"{file.name} cannot be a table: {fault}. Give each key one type of value.")
