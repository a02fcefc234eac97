"""The last pass of `fit` and the only one of `predict`: label the points, and write the labels."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.command import flags
from kmeans.command.writing import blocks, raster, tables
from kmeans.kernels.devices import kernels_for
from kmeans.monitoring.progress import progress_display
from kmeans.reading.failures import require
from kmeans.report.row_sample import Digest, Plan

if TYPE_CHECKING:
    from distributed import Client

    from kmeans.model import Model
    from kmeans.reading import Points

NAMES = {"parquet": "labels", "csv": "labels.csv", "zarr": "labels.zarr", "none": None}


@dataclass(frozen=True)
class Tally:
    counts: np.ndarray
    inertia: float  # unweighted
    devices: frozenset[str]

    def __add__(self, other: Tally) -> Tally:
        counts, inertia = self.counts + other.counts, self.inertia + other.inertia
        return Tally(counts, inertia, self.devices | other.devices)


def asked_for(options: argparse.Namespace) -> list[str]:
    """The labels' name, if the flags settle it."""
    if options.partition_by_cluster and options.labels not in (None, "parquet"):
        raise ValueError(
            f"--partition-by-cluster writes Parquet. Leave it out, or --labels {options.labels}."
        )
    name = NAMES.get("parquet" if options.partition_by_cluster else options.labels)
    return [name] if name else []


def name_for(options: argparse.Namespace, points: Points) -> str | None:
    is_raster = points.schema.feature_dim is not None
    if options.labels == "zarr" and not is_raster:
        raise ValueError("--labels zarr is for rasters. Choose parquet or csv for these points.")
    default = "zarr" if is_raster and not options.partition_by_cluster else "parquet"
    if (options.labels or default) == "zarr":
        require("zarr", "zarr", "Writing labels.zarr")
    return NAMES[options.labels or default]


def label(
    options: argparse.Namespace,
    client: Client,
    model: Model,
    points: Points,
    path: Path | None,
    plan: Plan | None = None,
) -> tuple[Tally, Digest | None]:
    """Write the labels to `path`, if any, and gather what `plan` asks for on the way."""
    assigned = model.assign(points, client=client, **flags.given(options, ["device"]))
    writer, n_blocks = _writer(options, path, assigned), points.array.numblocks[0]
    count = partial(_tally, len(model.counts), model.metric == "cosine", options.device or "auto")
    jobs: list[Callable[..., Any]] = [
        writer.encode if writer else _nothing,
        count,
        plan or _nothing,
    ]
    tally, digest = Tally(np.zeros_like(model.counts), 0.0, frozenset()), None
    progress = progress_display(options.progress is not False)

    def encoded(results: Iterator[list[Any]]) -> Iterator[Any]:
        nonlocal tally, digest
        for done, (content, its_tally, its_digest) in enumerate(results, 1):
            tally += its_tally
            digest = plan.combine(digest, its_digest) if plan and digest else its_digest
            progress.stage("Labelling the rows", done, n_blocks)
            yield content

    try:
        progress.stage("Labelling the rows", 0, n_blocks)
        with closing(blocks.visit(client, points, assigned, jobs)) as results:
            if writer:
                writer.write(encoded(results), n_blocks)
            else:
                list(encoded(results))
    finally:
        progress.closed(None)
    return tally, digest


def _writer(options: argparse.Namespace, path: Path | None, assigned: Any) -> tables.Writer | None:
    if path is None:
        return None
    if path.suffix == ".zarr":
        return raster.Zarr(path, assigned)
    if path.suffix == ".csv":
        return tables.Csv(path)
    return tables.ParquetByCluster(path) if options.partition_by_cluster else tables.Parquet(path)


def _tally(k: int, is_cosine: bool, device: Any, block: blocks.Labelled) -> Tally:
    labels, distances = block.table["cluster"].to_numpy(), block.table["distance"].to_numpy(float)
    return Tally(
        np.bincount(labels + 1, minlength=k + 1)[1:],
        float(np.nansum(distances if is_cosine else distances**2)),
        frozenset([kernels_for(device).name]),
    )


def _nothing(block: blocks.Labelled) -> None:
    return None
