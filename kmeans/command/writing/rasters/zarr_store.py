"""A raster's labels as a Zarr store, with its other dimensions and their coordinates."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import dask.array as da
import dask.config
import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from kmeans.command.writing.rasters.datasets import portable, regular
from kmeans.command.writing.tables import LabelWriter
from kmeans.engine.arrays import fresh_name
from kmeans.reading.failures import require

_NAMES = ("cluster", "distance")


class Zarr(LabelWriter):
    """The store's chunks are regular and the blocks need not be, so the labels are rechunked."""

    name = "labels.zarr"

    @classmethod
    def check(cls, points: Any) -> None:
        require("zarr", "zarr", f"Writing {cls.name}")

    def part(self, index: int, table: pd.DataFrame) -> np.ndarray:
        return np.asarray(table[list(_NAMES)].to_records(index=False))

    def writes(self, parts: list[TaskRef], assigned: Any, graph: dict[Any, Any]) -> Iterator[Task]:
        self._write_all_but_values(assigned)
        like, name = assigned["cluster"].data, fresh_name("strip")
        strips = zip(np.ndindex(like.numblocks), parts, product(*like.chunks), strict=True)
        layer = {(name, *at): Task(None, np.reshape, part, shape) for at, part, shape in strips}
        records = regular(da.Array(layer, name, like.chunks, meta=like))
        graph.update(records.dask)
        store = self.destination.folder / self.name
        metadata = {name: (store / name / ".zarray").read_text() for name in _NAMES}
        for at in np.ndindex(records.numblocks):
            yield Task(None, self._write_chunk, metadata, at, TaskRef((records.name, *at)))

    def _write_chunk(self, metadata: dict[str, str], at: tuple[int, ...], records: Any) -> Any:
        from zarr import Array
        from zarr.storage import MemoryStore, StorePath

        encoded: dict[str, Any] = {}
        for name, text in metadata.items():
            path = StorePath(MemoryStore(encoded), f"{self.name}/{name}")
            Array.from_dict(path, json.loads(text)).blocks[at] = records[name]
        return self.destination.write_or_return({k: v.to_bytes() for k, v in encoded.items()})

    def _write_all_but_values(self, assigned: Any) -> None:
        from numcodecs import Zstd

        template = portable(assigned)
        for variable in template.variables.values():
            variable.encoding["compressors"] = [Zstd(1)]  # GDAL is often built without Blosc
        for name in _NAMES:
            array = template[name]
            mapping = template.coords.get({**array.encoding, **array.attrs}.get("grid_mapping"))
            if mapping is not None and "crs_wkt" in mapping.attrs:
                array.attrs["_CRS"] = {"wkt": mapping.attrs["crs_wkt"]}  # for GDAL before 3.9
        path = self.destination.folder / self.name
        # GDAL reads format 3 only from version 3.11.
        options: dict[str, Any] = {"zarr_format": 2, "consolidated": True}
        with dask.config.set(scheduler="threads"):  # the workers may not see the folder
            template.to_zarr(path, compute=False, **options)
            if lazy := [name for name, each in template.coords.items() if each.chunks]:
                template[lazy].to_zarr(path, mode="r+", **options)
