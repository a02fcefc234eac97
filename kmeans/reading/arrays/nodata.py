"""No-data values: a row whose features all equal one is missing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np

from kmeans.engine.arrays import fresh_name
from kmeans.kernels.arrays import DeviceArray, is_cupy, working_dtype
from kmeans.reading.chunks import masked
from kmeans.reading.options import ReadOptions

FILL_ATTRIBUTES = ("_FillValue", "nodata", "missing_value", "nodatavals")


def fill_value(attributes: Mapping[Any, Any], unwritten: Any = None) -> float | None:
    """The value that a file declares, else the one that its `unwritten` cells have.

    Zarr and HDF5 put zero in those unless told otherwise, so zero there declares nothing.
    """
    for declared in [*map(attributes.get, FILL_ATTRIBUTES), unwritten or None]:
        values = np.asarray(declared).ravel()
        if values.size and values.dtype.kind in "iuf" and not np.isnan(values[0]):
            value: float = values[0].item()
            return value
    return None


def choose(options: ReadOptions, fill: float | None) -> tuple[float | None, bool]:
    """The no-data value, and whether it is the user's choice rather than a file's `fill`."""
    schema = options.schema
    if options.nodata is not None:
        return None if math.isnan(options.nodata) else options.nodata, True
    if schema and (schema.overrides_fill or fill is None):
        return schema.nodata, schema.overrides_fill
    return fill, False


def describe(nodata: float | None) -> str:
    return "" if nodata is None else f" A point whose features are all {nodata} is missing."


def blank_out(rows: DeviceArray, nodata: float | None) -> DeviceArray:
    """`rows`, with the no-data ones NaN or masked. The input is not changed."""
    if nodata is None:
        return rows
    if is_cupy(getattr(rows, "_meta", rows)) and rows.dtype.kind != "f":
        rows = rows.astype(working_dtype(rows.dtype))  # CuPy has no masked arrays
    if isinstance(rows, da.Array):
        return rows.map_blocks(blank_out, nodata, name=fresh_name("nodata"), meta=rows._meta)
    with np.errstate(over="ignore"):
        missing = (rows == nodata).all(axis=1)
    if not missing.any():
        return rows
    if rows.dtype.kind == "f":
        rows = rows.copy()
        rows[missing] = np.nan
        return rows
    return masked(rows, np.ma.getmaskarray(rows) | np.ma.filled(missing, True)[:, None])
