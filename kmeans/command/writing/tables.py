"""The labels as Parquet or CSV."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import toolz

from kmeans.command.writing import sorted_pieces
from kmeans.command.writing.destination import Destination, Files, Work
from kmeans.model import Model
from kmeans.reading.tables.matrix import is_text
from kmeans.storage.locations import Location

# Labels are gathered up to this size before they are split by cluster, to keep the files few.
GATHERED_BYTES = 2**26
_ALL = -1, 2**31 - 1  # clusters
_PIECES_AT_ONCE = 64  # whose sizes by cluster are in memory

# A spreadsheet runs a cell that starts so, quoted or not, unless it is just a signed number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-][0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?$"


class LabelWriter:
    """A format for the labels. This one, for `--labels none`, makes no file."""

    name = ""  # of its entry in the output folder
    has_distinct_colours = False  # even for a photo, so that the report must too

    def __init__(self, destination: Destination, n_blocks: int) -> None:
        self.destination = destination
        self.n_blocks = n_blocks

    @classmethod
    def check(cls, points: Any) -> None:
        """Refuse, before any work, labels of `points` that could not be written."""

    def part(self, index: int, table: pd.DataFrame) -> Work | None:
        """Write the files of a block's table on this worker, or return that work."""
        return self.destination.write_or_return(self._files(index, table))

    def joins(self) -> Iterable[Work]:
        """What is left to do in the folder once all the parts are there."""
        return ()

    def assemble(self, model: Model, points: Any, dtype: np.dtype) -> None:
        """What only the command's own process can do. `dtype` is that of the distances."""

    def _files(self, index: int, table: pd.DataFrame) -> Files:
        return {}

    def _piece(self, index: int) -> str:
        """The name of a block's part, if that is only there to be joined."""
        return f"{self.destination.scratch.name}/{index}"

    def _pieces(self) -> list[Location]:
        return [self.destination.folder / self._piece(index) for index in range(self.n_blocks)]

    def _numbered(self, index: int) -> str:
        return f"part-{index:0{max(5, len(str(self.n_blocks)))}}.parquet"


class Parquet(LabelWriter):
    """A file for each block, whose names sort in row order."""

    name = "labels"

    def _files(self, index: int, table: pd.DataFrame) -> Files:
        return {f"{self.name}/{self._numbered(index)}": _parquet(_arrow(table))}


class ParquetByCluster(LabelWriter):
    """A Hive folder for each cluster, whose rows stay in order."""

    name = "labels"
    order: tuple[str, ...] = ("cluster",)

    def _files(self, index: int, table: pd.DataFrame) -> Files:
        return {self._piece(index): sorted_pieces.encode(_arrow(table))}

    def joins(self) -> Iterator[Work]:
        gathered, size, numbers = [], 0, itertools.count()
        pieces = self._pieces()
        sizes = self.destination.folder.each(Location.size, pieces)
        for piece, piece_size in zip(pieces, sizes, strict=True):
            gathered.append(piece)
            size += piece_size
            if size >= GATHERED_BYTES or piece is pieces[-1]:
                yield partial(self._split, gathered, self._numbered(next(numbers)))
                gathered, size = [], 0

    def _split(self, pieces: list[Location], name: str, clusters: tuple[int, int] = _ALL) -> None:
        """Write the `pieces`' rows of `clusters`, from the first up to the second."""

        def write(cluster: int, start: int, count: int) -> None:
            content = _parquet(table.slice(start, count).drop_columns("cluster"))
            self.destination.write({f"{self.name}/cluster={cluster}/{name}": content})

        each = self.destination.folder.each
        parts = each(partial(sorted_pieces.rows_of, clusters), pieces)
        table = pa.concat_tables(parts).sort_by([(key, "ascending") for key in self.order])
        runs = np.unique(table["cluster"].to_numpy(), return_index=True, return_counts=True)
        each(lambda run: write(*run), zip(*runs, strict=True))


class ParquetByDistance(ParquetByCluster):
    """The same with one file for each cluster, whose nearest rows come first."""

    order = ("cluster", "distance")

    def joins(self) -> Iterator[Work]:
        pieces, sizes = self._pieces(), Counter[int]()
        for some in toolz.partition_all(_PIECES_AT_ONCE, pieces):
            for of_piece in self.destination.folder.each(sorted_pieces.bytes_by_cluster, some):
                sizes.update(of_piece)
        clusters = np.array(sorted(sizes))
        before = np.cumsum([0, *(sizes[cluster] for cluster in clusters[:-1].tolist())])
        firsts = clusters[np.unique(before // GATHERED_BYTES, return_index=True)[1]]
        for stretch in itertools.pairwise([*firsts.tolist(), _ALL[1]]):
            yield partial(self._split, pieces, self._numbered(0), stretch)


class Csv(LabelWriter):
    """One UTF-8 file. An apostrophe goes before text that a spreadsheet would run."""

    name = "labels.csv"

    def _files(self, index: int, table: pd.DataFrame) -> Files:
        arrow, sink = pa.Table.from_pandas(table, preserve_index=False), io.BytesIO()
        sink.write(_header(arrow.column_names) if index == 0 else b"")
        cells = pa.table(list(map(_cells, arrow.columns)), names=arrow.column_names)
        pyarrow.csv.write_csv(cells, sink, pyarrow.csv.WriteOptions(include_header=False))
        return {self._piece(index): sink.getvalue()}

    def joins(self) -> Iterable[Work]:
        return [self._concatenate]

    def _concatenate(self) -> None:
        with self.destination.open(self.name) as file:
            for piece in self._pieces():
                file.write(piece.read())


def _arrow(frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    # `from_pandas` takes NaN for null.
    for name in frame.columns[frame.columns.get_loc("distance") :: 2]:
        distances = pa.array(frame[name].to_numpy())
        table = table.set_column(table.schema.get_field_index(name), name, distances)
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
    """Text for a value that CSV has no form for: bytes in hexadecimal, lists as JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return value.hex() if isinstance(value, bytes) else str(value)
