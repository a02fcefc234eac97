"""What a model remembers of its input, to read new data the same way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Schema:
    """Which numbers were the features. `read_as` applies it.

    How a file was spelled (delimiter, encoding, ...) belongs to that file, and is not here.
    Nor are storage options, which may hold secrets.
    """

    n_features: int
    columns: tuple[str, ...] | None = None  # a name for each feature
    list_column: str | None = None  # or the one column that holds them all
    variable: str | None = None
    feature_dim: str | None = None
    nodata: float | None = None
    overrides_fill: bool = False  # the user chose `nodata`, so a file's own fill value is ignored
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # columns' levels
    dates: Mapping[str, str] = field(default_factory=dict)  # columns of days, and their text format
    ids: tuple[str, ...] = field(default=(), compare=False)  # columns that are carried along
    decimal: str = field(default=".", compare=False)  # for a few cells of text that do not show it
    weight_column: str | None = field(default=None, compare=False)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Schema:
        fields = dict(stored)
        fields |= {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        categories = stored.get("categories", {})
        fields["categories"] = {column: tuple(levels) for column, levels in categories.items()}
        return cls(**fields)

    @property
    def table_columns(self) -> tuple[str, ...]:
        """The columns that a table's features are made of."""
        if self.list_column is not None:
            return (self.list_column,)
        sources = {name: column for column in self.categories for name in self.features([column])}
        return tuple(dict.fromkeys(sources.get(name, name) for name in self.columns or ()))

    def features(self, columns: Iterable[str]) -> tuple[str, ...]:
        return feature_names(columns, self.categories)

    def narrowed(self, names: tuple[str, ...]) -> Schema:
        """The same, with only the features of these `names`."""
        columns = replace(self, columns=names).table_columns
        return replace(
            self,
            n_features=len(names),
            columns=names,
            categories={name: it for name, it in self.categories.items() if name in columns},
            dates={name: it for name, it in self.dates.items() if name in columns},
        )

    def places_of_levels(self) -> dict[str, slice]:
        """Where each category's levels stand among the features."""
        places = {}
        for column, levels in self.categories.items():
            first = (self.columns or ()).index(self.features([column])[0])
            places[column] = slice(first, first + len(levels))
        return places


def feature_names(
    columns: Iterable[str], categories: Mapping[str, Sequence[str]]
) -> tuple[str, ...]:
    """A column's own name, or one such as ``region=East`` for each of a category's levels."""
    names: list[str] = []
    for column in columns:
        levels = categories.get(column)
        names += [f"{column}={level}" for level in levels] if levels else [column]
    return tuple(names)
