"""Arrays in files, of which a worker can read any slice."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import dask.array as da
import numpy as np

from kmeans.engine.arrays import bytes_of_a_row, first_rows
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.reading import chunks
from kmeans.reading.arrays.compressed import sparse_rows
from kmeans.reading.arrays.markers import Markers, RowDecoder
from kmeans.reading.options import ReadOptions, require_names
from kmeans.reading.points import Points, Source, in_files
from kmeans.reading.validation import check_shape
from kmeans.schema import Schema
from kmeans.wording import mention

Index = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """An array in a file: what its header says, and how to read a slice as it is stored."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], np.ndarray]  # small, as it travels with every task
    chunk_shape: tuple[int, ...] | None = None
    variable: str | None = None
    dims: tuple[str, ...] | None = None
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    unwritten: Any = None  # the value of cells that were never written
    coords: Mapping[str, Stored] = field(default_factory=dict)
    feature_dim: str | None = None  # if the format says which it is
    band_markers: tuple[Markers, ...] = ()  # if each band along it has its own
    alphas: tuple[int, ...] = ()  # the places of the bands that only say what is transparent
    # `read`, with holes wherever the format's library sees the fill value, if that is not exact.
    read_masked: Callable[[Index], np.ndarray] | None = None
    is_plain: bool = False  # it is rows and columns unless its dimensions are asked for
    format: str | None = None
    filled: float | None = None  # the values in a mean row, if `read` gives `SparseRows`
    columns: tuple[str, ...] = ()  # if a matrix names them
    row_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # which labels carry
    valid: tuple[float, float] | None = None  # the range of stored values that are not missing

    @property
    def grain(self) -> tuple[int, ...]:
        """The shape that the file decodes at once. Slices at its multiples decode nothing twice."""
        return self.chunk_shape or (1,) * len(self.shape)

    @property
    def markers(self) -> tuple[Markers, ...]:
        return self.band_markers or (
            Markers.of(self.attrs, self.dtype, self.unwritten, self.valid),
        )

    def whole(self) -> np.ndarray:
        return self.read(tuple(slice(0, size) for size in self.shape))


def coordinate(dim: str | None, values: Any, **attrs: Any) -> Stored:
    """A coordinate along `dim`, or a scalar one, that a file implies but holds no array of."""
    array, dims = np.asarray(values), (dim,) if dim else ()
    return Stored("", array.shape, array.dtype, array.__getitem__, dims=dims, attrs=attrs)


def lazy_array(stored: Stored, layout: tuple[tuple[int, ...], ...]) -> da.Array:
    dtype = np.dtype(stored.dtype.type)
    indices = itertools.product(*map(chunks.slices, layout))
    readers = (partial(_read, stored.read, index, dtype) for index in indices)
    return chunks.from_calls("read", readers, layout, np.empty(0, dtype))


def _read(read: Callable[[Index], np.ndarray], index: Index, dtype: np.dtype) -> np.ndarray:
    return read(index).astype(dtype, order="C", copy=False)


class Stacked(Source):
    """2-D arrays in files, one below the other."""

    def __init__(self, shards: Sequence[Stored], name: str) -> None:
        for shard in shards:
            _check_shard(shard, shards[0])
        sizes = tuple(shard.shape[0] for shard in shards)
        if not sum(sizes):
            raise ValueError(f"{name} has no rows. Give a file that holds the points.")
        self._shards, self.name = shards, name
        self.locate = partial(in_files, [shard.name for shard in shards], sizes)

    def points(self, options: ReadOptions) -> Points:
        is_sparse = self._shards[0].filled is not None
        first = self._shards[0]
        by_name = ["columns", "exclude"] if first.columns else []
        options.allow_only(by_name if is_sparse else [*by_name, "nodata"], self.name)
        chosen = chosen_names(first.columns, options, first.name, "column")
        if is_sparse:
            options = options.without("schema")  # a model's no-data value is not for these
        decoders = {shard: RowDecoder.of(options, shard.markers) for shard in self._shards}
        dtype = np.result_type(*{each.dtype(shard.dtype).type for shard, each in decoders.items()})
        d = len(chosen) or first.shape[1]
        reads = {shard: _reader_of(chosen, shard) for shard in self._shards}
        meta: Any = np.empty((0, d), dtype)
        if is_sparse:
            sizes, fills = zip(
                *((shard.shape[0], shard.filled) for shard in self._shards), strict=True
            )
            meta = SparseRows.none(dtype, np.average(fills, weights=sizes), d)
        most = chunks.rows_per_chunk(bytes_of_a_row(meta))
        parts = [
            (shard, rows)
            for shard in self._shards
            for rows in chunks.slices(_chunk_sizes(shard, most))
            if rows.stop
        ]
        readers = (
            partial(
                _read, partial(_decoded, reads[shard], decoders[shard]), (at, slice(0, d)), dtype
            )
            for shard, at in parts
        )
        layout = ([rows.stop - rows.start for _, rows in parts], [d])
        rows = chunks.from_calls("read", readers, layout, meta)
        check_shape(rows.shape, is_sparse)
        schema = decoders[first].recorded_in(Schema(d, chosen or None, variable=first.variable))
        within = "" if first.variable is None else f"{first.variable!r} in "
        used = f"all {d:,}" if d == first.shape[1] else f"{d:,} of the {first.shape[1]:,}"
        summary = f"Using {used} columns of {within}{self.name}.{decoders[first].summary}"
        points = NamedRowPoints(self, options, rows, schema, summary)
        if all(shard.row_names.keys() == first.row_names.keys() for shard in self._shards):
            points.name_rows(
                [{key: names[at] for key, names in shard.row_names.items()} for shard, at in parts]
            )
        return points


