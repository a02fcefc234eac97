"""Tell a map of one band from a matrix, which also has two dimensions."""

from __future__ import annotations

import re
from typing import Any

from kmeans.reading.options import ReadOptions

# What names, CF's `axis` and `standard_name`, and units say of an axis.
_NORTH = re.compile(r"(?i)(grid_|nav_|r|x)?lat(itude)?|northing|projection_y_.*|degrees?_?n(orth)?")
_EAST = re.compile(r"(?i)(grid_|nav_|r|x)?long?(itude)?|easting|projection_x_.*|degrees?_?e(ast)?")


def is_one_band(array: Any, options: ReadOptions) -> bool:
    """Whether a DataArray or a stored array is a map, and neither axis is asked for as features."""
    dims = tuple(map(str, array.dims or ()))
    if len(dims) != 2 or "band" in dims or options.feature_dim not in (None, "band"):
        return False
    if options.schema and options.schema.feature_dim in dims:
        return False
    # Bare x and y also name a matrix's axes, but in that order.
    is_placed = "grid_mapping" in array.attrs or "spatial_ref" in array.coords
    letters = tuple(dim.lower() for dim in dims)
    if letters == ("y", "x") or (is_placed and letters == ("x", "y")):
        return True
    north, east = _along(array, _NORTH, "Y"), _along(array, _EAST, "X")
    return bool(north and east) and north | east == set(dims)


def _along(array: Any, words: re.Pattern[str], axis: str) -> set[str]:
    """The dimensions along which that direction changes."""
    dims = {str(dim) for dim in array.dims if words.fullmatch(str(dim))}
    for name, each in array.coords.items():
        said = name, each.attrs.get("standard_name"), each.attrs.get("units")
        if each.attrs.get("axis") == axis or any(words.fullmatch(str(word)) for word in said):
            dims.update(map(str, each.dims or ()))
    return dims
