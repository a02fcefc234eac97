"""The keys of groups: find them in columns or arrays, and number the rows by them.

A key is a tuple of plain values, one for each column. A missing value is None.
"""

from __future__ import annotations

import datetime
import math
import operator
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from toolz import identity, partition_all

from kmeans.engine.arrays import fresh_name
from kmeans.engine.schedulers.graph import FAN_IN, combine
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.reading import Points, chunks
from kmeans.reading.conversion import as_array, is_a, is_array
from kmeans.reading.objects import open_frame
from kmeans.reading.tables.frames import cells_of
from kmeans.wording import mention, must_be

Key: TypeAlias = tuple[Any, ...]
Cells: TypeAlias = Sequence[pa.Array]  # of some consecutive rows, column by column

_STORABLE = (str, int, float, bytes, Decimal, datetime.date)
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_UNKNOWN = object()


@dataclass(frozen=True)
class RowKeys:
    """Each row's key. The `parts` are `Cells`: all in one, or delayed ones for a lazy source."""

    names: tuple[str, ...]
    parts: Sequence[Any]
    arrays: Sequence[DeviceArray] = ()  # the columns, if they came beside the points

    @classmethod
    def in_columns(cls, points: Points, names: tuple[str, ...]) -> RowKeys:
        if points.values is not None:
            return cls(names, points.source.each_part(list, names))  # type: ignore[attr-defined]
        return cls(names, list(map(dask.delayed(cells_in), points.lazy_columns(names))))

    @classmethod
    def beside(cls, points: Points, given: Any) -> RowKeys:
        """From an array, a series or a frame with an entry for each of the `points`."""
        _check_index(given, getattr(points.source, "frame", None))
        names = _names_of(given)
        arrays: Sequence[DeviceArray]
        if is_a(given, "xarray", "DataArray"):
            given = _by_pixel(given, getattr(points, "grid", None))
        if is_a(given, "dask.dataframe", "Series", "DataFrame"):
            frame = given.to_frame() if given.ndim == 1 else given
            parts = list(map(dask.delayed(cells_in), frame.to_delayed()))
            arrays = [_lazy_column(parts, *column) for column in enumerate(frame.dtypes)]
        elif isinstance(given, da.Array):
            _check_shape(given)
            table = given[:, None] if given.ndim == 1 else given.rechunk({1: -1})
            frames = map(dask.delayed(pd.DataFrame), chunks.blocks_of(table))
            parts, arrays = list(map(dask.delayed(cells_in), frames)), list(table.T)
        else:
            parts = [cells := _cells_of_array(given)]
            arrays = list(map(_as_array, cells))
        return cls(names or default_names(len(arrays)), parts, arrays)

    @property
    def is_lazy(self) -> bool:
        return dask.is_dask_collection(self.parts[0])

    def census(self, scheduler: Scheduler) -> tuple[Counter[Key], tuple[int, ...]]:
        """The rows that each key has, and those of each part. It reads only the keys."""
        if not self.is_lazy:
            found = _census(self.parts[0])
            return found, (found.total(),)
        sums = list(map(dask.delayed(_census, name="kmeans-keys"), self.parts))
        sizes = list(map(dask.delayed(Counter.total), sums))
        while len(sums) > 1:
            sums = [dask.delayed(combine)(*some) for some in partition_all(FAN_IN, sums)]
        found, *counted = compute(*sums, *sizes, on=scheduler)
        return found, tuple(counted)

    def numbers(self, index: KeyIndex, sizes: Sequence[float] | None = None) -> DeviceArray:
        """Each row's place in the `index`. Lazy parts have these `sizes`, if they are known."""
        if not self.is_lazy:
            return index.numbers(self.parts[0])
        if self.arrays and not sizes:
            sizes = self.arrays[0].chunks[0]
        shared = dask.delayed(index, name=fresh_name("keys"), traverse=False)
        numbered = [dask.delayed(KeyIndex.numbers)(shared, part) for part in self.parts]
        layout, meta = [sizes or [math.nan] * len(numbered)], np.empty(0, np.int32)
        return chunks.from_calls("keys", [identity] * len(numbered), layout, meta, numbered)


@dataclass(frozen=True)
class KeyIndex:
    """Numbers the known `keys`. Text matches the number, date or flag that it spells."""

    keys: Sequence[Key]

    @classmethod
    def of(cls, keys: Iterable[Key]) -> KeyIndex:
        """With the keys in ascending order, and missing values last."""
        return cls(sorted(keys, key=lambda key: [(v is None, isinstance(v, str), v) for v in key]))

    def numbers(self, cells: Cells) -> np.ndarray:
        """Each row's place among the keys, or -1."""
        keys, places = _distinct(cells)
        known = self._places
        found = [
            known[key] if key in known else known.get(self._respelled(key), -1) for key in keys
        ]
        return np.array(found, np.int32)[places]

    def _respelled(self, key: Key) -> Key:
        return tuple(
            value if value in own else other.get((isinstance(value, str), _text(value)), _UNKNOWN)
            for value, (own, other) in zip(key, self._values, strict=False)
        )

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @cached_property
    def _values(self) -> list[tuple[set[Any], dict[tuple[bool, str], Any]]]:
        """Each column's values, and the same by what a value of the other kind would spell."""
        return [
            (set(own), {(not isinstance(it, str), _text(it)): it for it in own if it is not None})
            for own in zip(*self.keys, strict=True)
        ]


