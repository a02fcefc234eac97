"""The reader for each kind of Python object. A library loads only when it is needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.kernels.arrays import widened
from kmeans.reading.arrays import annotated
from kmeans.reading.arrays.compressed import SparseArray, holds_sparse_rows
from kmeans.reading.arrays.formats import open_handle
from kmeans.reading.arrays.plain import Array
from kmeans.reading.arrays.single_cell import distinct
from kmeans.reading.conversion import is_a, is_sparse
from kmeans.reading.failures import require
from kmeans.reading.options import ReadOptions, listing
from kmeans.reading.points import Source
from kmeans.schema import Schema

if TYPE_CHECKING:
    from kmeans.reading.tables.frames import ObjectTable


def open_object(given: Any, options: ReadOptions) -> tuple[Source, ReadOptions]:
    """The source, and the options that opening it has not used up."""
    if isinstance(given, Source):
        return given, options
    if is_a(given, "anndata", "AnnData"):
        names = options.feature_names or distinct(given.var_names)
        return open_object(given.X, replace(options, feature_names=names))
    if holds_sparse_rows(given):
        return SparseArray(given), options
    if frame := open_frame(given, options.schema):
        return frame, options
    if is_a(given, "h5py", "Dataset") or is_a(given, "zarr", "Array"):
        return open_handle(given, options), options
    is_cube = is_a(given, "xarray", "Variable") and given.ndim > 2
    if is_cube or is_a(given, "xarray", "DataArray", "Dataset"):
        from kmeans.reading.arrays.rasters import open_labelled

        return open_labelled(given, options)
    if isinstance(given, Mapping) or is_a(given, "zarr", "Group"):
        raise TypeError(
            f"points is a {type(given).__name__} of {listing(given.keys()) or 'nothing'}. If "
            "these are columns, make a pandas.DataFrame of them. If one holds the points, "
            "give that one."
        )
    values, markers = annotated.with_markers(given)
    has_dim = options.feature_dim is not None or (options.schema and options.schema.feature_dim)
    if not (has_dim and values.ndim > 2):
        return Array(values, markers), options
    require("xarray", "xarray", "An array of more than two dimensions")
    from kmeans.reading.arrays.rasters import open_array

    return open_array(widened(values), annotated.dimensions(given), markers), options


def _as_dicts(given: Any, schema: Schema | None) -> Any:
    """Named tuples, or a frame's rows, as dicts if they name any of a model's features."""
    if not (schema and isinstance(given, list | tuple) and given):
        return given
    wanted, names = schema.columns or (schema.list_column,), _names_in(given[0])
    if set(names).isdisjoint(wanted):
        return given
    # A named tuple has numbered any field whose name Python would not allow.
    if names == [name if name in names else f"_{i}" for i, name in enumerate(wanted)]:
        renamed = dict(zip(names, wanted, strict=True))
    else:
        renamed = {}
    fields = (zip(_names_in(row), row, strict=False) for row in given)
    return [{renamed.get(name, name): value for name, value in row} for row in fields]


def _names_in(row: Any) -> list[str]:
    return list(
        map(str, row.index if is_a(row, "pandas", "Series") else getattr(row, "_fields", ()))
    )


def open_frame(given: Any, schema: Schema | None) -> ObjectTable | None:
    """`given` as a table, if it is one. Only a model, with its `schema`, takes a lone record."""
    is_matrix = hasattr(type(given), "dtype") and getattr(given, "ndim", 0) > 1
    if isinstance(given, np.ndarray) and given.dtype == object:  # its cells may be vectors
        is_matrix = False
    given = _as_dicts(given, schema)
    is_rows = isinstance(given, list) and not (given and isinstance(given[0], Mapping))
    if is_matrix or is_rows or is_sparse(given) or is_a(given, "xarray", "DataArray", "Dataset"):
        return None
    from kmeans.reading.tables import arrow_frames, frames, records

    if table := records.open_records(given, schema):
        return table
    is_series = is_a(given, "pandas", "Series") or is_a(given, "dask.dataframe", "Series")
    has_header = not is_series or given.name is not None
    if is_series:
        given = given.to_frame()
    if is_a(given, "pandas", "DataFrame"):
        return frames.FrameTable(given, has_header=has_header)
    if is_a(given, "dask.dataframe", "DataFrame"):
        from kmeans.reading.tables.dask_frames import DaskFrameTable

        return DaskFrameTable(given, has_header)
    return arrow_frames.open_table(given)
