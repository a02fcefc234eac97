"""Match a DataArray of weights to a raster's pixels by their coordinates."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from kmeans.reading.options import listing
from kmeans.wording import mention


def by_coordinate(weights: xr.DataArray, grid: xr.DataArray) -> Any:
    """A weight for each pixel of `grid`, in C order. Either side may be stacked."""
    if weights.ndim == 1 and not weights.coords and weights.size == grid.size:
        return weights.data  # nothing but their positions says whose they are
    # Unstacking a level with many values would take far more room than the weights.
    is_same = all(_has_same_index(weights, grid, dim) for dim in weights.dims)
    weights = weights if is_same else weights.unstack()
    known = {*grid.dims, *grid.coords}
    lone = [dim for dim, size in weights.sizes.items() if size == 1 and dim not in known]
    weights = weights.squeeze(lone, drop=True)
    places = {dim: _places(weights, grid, dim) for dim in weights.dims}
    matched = weights.variable.isel(places).set_dims(dict(grid.sizes))
    return matched.transpose(*grid.dims).data.reshape(-1)


def _has_same_index(weights: xr.DataArray, grid: xr.DataArray, dim: Any) -> bool:
    own, theirs = weights.indexes.get(dim), grid.indexes.get(dim)
    if own is None or theirs is None or dim not in grid.dims:
        return False
    return own.names == theirs.names and own.equals(theirs)


def _places(weights: xr.DataArray, grid: xr.DataArray, dim: Any) -> xr.Variable:
    """Where each pixel lies along the weights' `dim`."""
    size = weights.sizes[dim]
    if _has_same_index(weights, grid, dim) or not (dim in weights.indexes and dim in grid.coords):
        if grid.sizes.get(dim) != size:
            pixels = ", ".join(f"{name}: {n}" for name, n in grid.sizes.items())
            raise ValueError(
                mention("{sample_weight} has {} values along {!r}, ", size, dim)
                + f"but the points lie on ({pixels}). Give it their dimensions and coordinates."
            )
        return xr.Variable(dim, np.arange(size))
    own, wanted = weights.indexes[dim], grid[dim].to_numpy().ravel()
    if {own.dtype, wanted.dtype} == {np.dtype("f4"), np.dtype("f8")}:  # files often round them
        own, wanted = own.astype("f4"), wanted.astype("f4")
    if not own.is_unique:
        raise ValueError(mention("{sample_weight} repeats values of {!r}. Give each once.", dim))
    places = own.get_indexer(wanted)
    if absent := list(dict.fromkeys(wanted[places < 0].tolist())):
        raise ValueError(
            mention("{sample_weight} has no weight at {} {}. ", dim, listing(absent, 3))
            + "Give it the points' coordinates, as interp_like does."
        )
    return xr.Variable(grid[dim].dims, places.reshape(grid[dim].shape))
