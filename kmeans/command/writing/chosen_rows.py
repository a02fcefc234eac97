"""A table of some of the rows, such as a sample, in one of the labels' formats."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import dask
import toolz

from kmeans.command.writing.destination import destination_in
from kmeans.command.writing.tables import Csv, Parquet
from kmeans.engine.arrays import fresh_name
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.storage.locations import Location

# Parts that wait for the command take the workers' memory, so only this many are made at a time.
_PARTS_A_THREAD = 4


def entry(stem: str, options: argparse.Namespace) -> str:
    """The table's name in the output folder: a folder of Parquet files, or a CSV file."""
    return f"{stem}.csv" if options.labels == "csv" else stem


def write(name: str, parts: Sequence[Any], stage: Location, scheduler: Scheduler) -> None:
    """Write the `entry` of this `name`. Each part is a frame, or a delayed one."""
    with destination_in(stage, scheduler) as destination:
        writer = (Csv if name.endswith(".csv") else Parquet)(destination, len(parts))
        writer.name = name
        write_part = dask.delayed(writer.part, name=fresh_name("write"))
        at_once = _PARTS_A_THREAD * sum(scheduler.threads().values())
        writes = (write_part(index, part) for index, part in enumerate(parts))
        for some in toolz.partition_all(len(parts) if destination.is_shared else at_once, writes):
            for work in filter(None, compute(*some, on=scheduler)):
                work()
        for join in writer.joins():
            join()
