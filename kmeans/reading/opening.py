"""`read`: find the reader for what the user gave. Each library loads only when it is needed."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from kmeans.reading import files
from kmeans.reading.arrays import formats as array_formats
from kmeans.reading.arrays.compressed import SparseArray
from kmeans.reading.arrays.plain import Array
from kmeans.reading.objects import open_object
from kmeans.reading.options import FILE_OPTIONS, ReadOptions, listing
from kmeans.reading.plain_records import plain_rows
from kmeans.reading.points import Points, Source
from kmeans.reading.tables import formats as table_formats
from kmeans.schema import Schema
from kmeans.wording import counted, mention

logger = logging.getLogger("kmeans")

Names = str | int | Iterable[str | int]


def read(
    source: Any,
    *,
    columns: Names | None = None,
    exclude: Names | None = None,
    keep: Names | Literal["all"] | None = None,
    categorical: Names | Literal["all"] | None = None,
    feature_names: Iterable[str] | None = None,
    variable: str | None = None,
    feature_dim: str | int | None = None,
    nodata: float | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    na_values: Names | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Points:
    """Say which numbers in a file, frame or raster are the points.

    Parameters
    ----------
    source : array, DataFrame, DataArray, path, list of paths, or Points
        Arrays and frames may be of most libraries. A path may be a glob, a folder or an fsspec URL.
        Workers read their own parts of it.
    columns, exclude : name or list of names, optional
        The features, and columns that are not. By default the features are a lone column of
        vectors, else every column of quantities or booleans that is not kept or the weights. Text
        that is named is a category, and dates that are named are days.
    keep : name, list of names or "all", optional
        Columns for `Model.assign` to carry to its output. "all" leaves the features as they are.
        By default, the ids.
    categorical : name, list of names or "all", optional
        Columns to add as categories, with a feature of 0 or 1 for each level. "all" takes every
        column of text or categories that has few levels.
    feature_names : list of str, optional
        Names for features that have none, such as a vectorizer's words. Reports show them.
    variable : str, optional
        The array within a file, a store or a Dataset that has several, or a workbook's sheet.
    feature_dim : str or int, optional
        The name or position of a raster's feature dimension. Required above 2-D.
    nodata : number, optional
        A point whose features all equal it is missing. By default the file's fill value.
    format : str, optional
        Such as "csv", "parquet", "npy", "words" or "geotiff". By default the file's suffix decides.
    delimiter : str, optional
        One character; " " is any run of spaces and tabs.
    decimal : "." or ",", optional
    header : bool, optional
        Whether the table's first line holds the names.
    skip_rows : int, optional
        The lines above the table.
    na_values : str or list of str, optional
        Cells that are missing, besides the usual ones such as an empty cell and "NA".
    encoding : str, optional
        By default UTF-8, with or without a byte-order mark.
    storage_options : dict, optional
        For fsspec.

    Returns
    -------
    Points
    """
    keywords = dict(locals())
    return _read(keywords.pop("source"), keywords)


def read_weighted(source: Any, column: str, **keywords: Any) -> Points:
    """`read`, with `column` as the result's `weights`, and not among its default features."""
    return _read(source, {**keywords, "sample_weight": column})


def read_as(source: Any, schema: Schema, **keywords: Any) -> Points:
    """`read`, with the features that `schema` records.

    Columns and bands are matched by name, in any order, and others are ignored. Where either
    side has no names, they are matched by position.
    """
    if isinstance(source, Points) and source.schema == schema and not _any_given(keywords):
        return source
    if not _any_given(keywords) and (rows := plain_rows(source, schema)) is not None:
        return Points(Array(rows), ReadOptions(), rows, schema, "Using the model's features.")
    points = _read(source, {**keywords, "schema": schema})
    if (d := points.schema.n_features) != schema.n_features:
        raise ValueError(
            f"points has {d} columns, but the model was fitted on {schema.n_features}. "
            "Give it the same features, in the same order."
        )
    if (names := points.options.feature_names) and schema.columns:
        for name, fitted in zip(names, schema.columns, strict=True):
            if name != fitted:
                fault = f" has {name!r} where the model has {fitted!r}. "
                remedy = "Make the rows with the fit's own vocabulary, in its order."
                raise ValueError(mention("{feature_names}") + fault + remedy)
    return points


def _read(given: Any, keywords: Mapping[str, Any]) -> Points:
    if isinstance(given, Points):
        if not _any_given(keywords):
            return given
        source, options = given.source, given.options.updated(keywords)
    else:
        source, options = _open(given, ReadOptions().updated(keywords))
    points = source.points(options.without("feature_names"))
    if options.feature_names is not None:
        points.options, points.schema = options, _named(points.schema, options.feature_names)
    if type(source) not in (Array, SparseArray):  # of a plain array there is nothing to tell
        logger.info("%s", points.summary)
    return points


def _named(schema: Schema, names: tuple[str, ...]) -> Schema:
    if schema.columns:
        fault = f" does not apply, as the features have names: {listing(schema.columns)}."
    elif len(names) != schema.n_features:
        fault = f" has {counted(len(names), 'name')} for {counted(schema.n_features, 'feature')}."
    elif repeated := [name for name, count in Counter(names).items() if count > 1]:
        fault = f" has {listing(repeated)} more than once."
    else:
        return replace(schema, columns=names)
    raise ValueError(mention("{feature_names}") + fault)


def _open(given: Any, options: ReadOptions) -> tuple[Source, ReadOptions]:
    """The source, and the options that opening it has not used up."""
    paths = given if isinstance(given, list | tuple) else [given]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_files(paths, options), options.without("variable", *FILE_OPTIONS)
    return open_object(given, options)


def _open_files(paths: Sequence[str | os.PathLike[str]], options: ReadOptions) -> Source:
    found = files.find(paths, options.format, options.storage_options)
    format, name = found[0].format, found[0].name
    if len(found) > 1:
        name += f" and {counted(len(found) - 1, 'more file')}"
    family = table_formats if format in table_formats.NAMES else array_formats
    return family.open_files(found, name, options)


def _any_given(keywords: Mapping[str, Any]) -> bool:
    return any(value is not None for value in keywords.values())
