"""HDF5 files of cells by genes: AnnData's, and those of 10x Genomics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from kmeans.reading.arrays import hdf5
from kmeans.reading.arrays.compressed import csr_rows, sparse_rows
from kmeans.reading.arrays.stored import Index, Stored
from kmeans.reading.failures import require
from kmeans.reading.files import InputFile
from kmeans.reading.options import ReadOptions, require_names

_CSR = ("data", "indices", "indptr")


def open_any_hdf5(file: InputFile, options: ReadOptions) -> Stored:
    """Its content tells these layouts from a file of plain arrays."""
    require("h5py", "anndata" if file.format == "h5ad" else "hdf5", f"Reading {file.name}")
    with hdf5.opened(file) as root:
        is_anndata = file.format == "h5ad" or root.attrs.get("encoding-type") == "anndata"
        if is_anndata:
            found = _anndata_matrices(file, root)
        else:
            genomes = (name for name in root if f"{name}/barcodes" in root)
            found = {name: _10x(file, root[name]) for name in genomes if "indptr" in root[name]}
    if not (found or is_anndata):
        return hdf5.open_hdf5(file, options)
    fitted = options.schema and options.schema.variable
    default = fitted if fitted in found else next(iter(found)) if len(found) == 1 else "X"
    wanted = (options.variable or default).strip("/")
    require_names([wanted], list(found), file.name, "variable", "matrix")
    return replace(found[wanted], variable=wanted)


def distinct(names: Iterable[Any]) -> tuple[str, ...]:
    """Genes may share a symbol. As in AnnData, the repeats of `A` become `A-1`, `A-2` and so on."""
    seen, result = Counter[str](), []
    for name in map(str, names):
        result.append(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return tuple(result) if len(seen) == len(result) else distinct(result)


def _anndata_matrices(file: InputFile, root: Any) -> dict[str, Stored]:
    require("anndata", "anndata", f"Reading {file.name}")
    from anndata.io import read_elem

    def index_of(frame: str) -> Any:
        if frame not in root or "_index" not in root[frame].attrs:
            raise ValueError(f"it has no table {frame!r}, as AnnData writes from version 0.7")
        return read_elem(root[frame][root[frame].attrs["_index"]])

    cells, genes = {"obs_names": list(index_of("obs"))}, distinct(index_of("var"))
    columns = {"X": genes} | {f"layers/{name}": genes for name in root.get("layers", ())}
    columns |= {f"obsm/{name}": () for name in root.get("obsm", ())}
    if "raw/X" in root:
        columns["raw/X"] = distinct(index_of("raw/var"))
    found = {}
    for path in filter(root.__contains__, columns):
        node = root[path]
        if "shape" in node.attrs:
            stored = _sparse(file, node, tuple(node.attrs["shape"].tolist()))
            if node.attrs.get("encoding-type") != "csr_matrix":  # only rows are read in parts
                stored = replace(stored, read=partial(_whole, file, path), chunk_shape=stored.shape)
        elif getattr(node, "ndim", 0) == 2:
            read = partial(hdf5.read_slice, file, False, path)
            stored = Stored(file.name, node.shape, node.dtype, read, node.chunks)
        else:
            continue
        found[path] = replace(stored, columns=columns[path], row_names=cells)
    return found


def _10x(file: InputFile, group: Any) -> Stored:
    """Compressed columns of genes by cells are compressed rows of cells by genes."""
    genes = group["features/name" if "features" in group else "gene_names"]
    return replace(
        _sparse(file, group, tuple(group["shape"][:].tolist()[::-1])),
        columns=distinct(genes.asstr("utf-8")[:]),
        row_names={"barcode": list(group["barcodes"].asstr("utf-8")[:])},
    )


def _sparse(file: InputFile, group: Any, shape: tuple[int, ...]) -> Stored:
    parts = {name: partial(hdf5.read_slice, file, False, group[name].name) for name in _CSR}
    read, data = partial(csr_rows, file.name, parts, shape[1]), group["data"]
    return Stored(file.name, shape, data.dtype, read, filled=data.size / max(shape[0], 1))


def _whole(file: InputFile, path: str, index: Index) -> Any:
    from anndata.io import read_elem

    with hdf5.opened(file) as root:
        return sparse_rows(read_elem(root[path]))[index[0]]
