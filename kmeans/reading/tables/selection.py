"""Which of a table's columns are the features."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.points import Source
from kmeans.reading.tables import dates, kinds
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.levels import FEW_LEVELS, MOST_LEVELS, levels_in
from kmeans.reading.tables.matrix import Matrix, is_text, number_dtype
from kmeans.reading.tables.numerals import MISSING, Census, Notation, Spelling, stray_cell
from kmeans.reading.tables.vectors.column import VectorColumn
from kmeans.reading.tables.vectors.recognition import SURE
from kmeans.schema import Schema, feature_names
from kmeans.wording import mention, warn

Found = TypeVar("Found")

SAMPLE_ROWS = 1000
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas calls a column with no name
_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_QUANTITIES = (Kind.NUMBERS, Kind.FLAGS)


@dataclass(frozen=True)
class Selection:
    """The columns of a table that one reading uses, by their role."""

    features: Matrix
    weight: Matrix | None
    kept: Sequence[str]
    summary: str
    ids: Sequence[str] = ()  # those that are kept without being asked for

    @property
    def numeric(self) -> list[str]:
        """Every column that is read as numbers."""
        weight = self.weight.names if self.weight else ()
        return list(dict.fromkeys([*self.features.names, *weight]))

    @property
    def schema(self) -> Schema:
        features = self.features
        return Schema(
            features.width,
            None if features.list_width else feature_names(features.names, features.categories),
            features.names[0] if features.list_width else None,
            categories=features.categories,
            dates=features.dates,
            ids=tuple(self.ids),
            weight_column=self.weight.names[0] if self.weight else None,
        )


class Table(Source, ABC):
    """Named columns, in a frame or in files."""

    has_header = True
    always_kept: Sequence[str] = ()  # what names a row in this format, such as a vector's word
    missing = MISSING  # the cells of text that are
    remark = ""  # on its rows, for the summary

    def __init__(self, name: str, names: Sequence[str], indexes: Sequence[str] = ()) -> None:
        self.name, self.names = name, names
        unnamed = itertools.takewhile(_UNNAMED.fullmatch, names)
        saved = [*indexes, *unnamed, *filter(_SAVED_INDEX.fullmatch, names)]
        self.aside = dict.fromkeys(saved, "a saved index")  # features only if named, and why
        self._vector_columns: dict[str, VectorColumn | None] = {}
        self._meanings: dict[str, Kind] = {}
        refuse_repeats(names, name)

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType: ...

    @abstractmethod
    def sample(self, column: str) -> pa.Array:
        """Up to `SAMPLE_ROWS` of the first cells."""

    @abstractmethod
    def census(self, column: str) -> Census:
        """What all the cells of a column of text hold."""

    @abstractmethod
    def each_part(
        self, look: Callable[[Sequence[pa.Array]], Found], columns: Sequence[str]
    ) -> list[Found]:
        """One pass: what `look` finds in each part's cells of these `columns`."""

    def kind_of(self, column: str) -> Kind:
        """What its type says."""
        return kinds.kind_of_type(self.type_of(column))

    def meaning_of(self, column: str) -> Kind:
        """What its name and its cells say too. Numbers may be ids, and text may be numbers."""
        if column not in self._meanings:
            self._meanings[column] = self._find_meaning(column)
        return self._meanings[column]

    def select(self, options: ReadOptions) -> Selection:
        allowed = ["columns", "exclude", "keep", "categorical", "sample_weight"]
        options.allow_only(allowed, self.name)
        excluded = options.exclude or ()
        kept = () if options.keep in (None, "all") else options.keep or ()
        unasked = (name for name in self.always_kept if name not in excluded)
        kept = tuple(dict.fromkeys([*unasked, *kept]))
        weight = () if options.sample_weight is None else (options.sample_weight,)
        for option, names in ("exclude", excluded), ("keep", kept), ("sample_weight", weight):
            require_names(names, self.names, self.name, option)
        reasons = {
            **self.aside,
            **dict.fromkeys(kept, "kept"),
            **dict.fromkeys(weight, "the weights"),
            **dict.fromkeys(excluded, "excluded"),
        }
        if choice := self._of_the_model(options.schema):
            ids = [name for name in choice.ids if name in self.names and name not in reasons]
        else:
            choice = self._chosen(options, reasons)
            ids = [name for name in self.names if reasons.get(name) == Kind.IDS.value]
        features = choice.table_columns
        ids = [name for name in ids if name not in features and options.keep is None]
        reasons |= dict.fromkeys(ids, f"{Kind.IDS.value}, kept")
        summary = self._summary(features, reasons)
        if not features:
            remedy = mention("Name the features with {columns=...:read}") + self._reading_remedy()
            raise ValueError(f"{self.name} has no numeric column to cluster. {summary} " + remedy)

        scalars = [name for name in features if name not in {*choice.categories, *choice.dates}]
        vectors = self._vectors(features[0]) if len(features) == len(scalars) == 1 else None
        scalars = [*(() if vectors else scalars), *weight]
        for name in scalars:
            self._refuse_all_but_numbers(name)
        notation = self._notation(scalars)
        matrix = vectors.matrix(notation) if vectors else self._matrix(choice, notation)
        what = "column" if len(features) == 1 else "columns"
        what = "the lists of numbers in column" if matrix.list_width else what
        return Selection(
            matrix,
            self._matrix(Schema(1, weight), notation) if weight else None,
            self.names if options.keep == "all" else (*kept, *ids),
            f"Using {what} {listing(features)} of {self.name}. {summary}",
            ids,
        )

    def _of_the_model(self, schema: Schema | None) -> Schema | None:
        """The `schema`, if it names columns that are to be found by their names."""
        wanted = schema.table_columns if schema else ()
        if not wanted or not (self.has_header or set(wanted) <= set(self.names)):
            return None
        require_names(wanted, self.names, self.name, "the model")
        return schema

    def _chosen(self, options: ReadOptions, reasons: dict[str, str]) -> Schema:
        """The features that the `options` name, or else the default ones."""
        excluded = options.exclude or ()
        if options.categorical == "all":
            categorical = list(filter(self._has_few_levels, self._others(reasons)))
        else:
            require_names(options.categorical or (), self.names, self.name, "categorical")
            categorical = [name for name in options.categorical or () if name not in excluded]

        days: list[str] = []
        if options.columns is None:
            features = self._defaults(reasons, categorical, options.schema)
        else:
            require_names(options.columns, self.names, self.name, "columns")
            features = [name for name in options.columns if name not in excluded]
            others = [it for it in features if it not in categorical and not self._vectors(it)]
            days = [name for name in others if self.meaning_of(name) is Kind.DATES]
            categorical += [name for name in others if name not in days and self._are_words(name)]
        features = list(dict.fromkeys([*features, *categorical]))
        categories = self._levels([name for name in features if name in categorical])
        names = feature_names(features, categories)
        refuse_repeats(names, self.name)
        formats = {name: self._date_format(name) for name in days}
        return Schema(len(names), names, categories=categories, dates=formats)

    def _others(self, taken: Container[str]) -> list[str]:
        return [name for name in self.names if name not in taken]

    def _defaults(
        self, reasons: dict[str, str], categorical: Sequence[str], model: Schema | None
    ) -> list[str]:
        """The default features. `reasons` says why columns are left out, and this adds to it."""
        free = self._others({*reasons, *categorical})
        kept = [name for name, reason in reasons.items() if reason == "kept"]
        numeric = [name for name in free if self.kind_of(name) is Kind.NUMBERS]
        if not categorical and (chosen := self._vector_column(free, kept, numeric)):
            ids = (name for name in free if name != chosen and self.meaning_of(name) is Kind.IDS)
            reasons |= dict.fromkeys(ids, Kind.IDS.value)
            return [chosen]
        reasons |= {name: self.meaning_of(name).value for name in free}
        features = [name for name in free if self.meaning_of(name) in _QUANTITIES]
        # A model without names has only its width to say whether it took ids and dates too.
        if model and len(features) != model.n_features == len(numeric):
            return numeric
        is_alone = len(self.names) == 1 and not categorical
        return numeric if is_alone and not features else features

    def _find_meaning(self, column: str) -> Kind:
        kind = self.kind_of(column)
        if kind is Kind.TEXT:
            cells = self.sample(column)
            sample = Census.of(cells.cast(pa.large_string()), self.missing)
            if sample.are_flags and self.census(column).are_flags:
                return Kind.FLAGS
            is_numeric = sample.n_words <= sample.n_numbers and self.census(column).is_numeric
            if not is_numeric or self._vectors(column):
                return kinds.kind_of_text(column, cells)
        elif kind is not Kind.NUMBERS or not kinds.may_be_no_quantity(column, self.type_of(column)):
            return kind
        meaning = kinds.kind_of_numbers(column, self.sample(column))
        if kind is Kind.TEXT and meaning is Kind.NUMBERS:
            self._refuse_spoilt_numbers(column)
        return meaning

    def _are_words(self, column: str) -> bool:
        """Whether a column that is named as a feature can only be a category."""
        if self.meaning_of(column) in _QUANTITIES:
            return False
        if self.kind_of(column) is Kind.TEXT:
            return not Census.of(self.sample(column).cast(pa.large_string())).is_numeric
        return self.kind_of(column) is Kind.CATEGORIES

    def _has_few_levels(self, column: str) -> bool:
        """Whether it is text or a category whose first cells repeat."""
        if self.meaning_of(column) not in (Kind.TEXT, Kind.CATEGORIES):
            return False
        cells = self.sample(column)
        return 1 < len(levels_in(self.missing, [cells])[0]) <= min(FEW_LEVELS, len(cells) / 2)

    def _levels(self, columns: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Each column's, in order. Where its first cells have too many, no pass is made."""
        for column in columns:
            if self.kind_of(column) in (Kind.LISTS, Kind.OTHER):
                raise TypeError(f"Column {column!r} of {self.name} cannot be a category.")
            self._refuse_many_levels(column, levels_in(self.missing, [self.sample(column)])[0])
        by_part = self.each_part(partial(levels_in, self.missing), columns) if columns else []
        levels = {}
        for column, *found in zip(columns, *by_part, strict=True):
            levels[column] = tuple(sorted(set().union(*found)))
            self._refuse_many_levels(column, levels[column])
        return levels

    def _refuse_many_levels(self, column: str, levels: Sized) -> None:
        if len(levels) > MOST_LEVELS:
            raise ValueError(
                f"Column {column!r} of {self.name} has more than {MOST_LEVELS} levels, which is too"
                + mention(" many for a category. Merge the rare ones, or {exclude} it.")
            )

    def _date_format(self, column: str) -> str:
        cells = self.sample(column)
        formats = dates.formats_of(kinds.texts(cells)) if is_text(cells.type) else []
        if len(formats) > 1:
            raise ValueError(
                f"The first dates in column {column!r} of {self.name} do not show whether the day "
                "or the month comes first. Write them as in 2021-03-04."
            )
        return formats[0] if formats else dates.ISO

    def _vector_column(self, free: list[str], kept: list[str], numeric: list[str]) -> str | None:
        """The column of vectors that outweighs the `numeric` ones."""
        candidates = list(filter(None, map(self._vectors, [*free, *kept])))
        others = [name for name in numeric if candidates and self.meaning_of(name) in _QUANTITIES]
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

    def _refuse_spoilt_numbers(self, column: str) -> None:
        """Raise for numerals that cannot all be read alike, rather than leave them out."""
        census = self.census(column)
        if cell := census.first.get(Spelling.WORD):
            raise stray_cell(cell.text, self.locate(cell.row), column)
        if len(census.units) > 1:
            raise ValueError(
                f"Column {column!r} of {self.name} mixes {listing(sorted(census.units))}. "
                + mention("Convert it to one unit, or leave it out with {exclude=}.", column)
            )

    def _refuse_all_but_numbers(self, column: str) -> None:
        if self.kind_of(column) not in (*_QUANTITIES, Kind.TEXT, Kind.EMPTY):
            raise TypeError(
                f"Column {column!r} of {self.name} does not hold a number in each row. "
                "Choose columns of numbers, or as the features one column of lists alone."
            )

    def _matrix(self, choice: Schema, notation: Notation) -> Matrix:
        names = choice.table_columns
        categories = {name: choice.categories[name] for name in names if name in choice.categories}
        days = {name: choice.dates[name] for name in names if name in choice.dates}
        dtypes = {np.dtype(np.float32)} if categories else set()
        for name in names:
            if name not in categories:  # text has no dtype, and so gets float64
                dtypes.add(np.dtype(None if name in days else number_dtype(self.type_of(name))))
        return Matrix(names, np.result_type(*dtypes), notation, categories=categories, dates=days)

    def _summary(self, features: Sequence[str], reasons: dict[str, str]) -> str:
        used, left_out = set(features), defaultdict(list)
        for name in self.names:
            if name not in used:
                left_out[reasons.get(name, "not features")].append(name)
        groups = "; ".join(f"{listing(names)} ({reason})" for reason, names in left_out.items())
        summary = f"Left out: {groups or 'none'}.{self.remark}"
        words = [*left_out[Kind.TEXT.value], *left_out[Kind.CATEGORIES.value]]
        if few := list(filter(self._has_few_levels, words)):
            summary += f" The option categorical (--categorical) could add {listing(few)}."
        return summary

    def _notation(self, columns: Sequence[str]) -> Notation:
        """How `columns` write their numbers, if they are text."""
        texts = (self.sample(name) for name in columns if self.kind_of(name) is Kind.TEXT)
        spellings = {it for cells in texts for it in Census.of(cells.cast(pa.large_string())).first}
        has_commas = Spelling.COMMA in spellings and Spelling.POINT not in spellings
        return Notation("," if has_commas else ".")

    def _reading_remedy(self) -> str:
        """How the advice ends when no column holds numbers."""
        return "."


def refuse_repeats(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source} has more than one column named {listing(repeated)}. Rename them."
        )
