"""Points: the numbers to cluster, and the way back from a row to where it came from."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np

from kmeans.engine.arrays import first_rows, fresh_name, has_unknown_rows, sparse_meta
from kmeans.engine.labelling import Labeller
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.reading import chunks
from kmeans.reading.options import ReadOptions
from kmeans.schema import Schema

Extras: TypeAlias = Mapping[str, DeviceArray] | None  # further `(n,)` results, by their names


def by_number(row: int) -> str:
    return f"row {row}"


class Source(ABC):
    """An opened array, table or raster, from which the options pick the points."""

    # Names a row for a message. A lazy result's tasks carry it, so it holds no lazy source's rows.
    locate: Callable[[int], str] = staticmethod(by_number)

    @abstractmethod
    def points(self, options: ReadOptions) -> Points: ...


class Points:
    """Rows of numbers, as `kmeans.read` found them. Printing it says which columns they are.

    Only `array`, `columns` and `summary` are public. The other members serve `fit` and `Model`,
    and may change in any release.

    Attributes
    ----------
    array : dask.array.Array of shape (n, d)
        In chunks of whole rows. A missing value is NaN, or masked in a chunk of integers.
        Only a Dask DataFrame, or a Dask array that came so, leaves `n` unknown.
        Sparse rows come in chunks of `scipy.sparse.csr_array`.
    columns : tuple of str, or None
        The features' names.
    summary : str
        Which columns were used, and which were left out and why.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    # Internal:
    # `values` are the rows if the source is in memory, else None. A plain array is itself.
    # `chunked` is `array`, but with sparse rows in the kernels' own form.
    # `data` is `values` if there are any, else `chunked`.
    # `weights` are the column that `read_weighted` was asked for, chunked as `data` is.
    # `schema` is what `read_as` needs to read other data the same way.
    weights: DeviceArray | None = None
    _kept: Any = None  # a frame of the kept columns: whole if in memory, and with no rows if lazy
    _divisions: tuple[Any, ...] | None = None  # of the index of a lazy table

    def __init__(
        self, source: Source, options: ReadOptions, data: DeviceArray, schema: Schema, summary: str
    ) -> None:
        self.source, self.options, self._locate_row = source, options, source.locate
        self.data, self.schema, self.summary = data, schema, summary

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.schema.columns

    @property
    def values(self) -> DeviceArray | None:
        return None if isinstance(self.data, da.Array) else self.data

    @cached_property
    def array(self) -> da.Array:
        if (meta := sparse_meta(self.data)) is None:
            return self.chunked
        return self.chunked.map_blocks(
            SparseRows.tocsr, name=fresh_name("scipy"), meta=meta.tocsr()
        )

    @cached_property
    def chunked(self) -> da.Array:
        return self.data if isinstance(self.data, da.Array) else chunks.from_views(self.data)

    @property
    def locate(self) -> Callable[..., str]:
        """Names a row of `array`, or a cell, for a message: ``row 3 of a.parquet, column 'x'``."""
        return partial(_place, self._locate_row, self.schema)

    def labels(self, labeller: Labeller) -> Any:
        """What `Model.predict` returns."""
        return self.labels_like(labeller.predict(self.data))

    def distances(self, labeller: Labeller) -> Any:
        """What `Model.transform` returns."""
        return self.distances_like(labeller.transform(self.data))

    def nearest(self, labeller: Labeller, n: int) -> tuple[Any, Any]:
        """What `Model.nearest` returns."""
        return self.ranks_like(*labeller.nearest(self.data, n))

    def assignments(self, labeller: Labeller, n: int = 1) -> Any:
        """What `Model.assign` returns."""
        return self.table(*labeller.nearest(self.data, n))

    def mapped(self, step: str, result: Callable[[Points, Any], Any], labeller: Any) -> Any:
        """``result(points, labeller)``, which a Dask DataFrame takes of each partition.

        The `labeller` has the fields `scheduler` and `locate`. The step "assign" gives a `table`.
        """
        return result(self, labeller)

    def labels_like(self, labels: DeviceArray) -> Any:
        """`(n,)` labels in the source's form: an array, a Series or a DataArray.

        Here and below, a result is a Dask array if `data` is one, and else in memory. Where `n`
        is unknown it must have `array`'s chunks; elsewhere any chunks will do.
        """
        return labels

    def distances_like(self, distances: DeviceArray) -> Any:
        """`(n, k)` distances in the source's form: an array, a DataFrame or a DataArray."""
        return self.labels_like(distances)

    def ranks_like(self, labels: DeviceArray, distances: DeviceArray) -> tuple[Any, Any]:
        """Two results with a column for each rank, likewise."""
        return self.distances_like(labels), self.distances_like(distances)

    def table(self, labels: DeviceArray, distances: DeviceArray, extras: Extras = None) -> Any:
        """The table `row`, kept columns and `result_columns`, from such results.

        It is a pandas DataFrame, a Dask DataFrame with a partition for each chunk, or a raster's
        Dataset. Where `n` is unknown, the rows are counted now.
        """
        if self.values is not None:
            return result_table(self._kept, 0, labels, distances, extras)
        labels, distances = self._aligned(labels), self._aligned(distances)
        sizes = self._sizes if has_unknown_rows(labels) else labels.chunks[0]
        extras = extras or {}
        further = {name: chunks.blocks_of(self._aligned(it)) for name, it in extras.items()}
        parts = zip(
            self._kept_parts(),
            first_rows(sizes),
            chunks.blocks_of(labels),
            chunks.blocks_of(distances),
            ({name: blocks[i] for name, blocks in further.items()} for i in range(len(sizes))),
            strict=True,
        )
        build = dask.delayed(result_table, name="kmeans-table")
        empty = (np.empty((0, *each.shape[1:]), each.dtype) for each in (labels, distances))
        no_extras = {name: np.empty(0, column.dtype) for name, column in extras.items()}
        meta = result_table(self._kept, 0, next(empty), next(empty), no_extras)
        return chunks.lazy_frame([build(*part) for part in parts], meta, self._divisions)

    def table_at(self, rows: np.ndarray, results: Mapping[str, np.ndarray]) -> Any:
        """Like `table`, for the ascending `rows` alone, which have these columns of `results`."""
        parts = self.parts_at(rows, results)
        if self.values is not None:
            return parts[0]
        meta = _lines_at(self._kept, 0, rows[:0], {name: it[:0] for name, it in results.items()})
        return chunks.lazy_frame(parts, meta, None)

    def parts_at(self, rows: np.ndarray, results: Mapping[str, np.ndarray]) -> list[Any]:
        """That table as pandas frames, at least one. They are delayed if the rows are lazy."""
        if self.values is not None:
            return [_lines_at(self._kept, 0, rows, results)]
        firsts, parts = first_rows(self._sizes), list[Any]()
        spans = chunks.slices(np.diff([*rows.searchsorted(firsts), len(rows)]))
        build = dask.delayed(operator.call, name="kmeans-table")
        for kept, first, span in zip(self._kept_parts(), firsts, spans, strict=True):
            if span.start < span.stop or not (parts or len(rows)):
                own = {name: column[span] for name, column in results.items()}
                lines = partial(_lines_at, first_row=first, rows=rows[span], results=own)
                parts.append(build(lines, kept))
        return parts

    def __repr__(self) -> str:
        n, d = self.data.shape
        rows = "?" if has_unknown_rows(self.data) else f"{n:,}"
        return f"Points({rows} × {d:,}, {self.data.dtype})\n{self.summary}".rstrip()

    def kept_readers(self) -> Sequence[Callable[[], Any] | None]:
        """For each chunk, a function that reads its kept columns as a frame, if there are any."""
        return [None] * self.chunked.numblocks[0]

    def lazy_columns(self, names: Sequence[str]) -> Sequence[Any]:
        """Some kept columns of a lazy table, as delayed frames of consecutive rows."""
        raise NotImplementedError

    def _kept_parts(self) -> list[Any]:
        """For each chunk, its kept columns as a delayed frame, if there are any."""
        return [reader and chunks.delayed("keep", reader) for reader in self.kept_readers()]

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        """The rows in each chunk. Unknown ones cost a pass."""
        if has_unknown_rows(self.chunked):
            return tuple(compute(*map(dask.delayed(len), chunks.blocks_of(self.chunked))))
        return tuple(self.chunked.chunks[0])

    def _aligned(self, result: da.Array) -> Any:
        """`result` in the chunks of `array`, each of whole rows."""
        is_unknown = has_unknown_rows(self.chunked) or has_unknown_rows(result)
        return result.rechunk((None if is_unknown else self.chunked.chunks[0], *result.shape[1:]))


