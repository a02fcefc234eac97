"""Files of typed columns, whose rows come in groups, as one table."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from kmeans.engine.arrays import first_rows
from kmeans.reading import chunks
from kmeans.reading.files import InputFile
from kmeans.reading.points import in_files
from kmeans.reading.tables.columns import SAMPLE_ROWS, refuse_repeats
from kmeans.reading.tables.file_tables import MOST_CHUNKS_A_PART, FileTable
from kmeans.wording import mention

logger = logging.getLogger("kmeans")

# A row group decodes only from its start, so each piece of one pays for those above it. A large
# group is therefore cut into few pieces, for as long as that leaves them of a bearable size.
FEW_PIECES = 4

# From the columns and the number of rows that are wanted, to batches that begin at some group.
Batches = Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class _ShardPart:
    """Consecutive rows of a file: whole row groups, or a piece of one."""

    file: InputFile
    batches: Batches
    skip: int  # rows of the first group that lie above this part
    n_rows: int
    first_row: int  # within the file
    absent: Set[str] = frozenset()  # the columns that only other files have

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        own = [name for name in columns if name not in self.absent]
        table, nulls = self._table(own) if own else {}, pa.chunked_array([pa.nulls(self.n_rows)])
        return [nulls if name in self.absent else _decoded(table[name]) for name in columns]

    def _table(self, columns: Sequence[str]) -> pa.Table:
        kept, start, stop = [], self.skip, self.skip + self.n_rows
        for batch in self.batches(columns, stop):
            if start < len(batch):
                kept.append(batch[max(0, start) : stop])
            start, stop = start - len(batch), stop - len(batch)
            if stop <= 0:
                return pa.Table.from_batches(kept)
        raise ValueError(f"{self.file.name} has shrunk since it was opened. Read it again.")

    def locate(self, row: int) -> str:
        return f"row {self.first_row + row} of {self.file.name}"


class Shard:
    """A file, the rows in each of its `groups`, and the `reader` for a run of those."""

    def __init__(
        self,
        file: InputFile,
        schema: pa.Schema,
        groups: list[int],
        reader: Callable[[range], Batches],
    ) -> None:
        refuse_repeats(schema.names, file.name)
        self.file, self.groups, self.reader = file, groups, reader
        self.types = {field.name: _plain(field.type) for field in schema}
        saved = (schema.pandas_metadata or {}).get("index_columns", ())
        self.indexes = [name for name in saved if isinstance(name, str)]

    def parts(self, most: int, absent: Set[str]) -> Iterator[_ShardPart]:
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
            piece = min(max(most, math.ceil(n_rows / FEW_PIECES)), MOST_CHUNKS_A_PART * most)
            for rows in chunks.slices(chunks.even_sizes(n_rows, piece)):
                size, first_row = rows.stop - rows.start, starts[run[0]] + rows.start
                yield _ShardPart(
                    self.file, self.reader(groups), rows.start, size, first_row, absent
                )


class ShardedTable(FileTable):
    """`size_option` is what sets the size of a group, where the format's writer has a choice."""

    is_by_row = False  # reading one column costs as much as reading all

    def __init__(self, shards: Sequence[Shard], name: str, size_option: str | None = None) -> None:
        self._shards = [shard for shard in shards if sum(shard.groups)]
        self._size_option = size_option
        if not self._shards:
            raise ValueError(f"{name} has no rows. Give a file that holds the points.")
        names = dict.fromkeys(column for shard in self._shards for column in shard.types)
        super().__init__(name, list(names), [i for shard in self._shards for i in shard.indexes])
        self._types: dict[str, pa.DataType] = {}
        self._samples: dict[str, pa.Array] = {}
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
        if column not in self._samples:
            shard = self._holders(column)[0]
            n_rows = min(SAMPLE_ROWS, sum(shard.groups))
            head = _ShardPart(shard.file, shard.reader(range(len(shard.groups))), 0, n_rows, 0)
            names = shard.types if self.is_by_row else [column]
            own = [name for name in names if self._holders(name)[0] is shard]
            # A copy, as a slice would keep its whole batch alive.
            rows = np.arange(n_rows)
            self._samples |= zip(own, (it.take(rows) for it in head.load(own)), strict=True)
        return self._samples[column].cast(self.type_of(column))

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        shard = self._shards[-1]
        group = int(np.flatnonzero(shard.groups)[-1])
        batches, skip = shard.reader(range(group, group + 1)), shard.groups[group] - 1
        return _ShardPart(shard.file, batches, skip, 1, 0, self._absent(shard)).load(columns)

    def parts(self, row_bytes: int) -> Sequence[_ShardPart]:
        most = chunks.rows_per_chunk(row_bytes)
        return [part for shard in self._shards for part in shard.parts(most, self._absent(shard))]

    def check_reading(self, columns: Sequence[str], row_bytes: int) -> None:
        for column, shard in itertools.product(columns, self._shards):
            if column not in shard.types:
                raise ValueError(
                    f"{shard.file.name} has no column {column!r}, but "
                    f"{self._holders(column)[0].file.name} has, as when a table gains a column. "
                    + mention("Drop it with {exclude=:read} and do not {keep} it, or ", column)
                    + "read the table with its own library, which fills in missing values."
                )
        most = chunks.rows_per_chunk(row_bytes)
        largest = max(max(shard.groups) for shard in self._shards)
        if self._size_option and largest > FEW_PIECES * most:
            logger.warning(
                "%s has row groups of up to %d rows, which are slow to read in pieces. "
                "Files written with %s=%d read faster, and in less memory.",
                *(self.name, largest, self._size_option, most),
            )

    def _absent(self, shard: Shard) -> Set[str]:
        return set(self.names) - shard.types.keys()

    def _holders(self, column: str) -> list[Shard]:
        """The shards that have `column`, those that know its type first."""
        holders = (shard for shard in self._shards if column in shard.types)
        return sorted(holders, key=lambda shard: shard.types[column] == pa.null())


def _plain(kind: pa.DataType) -> pa.DataType:
    """`kind` without a dictionary or an extension around it."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return pa.large_string() if kind == pa.string_view() else kind


def _decoded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = _plain(cells.type)
    if pa.types.is_dictionary(cells.type):  # Arrow cannot look up views, which Polars writes
        cells = cells.cast(pa.dictionary(cells.type.index_type, kind))
    return cells if cells.type == kind else cells.cast(kind)
