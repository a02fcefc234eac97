"""A table's columns as rows of numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.kernels.arrays import DeviceArray
from kmeans.reading.chunks import masked
from kmeans.reading.tables.dates import days
from kmeans.reading.tables.levels import indicators
from kmeans.reading.tables.numerals import Notation
from kmeans.schema import feature_names
from kmeans.wording import mention


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """The dtype that holds values of `kind`, if they are numbers."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(kind.to_pandas_dtype())
    return np.dtype(np.float64) if pa.types.is_decimal(kind) else None


@dataclass(frozen=True)
class Matrix:
    """A recipe for rows of numbers, which a worker applies to its part of a table."""

    names: Sequence[str]
    dtype: np.dtype
    notation: Notation
    list_width: int | None = None  # if the one column holds lists
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    dates: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def width(self) -> int:
        return self.list_width or len(feature_names(self.names, self.categories))

    @property
    def meta(self) -> DeviceArray:
        """None of the rows that it builds."""
        return np.empty((0, self.width), self.dtype)

    def build(self, columns: Iterable[pa.Array], locate: Callable[[int], str]) -> np.ndarray:
        """The rows of `columns`, with NaN or a mask for nulls. `locate` names one of them."""
        if self.list_width:
            (lists,) = columns
            return self._from_lists(lists, locate)
        return self.stacked(columns, locate).copy("C")

    def stacked(self, columns: Iterable[pa.Array], locate: Callable[[int], str]) -> np.ndarray:
        """The same for columns of numbers, but still laid out column by column."""
        features: list[np.ndarray] = []
        for name, cells in zip(self.names, columns, strict=True):
            if levels := self.categories.get(name):
                features.extend(indicators(cells, levels, self.notation.missing).astype(self.dtype))
            elif format := self.dates.get(name):
                features.append(days(cells, format, self.notation, name, locate))
            elif is_text(cells.type):
                features.append(self._numbers(self.notation.parse(cells, name, locate)))
            else:
                features.append(self._numbers(cells))
        rows = np.stack([np.ma.getdata(values) for values in features]).T
        if not any(map(np.ma.is_masked, features)):
            return rows
        return masked(rows, np.stack(list(map(np.ma.getmaskarray, features)), 1))

    def _from_lists(self, lists: pa.Array, locate: Callable[[int], str]) -> np.ndarray:
        name = self.names[0]
        if lists.null_count == len(lists):
            lists = pa.nulls(len(lists), pa.list_(pa.float64()))
        if not is_list(lists.type):
            raise ValueError(
                f"Column {name!r} holds something else than lists of numbers, at or below "
                f"{locate(0)}. Make every cell a list of {self.width} numbers."
            )
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        is_filled = lengths > 0  # an empty list is missing, as a null is
        for row in np.flatnonzero(is_filled & (lengths != self.width))[:1].tolist():
            raise ValueError(
                f"Column {name!r} has {lengths[row]} numbers at {locate(row)}, but {self.width} in "
                "its first list. Give every row the same length. If it is not the features, drop "
                + mention("it with {exclude=:read}, or name them with {columns}.", name)
            )
        values = pc.list_flatten(lists)
        if not is_filled.all():  # those have no values, and a null position takes a null
            valid = np.repeat(is_filled, self.width)
            values = values.take(pa.array(np.cumsum(valid) - 1, mask=~valid))
        return self._numbers(values).reshape(-1, self.width)

    def _numbers(self, cells: pa.Array) -> np.ndarray:
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string())  # the direct cast does not round to the nearest float
        if cells.type != (kind := pa.from_numpy_dtype(self.dtype)):  # even an idle cast takes time
            cells = cells.cast(kind, safe=self.dtype.kind != "f")
        if self.dtype.kind == "f" or not cells.null_count:
            return np.asarray(cells)
        zero = self.dtype.type(0).item()
        return masked(np.asarray(cells.fill_null(zero)), np.asarray(cells.is_null()))
