"""Records of plain numbers as an array. A table's reader would take longer than labelling them."""

from __future__ import annotations

from typing import Any

import numpy as np

from kmeans.reading.conversion import is_a
from kmeans.schema import Schema

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_MOST_RECORDS = 2**12


def plain_rows(given: Any, schema: Schema) -> np.ndarray | None:
    """The rows that a table's reader would find in `given`, or None if only that can tell."""
    if schema.categories or schema.dates:
        return None
    rows = None
    if is_a(given, "pandas", "Series"):
        if (
            given.dtype in _FLOATS
            and len(given) > 1
            and tuple(given.index.tolist()) == schema.columns
        ):
            rows = given.to_numpy()[np.newaxis]
    elif type(given) is dict:
        rows = _from_dicts([given], schema)
    elif type(given) is list and 0 < len(given) <= _MOST_RECORDS and type(given[0]) is dict:
        rows = _from_dicts(given, schema)
    if rows is None or rows.shape[1:] != (schema.n_features,):
        return None
    return rows if np.isfinite(rows).all() else None


def _from_dicts(records: list[Any], schema: Schema) -> np.ndarray | None:
    if any(type(record) is not dict for record in records):
        return None
    if schema.list_column is None:
        return _from_lists([list(map(record.get, schema.columns or ())) for record in records])
    cells = [record.get(schema.list_column) for record in records]
    if all(type(cell) is np.ndarray and cell.shape == (schema.n_features,) for cell in cells):
        return np.array(cells) if all(cell.dtype in _FLOATS for cell in cells) else None
    are_lists = all(type(cell) is list and len(cell) == schema.n_features for cell in cells)
    return _from_lists(cells) if are_lists else None


def _from_lists(rows: list[Any]) -> np.ndarray | None:
    kinds: set[type] = set()
    for row in rows:
        kinds.update(map(type, row))
    if kinds == {np.float32}:
        return np.array(rows, np.float32)
    try:
        return np.array(rows, np.float64) if kinds <= {float, int, np.float64} else None
    except OverflowError:
        return None
