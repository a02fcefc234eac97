"""The keys of Hive folders, such as `year=2024`, as further columns of their files' table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from kmeans.reading.files import InputFile
from kmeans.reading.tables.file_tables import FilePart, FileTable
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.numerals import Census, Notation
from kmeans.reading.tables.selection import Selection


def with_keys(table: FileTable, found: Sequence[InputFile]) -> FileTable:
    by_file = [file.keys for file in found]
    names = dict.fromkeys(name for keys in by_file for name in keys if name not in table.names)
    values = {name: pa.array([keys.get(name) for keys in by_file], pa.string()) for name in names}
    return KeyedTable(table, values) if values else table


@dataclass(frozen=True)
class _KeyedPart:
    inner: FilePart
    keys: Mapping[str, pa.Scalar]

    @property
    def file(self) -> InputFile:
        return self.inner.file

    @property
    def n_rows(self) -> int:
        return self.inner.n_rows

    def load(self, columns: Sequence[str]) -> list[pa.ChunkedArray]:
        own = [name for name in columns if name not in self.keys]
        loaded = iter(self.inner.load(own) if own else ())
        return [
            pa.repeat(self.keys[name], self.n_rows) if name in self.keys else next(loaded)
            for name in columns
        ]

    def locate(self, row: int) -> str:
        return self.inner.locate(row)


class KeyedTable(FileTable):
    """`inner` and its `keys`, each with a value for each file. They are features only if named."""

    def __init__(self, inner: FileTable, keys: Mapping[str, pa.Array]) -> None:
        super().__init__(inner.name, [*inner.names, *keys])
        self._inner, self._keys, self.locate = inner, keys, inner.locate
        self.has_header, self.always_kept = inner.has_header, inner.always_kept
        self.missing, self.remark = inner.missing, inner.remark
        self.missing_levels = inner.missing_levels
        self._censuses = inner._censuses | {name: Census.of(keys[name]) for name in keys}
        self.aside = inner.aside | dict.fromkeys(keys, "a folder's key")

    def type_of(self, column: str) -> pa.DataType:
        if column not in self._keys:
            return self._inner.type_of(column)
        return pa.int64() if self.census(column).plain_integers else pa.string()

    def kind_of(self, column: str) -> Kind:
        return super().kind_of(column) if column in self._keys else self._inner.kind_of(column)

    def sample(self, column: str) -> pa.Array:
        return self._keys[column] if column in self._keys else self._inner.sample(column)

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        return self._inner.last_row(self._own(columns))  # the keys come last, and hold no totals

    def kept_type(self, column: str, selection: Selection) -> pa.DataType:
        is_key = column in self._keys
        return self.type_of(column) if is_key else self._inner.kept_type(column, selection)

    def parts(self, row_bytes: int) -> Sequence[FilePart]:
        types = {name: self.type_of(name) for name in self._keys}
        return [_KeyedPart(it, _values(it.file, types)) for it in self._inner.parts(row_bytes)]

    def check_reading(self, columns: Sequence[str], row_bytes: int) -> None:
        self._inner.check_reading(self._own(columns), row_bytes)

    def _own(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name not in self._keys]

    def _notation(self, columns: Sequence[str], usual_decimal: str) -> Notation:
        return self._inner._notation(self._own(columns), usual_decimal)

    def _reading_remedy(self) -> str:
        return self._inner._reading_remedy()


def _values(file: InputFile, types: Mapping[str, pa.DataType]) -> dict[str, pa.Scalar]:
    texts = file.keys
    return {key: pa.scalar(texts.get(key) or None, pa.string()).cast(types[key]) for key in types}
