"""Rasters as points: one dimension holds the features, and the others are flattened in C order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from kmeans.kernels.arrays import DeviceArray
from kmeans.reading import chunks
from kmeans.reading.arrays import maps, variables
from kmeans.reading.arrays.markers import NO_PACKING, Markers, RowDecoder
from kmeans.reading.arrays.netcdf import unwritten_in
from kmeans.reading.arrays.stored import Index, Stored, chosen_names, lazy_array
from kmeans.reading.options import ReadOptions, listing
from kmeans.reading.points import Extras, Points, Source, result_columns
from kmeans.reading.validation import checked_rows
from kmeans.schema import Schema
from kmeans.wording import mention

Chunks = tuple[tuple[int, ...], ...]

# Attributes that name arrays which a result does not carry.
_REFERENCES = ("bounds", "climatology", "coordinates")
_BAND_PACKING = {"scales": "scale_factor", "offsets": "add_offset"}


def open_array(values: Any, dims: Sequence[str] | None, markers: Markers) -> Raster:
    return Raster(xr.DataArray(values, dims=dims), "the array", (markers,))


def open_labelled(given: Any, options: ReadOptions) -> tuple[Raster, ReadOptions]:
    """A Variable, a DataArray or a Dataset, and the options that opening it has not used up."""
    if not isinstance(given, xr.Dataset):
        array = given if isinstance(given, xr.DataArray) else xr.DataArray(given)
        array = _without_border(array)
        return Raster(array, f"the {type(given).__name__}", *_markers(array)), options
    arrays = {str(key): _member(given, key) for key in given.data_vars}
    given = given.drop_vars(given.data_vars).assign(arrays)
    names, as_bands = variables.choose(arrays, options, "the Dataset")
    first, options = arrays[names[0]], options.without("variable")
    # Without decoding, xarray takes these coordinates for data.
    named = variables.named_by(first.attrs, "coordinates", "grid_mapping")
    given = given.set_coords([name for name in named if name in arrays and name not in names])
    if not as_bands:
        return Raster(given[names[0]], "the Dataset", *_markers(first), names[0]), options
    bands = given[names].to_dataarray(variables.VARIABLE)
    bands.attrs |= _georeference(first.encoding | first.attrs)
    markers = tuple(each for name in names for each in _markers(arrays[name])[0])
    if len(markers) > len(names):
        raise ValueError(
            "The Dataset's arrays have a scale or an offset for each of their own bands. "
            "Open them with mask_and_scale=True."
        )
    return Raster(bands, "the Dataset", markers, variables.VARIABLE), options


def open_stored(stored: Stored) -> Raster:
    """A raster whose values stay in its file: its DataArray has only shape and coordinates."""
    shape = da.empty(stored.shape, dtype=stored.dtype, chunks=-1)
    coords = {name: _decoded(name, each) for name, each in stored.coords.items()}
    labelled = xr.DataArray(shape, coords, stored.dims, attrs=stored.attrs)
    markers, dim = stored.markers, stored.feature_dim
    return Raster(labelled, stored.name, markers, dim, stored.variable, stored)


@dataclass(frozen=True, eq=False)
class Raster(Source):
    """An array with named dimensions, of which one holds the features."""

    labelled: xr.DataArray
    name: str
    markers: tuple[Markers, ...]  # one for all its values, or one for each band along `band_dim`
    band_dim: str | None = None  # if its format says which dimension holds the features
    variable: str | None = None
    stored: Stored | None = None

    def points(self, options: ReadOptions) -> Points:
        is_map = maps.is_one_band(self.labelled, options)
        return RasterPoints(self._with_band() if is_map else self, options)

    def _with_band(self) -> Raster:
        """A map as a raster of one band."""
        if stored := self.stored:
            read, shape = partial(_one_band, stored.read), (1, *stored.shape)
            stored = replace(stored, shape=shape, read=read, chunk_shape=(1, *stored.grain))
        labelled = self.labelled.expand_dims("band")
        return replace(self, labelled=labelled, band_dim="band", stored=stored)

    def feature_axis(self, options: ReadOptions) -> int:
        dims = [str(dim) for dim in self.labelled.dims]
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.labelled.sizes.items())
        if len(dims) < 2:
            raise ValueError(
                f"{self.name} has dimensions ({sizes}), but needs one for the points and one for "
                "their features. Add one with expand_dims."
            )
        # A dimension also goes by its position, and by xarray's name for one that has none.
        axes = {str(axis): axis % len(dims) for axis in range(-len(dims), len(dims))}
        axes |= {f"dim_{axis}": axis for axis in range(len(dims))}
        axes |= {dim: axis for axis, dim in enumerate(dims)}
        wanted = self.band_dim if options.feature_dim is None else options.feature_dim
        if wanted is None and options.schema and options.schema.feature_dim in axes:
            wanted = options.schema.feature_dim
        if wanted is None and len(dims) == 2:
            return 1
        if self.band_dim and axes.get(str(wanted)) != axes[self.band_dim]:
            raise ValueError(
                f"The features of {self.name} lie along {self.band_dim!r}, not {wanted!r}. "
                + mention("Leave {feature_dim} out.")
            )
        if str(wanted) in axes:
            return axes[str(wanted)]
        mistake = "" if wanted is None else f", and none is {wanted!r}"
        raise ValueError(
            f"{self.name} has dimensions ({sizes}){mistake}. Say which one holds the features, "
            + mention("with {feature_dim=...:read}.")
        )

    def band_names(self, axis: int, options: ReadOptions) -> tuple[str, ...]:
        """The coordinate along `axis`. GDAL's bands also have descriptions: either may be asked."""
        index = self.labelled.indexes.get(dim := self.labelled.dims[axis])
        labels = [] if index is None else list(index)
        namings = [labels, _per_band(self.labelled, "long_name") if dim == "band" else []]
        if self.band_dim and self.stored:
            namings.reverse()
        usable = [
            tuple(name.decode() if isinstance(name, bytes) else str(name) for name in names)
            for names in namings
            if names and None not in names and len(set(names)) == len(names)
        ]
        asked = (options.schema and options.schema.columns) or options.columns or options.exclude
        return max(usable, key=lambda names: len(set(names) & set(asked or ())), default=())

    def chosen_bands(self, dim: str, bands: Sequence[str], options: ReadOptions) -> tuple[str, ...]:
        if not bands and (options.columns or options.exclude):
            raise ValueError(
                f"Dimension {dim!r} of {self.name} has no coordinate that names its features, so "
                + mention("{columns} and {exclude} cannot choose among them. ")
                + "Give it one, or slice the raster."
            )
        alphas = self.stored.alphas if self.stored else ()
        return chosen_names(bands, options, self.name, dim, alphas)

    def rows(self, axis: int, decoder: RowDecoder) -> tuple[DeviceArray, Chunks]:
        """The stored `(n, d)` rows and, if they are lazy, the chunks of the other dimensions."""
        data, d = self.labelled.data, self.labelled.shape[axis]
        shape = _without(self.labelled.shape, axis)
        if not isinstance(data, da.Array):
            return np.moveaxis(data, axis, -1).reshape(math.prod(shape), d), ()
        grain = _without(self.stored.grain if self.stored else data.chunksize, axis)
        most = chunks.rows_per_chunk(d * decoder.dtype(data.dtype).itemsize)
        strips, stored = _strips(shape, grain, most), self.stored
        if stored and stored.read_masked and any(each.fills for each in decoder.markers):
            stored = replace(stored, read=stored.read_masked)
        layout = (*strips[:axis], (d,), *strips[axis:])
        data = lazy_array(stored, layout) if stored else data.rechunk(layout)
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
        dim, bands = str(self._raster.dims[axis]), source.band_names(axis, options)
        chosen = source.chosen_bands(dim, bands, options)
        places = [bands.index(band) for band in chosen] if chosen != bands else None
        markers = source.markers
        if places and len(markers) > 1:
            markers = tuple(markers[place] for place in places)
        decoder = RowDecoder.of(options, markers)
        rows, self._strips = source.rows(axis, decoder)
        rows = decoder(checked_rows(rows[:, places] if places else rows))

        d = int(rows.shape[1])
        schema = decoder.recorded_in(Schema(d, chosen or None, None, source.variable, dim))
        within = source.name if source.variable is None else f"{source.variable!r} in {source.name}"
        summary = (
            f"Using {listing(chosen) or f'all {d:,} values'} along {dim!r} of {within}. "
            f"Left out: {listing(band for band in bands if band not in chosen) or 'none'}."
        )
        super().__init__(source, options, rows, schema, summary + decoder.summary)
        self._locate_row = partial(_pixel, source.name, self._dims, self._shape)
        # What the input's file says of itself, for an output of its kind.
        stored = source.stored
        self.format = stored.format if stored else None
        self.attrs = stored.attrs if stored and self.format in ("geotiff", "png", "jpeg") else {}

    @property
    def grid(self) -> xr.DataArray:
        """The pixels' dimensions and coordinates, around values that mean nothing."""
        return self._unflattened(np.broadcast_to(np.int8(0), math.prod(self._shape)))

    def labels_like(self, labels: DeviceArray, *last_dims: str) -> xr.DataArray:
        result = self._unflattened(labels, *last_dims).rename("cluster")
        # As an attribute it is written with the file, and leaves the labels integers.
        return result.assign_attrs(_FillValue=labels.dtype.type(-1))

    def distances_like(self, distances: DeviceArray) -> xr.DataArray:
        return self._unflattened(distances, "cluster").rename("distance")

    def ranks_like(self, labels: DeviceArray, distances: DeviceArray) -> tuple[Any, Any]:
        return self.labels_like(labels, "rank"), self._unflattened(distances, "rank").rename(
            "distance"
        )

    def table(
        self, labels: DeviceArray, distances: DeviceArray, extras: Extras = None
    ) -> xr.Dataset:
        arrays = {
            name: (self.labels_like if name.startswith("cluster") else self._unflattened)(column)
            for name, column in result_columns(labels, distances, extras).items()
        }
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
        labelled.attrs, labelled.encoding = map(_georeference, (raster.attrs, raster.encoding))
        return labelled


