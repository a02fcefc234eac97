"""`.npy`, `.fvecs`, `.fbin` and their kin: values at known offsets, read straight into a chunk.

A memory map would save that one copy, but each holds a file descriptor for as long as its chunk
lives, and a file that shrinks under it kills the worker.
"""

from __future__ import annotations

import io
import math
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from numpy.lib import format as npy

from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile

_BIN_DTYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}


def open_npy(file: InputFile) -> Stored:
    with readable(file.name), file.open() as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        offset = stream.tell()
        size, needed = stream.seek(0, io.SEEK_END), offset + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise ValueError(
            f"{file.name} is truncated: shape {shape} takes {needed:,} bytes, but it has {size:,}. "
            "Copy or write it again."
        )
    return Stored(
        file.name, shape, dtype, partial(_values, file, offset, shape, dtype, fortran_order)
    )


def open_vecs(file: InputFile) -> Stored:
    """An .fvecs or .bvecs file: each vector is its length, as a little-endian int32, and values."""
    dtype = np.dtype("<f4" if file.format == "fvecs" else "u1")
    with readable(file.name), file.open() as stream:
        d = int.from_bytes(stream.read(4), "little", signed=True)
        size = stream.seek(0, io.SEEK_END)
    if size == 0:
        raise ValueError(f"{file.name} is empty. Give a file that holds the points.")
    record = 4 + d * dtype.itemsize
    if d < 1 or size % record:
        raise ValueError(
            f"{file.name} starts with a vector of length {d}, but its {size:,} bytes are not a "
            f"whole number of those. It is truncated, ragged or not {file.format}: write it again."
        )
    shape = size // record, d
    return Stored(file.name, shape, dtype, partial(_vectors, file, shape, dtype))


def open_bin(file: InputFile) -> Stored:
    """An .fbin file or its kin: n and d as little-endian uint32, then values of that type."""
    suffixes = reversed(PurePosixPath(file.name.partition("::")[0].lower()).suffixes)
    dtype = np.dtype(next((_BIN_DTYPES[each] for each in suffixes if each in _BIN_DTYPES), "<f4"))
    with readable(file.name), file.open() as stream:
        n, d = (int.from_bytes(stream.read(4), "little") for _ in range(2))
        size = stream.seek(0, io.SEEK_END)
    if size != (needed := 8 + n * d * dtype.itemsize):
        raise ValueError(
            f"{file.name} says that it holds {n:,} × {d:,} values, which as {dtype} take "
            f"{needed:,} bytes, but it has {size:,}. It is truncated, or its suffix names another "
            "type. If it was cut on purpose, put the new number of rows in its first four bytes."
        )
    return Stored(file.name, (n, d), dtype, partial(_values, file, 8, (n, d), dtype, False))


def _values(
    file: InputFile,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    fortran: bool,
    index: Index,
) -> np.ndarray:
    """A slice of the array that begins `offset` bytes into `file`."""
    if fortran:
        return _values(file, offset, shape[::-1], dtype, False, index[::-1]).T
    block = np.empty([part.stop - part.start for part in index], dtype)
    if not block.size:
        return block
    # From the last axis that is cut onwards, the values are one run in the file.
    cut = max((axis for axis, size in enumerate(shape) if block.shape[axis] < size), default=0)
    with readable(file.name), file.open() as stream:
        for outer in np.ndindex(block.shape[:cut]):
            corner = np.add([part.start for part in index], [*outer, *[0] * (len(shape) - cut)])
            stream.seek(offset + int(np.ravel_multi_index(tuple(corner), shape)) * dtype.itemsize)
            run = block[outer].reshape(-1).view(np.uint8)
            if stream.readinto(run.data) != len(run):
                raise EOFError("it has shrunk since it was opened")
    return block


def _vectors(file: InputFile, shape: tuple[int, int], dtype: np.dtype, index: Index) -> np.ndarray:
    (n, d), (rows, columns) = shape, index
    record = 4 + d * dtype.itemsize
    records = _values(file, 0, (n, record), np.dtype(np.uint8), False, (rows, slice(0, record)))
    lengths = records[:, :4].view("<i4")[:, 0]
    for row in np.flatnonzero(lengths != d)[:1]:
        raise ValueError(
            f"The vector at row {rows.start + row} of {file.name} has length {lengths[row]}, "
            f"but the first has {d}. Give every row the same length."
        )
    return records[:, 4:].view(dtype)[:, columns]
