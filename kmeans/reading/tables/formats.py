"""The file formats that hold tables, and the reader for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kmeans.reading.arrays import formats as array_formats
from kmeans.reading.arrays import matrix_market
from kmeans.reading.files import InputFile
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.points import Source

NAMES = ("csv", "parquet", "delta", "arrow", "jsonl", "excel", "words", "libsvm")


def open_files(found: Sequence[InputFile], name: str, options: ReadOptions) -> Source:
    """Files of one format, as one source."""
    # These load Arrow and pandas, which arrays do without.
    from kmeans.reading.tables import dialects, excel, ipc, json_lines, keys, libsvm, parquet, words
    from kmeans.reading.tables.delta import open_table as open_delta
    from kmeans.reading.tables.text import TextTable

    readers: dict[str | None, Callable[..., Any]] = {
        "csv": TextTable,
        "parquet": parquet.open_table,
        "arrow": ipc.open_table,
        "jsonl": json_lines.open_table,
        "excel": excel.open_table,
        "words": words.open_table,
        "libsvm": libsvm.open_table,
    }
    format = found[0].format
    if format == "csv":
        if matrix_market.has_banner(found[0]):  # or its triplets would pass for a table
            found = [replace(file, format="mtx") for file in found]
            return array_formats.open_files(found, name, options)
        format = dialects.format_of(found[0], options)
    if format != "excel":
        options.refuse(["variable"], name)
    if format not in ("csv", "excel"):
        options.refuse([it for it in TEXT_OPTIONS if (format, it) != ("words", "encoding")], name)
    if format == "delta":  # its log has its keys
        return open_delta(found, name)
    return keys.with_keys(readers[format](found, name, options), found)
