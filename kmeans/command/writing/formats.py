"""The formats of the labels, and which one the flags and the input ask for."""

from __future__ import annotations

import argparse

from kmeans.command.writing.folder import OutputFolder
from kmeans.command.writing.rasters.geotiff import GeoTiff
from kmeans.command.writing.rasters.netcdf import NetCdf
from kmeans.command.writing.rasters.png import Png
from kmeans.command.writing.rasters.zarr_store import Zarr
from kmeans.command.writing.tables import (
    Csv,
    LabelWriter,
    Parquet,
    ParquetByCluster,
    ParquetByDistance,
)
from kmeans.reading import Points

_FOR_RASTERS = {"zarr": Zarr, "geotiff": GeoTiff, "netcdf": NetCdf, "png": Png}
_WRITERS = {"parquet": Parquet, "csv": Csv, **_FOR_RASTERS, "none": LabelWriter}
_DEFAULTS = {"geotiff": "geotiff", "netcdf": "netcdf", "png": "png", "jpeg": "png"}


def asked_for(options: argparse.Namespace) -> list[str]:
    """The name of the labels' entry in the output folder, if the flags alone settle it."""
    if options.partition_by_cluster and options.labels not in (None, "parquet"):
        raise ValueError(
            f"--partition-by-cluster writes Parquet. Drop it or --labels {options.labels}."
        )
    if options.sort_by_distance and not options.partition_by_cluster:
        raise ValueError(
            "--sort-by-distance orders each cluster's rows. Add --partition-by-cluster."
        )
    kind = _by_cluster(options) or _WRITERS.get(options.labels)
    return [kind.name] if kind and kind.name else []


def writer_for(
    options: argparse.Namespace, points: Points, folder: OutputFolder
) -> type[LabelWriter]:
    """The labels' format. Its entry is added to `folder`."""
    default = "parquet"
    if points.schema.feature_dim is not None:
        default = _DEFAULTS.get(getattr(points, "format", ""), "zarr")
    elif options.labels in _FOR_RASTERS:
        raise ValueError(
            f"--labels {options.labels} is for rasters. Choose parquet or csv for these points."
        )
    kind = _by_cluster(options) or _WRITERS[options.labels or default]
    if options.nearest > 1 and kind in _FOR_RASTERS.values():
        raise ValueError("--nearest adds columns to a table. Choose --labels parquet or csv.")
    kind.check(points)
    if kind.name:
        folder.add(kind.name)
    return kind


def _by_cluster(options: argparse.Namespace) -> type[LabelWriter] | None:
    if not options.partition_by_cluster:
        return None
    return ParquetByDistance if options.sort_by_distance else ParquetByCluster
