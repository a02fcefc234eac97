"""Arrays in files, of which a worker can read any slice."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kmeans.reading import chunks
from kmeans.reading.arrays.plain import Array
from kmeans.reading.options import ReadOptions, listing, require_names
from kmeans.reading.points import in_files
from kmeans.wording import mention

Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in a file: what its header says, and how to read a slice."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]  # small, as it travels with every task
    chunk_shape: tuple[int, ...] | None = None
    variable: str | None = None
    fill: float | None = None
    dims: tuple[str, ...] | None = None
    coords: Mapping[Any, Any] | None = None
    attrs: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def grain(self) -> tuple[int, ...]:
        """The shape that the file decodes at once. Slices at its multiples decode nothing twice."""
        return self.chunk_shape or (1,) * len(self.shape)


def choose_variable(
    arrays: Sequence[str], options: ReadOptions, source: str, hint: str = ""
) -> str:
    if options.variable is not None:
        wanted = options.variable.strip("/")
        require_names([wanted], arrays, source, "variable", "array of two or more dimensions named")
        return wanted
    if options.schema and options.schema.variable in arrays:
        return str(options.schema.variable)
    if not arrays:
        raise ValueError(f"{source} has no array of two or more dimensions. Save one as (n, d).")
    if len(arrays) > 1:
        remedy = mention("Choose one with {variable=}.", arrays[0]) + hint
        raise ValueError(f"{source} has several arrays: {listing(arrays)}. " + remedy)
    return arrays[0]


def _read(read: Callable[[Index], np.ndarray], index: Index, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(read(index), dtype)


def lazy_array(stored: Stored, layout: tuple[tuple[int, ...], ...]) -> da.Array:
    dtype = np.dtype(stored.dtype.type)
    indices = itertools.product(*map(chunks.slices, layout))
    readers = (partial(_read, stored.read, index, dtype) for index in indices)
    return chunks.from_calls("read", readers, layout, np.empty(0, dtype))


class Stacked(Array):
    """2-D arrays in files, one below the other."""

    def __init__(self, shards: Sequence[Stored], name: str) -> None:
        first = shards[0]
        for shard in shards:
            _check_shard(shard, first)
        sizes = tuple(shard.shape[0] for shard in shards)
        if not sum(sizes):
            raise ValueError(f"{name} has no rows. Give a file that holds the points.")

        d, dtype = first.shape[1], np.result_type(*{shard.dtype.type for shard in shards})
        most = chunks.rows_per_chunk(d * dtype.itemsize)
        parts = [
            (shard, rows)
            for shard in shards
            for rows in chunks.slices(chunks.even_sizes(shard.shape[0], most, shard.grain[0]))
            if rows.stop
        ]
        readers = (partial(_read, s.read, (rows, slice(0, d)), dtype) for s, rows in parts)
        layout = ([rows.stop - rows.start for _, rows in parts], [d])
        super().__init__(chunks.from_calls("read", readers, layout, np.empty(0, dtype)))
        self.name, self.variable, self.fill = name, first.variable, first.fill
        self.locate = partial(in_files, [shard.name for shard in shards], sizes)


def _check_shard(shard: Stored, first: Stored) -> None:
    if len(shard.shape) != 2:
        remedy = "Save it as (n, d)" if len(shard.shape) < 2 else "Read rasters one at a time"
        raise ValueError(
            f"{shard.name} has shape {shard.shape}, not a row for each point. {remedy}."
        )
    if shard.shape[1] != first.shape[1]:
        raise ValueError(
            f"{shard.name} has {shard.shape[1]} columns, but {first.name} has {first.shape[1]}. "
            "Give shards of one width."
        )
    if shard.fill != first.fill:
        raise ValueError(
            f"{shard.name} has the fill value {shard.fill}, but {first.name} has {first.fill}. "
            "Give shards that agree."
        )
