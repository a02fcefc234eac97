"""Which of a table's columns are the features."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.tables import totals
from kmeans.reading.tables.columns import QUANTITIES, Columns, refuse_repeats
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.matrix import Matrix, number_dtype
from kmeans.reading.tables.numerals import Notation
from kmeans.reading.tables.vectors.recognition import SURE
from kmeans.schema import Schema, feature_names
from kmeans.wording import mention

_WORDS = (Kind.TEXT, Kind.CATEGORIES)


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
            decimal=features.notation.decimal,
            weight_column=self.weight.names[0] if self.weight else None,
        )


class Table(Columns):
    """Columns, from which the options or a model select the features."""

    def select(self, options: ReadOptions) -> Selection:
        allowed = ["columns", "exclude", "keep", "categorical", "sample_weight", "by"]
        options.allow_only(allowed, self.name)
        excluded = options.exclude or ()
        kept = () if options.keep in (None, "all") else options.keep or ()
        unasked = (name for name in self.always_kept if name not in excluded)
        keys = options.by or ()
        require_names(keys, self.names, self.name, "by")
        kept = tuple(dict.fromkeys([*unasked, *kept, *keys]))
        weight = () if options.sample_weight is None else (options.sample_weight,)
        for option, names in ("exclude", excluded), ("keep", kept), ("sample_weight", weight):
            require_names(names, self.names, self.name, option)
        reasons = {
            **self.aside,
            **dict.fromkeys(kept, "kept"),
            **dict.fromkeys(keys, "the groups' keys"),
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
        scalars = [] if vectors else scalars
        for name in (*scalars, *weight):
            self._refuse_all_but_numbers(name)
        notation = self._notation([*scalars, *weight], choice.decimal)
        if scalars and options.columns is None and options.schema is None:
            texts = [it for it in self._others({*scalars, *excluded}) if self.kind_of(it) in _WORDS]
            totals.refuse_last_row(self, scalars, texts, notation)
        matrix = vectors.matrix(notation) if vectors else self._matrix(choice, notation)
        what = "column" if len(features) == 1 else "columns"
        what = "the lists of numbers in column" if matrix.list_width else what
        summary += vectors.remark if vectors else ""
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
        needs_names = self.has_header or (schema and (schema.categories or schema.dates))
        if not wanted or not (needs_names or set(wanted) <= set(self.names)):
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
        if not categorical and (chosen := self._vector_column(free, kept, numeric, model)):
            ids = (name for name in free if name != chosen and self.meaning_of(name) is Kind.IDS)
            reasons |= dict.fromkeys(ids, Kind.IDS.value)
            return [chosen]
        texts = [name for name in free if self.kind_of(name) is Kind.TEXT]
        self._take_census([name for name in texts if self._seeming(name) in QUANTITIES])
        reasons |= {name: self.meaning_of(name).value for name in free}
        if not categorical:
            reasons |= dict.fromkeys(filter(self._vectors, free), "may be vectors")
        features = [name for name in free if self.meaning_of(name) in QUANTITIES]
        for name in features:
            if self.kind_of(name) is Kind.TEXT and self.meaning_of(name) is Kind.NUMBERS:
                self._refuse_spoilt_numbers(name)
        if model and len(numeric) == model.n_features and numeric != features:
            if model.columns and len(features) == len(numeric):
                raise ValueError(
                    f"The model's features may be {listing(features)} or {listing(numeric)} of "
                    f"{self.name}. Give it the header that the model knows."
                )
            return numeric  # by position, ids and dates count too
        is_alone = len(self.names) == 1 and not categorical
        return numeric if is_alone and not features else features

    def _vector_column(
        self, free: list[str], kept: list[str], numeric: list[str], model: Schema | None
    ) -> str | None:
        """The column of vectors that outweighs the `numeric` ones."""
        candidates = list(filter(None, map(self._vectors, [*free, *kept])))
        others = [name for name in numeric if candidates and self.meaning_of(name) in QUANTITIES]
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
            return None
        width = found[0].even_width() if others else 0
        if 0 < width <= len(others) and not (model and model.n_features == width):
            raise ValueError(
                f"The features of {self.name} may be the lists in {found[0].name!r}, or "
                f"{listing(others)}. Name them with "
                + mention("{columns=...:read}, or leave the lists out with {exclude}.")
            )
        return found[0].name

    def _matrix(self, choice: Schema, notation: Notation) -> Matrix:
        names = choice.table_columns
        categories = {name: choice.categories[name] for name in names if name in choice.categories}
        days = {name: choice.dates[name] for name in names if name in choice.dates}
        dtypes: set[np.dtype] = {np.dtype(np.float32)} if categories else set()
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
