"""Word vectors as text, as GloVe, word2vec and fastText write them: a word and its numbers.

Nothing is quoted, as any character may be a word. A first line may give the sizes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading import files
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables import blocks
from kmeans.reading.tables.selection import Kind, Selection
from kmeans.reading.tables.shards import Shard, ShardedTable
from kmeans.wording import counted, mention, warn

SIZES = re.compile(rb"([0-9]+)[ \t]+([0-9]+)\s*")
_ENDS_IN_A_NUMBER = r"[ \t][-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"


class WordTable(ShardedTable):
    """The words, and the numbers as text in the columns "1", "2" and so on."""

    has_header = False

    def __init__(self, shards: Sequence[Shard], name: str) -> None:
        super().__init__(shards, name)
        self.always_kept = self.names[:1]
        self.aside[self.names[0]] = "the words"

    def kind_of(self, column: str) -> Kind:
        return Kind.TEXT if column == self.names[0] else Kind.NUMBERS

    def kept_type(self, column: str, selection: Selection) -> pa.DataType:
        return pa.string() if column == self.names[0] else pa.float64()


@dataclass(frozen=True)
class _WordFile:
    file: InputFile
    encoding: str
    width: int
    n_promised: int | None  # by a first line of sizes

    @classmethod
    def open(cls, file: InputFile, encoding: str) -> _WordFile:
        first, *others = blocks.head(file) or [b""]
        if (sizes := SIZES.fullmatch(first)) and others:
            return cls(file, encoding, int(sizes[2]), int(sizes[1]))
        return cls(file, encoding, max(1, len(first.split()) - 1), None)

    def count(self, span: range) -> int:
        return len(self._cells(span))

    def parse(self, names: Sequence[str], span: range, columns: Sequence[str]) -> pa.Table:
        cells = self._cells(span)
        return pa.table({name: pc.list_element(cells, names.index(name)) for name in columns})

    def _cells(self, span: range) -> pa.Array:
        data = blocks.read(self.file, span)
        with readable(self.file.name):
            lines = pc.ascii_rtrim_whitespace(pa.array(data.decode(self.encoding).split("\n")))
        rows = lines.filter(pc.not_equal(lines, ""))
        rows = rows[1:] if self.n_promised is not None and not span.start else rows
        # From the right, since a word may have spaces in it.
        cells = pc.ascii_split_whitespace(rows, max_splits=self.width, reverse=True)
        is_short = pc.less_equal(pc.list_value_length(cells), self.width)
        is_long = pc.match_substring_regex(pc.list_element(cells, 0), _ENDS_IN_A_NUMBER)
        if ragged := rows.filter(pc.or_(is_short, is_long))[:1].to_pylist():
            fault = f"a word and {counted(self.width, 'number')}. Correct or delete that ragged or "
            fault += mention("truncated row. If these are not word vectors, pass {format='csv'}.")
            blocks.refuse_first(
                self.file,
                span,
                lambda line: line.rstrip().decode(self.encoding) != ragged[0],
                fault,
            )
        return cells


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> WordTable:
    opened = files.each(partial(_WordFile.open, encoding=options.encoding or "utf-8"), found)
    # As in any text file without a header, the first column also answers to "0".
    word = "0" if "0" in (*(options.keep or ()), *(options.exclude or ())) else "word"
    shards, scans = [], blocks.scan(found, (words.count for words in opened))
    for words, sizes in zip(opened, scans, strict=True):
        if words.n_promised not in (None, n_rows := sum(sizes.values())):
            warn(
                f"{words.file.name} has {counted(n_rows, 'word')}, but its first line says "
                f"{words.n_promised:,}. If it is truncated, copy it again."
            )
        if words.width != opened[0].width:
            raise ValueError(
                f"{words.file.name} has {words.width} numbers for each word, but {found[0].name} "
                f"has {opened[0].width}. Give shards of one width."
            )
        names = [word, *map(str, range(1, words.width + 1))]
        schema = pa.schema(dict.fromkeys(names, pa.string()))
        shards.append(blocks.shard(words.file, schema, sizes, partial(words.parse, names)))
    return WordTable(shards, name)
