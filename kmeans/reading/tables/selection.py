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
from kmeans.reading.points import Source
from kmeans.reading.tables.matrix import Matrix, is_list, is_text, number_dtype
from kmeans.reading.tables.numerals import Census, Notation, Spelling, stray_cell
from kmeans.reading.tables.vectors.column import VectorColumn
from kmeans.reading.tables.vectors.recognition import SURE
from kmeans.schema import Schema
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
    """The columns of a table that one reading uses, by their role."""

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


class Table(Source, ABC):
    """Named columns, in a frame or in files."""

    has_header = True
    always_kept: Sequence[str] = ()  # what names a row in this format, such as a vector's word

    def __init__(self, name: str, names: Sequence[str], indexes: Sequence[str] = ()) -> None:
        self.name, self.names = name, names
        unnamed = itertools.takewhile(_UNNAMED.fullmatch, names)
        saved = [*indexes, *unnamed, *filter(_SAVED_INDEX.fullmatch, names)]
        self.aside = dict.fromkeys(saved, "a saved index")  # features only if named, and why
        self._vector_columns: dict[str, VectorColumn | None] = {}
        refuse_repeats(names, name)

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def sample(self, column: str) -> pa.Array:
        """Up to `SAMPLE_ROWS` of the first cells."""

    @abstractmethod
    def census(self, column: str) -> Census:
        """What all the cells of a column of text hold."""

    def kind_of(self, column: str) -> Kind:
        kind = self.type_of(column)
        if is_list(kind):
            return Kind.OTHER if number_dtype(kind.value_type) is None else Kind.LISTS
        if number_dtype(kind) is not None:
            return Kind.FLAGS if pa.types.is_boolean(kind) else Kind.NUMBERS
        return Kind.TEXT if is_text(kind) else Kind.EMPTY if kind == pa.null() else Kind.OTHER

    def select(self, options: ReadOptions) -> Selection:
        options.allow_only(["columns", "exclude", "keep", "sample_weight"], self.name)
        kept = () if options.keep in (None, "all") else options.keep or ()
        unasked = (name for name in self.always_kept if name not in (options.exclude or ()))
        kept = tuple(dict.fromkeys([*unasked, *kept]))
        weight = () if options.sample_weight is None else (options.sample_weight,)
        roles = {"exclude": options.exclude or (), "keep": kept, "sample_weight": weight}
        for option, names in roles.items():
            require_names(names, self.names, self.name, option)
        reasons = {
            **self.aside,
            **dict.fromkeys(kept, "kept"),
            **dict.fromkeys(weight, "the weights"),
            **dict.fromkeys(roles["exclude"], "excluded"),
        }
        if (features := self._asked_for(options)) is None:
            features = self._defaults(reasons)
        summary = self._summary(features, reasons)
        if not features:
            remedy = mention("Name the features with {columns=...:read}") + self._reading_remedy()
            raise ValueError(f"{self.name} has no numeric column to cluster. {summary} " + remedy)
        vectors = self._vectors(features[0]) if len(features) == 1 else None
        scalars = [*(() if vectors else features), *weight]
        for name in scalars:
            self._refuse_all_but_numbers(name)
        notation = self._notation(scalars)
        matrix = vectors.matrix(notation) if vectors else self._matrix(features, notation)
        what = "column" if len(features) == 1 else "columns"
        what = "the lists of numbers in column" if matrix.list_width else what
        return Selection(
            matrix,
            self._matrix(weight, notation) if weight else None,
            self.names if options.keep == "all" else kept,
            f"Using {what} {listing(features)} of {self.name}. {summary}",
        )

    def _asked_for(self, options: ReadOptions) -> Sequence[str] | None:
        if schema := options.schema:
            wanted = schema.columns if schema.list_column is None else (schema.list_column,)
            if wanted and (self.has_header or set(wanted) <= set(self.names)):
                require_names(wanted, self.names, self.name, "the model")
                return wanted
        if options.columns is None:
            return None
        require_names(options.columns, self.names, self.name, "columns")
        wanted = tuple(name for name in options.columns if name not in (options.exclude or ()))
        for name in wanted:
            self._refuse_words(name)
        return wanted

    def _defaults(self, reasons: dict[str, str]) -> list[str]:
        """The default features. `reasons` says why columns are left out, and this adds to it."""
        columns = defaultdict(list)
        for name in self.names:
            if name not in reasons:
                columns[self.kind_of(name)].append(name)
        features = columns[Kind.NUMBERS]
        free = [name for names in columns.values() for name in names]
        kept = [name for name, reason in reasons.items() if reason == "kept"]
        if chosen := self._vector_column(free, kept, features):
            return [chosen]
        for name in columns[Kind.TEXT]:
            self._refuse_spoilt_numbers(name)
        reasons |= {name: kind.value for kind, names in columns.items() for name in names}
        if ids := [name for name in features if self._looks_like_id(name)]:
            warn(
                f"Column {listing(ids)} of {self.name} looks like a row id, but is used as a "
                + mention("feature. Carry it to the output with {keep=:read}, ", ids[0])
                + mention("drop it with {exclude}, or name the features with {columns}.")
            )
        if features:
            self._warn_left_out(columns[Kind.FLAGS], "booleans are used only if named")
            numerals = list(filter(self._spells_quantities, columns[Kind.TEXT]))
            self._warn_left_out(numerals, "numbers stored as text are used only if named")
        return features

    def _vector_column(self, free: list[str], kept: list[str], numeric: list[str]) -> str | None:
        """The column of vectors that outweighs the `numeric` ones."""
        candidates = list(filter(None, map(self._vectors, [*free, *kept])))
        others = [name for name in numeric if candidates and not self._looks_like_id(name)]
        strong = [it for it in candidates if it.claim > len(others)]
        found = [it for it in strong if it.name in free]
        found = [it for it in found if it.claim == SURE] or found
        if len(found) > 1:
            names = [vectors.name for vectors in found]
            raise ValueError(
                f"{self.name} has several columns of lists of numbers: {listing(names)}. "
                + mention("Choose one with {columns=}.", names[0])
            )
        # Lists that are kept may also be tags, or a place, that just go along with the numbers.
        found = found or [it for it in strong if it.even_width() > len(others)]
        if len(found) != 1:
            weak = [it.name for it in candidates if it.name in free]
            self._warn_left_out(weak, "its cells may be vectors, but may as well be other things")
            return None
        self._warn_left_out(others, f"the lists in {found[0].name!r} are the features")
        return found[0].name

    def _vectors(self, column: str) -> VectorColumn | None:
        if column not in self._vector_columns:
            self._vector_columns[column] = self._find_vectors(column)
        return self._vector_columns[column]

    def _find_vectors(self, column: str) -> VectorColumn | None:
        kind = self.kind_of(column)
        if column in self.aside or kind not in (Kind.LISTS, Kind.TEXT, Kind.OTHER):
            return None
        cells = self.sample(column)
        is_blank = kind is Kind.TEXT and not Census.of(cells.cast(pa.large_string())).first
        if is_blank:
            cells = pa.array([it.text for it in self.census(column).first.values()], pa.string())
        vectors = VectorColumn(column, self.name, self.type_of(column), cells)
        return vectors if vectors.claim else None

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
        return not _has_leading_zeros(cells.cast(pa.string()))

    def _refuse_spoilt_numbers(self, column: str) -> None:
        """Raise for a column of numbers that a stray cell made text, rather than leave it out."""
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
            if _has_leading_zeros(cells):
                return True
            cells = cells.filter(pc.match_substring_regex(cells, "^[0-9]{1,18}$")).cast(pa.int64())
        return len(cells) >= 10 and bool((np.diff(np.asarray(cells)) == 1).all())

    def _holds_integers(self, column: str) -> bool:
        return bool(pa.types.is_integer(self.type_of(column)))

    def _refuse_all_but_numbers(self, column: str) -> None:
        if self.kind_of(column) not in (Kind.LISTS, Kind.OTHER):
            return
        if pa.types.is_dictionary(self.sample(column).type):
            raise TypeError(
                f"Column {column!r} of {self.name} is a category. If its values are quantities, "
                "convert them with astype(float). If not, give each a column, as with "
                "pandas.get_dummies."
            )
        raise TypeError(
            f"Column {column!r} of {self.name} does not hold a number in each row. "
            "Choose columns of numbers, or as the features one column of lists alone."
        )

    def _refuse_words(self, column: str) -> None:
        """Raise for a column of words, whose first would else be reported as a stray cell."""
        if self.kind_of(column) is not Kind.TEXT or column in self.aside or self._vectors(column):
            return
        sample = Census.of(self.sample(column).cast(pa.large_string()))
        if sample.n_words and not sample.n_numbers and not self.census(column).n_numbers:
            word = sample.first[Spelling.WORD].text
            raise ValueError(
                f"Column {column!r} of {self.name} holds text: {word!r} is not a number, nor is any"
                " other cell. Give each category a column, as with pandas.get_dummies."
            )

    def _matrix(self, names: Sequence[str], notation: Notation) -> Matrix:
        dtypes = {np.dtype(number_dtype(self.type_of(name))) for name in names}  # float64 for text
        return Matrix(names, np.result_type(*dtypes), notation)

    def _summary(self, features: Sequence[str], reasons: dict[str, str]) -> str:
        used, left_out = set(features), defaultdict(list)
        for name in self.names:
            if name not in used:
                left_out[reasons.get(name, "not features")].append(name)
        groups = "; ".join(f"{listing(names)} ({reason})" for reason, names in left_out.items())
        return f"Left out: {groups or 'none'}."

    def _notation(self, columns: Sequence[str]) -> Notation:
        """How `columns` write their numbers, if they are text."""
        return Notation()

    def _reading_remedy(self) -> str:
        """How the advice ends when no column holds numbers."""
        return "."


def _has_leading_zeros(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, "^0[0-9]")).as_py())


def refuse_repeats(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source} has more than one column named {listing(repeated)}. Rename them."
        )
