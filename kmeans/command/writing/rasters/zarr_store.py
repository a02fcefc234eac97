"""A raster's labels as a Zarr store, with its other dimensions and their coordinates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.config

from kmeans.command.writing.rasters.datasets import portable
from kmeans.command.writing.rasters.strips import StripWriter
from kmeans.model import Model
from kmeans.reading.failures import require

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints


class Zarr(StripWriter):
    name = "labels.zarr"
    columns = ("cluster", "distance")

    @classmethod
    def check(cls, points: Any) -> None:
        require("zarr", "zarr", f"Writing {cls.name}")

    def write(self, path: Path, results: xr.Dataset, model: Model, points: RasterPoints) -> None:
        from numcodecs import Zstd

        results = portable(results)
        for variable in results.variables.values():
            variable.encoding["compressors"] = [Zstd(1)]  # GDAL is often built without Blosc
        for array in results.data_vars.values():
            mapping = results.coords.get({**array.encoding, **array.attrs}.get("grid_mapping"))
            if mapping is not None and "crs_wkt" in mapping.attrs:
                array.attrs["_CRS"] = {"wkt": mapping.attrs["crs_wkt"]}  # for GDAL before 3.9
        with dask.config.set(scheduler="threads"):  # each chunk is a file of its own
            # GDAL reads format 3 only from version 3.11.
            results.to_zarr(path, zarr_format=2, consolidated=True)
