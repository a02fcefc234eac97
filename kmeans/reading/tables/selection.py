"""Which of a table's columns are the features."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.points import Points
from kmeans.reading.schema import Schema
from kmeans.reading.tables.matrix import Matrix, is_list, is_text, number_dtype
from kmeans.reading.tables.numerals import Census, Spelling, stray_cell
from kmeans.wording import mention, warn

SAMPLE_ROWS = 1000
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas calls a column with no name
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|key|row|rowid|level_0)|.*[a-z](Id|ID)")


class Kind(Enum):
    """What a column holds, in the words of the summary."""

    NUMBERS = "numbers"
    LISTS = "lists of numbers"
    FLAGS = "true or false"
    TEXT = "text"
    EMPTY = "empty"
    OTHER = "not numbers"


@dataclass(frozen=True)
class Selection:
    features: Matrix
    weight: Matrix | None
    kept: Sequence[str]
    summary: str

    @property
    def numeric(self) -> list[str]:
        """Every column that is read as numbers."""
        weight = self.weight.names if self.weight else ()
        return list(dict.fromkeys([*self.features.names, *weight]))

    @property
    def schema(self) -> Schema:
        if self.features.list_width:
            return Schema(self.features.width, list_column=self.features.names[0])
        return Schema(self.features.width, columns=tuple(self.features.names))


class Table(ABC):
    """Named columns, in a frame or in files."""

    has_header = True

    def __init__(self, name: str, names: Sequence[str], indexes: Sequence[str] = ()) -> None:
        self.name, self.names = name, names
        unnamed = itertools.takewhile(_UNNAMED.fullmatch, names)
        self.indexes = {*indexes, *unnamed, *filter(_SAVED_INDEX.fullmatch, names)}
        refuse_repeats(names, name)

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def sample(self, column: str) -> pa.Array:
        """Up to `SAMPLE_ROWS` of the first cells."""

    @abstractmethod
    def census(self, column: str) -> Census:
        """Of a whole column of text."""

    @abstractmethod
    def locate(self, row: int) -> str: ...

    @abstractmethod
    def _points(self, request: ReadOptions, selection: Selection) -> Points: ...

    def points(self, request: ReadOptions) -> Points:
        request.allow_only(["columns", "exclude", "keep", "sample_weight"], self.name)
        return self._points(request, self._select(request))

    def kind_of(self, column: str) -> Kind:
        kind = self.type_of(column)
        if is_list(kind):
            return Kind.OTHER if number_dtype(kind.value_type) is None else Kind.LISTS
        if number_dtype(kind) is not None:
            return Kind.FLAGS if pa.types.is_boolean(kind) else Kind.NUMBERS
        return Kind.TEXT if is_text(kind) else Kind.EMPTY if kind == pa.null() else Kind.OTHER

    def _select(self, request: ReadOptions) -> Selection:
        kept = () if request.keep in (None, "all") else request.keep or ()
        weight = () if request.sample_weight is None else (request.sample_weight,)
        roles = {"exclude": request.exclude or (), "keep": kept, "sample_weight": weight}
        for option, names in roles.items():
            require_names(names, self.names, self.name, option)
        reasons = {
            **dict.fromkeys(self.indexes, "a saved index"),
            **dict.fromkeys(kept, "kept"),
            **dict.fromkeys(weight, "the weights"),
            **dict.fromkeys(roles["exclude"], "excluded"),
        }
        if (features := self._asked_for(request)) is None:
            features = self._defaults(reasons)
        summary = self._summary(features, reasons)
        if not features:
            remedy = mention("Name the features with {columns=...:read}") + self._reading_remedy()
            raise ValueError(f"{self.name} has no numeric column to cluster. {summary} " + remedy)
        return Selection(
            self._matrix(features),
            self._matrix(weight, lists=False) if weight else None,
            self.names if request.keep == "all" else kept,
            f"Using {self._describe(features)} of {self.name}. {summary}".rstrip(),
        )

    def _asked_for(self, request: ReadOptions) -> Sequence[str] | None:
        if schema := request.schema:
            wanted = schema.columns if schema.list_column is None else (schema.list_column,)
            if wanted and (self.has_header or set(wanted) <= set(self.names)):
                require_names(wanted, self.names, self.name, "the model")
                return wanted
        if request.columns is None:
            return None
        require_names(request.columns, self.names, self.name, "columns")
        return [name for name in request.columns if name not in (request.exclude or ())]

    def _defaults(self, reasons: dict[str, str]) -> list[str]:
        """The features, among the columns without `reasons`. The others are given one."""
        kinds = {name: self.kind_of(name) for name in self.names if name not in reasons}
        lists = [name for name, kind in kinds.items() if kind is Kind.LISTS]
        if len(lists) > 1:
            raise ValueError(
                f"{self.name} has several columns of lists of numbers: {listing(lists)}. "
                + mention("Choose one with {columns=}.", lists[0])
            )
        if lists:
            numeric = [name for name, kind in kinds.items() if kind is Kind.NUMBERS]
            unused = [name for name in numeric if not self._looks_like_id(name)]
            self._warn_left_out(unused, f"the lists in {lists[0]!r} are the features")
            return lists
        for name, kind in kinds.items():
            if kind is Kind.TEXT:
                self._refuse_spoilt_numbers(name)
            if kind is not Kind.NUMBERS:
                reasons[name] = kind.value
        features = [name for name, kind in kinds.items() if kind is Kind.NUMBERS]
        if ids := [name for name in features if self._looks_like_id(name)]:
            warn(
                f"Column {listing(ids)} of {self.name} looks like a row id, but is used as a "
                + mention("feature. Carry it to the output with {keep=:read}, ", ids[0])
                + mention("drop it with {exclude}, or name the features with {columns}.")
            )
        if features:
            flags = [name for name, kind in kinds.items() if kind is Kind.FLAGS]
            self._warn_left_out(flags, "booleans are used only if named")
            texts = [name for name, kind in kinds.items() if kind is Kind.TEXT]
            numerals = list(filter(self._spells_quantities, texts))
            self._warn_left_out(numerals, "numbers stored as text are used only if named")
        return features

    def _warn_left_out(self, columns: Sequence[str], reason: str) -> None:
        if columns:
            warn(
                f"Left out {listing(columns)} of {self.name}: {reason}. Name the features with "
                + mention("{columns=...:read}, or confirm the choice with {exclude}.")
            )

    def _spells_quantities(self, column: str) -> bool:
        """Whether a column of text holds numbers, other than ids and codes such as 007."""
        cells = self.sample(column)
        census = Census.of(cells)
        if not (census.n_numbers and census.is_numeric) or _ID_NAME.fullmatch(column):
            return False
        return not pc.any(pc.match_substring_regex(cells.cast(pa.string()), "^0[0-9]")).as_py()

    def _refuse_spoilt_numbers(self, column: str) -> None:
        """One stray cell makes a library store numbers as text, which must not drop them."""
        sample = Census.of(self.sample(column))
        if sample.n_words > sample.n_numbers:
            return
        census = self.census(column)
        if census.is_numeric and (cell := census.first.get(Spelling.WORD)):
            raise stray_cell(cell.text, self.locate(cell.row), column)

    def _looks_like_id(self, column: str) -> bool:
        if not self._holds_integers(column):
            return False
        if _ID_NAME.fullmatch(column):
            return True
        cells = self.sample(column).drop_null()
        if is_text(cells.type):
            if pc.any(pc.match_substring_regex(cells, "^0[0-9]")).as_py():
                return True
            cells = cells.filter(pc.match_substring_regex(cells, "^[0-9]{1,18}$")).cast(pa.int64())
        return len(cells) >= 10 and bool((np.diff(np.asarray(cells)) == 1).all())

    def _holds_integers(self, column: str) -> bool:
        return bool(pa.types.is_integer(self.type_of(column)))

    def _matrix(self, names: Sequence[str], lists: bool = True) -> Matrix:
        dtypes = set()
        for name in names:
            kind, arrow_type = self.kind_of(name), self.type_of(name)
            if kind is Kind.LISTS and lists and len(names) == 1:
                return Matrix(
                    names, np.dtype(number_dtype(arrow_type.value_type)), self._width(name)
                )
            if kind in (Kind.LISTS, Kind.OTHER):
                raise TypeError(
                    f"Column {name!r} of {self.name} does not hold a number in each row. "
                    "Choose columns of numbers, or as the features one column of lists alone."
                )
            dtypes.add(np.dtype(number_dtype(arrow_type)))  # float64 for text
        return Matrix(names, np.result_type(*dtypes))

    def _width(self, column: str) -> int:
        if isinstance(kind := self.type_of(column), pa.FixedSizeListType):
            return int(kind.list_size)
        for length in pc.list_value_length(self.sample(column)).to_pylist():
            if length:
                return int(length)
        raise ValueError(
            f"The first rows of {self.name} have no numbers in column {column!r}. "
            "Drop its empty rows, or choose other columns."
        )

    def _describe(self, features: Sequence[str]) -> str:
        if self.kind_of(features[0]) is Kind.LISTS:
            return f"the lists of numbers in column {features[0]!r}"
        return f"column{'s' * (len(features) > 1)} {listing(features)}"

    def _summary(self, features: Sequence[str], reasons: dict[str, str]) -> str:
        used, left_out = set(features), defaultdict(list)
        for name in self.names:
            if name not in used:
                left_out[reasons.get(name, "not features")].append(name)
        groups = "; ".join(f"{listing(names)} ({reason})" for reason, names in left_out.items())
        return f"Left out: {groups or 'none'}."

    def _reading_remedy(self) -> str:
        """How the advice ends when no column holds numbers."""
        return "."


def refuse_repeats(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source} has more than one column named {listing(repeated)}. Rename them."
        )
