"""Whole jobs on a card, with the libraries that the emulator only stands in for."""

import json
import subprocess
import sys
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import wait

import kmeans
from kmeans.kernels import gpu
from kmeans.kernels.arrays import is_cupy
from tests import clusters, reference

pytestmark = pytest.mark.gpu

K, POINTS = 100, reference.blobs(200_000, 64, 70, spread=4.0)


@pytest.fixture(autouse=True)
def cupy():
    if reason := gpu.unavailable_reason():
        pytest.skip(reason)
    import cupy

    return cupy


@cache
def on_cpu(**options):
    return kmeans.fit(POINTS, K, device="cpu", **options)


def late_copy(cupy, array):
    """A copy that this thread's stream makes only after a long wait. Until then it is NaN."""
    source = 'extern "C" __global__ void idle() { for (int i = 0; i < 500; ++i) __nanosleep(1e6); }'
    given, copy = cupy.asarray(array), cupy.full(array.shape, np.nan, array.dtype)
    cupy.cuda.runtime.deviceSynchronize()
    cupy.RawKernel(source, "idle")((1,), (1,), ())
    copy[...] = given
    return copy


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_pytorch_tensor_gives_the_cpus_bits(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(POINTS).to("cuda", getattr(torch, dtype))
    model, expected = kmeans.fit(tensor, K), kmeans.fit(tensor.cpu(), K, device="cpu")
    assert reference.bits(model) == reference.bits(expected)
    assert np.array_equal(model.predict(tensor).get(), expected.predict(tensor.cpu(), device="cpu"))


@pytest.mark.parametrize("kind", ["non-blocking", "per thread"])
def test_work_on_the_callers_stream_is_waited_for(cupy, monkeypatch, kind):
    monkeypatch.setattr("kmeans.engine.placement.layout.MAX_BLOCK_ROWS", 2000)
    model, labels = on_cpu(), on_cpu().predict(POINTS, device="cpu")
    kmeans.fit(cupy.asarray(POINTS), K).predict(cupy.asarray(POINTS))  # the self-tests would wait
    with cupy.cuda.Stream(non_blocking=True) if kind == "non-blocking" else cupy.cuda.Stream.ptds:
        assert reference.bits(kmeans.fit(late_copy(cupy, POINTS), K)) == reference.bits(model)
        assert np.array_equal(model.predict(late_copy(cupy, POINTS)).get(), labels)


@pytest.mark.cluster
@pytest.mark.parametrize("options", [{}, {"rmm_pool_size": "1GB"}], ids=["plain", "pool"])
def test_cupy_chunks_are_fitted_and_labelled_lazily(cupy, options):
    from dask_cuda import LocalCUDACluster

    chunks = da.from_array(POINTS, (60_000, -1), name=False)
    with clusters.local(1, 2, LocalCUDACluster, **options) as client, client.as_current():
        points = client.persist(chunks.map_blocks(cupy.asarray, meta=cupy.empty((0, 0), "f4")))
        wait(points)
        model = kmeans.fit(points, K, client=client, device="gpu")
        labels = client.compute(model.predict(points), sync=True)
    assert reference.bits(model) == reference.bits(on_cpu())
    assert is_cupy(labels)
    assert np.array_equal(labels.get(), model.predict(POINTS, device="cpu"))


@pytest.mark.cluster
def test_two_workers_share_a_card_and_one_is_killed():
    options = {"max_iter": 8, "tol": 0, "metric": "cosine"}
    with (
        clusters.local(0, 1) as client,
        clusters.worker(client.scheduler.address),
        clusters.worker(client.scheduler.address) as victim,
    ):
        clusters.eventually(lambda: len(client.nthreads()) == 2, 60)

        def callback(epoch):
            if epoch.index == 3:
                victim.kill()

        model = kmeans.fit(POINTS, K, client=client, device="gpu", callback=callback, **options)
        assert victim.poll()
    assert reference.bits(model) == reference.bits(on_cpu(**options))


@pytest.mark.cluster
def test_the_readmes_command(tmp_path):
    for i, ids in enumerate(np.array_split(np.arange(len(POINTS)), 4)):
        vectors = pa.FixedSizeListArray.from_arrays(POINTS[ids].ravel(), POINTS.shape[1])
        pq.write_table(pa.table({"id": ids, "vector": vectors}), tmp_path / f"{i}.parquet")
    flags = f"-k {K} --metric cosine --keep id --checkpoint run --dashboard-address 0 --out out"
    command = [sys.executable, "-m", "kmeans", "fit", "*.parquet", *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    expected, out = on_cpu(metric="cosine"), tmp_path / "out"
    assert "gpu (" in json.dumps(json.loads((out / "summary.json").read_text()))
    assert reference.bits(kmeans.load(out / "model.npz")) == reference.bits(expected)
    labels = pd.read_parquet(next(out.glob("labels*"))).sort_values("id")
    assert np.array_equal(labels["cluster"], expected.predict(POINTS, device="cpu"))
