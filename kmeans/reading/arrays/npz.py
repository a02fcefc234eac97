"""`.npz` archives: NumPy's, of named arrays, and SciPy's, of one sparse matrix."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from fsspec.implementations.zip import ZipFileSystem

from kmeans.reading.arrays.binary import open_npy
from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.arrays.variables import open_variable
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables.vectors.sparse import refuse_wide
from kmeans.wording import mention


def open_npz(file: InputFile, options: ReadOptions) -> Stored:
    with readable(file.name):
        archive = ZipFileSystem(file.open())
    members = {
        path.removesuffix(".npy"): InputFile(archive, path, file.name, "npy")
        for path in archive.find("")
        if path.endswith(".npy")
    }
    if {"data", "shape"} <= set(members) and {"format", "indptr", "row"} & set(members):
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
