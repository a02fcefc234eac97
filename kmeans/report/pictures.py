"""A raster's labels as a picture, in the report or a file: how it lies, and its colours."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kmeans.charts.axes import colour
from kmeans.model import Model
from kmeans.reading.arrays.photos import BANDS

if TYPE_CHECKING:
    import xarray as xr
    from PIL.Image import Image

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


def picture_dims(grid: xr.DataArray) -> tuple[str, str]:
    """The two that a map shows, in their order: those named for directions, or else the last."""

    def claim(dim: str) -> tuple[bool, bool]:
        return grid.sizes[dim] > 1, bool(_names(grid[dim]) & {*_EAST, *_NORTH, "y"})

    dims = list(map(str, grid.dims))
    first, second = sorted(sorted(dims, key=claim)[-2:], key=dims.index)
    return first, second


def _names(coordinate: xr.DataArray) -> set[str]:
    said = (coordinate.attrs.get(key) for key in ("axis", "standard_name", "units"))
    return {str(name).lower() for name in (coordinate.name, *said)}


def distinct_colours(k: int) -> np.ndarray:
    """`(k, 3)` bytes: a colour for each cluster."""
    return np.array([list(bytes.fromhex(colour(cluster)[1:])) for cluster in range(k)], np.uint8)


def centroid_colours(model: Model, points: RasterPoints) -> np.ndarray | None:
    """`(k, 3)` or `(k, 1)` bytes, if the centroids are colours. By cosine they are only hues."""
    white, names = points.attrs.get("white"), list(points.columns or ())
    bands = BANDS.get(len(names), ())
    if not white or model.metric == "cosine" or set(names) != set(bands):
        return None
    colours = model.centroids[:, [names.index(band) for band in bands]] * (255 / white)
    return np.rint(colours).clip(0, 255).astype(np.uint8)


def painted(labels: np.ndarray, colours: np.ndarray) -> Image:
    """Its pixels index a palette, while that has room. The label k is transparent."""
    from PIL.Image import fromarray

    k = len(colours)
    palette = np.zeros((k + 1, 4), np.uint8)
    palette[:k, :3], palette[:k, 3] = colours, 255
    palette = palette if labels.max() == k else palette[:k, :3]
    if len(palette) > 256:
        return fromarray(palette[labels])
    image = fromarray(labels.astype(np.uint8, copy=False))
    image.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
    return image