class NamedRowPoints(Points):
    """Points whose labels carry the names of their rows, if there are any."""

    _names: Sequence[Mapping[str, Sequence[str]]] = ()

    def name_rows(self, names: Sequence[Mapping[str, Sequence[str]]]) -> None:
        """Take the columns of names of each chunk."""
        if names[0]:
            self._names, self._kept = names, _frame(names[0], 0)[:0]

    def kept_readers(self) -> Sequence[Callable[[], Any] | None]:
        parts = zip(self._names, first_rows(self._sizes), strict=False)
        return [partial(_frame, *part) for part in parts] or super().kept_readers()


def _frame(columns: Mapping[str, Sequence[str]], first_row: int) -> Any:
    import pandas as pd

    frame = pd.DataFrame(columns, dtype="string[pyarrow]")
    return frame.set_axis(frame.index + first_row)


def chosen_names(
    names: Sequence[str], options: ReadOptions, source: str, noun: str, aside: Sequence[int] = ()
) -> tuple[str, ...]:
    """The features among `names`. Those at the places `aside` count only if they are asked for."""
    if names and options.schema and options.schema.columns:
        require_names(options.schema.columns, names, source, "the model", noun)
        return options.schema.columns
    require_names(options.columns or (), names, source, "columns", noun)
    require_names(options.exclude or (), names, source, "exclude", noun)
    offered = [name for place, name in enumerate(names) if place not in aside]
    excluded = set(options.exclude or ())
    chosen = tuple(name for name in options.columns or offered if name not in excluded)
    if names and not chosen:
        raise ValueError(mention("{exclude} leaves no {} of {}. Keep one.", noun, source))
    return chosen


def _reader_of(chosen: tuple[str, ...], shard: Stored) -> Callable[[Index], np.ndarray]:
    if not chosen or chosen == shard.columns:
        return shard.read
    require_names(chosen, shard.columns, shard.name, "the first file")
    place = {name: place for place, name in enumerate(shard.columns)}
    return partial(_some_columns, shard.read, len(place), np.array([place[it] for it in chosen]))


def _some_columns(read: Callable[[Index], Any], d: int, places: np.ndarray, index: Index) -> Any:
    rows = read((index[0], slice(0, d)))
    return sparse_rows(rows.tocsr()[:, places]) if isinstance(rows, SparseRows) else rows[:, places]


def _chunk_sizes(shard: Stored, most: int) -> tuple[int, ...]:
    n, grain = shard.shape[0], shard.grain[0]
    return (n,) if shard.filled is not None and grain >= n else chunks.even_sizes(n, most, grain)


def _decoded(read: Callable[[Index], np.ndarray], decoder: RowDecoder, index: Index) -> np.ndarray:
    return cast(np.ndarray, decoder(read(index)))


def _check_shard(shard: Stored, first: Stored) -> None:
    if len(shard.shape) != 2:
        remedy = "Save it as (n, d)" if len(shard.shape) < 2 else "Read rasters one at a time"
        raise ValueError(
            f"{shard.name} has shape {shard.shape}, not a row for each point. {remedy}."
        )
    if (shard.filled is None) != (first.filled is None):
        raise ValueError(
            f"Of {first.name} and {shard.name}, one is sparse and one dense. Save them alike."
        )
    if shard.shape[1] != first.shape[1]:
        raise ValueError(
            f"{shard.name} has {shard.shape[1]} columns, but {first.name} has {first.shape[1]}. "
            "Give shards of one width."
        )
