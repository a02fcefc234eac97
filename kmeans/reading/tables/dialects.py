"""Word vectors and libsvm lines often have the suffix of a table, so their first lines tell."""

from __future__ import annotations

import re

from kmeans.reading.files import InputFile
from kmeans.reading.options import TEXT_OPTIONS, ReadOptions
from kmeans.reading.tables.blocks import TextFile
from kmeans.reading.tables.words import SIZES
from kmeans.wording import mention

_NUMBER = rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_LIBSVM = re.compile(
    rb"(?:%s,?)?(?:,%s)*(?:\s+(?:qid|\d+):[-+.\w]+)+\s*(?:#.*\s*)?" % (_NUMBER, _NUMBER)
)
_TIMES = re.compile(rb"\S*(?:\s+[012]?\d:[0-5]\d)+\s*")
_WORD_VECTOR = re.compile(rb"[^ \t]+(?: %s){2,} ?\r?\n?" % _NUMBER)


def format_of(file: InputFile, options: ReadOptions) -> str:
    """The format of a text file. Options that describe a table make it one, as a rule."""
    is_described = any(getattr(options, it) is not None for it in TEXT_OPTIONS if it != "encoding")
    if is_described and options.format:
        return "csv"
    lines = TextFile(file, options.encoding).head()
    if _is_libsvm(lines):  # as a table, it would be clustered by its labels
        if is_described:
            raise ValueError(
                f"{file.name} looks like libsvm lines. Leave out the options for text to cluster "
                + mention("their pairs, or add {format='csv'} if it is a table.")
            )
        return "libsvm"
    return "csv" if is_described or options.format or not _are_word_vectors(lines) else "words"


def _is_libsvm(lines: list[bytes]) -> bool:
    # A row of zeros is a label alone.
    lines = [line for line in lines if len(line.split()) > 1 and not line.startswith(b"#")]
    matches = list(filter(_LIBSVM.fullmatch, lines))
    return 2 * len(matches) > len(lines) and not all(map(_TIMES.fullmatch, matches))


def _are_word_vectors(lines: list[bytes]) -> bool:
    widths = [len(line.split()) - 1 for line in lines]
    if len(lines) > 1 and (sizes := SIZES.fullmatch(lines[0])):
        return widths[1] == int(sizes[2]) > 1
    # A few words may have spaces in them.
    fits = [
        w == widths[0] and _WORD_VECTOR.fullmatch(line)
        for w, line in zip(widths, lines, strict=True)
    ]
    if not (fits and fits[0]) or 10 * sum(map(bool, fits)) < 9 * len(lines):
        return False
    # Nor are these the words: the start of a row of other delimiters, and R's quoted names.
    words = [line.split()[0] for line in lines]
    n_others = sum(bool(re.fullmatch(rb'%s|.+[,;|].*|.*[,;|].+|".*"' % _NUMBER, w)) for w in words)
    is_header = lines[0].split()[1:] == [b"%d" % i for i in range(widths[0])]  # as pandas writes
    return 2 * n_others < len(words) and not is_header
