"""The file formats that hold arrays and rasters, and the reader for each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kmeans.reading import files
from kmeans.reading.arrays import binary, stores
from kmeans.reading.arrays.stored import Stacked, Stored
from kmeans.reading.failures import require
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.points import Source


def open_files(found: Sequence[files.InputFile], name: str, options: ReadOptions) -> Source:
    """Files of one format, as one source."""
    format = found[0].format
    options.refuse(TEXT_OPTIONS, name)
    if format in ("zarr", "hdf5"):
        open_store = stores.open_zarr if format == "zarr" else stores.open_hdf5
        return _open_arrays(files.each(partial(open_store, options=options), found), name, options)
    options.refuse(["variable"], name)
    shards = files.each(binary.open_npy if format == "npy" else binary.open_vecs, found)
    return _open_arrays(shards, name, options)


def _open_arrays(shards: Sequence[Stored], name: str, options: ReadOptions) -> Source:
    """One raster, or any number of 2-D arrays one below the other."""
    first, *others = shards
    for shard in shards:
        if shard.dtype.kind not in "biuf":
            raise TypeError(
                f"{shard.name} has dtype {shard.dtype}, but must hold real numbers. "
                "Save the numbers alone, or a table as Parquet."
            )
    if others or not (first.dims or len(first.shape) > 2 or options.feature_dim is not None):
        return Stacked(shards, name)
    require("xarray", "xarray", f"The raster {name}")
    from kmeans.reading.arrays.rasters import open_stored

    return open_stored(first)
