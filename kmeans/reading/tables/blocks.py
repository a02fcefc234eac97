"""A text file in blocks of whole lines, which workers read by themselves."""

from __future__ import annotations

import codecs
import reprlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO, TypeVar

import pyarrow as pa
from fsspec.implementations.zip import ZipFileSystem

from kmeans.reading import chunks
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.tables.shards import Shard
from kmeans.reading.tables.unpacking import copy_for

HEAD_LINES, HEAD_CHARACTERS = 100, 2**20
LONGEST_QUOTE = 2**24  # characters; a quote that stays open for longer is just a character
DIRECT_BLOCKS = 4  # so near the top of a compressed file, unpacking costs less than a copy

Scan = TypeVar("Scan")
Parse = Callable[["TextBlock", Sequence[str]], pa.Table]  # gives some columns of a block


@dataclass(frozen=True)
class TextFile:
    file: InputFile
    encoding: str | None = None
    has_quotes: bool = False  # within which a line's end is part of a cell

    @contextmanager
    def open(self, skip_lines: int = 0, copy_key: str | None = None) -> Iterator[TextIO]:
        """The text below `skip_lines` lines, of the file or of an unpacked copy."""
        is_utf8 = codecs.lookup(self.encoding or "utf-8").name == "utf-8"
        encoding = "utf-8-sig" if is_utf8 else self.encoding
        newline = "" if self.has_quotes else None
        opener: Any = partial(copy_for(copy_key).open, self.file) if copy_key else self.file.open
        with (
            readable(self.file.name),
            opener(mode="rt", encoding=encoding, newline=newline) as stream,
        ):
            while skip_lines and stream.readline():
                skip_lines -= 1
            yield stream

    def head(self) -> list[bytes]:
        """The first lines that are not blank. As bytes, they split at ASCII's spaces only."""
        with self.open() as stream:
            lines = (stream.read(HEAD_CHARACTERS) + stream.readline()).encode().splitlines()
        return [line for line in lines[:HEAD_LINES] if line.strip()]

    def cut(self, lines_above: int = 0) -> list[TextBlock]:
        is_packed = self.file.compression or isinstance(self.file.fs, ZipFileSystem)
        size = chunks.CHUNK_BYTES // 2
        key = uuid.uuid4().hex if is_packed else None
        found: list[TextBlock] = []
        position = 0
        with self.open(lines_above) as stream:
            while True:
                text = self._whole_rows(stream, size)
                is_last = len(text) < size
                copy_key = key if len(found) >= DIRECT_BLOCKS else None
                found.append(TextBlock(self, position, len(text), lines_above, is_last, copy_key))
                if is_last:
                    return found
                position = stream.tell()
                lines_above += text.count("\n") + text.count("\r") - text.count("\r\n")

    def _whole_rows(self, stream: TextIO, size: int) -> str:
        """At least `size` characters, up to a line's end that is not within quotes."""
        pieces = [stream.read(size), stream.readline()]
        n_quotes = sum(piece.count('"') for piece in pieces) if self.has_quotes else 0
        n_beyond = 0
        while n_quotes % 2 and n_beyond < LONGEST_QUOTE and (line := stream.readline()):
            pieces.append(line)
            n_quotes, n_beyond = n_quotes + line.count('"'), n_beyond + len(line)
        return "".join(pieces)


@dataclass(frozen=True)
class TextBlock:
    source: TextFile
    position: int  # from `tell`, or 0 for the first, as not every stream can seek
    n_characters: int
    lines_above: int
    is_last: bool
    copy_key: str | None

    @property
    def file(self) -> InputFile:
        return self.source.file

    def text(self) -> str:
        with self.source.open(0 if self.position else self.lines_above, self.copy_key) as stream:
            if self.position:
                stream.seek(self.position)
            return stream.read(self.n_characters)

    def refuse_first(self, is_sound: Callable[[str], bool], fault: str) -> None:
        """Raise for the first line that is neither blank nor sound."""
        for number, line in enumerate(self.text().split("\n"), self.lines_above + 1):
            if line.strip() and not is_sound(line):
                shown = reprlib.repr(line.strip())
                raise ValueError(f"Line {number} of {self.file.name}, {shown}, is not " + fault)


def scan(
    found: Sequence[InputFile], look: Callable[[TextBlock], Scan], encoding: str | None = None
) -> list[dict[TextBlock, Scan]]:
    """For each file, what `look` finds in each block, on the workers."""
    by_file = chunks.on_workers("open", (TextFile(file, encoding).cut for file in found))
    calls = (partial(look, block) for own in by_file for block in own)
    results = iter(chunks.on_workers("check", calls))
    return [{block: next(results) for block in own} for own in by_file]


def shard(schema: pa.Schema, sizes: Mapping[TextBlock, int], parse: Parse) -> Shard:
    """A file with a group of rows for each block."""
    own = list(sizes)
    return Shard(
        own[0].file,
        schema,
        list(sizes.values()),
        lambda groups: partial(_batches, parse, own[groups.start : groups.stop]),
    )


def _batches(
    parse: Parse, own: list[TextBlock], columns: Sequence[str], n_rows: int
) -> Iterator[pa.RecordBatch]:
    for block in own:
        yield from parse(block, columns).to_batches()
