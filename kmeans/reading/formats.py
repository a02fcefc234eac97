"""Open files with the reader of their format. Each library loads only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

from kmeans.reading import files
from kmeans.reading.arrays import binary, stored, stores
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.points import Source


def open_files(paths: Sequence[str | os.PathLike[str]], request: ReadOptions) -> Source:
    found = files.find(paths, request.format, request.storage_options)
    format, name = found[0].format, found[0].name
    if len(found) > 1:
        name = f"{name} and {len(found) - 1:,} more file{'s' * (len(found) > 2)}"
    if format != "csv":
        request.refuse(TEXT_OPTIONS, name)
    if format not in ("zarr", "hdf5"):
        request.refuse(["variable"], name)

    if format == "csv":
        from kmeans.reading.tables.text import TextTable

        return TextTable(found, name, request)
    if format == "parquet":
        from kmeans.reading.tables.parquet import ParquetTable

        return ParquetTable(found, name)
    if format in ("zarr", "hdf5"):
        open_store = stores.open_zarr if format == "zarr" else stores.open_hdf5
        shards = files.each(partial(open_store, request=request), found)
    else:
        shards = files.each(binary.open_npy if format == "npy" else binary.open_vecs, found)
    return stored.combine(shards, name, request)
