"""A raster's labels as a GeoTIFF: one band, with a no-data value and a colour table."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from kmeans.command.writing.folder import SIGNATURE
from kmeans.command.writing.rasters.strips import StripWriter, checked_file
from kmeans.model import Model
from kmeans.reading import chunks
from kmeans.reading.arrays.geotiff import gdal
from kmeans.reading.failures import require
from kmeans.report.pictures import as_picture, distinct_colours

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints

_TILE = 256


class GeoTiff(StripWriter):
    name = "labels.tif"
    has_distinct_colours = True

    @classmethod
    def check(cls, points: Any) -> None:
        for module in "rasterio", "rioxarray":
            require(module, "geo", f"Writing {cls.name}")
        _georeference(points)

    def write(self, path: Path, results: xr.Dataset, model: Model, points: RasterPoints) -> None:
        from rasterio.windows import Window

        labels, k = as_picture(results["cluster"], points, "geotiff").data, len(model.counts)
        # Only these two unsigned types can have a colour table. In them, -1 becomes the largest.
        dtype = np.dtype("u1" if k < 2**8 else "u2" if k < 2**16 else "i4")
        height, width = labels.shape
        profile = {
            **_georeference(points),
            **{"height": height, "width": width, "count": 1, "dtype": dtype},
            **{"tiled": True, "blockxsize": _TILE, "blockysize": _TILE},
            **{"compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"},
            "nodata": np.array(-1).astype(dtype).item(),
        }
        with checked_file(path) as file, gdal() as rasterio:

            def opener(name: str, mode: str = "rb") -> Any:
                return file if "w" in mode else Path(name).open(mode)

            with rasterio.open(path, "w", driver="GTiff", opener=opener, **profile) as tiff:
                tiff.update_tags(TIFFTAG_SOFTWARE=SIGNATURE)
                tiff.set_band_description(1, "cluster")
                if dtype.kind == "u":
                    tiff.write_colormap(1, dict(enumerate(distinct_colours(k).tolist())))
                for window in _whole_tiles(labels):
                    tiff.write(
                        labels[window].astype(dtype).compute(scheduler="synchronous"),
                        1,
                        window=Window.from_slices(*window),
                    )


def _whole_tiles(labels: da.Array) -> Iterator[tuple[slice, ...]]:
    """Windows about as large as a chunk. GDAL would hold on to a tile that is written in part."""
    sizes = tuple(_TILE * -(-size // _TILE) for size in labels.chunksize)
    return product(*map(chunks.slices, normalize_chunks(sizes, labels.shape)))


def _georeference(points: RasterPoints) -> dict[str, Any]:
    """rasterio's arguments for a file that lies where the input does."""
    import rioxarray  # noqa: F401 (it adds `.rio`)
    from affine import Affine

    picture = as_picture(points.grid, points, "geotiff")
    if own := points.attrs.get("georeference"):
        return dict(own)
    crs, (down, across) = picture.rio.crs, picture.dims
    if down in picture.coords and across in picture.coords:
        (top, height), (left, width) = (
            _edge_and_step(picture[down]),
            _edge_and_step(picture[across]),
        )
        return {"crs": crs, "transform": Affine(width, 0, left, 0, height, top)}
    if "GeoTransform" in getattr(picture.coords.get(picture.rio.grid_mapping), "attrs", ()):
        return {"crs": crs, "transform": picture.rio.transform()}
    if crs or any(each.ndim for each in picture.coords.values()):
        raise ValueError(
            f"--labels geotiff needs a coordinate along each of {down!r} and {across!r} to place "
            "the pixels. Choose netcdf or zarr, which keep the coordinates as they are."
        )
    return {}


def _edge_and_step(centres: xr.DataArray) -> tuple[float, float]:
    if centres.dtype.kind in "iuf" and len(centres) > 1:
        values = centres.to_numpy().astype(float)
        even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
        rounding = 2 * np.spacing(np.abs(centres.to_numpy()).max()) * (centres.dtype.kind == "f")
        if step and np.abs(values - even).max() <= abs(step) / 100 + rounding:
            return values[0] - step / 2, float(step)
    raise ValueError(
        f"--labels geotiff needs two or more evenly spaced numbers along {centres.name!r}. "
        "Choose netcdf or zarr, which keep the coordinates as they are."
    )
