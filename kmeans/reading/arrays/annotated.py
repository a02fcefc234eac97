"""Other libraries' variables, whose attributes would be lost if they were taken as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kmeans.reading.arrays.markers import Markers
from kmeans.reading.arrays.netcdf import unwritten_value, valid_range
from kmeans.reading.conversion import is_a, is_array
from kmeans.reading.validation import real_array


def with_markers(given: Any) -> tuple[Any, Markers]:
    """`given` as an array of its stored values, and what its attributes say of those."""
    if isinstance(given, list | tuple) and given and _attributes(given[0]):
        given = list(map(_true_values, given))  # each row has its own
    if (attributes := _attributes(given)) is None:
        return real_array("points", given, keeps_bfloat16=True), Markers()
    values = real_array("points", _stored_values(given))
    if not hasattr(given, "dimensions"):  # as NetCDF's variables have
        return values, Markers.of(attributes, values.dtype)
    unwritten, valid = unwritten_value(values.dtype), valid_range(attributes, values.dtype)
    return values, Markers.of(attributes, values.dtype, unwritten, valid)


def dimensions(given: Any) -> tuple[str, ...] | None:
    """The names of its dimensions, if each has one of its own."""
    names = getattr(given, "dimensions", None) or getattr(given, "dims", None)
    return names if isinstance(names, tuple) and len(set(names)) == len(names) else None


def _attributes(given: Any) -> Mapping[Any, Any] | None:
    if is_a(given, "netCDF4", "Variable") or is_a(given, "scipy.io._netcdf", "netcdf_variable"):
        return dict(given.__dict__)
    attributes = getattr(given, "attrs", None) if is_array(given) else None
    return attributes if isinstance(attributes, Mapping) else None


def _stored_values(given: Any) -> Any:
    """Its values, still packed, whether or not its library is set to unpack them."""
    if is_a(given, "netCDF4", "Variable"):
        unpacks = given.scale
        given.set_auto_scale(False)
        try:
            return given[...]
        finally:
            given.set_auto_scale(unpacks)
    if is_a(given, "scipy.io._netcdf", "netcdf_variable"):
        return given.data.astype(given.data.dtype.type)  # a copy, as the file may be mapped
    # Unlike its conversion, indexing pads an h5netcdf variable that is shorter than its dimension.
    return given[...] if is_a(given, "h5netcdf", "Variable") else given


def _true_values(row: Any) -> Any:
    values, markers = with_markers(row)
    return np.reshape(markers.true_values(values.reshape(1, -1)), values.shape)
