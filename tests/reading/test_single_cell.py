"""Matrix Market, AnnData and 10x files, with the names of their rows and columns."""

import gzip
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

import kmeans
from kmeans.reading import read, read_as
from tests.reading.common import rows_of, values_of, write

COUNTS = np.random.default_rng(0).poisson(0.8, (40, 4))
SYMBOLS, GENES = ["A", "B", "A", "C"], ("A", "B", "A-1", "C")
CELLS = [f"cell{number}" for number in range(40)]


def annotated(matrix, genes=GENES):
    obs, var = (pd.DataFrame(index=pd.Index(names, dtype=object)) for names in (CELLS, genes))
    return anndata.AnnData(matrix, obs, var, obsm={"X_pca": COUNTS[:, :2] / 2})


def h5ad(layout, name="cells.h5ad"):
    annotated(layout(COUNTS.astype("f4"))).write_h5ad(name)
    return name


def tenx_h5(group, genes):
    matrix = sparse.csc_array(COUNTS.T)
    with h5py.File("cells.h5", "w") as file:
        for name in "data", "indices", "indptr", "shape":
            file[f"{group}/{name}"] = getattr(matrix, name)
        file[f"{group}/barcodes"], file[f"{group}/{genes}"] = np.bytes_(CELLS), np.bytes_(SYMBOLS)
    return "cells.h5"


def tenx_folder(genes="features.tsv.gz"):
    Path("run").mkdir()
    with gzip.open("run/matrix.mtx.gz", "wb") as stream:
        scipy.io.mmwrite(stream, sparse.coo_array(COUNTS.T))
    lines = "".join(f"ENS{i}\t{name}\n" for i, name in enumerate(SYMBOLS)).encode()
    write(gzip.compress(lines) if genes.endswith(".gz") else lines, f"run/{genes}")
    write("\n".join(CELLS), "run/barcodes.tsv")
    return "run"


WAYS = {
    "dense": lambda: h5ad(np.asarray),
    "csr": lambda: h5ad(sparse.csr_matrix),
    "csc": lambda: h5ad(sparse.csc_matrix),
    "anndata as .h5": lambda: h5ad(sparse.csr_matrix, "cells.h5"),
    "10x": lambda: tenx_h5("matrix", "features/name"),
    "10x, version 2": lambda: tenx_h5("GRCh38", "gene_names"),
    "folder": tenx_folder,
    "its matrix": lambda: tenx_folder("genes.tsv") + "/matrix.mtx.gz",
}


@pytest.mark.parametrize("way", WAYS)
def test_cells_are_rows_and_genes_go_by_name(way, small_chunks):
    points = read(source := WAYS[way]())
    assert points.columns == GENES
    assert sparse.issparse(points.array.compute()) == (way != "dense")
    assert_array_equal(values_of(points), COUNTS)
    assert_array_equal(rows_of(source, exclude="B"), COUNTS[:, [0, 2, 3]])
    schema = read(source, columns=["C", "A"]).schema
    assert_array_equal(values_of(read_as(source, schema)), COUNTS[:, [3, 0]])


@pytest.mark.parametrize(("way", "column"), [("csr", "obs_names"), ("10x", "barcode")])
def test_labels_carry_the_cells_names(way, column, small_chunks):
    model = kmeans.fit(source := WAYS[way](), 2, random_state=0)
    table = model.assign(source).compute()
    assert table[column].tolist() == CELLS
    assert_array_equal(table["cluster"], model.predict(COUNTS))


def test_other_matrices_of_anndata_and_the_object_itself():
    assert_array_equal(rows_of(h5ad(np.asarray), variable="obsm/X_pca"), COUNTS[:, :2] / 2)
    with pytest.raises(ValueError, match=r"no matrix 'pca'.*'X', 'obsm/X_pca'"):
        read("cells.h5ad", variable="pca")
    points = read(annotated(sparse.csr_matrix(COUNTS)))
    assert points.columns == GENES
    assert_array_equal(values_of(points), COUNTS)


def test_shards_are_matched_by_gene():
    annotated(COUNTS[:, ::-1], GENES[::-1]).write_h5ad("other.h5ad")
    assert_array_equal(rows_of([h5ad(np.asarray), "other.h5ad"]), np.vstack([COUNTS, COUNTS]))


def test_the_missing_extra_is_named(monkeypatch):
    h5ad(np.asarray)
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(ImportError, match=r"needs anndata.*\[anndata\]"):
        read("cells.h5ad")


@pytest.mark.parametrize("name", ["a.mtx", "a.txt"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("matrix", [COUNTS, COUNTS.T @ COUNTS / 4], ids=["general", "symmetric"])
def test_matrix_market(name, layout, matrix, small_chunks):
    scipy.io.mmwrite("a.mtx", layout(matrix), comment="two\nlines")
    Path("a.mtx").rename(name)
    assert_array_equal(rows_of(name), matrix)


@pytest.mark.parametrize("sizes", ["3 3 2", "3 3 9000000000", "9000000000 3 1", "", "1 1 1"])
def test_a_matrix_that_is_not_as_declared(sizes):
    write(f"%%MatrixMarket matrix coordinate real general\n{sizes}\n2 2 1.5\n", "a.mtx")
    with pytest.raises(ValueError, match=r"^a.mtx "):
        rows_of("a.mtx")


def test_lists_of_another_matrix():
    write("cell0", f"{tenx_folder()}/barcodes.tsv")
    with pytest.raises(ValueError, match="4 features and 1 barcodes"):
        read("run")
