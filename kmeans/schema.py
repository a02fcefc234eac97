"""What a model remembers of its input, to read new data the same way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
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

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Schema:
        columns = stored.get("columns")
        return cls(**{**stored, "columns": None if columns is None else tuple(columns)})