def part_of(row: int, sizes: Sequence[int]) -> tuple[int, int]:
    """Which of the consecutive parts of `sizes` rows holds `row`, and where in it."""
    starts = first_rows(sizes)
    index = bisect_right(starts, row) - 1
    return index, row - starts[index]


def in_files(names: Sequence[str], sizes: Sequence[int], row: int) -> str:
    """Name a row of files that lie one below the other."""
    index, row = part_of(row, sizes)
    return f"row {row} of {names[index]}"


def _place(
    locate: Callable[[int], str], schema: Schema, row: int, column: int | None = None
) -> str:
    place = locate(int(row))
    if column is None:
        return place
    if schema.list_column is not None:
        return f"{place}, item {column} of column {schema.list_column!r}"
    feature = schema.columns[column] if schema.columns else int(column)
    return f"{place}, {schema.feature_dim or 'column'} {feature!r}"


def result_columns(
    labels: DeviceArray, distances: DeviceArray, extras: Extras = None
) -> dict[str, DeviceArray]:
    """Any `extras`, `cluster` and `distance`, then `cluster_2`, `distance_2` and so on."""
    columns = {name: to_host(column) for name, column in (extras or {}).items()}
    for rank in range(labels.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns["cluster" + suffix] = to_host(labels[:, rank])
        columns["distance" + suffix] = to_host(distances[:, rank])
    return columns


def free_names(kept: Container[Any], results: Iterable[str]) -> dict[str, str]:
    """A new name for each `kept` column that has the name of `row` or one of the `results`."""
    renamed = {name: name for name in ("row", *results) if name in kept}
    for name in renamed:
        while renamed[name] in kept:
            renamed[name] += "_input"
    return renamed


def result_table(
    kept: Any, first_row: int, labels: DeviceArray, distances: DeviceArray, extras: Extras = None
) -> Any:
    """A frame of consecutive rows: their numbers, their `kept` columns and `result_columns`."""
    import pandas as pd

    rows = pd.RangeIndex(first_row, first_row + len(labels))
    return _lines(kept, rows, result_columns(labels, distances, extras))


def _lines_at(
    kept: Any, first_row: int, rows: np.ndarray, results: Mapping[str, np.ndarray]
) -> Any:
    """The same for some `rows`, out of those whose `kept` columns begin at `first_row`."""
    import pandas as pd

    return _lines(None if kept is None else kept.take(rows - first_row), pd.Index(rows), results)


def _lines(kept: Any, rows: Any, results: Mapping[str, np.ndarray]) -> Any:
    import pandas as pd

    table = pd.DataFrame(index=rows) if kept is None else kept.copy(deep=False)
    if renamed := free_names(table.columns, results):
        table = table.rename(columns=renamed)
    table.insert(0, "row", rows.to_numpy())
    joined = pd.concat([table.set_axis(rows), pd.DataFrame(results, rows)], axis="columns")
    return joined.set_axis(table.index)  # which may repeat, and so cannot be joined on
