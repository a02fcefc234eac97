"""Numbers that are written as text: which cells are ones, and what they are worth."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions

from kmeans.wording import mention

MISSING = frozenset({*ConvertOptions().null_values, "None", "<NA>"})

_GROUP_MARKS = "'’\u00a0\u202f"  # not a plain space, which more often parts two numbers


def _grammar(decimal: str, group: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_GROUP_MARKS}][0-9]{{3}})+)"
    finite = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return rf"^[-+−]?(?:{finite}|(?i:inf|infinity|nan))$"


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|zł|Kč|元|円"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?)"
_SPACE = "[ \u00a0\u202f]*"
_TRUE = ["true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "sim"]
_FALSE = ["false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "não"]
# Such as (1.5), 1.5-, <1.5 or a lone ?: not numbers, yet no sign that a column is text.
_ALMOST_A_NUMBER = r"^[^\pL0-9]*[0-9.,]*[^\pL0-9]*$"
_ANY_NUMBER = re.compile("|".join(_NUMBER.values()))


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.match(cell))


class Spelling(Enum):
    """What a cell shows of its decimal mark."""

    WORD = auto()
    UNMARKED = auto()  # 12
    POINT = auto()  # 1.5
    COMMA = auto()  # 1,5
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()  # 1,234


_SURE = {".": Spelling.POINT, ",": Spelling.COMMA}


class Cell(NamedTuple):
    row: int
    text: str


@dataclass(frozen=True)
class Census:
    """What a column of text holds. Those of consecutive parts add up."""

    n_rows: int = 0
    n_numbers: int = 0
    n_words: int = 0  # not counting those that are almost numbers
    plain_integers: bool = True  # every cell is empty, or is what an int64 would print
    first: Mapping[Spelling, Cell] = field(default_factory=dict)
    n_flags: int = 0  # of the words, such as True and no
    units: frozenset[str] = frozenset()  # of the numbers: currencies and %
    total: float = 0  # of the numbers

    @classmethod
    def of(cls, cells: pa.Array, missing: frozenset[str] = MISSING) -> Census:
        # Patterns are slow, and most columns do without them.
        if missing == MISSING and (whole := plain_integers(cells)) is not None:
            row = pc.index(whole.is_valid(), True).as_py()
            first = {Spelling.UNMARKED: Cell(row, cells[row].as_py())} if row >= 0 else {}
            total = pc.sum(pc.cast(whole, pa.float64(), safe=False), min_count=0).as_py()
            return cls(len(cells), len(whole) - whole.null_count, 0, True, first, total=total)
        given = filled(cells, missing)
        n_filled = len(given) - given.null_count
        with suppress(pa.ArrowInvalid):
            total = pc.sum(_cast(given, pa.float64()), min_count=0).as_py()
            # These are all numbers, and the first few mostly settle the rest.
            first = _first_cells(given, _spellings(given[:100]))
            if Spelling.POINT in first:
                return cls(len(cells), n_filled, 0, False, first, total=total)
            if first and plain_integers(cells) is not None:
                return cls(len(cells), n_filled, 0, True, first, total=total)
        bare = _without_units(given)
        spellings = _spellings(bare)
        first = _first_cells(given, spellings)
        others = given.filter(spellings[Spelling.WORD])
        is_number = pc.invert(spellings[Spelling.WORD])
        words = others.filter(pc.invert(pc.match_substring_regex(others, _ALMOST_A_NUMBER)))
        are_flags = _starts_with_flag(others) and not _flags(others).null_count
        decimal = "," if Spelling.COMMA in first else "."
        numbers = bare.filter(is_number)
        numbers = numbers.filter(pc.match_substring_regex(numbers, _NUMBER[decimal]))
        return cls(
            n_rows=len(cells),
            n_numbers=n_filled - len(others),
            n_words=len(words),
            plain_integers=plain_integers(cells) is not None,
            first=first,
            n_flags=len(words) if are_flags else 0,
            units=frozenset() if bare is given else _units(given.filter(is_number)),
            total=pc.sum(_floats(numbers, decimal), min_count=0).as_py(),
        )

    @property
    def is_numeric(self) -> bool:
        return self.n_numbers >= max(1, self.n_words)

    @property
    def are_flags(self) -> bool:
        return 0 < self.n_flags == self.n_words and not self.n_numbers

    def __add__(self, below: Census) -> Census:
        later = {kind: Cell(self.n_rows + row, text) for kind, (row, text) in below.first.items()}
        return Census(
            self.n_rows + below.n_rows,
            self.n_numbers + below.n_numbers,
            self.n_words + below.n_words,
            self.plain_integers and below.plain_integers,
            {**later, **self.first},
            self.n_flags + below.n_flags,
            self.units | below.units,
            self.total + below.total,
        )


@dataclass(frozen=True)
class Notation:
    """How a table writes its numbers."""

    decimal: str = "."
    missing: frozenset[str] = MISSING

    def parse(self, cells: pa.Array, column: str, locate: Callable[[int], str]) -> pa.Array:
        """`cells` as float64, with nulls where they are missing."""
        numbers = self._numbers(filled(cells, self.missing), column, locate)
        if codes := [float(code) for code in self.missing - MISSING if _is_plain(code)]:
            numbers = pc.if_else(pc.is_in(numbers, pa.array(codes)), None, numbers)  # -999.0 too
        return numbers

    def _numbers(self, cells: pa.Array, column: str, locate: Callable[[int], str]) -> pa.Array:
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid):
                return _cast(cells, pa.float64())
        if _starts_with_flag(cells):
            numbers = _flags(cells)
            is_read = pc.or_(numbers.is_valid(), cells.is_null())
        else:
            numbers = _without_units(cells)
            is_read = pc.match_substring_regex(numbers, _NUMBER[self.decimal])
        if (row := pc.index(is_read, False).as_py()) >= 0:
            raise stray_cell(cells[row].as_py(), locate(row), column)
        return numbers if numbers.type == pa.float64() else _floats(numbers, self.decimal)


def _floats(numerals: pa.Array, decimal: str) -> pa.Array:
    group = "," if decimal == "." else "."
    numerals = pc.replace_substring_regex(numerals, f"[{group}{_GROUP_MARKS}]", "")
    numerals = pc.replace_substring(pc.replace_substring(numerals, ",", "."), "−", "-")
    return pc.cast(numerals, pa.float64())


def _starts_with_flag(cells: pa.Array) -> bool:
    return any(cell.lower() in _TRUE + _FALSE for cell in cells.drop_null()[:1].to_pylist())


def _flags(cells: pa.Array) -> pa.Array:
    """1 for a word such as True, 0 for its opposite, and null for any other."""
    places = pc.index_in(pc.utf8_lower(cells), pa.array(_TRUE + _FALSE, cells.type))
    return pc.less(places, len(_TRUE)).cast(pa.float64())


def _without_units(cells: pa.Array) -> pa.Array:
    """$5 as 5, and 5% as 0.05, which is what a spreadsheet holds in such a cell."""
    if not pc.any(pc.match_substring_regex(cells, f"{_CURRENCY}|%")).as_py():
        return cells
    cells = pc.replace_substring_regex(cells, rf"^\((.*(?:{_CURRENCY}|%).*)\)$", r"-\1")  # a debit
    cells = pc.replace_substring_regex(cells, f"^([-+−]?){_CURRENCY}{_SPACE}(.*[0-9])$", r"\1\2")
    cells = pc.replace_substring_regex(cells, f"([0-9]){_SPACE}{_CURRENCY}$", r"\1")
    return pc.replace_substring_regex(cells, f"([0-9]){_SPACE}%$", r"\1e-2")


def _units(numerals: pa.Array) -> frozenset[str]:
    found = pc.extract_regex(numerals, f"(?P<unit>{_CURRENCY}|%)").drop_null()
    return frozenset(pc.unique(pc.struct_field(found, "unit")).to_pylist())


def usual_mark(censuses: Iterable[Census], samples: Iterable[pa.Array]) -> str | None:
    """The decimal mark that columns show. Of two, it is the commoner in their first cells."""
    shown = {spelling for census in censuses for spelling in census.first}
    counts = {mark: 0 for mark in _SURE if _SURE[mark] in shown}
    for cells in samples if len(counts) > 1 else ():
        spellings = _spellings(_without_units(filled(cells.cast(pa.large_string()), MISSING)))
        for mark in counts:
            counts[mark] += pc.sum(spellings[_SURE[mark]], min_count=0).as_py()
    return max(counts, key=counts.__getitem__, default=None)


def stray_cell(text: str, place: str, column: str) -> ValueError:
    remedy = mention("If it stands for a missing value in a text file, pass {na_values=}", text)
    if is_number(text):
        remedy = mention("If its decimal mark is the right one, say so with {decimal=...}")
    remedy += mention(". Or correct it, or leave the column out with {exclude=}.", column)
    return ValueError(f"{text!r} at {place}, column {column!r}, is not a number. " + remedy)


def _is_plain(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", cell))


def filled(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(trimmed, pa.array(missing, trimmed.type))
    return pc.if_else(is_missing, None, trimmed) if pc.any(is_missing).as_py() else trimmed


def _spellings(cells: pa.Array) -> dict[Spelling, pa.Array]:
    point, comma = (pc.match_substring_regex(cells, _NUMBER[mark]) for mark in ".,")
    has_point, has_comma = (pc.match_substring(cells, mark) for mark in ".,")
    either = pc.and_(point, comma)
    return {
        Spelling.WORD: pc.invert(pc.or_(point, comma)),
        Spelling.UNMARKED: pc.and_not(either, pc.or_(has_point, has_comma)),
        Spelling.POINT: pc.and_not(point, comma),
        Spelling.COMMA: pc.and_not(comma, point),
        Spelling.POINT_OR_THOUSANDS: pc.and_(either, has_point),
        Spelling.COMMA_OR_THOUSANDS: pc.and_(either, has_comma),
    }


def _first_cells(cells: pa.Array, spellings: Mapping[Spelling, pa.Array]) -> dict[Spelling, Cell]:
    rows = {kind: pc.index(matches, True).as_py() for kind, matches in spellings.items()}
    return {kind: Cell(row, cells[row].as_py()) for kind, row in rows.items() if row >= 0}


def plain_integers(cells: pa.Array) -> pa.Array | None:
    """Text as int64, if every cell is empty or is what one would print."""
    if pc.any(is_empty := pc.equal(cells, "")).as_py():
        cells = pc.if_else(is_empty, None, cells)
    with suppress(pa.ArrowInvalid):
        whole = _cast(cells, pa.int64())
        return whole if whole.cast(cells.type).equals(cells) else None
    return None


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    cells[:10].cast(kind)  # a cast that fails goes on through every cell, slowly: fail early
    return cells.cast(kind)
