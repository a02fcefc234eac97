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
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from pyarrow import feather

from kmeans.command.writing.destination import Destination, Files, Work
from kmeans.model import Model
from kmeans.reading.tables.matrix import is_text

# Labels are gathered up to this size before they are split by cluster, to keep the files few.
GATHERED_BYTES = 2**26
_ALL = -1, 2**31 - 1  # clusters

# A spreadsheet runs a cell that starts so, quoted or not, unless it is just a signed number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-][0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?$"


class LabelWriter:
    """A format for the labels. This one, for `--labels none`, makes no file."""

    name = ""  # of its entry in the output folder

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
        by_cluster = _arrow(table).sort_by("cluster")  # it is stable
        feather.write_feather(by_cluster, sink := io.BytesIO(), "uncompressed")
        return {self._piece(index): sink.getvalue()}

    def joins(self) -> Iterator[Work]:
        gathered, size, numbers = [], 0, itertools.count()
        for index in range(self.n_blocks):
            gathered.append(piece := self.destination.folder / self._piece(index))
            size += _mapped(piece).nbytes
            if size >= GATHERED_BYTES or index == self.n_blocks - 1:
                yield partial(self._split, gathered, self._numbered(next(numbers)))
                gathered, size = [], 0

    def _split(self, pieces: list[Path], name: str, clusters: tuple[int, int] = _ALL) -> None:
        """Write the `pieces`' rows of `clusters`, from the first up to the second."""
        parts = []
        for piece in map(_mapped, pieces):
            start, stop = np.searchsorted(piece["cluster"], clusters)
            parts.append(piece[start:stop])
        table = pa.concat_tables(parts).sort_by([(key, "ascending") for key in self.order])
        runs = np.unique(table["cluster"].to_numpy(), return_index=True, return_counts=True)
        for cluster, start, count in zip(*runs, strict=True):
            with self.destination.open(f"{self.name}/cluster={cluster}/{name}") as file:
                file.write(_parquet(table.slice(start, count).drop_columns("cluster")))


class ParquetByDistance(ParquetByCluster):
    """The same with one file for each cluster, whose nearest rows come first."""

    order = ("cluster", "distance")

    def joins(self) -> Iterator[Work]:
        pieces = [self.destination.folder / self._piece(index) for index in range(self.n_blocks)]
        sizes: Counter[int] = Counter()
        for piece in map(_mapped, pieces):
            clusters, counts = np.unique(piece["cluster"], return_counts=True)
            row_bytes = piece.nbytes // max(len(piece), 1)
            sizes.update(dict(zip(clusters.tolist(), counts * row_bytes, strict=True)))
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
            for index in range(self.n_blocks):
                file.write((self.destination.folder / self._piece(index)).read_bytes())


def _mapped(piece: Path) -> pa.Table:
    """A piece, none of whose values is read yet."""
    return feather.read_table(piece, memory_map=True)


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
