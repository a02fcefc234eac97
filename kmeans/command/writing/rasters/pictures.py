"""What the formats with rows and columns share: which dimension is which, and the colours."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kmeans.charts.axes import colour

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints

_EAST = {"x", "lon", "longitude", "grid_longitude", "projection_x_coordinate", "degrees_east"}
_NORTH = {"lat", "latitude", "grid_latitude", "projection_y_coordinate", "degrees_north"}


def as_picture(grid: xr.DataArray, points: RasterPoints, form: str) -> xr.DataArray:
    """`grid` as (rows, columns), less any other dimension of size one. A map has north up."""
    spare = [dim for dim in grid.dims if grid.sizes[dim] == 1][: max(0, grid.ndim - 2)]
    if (picture := grid.squeeze(spare)).ndim != 2:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in grid.sizes.items())
        raise ValueError(
            f"--labels {form} holds one picture, but the pixels have dimensions ({sizes}). "
            "Choose netcdf or zarr."
        )
    if points.format == "geotiff":  # its own transform says how it lies
        return picture
    picture = picture.T if _names(picture[picture.dims[0]]) & _EAST else picture
    down = picture[picture.dims[0]]
    is_map = _names(down) & _NORTH or "grid_mapping" in {**picture.attrs, **picture.encoding}
    return (
        picture[::-1] if is_map and down.name in picture.coords and down[0] < down[-1] else picture
    )


def _names(coordinate: xr.DataArray) -> set[str]:
    said = (coordinate.attrs.get(key) for key in ("axis", "standard_name", "units"))
    return {str(name).lower() for name in (coordinate.name, *said)}


def distinct_colours(k: int) -> np.ndarray:
    """`(k, 3)` bytes: each cluster's colour in the report."""
    return np.array([list(bytes.fromhex(colour(cluster)[1:])) for cluster in range(k)], np.uint8)