def _one_band(read: Callable[[Index], np.ndarray], index: Index) -> np.ndarray:
    return read(index[1:])[None]


def _without_border(array: xr.DataArray) -> xr.DataArray:
    """GDAL masks a pixel whose bands all equal the tag NODATA_VALUES, but rioxarray does not."""
    if (tag := array.attrs.get("NODATA_VALUES")) is None:
        return array
    border = np.array(str(tag).split(), float)
    is_unpacked = any(array.encoding.get(key, idle) != idle for key, idle in NO_PACKING.items())
    if is_unpacked or array.sizes.get("band", 1) != len(border):
        raise ValueError(
            "The array's NODATA_VALUES are for all the stored bands of its file. Give the "
            "file's path, or mask those pixels and remove the attribute."
        )
    if array.dtype.kind == "f":
        border = border.astype(array.dtype)
    numbers = np.ravel(array.coords.get("band", np.arange(len(border))))
    by_band = xr.Variable("band", border[numbers.argsort().argsort()])
    return array.copy(data=array.where((array.variable != by_band).any("band")).data)


def _member(dataset: xr.Dataset, key: Any) -> xr.DataArray:
    """One of its arrays. `to_dataset("band")` moves all their attributes to the Dataset."""
    array = dataset[key]
    if array.attrs:
        return array
    # What is in the encoding has been applied.
    attrs = {name: value for name, value in dataset.attrs.items() if name not in array.encoding}
    array = array.assign_attrs(attrs)
    if "band" not in array.coords and isinstance(key, int | np.integer):
        (packing,) = _band_packings(array.assign_coords(band=key)) or [{}]
        array.attrs = {name: attrs[name] for name in attrs if name not in _BAND_PACKING} | packing
    return array


