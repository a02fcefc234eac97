"""A small map of a raster's labels, and the coordinates of its pixels."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from kmeans.engine.schedulers.recovery import compute
from kmeans.reading import Points
from kmeans.report.cells import cell_text
from kmeans.report.pictures import as_picture, painted, picture_dims

if TYPE_CHECKING:
    from kmeans.reading.arrays.rasters import RasterPoints

MAP_SIDE = 640  # pixels, at most
_MOST_COORDINATES = 4


@dataclass(frozen=True)
class MapPixels:
    """Every `step`-th pixel along two dimensions, at the start of any others."""

    dims: tuple[str, str]  # in the raster's order
    step: int
    lines: range  # the rows that begin the map's lines
    within: range  # from one of those to each pixel of its line

    @classmethod
    def of(cls, points: RasterPoints) -> Self | None:
        """There are none if the pixels lie along one dimension."""
        grid = points.grid
        if grid.ndim < 2:
            return None
        dims = picture_dims(grid)
        step = math.ceil(max(grid.sizes[dim] for dim in dims) / MAP_SIDE)
        strides = (math.prod(grid.shape[grid.dims.index(dim) + 1 :]) for dim in dims)
        lines, within = (
            range(0, grid.sizes[dim] * stride, step * stride)
            for dim, stride in zip(dims, strides, strict=True)
        )
        return cls(dims, step, lines, within)

    def among(self, start: int, stop: int) -> np.ndarray:
        """Those from row `start` to `stop`, counted from `start`."""
        lines = self.lines[start // self.lines.step : -(-stop // self.lines.step)]
        rows = np.add.outer(np.array(lines, np.int64), self.within).ravel()
        return np.asarray(rows[(start <= rows) & (rows < stop)] - start)


@dataclass(frozen=True)
class LabelMap:
    url: str  # of the PNG, which it holds
    width: int
    height: int
    caption: str

    @classmethod
    def of(
        cls, points: RasterPoints, pixels: MapPixels, labels: np.ndarray, colours: np.ndarray
    ) -> Self:
        grid = points.grid
        first = {dim: 0 for dim in grid.dims if dim not in pixels.dims}
        small = grid.isel(first | dict.fromkeys(pixels.dims, slice(None, None, pixels.step)))
        picture = as_picture(small.copy(data=labels.reshape(small.shape)), points, "png")
        image = painted(picture.to_numpy() % (len(colours) + 1), colours)
        image.save(file := io.BytesIO(), "PNG")
        url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

        down, across = picture.dims
        caption = f"{grid.sizes[across]:,} × {grid.sizes[down]:,} pixels"
        if pixels.step > 1:
            caption += f", of which one in {pixels.step:,} is shown each way"
        if layer := [f"{dim} {_along(points, str(dim), 0)}" for dim in first]:
            caption += f", at {' and '.join(layer)}"
        spans = [
            f"{dim} from {_along(points, dim, 0)} to {_along(points, dim, -1)}"
            for dim in map(str, (across, down))
            if dim in _coordinates(points)
        ]
        if spans:
            caption += f"; {', '.join(spans)}"
        crs = points.attrs.get("georeference", {}).get("crs")
        if crs and crs.to_authority():
            caption += f", in {crs.to_string()}"
        return cls(url, *image.size, f"{caption}.")


def as_raster(points: Points) -> RasterPoints | None:
    return None if points.schema.feature_dim is None else cast("RasterPoints", points)


def places(points: RasterPoints, rows: Sequence[int]) -> dict[str, list[str]]:
    """The pixels' coordinates by name, or their indices along dimensions that have none."""
    import xarray as xr

    grid, names = points.grid, _coordinates(points)
    indices = dict(zip(grid.dims, np.unravel_index(np.array(rows, int), grid.shape), strict=True))
    chosen = grid.isel({dim: xr.Variable("_pixel", index) for dim, index in indices.items()})
    found: dict[str, Any] = dict(zip(names, compute(*(chosen[n].data for n in names)), strict=True))
    placed = {dim for name in names for dim in grid[name].dims}
    transform = points.attrs.get("georeference", {}).get("transform")
    if transform and not placed:  # a rotated grid
        from rasterio.transform import xy

        found["x"], found["y"] = xy(transform, indices["y"], indices["x"])
    else:
        found |= {str(dim): index for dim, index in indices.items() if dim not in placed}
    return {name: list(map(cell_text, values)) for name, values in found.items()}


def _coordinates(points: RasterPoints) -> list[str]:
    """Those that change from pixel to pixel. A plain TIFF's are only its indices plus a half."""
    if points.format == "geotiff" and points.attrs["georeference"]["transform"] is None:
        return []
    grid = points.grid
    names = [str(name) for name, each in grid.coords.items() if each.ndim]
    return sorted(names, key=lambda name: name not in grid.dims)[:_MOST_COORDINATES]


def _along(points: RasterPoints, dim: str, index: int) -> str:
    return cell_text(points.grid[dim].to_numpy()[index])
