"""Sparse arrays of SciPy, CuPy and pydata, in any layout, as points."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import check_task_graphs, fresh_name
from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.reading.conversion import is_a, is_sparse
from kmeans.reading.failures import readable
from kmeans.reading.options import ReadOptions
from kmeans.reading.points import Points, Source
from kmeans.reading.validation import check_shape
from kmeans.schema import Schema
from kmeans.wording import Argument, Message


def holds_sparse_rows(given: Any) -> bool:
    """Whether `given` is a sparse array, a Dask array of such chunks, or a list of such rows."""
    if isinstance(given, list | tuple):
        return bool(given) and all(map(is_sparse, given))
    return is_sparse(meta_of(given)) or isinstance(given, SparseRows)


class SparseArray(Source):
    name = "a sparse array"

    def __init__(self, given: Any) -> None:
        self._is_on_gpu = _is_cupyx(meta_of(given))
        if isinstance(given, list | tuple):
            parts = [sparse_rows(part.reshape(1, -1) if part.ndim == 1 else part) for part in given]
            if len({part.shape[1] for part in parts}) > 1:
                raise ValueError("points has rows of different lengths. Make them equal.")
            self.rows: Any = np.concatenate(parts)  # type: ignore[arg-type]
        else:
            self.rows = _lazy_rows(given) if isinstance(given, da.Array) else sparse_rows(given)

    def points(self, options: ReadOptions) -> Points:
        options.allow_only([], self.name)
        d, kind = int(self.rows.shape[1]), CupyxPoints if self._is_on_gpu else Points
        return kind(self, options, self.rows, Schema(d), f"Using all {d:,} columns of {self.name}.")


class CupyxPoints(Points):
    """Sparse rows from a GPU, where their results go too."""

    def labels_like(self, labels: DeviceArray) -> Any:
        import cupy

        if isinstance(labels, da.Array):
            return labels.map_blocks(_to_gpu, meta=cupy.asarray(meta_of(labels)))
        return _to_gpu(labels)


def sparse_rows(given: Any, name: str = "points") -> SparseRows:
    """The rows that `given.toarray()` would have. It is not changed."""
    import scipy.sparse

    if isinstance(given, SparseRows):
        return given
    subject, matrix = Message(Argument(name)), _in_scipy(given)
    if not scipy.sparse.issparse(matrix):
        raise TypeError(
            subject + f" is a sparse {type(given).__name__}. Convert it to a SciPy sparse array."
        )
    _check(matrix, subject)
    if matrix.format == "csr":  # its own flags may be stale, so a fresh one is asked
        used = matrix.indptr[-1]
        parts = matrix.data[:used], matrix.indices[:used], matrix.indptr
        matrix = _checked(scipy.sparse.csr_array, parts, matrix.shape, subject)
        tidy = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        if tidy.has_canonical_format:  # else the order of the repeats decides their sum
            parts = tidy.indptr, tidy.indices, tidy.data
            return SparseRows(*parts, matrix.shape[1], matrix.dtype).without_zeros()
    elif matrix.format in ("csc", "bsr"):
        parts = matrix.data, matrix.indices, matrix.indptr
        matrix = _checked(type(matrix), parts, matrix.shape, subject)
    cells = matrix.tocoo()
    cells = _checked(scipy.sparse.coo_array, (cells.data, cells.coords), cells.shape, subject)
    return SparseRows.of_entries(cells.row, cells.col, cells.data, cells.shape)


def csr_rows(name: str, parts: Mapping[str, Any], d: int, index: tuple[slice, ...]) -> Any:
    """Some rows of a file. `parts` read slices of its `data`, `indices` and `indptr`."""
    from scipy.sparse import csr_array

    with readable(name, KeyError):
        starts = parts["indptr"]((slice(index[0].start, index[0].stop + 1),))
        span = (slice(int(starts[0]), int(starts[-1])),)
        arrays = parts["data"](span), parts["indices"](span), starts - starts[0]
        return sparse_rows(csr_array(arrays, (index[0].stop - index[0].start, d)))


def _checked(kind: Any, parts: Any, shape: tuple[int, int], subject: Message) -> Any:
    """A new matrix over the same `parts`. An index that is out of bounds would crash a kernel."""
    try:
        matrix = kind(parts, shape)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except ValueError as error:
        raise ValueError(subject + f" is not a sound sparse array: {error}.") from error
    return matrix


def _check(array: Any, subject: Message) -> None:
    check_shape(array.shape, is_sparse=True)
    if array.dtype.kind not in "biuf":
        raise TypeError(subject + f" has dtype {array.dtype}, but must hold real numbers.")


def _in_scipy(given: Any) -> Any:
    if _is_cupyx(given):
        return given.get()
    return given.to_scipy_sparse() if is_a(given, "sparse", "COO", "GCXS") else given


def _is_cupyx(given: Any) -> bool:
    return type(given).__module__.startswith("cupyx.")


def _lazy_rows(array: da.Array) -> da.Array:
    check_task_graphs()
    _check(array, Message(Argument("points")))
    d, meta = array.shape[1], SparseRows.none(array.dtype)
    join, name = partial(_joined, d, array.dtype), fresh_name("compress")
    return da.blockwise(join, "iz", array, "ij", new_axes={"z": d}, name=name, meta=meta)


def _joined(d: int, dtype: np.dtype, chunks: list[Any]) -> SparseRows:
    """The chunks that lie side by side. Dask's own functions may have made some of them dense."""
    import scipy.sparse

    parts = [sparse_rows(it) if is_sparse(it) else SparseRows.of(np.asarray(it)) for it in chunks]
    rows = parts[0]
    if len(parts) > 1:
        rows = sparse_rows(scipy.sparse.hstack([part.tocsr() for part in parts], "csr"))
    if rows.shape[1] != d or not np.can_cast(rows.dtype, dtype):
        raise ValueError(
            f"A chunk of points has {rows.shape[1]} columns of {rows.dtype}, but its Dask array "
            f"says {d} of {dtype}. Give the array its true chunks and dtype."
        )
    return rows.astype(dtype)


def _to_gpu(result: np.ndarray) -> DeviceArray:
    import cupy

    return cupy.asarray(result)