def _markers(array: xr.DataArray) -> tuple[tuple[Markers, ...], str | None]:
    """Those in its attributes, and "band" if rioxarray found a scale or an offset for each."""
    packings = _band_packings(array)
    unwritten = unwritten_in(array)
    markers = tuple(
        Markers.of(array.attrs | each, array.dtype, unwritten) for each in packings or [{}]
    )
    return markers, "band" if packings and "band" in array.dims else None


def _band_packings(array: xr.DataArray) -> list[dict[str, Any]]:
    """Each band's scale and offset, if rioxarray found that they differ."""
    own = {}
    for attribute, name in _BAND_PACKING.items():
        if values := _per_band(array, attribute):
            own[name] = values
        elif "spatial_ref" in array.coords and len(np.unique(array.attrs.get(attribute, ()))) > 1:
            raise ValueError(
                f"The array has {attribute} for each band of its file, but its bands have lost "
                "their numbers. Open it with mask_and_scale=True, or give the file's path."
            )
    return [dict(zip(own, values, strict=True)) for values in zip(*own.values(), strict=True)]


def _per_band(array: xr.DataArray, attribute: str) -> list[Any]:
    """Of an attribute with a value for each of a GDAL file's bands, those of the array's bands."""
    values, numbers = array.attrs.get(attribute, ()), np.ravel(array.coords.get("band", []))
    if np.ndim(values) != 1 or not set(numbers) <= set(range(1, len(values) + 1)):
        return []
    return [values[int(number) - 1] for number in numbers]


def _georeference(found: Mapping[Any, Any]) -> dict[str, Any]:
    return {key: found[key] for key in ("grid_mapping", "crs") if key in found}


def _decoded(name: str, stored: Stored) -> xr.Variable:
    """A coordinate, as xarray gives it. One that is as large as a band stays in its file."""
    if len(stored.shape) > 1 and stored.dtype.kind in "iuf":
        most = chunks.rows_per_chunk(stored.dtype.itemsize)
        values: Any = lazy_array(stored, _strips(stored.shape, stored.grain, most))
    else:
        values = np.asarray(stored.whole())
        values = values.astype(object) if values.dtype.kind == "T" else values
    attrs = {key: value for key, value in stored.attrs.items() if key not in _REFERENCES}
    raw = xr.Dataset({name: (stored.dims or (), values, attrs)})
    try:
        return xr.decode_cf(raw, decode_timedelta=False)[name].variable
    except ValueError:  # of a calendar that it does not know, the numbers and their units remain
        return xr.decode_cf(raw, decode_times=False)[name].variable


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
