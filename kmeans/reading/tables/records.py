"""Records, and arrays of vectors: tables with no kind of frame, whose results are arrays."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kmeans.kernels.arrays import DeviceArray
from kmeans.reading.conversion import is_a, is_sparse
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points
from kmeans.reading.tables.columns import SAMPLE_ROWS, refuse_repeats
from kmeans.reading.tables.frames import FramePoints, FrameTable
from kmeans.schema import Schema

_MOST_OTHER_COLUMNS = 10_000  # in a row; looking at a long column as one would take minutes


def open_records(given: Any, schema: Schema | None) -> RecordTable | None:
    """`given` as a table, if it is of these kinds. A lone record needs a model's `schema`."""
    if schema and (record := _record(given, schema)) is not None:
        return RecordTable(pd.DataFrame([record]), "the record")
    if isinstance(given, list | tuple) and given and all(isinstance(it, Mapping) for it in given):
        return RecordTable(pd.DataFrame(list(map(dict, given))), "the records")
    if not isinstance(given, np.ndarray | pd.api.extensions.ExtensionArray):
        return None
    if given.ndim == 1 and getattr(given.dtype, "names", None):
        return RecordTable(pd.DataFrame(_fields(given)), "the structured array")
    if given.dtype.kind == "O" and given.ndim and given.shape[1:] in ((), (1,)):
        cells = given.ravel()
        if not any(map(_is_number, cells[:SAMPLE_ROWS])):
            return RecordTable(pd.Series(cells).to_frame(), "the array", has_header=False)
    return None


class RecordTable(FrameTable):
    def __init__(self, frame: pd.DataFrame, name: str, has_header: bool = True) -> None:
        self.name = name
        super().__init__(frame, has_header=has_header)

    def points(self, options: ReadOptions) -> Points:
        return RecordPoints(self, options, self.select(options))


class RecordPoints(FramePoints):
    def labels_like(self, labels: DeviceArray) -> DeviceArray:
        return labels


def _record(given: Any, schema: Schema) -> dict[Any, Any] | None:
    if isinstance(given, pd.Series):
        if not _is_row(given, schema):
            return None
        refuse_repeats(list(map(str, given.index)), "the record")
        return dict(zip(given.index, given.to_numpy(), strict=True))
    if isinstance(given, np.void) and given.dtype.names:
        return {name: given[name] for name in given.dtype.names}
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        return dict(zip(given._fields, given, strict=True))
    holds_arrays = is_a(given, "h5py", "Group") or isinstance(given, np.lib.npyio.NpzFile)
    if not isinstance(given, Mapping) or holds_arrays or is_sparse(given):
        return None
    has_columns = schema.columns and schema.list_column is None
    holds_columns = has_columns and all(map(pd.api.types.is_list_like, given.values()))
    return None if holds_columns else dict(given)


def _is_row(series: pd.Series, schema: Schema) -> bool:
    """Whether `series` is a frame's row, as from `iloc`, and not one of its columns."""
    d, size = schema.n_features, len(series)
    wanted = schema.table_columns
    if size > d + _MOST_OTHER_COLUMNS or (len(wanted) == 1 and str(series.name) in wanted):
        return False
    if series.index.isin(wanted).any():  # though words that index their vectors may be any
        return size == 1 or not all(map(pd.api.types.is_list_like, series))
    # A column of numbers is one feature, so these can only be a row of several.
    has_names = series.index.inferred_type == "string"
    return d > 1 and (has_names or size == d) and any(map(_is_number, series))


def _is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Number | np.bool) and not pd.isna(cell)


def _fields(array: np.ndarray) -> dict[str, Any]:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    fields = {name: array[name] for name in array.dtype.names or ()}
    return {name: list(cells) if cells.ndim > 1 else cells for name, cells in fields.items()}
