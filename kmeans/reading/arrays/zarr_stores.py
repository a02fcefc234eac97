"""Zarr stores, zipped or not, and open Zarr arrays."""

from __future__ import annotations

import base64
import posixpath
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from fsspec.core import OpenFile
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem

from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.arrays.variables import named_by, open_variable, with_coordinates
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions


def open_zarr(file: InputFile, options: ReadOptions) -> Stored:
    require("zarr", "zarr", f"Reading {file.name}")
    import zarr

    with readable(file.name):
        root = zarr.open(_store(file), mode="r")
        arrays = _arrays(root, file.name, None) if isinstance(root, zarr.Group) else None
    if arrays is not None:
        return open_variable(arrays, options, file.name)
    options.refuse(["variable"], f"{file.name}, which is one array")
    return of_array(root, file.name)


def of_array(array: Any, name: str) -> Stored:
    """An open array, with the coordinates that lie beside it."""
    import zarr

    stored = _stored(array, name, "array")
    if stored.dims and (place := _parent(array)):
        with readable(name):
            try:
                group = zarr.open_group(place[0], path=place[1], mode="r")
            except FileNotFoundError:  # the array is a store of its own
                pass
            else:
                stored = with_coordinates(stored, _arrays(group, name, 0))
    return replace(stored, variable=None)


def _store(file: InputFile) -> Any:
    from zarr.storage import FsspecStore

    fs, path = file.fs, file.path
    if file.compression == "zip":
        fs, path = ZipFileSystem(OpenFile(fs, path)), ""
        # A zipped folder has the store one level down.
        top = [entry for entry in fs.ls("") if not entry["name"].startswith("__MACOSX")]
        if len(top) == 1 and top[0]["type"] == "directory":
            path = top[0]["name"]
    if isinstance(fs, LocalFileSystem):
        return path
    return FsspecStore.from_mapper(fs.get_mapper(path), read_only=True)


def _parent(array: Any) -> tuple[Any, str] | None:
    """The store and the path at which the array's group would be."""
    from zarr.storage import FsspecStore, LocalStore

    store = array.store
    if array.path:
        return store, posixpath.dirname(array.path)
    if isinstance(store, LocalStore):
        return store.root.absolute().parent, ""
    if isinstance(store, FsspecStore) and "/" in store.path.strip("/"):
        return FsspecStore(store.fs, True, posixpath.dirname(store.path.rstrip("/"))), ""
    return None


def _arrays(group: Any, name: str, depth: int | None) -> dict[str, Stored]:
    import zarr

    unused = set(named_by(group.attrs, "coordinates"))  # no array lies on these
    return {
        path: _stored(node, name, path)
        for path, node in sorted(group.members(max_depth=depth))
        if isinstance(node, zarr.Array) and not (node.ndim > 1 and path in unused)
    }


def _stored(array: Any, name: str, variable: str) -> Stored:
    attrs, unwritten = dict(array.attrs), array.fill_value
    dims = getattr(array.metadata, "dimension_names", None) or attrs.pop("_ARRAY_DIMENSIONS", None)
    dims = tuple(dims) if dims and all(dims) else None
    if dims:  # xarray's conventions
        if array.metadata.zarr_format == 2 and array.ndim > 1 and unwritten is not None:
            attrs.setdefault("_FillValue", unwritten)
        elif isinstance(fill := attrs.get("_FillValue"), str) and fill.endswith("="):
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    read = partial(_read, name, array)
    return Stored(
        name, array.shape, array.dtype, read, array.chunks, variable, dims, attrs, unwritten
    )


def _read(name: str, array: Any, index: Index) -> np.ndarray:
    with readable(name):
        return np.asarray(array[index])
