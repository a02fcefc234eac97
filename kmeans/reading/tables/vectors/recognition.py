"""Whether a column holds vectors.

This errs towards yes. A column that cannot be decoded after all is an error that names it, whereas
one that is overlooked leaves some other number to be clustered.
"""

from __future__ import annotations

import ast
import base64
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from kmeans.reading.tables.numerals import MISSING, is_number

CELLS_JUDGED = 50
LONGEST_DIGEST = 64  # bytes; longer blobs of one length are not ids or hashes

_FRACTION = r"[-+]?\d*\.\d*(?:[eE][-+]?\d+)?"
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|none|null)\b)"
_ITEM = rf"""(?:{_NUMBER}|np\.\w+\({_NUMBER}\)|["']{_NUMBER}["']|\.\.\.)"""
_GAP = r"(?:\s*[,;|]\s*|\s+)"
_WRAPPER = r"(?i:[a-z.]*(?:array|tensor|vector|list|seq|float\d*)|c)"

_BRACKETED = re.compile(rf"(?:{_WRAPPER}[(\[]|[(\[{{])[(\[{{\s]*{_ITEM}{_GAP}{_ITEM}")
_BARE = re.compile(rf"{_NUMBER}(?:{_GAP}{_NUMBER})+{_GAP}?")
_OTHER = re.compile(
    rf"""
    \(\d+,\s?\[ | SparseVector\(                        # Spark's sparse vectors
    | \{{?["']?\d+["']?:\s?-?\d*\.\d+(?:[eE]-?\d+)?(?:[,\s]+["']?\d+["']?:|\}})  # index:value
    | (?:{_WRAPPER}\()?\[{_FRACTION},?$                 # a list that a delimiter cut apart
    | [\[{{](?!.*coordinates).*?(?:\d\.\d[\de-]*\W+(?:[a-zA-Z]\w*\W+)?){{3}}\d+\.\d  # within JSON
    """,
    re.VERBOSE | re.DOTALL,
)
_INTERVAL = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")
_DIGIT_GROUPS = re.compile(r"[-+]?\d{1,4}( \d{2,8}){1,5}([.,]\d+)?")  # a phone, a card, 1 234.5
_ENCODED = re.compile(r"""b(['"]).*\1|[\w+/\\]{16,}=*""")


