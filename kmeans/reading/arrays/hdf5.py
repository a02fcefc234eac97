"""HDF5 files, and open h5py datasets. Dimension scales are their coordinates."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.arrays.variables import VARIABLE, named_by, open_variable, with_coordinates
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions

Reader = Callable[[Any], Callable[[Index], np.ndarray]]  # of a dataset

_BOOKKEEPING = ("DIMENSION_", "REFERENCE_LIST", "CLASS", "NAME", "_Netcdf4")
_NO_VALUES = b"This is a netCDF dimension but not a netCDF variable"


def open_hdf5(file: InputFile, options: ReadOptions) -> Stored:
    def reader(dataset: Any) -> Callable[[Index], np.ndarray]:
        home = file if dataset.file.filename == root.filename else _local_file(dataset.file)
        return partial(read_slice, home, False, dataset.name)

    wanted = (options.variable or (options.schema and options.schema.variable) or "").strip("/")
    with opened(file) as root:
        datasets, lost = _datasets(root, wanted)
        linked = {path for path, node in datasets.items() if node.file.filename != root.filename}
        arrays = {
            path: replace(
                (_with_neighbours if path in linked else _stored)(node, file.name, reader),
                variable=path,
            )
            for path, node in datasets.items()
        }
        lost |= {path: part for path, node in datasets.items() if (part := _lost_source(node))}
    for path, other in lost.items():
        has_own = any(len(array.shape) > 1 for name, array in arrays.items() if name not in lost)
        if f"{wanted}/".startswith(f"{path}/") or not (wanted or has_own):
            raise ValueError(
                f"{path!r} in {file.name} has its values in {other}, which cannot be reached. "
                "Put both files in one folder on this machine, or read that one."
            )
    own = [path for path in arrays.keys() - linked if len(arrays[path].shape) > 1]
    dim = options.feature_dim or (options.schema and options.schema.feature_dim)
    if linked and len(own) == 1 and not wanted and dim != VARIABLE:
        options = replace(options, variable=own[0])  # links do not rival the file's one array
    return open_variable(arrays, options, file.name)


def of_dataset(dataset: Any, name: str) -> Stored:
    """An open dataset, with the coordinates that it names."""
    if not dataset:
        raise ValueError("The h5py dataset's file is closed. Keep it open, or give its path.")
    root = dataset.file
    if is_writable := root.mode != "r":
        root.flush()
    file = _local_file(root) if root.driver in ("sec2", "windows", "stdio") else None

    def reader(node: Any) -> _OpenDataset:
        return _OpenDataset(node, file, is_writable, node.name)

    return replace(_with_neighbours(dataset, name, reader), variable=None)


def _local_file(root: Any) -> InputFile:
    return InputFile(LocalFileSystem(), str(Path(root.filename).absolute()), root.filename, "hdf5")


def _with_neighbours(dataset: Any, name: str, reader: Reader) -> Stored:
    """A dataset, with the coordinates that it names in its own file."""
    names = named_by(_attributes(dataset), "coordinates", "grid_mapping")
    nodes = (dataset.parent[each] for each in names if each in dataset.parent)
    arrays = {node.name[1:]: _stored(node, name, reader) for node in nodes}
    return with_coordinates(_stored(dataset, name, reader), arrays)


@dataclass(frozen=True)
class _OpenDataset:
    """Reads the user's dataset while that is open here, and else opens its file again."""

    dataset: Any
    file: InputFile | None
    is_locked: bool
    path: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenDataset, (None, self.file, self.is_locked, self.path)

    def __call__(self, index: Index) -> np.ndarray:
        if self.dataset:
            return _values(self.dataset, index)
        if self.file is None:
            raise ValueError(
                f"The h5py dataset {self.path!r} is in no file that a worker could open. "
                "Give the file's path or URL, or the values as dataset[...]."
            )
        return read_slice(self.file, self.is_locked, self.path, index)


@contextmanager
def opened(file: InputFile, is_locked: bool = False) -> Iterator[Any]:
    """The root group. Through a stream, HDF5 asks for no lock, but reaches no other file."""
    import h5py

    source = file.open() if is_locked else file.path_or_stream()
    with readable(file.name), source as path_or_stream, h5py.File(path_or_stream, "r") as root:
        yield root


