"""The formats of the labels, and which one the flags and the input ask for."""

from __future__ import annotations

import argparse

from kmeans.command.writing.folder import OutputFolder
from kmeans.command.writing.raster import Zarr
from kmeans.command.writing.tables import Csv, LabelWriter, Parquet, ParquetByCluster
from kmeans.reading import Points
from kmeans.reading.failures import require

_WRITERS = {"parquet": Parquet, "csv": Csv, "zarr": Zarr, "none": LabelWriter}


def asked_for(options: argparse.Namespace) -> list[str]:
    """The name of the labels' entry in the output folder, if the flags alone settle it."""
    if options.partition_by_cluster and options.labels not in (None, "parquet"):
        raise ValueError(
            f"--partition-by-cluster writes Parquet. Drop it or --labels {options.labels}."
        )
    kind = ParquetByCluster if options.partition_by_cluster else _WRITERS.get(options.labels)
    return [kind.name] if kind and kind.name else []


def writer_for(
    options: argparse.Namespace, points: Points, folder: OutputFolder
) -> type[LabelWriter]:
    """The labels' format. Its entry is added to `folder`."""
    is_raster = points.schema.feature_dim is not None
    if options.labels == "zarr" and not is_raster:
        raise ValueError("--labels zarr is for rasters. Choose parquet or csv for these points.")
    form = options.labels or ("zarr" if is_raster else "parquet")
    kind = ParquetByCluster if options.partition_by_cluster else _WRITERS[form]
    if kind is Zarr:
        require("zarr", "zarr", "Writing labels.zarr")
    if kind.name:
        folder.add(kind.name)
    return kind
