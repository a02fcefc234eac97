"""Machines and workers as they are really set up: two CUDAs, several cards, no dask-cuda."""

import sys
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest

import kmeans
from kmeans.command import local_cluster, main
from kmeans.kernels.devices import kernels_for
from tests import reference

ROWS = reference.blobs(300, 3, 4)


def fit(**options):
    return kmeans.fit(ROWS, 4, init=ROWS[:4], max_iter=3, tol=0, **options)


@pytest.mark.parametrize("version", [12090, 13020])
def test_nvrtc_is_of_the_cuda_that_cupy_is_built_for(stand_in, other_card, monkeypatch, version):
    from kmeans.kernels.gpu import launch

    monkeypatch.setattr(stand_in.cuda.runtime, "runtimeGetVersion", lambda: version)
    with mock.patch.object(launch, "compile_kernels", wraps=launch.compile_kernels) as compiling:
        kernels_for("gpu").extent(stand_in.zeros((1, 1), "f4"))
    assert compiling.call_args.kwargs == {"cuda": version // 1000}


def test_volta_under_cuda_13_names_the_extra(stand_in, other_card, monkeypatch):
    other_card("70")
    monkeypatch.setattr(stand_in.cuda.runtime, "runtimeGetVersion", lambda: 13000)
    with pytest.raises(RuntimeError, match=r"sm_70 \(Volta\).* cuda12 extra"):
        fit(device="gpu")


@pytest.mark.parametrize(("cores", "limit", "n_threads"), [(64, 9, 4), (5, 9, 2), (64, 2, 2)])
def test_the_commands_gpu_workers_have_threads_for_reading(
    stand_in, monkeypatch, cores, limit, n_threads
):
    dask_cuda = mock.Mock(**{"LocalCUDACluster.side_effect": KeyError, "get_n_gpus": lambda: 2})
    for name in ("dask_cuda", "dask_cuda.utils"):
        monkeypatch.setitem(sys.modules, name, dask_cuda)
    monkeypatch.setattr(local_cluster, "find_spec", bool)
    monkeypatch.setattr(local_cluster, "CPU_COUNT", cores)
    with pytest.raises(KeyError), local_cluster.local_cluster(limit * 10**9):
        pass
    shape = dask_cuda.LocalCUDACluster.call_args.kwargs
    assert (shape["n_workers"], shape["threads_per_worker"]) == (2, n_threads)


@pytest.mark.cluster
def test_the_command_uses_the_gpu_without_dask_cuda(stand_in, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "start.npy", ROWS[:4])
    files = ["--init", tmp_path / "start.npy", "--out", tmp_path / "out", tmp_path / "rows.npy"]
    flags = ["-k", "4", "--max-iter", "2", "--dashboard-address", "127.0.0.1:0"]
    assert main(["fit", *flags, *map(str, files)]) == 0
    assert "gpu (emulated" in (tmp_path / "out/summary.json").read_text()


def test_every_thread_takes_the_callers_gpu(stand_in, monkeypatch):
    from kmeans.kernels.gpu import backend

    rows, used, assign = reference.blobs(900, 3, 3), set(), backend.assign
    fit = partial(kmeans.fit, rows, 3, init=rows[:3], max_iter=2)

    def watched(block, *arguments):
        used.add((block.first_row, stand_in.cuda.Device().id))
        return assign(block, *arguments)

    monkeypatch.setattr(backend, "assign", watched)
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 300)
    with dask.config.set(num_workers=3), stand_in.cuda.Device(1):
        model = fit(device="gpu")
        for persist in (True, False):
            lazy = da.from_array(rows, (300, -1)) * 1
            kmeans.fit(lazy, 3, init=rows[:3], max_iter=1, persist=persist)
    assert used == {(0, 1), (300, 1), (600, 1)}
    assert reference.bits(model) == reference.bits(fit(device="cpu"))
