"""Rasters as points: one dimension holds the features, and the others are flattened in C order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from kmeans.kernels.arrays import DeviceArray
from kmeans.reading import chunks
from kmeans.reading.arrays import nodata
from kmeans.reading.arrays.stored import Stored, choose_variable, lazy_array
from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.points import Points, Source
from kmeans.reading.schema import Schema
from kmeans.reading.validation import checked_rows
from kmeans.wording import mention

Chunks = tuple[tuple[int, ...], ...]


def open_raster(given: Any, options: ReadOptions) -> tuple[Raster, ReadOptions]:
    """An array, a DataArray or a Dataset, and the options that opening it has not used up."""
    if isinstance(given, xr.DataArray):
        return Raster(given, "the DataArray", nodata.fill_value(given.attrs)), options
    if not isinstance(given, xr.Dataset):
        return Raster(xr.DataArray(given), "the array", None), options
    arrays = {str(name): array for name, array in given.data_vars.items() if array.ndim > 1}
    stacking = mention(" If each is a band, use .to_dataarray() and {feature_dim='variable'}.")
    are_alike = len({array.dims for array in arrays.values()}) == 1
    variable = choose_variable(list(arrays), options, "the Dataset", stacking if are_alike else "")
    fill = nodata.fill_value(arrays[variable].attrs)
    return Raster(arrays[variable], "the Dataset", fill, variable), options.without("variable")


def open_stored(stored: Stored) -> Raster:
    """A raster whose values stay in its file: its DataArray has only shape and coordinates."""
    shape = da.empty(stored.shape, dtype=stored.dtype, chunks=-1)
    labelled = xr.DataArray(shape, stored.coords, stored.dims, attrs=stored.attrs)
    return Raster(labelled, stored.name, stored.fill, stored.variable, stored)


@dataclass(frozen=True, eq=False)
class Raster(Source):
    """An array with named dimensions, of which one holds the features."""

    labelled: xr.DataArray
    name: str
    fill: float | None
    variable: str | None = None
    stored: Stored | None = None

    def points(self, options: ReadOptions) -> Points:
        return RasterPoints(self, options)

    def feature_axis(self, options: ReadOptions) -> int:
        dims = [str(dim) for dim in self.labelled.dims]
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.labelled.sizes.items())
        if len(dims) < 2:
            raise ValueError(
                f"{self.name} has dimensions ({sizes}), but needs one for the points and one for "
                "their features. Add one with expand_dims."
            )
        wanted = options.feature_dim
        if wanted is None and options.schema and options.schema.feature_dim in dims:
            wanted = options.schema.feature_dim
        if wanted is None and len(dims) == 2:
            return 1
        if wanted in dims:
            return dims.index(str(wanted))
        if str(wanted) in map(str, range(-len(dims), len(dims))):
            return int(str(wanted)) % len(dims)
        mistake = "" if wanted is None else f", and none is {wanted!r}"
        raise ValueError(
            f"{self.name} has dimensions ({sizes}){mistake}. Say which one holds the features, "
            + mention("with {feature_dim=...:read}.")
        )

    def band_names(self, axis: int) -> tuple[str, ...]:
        index = self.labelled.indexes.get(self.labelled.dims[axis])
        return tuple(map(str, index)) if index is not None and index.is_unique else ()

    def chosen_bands(self, dim: str, bands: Sequence[str], options: ReadOptions) -> tuple[str, ...]:
        if not bands and (options.columns or options.exclude):
            raise ValueError(
                f"Dimension {dim!r} of {self.name} has no coordinate that names its features, so "
                + mention("{columns} and {exclude} cannot choose among them. ")
                + "Give it one, or slice the raster."
            )
        if bands and options.schema and options.schema.columns:
            require_names(options.schema.columns, bands, self.name, "the model", dim)
            return options.schema.columns
        excluded = options.exclude or ()
        require_names(options.columns or (), bands, self.name, "columns", dim)
        require_names(excluded, bands, self.name, "exclude", dim)
        chosen = tuple(band for band in options.columns or bands if band not in excluded)
        if bands and not chosen:
            raise ValueError(mention("{exclude} leaves no {} of {}. Keep one.", dim, self.name))
        return chosen

    def rows(self, axis: int) -> tuple[DeviceArray, Chunks]:
        """The `(n, d)` rows and, if they are lazy, the chunks of the other dimensions."""
        data, d = self.labelled.data, self.labelled.shape[axis]
        shape = _without(self.labelled.shape, axis)
        if not isinstance(data, da.Array):
            return np.moveaxis(data, axis, -1).reshape(math.prod(shape), d), ()
        grain = _without(self.stored.grain if self.stored else data.chunksize, axis)
        strips = _strips(shape, grain, chunks.rows_per_chunk(d * data.dtype.itemsize))
        layout = (*strips[:axis], (d,), *strips[axis:])
        data = lazy_array(self.stored, layout) if self.stored else data.rechunk(layout)
        # Block by block, as Dask's reshape would rechunk.
        sizes = [math.prod(strip) for strip in itertools.product(*strips)]
        steps, blocks = [partial(_flattened, axis=axis)] * len(sizes), chunks.blocks_of(data)
        return chunks.from_calls("pixels", steps, (sizes, [d]), data, blocks), strips


class RasterPoints(Points):
    def __init__(self, source: Raster, options: ReadOptions) -> None:
        options.allow_only(["columns", "exclude", "feature_dim", "nodata"], source.name)
        self._raster, axis = source.labelled, source.feature_axis(options)
        self._dims = _without(self._raster.dims, axis)  # of the pixels, as is the shape
        self._shape = _without(self._raster.shape, axis)
        dim, bands = str(self._raster.dims[axis]), source.band_names(axis)
        chosen = source.chosen_bands(dim, bands, options)
        rows, self._strips = source.rows(axis)
        if chosen != bands:
            rows = rows[:, [bands.index(band) for band in chosen]]
        value, overrides = nodata.choose(options, source.fill)
        rows = nodata.blank_out(checked_rows(rows), value)

        d = int(rows.shape[1])
        schema = Schema(d, chosen or None, None, source.variable, dim, value, overrides)
        within = source.name if source.variable is None else f"{source.variable!r} in {source.name}"
        summary = (
            f"Using {listing(chosen) or f'all {d:,} values'} along {dim!r} of {within}. "
            f"Left out: {listing(band for band in bands if band not in chosen) or 'none'}."
        )
        super().__init__(source, options, rows, schema, summary + nodata.describe(value))
        self._locate_row = partial(_pixel, source.name, self._dims, self._shape)

    def labels_like(self, labels: DeviceArray) -> xr.DataArray:
        result = self._unflattened(labels).rename("cluster")
        # As an attribute it is written with the file, and leaves the labels integers.
        return result.assign_attrs(_FillValue=labels.dtype.type(-1))

    def distances_like(self, distances: DeviceArray) -> xr.DataArray:
        return self._unflattened(distances, "cluster").rename("distance")

    def table(self, labels: DeviceArray, distances: DeviceArray) -> xr.Dataset:
        arrays = {"cluster": self.labels_like(labels), "distance": self._unflattened(distances)}
        return xr.Dataset(arrays)

    def _unflattened(self, result: DeviceArray, *last_dims: str) -> xr.DataArray:
        raster, tail = self._raster, result.shape[1:]
        if isinstance(result, da.Array):
            layout = (*self._strips, *((size,) for size in tail))
            steps = (methodcaller("reshape", shape) for shape in itertools.product(*layout))
            blocks = chunks.blocks_of(self._aligned(result))
            result = chunks.from_calls("raster", steps, layout, result, blocks)
        else:
            result = result.reshape(*self._shape, *tail)
        of_features = [key for key, on in raster.coords.items() if set(on.dims) - set(self._dims)]
        coords = raster.drop_vars(of_features).coords
        labelled = xr.DataArray(result, coords, (*self._dims, *last_dims))
        for found, kept in (raster.attrs, labelled.attrs), (raster.encoding, labelled.encoding):
            kept.update({key: found[key] for key in ("grid_mapping", "crs") if key in found})
        return labelled


def _pixel(name: str, dims: Sequence[str], shape: Sequence[int], row: int) -> str:
    indices = zip(dims, np.unravel_index(row, shape), strict=True)
    return f"pixel ({', '.join(f'{dim}={index}' for dim, index in indices)}) of {name}"


def _without(values: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (*values[:axis], *values[axis + 1 :])


def _strips(shape: Sequence[int], grain: Sequence[int], most: int) -> Chunks:
    """Chunks of at most `most` pixels, each a run of consecutive pixels in C order."""
    return tuple(
        chunks.even_sizes(size, max(1, most // max(1, math.prod(shape[axis + 1 :]))), grain[axis])
        for axis, size in enumerate(shape)
    )


def _flattened(block: DeviceArray, axis: int) -> DeviceArray:
    pixels = block.transpose(*_without(range(block.ndim), axis), axis)
    return pixels.copy(order="C").reshape(-1, block.shape[axis])
