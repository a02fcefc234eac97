"""Word vectors as text, as GloVe, word2vec and fastText write them: a word and its numbers.

Nothing is quoted, as any character may be a word. A first line may give the sizes.
"""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading import files
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions
from kmeans.reading.tables import blocks
from kmeans.reading.tables.blocks import TextBlock, TextFile
from kmeans.reading.tables.kinds import Kind
from kmeans.reading.tables.selection import Selection
from kmeans.reading.tables.shards import Shard, ShardedTable
from kmeans.wording import counted, mention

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

    def meaning_of(self, column: str) -> Kind:
        return self.kind_of(column)

    def last_row(self, columns: Sequence[str]) -> list[pa.Array]:
        return []  # "total" is a word like any other

    def kept_type(self, column: str, selection: Selection) -> pa.DataType:
        return pa.string() if column == self.names[0] else pa.float64()


def open_table(found: Sequence[InputFile], name: str, options: ReadOptions) -> WordTable:
    promises, widths = zip(*files.each(partial(_sizes, options.encoding), found), strict=True)
    for file, width in zip(found, widths, strict=True):
        if width != widths[0]:
            raise ValueError(
                f"{file.name} has {width} numbers for each word, but {found[0].name} "
                f"has {widths[0]}. Give shards of one width."
            )
    # As in any text file without a header, the first column also answers to "0".
    word = "0" if "0" in (*(options.keep or ()), *(options.exclude or ())) else "word"
    names = [word, *map(str, range(1, width + 1))]
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    scans = blocks.scan(found, partial(_count, width), options.encoding)
    for file, n_promised, sizes in zip(found, promises, scans, strict=True):
        if n_promised not in (None, n_rows := sum(sizes.values())):
            raise ValueError(
                f"{file.name} has {counted(n_rows, 'word')}, but its first line says "
                f"{n_promised:,}. Copy a truncated file again, or else correct that line."
            )
    return WordTable([blocks.shard(schema, sizes, partial(_table, names)) for sizes in scans], name)


def _sizes(encoding: str | None, file: InputFile) -> tuple[int | None, int]:
    """The words that a first line of sizes promises, if there is one, and the numbers for each."""
    first, *others = TextFile(file, encoding).head() or [b""]
    if not (sizes := SIZES.fullmatch(first)):
        return None, max(1, len(first.split()) - 1)
    if not any(len(line.split()) > int(sizes[2]) for line in others):
        raise ValueError(
            f"The first line of {file.name} says {int(sizes[2]):,} numbers for each word, but the "
            "lines below lack them. Copy a truncated file again, or else correct that line."
        )
    return int(sizes[1]), int(sizes[2])


def _count(width: int, block: TextBlock) -> int:
    return len(_cells(width, block))


def _table(names: Sequence[str], block: TextBlock, columns: Sequence[str]) -> pa.Table:
    cells = _cells(len(names) - 1, block)
    return pa.table({name: pc.list_element(cells, names.index(name)) for name in columns})


def _cells(width: int, block: TextBlock) -> pa.Array:
    lines = pc.ascii_rtrim_whitespace(pa.array(block.text().split("\n")))
    rows = lines.filter(pc.not_equal(lines, ""))
    if not block.position and len(rows) and SIZES.fullmatch(rows[0].as_py().encode()):
        rows = rows[1:]
    # From the right, since a word may have spaces in it.
    cells = pc.ascii_split_whitespace(rows, max_splits=width, reverse=True)
    is_short = pc.less_equal(pc.list_value_length(cells), width)
    is_long = pc.match_substring_regex(pc.list_element(cells, 0), _ENDS_IN_A_NUMBER)
    if ragged := rows.filter(pc.or_(is_short, is_long))[:1].to_pylist():
        fault = f"a word and {counted(width, 'number')}. Correct or delete that ragged or "
        fault += mention("truncated row. If these are not word vectors, pass {format='csv'}.")
        block.refuse_first(lambda line: line.rstrip(string.whitespace) != ragged[0], fault)
    return cells
