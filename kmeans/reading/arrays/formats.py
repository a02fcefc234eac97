"""The file formats that hold arrays and rasters, and the reader for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from kmeans.reading import files
from kmeans.reading.arrays import (
    binary,
    geotiff,
    hdf5,
    maps,
    matrix_market,
    netcdf,
    npz,
    photos,
    single_cell,
    zarr_stores,
)
from kmeans.reading.arrays.stored import Stacked, Stored
from kmeans.reading.failures import require
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.points import Source

_ONE_ARRAY: dict[str | None, Callable[[files.InputFile], Stored]] = {
    "npy": binary.open_npy,
    "fvecs": binary.open_vecs,
    "bvecs": binary.open_vecs,
    "fbin": binary.open_bin,
    "mtx": matrix_market.open_matrix_market,
    "geotiff": geotiff.open_geotiff,
    "png": photos.open_photo,
    "jpeg": photos.open_photo,
}
_NAMED_ARRAYS: dict[str | None, Callable[..., Stored]] = {
    "zarr": zarr_stores.open_zarr,
    "hdf5": single_cell.open_any_hdf5,
    "h5ad": single_cell.open_any_hdf5,
    "netcdf": netcdf.open_netcdf,
    "npz": npz.open_npz,
}


def open_files(found: Sequence[files.InputFile], name: str, options: ReadOptions) -> Source:
    """Files of one format, as one source."""
    format = found[0].format
    options.refuse(TEXT_OPTIONS, name)
    if format in _NAMED_ARRAYS:
        shards = files.each(partial(_NAMED_ARRAYS[format], options=options), found)
    else:
        options.refuse(["variable"], name)
        if len(found) > 1 and format in ("geotiff", "png", "jpeg"):
            raise ValueError(
                f"{name} are rasters. Read them one at a time. If they are the bands or the tiles "
                "of one scene, merge them first, as gdal_merge does."
            )
        shards = files.each(_ONE_ARRAY[format], found)
    return _open_arrays([replace(shard, format=format) for shard in shards], name, options)


def open_handle(given: Any, options: ReadOptions) -> Source:
    """An open `h5py.Dataset` or `zarr.Array`, read lazily and with its markers, as its file is."""
    if hasattr(given, "store"):
        stored = zarr_stores.of_array(given, "the Zarr array")
    else:
        stored = hdf5.of_dataset(given, "the h5py dataset")
    return _open_arrays([stored], stored.name, options)


def _open_arrays(shards: Sequence[Stored], name: str, options: ReadOptions) -> Source:
    """One raster, or any number of 2-D arrays one below the other."""
    first, *others = shards
    for shard in shards:
        if shard.dtype.kind not in "biuf":
            raise TypeError(
                f"{shard.name} has dtype {shard.dtype}, but must hold real numbers. "
                "Save the numbers alone, or a table as Parquet."
            )
    is_map = maps.is_one_band(first, options)
    if is_map and others:
        raise ValueError(f"{name} are maps. Read them one at a time, or merge them with xarray.")
    by_name = options.columns or options.exclude or (options.schema and options.schema.feature_dim)
    has_dims = first.dims and (by_name or is_map or not first.is_plain)
    if (
        others
        or first.filled is not None
        or not (has_dims or len(first.shape) > 2 or options.feature_dim is not None)
    ):
        return Stacked(shards, name)
    require("xarray", "xarray", f"The raster {name}")
    from kmeans.reading.arrays.rasters import open_stored

    return open_stored(first)
