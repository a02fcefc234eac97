"""A raster's labels as a Zarr store, with its other dimensions and their coordinates."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks

from kmeans.command.writing.blocks import Labelled
from kmeans.command.writing.tables import Writer

_NAMES = ("cluster", "distance")


class Zarr(Writer):
    def __init__(self, path: Path, assigned: Any) -> None:
        """`assigned` is the lazy Dataset that `Model.assign` gave."""
        super().__init__(path)
        self._assigned = assigned

    @staticmethod
    def encode(block: Labelled) -> list[np.ndarray]:
        return [block.table[name].to_numpy() for name in _NAMES]

    def write(self, encoded: Iterable[list[np.ndarray]], n_blocks: int) -> None:
        import zarr

        self._write_all_but_values()
        arrays = [zarr.open_array(self.path / name, mode="r+") for name in _NAMES]
        strips = slices_from_chunks(self._assigned["cluster"].chunks)
        for strip, results in zip(strips, encoded, strict=True):
            for array, values in zip(arrays, results, strict=True):
                array[strip] = values.reshape([part.stop - part.start for part in strip])

    def _write_all_but_values(self) -> None:
        # Codecs and chunks of the input's store may not suit this one.
        template = self._assigned.copy()
        for variable in template.variables.values():
            kept = variable.encoding.keys() & {"units", "calendar", "grid_mapping"}
            variable.encoding = {key: variable.encoding[key] for key in kept}
        for name in _NAMES:
            lazy = template[name].data
            template[name].data = da.empty(lazy.shape, dtype=lazy.dtype, chunks=lazy.chunksize)
        coordinates = template.drop_vars(_NAMES)
        for variable in (*template.variables.values(), *coordinates.variables.values()):
            if variable.chunks:
                variable.data = variable.data.rechunk(variable.data.chunksize)  # Zarr's are regular

        options = {"zarr_format": 3, "consolidated": False}
        template.to_zarr(self.path, compute=False, **options)
        lazy_names = [name for name, variable in coordinates.variables.items() if variable.chunks]
        if lazy_names:
            with dask.config.set(scheduler="threads"):  # the workers may not see the folder
                coordinates[lazy_names].to_zarr(self.path, mode="r+", **options)