def holds_vectors(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether the column that starts with `cells` does."""
    if pa.types.is_nested(kind := storage(cells.type)):
        return _nests_numbers(kind) or _lists_numerals(cells.drop_null()[:1].to_pylist())
    values = cells.drop_null().to_pylist()
    if blobs := [value for value in values if isinstance(value, bytes)][:CELLS_JUDGED]:
        is_long = all(len(blob) == len(blobs[0]) > LONGEST_DIGEST for blob in blobs)
        return is_long or _are_packed_floats(blobs)
    texts = [text.strip() for text in values if isinstance(text, str) and text not in MISSING]
    return bool(texts) and _spell_vectors(texts[:CELLS_JUDGED])


def is_vector(cell: str) -> bool:
    """Whether this text is written as a vector. Only its column can tell it from a list of tags."""
    if _BRACKETED.match(cell):
        is_closed = cell.endswith((")", "]", "}")) or len(cell) > 100  # or a spreadsheet cut it
        return is_closed and not (_INTERVAL.fullmatch(cell) or is_number(cell.strip("()")))
    if _BARE.fullmatch(cell):
        return not is_number(cell) and (_length(cell) > 2 or cell.count(".") == 2)
    return bool(_OTHER.match(cell[:1000]))


def is_set_apart(rows: Sequence[Sequence[str]], rivals: str) -> bool:
    """Whether a text file's `rows` of cells have a column of vectors, and so the right delimiter.

    Another delimiter would find more numbers, by cutting the vectors up. But if the `rivals`, which
    are likelier delimiters, part the numbers, it may be this one that cuts `Room 12,1.5,2.5` up.
    """
    if not rows:
        return False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    full = [row for row in rows if len(row) == width]
    has_names = len(rows[0]) == width > 1 and not any(re.match(_NUMBER, cell) for cell in rows[0])

    def is_sure(cell: str, row: Sequence[str]) -> bool:
        if not _BARE.fullmatch(cell):
            return is_vector(cell) and cell.endswith((")", "]", "}"))
        # A line of plain numbers is no vector, nor is the middle of 1,5;2;3;4,5.
        if not is_vector(cell) or sum(map(bool, row)) < 2:
            return False
        if not (mark := next((mark for mark in rivals if mark in cell), "")):
            return "." in cell or has_names
        if "".join(row).count(mark) in {line.count(mark) for line in others}:  # as a header has
            return False
        first, *_, last = cell.split(mark)
        return has_names or ("." in first and "." in last and not has_unit)

    judged, others = full[-10:], ["".join(row) for row in rows if not any(map(is_vector, row))]
    has_unit = any(len(set(column)) == 1 for column in zip(*judged, strict=True))
    counts = (sum(is_sure(row[index], row) for row in judged) for index in range(width))
    return any(2 * count >= len(judged) for count in counts)


def storage(kind: pa.DataType) -> pa.DataType:
    """`kind` without a dictionary or an extension, such as a tensor's shape, around it."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _nests_numbers(kind: pa.DataType, is_repeated: bool = False) -> bool:
    """Whether `kind` is lists or structs around numbers alone, or has a list of floats in it."""
    kind = storage(kind)
    if not pa.types.is_nested(kind):
        return pa.types.is_floating(kind) or (is_repeated and pa.types.is_integer(kind))
    fields = [kind.field(index).type for index in range(kind.num_fields)]
    if not pa.types.is_struct(kind):
        return _nests_numbers(fields[0], is_repeated=True)
    if any(pa.types.is_nested(field) and _nests_numbers(field) for field in fields):
        return len(fields) == 1 or re.search("float|double", str(kind)) is not None
    is_several = is_repeated or len(fields) > 1
    return is_several and all(_nests_numbers(field, is_repeated) for field in fields)


def _lists_numerals(values: list[object]) -> bool:
    items = values[0] if values and isinstance(values[0], list) else []
    return len(items) > 1 and all(re.fullmatch(_FRACTION, str(item)) for item in items)


def _spell_vectors(texts: list[str]) -> bool:
    if all(map(_ENCODED.fullmatch, texts)):
        with suppress(ValueError, SyntaxError):
            return _are_packed_floats(list(map(_decoded, texts)))
    vectors = [text for text in texts if is_vector(text)]
    if 10 * len(vectors) < len(texts) or all(map(_DIGIT_GROUPS.fullmatch, vectors)):
        return False
    if any("." in text for text in vectors):
        return True
    # Integers are as often ids or tags, whose lists differ in length.
    return Counter(map(_length, vectors)).most_common(1)[0][1] >= 0.75 * len(texts)


def _length(text: str) -> int:
    return len(re.findall(_NUMBER, text))


def _decoded(text: str) -> bytes:
    """Bytes that are written as Python prints them, in hexadecimal or in base64."""
    if text.endswith(("'", '"')):
        return bytes(ast.literal_eval(text))
    with suppress(ValueError):
        return bytes.fromhex(text.removeprefix("\\x").removeprefix("0x"))
    return base64.b64decode(text, validate=True)


def _are_packed_floats(blobs: list[bytes]) -> bool:
    """Whether they read as floats of moderate size, as random bytes and text do not."""
    size, packed = len(blobs[0]), b"".join(blobs)
    if any(len(blob) != size for blob in blobs) or packed.isascii():
        return False
    for dtype, largest in (np.dtype("<f2"), 1e3), (np.dtype("<f4"), 1e6), (np.dtype("<f8"), 1e9):
        if size % dtype.itemsize == 0 and size > dtype.itemsize:
            values = np.abs(np.frombuffer(packed, dtype))
            values = values[values != 0]
            if len(values) >= 16 and ((values > 1e-4) & (values < largest)).mean() > 0.95:
                return True
    return False
