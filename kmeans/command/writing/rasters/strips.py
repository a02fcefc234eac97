"""Rasters' formats: workers leave strips, which the command assembles."""

from __future__ import annotations

import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import dask.config
import numpy as np
import pandas as pd

from kmeans.command.writing.destination import Files
from kmeans.command.writing.tables import LabelWriter
from kmeans.model import Model
from kmeans.reading import chunks
from kmeans.storage.locations import Location

if TYPE_CHECKING:
    import xarray as xr

    from kmeans.reading.arrays.rasters import RasterPoints


class StripWriter(LabelWriter, ABC):
    """A format whose file `write` makes from lazy results, a few strips at a time."""

    columns: tuple[str, ...] = ("cluster",)

    @abstractmethod
    def write(self, path: Path, results: xr.Dataset, model: Model, points: RasterPoints) -> None:
        """Write the whole file or store."""

    def assemble(self, model: Model, points: Any, dtype: np.dtype) -> None:
        def column(name: str, dtype: np.dtype) -> da.Array:
            paths = (self.destination.folder / self._strip(i, name) for i in range(self.n_blocks))
            loads = (partial(_load, path, dtype) for path in paths)
            layout = points.chunked.chunks[0], [1]
            return chunks.from_calls("strip", loads, layout, np.empty((0, 0), dtype))

        results = points.table(column("cluster", np.dtype(np.int32)), column("distance", dtype))
        with (
            _by_way_of_disk(self.destination.folder, self.name) as path,
            dask.config.set(scheduler="synchronous"),  # the workers may not see the folder
        ):
            self.write(path, results[list(self.columns)], model, points)

    def _files(self, index: int, table: pd.DataFrame) -> Files:
        files = {}
        for column in self.columns:
            values = table[column].to_numpy()
            if values.dtype.kind == "i":
                values = values.astype(np.min_scalar_type(-2 - int(values.max())))
            np.save(sink := io.BytesIO(), values)
            files[self._strip(index, column)] = sink.getvalue()
        return files

    def _strip(self, index: int, column: str) -> str:
        return f"{self._piece(index)}.{column}"


def _load(strip: Location, dtype: np.dtype) -> np.ndarray:
    return np.load(io.BytesIO(strip.read())).reshape(-1, 1).astype(dtype, copy=False)


@contextmanager
def _by_way_of_disk(folder: Location, name: str) -> Iterator[Path]:
    """A local path for the entry `name` of `folder`. GDAL and HDF5 seek as they write."""
    if folder.is_local:
        yield Path(folder.path, name)
        return
    with tempfile.TemporaryDirectory() as disk:
        yield Path(disk, name)
        files = Location.of(disk).files()
        folder.each(lambda file: (folder / file).upload(Path(disk, file)), files)


class _QuietFile(io.FileIO):
    """A file that notes why a write failed, and lets its writer believe that it did not."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        end = self.tell() + (size := len(rest))
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        self.seek(end)
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def checked_file(path: Path) -> Iterator[io.FileIO]:
    """A new file for a C library to write, whose first failure is raised after the block.

    Told of a full disk while they close a file, GDAL only logs it, and HDF5 may crash.
    """
    with _QuietFile(path, "w+") as file:
        try:
            yield file
        finally:
            if file.failure:
                raise file.failure
