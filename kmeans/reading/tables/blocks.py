"""Files with a record on each line, in blocks of bytes that workers read by themselves."""

from __future__ import annotations

import io
import reprlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

from kmeans.reading import chunks, files
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.tables.shards import Shard

HEAD_LINES, HEAD_BYTES = 100, 2**20

Scan = TypeVar("Scan")


def head(file: InputFile) -> list[bytes]:
    """The first lines that are not blank."""
    with readable(file.name), file.open() as stream:
        data = stream.read(HEAD_BYTES)
    lines = data.removeprefix(BOM_UTF8).splitlines()
    if len(data) == HEAD_BYTES:
        del lines[-1]
    return [line for line in lines[:HEAD_LINES] if line.strip()]


def scan(
    found: Sequence[InputFile], looks: Iterable[Callable[[range], Scan]]
) -> list[dict[range, Scan]]:
    """For each file, what its own one of `looks` finds in each block, on the workers."""
    spans = files.each(_spans, found)
    calls = (partial(look, span) for look, own in zip(looks, spans, strict=True) for span in own)
    results = iter(chunks.on_workers("check", calls))
    return [{span: next(results) for span in own} for own in spans]


def shard(
    file: InputFile,
    schema: pa.Schema,
    sizes: Mapping[range, int],
    parse: Callable[[range, Sequence[str]], pa.Table],
) -> Shard:
    """`file` with a group of rows for each block, of which `parse` gives some columns."""
    spans = list(sizes)
    return Shard(
        file,
        schema,
        list(sizes.values()),
        lambda groups: partial(_batches, parse, spans[groups.start : groups.stop]),
    )


def read(file: InputFile, span: range) -> bytes:
    """The lines that begin within `span`."""
    with readable(file.name), file.open() as stream:
        if span.start:
            stream.seek(span.start - 1)
            stream.readline()
        data = stream.read(max(0, span.stop - stream.tell()))
        if data and not data.endswith(b"\n"):
            data += stream.readline()
    # With CR alone, the first block is the whole file.
    return bytes((data if b"\n" in data else data.replace(b"\r", b"\n")).removeprefix(BOM_UTF8))


def refuse_first(
    file: InputFile, span: range, is_sound: Callable[[bytes], bool], fault: str
) -> None:
    """Raise for the first line of a block that is neither blank nor sound."""
    for number, line in enumerate(read(file, span).split(b"\n"), 1):
        if line.strip() and not is_sound(line):
            above = (read(file, other) for other in _spans(file) if other.start < span.start)
            number += sum(block.count(b"\n") for block in above)
            shown = reprlib.repr(line.strip().decode(errors="replace"))
            raise ValueError(f"Line {number} of {file.name}, {shown}, is not " + fault)


def _spans(file: InputFile) -> list[range]:
    with readable(file.name), file.open() as stream:
        size, step = stream.seek(0, io.SEEK_END), file.text_part_size
    return [range(start, start + step) for start in range(0, size, step)]


def _batches(
    parse: Callable[[range, Sequence[str]], pa.Table],
    spans: list[range],
    columns: Sequence[str],
    n_rows: int,
) -> Iterator[pa.RecordBatch]:
    for span in spans:
        yield from parse(span, columns).to_batches()
