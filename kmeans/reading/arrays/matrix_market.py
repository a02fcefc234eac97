"""Matrix Market files, through SciPy, and the names that 10x Genomics puts beside them."""

from __future__ import annotations

import io
import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kmeans.reading.arrays.compressed import sparse_rows
from kmeans.reading.arrays.single_cell import distinct
from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.failures import readable
from kmeans.reading.files import InputFile

# Empty rows take memory but no bytes of the file, so beyond this many they need entries.
_MOST_EMPTY_ROWS = 2**24


def has_banner(file: InputFile) -> bool:
    with readable(file.name), file.open() as stream:
        return bool(stream.read(14).lower() == b"%%matrixmarket")


def open_matrix_market(file: InputFile) -> Stored:
    from scipy.io import mminfo

    with readable(file.name, OverflowError), file.open() as stream:
        lines = iter(stream.readline, b"")
        banner = next(lines, b"")
        sizes = next(itertools.dropwhile(lambda line: line.strip()[:1] in b"%", lines), b"")
        n, d, n_entries, layout, field, _ = mminfo(io.BytesIO(banner + sizes))
    genes, cells = _beside(file, "features", "genes"), _beside(file, "barcodes")
    if is_by_gene := (len(genes), len(cells)) == (n, d):  # as 10x writes it
        n, d = d, n
    elif (genes or cells) and (len(cells), len(genes)) != (n, d):
        raise ValueError(
            f"{file.name} is {n:,} × {d:,}, but the lists beside it have {len(genes):,} features "
            f"and {len(cells):,} barcodes. Give it both of its own, or neither."
        )
    if n > n_entries + _MOST_EMPTY_ROWS:
        raise ValueError(f"{file.name} declares {n:,} rows for only {n_entries:,} entries.")
    dtype = np.dtype({"integer": np.int64, "complex": np.complex128}.get(field, np.float64))
    return Stored(
        file.name,
        (n, d),
        dtype,
        partial(_read, file, n_entries, is_by_gene),
        (max(n, 1), d),
        filled=n_entries / max(n, 1) if layout == "coordinate" else None,
        columns=distinct(fields[:2][-1] for fields in genes),  # the symbol, else the id
        row_names={"barcode": [fields[0] for fields in cells]} if cells else {},
    )


def _beside(file: InputFile, *kinds: str) -> list[list[str]]:
    """The fields of each line of a list such as `barcodes.tsv`, which goes with `matrix.mtx`."""
    prefix, is_10x, _ = file.path.rpartition("matrix.mtx")
    for kind, packing in itertools.product(kinds if is_10x else (), ("", ".gz")):
        if file.fs.isfile(path := f"{prefix}{kind}.tsv{packing}"):
            with readable(path), replace(file, path=path, name=path).open() as stream:
                return [line.split("\t") for line in stream.read().decode().splitlines() if line]
    return []


def _read(file: InputFile, n_entries: int, is_by_gene: bool, index: Index) -> Any:
    from scipy.io import mmread

    with readable(file.name, OverflowError), file.open() as stream:
        text = stream.read()
        if n_entries > 2 * len(text):  # SciPy would make room for them first
            raise EOFError(f"it declares {n_entries:,} entries")
        matrix = mmread(io.BytesIO(text))
    matrix = matrix.T if is_by_gene else matrix
    return (matrix if isinstance(matrix, np.ndarray) else sparse_rows(matrix))[index[0]]
