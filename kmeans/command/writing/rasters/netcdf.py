"""A raster's labels as NetCDF-4, with its other dimensions and their coordinates."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.charts.axes import colour
from kmeans.command.writing.folder import SIGNATURE
from kmeans.command.writing.rasters.datasets import portable
from kmeans.command.writing.rasters.strips import StripWriter, checked_file
from kmeans.model import Model
from kmeans.reading.failures import require

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints

_MOST_FLAGS = 2**8


class NetCdf(StripWriter):
    name = "labels.nc"
    has_distinct_colours = True
    columns = ("cluster", "distance")

    @classmethod
    def check(cls, points: Any) -> None:
        for module in "h5netcdf", "h5py":
            require(module, "geo", f"Writing {cls.name}")

    def write(self, path: Path, results: xr.Dataset, model: Model, points: RasterPoints) -> None:
        results = portable(results).assign_attrs(source=SIGNATURE)
        for name, variable in results.variables.items():
            variable.attrs = {key: _attribute(value) for key, value in variable.attrs.items()}
            if variable.chunks:
                variable.encoding["chunksizes"] = variable.data.chunksize
            if name in results.dims:
                variable.encoding["_FillValue"] = None  # CF allows a coordinate none
        labels = results["cluster"]
        labels.encoding.update(zlib=True, complevel=1, shuffle=True)
        if (k := len(model.counts)) <= _MOST_FLAGS:  # NetCDF's nearest thing to a colour table
            labels.attrs.update(
                flag_values=np.arange(k, dtype=labels.dtype),
                flag_meanings=" ".join(f"cluster_{cluster}" for cluster in range(k)),
                flag_colors=" ".join(map(colour, range(k))),
            )
        with checked_file(path) as file:
            results.to_netcdf(file, engine="h5netcdf")


def _attribute(value: Any) -> Any:
    """Zarr's attributes may be any JSON. What NetCDF has no type for stays that, as text."""
    items = value if isinstance(value, list) else [value]
    is_foreign = any(isinstance(item, dict | list | bool | None) for item in items)
    return json.dumps(value) if is_foreign else value