def _datasets(root: Any, wanted: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The datasets by path, and the files of those external links that lead nowhere."""
    import h5py

    found, lost, seen = {}, {}, set()

    def visit(group: Any, prefix: str) -> None:
        seen.add(group)
        for name in group:
            path, link = prefix + name, group.get(name, getlink=True)
            is_wanted = f"{wanted}/".startswith(f"{path}/")
            if isinstance(link, h5py.ExternalLink) and (
                root.driver == "fileobj" or group.get(name) is None
            ):
                lost[path] = link.filename
            elif is_wanted or not isinstance(link, h5py.SoftLink):
                node = group.get(name)
                if isinstance(node, h5py.Group) and (is_wanted or node not in seen):
                    visit(node, f"{path}/")
                elif isinstance(node, h5py.Dataset) and node.shape is not None:
                    if is_wanted or node not in seen:
                        found[path] = node
                    seen.add(node)

    visit(root, "")
    return found, lost


def _lost_source(dataset: Any) -> str | None:
    """A file that a virtual dataset lacks. HDF5 would give the fill value for its part."""
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        if (name := source.file_name) == "." or "%" in name:  # itself, or a pattern
            continue
        folder = Path(dataset.file.filename).parent
        places = folder / name, folder / Path(name).name, Path(name)
        if dataset.file.driver == "fileobj" or not any(map(Path.exists, places)):
            return str(name)
    return None


def _stored(dataset: Any, name: str, reader: Reader) -> Stored:
    dims, coords = [], {}
    for axis, dim in enumerate(dataset.dims):
        scale: Any = dim[0] if len(dim) else dataset if dataset.is_scale and not axis else None
        dims.append(dim.label or ("" if scale is None else posixpath.basename(scale.name)))
        if len(dim) and scale.shape == (dataset.shape[axis],) and not _is_bare(scale):
            coords[dims[-1]] = replace(_stored(scale, name, reader), dims=(dims[-1],))
    if any(dims) and dataset.ndim > 2:
        dims = [dim or f"dim_{axis}" for axis, dim in enumerate(dims)]
    is_named = all(dims) and len(set(dims)) == len(dims) and not _is_bare(dataset)
    # NetCDF fills unwritten bytes with values that are also used as data, such as 255.
    is_netcdf_byte = dataset.dtype.itemsize == 1 and "_NCProperties" in dataset.file.attrs
    has_fill = dataset.dtype.kind in "iuf" and not is_netcdf_byte
    return Stored(
        name,
        dataset.shape,
        dataset.dtype,
        reader(dataset),
        dataset.chunks,
        (dataset.name or "/")[1:],
        tuple(dims) if is_named else None,
        _attributes(dataset),
        dataset.fillvalue if has_fill else None,
        coords if is_named else {},
        is_plain=not all(dim.label for dim in dataset.dims),
    )


def _is_bare(scale: Any) -> bool:
    """Whether it only stands for a NetCDF dimension that has no coordinate."""
    return bool(scale.is_scale) and bytes(scale.attrs.get("NAME", b"")).startswith(_NO_VALUES)


def _attributes(dataset: Any) -> dict[str, Any]:
    """Its attributes as NetCDF means them: text as str, and one number as a scalar."""
    attrs = {}
    for key in dataset.attrs:
        if not key.startswith(_BOOKKEEPING):
            value = dataset.attrs[key]
            value = value[0] if np.shape(value) == (1,) else value
            if np.asarray(value).dtype.kind in "biufSU":
                attrs[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attrs


def read_slice(file: InputFile, is_locked: bool, path: str, index: Index) -> np.ndarray:
    with opened(file, is_locked) as root:
        if other := _lost_source(root[path]):
            raise FileNotFoundError(f"its part {other} cannot be reached")
        return _values(root[path], index)


def _values(dataset: Any, index: Index) -> np.ndarray:
    return np.asarray((dataset.asstr() if dataset.dtype.kind == "O" else dataset)[index])
