"""Small rasters, in the files that their users have."""

import numpy as np
import rasterio
import xarray as xr
from affine import Affine

CRS, TRANSFORM = rasterio.CRS.from_epsg(32633), Affine(30, 0, 440_000, 0, -30, 4_420_000)
FILL = -9999


def bands(height=9, width=11):
    """(band, y, x), with a first row that is missing, and a pixel that is in one band."""
    values = np.random.default_rng(0).integers(1, 999, (3, height, width), np.int16)
    values[:, 0] = values[1, 4, 4] = FILL
    return values


def true_rows(values, scale=1, offset=0):
    return np.where(values == FILL, np.nan, values * scale + offset).reshape(len(values), -1).T


def geotiff(values, name="scene.tif", set_afterwards=(), **profile):
    profile = {"crs": CRS, "transform": TRANSFORM, "nodata": FILL, **profile}
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(name, "w", "GTiff", dtype=values.dtype, **shape, **profile) as file:
        file.write(values)
        for key, value in dict(set_afterwards).items():
            setattr(file, key, value)
    return name


def cube(values, **attrs):
    """A Dataset whose `sst` is on (time, lat, lon), from south to north."""
    coords = {
        "time": xr.date_range("2020-01-01", periods=len(values)),
        "lat": ("lat", 40 + 0.25 * np.arange(values.shape[1]), {"units": "degrees_north"}),
        "lon": ("lon", 10 + 0.5 * np.arange(values.shape[2]), {"units": "degrees_east"}),
    }
    return xr.Dataset({"sst": (tuple(coords), values, {"_FillValue": FILL, **attrs})}, coords)
