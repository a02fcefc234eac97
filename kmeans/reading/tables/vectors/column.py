"""What the first cells of a column of vectors tell: their length, and the recipe for all."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.tables.matrix import Matrix, is_list, is_text, number_dtype
from kmeans.reading.tables.numerals import Notation
from kmeans.reading.tables.vectors import sparse
from kmeans.reading.tables.vectors.decoding import Decoder, VectorMatrix
from kmeans.reading.tables.vectors.recognition import SURE, as_stored, claim_of, storage

# NumPy parts the numbers by spaces, or names itself, as PyTorch does.
_PRINTED = re.compile(r"\[?[\w.]*([Tt]ensor|array)\((?!')|\[(?=[^,]*\]$)[^,]*\.")


class VectorColumn:
    """The column `name` of the table `source`, of type `kind`, which starts with `cells`."""

    def __init__(self, name: str, source: str, kind: pa.DataType, cells: pa.Array) -> None:
        self.name, self._source, self._kind, self._cells = name, source, kind, cells
        self.claim = claim_of(cells) if self._plain_dtype is None else SURE
        self._decoder = Decoder(name, lambda _: f"the top of {source}")

    @property
    def width(self) -> int:
        if isinstance(self._kind, pa.FixedSizeListType) and self._plain_dtype is not None:
            return int(self._kind.list_size)
        if self._spark is not None and (sizes := sparse.sizes_of(self._spark)).any():
            return int(sizes[sizes > 0][0])
        return len(self._first)

    @property
    def remark(self) -> str:
        """For the summary."""
        texts = self._cells[:10].to_pylist() if is_text(self._kind) else []
        is_printed = any(_PRINTED.match(cell or "") for cell in texts)
        return " The lists are printed arrays, with only the digits shown." if is_printed else ""

    def even_width(self) -> int:
        """The length of all the first vectors, or 0 if they differ or cannot be decoded."""
        if self._spark is not None:
            sizes = set(sparse.sizes_of(self._spark).tolist()) - {0}
            return sizes.pop() if len(sizes) == 1 else 0
        with suppress(ValueError):
            lengths = pc.list_value_length(self._decoder.lists(self._cells)).drop_null().unique()
            return int(lengths[0].as_py()) if len(lengths) == 1 else 0
        return 0

    def matrix(self, notation: Notation) -> Matrix:
        if (dtype := self._plain_dtype) is not None:
            return Matrix([self.name], dtype, notation, self.width)
        if self._spark is not None:
            filled = sparse.filled(self._spark)
            return sparse.SparkMatrix([self.name], np.dtype(float), notation, self.width, filled)
        is_float = pa.types.is_floating(kind := self._first.type)  # integers may have floats below
        dtype = np.dtype(number_dtype(kind) if is_float else np.float64)
        return VectorMatrix([self.name], dtype, notation, self.width)

    @property
    def _plain_dtype(self) -> np.dtype | None:
        return number_dtype(self._kind.value_type) if is_list(self._kind) else None

    @cached_property
    def _spark(self) -> pa.Array | None:
        """The cells, if they are Spark's vectors."""
        return as_stored(self._cells) if sparse.is_spark(storage(self._cells.type)) else None

    @cached_property
    def _first(self) -> pa.Array:
        """The first vector. A fault further down is found later, when its row can be named."""
        for row in range(len(self._cells)):
            if len(numbers := self._decoder.lists(self._cells[row : row + 1]).flatten()):
                return numbers
        raise ValueError(
            f"The first rows of {self._source} have no numbers in column {self.name!r}. "
            "Drop its empty rows, or choose other columns."
        )
