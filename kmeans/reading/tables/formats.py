"""The file formats that hold tables, and the reader for each."""

from __future__ import annotations

from collections.abc import Sequence

from kmeans.reading.files import InputFile
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.points import Source

NAMES = ("csv", "parquet")


def open_files(found: Sequence[InputFile], name: str, options: ReadOptions) -> Source:
    """Files of one format, as one source."""
    options.refuse(["variable"], name)
    if found[0].format == "csv":
        from kmeans.reading.tables.text import TextTable

        return TextTable(found, name, options)
    options.refuse(TEXT_OPTIONS, name)
    from kmeans.reading.tables.parquet import ParquetTable

    return ParquetTable(found, name)
