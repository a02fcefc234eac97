"""`.npy`, `.fvecs` and `.bvecs`: values at known offsets, read straight into a chunk.

A memory map would save that one copy, but each holds a file descriptor for as long as its chunk
lives, and a file that shrinks under it kills the worker.
"""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile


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
    return Stored(file.name, shape, dtype, _Values(file, offset, shape, dtype, fortran_order))


def open_vecs(file: InputFile) -> Stored:
    """Each vector is its length, a little-endian int32, and then its values."""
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
    records = _Values(file, 0, (size // record, record), np.dtype(np.uint8))
    return Stored(file.name, (size // record, d), dtype, _Vectors(records, d, dtype))


@dataclass(frozen=True)
class _Values:
    file: InputFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def __call__(self, index: Index) -> np.ndarray:
        with readable(self.file.name), self.file.open() as stream:
            if self.fortran_order:
                return self._read(stream, self.shape[::-1], index[::-1]).T
            return self._read(stream, self.shape, index)

    def _read(self, stream: Any, shape: tuple[int, ...], index: Index) -> np.ndarray:
        block = np.empty([part.stop - part.start for part in index], self.dtype)
        if not block.size:
            return block
        # From the last axis that is cut onwards, the values are one run in the file.
        cut = max((axis for axis, size in enumerate(shape) if block.shape[axis] < size), default=0)
        for outer in np.ndindex(block.shape[:cut]):
            corner = np.add([part.start for part in index], [*outer, *[0] * (len(shape) - cut)])
            position = int(np.ravel_multi_index(tuple(corner), shape))
            stream.seek(self.offset + position * self.dtype.itemsize)
            run = block[outer].reshape(-1).view(np.uint8)
            if stream.readinto(run.data) != len(run):
                raise EOFError("it has shrunk since it was opened")
        return block


@dataclass(frozen=True)
class _Vectors:
    records: _Values
    d: int
    dtype: np.dtype

    def __call__(self, index: Index) -> np.ndarray:
        rows, columns = index
        records = self.records((rows, slice(0, self.records.shape[1])))
        lengths = records[:, :4].view("<i4")[:, 0]
        for row in np.flatnonzero(lengths != self.d)[:1]:
            raise ValueError(
                f"The vector at row {rows.start + row} of {self.records.file.name} has length "
                f"{lengths[row]}, but the first has {self.d}. Give every row the same length."
            )
        return records[:, 4:].view(self.dtype)[:, columns]
