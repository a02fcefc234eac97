"""The labels as Parquet or CSV."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from kmeans.command.writing.blocks import Labelled
from kmeans.reading.tables.matrix import is_text

# Labels are gathered up to this size before they are split by cluster, to keep the files few.
GATHERED_BYTES = 2**26

# A spreadsheet runs a cell that starts so, quoted or not, unless it is just a signed number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-][0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?$"


class Writer(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    @abstractmethod
    def encode(block: Labelled) -> Any:
        """The part of the work that a worker does."""

    @abstractmethod
    def write(self, encoded: Iterable[Any], n_blocks: int) -> None:
        """Write the encoded blocks, which come one by one, in row order."""


class Parquet(Writer):
    """A file for each block, whose names sort in row order."""

    @staticmethod
    def encode(block: Labelled) -> bytes:
        return _parquet(_arrow(block))

    def write(self, encoded: Iterable[bytes], n_blocks: int) -> None:
        self.path.mkdir()
        for index, content in enumerate(encoded):
            (self.path / _part(index, n_blocks)).write_bytes(content)


class ParquetByCluster(Writer):
    """A Hive folder for each cluster, whose rows stay in order."""

    @staticmethod
    def encode(block: Labelled) -> pa.Table:
        return _arrow(block)

    def write(self, encoded: Iterable[pa.Table], n_blocks: int) -> None:
        gathered, size, numbers = [], 0, itertools.count()
        for count, table in enumerate(encoded, 1):
            gathered.append(table)
            if (size := size + table.nbytes) >= GATHERED_BYTES or count == n_blocks:
                self._split(pa.concat_tables(gathered), _part(next(numbers), n_blocks))
                gathered, size = [], 0

    def _split(self, table: pa.Table, name: str) -> None:
        table = table.sort_by("cluster")  # a stable sort
        runs = np.unique(table["cluster"].to_numpy(), return_index=True, return_counts=True)
        for cluster, start, count in zip(*runs, strict=True):
            (folder := self.path / f"cluster={cluster}").mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_parquet(table.slice(start, count).drop_columns("cluster")))


class Csv(Writer):
    """One UTF-8 file. An apostrophe goes before text that a spreadsheet would run."""

    @staticmethod
    def encode(block: Labelled) -> tuple[list[str], bytes]:
        table, sink = pa.Table.from_pandas(block.table, preserve_index=False), io.BytesIO()
        cells = pa.table(list(map(_cells, table.columns)), names=table.column_names)
        pyarrow.csv.write_csv(cells, sink, pyarrow.csv.WriteOptions(include_header=False))
        return table.column_names, sink.getvalue()

    def write(self, encoded: Iterable[tuple[list[str], bytes]], n_blocks: int) -> None:
        with self.path.open("wb") as file:
            for index, (names, content) in enumerate(encoded):
                if index == 0:
                    file.write(_header(names))
                file.write(content)


def _arrow(block: Labelled) -> pa.Table:
    table = pa.Table.from_pandas(block.table, preserve_index=False)
    # `from_pandas` takes NaN for null.
    distances = pa.array(block.table["distance"].to_numpy())
    table = table.set_column(table.schema.get_field_index("distance"), "distance", distances)
    # pandas cannot read its own notes on columns of lists back. Those on nullable ids it needs.
    notes = table.schema.pandas_metadata
    notes["columns"] = [c for c in notes["columns"] if not c["numpy_type"].endswith("[pyarrow]")]
    return table.replace_schema_metadata({"pandas": json.dumps(notes)})


def _parquet(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    pq.write_table(
        table,
        sink,
        use_dictionary=[name for name in table.column_names if name not in ("row", "distance")],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
    )
    return sink.getvalue()


def _part(index: int, n_blocks: int) -> str:
    return f"part-{index:0{max(5, len(str(n_blocks)))}}.parquet"


def _header(names: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(f"'{name}" if re.match(_FORMULA, name) else name for name in names)
    return line.getvalue().removesuffix("\r\n").encode() + b"\n"


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if is_text(kind):
        text = column.cast(pa.large_string())
        runs = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _NUMBER)))
        return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    is_plain = pa.types.is_primitive(kind) and not pa.types.is_duration(kind)  # it has a unit
    if is_plain or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column
    spelled = [None if value is None else _spelled(value) for value in column.to_pylist()]
    return _cells(pa.chunked_array([spelled], pa.large_string()))


def _spelled(value: object) -> str:
    """A value that CSV has no form for: bytes in hexadecimal, lists and records as JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return value.hex() if isinstance(value, bytes) else str(value)
