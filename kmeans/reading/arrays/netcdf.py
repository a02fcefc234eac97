"""NetCDF files: version 4 through h5netcdf, and the classic formats through SciPy."""

from __future__ import annotations

import posixpath
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.arrays.variables import open_variable
from kmeans.reading.failures import readable, require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions

# One by one, since open_groups ignores decode_cf=False.
_AS_STORED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters"),
    False,
)


def open_netcdf(file: InputFile, options: ReadOptions) -> Stored:
    for module in "xarray", "h5netcdf", "h5py":
        require(module, "geo", f"Reading {file.name}")
    with readable(file.name), file.open() as stream:
        signature = stream.read(4)
    if signature == b"CDF\x05":
        raise ValueError(f"{file.name} is CDF-5, which is not read. Convert it: nccopy -k nc4.")
    is_classic = signature.startswith(b"CDF")
    with _variables(file, is_classic) as variables:
        arrays = {
            path: Stored(
                file.name,
                variable.shape,
                variable.dtype,
                partial(_read, file, is_classic, path),
                variable.encoding.get("chunksizes"),
                path,
                variable.dims,
                variable.attrs,
                unwritten_value(variable.dtype),
            )
            for path, variable in variables.items()
        }
    return open_variable(arrays, options, file.name)


def unwritten_value(dtype: np.dtype) -> float | None:
    """What NetCDF puts in unwritten floats. Those of integers, such as 255, are also data."""
    return 9.969209968386869e36 if dtype.kind == "f" else None


@contextmanager
def _variables(file: InputFile, is_classic: bool) -> Iterator[dict[str, Any]]:
    """The variables of every group, by path, neither read nor decoded."""
    import xarray as xr

    with readable(file.name), file.path_or_stream() as opened, ExitStack() as stack:
        if not is_classic:
            groups = xr.open_groups(opened, engine="h5netcdf", phony_dims="sort", **_AS_STORED)
        else:
            # The values are copied, but a profiler such as Dask's may still hold a view of them.
            warnings.filterwarnings("ignore", "Cannot close a netcdf_file opened with mmap=True")
            try:
                groups = {"/": xr.open_dataset(opened, engine="scipy", **_AS_STORED)}
            except (TypeError, IndexError) as error:  # how SciPy meets a header that is cut short
                raise EOFError("its header is incomplete") from error
        yield {
            posixpath.join(group, str(name))[1:]: variable
            for group, dataset in groups.items()
            for name, variable in stack.enter_context(dataset).variables.items()
        }


def _read(file: InputFile, is_classic: bool, path: str, index: Index) -> np.ndarray:
    with _variables(file, is_classic) as variables:
        return np.asarray(variables[path][index])
