"""A column of vectors as lists of numbers, or an error that names it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.tables.matrix import Matrix, is_text, number_dtype
from kmeans.reading.tables.numerals import MISSING, filled
from kmeans.reading.tables.vectors.recognition import BITS, PRINTED_OBJECT, as_stored, storage
from kmeans.wording import mention

_OPENING = r"^([A-Za-z][\w.]*)?[(\[{]"
# All but the numbers of array([1.5], shape=(1,)), array('f', [1.5]) or [tensor(1.5, dtype=float)]
_WRAPPING = rf"(?s)\],\s*\w+=.*\)$|,\s*\w+=[^,)]*|{_OPENING}('\w',)?|[A-Za-z][\w.]*\("


class VectorMatrix(Matrix):
    """The recipe for a column whose vectors are not plain lists."""

    def build(self, columns: Iterable[pa.Array], locate: Callable[[int], str]) -> np.ndarray:
        decoder = Decoder(self.names[0], locate, self.notation.missing)
        return super().build(map(decoder.lists, columns), locate)


@dataclass(frozen=True)
class Decoder:
    """Decodes the cells of `column`. `locate` names one of them."""

    column: str
    locate: Callable[[int], str]
    missing: frozenset[str] = MISSING

    def lists(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """A list of numbers for each cell, or a null. Those of a matrix come row by row."""
        kind = storage(cells.type)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), pa.large_list(pa.float64()))
        cells = as_stored(cells.cast(pa.large_string()) if is_text(kind) else cells)
        if is_text(kind):
            return self._from_text(filled(cells, self.missing))
        if pa.types.is_struct(kind) and kind.num_fields == 1:
            return self.lists(pc.struct_field(cells, 0))
        if pa.types.is_nested(kind) and not pa.types.is_struct(kind):
            return self._flat(cells)
        if pa.types.is_struct(kind):
            raise self._unreadable(kind)
        raise self._error(
            "holds bytes that may be vectors, but do not tell their dtype. Unpack them into lists, "
            "as with numpy.frombuffer"
        )

    def _flat(self, lists: pa.Array) -> pa.Array:
        """Take off the lists, and the structs of one field, between a cell and its numbers."""
        items, starts = lists, np.arange(len(lists) + 1)
        while pa.types.is_nested(kind := items.type):
            if kind.num_fields > 1 or pa.types.is_map(kind):
                raise self._unreadable(lists.type)
            if pa.types.is_struct(kind):
                items = pc.struct_field(items, 0)
            else:
                ends = np.cumsum(pc.list_value_length(items).fill_null(0))
                items, starts = pc.list_flatten(items), np.concatenate([[0], ends])[starts]
        if is_text(kind):
            items = self._numbers(items.cast(pa.large_string()), starts)
        elif number_dtype(kind) is None:
            raise self._unreadable(lists.type)
        return pa.LargeListArray.from_arrays(starts, items, mask=lists.is_null())

    def _from_text(self, cells: pa.Array) -> pa.Array:
        if (row := _first(pc.match_substring_regex(cells, PRINTED_OBJECT))) >= 0:
            raise self._error(
                f"has a Series or a sparse row as it is printed, at {self.locate(row)}. Save the "
                "vectors again as lists of all their numbers, with tolist() or toarray()"
            )
        if (row := _first(pc.match_substring(cells, "..."))) >= 0:
            raise self._error(
                f"has an array that was printed with '...' for most of its numbers, at "
                f"{self.locate(row)}. Save the vectors again as lists, with tolist(), or in Parquet"
            )
        is_open = pc.match_substring_regex(cells, _OPENING)
        is_closed = pc.is_in(pc.utf8_slice_codeunits(cells, -1), pa.array([*")]}"], cells.type))
        if (row := _first(pc.and_not(is_open, is_closed))) >= 0:
            raise self._error(
                f"has a list that is not closed, at {self.locate(row)}. It was cut short, or split "
                "at its commas for want of quotes. Save it again"
            )
        if pc.any(pc.match_substring(cells, "(")).as_py():
            cells = pc.replace_substring_regex(cells, _WRAPPING, "")
        if pc.any(is_bits := pc.match_substring_regex(cells, BITS)).as_py():
            cells = pc.if_else(is_bits, pc.replace_substring_regex(cells, ".", r"\0,"), cells)
        if pc.any(pc.match_substring_regex(cells, "(?i)^[^0-9]*(true|false)")).as_py():
            for digit, word in enumerate(["false", "true"]):
                cells = pc.replace_substring_regex(cells, rf"(?i)(np\.)?{word}_?", str(digit))
        cells = pc.utf8_trim(cells, "[](){},;| \t\r\n")
        # Only a cell without commas is split elsewhere, so that 1,5;2,5 is an error.
        if not pc.all(has_commas := pc.match_substring(cells, ",")).as_py():
            spaced = pc.replace_substring(pc.replace_substring(cells, ";", " "), "|", " ")
            joined = pc.binary_join(pc.ascii_split_whitespace(spaced), pa.scalar(",", cells.type))
            cells = pc.if_else(has_commas, cells, joined)
        return self._flat(pc.split_pattern(pc.if_else(pc.equal(cells, ""), None, cells), ","))

    def _numbers(self, items: pa.Array, starts: np.ndarray) -> pa.Array:
        items = filled(pc.utf8_trim(items, "\"') \t\r\n"), self.missing)
        try:
            return items.cast(pa.float64())
        except pa.ArrowInvalid as error:
            text = str(error).partition("'")[2].rpartition("' as a")[0]
            row = int(np.searchsorted(starts, pc.index(items, text).as_py(), "right")) - 1
            raise self._error(
                f"looks like vectors, but {reprlib.repr(text)} at {self.locate(max(row, 0))} is "
                "not a number. Write each vector as a list of all its numbers, like [0.5, 1.5]"
            ) from None

    def _unreadable(self, kind: pa.DataType) -> ValueError:
        return self._error(f"may hold vectors, but as {kind}. Make each a list of all its numbers")

    def _error(self, fault: str) -> ValueError:
        return ValueError(
            f"Column {self.column!r} {fault}. If it is not the features, drop it with "
            + mention("{exclude=:read}, or name them with {columns}.", self.column)
        )


def _first(matches: pa.Array) -> int:
    return int(pc.index(matches, True).as_py())