def default_names(count: int, taken: Sequence[str] = ()) -> tuple[str, ...]:
    """`group`, `group_2` and so on, for keys that have no names."""
    names = ("group", *(f"group_{number + 2}" for number in range(count + len(taken))))
    return tuple(name for name in names if name not in taken)[:count]


def cells_in(frame: pd.DataFrame) -> Cells:
    return [cells_of(column) for _, column in frame.items()]


def _names_of(given: Any) -> tuple[str, ...]:
    if hasattr(given, "columns"):
        return tuple(map(str, getattr(given, "column_names", given.columns)))
    name = None if isinstance(given, da.Array) else getattr(given, "name", None)
    is_free = isinstance(name, str) and name not in ("", "row", "cluster", "distance")
    return (str(name),) if is_free else ()


def _cells_of_array(given: Any) -> Cells:
    if isinstance(given, pd.MultiIndex | range | tuple):
        given = list(given)
    elif isinstance(given, pd.Index | pd.api.extensions.ExtensionArray):
        given = pd.Series(given)
    if not isinstance(given, list | np.ndarray):
        if table := open_frame(given, None):
            return table.each_part(list, table.names)[0]
        if not is_array(given):
            raise TypeError(must_be("by", "columns' names, an array of keys, or a model", given))
        given = to_host(as_array(given))
    if isinstance(given, np.ndarray):
        _check_shape(given)
    return cells_in(pd.DataFrame(given)) or [pa.nulls(0)]


def _as_array(cells: pa.Array) -> np.ndarray:
    is_rounded = pa.types.is_integer(cells.type) and cells.null_count  # as NumPy would use floats
    return np.array(cells.to_pylist(), object) if is_rounded else np.asarray(cells)


def _lazy_column(parts: Sequence[Any], place: int, dtype: Any) -> da.Array:
    meta = np.empty(0, dtype if isinstance(dtype, np.dtype) else object)
    calls = [lambda cells: _as_array(cells[place]).astype(meta.dtype)] * len(parts)
    return chunks.from_calls("keys", calls, [[math.nan] * len(parts)], meta, parts)


def _by_pixel(keys: Any, grid: Any) -> DeviceArray:
    if grid is None:
        return keys.data
    from kmeans.preprocessing.pixel_weights import by_coordinate

    try:
        return by_coordinate(keys, grid)
    except ValueError as error:
        fault = mention("{by} does not have one key for each pixel. ")
        raise ValueError(fault + "Give it the points' dimensions and coordinates.") from error


def _check_shape(keys: DeviceArray) -> None:
    if keys.ndim not in (1, 2):
        raise ValueError(mention("{by} must have a key a row, not the shape {}.", keys.shape))


def _check_index(keys: Any, frame: Any) -> None:
    are_alike = all(hasattr(each, "iat") for each in (keys, frame)) and len(keys) == len(frame)
    if are_alike and not keys.index.equals(frame.index):
        raise ValueError(
            mention("{by} has another index than the DataFrame. Align it with ")
            + ".loc[frame.index], or convert it with .to_numpy() to go by position."
        )


def _census(cells: Cells) -> Counter[Key]:
    keys, places = _distinct(cells)
    found = Counter[Key]()
    for key, count in zip(keys, np.bincount(places, minlength=len(keys)).tolist(), strict=True):
        found[key] += count
    return found


def _distinct(cells: Cells) -> tuple[list[Key], np.ndarray]:
    """The keys that occur, of which some may be equal, and each row's place among those."""
    values, places = _encoded(cells[0])
    keys: list[Key] = [(value,) for value in values]
    for values, further in map(_encoded, cells[1:]):
        pairs, places = np.unique(places * len(values) + further, return_inverse=True)
        firsts, seconds = (each.tolist() for each in np.divmod(pairs, max(len(values), 1)))
        keys = list(map(operator.add, (keys[i] for i in firsts), ((values[i],) for i in seconds)))
    return keys, places


def _encoded(cells: pa.Array) -> tuple[list[Any], np.ndarray]:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells.type, pa.BaseExtensionType):  # such as periods, intervals and UUIDs
        cells = cells_of(cells.to_pandas().astype("string"))
    if pa.types.is_nested(cells.type):
        raise TypeError(mention("{by} has lists or records. Give it a plain value in each cell."))
    if pa.types.is_null(cells.type) or pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float64())
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    return list(map(_plain, encoded.dictionary.to_pylist())), np.asarray(encoded.indices, np.int64)


def as_stored(key: Any) -> Any:
    """A key as a frame holds it, such as a period or NaN, in the form that `Models` has."""
    if isinstance(key, tuple):
        return tuple(map(as_stored, key))
    if isinstance(key, np.datetime64):
        key = pd.Timestamp(key)
    return _plain(key.item() if isinstance(key, np.generic) else key)


def _plain(value: Any) -> Any:
    if pd.isna(value) or value == "":
        return None
    return value if isinstance(value, _STORABLE) else str(value)


def _text(value: Any) -> str:
    """One spelling for a value as a frame holds it and as a text file writes it."""
    text = str(value).strip().removesuffix(" 00:00:00")
    if _NUMERAL.fullmatch(text):
        whole, _, fraction = text.partition(".")
        return f"{whole[0] == '-'} {whole.lstrip('-0')}.{fraction.rstrip('0')}"
    return text.lower() if text.lower() in ("true", "false") else text
