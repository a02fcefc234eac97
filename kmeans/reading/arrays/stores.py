"""Zarr stores and HDF5 files: named arrays, with fill values and perhaps named dimensions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from kmeans.reading.arrays.nodata import fill_value
from kmeans.reading.arrays.stored import Index, Stored, choose_variable
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions


def open_zarr(file: InputFile, options: ReadOptions) -> Stored:
    require("zarr", "zarr", f"Reading {file.name}")
    import zarr

    with readable(file.name):
        root = zarr.open(_zarr_store(file), mode="r")
        members = root.members(max_depth=None) if isinstance(root, zarr.Group) else ()
        arrays = {path: node for path, node in members if isinstance(node, zarr.Array)}
    if isinstance(root, zarr.Array):
        options.refuse(["variable"], f"{file.name}, which is one array")
        return _zarr_array(file, root, None)
    coordinates = {
        name
        for attributes in (root.attrs, *(node.attrs for node in arrays.values()))
        for name in str(attributes.get("coordinates", "")).split()
    }
    names = [path for path, node in arrays.items() if node.ndim > 1 and path not in coordinates]
    variable = choose_variable(sorted(names), options, file.name)
    if _zarr_dims(arrays[variable]):
        return _labelled_zarr(file, variable, arrays[variable].chunks)
    return _zarr_array(file, arrays[variable], variable)


def open_hdf5(file: InputFile, options: ReadOptions) -> Stored:
    require("h5py", "hdf5", f"Reading {file.name}")
    import h5py

    found = {}

    def visit(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.ndim > 1:
            labels = tuple(dim.label for dim in node.dims)
            found[path] = Stored(
                file.name,
                node.shape,
                node.dtype,
                partial(_read_hdf5, file, path),
                node.chunks,
                path,
                fill_value(node.attrs, node.fillvalue) if node.dtype.kind in "iuf" else None,
                labels if all(labels) else None,
            )

    with _hdf5(file) as root:
        root.visititems(visit)
    return found[choose_variable(list(found), options, file.name)]


def _zarr_store(file: InputFile) -> Any:
    from zarr.storage import FsspecStore

    if isinstance(file.fs, LocalFileSystem):
        return file.path
    return FsspecStore.from_mapper(file.fs.get_mapper(file.path), read_only=True)


def _zarr_dims(array: Any) -> tuple[str, ...] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else None


def _zarr_array(file: InputFile, array: Any, variable: str | None) -> Stored:
    fill = fill_value(array.attrs, array.fill_value)
    read = partial(_read_slice, file.name, array)
    return Stored(
        file.name, array.shape, array.dtype, read, array.chunks, variable, fill, _zarr_dims(array)
    )


def _labelled_zarr(file: InputFile, variable: str, chunk_shape: tuple[int, ...]) -> Stored:
    """An array that xarray wrote, with its coordinates."""
    require("xarray", "zarr", f"Reading {file.name}")
    import xarray as xr

    group, _, name = variable.rpartition("/")
    open_group = partial(
        xr.open_zarr, _zarr_store(file), group or None, chunks=None, decode_coords="all"
    )
    with readable(file.name):
        consolidated = False if isinstance(file.fs, LocalFileSystem) else None
        # Masking would widen the integers, so the fill value is applied later, to whole pixels.
        array = open_group(consolidated=consolidated, mask_and_scale={name: False})[name]
        if {"scale_factor", "add_offset", "_Unsigned"} & set(array.attrs):
            array = open_group(consolidated=consolidated)[name]
    return Stored(
        file.name,
        array.shape,
        array.dtype,
        partial(_read_slice, file.name, array.variable),
        chunk_shape,
        variable,
        fill_value(array.attrs),
        tuple(map(str, array.dims)),
        array.coords,
        {**array.encoding, **array.attrs},
    )


def _read_slice(name: str, array: Any, index: Index) -> np.ndarray:
    with readable(name):
        return np.asarray(array[index])


@contextmanager
def _hdf5(file: InputFile) -> Iterator[Any]:
    import h5py

    is_plain = isinstance(file.fs, LocalFileSystem) and not file.compression
    opened = nullcontext(file.path) if is_plain else file.open()
    with readable(file.name), opened as path_or_stream, h5py.File(path_or_stream, "r") as root:
        yield root


def _read_hdf5(file: InputFile, variable: str, index: Index) -> np.ndarray:
    with _hdf5(file) as root:
        return np.asarray(root[variable][index])
