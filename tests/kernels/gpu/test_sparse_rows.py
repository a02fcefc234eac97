"""The GPU's screen for sparse rows gives the CPU's labels, and a fit its bits."""

import numpy as np
import pytest
import scipy.sparse

import kmeans
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.devices import kernels_for
from kmeans.kernels.interface import Block
from kmeans.kernels.sparse.rows import SparseRows
from tests import reference
from tests.kernels.gpu.cases import CASES
from tests.kernels.test_sparse import INITS, documents


@pytest.mark.parametrize("name", ["float32", "uint8", "ties", "all zero", "float64 outliers"])
def test_labels_are_exact(gpu, name):
    rows, centroids = CASES[name]
    rows = np.where(np.random.default_rng(0).random(rows.shape) < 0.3, rows, 0).astype(rows.dtype)
    block = Block(SparseRows.of(rows), float(np.abs(rows).max()))
    kernels = kernels_for("gpu", block.rows)
    first = kernels.assign(block, centroids, None)
    assert np.array_equal(first.labels, reference.labels(rows, centroids))
    later = kernels.assign(block, centroids[::-1].copy(), first)
    assert np.array_equal(later.labels, reference.labels(rows, centroids[::-1]))


def test_the_card_decides_all_but_the_ties(gpu):
    from kmeans.kernels.gpu import sparse

    rows = documents(200).toarray() * np.random.default_rng(0).random(300)
    block, centroids = Block(SparseRows.of(rows), 12.0), rows[[*range(70), 3]]
    table, expected = (
        kernels_for("gpu", block.rows).table(centroids),
        reference.labels(rows, centroids),
    )
    found = sparse.screened(block, sparse._uploaded(block.rows.stored), centroids, table)
    assert np.array_equal(found, np.where(expected == 3, -1, expected))


@pytest.mark.parametrize("init", INITS)
def test_a_fit_has_the_cpus_bits(gpu, init):
    rows, options = documents(300), {"init": init, "max_iter": 3, "effort": 0.001}
    model = kmeans.fit(scipy.sparse.csc_array(rows), 5, device="gpu", **options)
    assert model.devices == (gpu.name,)
    assert reference.bits(model) == reference.bits(kmeans.fit(rows, 5, device="cpu", **options))
    assert np.array_equal(model.predict(rows, device="gpu"), model.predict(rows, device="cpu"))


def test_the_hosts_threads_share_sparse_rows_beside_a_gpu(gpu):
    rows = SparseRows.of(
        scipy.sparse.random_array((4000, 50), density=0.1, random_state=0).toarray()
    )
    with PassRunner([rows], Threads(2), "gpu", 500) as runner:
        runner.graphs()
    assert runner.n_blocks == 2
