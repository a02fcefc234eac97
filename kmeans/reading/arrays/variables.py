"""The named arrays of a store or a Dataset: which hold the points, and which are coordinates."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from kmeans.reading.arrays.stored import Index, Stored, coordinate
from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.wording import mention

# As the feature dimension, it makes a band of each array.
VARIABLE = "variable"

_NOUN = "array of two or more dimensions named"


def open_variable(arrays: Mapping[str, Stored], options: ReadOptions, source: str) -> Stored:
    """The array that `options` choose of a store's, which are by path, with its coordinates."""
    names, as_bands = choose(arrays, options, source)
    first = with_coordinates(arrays[names[0]], arrays)
    if not as_bands:
        return first
    bands = [arrays[name] for name in names]
    return replace(
        first,
        shape=(len(bands), *first.shape),
        dtype=np.result_type(*(band.dtype for band in bands)),
        read=partial(_read_bands, [band.read for band in bands]),
        chunk_shape=(1, *first.grain),
        variable=None,
        dims=(VARIABLE, *(first.dims or (f"dim_{axis}" for axis in range(len(first.shape))))),
        coords={**first.coords, VARIABLE: coordinate(VARIABLE, names)},
        feature_dim=VARIABLE,
        band_markers=tuple(band.markers[0] for band in bands),
    )


def choose(arrays: Mapping[str, Any], options: ReadOptions, source: str) -> tuple[list[str], bool]:
    """The names of the stored arrays or DataArrays to read, and whether each is a band."""
    schema, known = options.schema, [name for name in arrays if len(arrays[name].shape) > 1]
    auxiliary = {
        posixpath.basename(name)
        for array in arrays.values()
        for name in named_by(array.attrs, "coordinates", "bounds", "climatology")
    }
    names = [name for name in known if arrays[name].dtype.kind in "biuf"] or known
    names = [name for name in names if posixpath.basename(name) not in auxiliary]
    if options.variable is not None:
        require_names(names := [options.variable.strip("/")], known, source, "variable", _NOUN)
    elif schema and schema.variable in known:
        names = [str(schema.variable)]
    if not names:
        raise ValueError(f"{source} has no array of two or more dimensions. Save one as (n, d).")

    dim = schema.feature_dim if schema and options.feature_dim is None else options.feature_dim
    if dim == VARIABLE and VARIABLE not in (arrays[names[0]].dims or ()):
        return _bands(arrays, names, options, source), True
    if len(names) > 1:
        remedy = mention("Choose one with {variable=}.", names[0])
        if len({arrays[name].shape for name in names}) < len(names):
            remedy += mention(" If each is a band, use {feature_dim='variable'}.")
        raise ValueError(f"{source} has several arrays: {listing(names)}. " + remedy)
    return names, False


def named_by(attrs: Mapping[Any, Any], *keys: str) -> Iterator[str]:
    """The arrays that those attributes name, by the CF conventions."""
    return (name.rstrip(":") for key in keys for name in str(attrs.get(key, "")).split())


def with_coordinates(stored: Stored, arrays: Mapping[str, Stored]) -> Stored:
    """`stored` with those of `arrays` that it names, from its own group or the nearest above."""
    if not stored.dims:
        return stored
    coords, sizes = dict(stored.coords), set(zip(stored.dims, stored.shape, strict=True))
    groups = PurePosixPath(stored.variable or "").parents
    for name in (*stored.dims, *named_by(stored.attrs, "coordinates", "grid_mapping")):
        paths = (posixpath.normpath(group / name).lstrip("/") for group in groups)
        if found := next((arrays[path] for path in paths if path in arrays), None):
            # Text may be stored as characters, along a last dimension of its own.
            shape = found.shape[:-1] if found.dtype == "S1" else found.shape
            own = list(zip(found.dims or (), shape, strict=False))
            if len(own) == len(shape) and sizes.issuperset(own) and found is not stored:
                coords.setdefault(posixpath.basename(name), found)
    return replace(stored, coords=coords)


def _bands(
    arrays: Mapping[str, Any], names: list[str], options: ReadOptions, source: str
) -> list[str]:
    if wanted := (options.schema and options.schema.columns) or options.columns:
        require_names(wanted, names, source, "the model" if options.schema else "columns", _NOUN)
        names = list(wanted)
    first = arrays[names[0]]
    for name in names:
        if (arrays[name].dims, arrays[name].shape) != (first.dims, first.shape):
            raise ValueError(
                f"{names[0]!r} and {name!r} in {source} differ in their dimensions, so they cannot "
                + mention("both be bands. Name the bands with {columns}.")
            )
    return names


def _read_bands(reads: Sequence[Callable[[Index], np.ndarray]], index: Index) -> np.ndarray:
    return np.stack([read(index[1:]) for read in reads[index[0]]])
