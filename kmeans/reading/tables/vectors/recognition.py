"""Whether a column holds vectors, and how surely.

A column that is overlooked leaves some other number to be clustered. But ids, places and pictures
look much like vectors, and a table's numeric columns must not lose to those.
"""

from __future__ import annotations

import ast
import base64
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from kmeans.reading.tables.numerals import MISSING, is_number

CELLS_JUDGED = 50
LONGEST_DIGEST = 64  # bytes; longer blobs of one length are not ids or hashes
FEW_INTEGERS = 15  # as a date, a version or a list of ids may have

# A column's claim to be the features is the number of numeric columns that it takes to outweigh it.
NO_CLAIM, WEAK, FAIR, SURE = 0, 1, 2, math.inf

# Arrow matches these two as well.
BITS = r"^[01]{32,}$"
PRINTED_OBJECT = (
    r"^(?:<[^>]*sparse (?:matrix|array)|tensor\(indices=|<xarray\.|shape: \(\d+,"
    r"|\((?:0, \d+|np\.int\d+\(0\), np\.int\d+\(\d+\))\)\t"  # older SciPy's
    r"|(?:\S+ {3,}(?:-?\d[\d.e+-]*|NaN|True|False)\n){2})"  # pandas' Series
)

_FRACTION = r"[-+]?\d*\.\d*(?:[eE][-+]?\d+)?"
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|none|null)\b)"
_VALUE = rf"(?:{_NUMBER}|(?:np\.)?(?i:true|false)_?)"
_SCALAR = r"(?:np\.\w+|tensor|[Aa]rray|Decimal)"
_ITEM = rf"""(?:{_VALUE}|{_SCALAR}\('?{_VALUE}[^()]*\)|["']{_NUMBER}["']|\.\.\.)"""
_GAP = r"(?:\s*[,;|]\s*|\s+)"
_WRAPPER = r"(?i:[a-z.]*(?:array|tensor|vector|list|seq|float\d*)|c)"

_BRACKETED = re.compile(
    rf"(?:{_WRAPPER}[(\[](?:'\w', )?|[(\[{{])[(\[{{\s]*{_ITEM}{_GAP}{_ITEM}",
)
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
# Phone numbers, a card, 1 234.5
_DIGIT_GROUPS = re.compile(r"[+0]\d[\d ,;|+]*|[-+]?\d{1,4}( \d{2,8}){1,5}([.,]\d+)?")
_RECORD_TEXT = re.compile(r"""\{["'][A-Za-z][^\[]*""")
# In an Arrow type: named numbers, as in a place or a box, and the signs of a vector all the same.
_RECORD = re.compile(r"struct<[^<>]*, [^<>]*>")
_LISTING = re.compile(r"\b(\w*)1: \w+, (?:\1)2: |(?i:index|idx): |list<\w+: (\w*float|double)")
_ENCODED = re.compile(r"""b(['"]).*\1|[\w+/\\]{16,}=*""")


def claim_of(cells: pa.Array | pa.ChunkedArray) -> float:
    """The claim of the column that starts with `cells` to be the features, as vectors."""
    if pa.types.is_nested(kind := storage(cells.type)):
        if not (_nests_numbers(kind) or _lists_numerals(cells.drop_null()[:1].to_pylist())):
            return NO_CLAIM
        is_record = _RECORD.search(str(kind)) and not _LISTING.search(str(kind))
        return WEAK if is_record or "coordinates: " in str(kind) else SURE
    values = cells.drop_null().to_pylist()
    if blobs := [value for value in values if isinstance(value, bytes)]:
        return _claim_of_bytes(blobs[:CELLS_JUDGED])
    texts = [text.strip() for text in values if isinstance(text, str) and text not in MISSING]
    return _claim_of_text(texts[:CELLS_JUDGED]) if texts else NO_CLAIM


def is_vector(cell: str) -> bool:
    """Whether this text is written as a vector. Only its column can tell it from a list of tags."""
    if cell.replace(".", "", 1).isdecimal():  # most cells, and the patterns are slow
        return False
    if _BRACKETED.match(cell):
        is_closed = cell.endswith((")", "]", "}")) or len(cell) > 100  # or a spreadsheet cut it
        return is_closed and not (_INTERVAL.fullmatch(cell) or is_number(cell.strip("()")))
    if _BARE.fullmatch(cell):
        return not is_number(cell) and (_length(cell) > 2 or cell.count(".") == 2)
    return bool(_OTHER.match(cell[:1000]) or re.match(PRINTED_OBJECT, cell))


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


def as_stored(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`cells` in one piece, of their `storage` type."""
    if cells.type != (kind := storage(cells.type)):  # an idle cast spoils a slice of some structs
        cells = cells.cast(kind)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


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


def _claim_of_bytes(blobs: list[bytes]) -> float:
    if _are_packed_floats(blobs):
        return SURE
    # The cells of a format, such as PNG or a geometry's WKB, all start alike.
    has_signature = any(blobs[0][:5]) and all(blob[:5] == blobs[0][:5] for blob in blobs)
    is_long = all(len(blob) == len(blobs[0]) > LONGEST_DIGEST for blob in blobs)
    return FAIR if is_long and not has_signature else NO_CLAIM


def _claim_of_text(texts: list[str]) -> float:
    if all(re.match(BITS, text) for text in texts):
        return FAIR
    if all(map(_ENCODED.fullmatch, texts)):
        with suppress(ValueError, SyntaxError):
            return SURE if _are_packed_floats(list(map(_decoded, texts))) else NO_CLAIM
    vectors = [text for text in texts if is_vector(text)]
    if 10 * len(vectors) < len(texts) or all(map(_DIGIT_GROUPS.fullmatch, vectors)):
        return NO_CLAIM
    if all(map(_RECORD_TEXT.fullmatch, vectors)):
        return WEAK
    if not (_BRACKETED.match(vectors[0]) or _BARE.fullmatch(vectors[0])):
        return SURE
    length, count = Counter(map(_length, vectors)).most_common(1)[0]
    if any("." in text for text in vectors):
        return length if length <= 3 else SURE  # a few may be a place, or a size
    if count < 0.75 * len(texts):  # lists of ids or tags differ in length
        return NO_CLAIM
    return SURE if length > FEW_INTEGERS else WEAK if _BARE.fullmatch(vectors[0]) else FAIR


def _length(text: str) -> int:
    return len(re.findall(rf"(?<![\w.]){_VALUE}", text))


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
