"""libsvm lines, `label 1:0.5 7:1.5`, as the columns `label` and `features`."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables import blocks
from kmeans.reading.tables.blocks import TextBlock
from kmeans.reading.tables.shards import ShardedTable
from kmeans.reading.tables.vectors import sparse
from kmeans.reading.validation import check_shape
from kmeans.schema import Schema

# By the first index. A model records the column's name, and so how its file counted.
_COLUMNS = {1: "features", 0: "features_from_0"}


class _PairScan(NamedTuple):
    n_rows: int
    indices: tuple[int, ...]  # the lowest and the highest, if there are any
    has_integer_labels: bool


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> ShardedTable:
    by_file = blocks.scan(found, _look)
    every = [block for scans in by_file for block in scans.values()]
    indices = [index for block in every for index in block.indices]
    named = Schema(len(options.feature_names)) if options.feature_names else None
    base, width = _numbering(indices, options.schema or named, name)
    check_shape((0, width), is_sparse=True)
    label_type = pa.int64() if all(block.has_integer_labels for block in every) else pa.string()
    schema = pa.schema({"label": label_type, _COLUMNS[base]: sparse.SPARK})
    shards = []
    for scans in by_file:
        sizes = {block: scan.n_rows for block, scan in scans.items()}
        shards.append(blocks.shard(schema, sizes, partial(_table, schema, base, width)))
    table = ShardedTable(shards, name)
    table.has_header, table.aside["label"] = False, "the label"
    return table


def _numbering(indices: list[int], model: Schema | None, name: str) -> tuple[int, int]:
    """The first feature's index, and the number of features. The last ones may all be zero."""
    if model is None and not indices:
        raise ValueError(f"{name} has no index:value pairs. Give a file that holds the points.")
    lowest, highest = min(indices, default=1), max(indices, default=0)
    if model is None:
        return min(lowest, 1), highest + (lowest == 0)
    if lowest == 0 and model.list_column == _COLUMNS[1]:
        raise ValueError(
            f"{name} has the index 0, but the model's file counted from 1. Number the features as "
            "that file did, or if it only lacked feature 0, fit again with that in one line."
        )
    base = 0 if lowest == 0 or model.list_column == _COLUMNS[0] else 1
    if base and highest < model.n_features and model.list_column != _COLUMNS[1]:
        raise ValueError(
            f"{name} does not show whether its indices count from 0 or from 1. Write the first "
            f"feature, or the last of the {model.n_features}, in one line, even if it is 0."
        )
    return base, max(highest + 1 - base, model.n_features)


def _look(block: TextBlock) -> _PairScan:
    rows, labels = _parse(block)
    indices = (int(rows.indices.min()), int(rows.indices.max())) if rows.nnz else ()
    are_integers = all(re.fullmatch(r"[-+]?[0-9]{1,18}", label) for label in set(labels))
    return _PairScan(len(labels), indices, are_integers)


def _table(
    schema: pa.Schema, base: int, width: int, block: TextBlock, columns: Sequence[str]
) -> pa.Table:
    rows, labels = _parse(block)
    features = sparse.as_spark(rows.indptr, rows.indices - base, rows.data, width)
    return pa.table([pa.array(labels, pa.string()).cast(schema[0].type), features], schema)


def _parse(block: TextBlock) -> tuple[Any, list[str]]:
    """A block's rows, whose indices are as written, and each row's labels as text."""
    if (loaded := _load(block.text())) is None:
        fault = "a label and index:value pairs in rising order, below 2³¹. Correct or delete it."
        block.refuse_first(lambda line: _load(line) is not None, fault)
    rows, labels = loaded
    return rows, [",".join(str(label).removesuffix(".0") for label in own) for own in labels]


def _load(text: str) -> Any:
    from sklearn.datasets import load_svmlight_file

    with suppress(ValueError, OverflowError):
        return load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, multilabel=True)
    return None
