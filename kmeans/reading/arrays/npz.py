"""`.npz` archives: NumPy's, of named arrays, and SciPy's, of one sparse matrix."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from zipfile import ZIP_STORED, BadZipFile

import numpy as np
from fsspec.implementations.zip import ZipFileSystem

from kmeans.reading.arrays.binary import open_npy
from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.arrays.variables import open_variable
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.wording import mention


@dataclass(frozen=True)
class _PlainMember(InputFile):
    """An array that is not compressed. `zipfile` would seek in it by reading all that is above."""

    header_offset: int

    @contextmanager
    def open(self, mode: str = "rb", **text_options: Any) -> Iterator[Any]:
        with super().open() as stream:
            stream.seek(self.header_offset)
            n_name, n_extra = struct.unpack("<26xHH", stream.read(30))
            stream.read(n_name + n_extra)
            yield stream


def open_npz(file: InputFile, options: ReadOptions) -> Stored:
    with readable(file.name):
        archive = ZipFileSystem(file.open())
        if damaged := archive.zip.testzip():
            raise BadZipFile(f"{damaged} has a wrong checksum")
    members = {
        member.filename.removesuffix(".npy"): (
            _PlainMember(**vars(file), header_offset=member.header_offset)
            if member.compress_type == ZIP_STORED
            else InputFile(archive, member.filename, file.name, "npy")
        )
        for member in archive.zip.infolist()
        if member.filename.endswith(".npy")
    }
    if {"data", "shape"} <= set(members) and {"format", "indptr", "row"} & set(members):
        from kmeans.reading.tables.vectors.sparse import refuse_wide  # which loads Arrow

        options.refuse(["variable"], f"{file.name}, which is one sparse matrix")
        rows = _sparse_rows(file)
        refuse_wide(rows.shape[-1], file.name)
        return Stored(file.name, rows.shape, rows.dtype, partial(_dense_slice, file))
    if {"format_version", "centroids"} <= set(members) and options.variable is None:
        raise ValueError(
            f"{file.name} is a model, not points. To cluster its centroids, pass "
            + mention("{variable='centroids'}.")
        )
    arrays = {name: replace(open_npy(member), variable=name) for name, member in members.items()}
    return open_variable(arrays, options, file.name)


def _sparse_rows(file: InputFile) -> Any:
    from scipy.sparse import load_npz

    with readable(file.name, KeyError, NotImplementedError), file.open() as stream:
        matrix = load_npz(stream)
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # an index that is out of bounds would crash the process
        return matrix.tocsr()


def _dense_slice(file: InputFile, index: Index) -> np.ndarray:
    return np.asarray(_sparse_rows(file)[index].toarray())
