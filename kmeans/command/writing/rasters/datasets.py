"""What the formats that xarray writes share."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr


def portable(results: xr.Dataset) -> xr.Dataset:
    """`results` in regular chunks, without the input's codecs, which may not suit the output."""
    results = results.copy()
    for variable in results.variables.values():
        kept = variable.encoding.keys() & {"units", "calendar", "grid_mapping"}
        variable.encoding = {key: variable.encoding[key] for key in kept}
        if variable.chunks:
            variable.data = variable.data.rechunk(variable.data.chunksize)
    # rioxarray finds this grid mapping even where no array names it. GDAL does not.
    if "spatial_ref" in results.coords:
        for array in results.data_vars.values():
            if "grid_mapping" not in array.encoding:
                array.attrs.setdefault("grid_mapping", "spatial_ref")
    return results
