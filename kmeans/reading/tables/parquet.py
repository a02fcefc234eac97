"""Parquet shards as one table. Their footers give the types and the row counts."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmeans.engine.arrays import first_rows
from kmeans.reading import chunks, files
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import require_names
from kmeans.reading.points import in_files
from kmeans.reading.tables.file_tables import FileTable
from kmeans.reading.tables.numerals import Census
from kmeans.reading.tables.selection import SAMPLE_ROWS, Selection, refuse_repeats

logger = logging.getLogger("kmeans")

# A row group decodes only from its start, so each piece of one pays for those above it. A large
# group is therefore cut into few pieces, for as long as that leaves them of a bearable size.
FEW_PIECES = 4
MOST_CHUNKS_A_PIECE = 4
BATCH_VALUES = 2**20


@dataclass(frozen=True)
class _ParquetPart:
    """Consecutive rows of a file: whole row groups, or a piece of one."""

    file: InputFile
    groups: range
    skip: int  # rows of the first group that lie above this part
    n_rows: int
    first_row: int  # within the file

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        with _open(self.file) as reader:
            table = pa.Table.from_batches(list(self._batches(reader, columns)))
        return [table[name].cast(_plain(table[name].type)) for name in columns]

    def locate(self, row: int) -> str:
        return f"row {self.first_row + row} of {self.file.name}"

    def _batches(self, reader: pq.ParquetFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        group = reader.metadata.row_group(self.groups[0])
        n_values = sum(group.column(index).num_values for index in range(group.num_columns))
        size = max(1, min(self.n_rows, BATCH_VALUES * group.num_rows // max(1, n_values)))
        start, stop = self.skip, self.skip + self.n_rows
        for batch in reader.iter_batches(size, self.groups, list(columns), use_threads=False):
            if start < len(batch):
                yield batch[max(0, start) : stop]
            start, stop = start - len(batch), stop - len(batch)
            if stop <= 0:
                return
        raise EOFError("it has shrunk since it was opened")


@dataclass(frozen=True)
class _Shard:
    file: InputFile
    types: dict[str, pa.DataType]
    indexes: list[str]
    groups: list[int]  # the rows in each

    @classmethod
    def open(cls, file: InputFile) -> _Shard:
        with _open(file) as reader:
            schema, footer = reader.schema_arrow, reader.metadata
        refuse_repeats(schema.names, file.name)
        saved = (schema.pandas_metadata or {}).get("index_columns", ())
        return cls(
            file,
            {field.name: _plain(field.type) for field in schema},
            [name for name in saved if isinstance(name, str)],
            [footer.row_group(index).num_rows for index in range(footer.num_row_groups)],
        )

    def parts(self, most: int) -> Iterator[_ParquetPart]:
        """Runs of small row groups, and pieces of large ones, of about `most` rows."""
        runs: list[list[int]] = []
        starts, n_rows = first_rows(self.groups), most
        for index in np.flatnonzero(self.groups).tolist():
            if n_rows + self.groups[index] > most:
                runs.append([])
                n_rows = 0
            runs[-1].append(index)
            n_rows += self.groups[index]
        for run in runs:
            groups, n_rows = range(run[0], run[-1] + 1), sum(self.groups[index] for index in run)
            piece = min(max(most, math.ceil(n_rows / FEW_PIECES)), MOST_CHUNKS_A_PIECE * most)
            for rows in chunks.slices(chunks.even_sizes(n_rows, piece)):
                size, first_row = rows.stop - rows.start, starts[run[0]] + rows.start
                yield _ParquetPart(self.file, groups, rows.start, size, first_row)


class ParquetTable(FileTable):
    def __init__(self, found: Sequence[InputFile], name: str) -> None:
        self._shards = [shard for shard in files.each(_Shard.open, found) if sum(shard.groups)]
        if not self._shards:
            raise ValueError(f"{name} has no rows. Give a file that holds the points.")
        names = dict.fromkeys(column for shard in self._shards for column in shard.types)
        super().__init__(name, list(names), [i for shard in self._shards for i in shard.indexes])
        self._types: dict[str, pa.DataType] = {}
        sizes = [sum(shard.groups) for shard in self._shards]
        self.locate = partial(in_files, [shard.file.name for shard in self._shards], sizes)

    def type_of(self, column: str) -> pa.DataType:
        """The type that holds the column's values in every shard."""
        if column not in self._types:
            holders = {shard.types[column]: shard for shard in self._holders(column)}
            schemas = [pa.schema({column: kind}) for kind in holders]
            try:
                unified = pa.unify_schemas(schemas, promote_options="permissive")
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                found = ", but ".join(f"{kind} in {s.file.name}" for kind, s in holders.items())
                raise ValueError(
                    f"Column {column!r} is {found}. Write the shards with one type, or exclude it."
                ) from error
            self._types[column] = unified[0].type
        return self._types[column]

    def sample(self, column: str) -> pa.Array:
        shard = self._holders(column)[0]
        n_rows = min(SAMPLE_ROWS, sum(shard.groups))
        head = _ParquetPart(shard.file, range(len(shard.groups)), 0, n_rows, 0)
        return head.load([column])[0].cast(self.type_of(column))

    def census(self, column: str) -> Census:
        counts = (
            partial(_census, part, column)
            if column in shard.types
            else partial(Census, part.n_rows)
            for shard in self._shards
            for part in shard.parts(max(shard.groups))
        )
        return sum(chunks.on_workers("check", counts), Census())

    def parts(self, selection: Selection) -> Sequence[_ParquetPart]:
        for shard in self._shards:
            wanted = [*selection.numeric, *selection.kept]
            require_names(wanted, list(shard.types), shard.file.name, "the reading of its shards")
        most = chunks.rows_per_chunk(selection.features.width * selection.features.dtype.itemsize)
        if (largest := max(max(shard.groups) for shard in self._shards)) > FEW_PIECES * most:
            logger.warning(
                "%s has row groups of up to %d rows, which are slow to read in pieces. "
                "Files written with row_group_size=%d read faster, and in less memory.",
                *(self.name, largest, most),
            )
        return [part for shard in self._shards for part in shard.parts(most)]

    def _holders(self, column: str) -> list[_Shard]:
        """The shards that have `column`, those that know its type first."""
        holders = (shard for shard in self._shards if column in shard.types)
        return sorted(holders, key=lambda shard: shard.types[column] == pa.null())


@contextmanager
def _open(file: InputFile) -> Iterator[pq.ParquetFile]:
    with readable(file.name), file.open() as stream:
        # Without a buffer size, pyarrow reads a row group's whole column at once.
        yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)


def _plain(kind: pa.DataType) -> pa.DataType:
    """`kind` without a dictionary or an extension around it."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return pa.large_string() if kind == pa.string_view() else kind


def _census(part: _ParquetPart, column: str) -> Census:
    return Census.of(part.load([column])[0].cast(pa.large_string()))
