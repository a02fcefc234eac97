"""NetCDF files: version 4 through h5netcdf, and the classic formats through SciPy."""

from __future__ import annotations

import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from kmeans.reading.arrays.markers import NO_PACKING, Markers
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
_DEFAULT_FILLS = {
    **{"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63},
    **{"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}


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
                valid=valid_range(variable.attrs, variable.dtype),
            )
            for path, variable in variables.items()
        }
    return open_variable(arrays, options, file.name)


def unwritten_value(dtype: np.dtype) -> float | None:
    """What NetCDF puts in unwritten cells. Those of bytes, such as 255, are also data."""
    return _DEFAULT_FILLS.get(dtype.str[1:])


def unwritten_in(array: Any) -> Any:
    """The same in a DataArray from a NetCDF file. xarray does not mask it, but may unpack it."""
    encoding = array.encoding
    if "source" not in encoding or {"_FillValue", "_Unsigned", "rasterio_dtype"} & encoding.keys():
        return None
    stored = np.dtype(encoding.get("dtype", array.dtype))
    if (fill := unwritten_value(stored)) is None:
        return None
    packing = {name: encoding[name] for name in NO_PACKING if name in encoding}
    return Markers.of(packing, stored).true_values(np.full((1, 1), fill, stored)).item()


def valid_range(attrs: Mapping[Any, Any], dtype: np.dtype) -> tuple[float, float] | None:
    """The limits of stored values. Some writers give those of unpacked ones, in another type."""
    limits: Any = attrs.get("valid_range")
    if np.shape(limits) != (2,):
        limits = attrs.get("valid_min"), attrs.get("valid_max")
    kinds = dtype.kind if NO_PACKING.keys() & attrs.keys() else "iuf"
    usable = [np.ndim(limit) == 0 and np.asarray(limit).dtype.kind in kinds for limit in limits]
    if "_Unsigned" in attrs or not any(usable):
        return None
    return float(limits[0]) if usable[0] else -np.inf, float(limits[1]) if usable[1] else np.inf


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
